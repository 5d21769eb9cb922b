//! Jobs leave nothing behind. This is a process of its own, so that no other test is counted.
#![cfg(target_os = "linux")]

use std::time::Instant;

use greenwave::prelude::*;

/// Threads, descriptors and resident KiB. sled's own pool of threads is shared by the whole process.
fn resources() -> (usize, usize, u64) {
    let is_ours = |task: &std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("comm")).is_ok_and(|name| !name.starts_with("sled-io"))
    };
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten().filter(is_ours).count();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let memory = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    (threads, std::fs::read_dir("/proc/self/fd").unwrap().count(), memory)
}

/// The jobs end in turn by a stop, a cancellation and a failure, and one in five has checkpoints.
fn start_and_end(number: u32) {
    let job = Job::new("short").parallelism(2);
    let job =
        if number.is_multiple_of(5) { job.restart(Restart::fixed_delay(1, Duration::ZERO)) } else { job };
    let (inlet, lines) = job.inlet::<String>("lines");
    let lines = lines
        .union(job.source(Text::file(file!())))
        .try_inspect(|line| if line == "fail" { Err("on purpose") } else { Ok(()) });
    lines
        .processing_time()
        .key_by_ref(|line| line)
        .window(Tumbling::of(Duration::from_secs(60)))
        .count()
        .collect();
    let running = job.start().unwrap();
    inlet.try_send(if number % 3 == 2 { "fail".into() } else { "x".repeat(100_000) }).unwrap();
    match number % 3 {
        0 => assert!(running.stop().wait().is_ok()),
        1 => assert!(running.cancel().wait().is_err()),
        _ => assert!(running.wait().is_err()),
    }
}

#[test]
fn a_thousand_jobs_leave_no_thread_descriptor_or_memory_behind() {
    let (threads, descriptors, _) = resources();
    let mut memory = Vec::new();
    for _ in 0..4 {
        (0..250).for_each(start_and_end);
        let started = Instant::now();
        while (resources().0, resources().1) != (threads, descriptors) {
            assert!(
                started.elapsed() < Duration::from_secs(20),
                "{:?} against {threads} and {descriptors}",
                resources()
            );
            std::thread::yield_now();
        }
        memory.push(resources().2);
    }
    println!("resident KiB after each 250 jobs: {memory:?}");
    assert!(memory[3] < memory[0] + 20_000, "{memory:?}");
}
