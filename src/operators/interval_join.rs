//! Pairs the records of two streams whose timestamps lie within bounds of each other.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::keyed::{KeyedLogic, ScopeOf, TimeDomain, Timers};
use crate::error::Result;
use crate::record::{Data, Either, Key};
use crate::state::SortedMap;
use crate::time::Millis;

/// Records by timestamp. The second number tells apart those with the same one.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timeline<V>(pub SortedMap<(Millis, u32), V>);

impl<V> Default for Timeline<V> {
    fn default() -> Self {
        Self(SortedMap::Empty)
    }
}

impl<V> Timeline<V> {
    #[inline(always)]
    pub fn push(&mut self, time: Millis, value: V) {
        let same_time = self.0.last_until((time, u32::MAX)).filter(|((last, _), _)| *last == time);
        self.0.insert((time, same_time.map_or(0, |((_, number), _)| number + 1)), value);
    }

    #[inline]
    pub fn pop_until(&mut self, until: Millis) -> Option<(Millis, V)> {
        self.0.pop_first_if(|(time, _)| time <= until).map(|((time, _), value)| (time, value))
    }

    pub fn times(&self) -> impl Iterator<Item = Millis> {
        self.0.iter().map(|((time, _), _)| time)
    }
}

/// What a kind of join emits.
pub trait JoinKind<L, R>: 'static {
    type Out: Send + 'static;
    const NAME: &str;
    /// Whether each side's unmatched records are emitted.
    const OUTER: (bool, bool);

    fn pair(left: L, right: R) -> Self::Out;
    fn unmatched(record: Either<L, R>) -> Option<Self::Out>;
}

macro_rules! join_kind {
    ($kind:ident, $name:literal, $outer:expr, $out:ty, |$l:ident, $r:ident| $pair:expr, $($one:pat => $alone:expr),*) => {
        pub struct $kind;

        impl<L: Send + 'static, R: Send + 'static> JoinKind<L, R> for $kind {
            type Out = $out;
            const NAME: &str = $name;
            const OUTER: (bool, bool) = $outer;

            #[inline]
            fn pair($l: L, $r: R) -> $out {
                $pair
            }

            fn unmatched(record: Either<L, R>) -> Option<$out> {
                match record {
                    $($one => $alone,)*
                }
            }
        }
    };
}

join_kind!(Inner, "inner", (false, false), (L, R), |l, r| (l, r), _ => None);
join_kind!(LeftOuter, "left outer", (true, false), (L, Option<R>), |l, r| (l, Some(r)),
    Either::Left(l) => Some((l, None)), _ => None);
join_kind!(RightOuter, "right outer", (false, true), (Option<L>, R), |l, r| (Some(l), r),
    Either::Right(r) => Some((None, r)), _ => None);
join_kind!(FullOuter, "full outer", (true, true), (Option<L>, Option<R>), |l, r| (Some(l), Some(r)),
    Either::Left(l) => Some((Some(l), None)), Either::Right(r) => Some((None, Some(r))));

/// Each side's records, and whether each has found a match.
type Sides<L, R> = (Timeline<(L, bool)>, Timeline<(R, bool)>);

pub struct IntervalJoin<K, L, R, J> {
    /// The inclusive bounds of `right time - left time`.
    lower: Millis,
    upper: Millis,
    types: PhantomData<fn(K, L, R, J)>,
}

impl<K, L: Data, R: Data, J: JoinKind<L, R>> IntervalJoin<K, L, R, J> {
    pub fn new(lower: Millis, upper: Millis) -> Self {
        Self { lower, upper, types: PhantomData }
    }

    /// How far past its timestamp the watermark must be for a left and a right record to expire.
    /// A record at the watermark is not late, so its partners are kept one instant longer.
    fn lifetimes(&self) -> (Millis, Millis) {
        (self.upper.max(0).saturating_add(1), self.lower.saturating_neg().max(0).saturating_add(1))
    }

