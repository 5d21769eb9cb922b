//! Starting, idling, checkpointing and recovering.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Instant;

use greenwave::Running;
use greenwave::prelude::*;

use crate::{is_chosen, job, median, random, seconds};

const NEVER: Duration = Duration::from_secs(3600);

pub fn run() {
    let benches: [(&str, fn()); 5] = [
        ("start and end", start_and_end),
        ("idle", idle),
        ("recovery", recovery),
        ("restore", restore),
        ("small changes", small_changes),
    ];
    benches.iter().filter(|(name, _)| is_chosen(name)).for_each(|(_, bench)| bench());
}

fn start_and_end() {
    let once = |_| {
        seconds(|| {
            let job = job();
            job.collection([1])
                .event_time(|&n| n, AnyOrder)
                .key_by(|&n| n)
                .window(Tumbling::of(NEVER))
                .count()
                .collect();
            job.run().unwrap();
        })
    };
    println!("start and end of a job: {:.2} ms", median((0..101).map(once).collect()) * 1e3);
}

/// A counter of this process, on Linux.
fn process_figure(file: &str, pick: impl Fn(&str) -> Option<&str>) -> f64 {
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    tasks
        .filter_map(|task| pick(&std::fs::read_to_string(task.path().join(file)).ok()?)?.parse::<f64>().ok())
        .sum()
}

fn idle() {
    let folder = tempfile::tempdir().unwrap();
    for (mode, job) in [("no checkpoints", job()), ("a state directory", job().state_dir(folder.path()))] {
        let (_input, records) = mpsc::channel::<u32>();
        job.source(Iter::new(records))
            .processing_time()
            .key_by(|&n| n)
            .window(Tumbling::of(Duration::from_secs(1)))
            .count()
            .collect();
        let running = job.start().unwrap();
        std::thread::sleep(Duration::from_secs(2));
        let busy_nanos = || process_figure("schedstat", |line| line.split(' ').next());
        let before = busy_nanos();
        std::thread::sleep(Duration::from_secs(5));
        println!("idle job with {mode}: {:.3}% of a core", (busy_nanos() - before) / 5e7);
        running.stop().wait().unwrap();
    }
}

fn recovery() {
    let once = |_| {
        let folder = tempfile::tempdir().unwrap();
        let job = job().state_dir(folder.path()).restart(Restart::fixed_delay(1, Duration::ZERO));
        let ((input, records), (failures, failed), (results, emitted)) =
            (mpsc::channel(), mpsc::channel(), mpsc::channel());
        let has_failed = AtomicBool::new(false);
        job.source(Iter::new(records))
            .try_inspect(move |&n: &u32| match n == 1000 && !has_failed.swap(true, Ordering::Relaxed) {
                true => Err(format!("{:?}", failures.send(Instant::now()))),
                false => Ok(()),
            })
            .key_by(|&n| n)
            .count()
            .for_each(move |_| _ = results.send(Instant::now()));
        let running = job.start().unwrap();
        (0..1000).for_each(|n| input.send(n).unwrap());
        emitted.iter().nth(999);
        input.send(1000).unwrap();
        let took = emitted.recv().unwrap() - failed.recv().unwrap();
        drop(input);
        running.wait().unwrap();
        took.as_secs_f64()
    };
    println!(
        "recovery, from a failure to the next committed result: {:.1} ms",
        median((0..11).map(once).collect()) * 1e3
    );
}

/// A durable count per key, fed ranges of indices. Returns once it runs.
fn counting(
    folder: &Path,
    key_of: impl Fn(u64) -> u64 + Send + Sync + 'static,
) -> (mpsc::Sender<(u64, u64)>, mpsc::Receiver<u64>, Running) {
    let ((input, ranges), (events, started), (done, ends)) =
        (mpsc::channel(), mpsc::channel(), mpsc::channel());
    let job = job().state_dir(folder).checkpoint_interval(NEVER).on_event(move |_| _ = events.send(()));
    job.source(Iter::new(ranges).on_resume(Resume::NewInput))
        .flat_map(move |(from, to): (u64, u64)| (from..to).map(move |index| (index, index + 1 == to)))
        .key_by(move |&(index, _)| key_of(index))
        .map_with_state(move |count: &mut u64, (index, is_last)| {
            *count += 1;
            is_last.then(|| done.send(index));
        })
        .count()
        .collect();
    let running = job.start().unwrap();
    started.recv().unwrap();
    (input, ends, running)
}

fn restore() {
    let folder = tempfile::tempdir().unwrap();
    let (input, ends, running) = counting(folder.path(), random);
    input.send((0, 2_000_000)).unwrap();
    ends.recv().unwrap();
    drop(input);
    running.wait().unwrap();
    let once = |_| {
        let started = Instant::now();
        let (_input, _, running) = counting(folder.path(), random);
        let took = started.elapsed().as_secs_f64();
        running.cancel().wait().unwrap_err();
        took
    };
    println!("restore of 2 million keys: {:.0} ms", median((0..3).map(once).collect()) * 1e3);
}

fn small_changes() {
    const KEYS: u64 = 10_000_000;
    let folder = tempfile::tempdir().unwrap();
    let (input, ends, running) =
        counting(folder.path(), |index| if index < KEYS { index } else { random(index) % KEYS });
    let written = || process_figure("io", |text| text.lines().find_map(|line| line.strip_prefix("wchar: ")));
    let checkpoint_after = |from, to| {
        input.send((from, to)).unwrap();
        ends.recv().unwrap();
        let before = written();
        (seconds(|| _ = running.checkpoint().wait().unwrap()) * 1e3, (written() - before) / 1e6)
    };
    let (time, size) = checkpoint_after(0, KEYS);
    println!("checkpoint of 10 million new keys: {time:.0} ms, {size:.1} MB written");
    let (times, sizes): (Vec<_>, Vec<_>) =
        (100..121).map(|round| checkpoint_after(round * KEYS / 100, (round + 1) * KEYS / 100)).unzip();
    println!("checkpoint after 1% of them changed: {:.0} ms, {:.1} MB written", median(times), median(sizes));
    running.cancel().wait().unwrap_err();
}
