//! Joins each record with the version of a table row that held at its timestamp.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::join_kind::JoinKind;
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

/// The records that wait for the watermark, and the versions by the time they take effect.
type Row<L, R> = (Timeline<L>, SortedMap<Millis, R>);

pub struct TemporalJoin<K, L, R, J>(pub PhantomData<fn(K, L, R, J)>);

impl<K: Key, L: Data, R: Data, J: JoinKind<L, R>> KeyedLogic for TemporalJoin<K, L, R, J> {
    type Key = K;
    type In = Either<L, R>;
    type Out = J::Out;
    type State = Row<L, R>;
    type Token = ();

    fn on_record(
        &mut self,
        record: Either<L, R>,
        row: &mut Row<L, R>,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        match record {
            // The version it needs may be gone. A late version still serves the records after it.
            Either::Left(_) if scope.time < scope.watermark => {
                scope.out.late(record, scope.time, scope.watermark);
                return Ok(());
            }
            Either::Left(left) => row.0.push(scope.time, left),
            Either::Right(version) => row.1.insert(scope.time, version),
        }
        scope.timers.set(TimeDomain::Event, scope.time, ());
        Ok(())
    }

    fn on_timer(
        &mut self,
        _: (TimeDomain, ()),
        row: &mut Row<L, R>,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let (waiting, versions) = row;
        while let Some((time, left)) = waiting.pop_until(scope.time) {
            let joined = match versions.last_until(time) {
                Some((_, version)) => Some(J::pair(left, version.clone())),
                None => J::unmatched(Either::Left(left)),
            };
            joined.into_iter().for_each(|joined| scope.out.push(joined, time));
        }
        if let Some((current, _)) = versions.last_until(scope.time) {
            while versions.pop_first_if(|since| since < current).is_some() {}
        }
        Ok(())
    }

    fn set_timers(&self, (waiting, versions): &mut Row<L, R>, timers: &mut Timers<()>) {
        let replacements = versions.iter().skip(1).map(|(since, _)| since);
        waiting.times().chain(replacements).for_each(|time| timers.set(TimeDomain::Event, time, ()));
    }

    fn is_empty(&self, (waiting, versions): &Row<L, R>) -> bool {
        waiting.0.is_empty() && versions.is_empty()
    }
}
