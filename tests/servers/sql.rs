//! What MySQL and PostgreSQL must both do, and then what is particular to each.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use greenwave::clients::mysql::prelude::Queryable;
use greenwave::prelude::*;
use greenwave::{ErrorKind, MySql, Postgres};

use crate::servers::*;
use crate::support::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Colour {
    Red,
    Green,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Everything {
    id: i64,
    unsigned_max: u64,
    wide: i128,
    price: String,
    ratio: f64,
    flag: bool,
    at: Timestamp,
    at_as_millis: Timestamp,
    precise: String,
    day: String,
    words: String,
    missing: Option<String>,
    maybe_at: Option<Timestamp>,
    raw: Vec<u8>,
    colour: Colour,
    tags: BTreeMap<String, Vec<Timestamp>>,
}

fn everything() -> Vec<Everything> {
    let at: Timestamp = "2026-03-08T02:30:00.123Z".parse().unwrap();
    let first = Everything {
        id: i64::MIN,
        unsigned_max: u64::MAX,
        wide: -(10_i128.pow(37) + 1),
        price: "12345678901234567890123456789.0123456789".into(),
        ratio: 0.1 + 0.2,
        flag: true,
        at,
        at_as_millis: at,
        precise: "1969-12-31T23:59:59.999999".into(),
        day: "2024-02-29".into(),
        words: "🚦 '); DROP TABLE everything; -- \\ \" ? $1".into(),
        missing: None,
        maybe_at: Some(at),
        raw: vec![0, 255, 128, 39],
        colour: Colour::Red,
        tags: [("é".to_owned(), vec![at])].into(),
    };
    let (missing, words) = (Some(String::new()), String::new());
    let second = Everything {
        id: i64::MAX,
        flag: false,
        missing,
        words,
        maybe_at: None,
        colour: Colour::Green,
        ..first.clone()
    };
    vec![first, second]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Count {
    name: String,
    count: i64,
}

macro_rules! shared_tests {
    ($module:ident, $database:ty, $server:expr, $first:literal, $instant:literal, $local:literal, $bytes:literal, $quote:literal) => {
        mod $module {
            use super::*;

            fn with_table(definition: &str) -> ($database, impl Sized + use<>) {
                let (turn, db) = ($server.share(), <$database>::new(&$server.url()).unwrap());
                db.execute(&format!("CREATE TABLE {}", definition.replace('"', $quote)), ()).unwrap();
                (db, turn)
            }

            #[test]
            fn values_survive_the_round_trip() {
                let (db, _turn) = with_table(&format!(
                    "everything (id BIGINT, unsigned_max DECIMAL(20), wide DECIMAL(39), price DECIMAL(40, 10), \
                     ratio DOUBLE PRECISION, flag BOOLEAN, at {instant}, at_as_millis BIGINT, precise {}, day DATE, \
                     words TEXT, missing TEXT, maybe_at {instant}, raw {}, colour TEXT, tags JSON)",
                    $local,
                    $bytes,
                    instant = $instant
                ));
                try_write(everything(), db.insert("everything")).unwrap();
                assert_eq!(read(db.query::<Everything>("SELECT * FROM everything ORDER BY id;")), everything());
            }

            #[test]
            fn an_offset_is_applied_and_names_are_quoted() {
                let (db, _turn) = with_table(&format!(r#""a ""b""; c" ("Select" {})"#, $local));
                let table = format!("a {0}b{0}; c", $quote);
                let record = BTreeMap::from([("select", "2026-01-01T12:00:00+02:00")]);
                try_write([record], db.insert(table)).unwrap();
                let query = db.query::<String>(r#"SELECT * FROM "a ""b""; c""#.replace('"', $quote));
                assert_eq!(read(query), ["2026-01-01T10:00:00"]);
            }

            #[test]
            fn upserts_keep_the_last_or_add_up_with_and_without_checkpoints() {
                let (db, _turn) = with_table("counts (name VARCHAR(20) PRIMARY KEY, count BIGINT)");
                let counts = || (0..5000).map(|n| Count { name: format!("k{}", n % 3), count: n });
                let stored = || read(db.query::<i64>("SELECT count FROM counts ORDER BY name"));
                let job = Job::new("no checkpoints");
                job.collection(counts()).write_to(db.upsert("counts", ["name"]));
                job.run().unwrap();
                assert_eq!(stored(), [4998, 4999, 4997]);
                try_write(counts(), db.upsert("counts", ["name"]).adding("count")).unwrap();
                let sum = |key| counts().filter(|it| it.count % 3 == key).map(|it| it.count).sum::<i64>();
                assert_eq!(stored(), [4998 + sum(0), 4999 + sum(1), 4997 + sum(2)]);
            }

            #[test]
            fn wide_and_large_rows_stay_within_the_limits() {
                let columns = Vec::from_iter((0..200).map(|n| format!("c{n} INT")));
                let (db, _turn) = with_table(&format!("wide ({})", columns.join(", ")));
                try_write(vec![vec![7; 200]; 1500], db.insert("wide")).unwrap();
                assert_eq!(read(db.query::<i64>("SELECT SUM(c199) FROM wide")), [10_500]);
                db.execute("CREATE TABLE large (body TEXT)", ()).unwrap();
                try_write(vec!["x".repeat(60_000); 100], db.insert("large")).unwrap();
                assert_eq!(read(db.query::<i64>("SELECT SUM(LENGTH(body)) FROM large")), [6_000_000]);
            }

            #[test]
            fn a_query_resumes_by_a_key_with_ties_by_ranges_or_by_count() {
                let (db, _turn) = with_table("numbers (n INT, tie INT, word VARCHAR(9))");
                let word = |n: i32| format!("{}{}", ["a", "A"][n as usize % 2], n / 40);
                try_write((0..4000).map(|n| (n, n / 7, word(n))), db.insert("numbers")).unwrap();
                let query = || db.query::<(i32, i32, String)>(concat!("SELECT * FROM numbers WHERE n >= ", $first)).bind(10);
                let by_count = db.query("SELECT * FROM numbers WHERE n >= 10 ORDER BY n");
                let split = query().order_by("n").split(1000..3000, 5);
                for source in [query().order_by("tie"), query().order_by("WORD"), split, by_count] {
                    let job = restarting().checkpoint_interval(ms(2)).batch_size(5);
                    let rows = job.source(source).max_rate(20_000.0).map(|row| row.0);
                    let rows = fail_once(fail_once(rows, |&n| n == 1500), |&n| n == 3503).collect();
                    assert!(job.run().unwrap().restarts >= 1);
                    assert!(sorted(&rows).into_iter().eq(10..4000));
                }
            }

            #[test]
            fn a_query_without_a_key_is_refused_once_its_rows_have_changed() {
                let (db, _turn) = with_table("shifting (n INT)");
                try_write(0..1000, db.insert("shifting")).unwrap();
                let folder = Folder::new();
                let start = || {
                    let job = folder.job();
                    job.source(db.query::<i32>("SELECT n FROM shifting ORDER BY n")).max_rate(20.0).for_each(drop);
                    job.start().unwrap()
                };
                let running = start();
                checkpoint_after(&running, 3);
                running.stop().wait().unwrap();
                db.execute("DELETE FROM shifting WHERE n = 1", ()).unwrap();
                assert_fails_at_once(start().wait(), &["are not those read before", "order_by"]);
            }

            #[test]
            fn a_source_goes_on_after_its_server_has_crashed() {
                let (db, turn) = with_table("long_read (n INT PRIMARY KEY, filler TEXT)");
                try_write((0..30_000).map(|n| (n, "x".repeat(1000))), db.insert("long_read")).unwrap();
                drop(turn);
                let (_turn, job) = ($server.own(), patient().checkpoint_interval(ms(5)));
                let has_crashed = AtomicBool::new(false);
                let crash = move |(n, _): (i32, String)| {
                    (n == 2000 && !has_crashed.swap(true, Ordering::SeqCst)).then(|| $server.crash());
                    n
                };
                let rows = job.source(db.query("SELECT * FROM long_read").order_by("n")).map(crash).collect();
                assert!(job.run().unwrap().restarts >= 1);
                assert!(rows.take().into_iter().eq(0..30_000));
            }

            #[test]
            fn mistakes_fail_at_once_and_name_the_cause() {
                let (db, _turn) = with_table("strict (name VARCHAR(3), count INT)");
                db.execute("INSERT INTO strict VALUES ('a', NULL)", ()).unwrap();
                let stranger = <$database>::new(&$server.url().replace("w0rd", "w0rd2")).unwrap();
                assert_fails_at_once(try_read(stranger.query::<i32>("SELECT 1")), &["tester", "password"]);
                assert_fails_at_once(try_write([1], stranger.insert("strict")), &["tester", "password"]);
                assert_fails_at_once(try_read(db.query::<i32>("SELECT 1 FROM absent")), &["absent", "exist"]);
                assert_fails_at_once(try_write([1], db.insert("absent")), &["absent", "exist"]);
                assert_fails_at_once(try_read(db.query::<Count>("SELECT * FROM strict")), &["row 1", "`count`", "NULL"]);
                assert_fails_at_once(try_read(db.query::<i32>("SELECT name FROM strict")), &["`name`", "expected i32"]);
                assert_fails_at_once(try_read(db.query::<(String,)>("SELECT * FROM strict")), &["2 columns"]);
                let by = |key| try_read(db.query::<Count>("SELECT * FROM strict").order_by(key));
                assert_fails_at_once(by("count"), &["\"count\", which is NULL"]);
                assert_fails_at_once(by("id"), &["no column \"id\""]);
                assert_fails_at_once(try_write([("a", "many")], db.insert("strict")), &["many", "integer"]);
                assert_fails_at_once(try_write([("long", 1)], db.insert("strict")), &["too long"]);
                let misnamed = BTreeMap::from([("nme", "a")]);
                assert_fails_at_once(try_write([misnamed], db.insert("strict")), &["\"nme\" has no column"]);
                let statement = db.statement(concat!("DELETE FROM strict WHERE count = ", $first));
                assert_fails_at_once(try_write([(1, 2)], statement), &["takes 1 value(s), and a record has 2"]);
                for password in ["a/w0rd", "12/w0rd", "12?w0rd", "12#w0rd"] {
                    let url = format!("{}://tester:{password}@localhost/test", $server.name);
                    assert_fails_at_once(<$database>::new(&url), &["percent-encoded"]);
                }
                assert_eq!(read(db.query::<i64>("SELECT COUNT(*) FROM strict")), [1]);
            }

            #[test]
            fn a_server_that_is_down_is_retried() {
                let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
                let db = <$database>::new(&format!("{}://tester:w0rd@127.0.0.1:{port}/test", $server.name)).unwrap();
                let job = restarting();
                job.source(db.query::<i32>("SELECT 1")).write_to(db.insert("any"));
                let error = job.run().unwrap_err();
                assert_eq!((error.kind(), error.history().len()), (ErrorKind::Connector, 5), "{error}");
                assert!(!error.to_string().contains("w0rd"));
            }

            #[test]
            fn refused_rows_are_written_once_the_table_is_put_right() {
                let (db, _turn) = with_table("picky (n INT, CONSTRAINT small CHECK (n < 900))");
                let folder = Folder::new();
                let run = || {
                    let job = folder.job();
                    job.collection(0..1000).write_to(db.insert("picky"));
                    job.run()
                };
                assert_fails_at_once(run(), &["small", "run the job again"]);
                db.execute("ALTER TABLE picky DROP CONSTRAINT small", ()).unwrap();
                run().unwrap();
                run().unwrap();
                assert!(read(db.query::<i32>("SELECT n FROM picky ORDER BY n")).into_iter().eq(0..1000));
            }

            #[test]
            fn two_jobs_from_one_savepoint_both_write() {
                let (db, _turn) = with_table("forked (n INT)");
                let folder = Folder::new();
                let start = |job: Job, number: i32| {
                    let (sender, numbers) = fed(&job);
                    numbers.write_to(db.insert("forked"));
                    feed(&sender, [number]);
                    (job.start().unwrap(), sender)
                };
                let (running, _sender) = start(restarting(), 1);
                checkpoint_after(&running, 1);
                running.stop_with_savepoint(folder.path("savepoint")).wait().unwrap();
                for number in [2, 3] {
                    let job = restarting().start_from_savepoint(folder.path("savepoint"));
                    let (running, _) = start(job, number);
                    running.wait().unwrap();
                }
                assert_eq!(read(db.query::<i32>("SELECT n FROM forked ORDER BY n")), [1, 2, 3]);
            }

            #[test]
            fn lookups_join_every_match_and_use_their_cache() {
                let (db, _turn) = with_table("owners (id INT, name TEXT)");
                try_write([(1, "a"), (1, "b"), (2, "c")], db.insert("owners")).unwrap();
                let lookup = || db.lookup::<i32, String>(concat!("SELECT name FROM owners WHERE id = ", $first, " ORDER BY 1"));
                let (cached, brief) = (lookup().cache(10, Duration::MAX), lookup().cache(10, Duration::ZERO));
                let join = |lookup| {
                    let job = Job::new("lookups");
                    let pairs = job.collection([2, 3, 1]).left_outer_lookup_join(lookup, |id| *id).collect();
                    job.run().unwrap();
                    Vec::from_iter(pairs.take().into_iter().map(|(id, name)| format!("{id}{}", name.unwrap_or("-".into()))))
                };
                assert_eq!([join(cached.clone()), join(brief.clone())], [["2c", "3-", "1a", "1b"]; 2]);
                db.execute(concat!("DELETE FROM owners WHERE id = ", $first), 1).unwrap();
                assert_eq!(join(cached), ["2c", "3-", "1a", "1b"]);
                assert_eq!(join(brief), ["2c", "3-", "1-"]);
                let job = Job::new("inner");
                let pairs = job.collection([1, 2]).lookup_join(lookup(), |id| *id).collect();
                job.run().unwrap();
                assert_eq!(pairs.take(), [(2, "c".to_owned())]);
            }
        }
    };
}

shared_tests!(mysql, MySql, MYSQL, "?", "TIMESTAMP(3) NULL", "DATETIME(6)", "BLOB", "`");
shared_tests!(postgres, Postgres, POSTGRES, "$1", "TIMESTAMPTZ", "TIMESTAMP", "BYTEA", "\"");

#[test]
fn a_mysql_sink_that_is_idle_past_the_timeout_writes_once_with_no_restart() {
    let (_turn, admin) = (MYSQL.own(), MySql::new(&MYSQL.url()).unwrap());
    admin.execute("CREATE TABLE sleepy (n INT)", ()).unwrap();
    let mut control = admin.connection().unwrap();
    control.query_drop("SET GLOBAL wait_timeout = 1").unwrap();
    let db = MySql::new(&MYSQL.url()).unwrap();
    for job in [Job::new("direct"), Job::new("held").checkpoint_interval(ms(20)).restart(Restart::Never)] {
        let (sender, numbers) = fed(&job);
        numbers.write_to(db.insert("sleepy"));
        let id: u64 = db.connection().unwrap().connection_id().into();
        let running = job.start().unwrap();
        let is_open = "SELECT id FROM information_schema.processlist WHERE id = ?";
        wait_until(|| control.exec_first::<u64, _, _>(is_open, (id,)).unwrap().is_none());
        feed(&sender, [7]);
        drop(sender);
        assert_eq!(running.wait().unwrap().restarts, 0);
    }
    control.query_drop("SET GLOBAL wait_timeout = DEFAULT").unwrap();
    assert_eq!(read(db.query::<i32>("SELECT n FROM sleepy")), [7, 7]);
}

#[test]
fn mysql_refuses_a_table_without_transactions_and_a_row_past_the_packet_size() {
    let (_turn, db) = (MYSQL.share(), MySql::new(&MYSQL.url()).unwrap());
    db.execute("CREATE TABLE old_engine (n INT) ENGINE=MyISAM", ()).unwrap();
    assert_fails_at_once(try_write([1], db.insert("old_engine")), &["MyISAM", "InnoDB"]);
    db.execute("CREATE TABLE huge (n BIGINT UNSIGNED, body LONGTEXT)", ()).unwrap();
    assert_fails_at_once(
        try_write([(1, "x".repeat(2 << 20))], db.insert("huge")),
        &["bytes", "one statement"],
    );
    try_write([(u64::MAX, "x".repeat(1_000_000))], db.insert("huge")).unwrap();
    assert_eq!(read(db.query::<(u64, i64)>("SELECT n, LENGTH(body) FROM huge")), [(u64::MAX, 1_000_000)]);
}

#[test]
fn postgres_arrays_uuids_and_enums_survive_the_round_trip() {
    let (_turn, db) = (POSTGRES.share(), Postgres::new(&POSTGRES.url()).unwrap());
    db.execute("CREATE TYPE colour AS ENUM ('Red', 'Green')", ()).unwrap();
    db.execute("CREATE TABLE typed (id UUID, words TEXT[], colour colour, small SMALLINT, facts JSONB)", ())
        .unwrap();
    let words = vec![Some("a\"b\\,{}".to_owned()), None, Some("NULL".into())];
    let row = ("123e4567-e89b-12d3-a456-426614174000".to_owned(), words, Colour::Green, -3_i16, vec![1.5]);
    try_write([row.clone()], db.insert("public.typed")).unwrap();
    let query = db
        .query::<(String, Vec<Option<String>>, Colour, i16, Vec<f64>)>("SELECT * FROM typed")
        .order_by("id");
    assert_eq!(read(query), [row]);
    assert_fails_at_once(try_write([(None::<String>, ["a\0b"])], db.insert("typed")), &["NUL character"]);
}

#[test]
fn tls_is_used_and_a_certificate_that_does_not_fit_is_refused() {
    let _turns = (MYSQL.share(), POSTGRES.share());
    let mysql = |host: &str, options: String| {
        let db = MySql::new(&format!("{}?{options}", MYSQL.url().replace("127.0.0.1", host))).unwrap();
        try_read(db.query::<(String, String)>("SHOW STATUS LIKE 'Ssl_version'"))
            .map(|rows| rows[0].1.contains("TLS"))
    };
    let postgres = |host: &str, options: String| {
        let url = POSTGRES.url().replace("127.0.0.1", host).replace("sslmode=disable", &options);
        let sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        try_read(Postgres::new(&url).unwrap().query::<bool>(sql)).map(|rows| rows[0])
    };
    assert!(mysql("localhost", format!("ssl-ca={}", certificate())).unwrap());
    assert!(mysql("127.0.0.1", "ssl-mode=required".into()).unwrap());
    assert_fails_at_once(mysql("127.0.0.1", format!("ssl-ca={}", certificate())), &["certificate"]);
    assert_fails_at_once(mysql("localhost", "ssl-mode=VERIFY_CA".into()), &["certificate"]);
    assert!(postgres("localhost", format!("sslrootcert={}", certificate())).unwrap());
    assert!(postgres("127.0.0.1", "sslmode=require".into()).unwrap());
    assert_fails_at_once(postgres("127.0.0.1", format!("sslrootcert={}", certificate())), &["certificate"]);
    assert_fails_at_once(postgres("localhost", "sslmode=verify-full".into()), &["certificate"]);
}

#[test]
fn the_pool_serves_foreach_partition_inside_an_actix_system() {
    let (_turn, db) = (POSTGRES.share(), Postgres::new(&POSTGRES.url()).unwrap());
    db.execute("CREATE TABLE batches (n INT)", ()).unwrap();
    actix::System::new().block_on(async {
        let (job, pool) = (Job::new("batches"), Postgres::new(&POSTGRES.url()).unwrap());
        let own = pool.clone();
        job.collection(0..100).micro_batches(ms(10)).foreach_partition(3, move |_, numbers: Vec<i32>| {
            own.connection()?.execute("INSERT INTO batches SELECT unnest($1::int[])", &[&numbers])?;
            Ok(())
        });
        job.start().unwrap().await.unwrap();
    });
    assert!(read(db.query::<i32>("SELECT n FROM batches ORDER BY n")).into_iter().eq(0..100));
}

#[test]
fn a_mysql_procedure_that_fails_after_giving_rows_fails_the_job() {
    let (_turn, db) = (MYSQL.share(), MySql::new(&MYSQL.url()).unwrap());
    let procedure = "CREATE PROCEDURE half(n INT) BEGIN SELECT n; SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'halfway'; END";
    db.connection().unwrap().query_drop(procedure).unwrap();
    assert_fails_at_once(try_write([1], db.statement("CALL half(?)")), &["halfway"]);
}
