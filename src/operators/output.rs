//! Where an operator puts its records and watermarks.

use std::any::{Any, TypeId, type_name};
use std::mem;
use std::sync::Arc;

use super::{MarkDetail, Newest};
use crate::record::{AnyBatch, Batch, Counters, Items, Mark, PartitionId};
use crate::time::{Millis, START_OF_TIME, Timestamp};

/// The names of the side outputs that the engine itself fills.
pub const LATE: &str = "greenwave::late";
pub const BAD: &str = "greenwave::bad";
pub const OUTLIERS: &str = "greenwave::outliers";

/// A further output of an operator, with a type of its own.
#[derive(Clone, Copy)]
pub struct SidePort {
    pub name: &'static str,
    pub type_id: TypeId,
    pub type_name: &'static str,
    new_buffer: fn() -> Box<dyn Buffer>,
}

impl SidePort {
    pub fn of<U: Send + 'static>(name: &'static str) -> Self {
        Self {
            name,
            type_id: TypeId::of::<U>(),
            type_name: type_name::<U>(),
            new_buffer: || Box::new(Batch::<Items<U>>::default()),
        }
    }
}

trait Buffer: Any {
    fn mark(&mut self, watermark: Millis, keep_all: bool);
    fn take(&mut self, partition: PartitionId) -> Option<AnyBatch>;
}

impl<T: Send + 'static> Buffer for Batch<Items<T>> {
    #[inline]
    fn mark(&mut self, watermark: Millis, keep_all: bool) {
        let position = self.records.len();
        match self.marks.last_mut() {
            Some(last) if last.position == position && !keep_all => last.watermark = watermark,
            _ => self.marks.push(Mark { position, watermark }),
        }
    }

    fn take(&mut self, partition: PartitionId) -> Option<AnyBatch> {
        (!self.is_empty()).then(|| Batch { partition, ..mem::take(self) }.erase())
    }
}

pub struct Output<T> {
    batch: Batch<Items<T>>,
    sides: Vec<(&'static str, Box<dyn Buffer>)>,
    watermark: Millis,
    has_times: bool,
    marks: MarkDetail,
    limit: usize,
    /// How many records the last batch had.
    last_size: usize,
    label: Arc<str>,
    newest: Vec<Arc<Newest>>,
    /// The source partition of what is being emitted.
    pub partition: PartitionId,
    /// Processing time, read once per step.
    pub now: Millis,
    pub counters: Arc<Counters>,
}

impl<T: Send + 'static> Output<T> {
    pub fn new(
        setup: &super::Setup,
        label: Arc<str>,
        sides: &[SidePort],
        has_times: bool,
        limit: usize,
        counters: Arc<Counters>,
    ) -> Self {
        Self {
            batch: Batch::default(),
            sides: sides.iter().map(|side| (side.name, (side.new_buffer)())).collect(),
            watermark: START_OF_TIME,
            has_times,
            marks: setup.marks,
            limit,
            last_size: 0,
            label,
            newest: setup.newest.clone(),
            partition: 0,
            now: START_OF_TIME,
            counters,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, record: T, time: Millis) {
        self.batch.records.push(record);
        if self.has_times {
            self.batch.times.push(time);
        }
    }

    /// An allocator reuses buffers of few sizes while they are still in the cache.
    pub fn reserve(&mut self, records: usize) {
        let length = self.batch.records.len();
        let more = if records == 0 { 0 } else { (length + records).next_power_of_two() - length };
        self.batch.records.reserve_exact(more);
        self.batch.times.reserve_exact(if self.has_times { more } else { 0 });
    }

    /// Saves growing the batch step by step.
    pub fn expect_as_much_as_before(&mut self) {
        self.reserve(self.last_size);
    }

    /// Emits a whole batch, first in its step. Side outputs do not get its watermarks.
    pub fn forward(&mut self, mut batch: Batch<Items<T>>) {
        debug_assert!(self.batch.is_empty());
        if !self.has_times {
            batch.times = Vec::new();
        }
        batch.marks.retain(|mark| mark.watermark > self.watermark);
        self.watermark = batch.marks.last().map_or(self.watermark, |mark| mark.watermark);
        self.batch = batch;
    }

    /// Emits a watermark on every output, if it is an advance.
    #[inline]
    pub fn advance(&mut self, watermark: Millis) {
        if watermark > self.watermark {
            self.watermark = watermark;
            let keep_all = self.needs_every_mark();
            self.batch.mark(watermark, keep_all);
            self.sides.iter_mut().for_each(|(_, side)| side.mark(watermark, keep_all));
        }
    }

    #[inline]
    pub fn watermark(&self) -> Millis {
        self.watermark
    }

    #[inline]
    pub fn needs_every_mark(&self) -> bool {
        self.marks == MarkDetail::Exact
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.batch.records.len() >= self.limit
    }

    /// Emits to a side output, or hands the record back if the job has none of that name and type.
    pub fn push_side<U: 'static>(&mut self, name: &str, record: U, time: Millis) -> Result<(), U> {
        let named = self.sides.iter_mut().filter(|side| side.0 == name);
        let mut buffers =
            named.filter_map(|side| (&mut *side.1 as &mut dyn Any).downcast_mut::<Batch<Items<U>>>());
        let Some(buffer) = buffers.next() else { return Err(record) };
        buffer.records.push(record);
        buffer.times.extend(self.has_times.then_some(time));
        Ok(())
    }

    /// Counts and logs a record that came too late, and passes it on if the job takes such records.
    #[cold]
    pub fn late<U: 'static>(&mut self, record: U, time: Millis, watermark: Millis) {
        let [at, watermark, newest] = [time, watermark, Newest::of(&self.newest)].map(Timestamp::from_millis);
        self.counters.last_late.set(time as u64);
        self.counters.newest_at_last_late.set(newest.millis() as u64);
        self.warn(
            self.counters.late.add(1),
            format_args!(
                "a record stamped {at} is late: event time had reached {watermark}, and the newest record \
                 is stamped {newest}; allow a longer delay, or set outliers aside if that stamp is wrong"
            ),
        );
        let _not_taken = self.push_side(LATE, record, time);
    }

    /// Logs the first ten of a kind of event, and after that the 100th, the 1,000th and so on.
    pub fn warn(&self, count: u64, message: std::fmt::Arguments<'_>) {
        if count <= 10 {
            log::warn!("{}: {message}", self.label);
        } else if 10u64.pow(count.ilog10()) == count {
            log::warn!("{}: {message} ({count} so far)", self.label);
        }
    }

    /// Hands over what has been emitted, by port. The main output is port 0.
    pub fn take(&mut self) -> impl Iterator<Item = (usize, AnyBatch)> {
        let partition = self.partition;
        if !self.batch.is_empty() {
            self.last_size = self.batch.records.len().max(self.last_size / 2);
        }
        let sides = self.sides.iter_mut().map(move |(_, side)| side.take(partition));
        let ports = [self.batch.take(partition)].into_iter().chain(sides).enumerate();
        ports.filter_map(|(port, batch)| Some((port, batch?)))
    }
}
