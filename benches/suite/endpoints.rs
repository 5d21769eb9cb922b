//! Inlets, queries, and the cost of watching a job.

use std::time::Instant;

use futures_util::future::join_all;
use greenwave::prelude::*;
use pollster::block_on;

use crate::{is_chosen, job, median, random, seconds};

pub fn run() {
    let benches: [(&str, fn()); 4] = [
        ("inlet", single_sends),
        ("inlet, durable", durable_sends),
        ("query", queries),
        ("watching", watching),
    ];
    benches.iter().filter(|(name, _)| is_chosen(name)).for_each(|(_, bench)| bench());
}

fn counting(job: Job) -> (Inlet<u64>, Query<u64, Option<u64>>, greenwave::Running) {
    let (inlet, numbers) = job.inlet("numbers");
    let counts = numbers.key_by(|number| number % 10_000).count().query_latest();
    (inlet, counts, job.start().unwrap())
}

fn single_sends() {
    const COUNT: u64 = 10_000_000;
    for senders in [1, 4] {
        let once = |_| {
            let (inlet, _, running) = counting(job());
            let send = || {
                block_on(async {
                    for number in 0..COUNT / senders {
                        inlet.send(number).await.unwrap();
                    }
                })
            };
            seconds(|| {
                std::thread::scope(|scope| (0..senders).for_each(|_| drop(scope.spawn(send))));
                running.stop().wait().unwrap();
            })
        };
        println!(
            "inlet, single sends from {senders} thread(s): {:.1} M/s",
            COUNT as f64 / median((0..3).map(once).collect()) / 1e6
        );
    }
}

fn durable_sends() {
    for (senders, each) in [(1, 500), (64, 500), (1000, 200)] {
        let folder = tempfile::tempdir().unwrap();
        let (inlet, _, running) = counting(job().state_dir(folder.path()));
        let sender = async |number: u64| {
            let producer = format!("sensor-{number}");
            for sequence in 0..each {
                inlet.send_durable_as(&producer, sequence, sequence).await.unwrap();
            }
        };
        let took = seconds(|| drop(block_on(join_all((0..senders).map(sender)))));
        let (rate, wait) = ((senders * each) as f64 / took, took / each as f64 * 1e3);
        println!("inlet, durable sends from {senders} task(s): {rate:.0}/s, {wait:.2} ms each");
        running.stop().wait().unwrap();
    }
}

fn queries() {
    for (load, rate) in [("a million records a second", 1e6), ("full load", 1e12)] {
        let job = job();
        let counts = job
            .generate_endless(random)
            .max_rate(rate)
            .key_by(|number| number % 100_000)
            .count()
            .query_latest();
        let running = job.start().unwrap();
        let ask = |key| {
            std::thread::sleep(Duration::from_micros(300));
            let started = Instant::now();
            counts.get(key).wait().ok().map(|_| started.elapsed())
        };
        let mut delays = Vec::from_iter((0..5000).filter_map(ask));
        delays.sort_unstable();
        let [median, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100].as_secs_f64() * 1e3);
        println!("query at {load}: p50 {median:.3} ms, p99 {p99:.3} ms");
        running.stop().wait().unwrap();
    }
}

fn watching() {
    let job = job();
    job.generate_endless(random)
        .processing_time()
        .key_by(|n| n % 1000)
        .window(Tumbling::of(Duration::from_secs(1)))
        .count()
        .collect();
    let running = job.start().unwrap();
    let look = |_| seconds(|| drop((running.status().prometheus(), running.explain())));
    println!(
        "watching: the metrics and the explanation take {:.3} ms",
        median((0..1001).map(look).collect()) * 1e3
    );
    running.stop().wait().unwrap();
}
