//! The live figures of one instance. Each has one writer, which updates it once per batch at most.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::record::Counter;
use crate::time::{END_OF_TIME, START_OF_TIME};

#[repr(align(128))]
pub struct Gauges {
    pub received: Counter,
    pub emitted: Counter,
    pub busy: Stopwatch,
    /// Runs while its output waits for credit.
    pub blocked: Stopwatch,
    pub queued_batches: Counter,
    pub mailbox_capacity: Counter,
    pub watermark: AtomicI64,
    pub keys: Counter,
    /// How often it has done work that no input asked for, how many calls it waits for, and when it
    /// next needs the clock. Together they tell whether the job has come to rest.
    pub polls: Counter,
    pub calls_in_flight: Counter,
    pub wake_at: AtomicI64,
}

impl Default for Gauges {
    fn default() -> Self {
        let (
            received,
            emitted,
            busy,
            blocked,
            queued_batches,
            mailbox_capacity,
            keys,
            polls,
            calls_in_flight,
        ) = Default::default();
        let (watermark, wake_at) = (AtomicI64::new(START_OF_TIME), AtomicI64::new(END_OF_TIME));
        Self {
            received,
            emitted,
            busy,
            blocked,
            queued_batches,
            mailbox_capacity,
            watermark,
            keys,
            polls,
            calls_in_flight,
            wake_at,
        }
    }
}

/// An instant as a number, which an atomic can hold.
pub fn nanos(instant: Instant) -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    instant.saturating_duration_since(*ORIGIN).as_nanos() as u64
}

/// Adds up spans of time, including one that is still going on.
///
/// The lowest bit says whether it runs. The rest is the total or, while it runs, the instant at which
/// it would have started had it never stopped. So a reader needs one load.
#[derive(Default)]
pub struct Stopwatch(AtomicU64);

impl Stopwatch {
    #[inline]
    pub fn set_running(&self, is_running: bool, now: Instant) {
        let state = self.0.load(Ordering::Relaxed);
        if (state & 1 == 1) != is_running {
            self.0.store(
                (nanos(now).saturating_sub(state >> 1) << 1) | u64::from(is_running),
                Ordering::Relaxed,
            );
        }
    }

    /// For a copy of one in another process.
    #[cfg(feature = "cluster")]
    pub fn set(&self, total: Duration) {
        self.0.store((total.as_nanos() as u64) << 1, Ordering::Relaxed);
    }

    pub fn read(&self, now: Instant) -> Duration {
        let state = self.0.load(Ordering::Relaxed);
        Duration::from_nanos(if state & 1 == 1 { nanos(now).saturating_sub(state >> 1) } else { state >> 1 })
    }
}
