//! Pairs the records of two streams whose timestamps lie within bounds of each other.
//!
//! Each side is hashed by key and by a stretch of time wider than the bounds. A record looks in the
//! one or two stretches where its partners can be, so its cost follows the number of matches.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::quality::RandomState;

use super::join_kind::JoinKind;
use super::key::KeySelector;
use super::{Operator, Output, Setup};
use crate::error::Result;
use crate::record::{Batch, Cursor, Data, Either, Element, Items, Key};
use crate::state::codec::{self, Reader};
use crate::state::{AHEAD, Blob, Chains, InstanceState, Link, MOST_BODIES, Part, Timer, TimerQueue};
use crate::time::{END_OF_TIME, Millis, START_OF_TIME};

/// A record as it is stored: its number, its timestamp, whether it is settled, and itself.
type Stored<T> = (u32, Millis, bool, T);

/// The records of one input. One is marked once it is settled: matched, or reported as unmatched.
struct Side<K, T> {
    records: Chains<T>,
    selector: Arc<dyn KeySelector<T, K>>,
    /// The inclusive bounds of `partner's time - own time`.
    reach: (Millis, Millis),
    /// How far past its timestamp the watermark must be for a record to expire.
    lifetime: Millis,
    /// For an outer side: when each record that is not settled expires.
    timers: Option<TimerQueue<()>>,
    /// The records before this number are in a snapshot, and these of them have been settled since.
    stored_until: u32,
    settled: Vec<u32>,
}

/// Turns the hash of a key into that of a key and a stretch of time.
#[derive(Clone, Copy)]
struct Stretches(u32);

/// The stretch that a record is in, and the earliest and latest that its partners can be in.
#[derive(Clone, Copy)]
struct Hashes {
    own: u32,
    earliest: u32,
    latest: u32,
}

impl Stretches {
    /// Neighbouring stretches of a key never share a hash.
    #[inline(always)]
    fn hash(self, key_hash: u64, time: Millis) -> u32 {
        (key_hash as u32).wrapping_add(((time >> self.0) as u32).wrapping_mul(0x9E37_79B1))
    }
}

impl<K: Key, T: Data> Side<K, T> {
    fn new(selector: Arc<dyn KeySelector<T, K>>, reach: (Millis, Millis), is_outer: bool) -> Self {
        // A record at the watermark is not late, so its partners are kept one instant longer.
        let (lifetime, timers) = (reach.1.max(0).saturating_add(1), is_outer.then(TimerQueue::default));
        Self { records: Chains::default(), selector, reach, lifetime, timers, stored_until: 0, settled: Vec::new() }
    }

    /// Records stamped at or before this have expired.
    fn horizon(&self, watermark: Millis) -> Option<Millis> {
        if watermark == END_OF_TIME { Some(watermark) } else { watermark.checked_sub(self.lifetime) }
    }

    #[inline(always)]
    fn add(&mut self, hash: u32, time: Millis, record: T, is_settled: bool) {
        let slot = self.records.push(hash, time, record, is_settled);
        if let Some(timers) = self.timers.as_mut().filter(|_| !is_settled) {
            timers.push(Timer { time: time.saturating_add(self.lifetime), slot, token: () });
        }
    }

    /// Settles a record. Returns it, and whether it was settled before.
    #[inline(always)]
    fn settle(&mut self, number: u32) -> Option<(&Link<T>, bool)> {
        let link = self.records.get_mut(number)?;
        let was_settled = link.is_marked();
        if self.timers.is_some() && !was_settled {
            link.mark();
            self.settled.extend((number < self.stored_until).then_some(number));
        }
        Some((link, was_settled))
    }

