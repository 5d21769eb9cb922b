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
const MOST_KEYS: usize = 1 << 15;
/// After this many partial results, it is judged whether combining pays.
const TRIAL: usize = 1 << 15;
/// If it does not, this many records pass uncombined before the next trial.
const REST: usize = 1 << 22;

pub struct Combine<K: Key, T, A: Aggregate<T>> {
    aggregate: Arc<A>,
    selector: Arc<dyn KeySelector<T, K>>,
    grid: Grid,
    /// The length of a lane.
    unit: Millis,
    table: KeyTable<K, ()>,
    slots: Vec<Slot>,
    /// A row of `row_length` for each lane, by key slot. The rows form a ring.
    accumulators: Items<Option<A::Accumulator>>,
    row_length: usize,
    /// By row: the slots that have an accumulator.
    filled: [Vec<Slot>; LANES],
    /// The row of the earliest lane, and when that lane starts.
    first_row: usize,
    base: Option<Millis>,
    watermark: Millis,
    /// The receiver's own after a restore, which a new partition may be behind.
    floor: Millis,
    forwards_every_mark: bool,
    /// An input that has been idle cannot know how far the receiver's time has moved.
    sends_only_records: bool,
    /// A query would not see what is held here, so then nothing is held past its batch.
    is_queried: bool,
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
            table: KeyTable::default(),
            slots: Vec::new(),
            accumulators: Items::default(),
            row_length: 0,
            filled: Default::default(),
            first_row: 0,
            base: None,
            watermark: START_OF_TIME,
            floor: restored_watermark(setup)?,
            forwards_every_mark: setup.marks == MarkDetail::Exact || setup.follows_clock,
            sends_only_records: setup.may_idle,
            is_queried: setup.is_queried,
            trial: Trial::default(),
        })
    }

    fn lane_start(&self, lane: usize) -> Option<Millis> {
        Some(self.base?.saturating_add(self.unit.saturating_mul(lane as Millis)))
    }

    fn row(&self, lane: usize) -> usize {
        (self.first_row + lane) % LANES
    }

    /// Emits the first `count` lanes, and moves the others up.
    fn emit_lanes(&mut self, count: usize, out: &mut Out<K, T, A>) {
        for lane in 0..count {
            let (Some(start), row) = (self.lane_start(lane), self.row(lane)) else { break };
            self.trial.partials += self.filled[row].len();
            out.reserve(self.filled[row].len());
            for slot in self.filled[row].drain(..) {
                let partial = self.accumulators[row * self.row_length + slot as usize].take();
                if let (Some((key, ())), Some(partial)) = (self.table.get(slot), partial) {
                    out.push((key.clone(), Piece::Partial(partial)), start);
                }
            }
        }
        self.base = self.lane_start(count).filter(|_| count < LANES);
        self.first_row = self.row(count);
    }

    /// Makes room in every row for the keys of the table.
    fn widen_rows(&mut self) {
        if self.table.len() > self.row_length {
            let length = self.table.len() + self.table.len() / 2;
            let mut wider = Items::from(vec![None; length * LANES]);
            for (row, slots) in self.filled.iter().enumerate() {
                for &slot in slots {
                    wider[row * length + slot as usize] =
                        self.accumulators[row * self.row_length + slot as usize].take();
                }
            }
            (self.accumulators, self.row_length) = (wider, length);
        }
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
    fn add_run(&mut self, records: &[T], times: &[Millis], from: usize) -> Result<usize> {
        // The multiplication below divides exactly as long as `offset * unit` fits 63 bits.
        let unit = self.unit as u64;
        let (reciprocal, ring_offset) =
            ((1u64 << 63).div_ceil(unit), unit.saturating_mul(self.first_row as u64));
        let span = unit.saturating_mul(LANES as u64).min(((1 << 63) / unit).saturating_sub(ring_offset));
        let Some((base, end)) = self.base.and_then(|base| Some((base, base.checked_add_unsigned(span)?)))
        else {
            return Ok(0);
        };
        let (start, row_length) =
            (base.max(self.watermark.max(self.floor).saturating_add(1)).min(end), self.row_length);

        // Records are usually in the two newest lanes, where a comparison finds the row.
        let newest = (1..LANES).rfind(|&lane| !self.filled[self.row(lane)].is_empty()).unwrap_or(1);
        let [older, border, after] = [newest - 1, newest, newest + 1]
            .map(|lane| self.lane_start(lane).unwrap_or(end).clamp(start, end));
        let (rows, border) =
            ([newest - 1, newest].map(|lane| self.row(lane) * row_length), border.abs_diff(older));
        let added = self.add_within(records, times, from, older..after, move |offset| {
            std::hint::select_unpredictable(offset < border, rows[0], rows[1])
        })?;
        let shift = start.abs_diff(base).saturating_add(ring_offset);
        let row_at = move |offset: u64| {
            ((u128::from((offset + shift) * 2) * u128::from(reciprocal)) >> 64) as usize % LANES * row_length
        };
        Ok(added + self.add_within(&records[added..], &times[added..], from + added, start..end, row_at)?)
    }

    /// `row_at` gives where the row for a time starts, from that time's offset in `span`.
    #[inline(never)]
    fn add_within(
        &mut self,
        records: &[T],
        times: &[Millis],
        from: usize,
        span: std::ops::Range<Millis>,
        row_at: impl Fn(u64) -> usize,
    ) -> Result<usize> {
        #[cold]
        #[inline(never)]
        fn note(filled: &mut [Vec<Slot>; LANES], place: usize, row_length: &usize) {
            filled[place / row_length].push((place % row_length) as Slot);
        }

        let (aggregate, accumulators, width) =
            (&*self.aggregate, &mut self.accumulators[..], span.end.abs_diff(span.start));
        for (added, ((record, &time), &slot)) in
            records.iter().zip(times).zip(&self.slots[from..]).enumerate()
        {
            let offset = time.wrapping_sub(span.start) as u64;
            if offset >= width {
                return Ok(added);
            }
            let place = row_at(offset) + slot as usize;
            let Some(accumulator) = accumulators.get_mut(place) else { return Ok(added) };
            let accumulator = accumulator.get_or_insert_with(|| {
                note(&mut self.filled, place, &self.row_length);
                aggregate.create()
            });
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
                let row = self.row(lane);
                let accumulator = &mut self.accumulators[row * self.row_length + slot as usize];
                self.filled[row].extend(accumulator.is_none().then_some(slot));
                accumulator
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
            (self.accumulators, self.row_length) = Default::default();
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
            self.widen_rows();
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
        if self.is_queried {
            self.emit_lanes(LANES, out);
        }
        drop(keys);
        batch.discard();
        Ok(())
    }

    fn watermark_due(&self) -> Option<Millis> {
        let first = (0..LANES).find(|&lane| !self.filled[self.row(lane)].is_empty())?;
        Some(self.lane_start(first + 1)? - 1)
    }

    fn keys(&self) -> usize {
        self.filled.iter().map(Vec::len).max().unwrap_or(0)
    }

    fn flush(&mut self, out: &mut Output<Self::Out>) -> Result<()> {
        self.emit_lanes(LANES, out);
        out.advance(self.watermark);
        Ok(())
    }
}
