//! What the runtime asks of a source.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;

use serde::{Deserialize, Serialize};

use super::source_task::SourceTask;
use super::task::{Task, Workplace};
use super::threads::Threads;
use crate::config::Settings;
use crate::error::Result;
use crate::record::{BadRecord, Home, Items};
use crate::state::InstanceState;
use crate::time::Millis;

/// What a partition has to say when it is polled.
pub enum Polled<T> {
    /// Records and undecodable input. Either may be empty.
    Ready(Items<T>, Vec<BadRecord>),
    /// Records are on their way, and the waker will say when.
    Fetching,
    /// It has nothing for now, and the waker will say when it has.
    Quiet,
    Ended,
    /// The source has found new partitions, so the job must be laid out again.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    Outdated,
}

impl<T> Polled<T> {
    /// For a partition that always has records until it ends.
    pub fn unless_empty(records: Vec<T>) -> Self {
        if records.is_empty() { Self::Ended } else { Self::Ready(records.into(), Vec::new()) }
    }
}

/// One partition of a source. It never blocks.
pub trait Feed<T> {
    /// Delivers at most `limit` records.
    fn poll(&mut self, limit: usize) -> Result<Polled<T>>;

    /// Where to send the records just delivered to be freed, if another thread made them.
    fn home(&self) -> Option<Home> {
        None
    }

    /// For a source that knows arrivals: those of the records just delivered.
    fn arrivals(&mut self) -> Vec<Millis> {
        Vec::new()
    }

    /// Likewise: promises that no later record arrives before the time returned.
    fn earliest_arrival(&mut self, now: Millis) -> Millis {
        now
    }

    /// The position after the records delivered so far.
    fn position(&mut self, checkpoint: u64) -> Result<Vec<u8>>;

    fn commit(&mut self, _checkpoint: u64) {}

    /// Stops reading. Returns whether it must still be polled, for records that it cannot read again.
    fn stop(&mut self) -> bool {
        false
    }
}

/// What a partition is opened with.
pub struct Opening<'a> {
    pub partition: &'a str,
    pub position: Option<&'a [u8]>,
    pub settings: &'a Settings,
    pub from_savepoint: bool,
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub attempt: u32,
    pub waker: Waker,
    pub threads: &'a Threads,
    /// For a feed whose memory only a checkpoint can free.
    pub ask_for_checkpoint: Box<dyn Fn()>,
}

/// What the runtime needs to know of a source before it runs.
pub trait Origin: Send + Sync + 'static {
    /// What kind of source this is, as far as its positions go.
    fn shape(&self) -> String;

    /// Whether its input is sure to end.
    fn is_bounded(&self) -> bool;

    /// Whether it has one partition, and keeps the time at which each record came.
    fn knows_arrivals(&self) -> bool {
        false
    }

    /// Whether it may gain partitions while it runs. It is then asked for them before each attempt,
    /// and has one with no name for as long as it knows of none.
    fn discovers_partitions(&self) -> bool {
        false
    }

    /// Names its partitions. `stored` are those of the snapshot that the job starts from.
    fn partitions(&self, _parallelism: usize, _stored: &[String]) -> Result<Vec<String>> {
        Ok(vec![String::new()])
    }

    /// Refuses a position that no longer fits the input. This may block.
    fn verify(&self, _saved: &SavedPartition) -> Result<()> {
        Ok(())
    }

    /// The files and folders it reads, which no sink may write.
    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The job has ended, well or not.
    fn close(&self) {}
}

/// A source as the runtime sees it. It outlives restarts.
pub trait Connector<T>: Origin {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<T>>>;
}

/// A [`Connector`] with its record type erased.
pub trait SourcePlan: Send + Sync {
    fn origin(&self) -> &dyn Origin;
    fn build(&self, place: Workplace) -> Result<Box<dyn Task>>;
}

impl<T: Send + 'static> SourcePlan for Arc<dyn Connector<T>> {
    fn origin(&self) -> &dyn Origin {
        &**self
    }

    fn build(&self, place: Workplace) -> Result<Box<dyn Task>> {
        Ok(Box::new(SourceTask::new(&**self, place)?))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedPartition {
    pub name: String,
    pub has_ended: bool,
    #[serde(with = "serde_bytes")]
    pub position: Vec<u8>,
}

pub fn saved_partitions(instances: &[InstanceState]) -> Result<Vec<SavedPartition>> {
    let shares: Result<Vec<Vec<SavedPartition>>> = instances.iter().map(InstanceState::header).collect();
    Ok(shares?.concat())
}