    /// Returns whether the records were renumbered.
    fn make_room(&mut self, more: usize, watermark: Millis) -> bool {
        let (horizon, is_outer) = (self.horizon(watermark), self.timers.is_some());
        let is_renumbered = self.records.make_room(more, |link| Some(link.time) > horizon || (is_outer && !link.is_marked()));
        if let Some(timers) = self.timers.as_mut().filter(|_| is_renumbered) {
            *timers = TimerQueue::default();
            for slot in self.records.numbers() {
                if let Some(link) = self.records.get_mut(slot).filter(|link| !link.is_marked()) {
                    timers.push(Timer { time: link.time.saturating_add(self.lifetime), slot, token: () });
                }
            }
        }
        is_renumbered
    }

    /// Reports and drops what has expired. Returns whether that is done, or must go on later.
    fn expire<O: Send + 'static>(&mut self, watermark: Millis, out: &mut Output<O>, unmatched: impl Fn(T) -> Option<O>) -> bool {
        while let Some(timer) = self.timers.as_mut().and_then(|timers| timers.pop_due(watermark)) {
            if let Some((link, false)) = self.settle(timer.slot) {
                unmatched(link.value.clone()).into_iter().for_each(|row| out.push(row, timer.time));
                if out.is_full() {
                    return false;
                }
            }
        }
        self.horizon(watermark).into_iter().for_each(|horizon| self.records.drop_until(horizon));
        true
    }

    /// Appends the numbers that have been settled, how many records follow, and the new records.
    fn write_changes(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let numbers = self.records.numbers();
        let news = numbers.start.max(std::mem::replace(&mut self.stored_until, numbers.end))..numbers.end;
        codec::append(bytes, &(std::mem::take(&mut self.settled), news.len()))?;
        for number in news {
            let link = self.records.get_mut(number).map(|link| (number, link.time, link.is_marked(), &link.value));
            link.map_or(Ok(()), |stored| codec::append(bytes, &stored))?;
        }
        Ok(())
    }

    fn has_changed(&self) -> bool {
        self.stored_until != self.records.numbers().end || !self.settled.is_empty()
    }

    fn restore(&mut self, records: Items<Stored<T>>, setup: &Setup, hash: impl Fn(&K, Millis) -> u32) {
        self.make_room(records.len() / setup.shard.count, START_OF_TIME);
        for (_, time, is_settled, record) in records {
            let key = self.selector.key(&record);
            if setup.shard.owner_of(&*key) == setup.shard.index {
                let hash = hash(&key, time);
                drop(key);
                self.add(hash, time, record, is_settled);
            }
        }
    }
}

fn read_changes<T: Data>(reader: &mut Reader<'_>, records: &mut Items<Stored<T>>) -> Result<()> {
    let (settled, count): (Vec<u32>, usize) = reader.next_value()?;
    for number in settled {
        records.binary_search_by_key(&number, |stored| stored.0).into_iter().for_each(|at| records[at].2 = true);
    }
    (0..count).try_for_each(|_| reader.next_whole().map(|stored| records.push(stored)))
}

type Both<L, R> = (Items<Stored<L>>, Items<Stored<R>>);

fn read_body<L: Data, R: Data>(bytes: &[u8], (lefts, rights): &mut Both<L, R>) -> Result<()> {
    let mut reader = Reader::new(bytes);
    read_changes(&mut reader, lefts).and_then(|()| read_changes(&mut reader, rights))
}

pub struct IntervalJoin<K, L, R, J> {
    left: Side<K, L>,
    right: Side<K, R>,
    stretches: Stretches,
    hasher: RandomState,
    watermark: Millis,
    is_expiring: bool,
    input: Option<Cursor<Either<L, R>>>,
    /// For each record of `input`.
    hashes: Vec<Hashes>,
    partners: Vec<u32>,
    /// For each body still needed, oldest first, where each side's records ended.
    bodies: VecDeque<(u32, u32)>,
    kind: PhantomData<J>,
}

