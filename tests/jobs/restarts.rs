//! Restart strategies and Flink's configuration, against facts recorded from Flink.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use greenwave::prelude::*;
use greenwave::{Error, ErrorKind, ExponentialDelay, FlinkConfig, parse_duration};
use serde_json::{Value, json};

use crate::support::*;

fn facts(section: &str) -> Vec<Value> {
    let facts: Value = serde_json::from_str(include_str!("../data/conformance/restart.json")).unwrap();
    facts[section].as_array().filter(|facts| !facts.is_empty()).unwrap().clone()
}

fn describe(strategy: Restart) -> Value {
    let ms = |length: Duration| length.as_millis() as u64;
    match strategy {
        Restart::Never => json!({"type": "none"}),
        Restart::FixedDelay { attempts, delay } => {
            json!({"type": "fixed-delay", "attempts": attempts, "delay_ms": ms(delay)})
        }
        Restart::FailureRate { max_failures, interval, delay } => {
            json!({"type": "failure-rate", "max_failures": max_failures, "interval_ms": ms(interval), "delay_ms": ms(delay)})
        }
        Restart::ExponentialDelay(it) => json!({
            "type": "exponential-delay", "initial_ms": ms(it.initial), "max_ms": ms(it.max), "multiplier": it.multiplier,
            "reset_ms": ms(it.reset_after), "jitter": it.jitter, "attempts": it.attempts,
        }),
    }
}

#[test]
fn durations_are_read_as_flink_reads_them() {
    for fact in facts("durations") {
        let nanos = parse_duration(fact["text"].as_str().unwrap()).ok().map(|it| it.as_nanos() as f64);
        assert_eq!(nanos, fact["nanos"].as_f64(), "{fact}");
    }
}

#[test]
fn files_select_the_strategy_that_flink_selects() {
    // Flink has dropped these early keys, and here they still mean a fixed delay.
    let (early, files): (Vec<_>, Vec<_>) =
        facts("files").into_iter().partition(|it| it["yaml"].to_string().contains("execution-retries"));
    for fact in files {
        let named = FlinkConfig::parse(fact["yaml"].as_str().unwrap()).map(|config| config.restart());
        let usual = Restart::ExponentialDelay(ExponentialDelay::default());
        for (column, default) in [("without_checkpointing", Restart::Never), ("with_checkpointing", usual)] {
            assert_eq!(
                named.clone().map_or(Value::Null, |it| describe(it.unwrap_or(default))),
                fact[column],
                "{fact}"
            );
        }
    }
    let config = FlinkConfig::parse(early[0]["yaml"].as_str().unwrap()).unwrap();
    assert_eq!(config.restart(), Some(Restart::fixed_delay(3, Duration::from_secs(10))));
}

#[test]
fn every_spelling_of_a_strategy_and_of_the_file_name_is_accepted() {
    let strategy = |name: &Value| {
        FlinkConfig::parse(&format!("restart-strategy.type: {name}")).unwrap().restart().unwrap()
    };
    for fact in facts("types") {
        fact["spellings"]
            .as_array()
            .unwrap()
            .iter()
            .for_each(|name| assert_eq!(strategy(name), strategy(&fact["type"])));
    }
    for fact in facts("file_names") {
        let folder = Folder::new();
        folder.write(fact["name"].as_str().unwrap(), "\u{feff}restart-strategy: none\r\n");
        assert_eq!(FlinkConfig::load(folder.path("")).unwrap().restart(), Some(Restart::Never));
    }
}

/// How often a job that always fails runs, and its error.
fn executions(job: Job, fault: fn() -> BoxError) -> (u64, Error) {
    let runs = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&runs);
    let fail = move |_: u8| {
        counter.fetch_add(1, Ordering::SeqCst);
        Err::<u8, _>(fault())
    };
    job.collection([0]).try_map(fail).name("flaky").collect();
    let error = job.run().unwrap_err();
    (runs.load(Ordering::SeqCst), error)
}

#[test]
fn a_job_that_always_fails_runs_as_often_as_in_flink() {
    std::thread::scope(|scope| {
        for fact in facts("executions") {
            scope.spawn(move || {
                let job = Job::new("test").config(FlinkConfig::parse(&fact["config"].to_string()).unwrap());
                assert_eq!(executions(job, || "down".into()).0, fact["executions"], "{fact}");
            });
        }
    });
}

#[test]
fn code_wins_over_the_file_and_the_last_error_has_the_history() {
    let config = FlinkConfig::parse("restart-strategy: none").unwrap();
    let (runs, error) =
        executions(Job::new("test").restart(Restart::fixed_delay(2, ms(1))).config(config), || "down".into());
    assert_eq!((runs, error.history().len()), (3, 2));
    assert_says(error, &["map \"flaky\": down", "2 restart(s)", "attempt 2"]);
}

#[test]
fn an_error_marked_permanent_is_not_retried() {
    let (runs, error) = executions(restarting(), || Error::permanent("no such account").into());
    assert_eq!((runs, error.kind()), (1, ErrorKind::Permanent));
}

#[test]
fn with_no_strategy_the_same_failure_three_times_ends_a_durable_job() {
    let folder = Folder::new();
    let (runs, error) = executions(folder.job(), || "poison".into());
    assert_eq!(runs, 3);
    assert_says(error, &["poison", "3 times running", "input records 1 to 1", "run the job again"]);
}

#[test]
fn a_real_configuration_loads_and_its_faults_name_their_keys() {
    let folder = Folder::new();
    let text = format!(
        "env:\n  java:\n    opts:\n      all: --add-exports=java.base/sun.net.util=ALL-UNNAMED\n\
         jobmanager:\n  rpc:\n    port: 6123\n  execution:\n    failover-strategy: region\n\
         parallelism:\n  default: 3\nstate.savepoints.dir: hdfs://namenode/savepoints\n\
         execution:\n  checkpointing:\n    interval: 3min\n    mode: AT_LEAST_ONCE\n    dir: file://{}\n\
         restart-strategy.fixed-delay.atempts: 3\n",
        folder.path("flink").display()
    );
    let config = FlinkConfig::parse(&text).unwrap();
    assert_eq!(config.warnings().len(), 1);
    assert_says(
        &config.warnings()[0],
        &["atempts", "did you mean \"restart-strategy.fixed-delay.attempts\""],
    );
    let job = Job::new("a/b").config(config);
    let copies = job.collection([1]).broadcast().map(|n| n).collect();
    job.run().unwrap();
    assert_eq!(copies.len(), 3);
    assert!(folder.path("flink/job-a%2Fb/CURRENT").exists());

    for key in ["parallelism.default", "execution.checkpointing.mode", "restart-strategy.fixed-delay.delay"] {
        assert_says(FlinkConfig::parse(&format!("{key}: soon")).unwrap_err(), &[key, "soon"]);
    }
}
