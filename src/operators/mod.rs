//! What happens to records. Operators are plain structs that know nothing of actors, threads or disks.

pub mod aggregate;
pub mod batch;
pub mod batcher;
pub mod calls;
pub mod event_time;
pub mod expiring;
pub mod interval_join;
pub mod join_kind;
pub mod key;
pub mod keyed;
pub mod outliers;
mod output;
pub mod process;
pub mod processing_time;
pub mod stateful;
pub mod stateless;
pub mod temporal_join;
pub mod total;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

pub use output::{BAD, LATE, OUTLIERS, Output, SidePort};

use crate::error::Result;
use crate::record::{Batch, Items, PartitionId, Signal};
use crate::state::{InstanceState, Part, Shard};
use crate::time::{Millis, START_OF_TIME};

/// One instance of a step in a job.
///
/// Calls never overlap, and watermarks never move back. While an operator is paused it gets no call
/// but `poll`, so it is never snapshotted half way through a batch.
pub trait Operator: 'static {
    type In: Send + 'static;
    type Out: Send + 'static;

    /// Called once, before any input.
    fn open(&mut self, _out: &mut Output<Self::Out>) {}

    /// Works through a batch. An operator that can expand its input pauses when `out` is full.
    fn on_batch(&mut self, batch: Batch<Items<Self::In>>, out: &mut Output<Self::Out>) -> Result<()>;

    fn is_paused(&self) -> bool {
        false
    }

    fn resume(&mut self, _out: &mut Output<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// Does a piece of work that needs no input, and returns whether there was any.
    fn poll(&mut self, out: &mut Output<Self::Out>) -> Result<bool> {
        if self.is_paused() {
            self.resume(out)?;
        } else if self.clock_due().is_some_and(|due| due <= out.now) {
            self.on_clock(out)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn on_signal(&mut self, _signal: Signal, _out: &mut Output<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// For an operator that makes its own watermarks: whether it has stopped holding time back.
    fn is_idle(&self) -> Option<bool> {
        None
    }

    /// The processing time at which to call `on_clock`.
    fn clock_due(&self) -> Option<Millis> {
        None
    }

    fn on_clock(&mut self, _out: &mut Output<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// The next watermark that would make this operator emit something.
    fn watermark_due(&self) -> Option<Millis> {
        None
    }

    /// Tells an operator whose watermarks follow the clock that one downstream waits for `watermark`.
    fn on_demand(&mut self, _watermark: Millis) {}

    /// Called before a barrier and before the end: emit whatever is held that is not state.
    fn flush(&mut self, _out: &mut Output<Self::Out>) -> Result<()> {
        Ok(())
    }

    fn snapshot(&mut self) -> Result<Part> {
        Ok(Part::default())
    }

    fn calls_in_flight(&self) -> usize {
        0
    }

    /// How many keys have state.
    fn keys(&self) -> usize {
        0
    }
}

/// Which watermarks an operator must see to give Flink's answers.
///
/// A watermark after every record is costly, and most operators cannot tell it from fewer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MarkDetail {
    /// Any that keep time moving.
    #[default]
    Progress,
    /// Also the exact one before each record that is at or behind it.
    Lateness,
    /// Every one.
    Exact,
}

/// A source partition whose records reach an instance in order.
#[derive(Clone, Debug)]
pub struct Partition {
    pub id: PartitionId,
    /// Stays the same from run to run.
    pub key: String,
}

/// The newest timestamp that the instances of one operator have given to a record.
#[derive(Debug)]
pub struct Newest(AtomicI64);

impl Default for Newest {
    fn default() -> Self {
        Self(AtomicI64::new(START_OF_TIME))
    }
}

impl Newest {
    pub fn raise(&self, time: Millis) {
        self.0.fetch_max(time, Ordering::Relaxed);
    }

    pub fn get(&self) -> Millis {
        self.0.load(Ordering::Relaxed)
    }

    pub fn of(all: &[Arc<Self>]) -> Millis {
        all.iter().map(|newest| newest.get()).max().unwrap_or(START_OF_TIME)
    }
}

/// Reports the watermark at which a partition holds time back, so that others can wait for it.
pub type HoldReporter = Arc<dyn Fn(PartitionId, Millis) + Send + Sync>;

/// What the plan tells an operator instance about its place.
#[derive(Clone)]
pub struct Setup {
    pub shard: Shard,
    /// The state of every instance that wrote the snapshot being restored.
    pub saved: Arc<[InstanceState]>,
    /// What the operators downstream need.
    pub marks: MarkDetail,
    /// `None` after a repartition, where the input counts as one partition.
    pub partitions: Option<Vec<Partition>>,
    pub report_hold: Option<HoldReporter>,
    /// Of the operators that gave this one's output its timestamps.
    pub newest: Vec<Arc<Newest>>,
    /// Whether an input can go idle, and later return behind the watermark.
    pub may_idle: bool,
    /// Whether watermarks advance with the clock, on demand.
    pub follows_clock: bool,
    /// Whether its state, or that of the operator it helps, is read while the job runs.
    pub is_queried: bool,
    /// Asks for a `poll`.
    pub waker: std::task::Waker,
}

impl Setup {
    /// The partitions to keep state for, and a way to find a batch's among them.
    pub fn partitions(&self) -> (Vec<Partition>, impl Fn(PartitionId) -> usize + use<>) {
        let whole = || vec![Partition { id: 0, key: String::new() }];
        let partitions = self.partitions.clone().unwrap_or_else(whole);
        let places: foldhash::HashMap<_, _> =
            partitions.iter().enumerate().map(|(place, it)| (it.id, place)).collect();
        (partitions, move |id| places.get(&id).copied().unwrap_or(0))
    }

    /// This instance's share of state that belongs to no key.
    pub fn saved_share(&self) -> impl Iterator<Item = &InstanceState> {
        self.saved.iter().skip(self.shard.index).step_by(self.shard.count)
    }
}
