//! From source to sink through a `key_by`, against the schedule on which records were due.

use std::sync::mpsc;
use std::time::{Instant, SystemTime};

use greenwave::prelude::*;

use crate::{is_chosen, job, seconds};

const LENGTH: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    AtOnce,
    ExactlyOnce,
    Durable,
}

/// Record `i` is due `i / rate` seconds after the start. Returns the delays, sorted.
fn delays(rate: Option<f64>, count: u64, step: Duration, delivery: Delivery) -> Vec<Duration> {
    let folder = tempfile::tempdir().unwrap();
    let job = match delivery {
        Delivery::AtOnce => job(),
        Delivery::ExactlyOnce => job().checkpoint_interval(Duration::from_secs(1)),
        Delivery::Durable => job().state_dir(folder.path()),
    };
    let start = Instant::now() + Duration::from_millis(if rate.is_some() { 100 } else { 0 });
    let due = move |index: u64| start + Duration::from_secs_f64(rate.map_or(0.0, |rate| index as f64 / rate));
    // The clock is read for about 20,000 records a second, so that it is not what is measured.
    let stride = rate.map_or(1024, |rate| (rate as u64 / 20_000).next_power_of_two());
    let on_schedule = (0..count).inspect(move |&index| {
        if index % stride == 0 {
            std::thread::sleep(due(index + stride - 1).saturating_duration_since(Instant::now()));
        }
    });
    let (sender, samples) = mpsc::channel();
    job.source(Iter::new(on_schedule))
        .key_by(|index| index % 1000)
        .map_with_state(move |seen: &mut u64, index| {
            *seen += 1;
            if !step.is_zero() {
                std::thread::sleep(step);
            }
            index
        })
        .for_each(move |index| _ = (index % stride == 0).then(|| sender.send(due(index).elapsed())));
    job.run().unwrap();
    let mut delays = Vec::from_iter(samples.try_iter());
    delays.sort_unstable();
    delays
}

/// How long after the end of its interval each batch's result reaches the sink.
fn micro_batch() {
    let (job, (sender, samples)) = (job(), mpsc::channel());
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let records = (0..4000u64).inspect(|_| std::thread::sleep(Duration::from_millis(1)));
    let counts = job
        .source(Iter::new(records))
        .micro_batches(Duration::from_millis(20))
        .map(|n| n % 10)
        .count_by_value();
    counts.foreach_batch(move |end, _| {
        Ok(sender.send(now().saturating_sub(Duration::from_millis(end.millis() as u64)))?)
    });
    job.run().unwrap();
    let mut delays = Vec::from_iter(samples.try_iter());
    delays.sort_unstable();
    let [median, p99] = percentiles(&delays);
    println!("a micro-batch after its interval: p50 {median:.2} ms, p99 {p99:.2} ms");
}

/// The median and the 99th percentile of sorted delays, in milliseconds.
fn percentiles(delays: &[Duration]) -> [f64; 2] {
    [50, 99].map(|percent| delays[delays.len() * percent / 100].as_secs_f64() * 1e3)
}

pub fn run() {
    if is_chosen("micro-batch") {
        micro_batch();
    }
    if !is_chosen("latency") {
        return;
    }
    for (mode, delivery) in [
        ("at once", Delivery::AtOnce),
        ("exactly once", Delivery::ExactlyOnce),
        ("durable", Delivery::Durable),
    ] {
        let full_load = 1e7 / seconds(|| drop(delays(None, 10_000_000, Duration::ZERO, delivery)));
        for (rate, step) in
            [(1000.0, Duration::ZERO), (full_load / 2.0, Duration::ZERO), (500.0, Duration::from_millis(1))]
        {
            let delays = delays(Some(rate), (rate * LENGTH.as_secs_f64()) as u64, step, delivery);
            let [median, p99] = percentiles(&delays);
            println!(
                "latency at {rate:>9.0}/s, step of {step:>3?}, {mode:<13} p50 {median:>7.2} ms   p99 {p99:>7.2} ms"
            );
        }
    }
}