impl<K: Key, L: Data, R: Data, J: JoinKind<L, R>> IntervalJoin<K, L, R, J> {
    /// The bounds are inclusive, of `right time - left time`.
    pub fn new(
        (left, right): (Arc<dyn KeySelector<L, K>>, Arc<dyn KeySelector<R, K>>),
        (lower, upper): (Millis, Millis),
        setup: &Setup,
    ) -> Result<Self> {
        let mut join = Self {
            left: Side::new(left, (lower, upper), J::OUTER.0),
            right: Side::new(right, (upper.saturating_neg(), lower.saturating_neg()), J::OUTER.1),
            stretches: Stretches((upper.abs_diff(lower).max(1).ilog2() + 2).min(63)),
            hasher: RandomState::default(),
            watermark: START_OF_TIME,
            is_expiring: false,
            input: None,
            hashes: Vec::new(),
            partners: Vec::new(),
            bodies: VecDeque::new(),
            kind: PhantomData,
        };
        setup.saved.iter().try_for_each(|instance| join.restore(instance, setup))?;
        Ok(join)
    }

    fn restore(&mut self, instance: &InstanceState, setup: &Setup) -> Result<()> {
        self.watermark = self.watermark.max(instance.header()?);
        let mut both = Both::<L, R>::default();
        instance.bodies.iter().try_for_each(|body| read_body(&body.blob.bytes()?, &mut both))?;
        let hash = |key: &K, time| self.stretches.hash(self.hasher.hash_one(key), time);
        self.left.restore(both.0, setup, hash);
        self.right.restore(both.1, setup, hash);
        Ok(())
    }

    fn expire(&mut self, out: &mut Output<J::Out>) {
        self.is_expiring = !(self.left.expire(self.watermark, out, |left| J::unmatched(Either::Left(left)))
            && self.right.expire(self.watermark, out, |right| J::unmatched(Either::Right(right))));
        if !self.is_expiring {
            out.advance(self.watermark);
        }
    }

    /// Returns whether the batch is done.
    fn work_through(&mut self, input: &mut Cursor<Either<L, R>>, out: &mut Output<J::Out>) -> bool {
        while let Some(element) = input.next() {
            match element {
                Element::Record(record, time) if time < self.watermark => out.late(record, time, self.watermark),
                Element::Record(record, time) => {
                    let hashes = &self.hashes[input.taken() - 1..];
                    let search = Search { time, hashes, partners: &mut self.partners };
                    match record {
                        Either::Left(left) => search.run(left, &mut self.left, &mut self.right, out, J::pair),
                        Either::Right(right) => search.run(right, &mut self.right, &mut self.left, out, |r, l| J::pair(l, r)),
                    }
                }
                Element::Watermark(watermark) if watermark <= self.watermark => {}
                Element::Watermark(watermark) => {
                    self.watermark = watermark;
                    self.expire(out);
                }
            }
            if out.is_full() {
                return false;
            }
        }
        true
    }
}

/// One record's search for partners.
struct Search<'a> {
    time: Millis,
    /// Its own, and then those of the records after it.
    hashes: &'a [Hashes],
    partners: &'a mut Vec<u32>,
}

impl Search<'_> {
    #[inline(always)]
    fn run<K: Key, T: Data, U: Data, O: Send + 'static>(
        self,
        record: T,
        own: &mut Side<K, T>,
        other: &mut Side<K, U>,
        out: &mut Output<O>,
        pair: impl Fn(T, U) -> O,
    ) {
        let Self { time, hashes, partners } = self;
        if let Some(ahead) = hashes.get(AHEAD) {
            other.records.fetch_head(ahead.earliest);
            other.records.fetch_head(ahead.latest);
            own.records.fetch_head(ahead.own);
            let Hashes { earliest, latest, .. } = hashes[AHEAD / 2];
            other.records.fetch_link(earliest);
            if latest != earliest {
                other.records.fetch_link(latest);
            }
        }
        let (hashes, Side { records, selector, .. }) = (hashes[0], &mut *other);
        let (from, to) = (time.saturating_add(own.reach.0), time.saturating_add(own.reach.1));
        let mut look = |hash| {
            records.visit(hash, |number, link| {
                if (from..=to).contains(&link.time) && selector.key(&link.value) == own.selector.key(&record) {
                    partners.push(number);
                }
            });
        };
        if hashes.latest != hashes.earliest {
            look(hashes.latest);
        }
        look(hashes.earliest);

        let has_matched = !partners.is_empty();
        while let Some((partner, _)) = partners.pop().and_then(|number| other.settle(number)) {
            out.push(pair(record.clone(), partner.value.clone()), time.max(partner.time));
        }
        own.add(hashes.own, time, record, has_matched);
    }
}

