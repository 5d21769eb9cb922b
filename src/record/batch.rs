//! The unit of work: records in columns, with watermarks at their exact places between them.

use std::any::Any;
use std::time::Duration;

use super::{Drain, Home, Items};
use crate::time::{Millis, START_OF_TIME};

/// Numbers the partitions of all the sources of a job.
pub type PartitionId = u32;

/// A watermark that takes effect after the first `position` records of its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub position: usize,
    pub watermark: Millis,
}

/// News about a stream that travels in order with its batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// A source partition has no more records.
    PartitionEnded(PartitionId),
    /// This much more time has passed in which the partition was free to deliver records.
    PartitionTick(PartitionId, Duration),
    /// The sender stops (`true`) or resumes (`false`) holding back event time.
    Idle(bool),
}

#[derive(Clone)]
pub struct Batch<R> {
    pub records: R,
    /// One per record, or none at all on a stream without timestamps.
    pub times: Vec<Millis>,
    /// Rising in position and in watermark.
    pub marks: Vec<Mark>,
    /// The source partition of every record, up to the first repartition.
    pub partition: PartitionId,
    /// Set if another thread made the records.
    pub home: Option<Home>,
}

impl<R> Batch<R> {
    /// Exchanges the records for others that stand in the same places.
    pub fn map_records<S>(self, change: impl FnOnce(R) -> S) -> Batch<S> {
        Batch {
            records: change(self.records),
            times: self.times,
            marks: self.marks,
            partition: self.partition,
            home: self.home,
        }
    }
}

impl<T> Default for Batch<Items<T>> {
    fn default() -> Self {
        Self { records: Items::default(), times: Vec::new(), marks: Vec::new(), partition: 0, home: None }
    }
}

impl<T: Send + 'static> Batch<Items<T>> {
    pub fn erase(self) -> AnyBatch {
        self.map_records(|records| AnyItems { len: records.len(), items: Some(Box::new(records)) })
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.marks.is_empty()
    }
}

/// Records whose type only the two ends of their channel know.
pub struct AnyItems {
    len: usize,
    items: Option<Box<dyn Any + Send>>,
}

pub type AnyBatch = Batch<AnyItems>;

impl AnyBatch {
    /// A batch of watermarks alone, which fits a channel of any type.
    pub fn of_marks(watermarks: impl IntoIterator<Item = Millis>) -> Self {
        let marks = watermarks.into_iter().map(|watermark| Mark { position: 0, watermark }).collect();
        Self { records: AnyItems { len: 0, items: None }, times: Vec::new(), marks, partition: 0, home: None }
    }

    pub fn record_count(&self) -> usize {
        self.records.len
    }

    pub fn is_empty(&self) -> bool {
        self.records.len == 0 && self.marks.is_empty()
    }

    pub fn typed<T: 'static>(self) -> Batch<Items<T>> {
        self.map_records(|any| match any.items {
            Some(items) => *items.downcast().expect("the stream types give both ends of a channel one type"),
            None => Items::default(),
        })
    }

    pub fn records<T: 'static>(&self) -> &[T] {
        self.records
            .items
            .as_ref()
            .and_then(|items| items.downcast_ref::<Items<T>>())
            .map_or(&[], |items| items)
    }

    /// A copy of a batch of `T`.
    pub fn duplicate<T: Clone + Send + 'static>(self) -> (Self, Self) {
        let typed = self.typed::<T>();
        (typed.clone().erase(), typed.erase())
    }
}

pub enum Element<T> {
    Record(T, Millis),
    Watermark(Millis),
}

/// Walks through a batch in order, for operators that may pause half way.
pub struct Cursor<T> {
    records: Drain<T>,
    times: Vec<Millis>,
    marks: std::vec::IntoIter<Mark>,
    position: usize,
    next_mark_at: usize,
}

impl<T> Cursor<T> {
    pub fn new(batch: Batch<Items<T>>) -> Self {
        let next_mark_at = batch.marks.first().map_or(usize::MAX, |mark| mark.position);
        let (records, marks) = (batch.records.into_iter(), batch.marks.into_iter());
        Self { records, times: batch.times, marks, position: 0, next_mark_at }
    }

    /// The records before the next watermark, and their timestamps.
    #[inline]
    pub fn run(&self) -> (&[T], &[Millis]) {
        let length = self.records.len().min(self.next_mark_at - self.position);
        (&self.records.as_slice()[..length], &self.times[self.position..][..length])
    }

    /// Takes some of the records that `run` has shown.
    #[inline]
    pub fn take_run(&mut self, count: usize) -> impl Iterator<Item = (T, Millis)> {
        self.position += count;
        self.times[self.position - count..self.position]
            .iter()
            .zip(&mut self.records)
            .map(|(&time, record)| (record, time))
    }

    /// Whether only watermarks are left.
    #[inline]
    pub fn is_on_last_record(&self) -> bool {
        self.records.len() == 0
    }

    /// How many records have been taken.
    #[inline]
    pub fn taken(&self) -> usize {
        self.position
    }
}

impl<T> Iterator for Cursor<T> {
    type Item = Element<T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Element<T>> {
        if self.position == self.next_mark_at {
            let mark = self.marks.next()?;
            self.next_mark_at = self.marks.as_slice().first().map_or(usize::MAX, |next| next.position);
            return Some(Element::Watermark(mark.watermark));
        }
        let record = self.records.next()?;
        let time = self.times.get(self.position).copied().unwrap_or(START_OF_TIME);
        self.position += 1;
        Some(Element::Record(record, time))
    }
}
