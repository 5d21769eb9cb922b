//! Slows a source down: to a set rate, or because a partition is far ahead of the others in event time.
//!
//! Windows close at the pace of the slowest partition, so whatever a faster one reads early only
//! fills memory.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::lock;
use super::view::gauges::nanos;
use crate::record::PartitionId;
use crate::time::{END_OF_TIME, Millis, START_OF_TIME};

/// A bounded partition may be this many steps ahead of the slowest. A step is about the records of a
/// fifth of a millisecond, which is time enough for a waiting thread to wake.
const LEAD_STEPS: usize = 8;
/// News from another process takes this many times as long.
const REMOTE_LEAD: usize = 16;
const STEP_RECORDS: (usize, usize) = (2048, 16_384);

/// The watermark at which each partition of a job holds time back.
pub struct Holds {
    watermarks: Vec<AtomicI64>,
    /// When each partition last delivered, in nanoseconds.
    heard: Vec<AtomicU64>,
    waiting: Mutex<Vec<Waker>>,
    any_waiting: AtomicBool,
}

impl Holds {
    pub fn new(partitions: usize) -> Self {
        let watermarks = (0..partitions).map(|_| AtomicI64::new(START_OF_TIME)).collect();
        let heard = (0..partitions).map(|_| AtomicU64::new(nanos(Instant::now()))).collect();
        Self { watermarks, heard, waiting: Mutex::default(), any_waiting: AtomicBool::new(false) }
    }

    pub fn silence(&self, partition: PartitionId) -> Duration {
        Duration::from_nanos(
            nanos(Instant::now()).saturating_sub(self.heard[partition as usize].load(Ordering::Relaxed)),
        )
    }

    pub fn get(&self, partition: PartitionId) -> Millis {
        self.watermarks[partition as usize].load(Ordering::SeqCst)
    }

    /// For a partition that another process reads.
    #[cfg(feature = "cluster")]
    pub fn copy(&self, partition: PartitionId, watermark: Millis, silence: Duration) {
        let heard = nanos(Instant::now()).saturating_sub(silence.as_nanos() as u64);
        self.heard[partition as usize].store(heard, Ordering::Relaxed);
        self.set(partition, watermark);
    }

    pub fn set(&self, partition: PartitionId, watermark: Millis) {
        let has_moved = self.watermarks[partition as usize].swap(watermark, Ordering::SeqCst) != watermark;
        if has_moved && self.any_waiting.load(Ordering::SeqCst) {
            let mut waiting = lock(&self.waiting);
            self.any_waiting.store(false, Ordering::SeqCst);
            waiting.drain(..).for_each(Waker::wake);
        }
    }
}

/// What holds one source back.
#[derive(Clone)]
pub struct Pacing {
    pub holds: Arc<Holds>,
    /// The partitions to keep in step with.
    pub peers: Vec<PartitionId>,
    pub has_remote_peers: bool,
    /// How far ahead in event time it may be. If unset, the lead is counted in records.
    pub max_drift: Option<Duration>,
    pub rate: Option<Arc<Mutex<Rate>>>,
    /// The silences that operators downstream want to know of.
    pub timeouts: Vec<Duration>,
    /// The ids and names of this instance's partitions.
    pub partitions: Vec<(PartitionId, String)>,
}

/// A partition's watermark at each of its latest steps.
#[derive(Default)]
pub struct Lead {
    steps: VecDeque<Millis>,
    records: usize,
}

impl Pacing {
    pub fn slowest(&self) -> Millis {
        self.peers.iter().map(|&peer| self.holds.get(peer)).min().unwrap_or(END_OF_TIME)
    }

    pub fn count(&self, partition: PartitionId, lead: &mut Lead, records: usize, per_millisecond: usize) {
        self.holds.heard[partition as usize].store(nanos(Instant::now()), Ordering::Relaxed);
        lead.records += records;
        if lead.records >= (per_millisecond / 5).clamp(STEP_RECORDS.0, STEP_RECORDS.1) {
            lead.records = 0;
            lead.steps.push_back(self.holds.get(partition));
        }
    }

    pub fn is_too_far_ahead(&self, partition: PartitionId, lead: &mut Lead, slowest: Millis) -> bool {
        let own = self.holds.get(partition);
        // An idle partition holds nothing back, and must be read to wake it.
        if self.peers.is_empty() || own == END_OF_TIME || self.max_drift.is_some() {
            lead.steps.clear();
            let drift = Duration::from_millis(own.saturating_sub(slowest).max(0) as u64);
            return own < END_OF_TIME && self.max_drift.is_some_and(|most| drift > most);
        }
        while lead.steps.front().is_some_and(|&step| step <= slowest || step == END_OF_TIME) {
            lead.steps.pop_front();
        }
        lead.steps.len() >= LEAD_STEPS * if self.has_remote_peers { REMOTE_LEAD } else { 1 }
    }

    /// Asks to be woken when any watermark moves. The caller must then look once more.
    pub fn wake_on_progress(&self, waker: &Waker) {
        let mut waiting = lock(&self.holds.waiting);
        if !waiting.iter().any(|other| other.will_wake(waker)) {
            waiting.push(waker.clone());
        }
        self.holds.any_waiting.store(true, Ordering::SeqCst);
    }
}

/// A limit on records per second, shared by the instances of a source.
pub struct Rate {
    per_second: f64,
    allowance: f64,
    updated: Instant,
}

impl Rate {
    pub fn new(per_second: f64) -> Self {
        Self { per_second, allowance: 1.0, updated: Instant::now() }
    }

    /// How many records may go now, or else how many milliseconds until one may.
    pub fn allowance(&mut self) -> Result<usize, Millis> {
        let passed = std::mem::replace(&mut self.updated, Instant::now());
        // Enough to make up for a late timer, and too little to be a burst.
        let most = 1.0 + self.per_second / 50.0;
        self.allowance = most.min(self.allowance + (self.updated - passed).as_secs_f64() * self.per_second);
        match self.allowance as usize {
            0 => Err(((1.0 - self.allowance) / self.per_second * 1000.0).ceil() as Millis),
            records => Ok(records),
        }
    }

    pub fn spend(&mut self, records: usize) {
        self.allowance -= records as f64;
    }
}
