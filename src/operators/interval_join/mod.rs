//! Pairs the records of two streams whose timestamps lie within bounds of each other.

mod search;
mod side;

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;

use self::search::{RUN, Search};
use self::side::{Side, Stored, read_changes};
use super::join_kind::JoinKind;
use super::key::KeySelector;
use super::{Operator, Output, Setup};
use crate::error::Result;
use crate::record::{Batch, Cursor, Data, Either, Element, Items, Key};
use crate::state::codec::{self, Reader};
use crate::state::{Blob, InstanceState, MOST_BODIES, Part, TimerQueue};
use crate::time::{Millis, START_OF_TIME};

type Both<L, R> = (Items<Stored<L>>, Items<Stored<R>>);

fn read_body<L: Data, R: Data>(bytes: &[u8], (lefts, rights): &mut Both<L, R>) -> Result<()> {
    let mut reader = Reader::new(bytes);
    read_changes(&mut reader, lefts).and_then(|()| read_changes(&mut reader, rights))
}

pub struct IntervalJoin<K, L, R, J> {
    left: Side<K, L>,
    right: Side<K, R>,
    watermark: Millis,
    is_expiring: bool,
    input: Option<Cursor<Either<L, R>>>,
    search: Search,
    /// For each body still needed, oldest first, where each side's records ended.
    bodies: VecDeque<(u32, u32)>,
    kind: PhantomData<J>,
}

impl<K: Key, L: Data, R: Data, J: JoinKind<L, R>> IntervalJoin<K, L, R, J> {
    /// The bounds are inclusive, of `right time - left time`.
    pub fn new(
        left: Arc<dyn KeySelector<L, K>>,
        right: Arc<dyn KeySelector<R, K>>,
        (lower, upper): (Millis, Millis),
        setup: &Setup,
    ) -> Result<Self> {
        let mut join = Self {
            left: Side::new(left, (lower, upper), J::OUTER.0),
            right: Side::new(right, (upper.saturating_neg(), lower.saturating_neg()), J::OUTER.1),
            search: Search::new(upper.abs_diff(lower)),
            watermark: START_OF_TIME,
            is_expiring: false,
            input: None,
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
        let hash = |key: &K, time| self.search.hash(key, time);
        self.left.restore(both.0, setup, hash)?;
        self.right.restore(both.1, setup, hash)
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
        while !out.is_full() {
            let (records, times) = input.run();
            let is_left = matches!(records.first(), Some(Either::Left(_)));
            let is_alike = |&(record, &time): &(&Either<L, R>, &Millis)| {
                time >= self.watermark && record.as_ref().left().is_some() == is_left
            };
            match records.iter().zip(times).take(RUN).take_while(is_alike).count() {
                0 => match input.next() {
                    Some(Element::Record(record, time)) => out.late(record, time, self.watermark),
                    Some(Element::Watermark(watermark)) => {
                        self.watermark = self.watermark.max(watermark);
                        self.expire(out);
                    }
                    None => return true,
                },
                count if is_left => {
                    let sides = (&mut self.left, &mut self.right);
                    self.search.run(
                        input,
                        count,
                        sides,
                        (|it| it.as_ref().left(), Either::left),
                        out,
                        J::pair,
                    );
                }
                count => {
                    let sides = (&mut self.right, &mut self.left);
                    self.search.run(
                        input,
                        count,
                        sides,
                        (|it| it.as_ref().right(), Either::right),
                        out,
                        |r, l| J::pair(l, r),
                    );
                }
            }
        }
        false
    }
}

impl<K: Key, L: Data, R: Data, J: JoinKind<L, R>> Operator for IntervalJoin<K, L, R, J> {
    type In = Either<L, R>;
    type Out = J::Out;

    fn open(&mut self, out: &mut Output<J::Out>) {
        self.expire(out);
    }

    fn on_batch(&mut self, batch: Batch<Items<Either<L, R>>>, out: &mut Output<J::Out>) -> Result<()> {
        let Self { left, right, .. } = self;
        let lefts = batch.records.iter().filter(|record| matches!(record, Either::Left(_))).count();
        if left.make_room(lefts, self.watermark)
            | right.make_room(batch.records.len() - lefts, self.watermark)
        {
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
            self.left.forget_stored();
            self.right.forget_stored();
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
        let check =
            |bytes: &[u8]| read_body::<L, R>(bytes, &mut Default::default()).map_err(codec::unreadable);
        Ok(Part { body: Some(Blob::Memory(bytes).into()), earlier_bodies, check: Some(check), ..header })
    }

    fn keys(&self) -> usize {
        self.left.records.numbers().len() + self.right.records.numbers().len()
    }
}
