//! Aggregates records on the sending side of a shuffle, so that only partial results change threads.

use std::sync::Arc;

use super::grid::Grid;
use super::slices::Piece;
use crate::error::{Error, Result};
use crate::operators::aggregate::Aggregate;
use crate::operators::key::{KeySelector, Keys};
use crate::operators::keyed::restored_watermark;
use crate::operators::{MarkDetail, Operator, Output, Setup};
use crate::record::{Batch, Data, Items, Key, Mark};
use crate::state::{KeyTable, Slot};
use crate::time::{END_OF_TIME, Millis, START_OF_TIME};

/// How many consecutive slices are open at once.
const LANES: usize = 16;
/// Beyond this many keys, the table would leave the cache and cost more than it saves.
const MOST_KEYS: usize = 1 << 16;
/// After this many partial results, it is judged whether combining pays.
const TRIAL: usize = 1 << 15;
/// If it does not, this many records pass uncombined before the next trial.
const REST: usize = 1 << 22;

/// The accumulators of one slice, by key slot.
struct Lane<P> {
    accumulators: Items<Option<P>>,
    filled: Vec<Slot>,
}

pub struct Combine<K: Key, T, A: Aggregate<T>> {
    aggregate: Arc<A>,
    selector: Arc<dyn KeySelector<T, K>>,
    grid: Grid,
    /// The length of a lane, and what to multiply by to divide by it.
    unit: Millis,
    reciprocal: u128,
    table: KeyTable<K, ()>,
    slots: Vec<Slot>,
    /// Earliest first. The first one starts at `base`.
    lanes: [Lane<A::Accumulator>; LANES],
    base: Option<Millis>,
    watermark: Millis,
    /// The receiver's own after a restore, which a new partition may be behind.
    floor: Millis,
    forwards_every_mark: bool,
    /// An input that has been idle cannot know how far the receiver's time has moved.
    sends_only_records: bool,
    trial: Trial,
}

#[derive(Default)]
struct Trial {
    records: usize,
    partials: usize,
    /// The records of the current batch that were older than the first lane.
    stragglers: usize,
    rest_for: usize,
}

type Out<K, T, A> = Output<(K, Piece<<A as Aggregate<T>>::Accumulator, T>)>;

impl<K: Key, T: Data, A: Aggregate<T>> Combine<K, T, A> {
    pub fn new(
        aggregate: Arc<A>,
        selector: Arc<dyn KeySelector<T, K>>,
        grid: Grid,
        setup: &Setup,
    ) -> Result<Self> {
        let unit = grid.unit();
        Ok(Self {
            aggregate,
            selector,
            grid,
            unit,
            reciprocal: u128::from(u64::MAX / unit as u64) + 1,
            table: KeyTable::default(),
            slots: Vec::new(),
            lanes: std::array::from_fn(|_| Lane { accumulators: Items::default(), filled: Vec::new() }),
            base: None,
            watermark: START_OF_TIME,
            floor: restored_watermark(setup)?,
            forwards_every_mark: setup.marks == MarkDetail::Exact || setup.follows_clock,
            sends_only_records: setup.may_idle,
            trial: Trial::default(),
        })
    }

    fn lane_start(&self, lane: usize) -> Option<Millis> {
        Some(self.base?.saturating_add(self.unit.saturating_mul(lane as Millis)))
    }

    /// Emits the first `count` lanes, and moves the others up.
    fn emit_lanes(&mut self, count: usize, out: &mut Out<K, T, A>) {
        for index in 0..count {
            let (Some(start), lane) = (self.lane_start(index), &mut self.lanes[index]) else { break };
            self.trial.partials += lane.filled.len();
            for slot in lane.filled.drain(..) {
                if let (Some((key, ())), Some(partial)) =
                    (self.table.get(slot), lane.accumulators[slot as usize].take())
                {
                    out.push((key.clone(), Piece::Partial(partial)), start);
                }
            }
        }
        self.base = self.lane_start(count).filter(|_| count < LANES);
        self.lanes.rotate_left(count % LANES);
    }

    /// How many lanes end at or before `time`.
    fn lanes_before(&self, time: Millis) -> usize {
        self.base.map_or(0, |base| (time.saturating_sub(base) / self.unit).clamp(0, LANES as Millis) as usize)
    }

    fn advance(&mut self, watermark: Millis, out: &mut Out<K, T, A>) {
        self.watermark = watermark;
        let boundary = |watermark: Millis| self.grid.unit_start(watermark.saturating_add(1), self.unit);
        let crosses_boundary = watermark == END_OF_TIME || boundary(watermark) > boundary(out.watermark());
        if crosses_boundary {
            self.emit_lanes(
                if watermark == END_OF_TIME { LANES } else { self.lanes_before(watermark + 1) },
                out,
            );
        }
        if crosses_boundary || self.forwards_every_mark {
            out.advance(watermark);
        }
    }

    /// Adds records until one needs more than its accumulator updated, and returns how many it added.
    #[inline(never)]
    fn add_run(&mut self, records: &[T], times: &[Millis], from: usize) -> Result<usize> {
        // The multiplication divides exactly as long as `offset * unit` fits 64 bits.
        let span = (self.unit as u64).saturating_mul(LANES as u64).min(u64::MAX / self.unit as u64);
        let Some(base) = self.base.filter(|base| base.checked_add_unsigned(span).is_some()) else {
            return Ok(0);
        };
        let (aggregate, reciprocal, closed) =
            (&*self.aggregate, self.reciprocal, self.watermark.max(self.floor));
        for (added, ((record, &time), &slot)) in
            records.iter().zip(times).zip(&self.slots[from..]).enumerate()
        {
            let offset = time.wrapping_sub(base) as u64;
            if offset >= span || time <= closed {
                return Ok(added);
            }
            let lane = &mut self.lanes[((u128::from(offset) * reciprocal) >> 64) as usize % LANES];
            let accumulator = match lane.accumulators.get_mut(slot as usize) {
                Some(Some(accumulator)) => accumulator,
                Some(empty) => {
                    lane.filled.push(slot);
                    empty.insert(aggregate.create())
                }
                None => return Ok(added),
            };
            aggregate.add(accumulator, record).map_err(Error::user)?;
        }
        Ok(records.len())
    }

