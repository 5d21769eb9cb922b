//! Times each server's source and sink beside a hand-written loop on the same client with the same batching.
//!
//! `tests/servers/run cargo bench --all-features --bench connectors -- [ROWS] [NAME...]`
//!
//! Each run is a process of its own, so that its peak memory is its own.

mod by_hand;
mod jobs;

use std::process::Command;
use std::time::Instant;

use greenwave::prelude::*;
use rdkafka::mocking::MockCluster;

#[derive(Clone, Serialize, Deserialize)]
struct Passage {
    id: i64,
    sensor: String,
    cars: i32,
    speed: f64,
}

fn passage(id: u64) -> Passage {
    Passage {
        id: id as i64,
        sensor: format!("sensor-{}", id % 1000),
        cars: (id % 7) as i32,
        speed: id as f64 / 8.0,
    }
}

/// Takes the number of rows. A source returns how many it read.
type Run = fn(u64) -> Result<u64, BoxError>;

/// Each source reads what the sink before it has written.
const CASES: [(&str, [Run; 2]); 9] = [
    ("mysql sink", [by_hand::mysql_sink, jobs::mysql_sink]),
    ("mysql source", [by_hand::mysql_source, jobs::mysql_source]),
    ("postgres sink", [by_hand::postgres_sink, jobs::postgres_sink]),
    ("postgres source", [by_hand::postgres_source, jobs::postgres_source]),
    ("redis stream sink", [by_hand::redis_sink, jobs::redis_sink]),
    ("redis source", [by_hand::redis_source, jobs::redis_source]),
    ("redis increments", [by_hand::redis_increments, jobs::redis_increments]),
    ("kafka sink", [by_hand::kafka_sink, jobs::kafka_sink]),
    ("kafka source", [by_hand::kafka_source, jobs::kafka_source]),
];

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; use tests/servers/run"))
}

/// Empties what a sink writes. For Kafka, that makes a new mock cluster.
fn clear(
    name: &str,
    rows: u64,
) -> Result<Option<MockCluster<'static, impl rdkafka::ClientContext + use<>>>, BoxError> {
    let table =
        "CREATE TABLE passages (id BIGINT PRIMARY KEY, sensor VARCHAR(20), cars INT, speed DOUBLE PRECISION)";
    let statements = ["DROP TABLE IF EXISTS passages", table];
    match name.split(' ').next() {
        Some("mysql") => statements.iter().try_for_each(|sql| jobs::mysql()?.execute(sql, ()))?,
        Some("postgres") => statements.iter().try_for_each(|sql| jobs::postgres()?.execute(sql, ()))?,
        Some("redis") => redis::cmd("FLUSHALL").exec(&mut by_hand::redis()?)?,
        _ => {
            let cluster = MockCluster::new(1)?;
            // The mock keeps 5 MiB of each partition.
            cluster.create_topic("passages", (rows / 25_000 + 1) as i32, 1)?;
            return Ok(Some(cluster));
        }
    }
    Ok(None)
}

fn measure(case: usize, side: usize, rows: u64) -> Result<(), BoxError> {
    let started = Instant::now();
    assert_eq!(CASES[case].1[side](rows)?, rows);
    let (seconds, status) = (started.elapsed().as_secs_f64(), std::fs::read_to_string("/proc/self/status")?);
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    println!(
        "{}",
        serde_json::to_string(&(rows as f64 / seconds, peak.unwrap_or("0").parse::<u64>()? >> 10))?
    );
    Ok(())
}

fn main() -> Result<(), BoxError> {
    if let Ok(order) = std::env::var("MEASURE") {
        let (case, side, rows) = serde_json::from_str(&order)?;
        return measure(case, side, rows);
    }
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    let rows: u64 = arguments.first().map_or(Ok(1_000_000), |rows| rows.parse())?;
    let is_wanted =
        |name: &str| arguments.len() < 2 || arguments[1..].iter().any(|wanted| name.starts_with(wanted));
    println!("| Connector | By hand, rows/s | greenwave, rows/s | Share | Peak MiB |\n|---|---|---|---|---|");
    let mut cluster = None;
    for (case, (name, _)) in CASES.iter().enumerate().filter(|(_, (name, _))| is_wanted(name)) {
        let mut results = [Vec::<(f64, u64)>::new(), Vec::new()];
        for side in [0, 1].repeat(if rows > 2_000_000 { 1 } else { 3 }) {
            if !name.ends_with("source") {
                cluster = clear(name, rows)?;
            }
            let mut run = Command::new(std::env::current_exe()?);
            run.env("MEASURE", serde_json::to_string(&(case, side, rows))?)
                .stderr(std::process::Stdio::inherit());
            run.envs(cluster.as_ref().map(|cluster| ("KAFKA_BROKER", cluster.bootstrap_servers())));
            results[side].push(serde_json::from_slice(&run.output()?.stdout)?);
        }
        let [(by_hand, _), (ours, peak)] = results.map(|mut runs| {
            runs.sort_by(|a, b| a.0.total_cmp(&b.0));
            runs[runs.len() / 2]
        });
        println!("| {name} | {by_hand:.0} | {ours:.0} | {:.0}% | {peak} |", 100.0 * ours / by_hand);
    }
    Ok(())
}
