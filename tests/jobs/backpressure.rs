//! Memory follows live state, however slow the sink or fast the source.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use greenwave::prelude::*;
use greenwave::{ErrorKind, Stream};

use crate::support::*;

const BATCH: u64 = 100;
/// The bounds that `docs/architecture.md` gives, in batches.
const PER_CHANNEL: u64 = 5;
const PER_SINK: u64 = 3;

/// Ends the stream in a sink that takes nothing until the sender is dropped.
fn stall(stream: Stream<u64>) -> crossbeam_channel::Sender<()> {
    let (release, gate) = crossbeam_channel::bounded(0);
    stream.for_each(move |_| _ = gate.recv());
    release
}

/// The count once it has stayed the same through many checks.
fn settled(count: impl Fn() -> u64) -> u64 {
    let (mut last, mut checks) = (0, 0);
    wait_until(|| {
        let now = count();
        (last, checks) = (now, if now == last && now > 0 { checks + 1 } else { 0 });
        checks == 100
    });
    last
}

#[test]
fn a_stalled_sink_stops_an_endless_source_within_the_bound() {
    let job = Job::new("test").parallelism(2).batch_size(BATCH as usize);
    let release = stall(
        job.generate_endless(|n| n).map(|n| n + 1).key_by(|n| n % 64).map_with_state(|(): &mut (), n| n),
    );
    let running = job.start().unwrap();
    let channels = 2 + 2 * 2 + 2;
    let in_flight = settled(|| running.counts().records_in);
    assert!(in_flight <= (channels * PER_CHANNEL + PER_SINK) * BATCH, "{in_flight}");

    drop(release);
    wait_until(|| running.counts().records_out > 10 * in_flight);
    let counts = running.stop().wait().unwrap().counts;
    assert_eq!(counts.records_in, counts.records_out);
}

#[test]
fn a_record_that_unfolds_without_end_waits_for_the_sink() {
    let (job, drawn) = (Job::new("test").batch_size(BATCH as usize), Arc::new(AtomicU64::new(0)));
    let counter = Arc::clone(&drawn);
    let release = stall(job.collection([()]).flat_map(move |()| {
        let counter = Arc::clone(&counter);
        std::iter::repeat_with(move || counter.fetch_add(1, Ordering::SeqCst))
    }));
    let running = job.start().unwrap();
    assert!(settled(|| drawn.load(Ordering::SeqCst)) <= (PER_CHANNEL + PER_SINK) * BATCH);
    let cancelled = running.cancel();
    drop(release);
    assert_eq!(cancelled.wait().unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn a_stream_that_forks_and_joins_again_never_deadlocks() {
    let job = restarting().parallelism(3).batch_size(1).checkpoint_interval(ms(1));
    let numbers = job.generate(300, |n| n);
    let widened = numbers.clone().flat_map(|n| [n; 20]).rebalance().filter(|_| true);
    let total = numbers.key_by(|n| n % 5).connect(widened.key_by(|n| n % 5)).count().count().collect();
    job.run().unwrap();
    assert_eq!(total.take(), [300 * 21]);
}

#[test]
fn a_fast_source_that_cannot_rewind_asks_for_checkpoints_to_free_its_backlog() {
    let job = restarting().checkpoint_interval(Duration::from_secs(3600));
    let count = job.source(Iter::new(0..600_000u32)).count().collect();
    assert!(job.run().unwrap().checkpoints >= 3);
    assert_eq!(count.take(), [600_000]);
}
