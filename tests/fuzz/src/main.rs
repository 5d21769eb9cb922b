//! Feeds arbitrary bytes to the parser that `FUZZ_TARGET` names. Any panic, even one that the job
//! would catch, ends the run.
#![no_main]

#[path = "../../jobs/every_state.rs"]
mod every_state;

use std::sync::LazyLock;

use greenwave::prelude::*;
use greenwave::{DateOrder, FlinkConfig, TimeFormat};

fn timestamp(text: &str) {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(|| TimeZone::named("America/New_York").unwrap());
    for date_order in [None, Some(DateOrder::DayFirst), Some(DateOrder::MonthFirst)] {
        if let Ok(time) = (TimeFormat { zone: ZONE.clone(), date_order }).parse(text) {
            assert_eq!(time.to_string().parse::<Timestamp>().unwrap(), time);
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[allow(dead_code)]
struct Row {
    time: Option<Timestamp>,
    name: String,
    n: i32,
    x: Option<f64>,
}

/// The rows must not depend on where the file is cut for several threads.
fn csv(bytes: &[u8]) {
    let read = |input: Input, parallelism| {
        let job = Job::new("fuzz").parallelism(parallelism);
        let rows = job.source(Csv::<Row>::new(input));
        let (bad, rows) = (rows.bad_records().map(|bad| (bad.line, bad.cause)).collect(), rows.collect());
        job.run().ok().map(|_| format!("{:?} {:?}", rows.take(), bad.take()))
    };
    if bytes.len() % 64 != 63 {
        return drop(read(Input::text(bytes), 1));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes.repeat(300_000 / bytes.len())).unwrap();
    assert!(read(Input::file(file.path()), 1) == read(Input::file(file.path()), 3));
}

/// Its checksum is put right, so that the damage reaches the manifest and each operator's state.
fn savepoint(bytes: &[u8]) {
    let (folder, contents) = (tempfile::tempdir().unwrap(), &bytes[..bytes.len().saturating_sub(4)]);
    let path = folder.path().join("savepoint");
    std::fs::write(&path, [contents, &crc32fast::hash(contents).to_be_bytes()].concat()).unwrap();
    let job = Job::new("fuzz").parallelism(1).start_from_savepoint(path);
    let inlet = every_state::build(&job, folder.path());
    if let Ok(running) = job.start() {
        let _restored_or_refused = running.stop().wait();
    }
    drop(inlet);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_TARGET").unwrap());
    let text = String::from_utf8_lossy(bytes);
    match TARGET.as_str() {
        "duration" => drop(greenwave::parse_duration(&text)),
        "timestamp" => timestamp(&text),
        "config" => drop(FlinkConfig::parse(&text)),
        "csv" => csv(bytes),
        "savepoint" => savepoint(bytes),
        other => panic!("there is no target {other}"),
    }
});