    /// Handles any record. Without a `slot` it is not combined.
    #[inline]
    fn add_one(
        &mut self,
        key: &K,
        record: &T,
        time: Millis,
        slot: Option<Slot>,
        out: &mut Out<K, T, A>,
    ) -> Result<()> {
        if time <= self.watermark.max(self.floor) || self.sends_only_records {
            out.advance(self.watermark);
            out.push((key.clone(), Piece::Record(record.clone())), time);
            return Ok(());
        }
        let mut alone = None;
        let lane = slot.map(|slot| self.lane_for(time, out).map(|lane| (lane, slot))).transpose()?;
        let accumulator = match lane {
            Some((Some(lane), slot)) => {
                let lane = &mut self.lanes[lane];
                let slots = lane.accumulators.len().max(self.table.slots() as usize);
                lane.accumulators.resize_with(slots, || None);
                lane.filled.extend(lane.accumulators[slot as usize].is_none().then_some(slot));
                &mut lane.accumulators[slot as usize]
            }
            _ => &mut alone,
        };
        self.aggregate
            .add(accumulator.get_or_insert_with(|| self.aggregate.create()), record)
            .map_err(Error::user)?;
        if let Some(partial) = alone {
            self.trial.partials += 1;
            out.push((key.clone(), Piece::Partial(partial)), time);
        }
        Ok(())
    }

    /// Moves the lanes on as far as `time` needs. `None` if they have passed it.
    fn lane_for(&mut self, time: Millis, out: &mut Out<K, T, A>) -> Result<Option<usize>> {
        self.grid.check(time)?;
        while self.lanes_before(time) == LANES {
            let is_far = self.lane_start(2 * LANES).is_some_and(|start| time >= start);
            self.emit_lanes(if is_far { LANES } else { 1 }, out);
        }
        let start = self.grid.unit_start(time, self.unit);
        let base =
            *self.base.get_or_insert(start.checked_sub(self.unit * (LANES as Millis / 4)).unwrap_or(start));
        self.trial.stragglers += usize::from(time < base);
        Ok((time >= base).then(|| self.lanes_before(time)))
    }

    fn add_span(
        &mut self,
        batch: &Batch<Items<T>>,
        keys: &Keys<'_, K>,
        mut span: std::ops::Range<usize>,
        out: &mut Out<K, T, A>,
    ) -> Result<()> {
        let is_combining = !self.slots.is_empty();
        loop {
            if is_combining {
                span.start +=
                    self.add_run(&batch.records[span.clone()], &batch.times[span.clone()], span.start)?;
            }
            let Some(at) = span.next() else { return Ok(()) };
            self.add_one(
                keys.get(at),
                &batch.records[at],
                batch.times[at],
                self.slots.get(at).copied(),
                out,
            )?;
        }
    }

    /// Stops combining for a while if keys hardly repeat, and starts afresh if time has jumped back.
    fn review(&mut self, records: usize, out: &mut Out<K, T, A>) {
        if self.trial.rest_for > 0 {
            self.trial = Trial { rest_for: self.trial.rest_for.saturating_sub(records), ..Trial::default() };
            return;
        }
        self.trial.records += records;
        let is_full = self.table.len() > MOST_KEYS;
        if is_full || std::mem::take(&mut self.trial.stragglers) > records / 2 {
            self.emit_lanes(LANES, out);
        }
        let is_futile = self.trial.partials >= TRIAL && self.trial.partials > self.trial.records * 2 / 3;
        if is_full || is_futile {
            self.emit_lanes(LANES, out);
            self.table = KeyTable::default();
            self.lanes.iter_mut().for_each(|lane| lane.accumulators = Items::default());
        }
        if self.trial.partials >= TRIAL {
            self.trial = Trial { rest_for: if is_futile { REST } else { 0 }, ..Trial::default() };
        }
    }
}

impl<K: Key, T: Data, A: Aggregate<T>> Operator for Combine<K, T, A> {
    type In = T;
    type Out = (K, Piece<A::Accumulator, T>);

    fn on_batch(&mut self, batch: Batch<Items<T>>, out: &mut Output<Self::Out>) -> Result<()> {
        let keys = self.selector.keys(&batch.records);
        if self.trial.rest_for == 0 && !self.sends_only_records {
            keys.resolve(&mut self.table, &mut self.slots);
        } else {
            self.slots.clear();
            out.reserve(batch.records.len());
        }
        let mut done = 0;
        for &Mark { position, watermark } in &batch.marks {
            self.add_span(&batch, &keys, done..position, out)?;
            self.advance(watermark, out);
            done = position;
        }
        self.add_span(&batch, &keys, done..batch.records.len(), out)?;
        self.review(batch.records.len(), out);
        Ok(())
    }

    fn watermark_due(&self) -> Option<Millis> {
        let first = self.lanes.iter().position(|lane| !lane.filled.is_empty())?;
        Some(self.lane_start(first + 1)? - 1)
    }

    fn flush(&mut self, out: &mut Output<Self::Out>) -> Result<()> {
        self.emit_lanes(LANES, out);
        out.advance(self.watermark);
        Ok(())
    }
}
