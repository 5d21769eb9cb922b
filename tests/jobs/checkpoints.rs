//! Taking checkpoints, ending a job, and the store.

use std::path::Path;

use greenwave::prelude::*;
use greenwave::{CheckpointMode, Ending, ErrorKind};

use crate::support::*;

#[test]
fn a_short_job_commits_everything_and_a_rerun_repeats_nothing() {
    let folder = Folder::new();
    for ending in [Ending::Finished, Ending::AlreadyFinished, Ending::AlreadyFinished] {
        let job = folder.job().checkpoint_interval(Duration::from_secs(3600));
        job.collection(0..10).write_text(folder.path("out"));
        let report = job.run().unwrap();
        assert_eq!((report.ending, report.counts.records_out), (ending, 10));
        assert_eq!(folder.read("out"), "0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n");
    }
}

#[test]
fn a_stop_leaves_windows_open_and_a_drain_closes_them_for_good() {
    let folder = Folder::new();
    let run = |total, end: fn(greenwave::Running) -> greenwave::Reply<greenwave::Report>| {
        let job = folder.job();
        let (input, readings) = fed(&job);
        let counts = rows(by_key(readings, 0).window(Tumbling::of(ms(10))).count());
        feed(&input, [at("a", 1)]);
        let running = job.start().unwrap();
        wait_until(|| running.counts().records_in == total);
        (end(running).wait().unwrap().ending, counts.take())
    };
    assert_eq!(run(1, greenwave::Running::stop), (Ending::Stopped, vec![]));
    assert_eq!(run(2, greenwave::Running::drain), (Ending::Finished, vec![row("a", 0, 2)]));
    assert_eq!(run(2, greenwave::Running::stop), (Ending::AlreadyFinished, vec![]));
}

#[test]
fn a_stop_in_the_middle_of_a_huge_file_loses_and_repeats_nothing() {
    let folder = Folder::new();
    let path = folder.write("in", "1\n".repeat(500_000));
    let start = |rate| {
        let job = folder.job();
        let count = job.source(Text::file(&path)).max_rate(rate).count().collect();
        (job.start().unwrap(), count)
    };
    let (running, _) = start(20_000.0);
    wait_until(|| running.counts().records_in > 100);
    assert_eq!(running.stop().wait().unwrap().ending, Ending::Stopped);
    let (running, count) = start(1e12);
    running.wait().unwrap();
    assert_eq!(count.take(), [500_000]);
}

#[test]
fn a_stop_with_a_blocked_sink_ends_in_an_error_that_names_it() {
    let (job, (release, gate)) = (Job::new("test").stop_timeout(ms(20)), crossbeam_channel::bounded::<()>(0));
    job.generate_endless(|n| n).for_each(move |_| _ = gate.recv()).name("stuck");
    let running = job.start().unwrap();
    wait_until(|| running.counts().records_out > 0);
    let error = running.stop().wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_says(error, &["sink \"stuck\""]);
    drop(release);
}

#[test]
fn a_checkpoint_that_times_out_spends_no_restart() {
    let (job, events) =
        record_events(restarting().parallelism(2).checkpoint_interval(ms(2)).checkpoint_timeout(ms(10)));
    let (release, gate) = crossbeam_channel::bounded::<()>(0);
    let numbers = job.generate(1000, |n| n).inspect(move |&n| _ = (n == 501).then(|| gate.recv()));
    let count = numbers.key_by(|n| n % 4).count().count().collect();
    let running = job.start().unwrap();
    wait_until(|| {
        events.lock().unwrap().iter().filter(|it| matches!(it, JobEvent::CheckpointTimedOut { .. })).count()
            >= 2
    });
    drop(release);
    assert_eq!(running.wait().unwrap().restarts, 0);
    assert_eq!(count.take(), [1000]);
}

#[test]
fn unaligned_checkpoints_lose_nothing() {
    let job =
        restarting().parallelism(3).checkpoint_interval(ms(1)).checkpoint_mode(CheckpointMode::AtLeastOnce);
    let distinct =
        fail_once(job.generate(50_000, |n| n), |&n| n == 40_000).key_by(|&n| n).deduplicate().collect();
    job.run().unwrap();
    assert!(std::collections::BTreeSet::from_iter(distinct.take()).into_iter().eq(0..50_000));
}

#[test]
fn a_second_job_on_the_same_directory_is_refused() {
    let folder = Folder::new();
    let start = || {
        let job = folder.job();
        job.generate_endless(|n| n).max_rate(100.0).count().collect();
        job.start()
    };
    let first = start().unwrap();
    assert_says(start().err().unwrap(), &["in use by another job"]);
    first.stop().wait().unwrap();
    start().unwrap().stop().wait().unwrap();
}

/// Adds some numbers to a durable running sum, and gives the sums.
fn add(job: Job, numbers: std::ops::Range<u64>) -> greenwave::Result<Vec<u64>> {
    let (input, stream) = fed(&job);
    let sums = stream.key_by(|_| ()).sum(|&n: &u64| n).map(|((), sum)| sum).collect();
    feed(&input, numbers);
    drop(input);
    job.run().map(|_| sums.take())
}

