//! Each sink, in a process that is killed at random moments while its server crashes under it.

use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use greenwave::prelude::*;
use greenwave::{Kafka, MySql, Postgres, Redis, Stream};
use rdkafka::mocking::MockCluster;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::servers::*;
use crate::support::{Folder, ms};

const RECORDS: i64 = 40_000;
const KEYS: i64 = 50;
const KILLS: usize = 12;

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    n: i64,
}

/// In the process that a test has started, runs the job and exits.
fn if_child(sinks: impl FnOnce(Stream<i64>)) {
    let Some(state) = std::env::var_os("CRASH_STATE") else { return };
    let job = patient().state_dir(state).checkpoint_interval(ms(20));
    sinks(job.generate(RECORDS as u64, |n| n as i64).max_rate(8_000.0));
    job.run().unwrap();
    std::process::exit(0);
}

/// Runs this test as a child until it ends well, having killed it and broken its server on the way.
fn torment(mut break_server: impl FnMut(), url: &str) {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(8));
    let spawn = || -> Child {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
            .stdout(Stdio::null());
        command.env("CRASH_STATE", folder.path("state")).env("CRASH_URL", url).spawn().unwrap()
    };
    let mut killed = 0;
    for round in 0..KILLS {
        let mut child = spawn();
        std::thread::sleep(ms(random.u64(20..350)));
        if round % 5 == 2 {
            break_server();
            std::thread::sleep(ms(random.u64(0..200)));
        }
        child.kill().unwrap();
        let status = child.wait().unwrap();
        assert!(status.code().is_none_or(|code| code == 0), "the job failed");
        killed += usize::from(status.code().is_none());
    }
    assert!(killed >= 3, "the job ended too soon to be tested");
    let (mut child, started) = (spawn(), Instant::now());
    break_server();
    while child.try_wait().unwrap().is_none() && started.elapsed() < Duration::from_secs(120) {
        std::thread::sleep(ms(10));
    }
    child.kill().unwrap();
    assert!(child.wait().unwrap().success());
}

fn totals() -> Vec<(i64, i64)> {
    (0..KEYS).map(|key| (key, (0..RECORDS).filter(|n| n % KEYS == key).sum())).collect()
}

macro_rules! sql_sinks {
    ($test:ident, $database:ty, $server:expr, $update:literal) => {
        #[test]
        fn $test() {
            let db = <$database>::new(&$server.url()).unwrap();
            if_child(|numbers| {
                numbers.clone().map(|n| (n,)).write_to(db.insert("crash_rows")).parallelism(2);
                numbers.clone().map(|n| (n % KEYS, n)).write_to(db.upsert("crash_sums", ["k"]).adding("n"));
                numbers.filter(|n| n % 10 == 0).map(|n| (n,)).write_to(db.statement($update));
            });
            let _turn = $server.own();
            db.execute("CREATE TABLE crash_rows (n BIGINT)", ()).unwrap();
            db.execute("CREATE TABLE crash_sums (k BIGINT PRIMARY KEY, n BIGINT)", ()).unwrap();
            db.execute("CREATE TABLE crash_total (n BIGINT)", ()).unwrap();
            db.execute("INSERT INTO crash_total VALUES (0)", ()).unwrap();
            torment(|| $server.crash(), "");
            assert!(read(db.query::<i64>("SELECT n FROM crash_rows ORDER BY n")).into_iter().eq(0..RECORDS));
            assert_eq!(read(db.query::<(i64, i64)>("SELECT * FROM crash_sums ORDER BY k")), totals());
            assert_eq!(
                read(db.query::<i64>("SELECT n FROM crash_total")),
                [(0..RECORDS).step_by(10).sum::<i64>()]
            );
        }
    };
}

sql_sinks!(mysql_has_the_rows_of_an_unbroken_run, MySql, MYSQL, "UPDATE crash_total SET n = n + ?");
sql_sinks!(postgres_has_the_rows_of_an_unbroken_run, Postgres, POSTGRES, "UPDATE crash_total SET n = n + $1");

#[test]
fn redis_has_the_values_of_an_unbroken_run() {
    let redis = Redis::new(&REDIS.url()).unwrap();
    if_child(|numbers| {
        numbers.clone().map(|n| Entry { n }).write_to(redis.write_stream("crash:stream"));
        numbers.clone().map(|n| ("crash:sums", n % KEYS, n)).write_to(redis.increment_hash());
        numbers.clone().map(|_| ("crash:count", 1)).write_to(redis.increment());
        numbers.clone().map(|n| (format!("crash:set:{n}"), n)).write_to(redis.set());
        numbers.map(|n| (format!("crash:hash:{n}"), Entry { n })).write_to(redis.set_hash());
    });
    let _turn = REDIS.own();
    torment(|| REDIS.crash(), "");
    let mut entries =
        Vec::from_iter(read(redis.read_stream::<Entry>("crash:stream").until_end()).iter().map(|it| it.n));
    entries.sort_unstable();
    assert!(entries.into_iter().eq(0..RECORDS));
    let sums: BTreeMap<i64, i64> = crate::redis::ask(("HGETALL", "crash:sums"));
    assert_eq!(Vec::from_iter(sums), totals());
    assert_eq!(crate::redis::ask::<i64>(("GET", "crash:count")), RECORDS);
    for pattern in ["crash:set:*", "crash:hash:*"] {
        assert_eq!(crate::redis::ask::<Vec<String>>(("KEYS", pattern)).len() as i64, RECORDS);
    }
}

#[test]
fn kafka_has_the_messages_of_an_unbroken_run_once_repeats_are_dropped() {
    if_child(|numbers| {
        let kafka = Kafka::new(&setting("CRASH_URL")).unwrap().timeout(ms(1500));
        numbers.clone().write_to(kafka.write_json("keyed").key(|n: &i64| (n % KEYS).to_string()));
        numbers.write_to(kafka.write_json("plain"));
    });
    let cluster = MockCluster::new(3).unwrap();
    ["keyed", "plain"].iter().for_each(|topic| cluster.create_topic(topic, 4, 3).unwrap());
    // Slow answers widen the moment in which a kill leaves messages to be sent again.
    (1..=3).for_each(|broker| cluster.broker_round_trip_time(broker, ms(10)).unwrap());
    let url = format!("kafka://{}", cluster.bootstrap_servers().split(',').next().unwrap());
    // Longer than the timeout, so that the job restarts.
    let outage = || {
        (1..=3).for_each(|broker| cluster.broker_down(broker).unwrap());
        std::thread::sleep(ms(2000));
        (1..=3).for_each(|broker| cluster.broker_up(broker).unwrap());
        let errors = [
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
        ];
        cluster.request_errors(RDKafkaApiKey::Produce, &errors);
    };
    torment(outage, &url);
    for topic in ["keyed", "plain"] {
        let mut numbers = read(Kafka::new(&url).unwrap().read_json::<i64>(topic).until_end());
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..RECORDS), "{topic}");
    }
}
