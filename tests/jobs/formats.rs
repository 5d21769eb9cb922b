//! Savepoints and state directories of each released format version still open, whole.

use std::path::{Path, PathBuf};

use greenwave::prelude::*;
use greenwave::{Collected, Stream};

use crate::every_state::{self, Reading as Entry};
use crate::support::*;

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/snapshots").join(name)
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
fn an_early_savepoint_of_version_1_opens() {
    let job = Job::new("later").parallelism(3).start_from_savepoint(kept("version-1/early-savepoint"));
    let (input, readings) = fed(&job);
    let results = build(readings);
    feed(&input, [at("a", 3)]);
    drop(input);
    job.run().unwrap();
    let expected = ["1 with 3", "a 3", "a 3", "a 3", "a 3", "a 3", "a sum 3", "b 1", "b 1", "b 1", "b 1"];
    assert_eq!(sorted(&results), expected);
}

const BEFORE: [(&str, i64); 8] =
    [("a", 1), ("b", 2), ("a", 12), ("a", 13), ("c", 31), ("a", 38), ("b", 44), ("a", 45)];
const AFTER: [(&str, i64); 5] = [("a", 46), ("b", 3), ("b", 47), ("a", 58), ("c", 95)];

/// Runs the job on more input, in a folder that has its files.
fn go_on(job: Job, folder: &Path, input: &[(&str, i64)]) -> (greenwave::Running, Inlet<Entry>) {
    let inlet = every_state::build(&job, folder);
    let running = job.start().unwrap();
    input.iter().for_each(|&(key, time)| inlet.blocking_send((key.into(), time)).unwrap());
    (running, inlet)
}

fn results(folder: &Path) -> Vec<String> {
    let read = |file: walkdir::DirEntry| std::fs::read_to_string(file.path()).ok();
    let text =
        String::from_iter(walkdir::WalkDir::new(folder.join("out")).into_iter().flatten().filter_map(read));
    let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
    lines.sort();
    lines
}

#[test]
#[ignore = "run once for a new format version, with its number below"]
fn write_the_snapshots_of_this_version() {
    let folder = kept("version-1");
    let (running, _inlet) =
        go_on(Job::new("kept").parallelism(2).state_dir(folder.join("state")), &folder, &BEFORE);
    checkpoint_after(&running, every_state::FROM_OTHER_SOURCES + BEFORE.len() as u64);
    running.stop_with_savepoint(folder.join("savepoint")).wait().unwrap();
}

#[test]
fn a_state_directory_and_a_savepoint_of_version_1_go_on_as_an_unbroken_run_would() {
    let finish = |job: Job, folder: &Path, input: &[(&str, i64)]| {
        let (running, _inlet) = go_on(job.parallelism(3), folder, input);
        checkpoint_after(&running, every_state::FROM_OTHER_SOURCES + (BEFORE.len() + AFTER.len()) as u64);
        running.drain().wait().unwrap();
        results(folder)
    };
    let folders = [(); 3].map(|()| Folder::new());
    let [unbroken, with_state, with_savepoint] = folders.each_ref().map(|folder| folder.path("job"));
    let expected = finish(restarting(), &unbroken, &[&BEFORE[..], &AFTER].concat());
    assert!(
        every_state::STEPS.iter().all(|step| expected.iter().any(|line| line.starts_with(step))),
        "{expected:?}"
    );
    for copy in [&with_state, &with_savepoint] {
        assert!(
            std::process::Command::new("cp")
                .arg("-r")
                .args([&kept("version-1"), copy])
                .status()
                .unwrap()
                .success()
        );
    }
    assert_eq!(finish(Job::new("later").state_dir(with_state.join("state")), &with_state, &AFTER), expected);
    // From a savepoint, part files go to a new folder.
    std::fs::rename(with_savepoint.join("out/parts"), with_savepoint.join("out/earlier")).unwrap();
    let job = Job::new("later").start_from_savepoint(with_savepoint.join("savepoint"));
    assert_eq!(finish(job, &with_savepoint, &AFTER), expected);
}

#[test]
fn the_folder_of_another_database_is_left_as_it_is() {
    let folder = Folder::new();
    folder.write("state/CURRENT", "MANIFEST-000005\n");
    let job = folder.job();
    job.collection([1]).print();
    assert_says(job.run().unwrap_err(), &["another program's CURRENT"]);
    assert_eq!(folder.read("state/CURRENT"), "MANIFEST-000005\n");
}
