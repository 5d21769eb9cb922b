use greenwave::prelude::*;
use greenwave::{Redis, Start};
use redis::{FromRedisValue, ToRedisArgs};

use crate::servers::*;
use crate::support::*;

pub fn ask<R: FromRedisValue>(command: impl ToRedisArgs) -> R {
    redis::Cmd::new().arg(command).query(&mut redis::Client::open(REDIS.url()).unwrap()).unwrap()
}

fn connect() -> Redis {
    Redis::new(&REDIS.url()).unwrap()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reading {
    n: u64,
    at: Option<Timestamp>,
    note: Option<String>,
    parts: Option<Vec<f64>>,
}

fn reading(n: u64) -> Reading {
    Reading {
        n,
        at: Some(Timestamp::from_millis(1500)),
        note: n.is_multiple_of(2).then(|| "🚦".into()),
        parts: Some(vec![0.1]),
    }
}

#[test]
fn what_the_sinks_write_is_read_and_looked_up() {
    let (_turn, redis) = (REDIS.share(), connect());
    try_write((0..3000).map(reading), redis.write_stream("round:stream")).unwrap();
    assert_eq!(
        read(redis.read_stream::<Reading>("round:stream").until_end()),
        Vec::from_iter((0..3000).map(reading))
    );
    try_write([("round:hash", reading(u64::MAX))], redis.set_hash()).unwrap();
    try_write([("round:json", reading(2))], redis.set()).unwrap();
    try_write([("round:float", 0.65_f32), ("round:float", 0.1)], redis.increment()).unwrap();
    assert_eq!(ask::<String>(("HGET", "round:hash", "at")), "1970-01-01T00:00:01.5Z");
    let job = Job::new("lookups");
    let keys = job.collection(["hash", "json", "float"].map(|name| format!("round:{name}")));
    let only = |name: &'static str| keys.clone().filter(move |key| key.ends_with(name));
    let hashes = only("hash").lookup_join(redis.lookup_hash::<_, Reading>(), String::clone).collect();
    let values = only("json").lookup_join(redis.lookup::<_, Reading>(), String::clone).collect();
    let floats = only("float").lookup_join(redis.lookup::<_, f64>(), String::clone).collect();
    let absent = only("hash").left_outer_lookup_join(redis.lookup_hash::<_, Reading>(), |_| 404).collect();
    job.run().unwrap();
    assert_eq!((hashes.take().remove(0).1, values.take().remove(0).1), (reading(u64::MAX), reading(2)));
    assert_eq!((floats.take()[0].1, absent.take().remove(0).1), (0.75, None));
}

#[test]
fn a_stream_is_read_from_the_latest_entry_or_a_time_and_through_a_crash() {
    let (_turn, redis) = (REDIS.own(), connect());
    let add = |n: u64| ask::<String>(("XADD", "live", format!("{n}-0"), "n", n));
    [100, 200, 300].into_iter().for_each(|n| drop(add(n)));
    let from = |start| redis.read_stream::<Reading>("live").start(start);
    assert_eq!(
        Vec::from_iter(read(from(Start::At(Timestamp::from_millis(200))).until_end()).iter().map(|it| it.n)),
        [200, 300]
    );
    let is_reading = || ask::<String>(("CLIENT", "LIST")).contains("cmd=xread");
    wait_until(|| !is_reading());
    let job = patient();
    let numbers = job.source(from(Start::Latest)).map(|it| it.n).collect();
    let running = job.start().unwrap();
    wait_until(is_reading);
    add(400);
    // With this much to load, the job also meets a server that answers and is not ready.
    ask::<()>(("EVAL", "for n = 1, 300000 do redis.call('INCR', 'ballast') end", 0));
    REDIS.crash();
    add(500);
    wait_until(|| numbers.len() == 2);
    assert!(running.stop().wait().unwrap().restarts >= 1);
    assert_eq!(numbers.take(), [400, 500]);
}

#[test]
fn entries_that_are_trimmed_unread_are_an_error_and_those_read_are_not() {
    let (_turn, folder) = (REDIS.share(), Folder::new());
    let start = || {
        let job = folder.job();
        let start = Start::At(Timestamp::from_millis(2));
        job.source(connect().read_stream::<Reading>("trimmed").start(start)).for_each(drop);
        job.start().unwrap()
    };
    let add_and_keep = |count: u64, kept: u64| {
        (0..count).for_each(|n| ask::<()>(("XADD", "trimmed", "MAXLEN", kept, "*", "n", n)));
    };
    for total in [5, 10] {
        add_and_keep(5, 5);
        let running = start();
        checkpoint_after(&running, total);
        running.stop().wait().unwrap();
    }
    add_and_keep(8, 5);
    assert_fails_at_once(start().wait(), &["trimmed", "3 of its entries were removed before they were read"]);
}

#[test]
fn a_key_of_the_wrong_type_fails_at_once_and_nothing_is_lost_or_doubled() {
    let (_turn, folder) = (REDIS.share(), Folder::new());
    ask::<()>(("LPUSH", "typed:bad", 1));
    let run = || {
        let job = folder.job();
        job.collection([("typed:good", 1), ("typed:bad", 2), ("typed:good", 4)])
            .write_to(connect().increment());
        job.run()
    };
    assert_fails_at_once(run(), &["WRONGTYPE", "typed:bad"]);
    ask::<()>(("DEL", "typed:bad"));
    run().unwrap();
    assert_eq!(ask::<(i64, i64)>(("MGET", "typed:good", "typed:bad")), (5, 2));
}

#[test]
fn a_server_that_has_lost_confirmed_writes_is_refused() {
    let (_turn, folder) = (REDIS.own(), Folder::new());
    let start = || {
        let job = folder.job();
        let (sender, amounts) = fed(&job);
        amounts.map(|n: i32| ("forgetful", n)).write_to(connect().increment());
        (job.start().unwrap(), sender)
    };
    let (running, sender) = start();
    feed(&sender, [1, 2]);
    checkpoint_after(&running, 2);
    running.stop().wait().unwrap();
    ask::<()>("FLUSHALL");
    assert_fails_at_once(start().0.wait(), &["lacks 2 record(s)", "discard_state_of"]);
}

#[test]
fn mistakes_fail_at_once_and_name_the_cause() {
    let (_turn, redis) = (REDIS.share(), connect());
    let stranger = Redis::new(&REDIS.url().replace("w0rd", "w0rd2")).unwrap();
    assert_fails_at_once(try_write([(1, 1)], stranger.set()), &["assword"]);
    assert_fails_at_once(try_read(stranger.read_stream::<Reading>("any")), &["assword"]);
    ask::<()>(("XADD", "odd", "7-0", "n", "seven"));
    assert_fails_at_once(try_read(redis.read_stream::<Reading>("odd")), &["entry 7-0", "`n`", "seven"]);
    ask::<()>(("SET", "no stream", 1));
    assert_fails_at_once(try_read(redis.read_stream::<Reading>("no stream")), &["no stream", "WRONGTYPE"]);
    assert_fails_at_once(try_write([("key", "one")], redis.increment()), &["cannot add one"]);
    assert_fails_at_once(try_write([1], redis.write_stream("odd")), &["needs a struct"]);
    let untrusted = Redis::new(&tls_url()).unwrap();
    assert_fails_at_once(try_write([(1, 1)], untrusted.set()), &["certificate"]);
}

pub fn tls_url() -> String {
    format!("rediss://:p%40ss%2Fw0rd@localhost:{}", setting("REDIS_TLS_PORT"))
}
