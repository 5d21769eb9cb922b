//! A job that fails again and again stays exact, in flat memory, descriptors and disk. This is a process
//! of its own, so that no other test is counted.
#![cfg(target_os = "linux")]

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use greenwave::prelude::*;

const PER_SECOND: u64 = 50_000;
/// A record for each millisecond of event time. Each key has a run of 20, and never comes back.
const RUN: u64 = 20;

/// Resident KiB, descriptors, and KiB on disk.
fn resources(state: &Path) -> [u64; 3] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let memory = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    let files = walkdir::WalkDir::new(state).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    [
        memory,
        std::fs::read_dir("/proc/self/fd").unwrap().count() as u64,
        files.map(|it| it.len()).sum::<u64>() >> 10,
    ]
}

/// `SOAK_SECONDS=1800` makes this the long run.
#[test]
fn windows_and_a_join_stay_exact_and_flat_through_failures() {
    let seconds: u64 = std::env::var("SOAK_SECONDS").map_or(2, |seconds| seconds.parse().unwrap());
    let (records, folder) = (seconds * PER_SECOND, tempfile::tempdir().unwrap());
    let job = Job::new("soak").state_dir(folder.path()).checkpoint_interval(Duration::from_millis(100));
    let job = job.restart(Restart::fixed_delay(u32::MAX, Duration::from_millis(5)));
    let (next_failure, spacing) = (AtomicU64::new(PER_SECOND / 2), (records / 4).min(3 * PER_SECOND));
    let numbers = job.generate(records, |n| n).max_rate(PER_SECOND as f64).try_inspect(move |&n| {
        let is_due = |due| (n >= due).then_some(due + spacing);
        match next_failure.fetch_update(Ordering::SeqCst, Ordering::SeqCst, is_due) {
            // This unwinds as a panic does, and prints nothing.
            Ok(_) if n % 2 == 0 => std::panic::resume_unwind(Box::new("a panic on purpose")),
            Ok(_) => Err("an error on purpose"),
            Err(_) => Ok(()),
        }
    });
    let timed = numbers.event_time(|&n| n, MaxDelay(Duration::from_secs(20)));
    let keyed =
        |parity| timed.clone().filter(move |n| parity != n % 2).key_by(|n| format!("key {}", n / RUN));
    let second = Duration::from_secs(1);
    let slid = keyed(2).window(Sliding::of(3 * second, second)).sum(|n| *n).sum(|it| it.value).collect();
    let sessions =
        keyed(2).window(Session::with_gap(second)).count().filter(|it| it.value == RUN).count().collect();
    let pairs = keyed(1).interval_join(keyed(0), Duration::ZERO..=second).inner().count().collect();
    let held = keyed(2).count_window(RUN).count().collect();

    let (running, started, mut samples, mut windows) = (job.start().unwrap(), Instant::now(), Vec::new(), 0);
    while running.status().phase != greenwave::Phase::Ended {
        assert!(started.elapsed().as_secs() < 60 + 2 * seconds, "{}", running.explain());
        samples.push(resources(folder.path()));
        windows += held.take().len() as u64;
        std::thread::sleep(Duration::from_millis(100));
    }
    let (report, keys) = (running.wait().unwrap(), records / RUN);
    assert!(report.restarts >= 2 && report.counts.records_in == records, "{report}");
    assert_eq!([slid.take(), sessions.take()], [[3 * records * (records - 1) / 2], [keys]]);
    // Each of a key's ten even records pairs with the odd ones after it.
    assert_eq!((pairs.take(), windows + held.len() as u64), (vec![keys * 55], keys));

    let peak = |part: &[[u64; 3]]| [0, 1, 2].map(|figure| part.iter().map(|it| it[figure]).max().unwrap());
    let peaks = Vec::from_iter(samples.chunks(samples.len().div_ceil(6)).map(peak));
    println!(
        "{report}, {} checkpoints\npeak KiB, descriptors and disk KiB of each sixth: {peaks:?}",
        report.checkpoints
    );
    for (figure, slack) in [20_000, 20, 20_000].into_iter().enumerate() {
        assert!(peaks[peaks.len() - 1][figure] <= peaks[1][figure] * 5 / 4 + slack, "{peaks:?}");
    }
}
