//! The project's own benchmarks. `cargo bench -- WORD` runs those whose names contain the word.

mod connectors;
mod endpoints;
mod latency;
mod lifecycle;
mod operators;

use std::time::Instant;

use greenwave::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    operators::run();
    connectors::run();
    endpoints::run();
    latency::run();
    lifecycle::run();
}

fn is_chosen(name: &str) -> bool {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    words.is_empty() || words.iter().any(|word| name.contains(word))
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn job() -> Job {
    Job::new("bench").parallelism(2)
}

/// Prints the time of a job on a thousand records, and its rate on `large` records.
fn throughput(name: &str, large: u64, build: impl Fn(u64) -> Job) {
    if is_chosen(name) {
        let time = |records| {
            median(Vec::from_iter(
                (0..3).map(|_| build(records)).map(|job| seconds(|| _ = job.run().unwrap())),
            ))
        };
        println!(
            "{name:<44}{:>8.1} ms for 1,000{:>9.1} M records/s",
            time(1000) * 1e3,
            large as f64 / time(large) / 1e6
        );
    }
}

/// A well-spread number for each index.
fn random(index: u64) -> u64 {
    fastrand::Rng::with_seed(index).u64(..)
}
