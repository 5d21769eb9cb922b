//! A sink that turns slow, and an endless source that follows its pace.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use greenwave::prelude::*;

const STEP: Duration = Duration::from_millis(500);

fn main() -> Result<(), BoxError> {
    env_logger::init();
    let records_per_pause = Arc::new(AtomicU64::new(u64::MAX));
    let pace = Arc::clone(&records_per_pause);

    let job = Job::new("backpressure").parallelism(1);
    job.generate_endless(|index| index + 1).for_each(move |number| {
        if number.is_multiple_of(pace.load(Ordering::Relaxed)) {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    let running = job.start()?;

    println!("{:<10}{:>14}{:>14}{:>12}", "sink", "source/s", "sink/s", "in flight");
    let mut before = running.counts();
    for (state, pace) in [("fast", u64::MAX), ("slow", 500), ("slower", 20), ("fast", u64::MAX)] {
        records_per_pause.store(pace, Ordering::Relaxed);
        for _ in 0..2 {
            std::thread::sleep(STEP);
            let now = running.counts();
            let per_second = |count: u64| (count as f64 / STEP.as_secs_f64()) as u64;
            let (read, written) = (now.records_in - before.records_in, now.records_out - before.records_out);
            let in_flight = now.records_in.saturating_sub(now.records_out);
            println!("{state:<10}{:>14}{:>14}{in_flight:>12}", per_second(read), per_second(written));
            before = now;
        }
    }
    println!("{}", running.stop().wait()?);
    Ok(())
}