#[test]
fn a_damaged_store_is_never_read_as_good_or_as_empty() {
    let cut = |length: fn(u64) -> u64| {
        move |file: &Path| {
            let file = std::fs::File::options().write(true).open(file).unwrap();
            file.set_len(length(file.metadata().unwrap().len())).unwrap();
        }
    };
    let flip = |file: &Path| {
        std::fs::write(file, Vec::from_iter(std::fs::read(file).unwrap().iter().map(|byte| byte ^ 1)))
            .unwrap()
    };
    let remove = |file: &Path| std::fs::remove_file(file).unwrap();
    let damages: [&dyn Fn(&Path); 5] =
        [&cut(|_| 0), &cut(|_| 30), &cut(|length| (length / 2).min(900)), &flip, &remove];
    for (file, damage) in
        ["CURRENT", "checkpoints/db"].into_iter().flat_map(|file| damages.map(|damage| (file, damage)))
    {
        let folder = Folder::new();
        (0..3).for_each(|_| drop(add(folder.job(), 1..3).unwrap()));
        damage(&folder.path("state").join(file));
        let error = add(folder.job(), 1..2).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Snapshot, "{error}");
        assert_says(error, &["is damaged"]);
    }
}

#[test]
fn a_kill_while_sled_writes_its_index_damages_nothing() {
    let folder = Folder::new();
    for (sum, written) in [(1, 0), (2, 5), (3, 40)] {
        assert_eq!(add(folder.job(), 1..2).unwrap(), [sum]);
        folder.write("state/checkpoints/snap.7FFFFFFFFFFFFFFF.generating", vec![1; written]);
    }
    assert_eq!(add(folder.job(), 1..2).unwrap(), [4]);
}

#[test]
fn a_retained_checkpoint_can_be_chosen_but_an_older_one_is_gone() {
    let folder = Folder::new();
    let job = folder.job().retained_checkpoints(2).checkpoint_interval(Duration::from_secs(3600));
    let (input, stream) = fed(&job);
    stream.key_by(|_| ()).sum(|&n: &u64| n).filter(|_| false).map(|((), sum)| sum).collect();
    let running = job.start().unwrap();
    for total in 1..=3 {
        feed(&input, [10]);
        checkpoint_after(&running, total);
    }
    running.cancel().wait().unwrap_err();
    assert_says(add(folder.job().start_from_checkpoint(1), 1..2).unwrap_err(), &["checkpoint 1", "[2, 3]"]);
    assert_eq!(add(folder.job().start_from_checkpoint(2), 1..2).unwrap(), [21]);
}

#[test]
fn a_savepoint_starts_other_jobs_and_a_damaged_one_is_refused() {
    let (folder, job) = (Folder::new(), restarting());
    let (input, stream) = fed(&job);
    stream.key_by(|_| ()).sum(|&n: &u64| n).map(|((), sum)| sum).collect();
    let running = job.start().unwrap();
    feed(&input, [40]);
    wait_until(|| running.counts().records_in == 1);
    running.savepoint(folder.path("saved")).wait().unwrap();
    assert_says(running.savepoint(folder.path("saved")).wait().unwrap_err(), &["cannot write the savepoint"]);
    running.stop().wait().unwrap();

    assert_eq!(
        add(Job::new("copy").parallelism(5).start_from_savepoint(folder.path("saved")), 2..3).unwrap(),
        [42]
    );
    for sum in [41, 42] {
        assert_eq!(add(folder.job().start_from_savepoint(folder.path("saved")), 1..2).unwrap(), [sum]);
    }
    let bytes = std::fs::read(folder.path("saved")).unwrap();
    for length in (0..bytes.len()).step_by(37) {
        let job = Job::new("copy").start_from_savepoint(folder.write("cut", &bytes[..length]));
        assert_eq!(add(job, 0..0).unwrap_err().kind(), ErrorKind::Snapshot);
    }
}

pub fn size_of(folder: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| {
        if entry.path().is_dir() { size_of(&entry.path()) } else { entry.metadata().map_or(0, |it| it.len()) }
    };
    folder.read_dir().unwrap().flatten().map(size).sum()
}

#[test]
fn disk_use_levels_off() {
    let rounds: u64 = std::env::var("CHECKPOINTS").map_or(120, |count| count.parse().unwrap());
    let (folder, mut sizes) = (Folder::new(), Vec::new());
    let job = folder.job().checkpoint_interval(Duration::from_secs(3600));
    let (input, stream) = fed(&job);
    let rewrite = |state: &mut String, round: u64| *state = format!("{round:08}").repeat(1 << 18);
    stream.key_by(|_| ()).map_with_state(rewrite).count().collect();
    let running = job.start().unwrap();
    for round in 1..=rounds {
        feed(&input, [round]);
        checkpoint_after(&running, round);
        sizes.push(size_of(&folder.path("state")) >> 20);
    }
    running.stop().wait().unwrap();
    let peaks = Vec::from_iter(sizes.chunks(sizes.len() / 4).map(|quarter| *quarter.iter().max().unwrap()));
    println!("MiB on disk at most, in each quarter of {rounds} checkpoints of 2 MiB: {peaks:?}");
    assert!(peaks.iter().all(|&peak| peak < 100), "{peaks:?}");
}
