//! Savepoints of each released format version still open, whole.

use std::path::{Path, PathBuf};

use greenwave::prelude::*;
use greenwave::{Collected, Stream};

use crate::support::*;

fn kept(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/savepoints/version-{version}"))
}

/// One step for each way of keeping state.
fn build(readings: Stream<Reading>) -> Collected<String> {
    let timed = readings.event_time(|it| it.1, MaxDelay(ms(1000)));
    let keyed = || timed.clone().key_by_ref(|it| &it.0);
    let windows = [
        keyed().window(Sliding::of(ms(20), ms(10))).count().name("slices"),
        keyed().window(Session::with_gap(ms(5))).count().name("sessions"),
        keyed().count_window(3).count().name("counted"),
        keyed().window(Tumbling::of(ms(10))).allowed_lateness(ms(5)).count().name("panes"),
    ];
    let windows = windows.map(|results| results.map(|it| format!("{} {}", it.key, it.value)));
    let sums = keyed().sum(|it| it.2).name("sums").map(|(key, sum)| format!("{key} sum {sum}"));
    let pairs = keyed().interval_join(keyed(), ms(2)..=ms(2)).inner().name("pairs");
    let pairs = pairs.map(|(left, right)| format!("{} with {}", left.1, right.1));
    windows.into_iter().fold(sums.union(pairs), Stream::union).collect()
}

#[test]
#[ignore = "run once for a new format version, with its number below"]
fn write_the_savepoint_of_this_version() {
    let job = restarting();
    let (input, readings) = fed(&job);
    build(readings);
    feed(&input, [at("a", 1), at("a", 2), at("b", 14)]);
    let running = job.start().unwrap();
    wait_until(|| running.counts().records_in == 3);
    running.stop_with_savepoint(kept(1)).wait().unwrap();
}

#[test]
fn version_1_opens() {
    let job = Job::new("later").parallelism(3).start_from_savepoint(kept(1));
    let (input, readings) = fed(&job);
    let results = build(readings);
    feed(&input, [at("a", 3)]);
    drop(input);
    job.run().unwrap();
    let expected = ["1 with 3", "a 3", "a 3", "a 3", "a 3", "a 3", "a sum 3", "b 1", "b 1", "b 1", "b 1"];
    assert_eq!(sorted(&results), expected);
}