impl<K: Key, L: Data, R: Data, J: JoinKind<L, R>> Operator for IntervalJoin<K, L, R, J> {
    type In = Either<L, R>;
    type Out = J::Out;

    fn open(&mut self, out: &mut Output<J::Out>) {
        self.expire(out);
    }

    fn on_batch(&mut self, batch: Batch<Items<Either<L, R>>>, out: &mut Output<J::Out>) -> Result<()> {
        let Self { left, right, hasher, stretches, .. } = self;
        let hash = |(record, time): (&Either<L, R>, &Millis)| {
            let (key_hash, reach) = match record {
                Either::Left(record) => (left.selector.hash(record, hasher), left.reach),
                Either::Right(record) => (right.selector.hash(record, hasher), right.reach),
            };
            let [own, earliest, latest] = [0, reach.0, reach.1].map(|offset| stretches.hash(key_hash, time.saturating_add(offset)));
            Hashes { own, earliest, latest }
        };
        self.hashes.clear();
        self.hashes.extend(batch.records.iter().zip(&batch.times).map(hash));
        let lefts = batch.records.iter().filter(|record| matches!(record, Either::Left(_))).count();
        if left.make_room(lefts, self.watermark) | right.make_room(batch.records.len() - lefts, self.watermark) {
            self.bodies.clear();
        }
        self.input = Some(Cursor::new(batch));
        self.resume(out)
    }

    fn is_paused(&self) -> bool {
        self.input.is_some() || self.is_expiring
    }

    fn resume(&mut self, out: &mut Output<J::Out>) -> Result<()> {
        out.expect_as_much_as_before();
        if self.is_expiring {
            self.expire(out);
        } else if let Some(mut input) = self.input.take() {
            self.input = (!self.work_through(&mut input, out)).then_some(input);
        }
        Ok(())
    }

    fn watermark_due(&self) -> Option<Millis> {
        self.left.timers.iter().chain(&self.right.timers).filter_map(TimerQueue::next_time).min()
    }

    fn snapshot(&mut self) -> Result<Part> {
        let header = Part::of(&self.watermark)?;
        if self.bodies.is_empty() || self.bodies.len() >= MOST_BODIES {
            self.bodies.clear();
            (self.left.stored_until, self.right.stored_until) = (0, 0);
            (self.left.settled, self.right.settled) = Default::default();
        }
        let oldest = (self.left.records.numbers().start, self.right.records.numbers().start);
        while self.bodies.len() > 1 && self.bodies[0].0 <= oldest.0 && self.bodies[0].1 <= oldest.1 {
            self.bodies.pop_front();
        }
        let earlier_bodies = self.bodies.len();
        if !self.left.has_changed() && !self.right.has_changed() {
            return Ok(Part { earlier_bodies, ..header });
        }
        let mut bytes = Vec::new();
        self.left.write_changes(&mut bytes).and_then(|()| self.right.write_changes(&mut bytes))?;
        self.bodies.push_back((self.left.stored_until, self.right.stored_until));
        let check = |bytes: &[u8]| read_body::<L, R>(bytes, &mut Default::default()).map_err(codec::unreadable);
        Ok(Part { body: Some(Blob::Memory(bytes).into()), earlier_bodies, check: Some(check), ..header })
    }

    fn keys(&self) -> usize {
        self.left.records.numbers().len() + self.right.records.numbers().len()
    }
}