    /// Drops what no record can match any more. Returns whether there was any.
    #[inline]
    fn expire(&self, sides: &mut Sides<L, R>, now: Millis, mut unmatched: impl FnMut(Either<L, R>)) -> bool {
        let until = |lifetime| if now == Millis::MAX { now } else { now.saturating_sub(lifetime) };
        let (left_lifetime, right_lifetime) = self.lifetimes();
        let mut any = false;
        while let Some((_, (left, matched))) = sides.0.pop_until(until(left_lifetime)) {
            any = true;
            if !matched {
                unmatched(Either::Left(left));
            }
        }
        while let Some((_, (right, matched))) = sides.1.pop_until(until(right_lifetime)) {
            any = true;
            if !matched {
                unmatched(Either::Right(right));
            }
        }
        any
    }
}

/// Meets the other side's records in a span of time. Returns whether there were any.
#[inline(always)]
fn meet<V>(
    others: &mut Timeline<(V, bool)>,
    from: Millis,
    to: Millis,
    mut emit: impl FnMut(&V, Millis),
) -> bool {
    let mut any = false;
    others.0.visit((from, 0)..=(to, u32::MAX), |(time, _), (other, matched)| {
        (*matched, any) = (true, true);
        emit(other, time);
    });
    any
}

impl<K: Key, L: Data, R: Data, J: JoinKind<L, R>> KeyedLogic for IntervalJoin<K, L, R, J> {
    type Key = K;
    type In = Either<L, R>;
    type Out = J::Out;
    type State = Sides<L, R>;
    type Token = ();

    #[inline(always)]
    fn on_record(
        &mut self,
        record: Either<L, R>,
        sides: &mut Sides<L, R>,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let time = scope.time;
        if time < scope.watermark {
            scope.out.late(record, time, scope.watermark);
            return Ok(());
        }
        let (lifetime, is_outer, matched) = match record {
            Either::Left(left) => {
                let (from, to) = (time.saturating_add(self.lower), time.saturating_add(self.upper));
                let emit = |right: &R, at: Millis| {
                    scope.out.push(J::pair(left.clone(), right.clone()), time.max(at))
                };
                let matched = meet(&mut sides.1, from, to, emit);
                sides.0.push(time, (left, matched));
                (self.lifetimes().0, J::OUTER.0, matched)
            }
            Either::Right(right) => {
                let (from, to) = (time.saturating_sub(self.upper), time.saturating_sub(self.lower));
                let emit =
                    |left: &L, at: Millis| scope.out.push(J::pair(left.clone(), right.clone()), time.max(at));
                let matched = meet(&mut sides.0, from, to, emit);
                sides.1.push(time, (right, matched));
                (self.lifetimes().1, J::OUTER.1, matched)
            }
        };
        // Only an expiry that emits something needs a timer. The rest is left to sweeps.
        if is_outer && !matched {
            scope.timers.set(TimeDomain::Event, time.saturating_add(lifetime), ());
        }
        Ok(())
    }

    fn on_timer(
        &mut self,
        _: (TimeDomain, ()),
        sides: &mut Sides<L, R>,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let now = scope.time;
        self.expire(sides, now, |record| {
            J::unmatched(record).into_iter().for_each(|row| scope.out.push(row, now))
        });
        Ok(())
    }

    fn set_timers(&self, sides: &mut Sides<L, R>, timers: &mut Timers<()>) {
        let (left_lifetime, right_lifetime) = self.lifetimes();
        let left = sides.0.times().take_while(|_| J::OUTER.0).map(|time| time.saturating_add(left_lifetime));
        let right =
            sides.1.times().take_while(|_| J::OUTER.1).map(|time| time.saturating_add(right_lifetime));
        left.chain(right).for_each(|expiry| timers.set(TimeDomain::Event, expiry, ()));
    }

    #[inline]
    fn is_empty(&self, sides: &Sides<L, R>) -> bool {
        sides.0.0.is_empty() && sides.1.0.is_empty()
    }

    fn sweep_interval(&self) -> Option<Millis> {
        let (left_lifetime, right_lifetime) = self.lifetimes();
        Some(left_lifetime.max(right_lifetime) / 3)
    }

    #[inline]
    fn sweep(&self, sides: &mut Sides<L, R>, watermark: Millis) -> bool {
        self.expire(sides, watermark, drop)
    }
}
