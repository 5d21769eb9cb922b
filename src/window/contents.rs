//! What a window keeps: an accumulator or, if an evictor must see them, the records themselves.

use std::sync::Arc;
use std::time::Duration;

use super::Window;
use crate::error::{Error, Result};
use crate::operators::aggregate::Aggregate;
use crate::record::{Data, Items};
use crate::time::{Millis, Timestamp};

/// Removes records from a window for good each time it fires.
///
/// A window with an evictor keeps all its records, and aggregates them anew at each firing.
pub trait Evictor<T>: Send + Sync + 'static {
    /// `records` are in arrival order, with their timestamps.
    fn evict(&self, records: &mut Vec<(T, Timestamp)>, window: Window);

    /// Stored with the state: a snapshot written under another description is refused.
    fn describe(&self) -> String {
        "a custom evictor".into()
    }

    /// Whether it makes no sense on a stream without timestamps.
    fn needs_timestamps(&self) -> bool {
        false
    }
}

/// Keeps this many of the last records to arrive: Flink's `CountEvictor`.
#[derive(Clone, Copy, Debug)]
pub struct KeepLast(pub usize);

impl<T> Evictor<T> for KeepLast {
    fn evict(&self, records: &mut Vec<(T, Timestamp)>, _: Window) {
        records.drain(..records.len().saturating_sub(self.0));
    }

    fn describe(&self) -> String {
        format!("keeping the last {} records", self.0)
    }
}

/// Keeps the records that are less than this older than the newest: Flink's `TimeEvictor`.
#[derive(Clone, Copy, Debug)]
pub struct KeepRecent(pub Duration);

impl<T> Evictor<T> for KeepRecent {
    fn evict(&self, records: &mut Vec<(T, Timestamp)>, _: Window) {
        let newest = records.iter().map(|(_, time)| *time).max().unwrap_or(Timestamp::MIN);
        records.retain(|(_, time)| newest.since(*time) < self.0);
    }

    fn describe(&self) -> String {
        format!("keeping the last {:?}", self.0)
    }

    fn needs_timestamps(&self) -> bool {
        true
    }
}

pub trait Contents<T>: 'static {
    type Held: Data;
    type Out: Send + 'static;
    /// Whether `add` is any cheaper than `add_shared`.
    const KEEPS_RECORDS: bool;

    fn create(&self) -> Self::Held;
    fn add(&self, held: &mut Self::Held, record: T, time: Millis) -> Result<()>;
    fn merge(&self, held: &mut Self::Held, other: Self::Held) -> Result<()>;
    /// The window's result, if it holds anything. Unless `keep` is set, this may empty it.
    fn fire(&self, held: &mut Option<Self::Held>, window: Window, keep: bool) -> Result<Option<Self::Out>>;

    /// Adds a record that other windows need too.
    fn add_shared(&self, held: &mut Self::Held, record: &T, time: Millis) -> Result<()>;
}

pub struct Folded<A>(pub Arc<A>);

impl<T, A: Aggregate<T>> Contents<T> for Folded<A> {
    type Held = A::Accumulator;
    type Out = A::Output;
    const KEEPS_RECORDS: bool = A::KEEPS_RECORDS;

    #[inline]
    fn create(&self) -> A::Accumulator {
        self.0.create()
    }

    #[inline]
    fn add(&self, held: &mut A::Accumulator, record: T, _: Millis) -> Result<()> {
        self.0.add_owned(held, record).map_err(Error::user)
    }

    #[inline]
    fn add_shared(&self, held: &mut A::Accumulator, record: &T, _: Millis) -> Result<()> {
        self.0.add(held, record).map_err(Error::user)
    }

    fn merge(&self, held: &mut A::Accumulator, other: A::Accumulator) -> Result<()> {
        self.0.merge(held, other).map_err(Error::user)
    }

    #[inline]
    fn fire(&self, held: &mut Option<A::Accumulator>, _: Window, keep: bool) -> Result<Option<A::Output>> {
        let accumulator = if keep { held.clone() } else { held.take() };
        accumulator.map(|accumulator| self.0.finish(accumulator).map_err(Error::user)).transpose()
    }
}

pub struct Eviction<T> {
    pub evictor: Box<dyn Evictor<T>>,
    pub after_firing: bool,
}

pub struct Buffered<T, A>(pub Arc<A>, pub Arc<Eviction<T>>);

impl<T: Data, A: Aggregate<T>> Contents<T> for Buffered<T, A> {
    type Held = Items<(T, Timestamp)>;
    type Out = A::Output;
    const KEEPS_RECORDS: bool = true;

    fn create(&self) -> Self::Held {
        Items::default()
    }

    fn add(&self, held: &mut Self::Held, record: T, time: Millis) -> Result<()> {
        held.push((record, Timestamp::from_millis(time)));
        Ok(())
    }

    fn add_shared(&self, held: &mut Self::Held, record: &T, time: Millis) -> Result<()> {
        self.add(held, record.clone(), time)
    }

    fn merge(&self, held: &mut Self::Held, mut other: Self::Held) -> Result<()> {
        held.append(&mut other);
        Ok(())
    }

    fn fire(&self, held: &mut Option<Self::Held>, window: Window, _: bool) -> Result<Option<A::Output>> {
        let (Self(aggregate, eviction), Some(records)) = (self, &mut *held) else { return Ok(None) };
        if !eviction.after_firing {
            eviction.evictor.evict(records, window);
        }
        let mut accumulator = aggregate.create();
        records
            .iter()
            .try_for_each(|(record, _)| aggregate.add(&mut accumulator, record))
            .map_err(Error::user)?;
        let result =
            (!records.is_empty()).then(|| aggregate.finish(accumulator)).transpose().map_err(Error::user)?;
        if eviction.after_firing {
            eviction.evictor.evict(records, window);
        }
        held.take_if(|records| records.is_empty());
        Ok(result)
    }
}
