//! Tumbling and sliding windows of a commutative aggregate.
//!
//! A record goes into one slice, the span between two window boundaries, however many windows hold
//! it. A window's result merges its slices, and two stacks of partial results make that a constant
//! amount of work per window.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::grid::Grid;
use super::{OpenWindows, WindowResult};
use crate::error::{Error, Result};
use crate::operators::aggregate::{Aggregate, absorb};
use crate::operators::keyed::{KeyedLogic, ScopeOf, TimeDomain, Timers};
use crate::record::{Items, Key};
use crate::state::SortedMap;
use crate::time::Millis;

/// What crosses the shuffle.
#[derive(Clone, Serialize, Deserialize)]
pub enum Piece<P, T> {
    /// Records of one slice, all ahead of the watermark.
    Partial(P),
    /// A record that may be late.
    Record(T),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sliced<P> {
    /// By start.
    #[serde(rename = "s")]
    pub slices: SortedMap<Millis, P>,
    /// The start of the next window to fire.
    #[serde(rename = "n")]
    pub next: Option<Millis>,
    #[serde(skip, default = "Option::default")]
    stacks: Option<Box<Stacks<P>>>,
}

impl<P> Default for Sliced<P> {
    fn default() -> Self {
        Self { slices: SortedMap::Empty, next: None, stacks: None }
    }
}

#[derive(Clone)]
struct Stacks<P> {
    /// For each slice before `split`, latest first: it merged with the later ones before `split`.
    older: Items<(Millis, P)>,
    split: Millis,
    /// The slices from `split` up to `until`, merged.
    newer: Option<P>,
    until: Millis,
}

pub struct Slices<K, T, A> {
    aggregate: Arc<A>,
    grid: Grid,
    lateness: Millis,
    types: PhantomData<fn(K, T)>,
}

impl<K: Key, T: Send + 'static, A: Aggregate<T>> Slices<K, T, A> {
    pub fn new(aggregate: Arc<A>, grid: Grid, lateness: Millis) -> Self {
        Self { aggregate, grid, lateness, types: PhantomData }
    }

    #[inline]
    fn last(&self, start: Millis) -> Millis {
        start + self.grid.size - 1
    }

    #[inline]
    fn expiry(&self, start: Millis) -> Millis {
        self.last(start).saturating_add(self.lateness)
    }

    /// The start of the first window after the one at `start` that holds anything.
    #[inline]
    fn start_after(&self, start: Millis, state: &Sliced<A::Accumulator>) -> Option<Millis> {
        let following = start + self.grid.slide;
        let slice = state.slices.first_from(following)?;
        Some(if slice <= self.last(following) { following } else { self.grid.first_start(slice) })
    }

    fn merge_span(
        &self,
        slices: &mut SortedMap<Millis, A::Accumulator>,
        from: Millis,
        until: Millis,
        into: &mut Option<A::Accumulator>,
    ) -> Result<()> {
        slices.try_visit(from..=until - 1, |_, slice| absorb(&*self.aggregate, into, slice.clone()))
    }

    /// The accumulator of the window at `start`, for windows taken in rising order.
    fn next_total(
        &self,
        state: &mut Sliced<A::Accumulator>,
        start: Millis,
    ) -> Result<Option<A::Accumulator>> {
        let end = start + self.grid.size;
        if self.grid.slide >= self.grid.size {
            return Ok(if self.lateness == 0 {
                state.slices.remove(start)
            } else {
                state.slices.get_mut(start).cloned()
            });
        }
        let fresh = || Stacks { older: Items::default(), split: start, newer: None, until: start };
        let stacks = state.stacks.get_or_insert_with(|| Box::new(fresh()));
        if start >= stacks.split {
            stacks.older.clear();
            state.slices.visit(start..=end - 1, |at, slice| stacks.older.push((at, slice.clone())));
            stacks.older.reverse();
            for index in 1..stacks.older.len() {
                let later = stacks.older[index - 1].1.clone();
                self.aggregate.merge(&mut stacks.older[index].1, later).map_err(Error::user)?;
            }
            (stacks.split, stacks.newer) = (end, None);
        } else {
            while stacks.older.pop_if(|(at, _)| *at < start).is_some() {}
            self.merge_span(&mut state.slices, stacks.until, end, &mut stacks.newer)?;
        }
        stacks.until = end;
        let mut total = stacks.newer.clone();
        stacks
            .older
            .last()
            .map_or(Ok(()), |(_, older)| absorb(&*self.aggregate, &mut total, older.clone()))?;
        Ok(total)
    }

    #[inline]
    fn emit(
        &self,
        start: Millis,
        total: Option<A::Accumulator>,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        if let Some(total) = total {
            let value = self.aggregate.finish(total).map_err(Error::user)?;
            scope.out.push(self.grid.window(start).result(scope.key.clone(), value), self.last(start));
        }
        Ok(())
    }

    /// Fires again the windows from `newest` down to `oldest` that have fired and not expired.
    /// Returns the start of the first one still to fire.
    #[cold]
    fn catch_up(
        &self,
        state: &mut Sliced<A::Accumulator>,
        oldest: Millis,
        newest: Millis,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<Option<Millis>> {
        state.stacks = None;
        if self.expiry(oldest) <= scope.watermark {
            scope.out.counters.partly_late.add(1);
        }
        let pending =
            (self.last(newest) > scope.watermark).then(|| self.grid.first_start(scope.watermark + 1));
        let mut start = pending.map_or(newest, |pending| pending - self.grid.slide);
        while start >= oldest && self.expiry(start) > scope.watermark {
            let mut total = None;
            self.merge_span(&mut state.slices, start, start + self.grid.size, &mut total)?;
            self.emit(start, total, scope)?;
            start -= self.grid.slide;
        }
        Ok(pending)
    }
}

impl<K: Key, T: Send + 'static, A: Aggregate<T>> KeyedLogic for Slices<K, T, A> {
    type Key = K;
    type In = (K, Piece<A::Accumulator, T>);
    type Out = WindowResult<K, A::Output>;
    type State = Sliced<A::Accumulator>;
    type Token = ();

    #[inline]
    fn on_record(
        &mut self,
        (_, piece): Self::In,
        state: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let (grid, time) = (self.grid, scope.time);
        grid.check(time)?;
        let newest = grid.last_start(time);
        let oldest = if grid.size == grid.slide { newest } else { grid.first_start(time) };
        if oldest > newest || self.expiry(newest) <= scope.watermark {
            if let Piece::Record(record) = piece
                && time.saturating_add(self.lateness) <= scope.watermark
            {
                scope.out.late(record, time, scope.watermark);
            }
            return Ok(());
        }

        let slice = newest.max(oldest - grid.slide + grid.size);
        let existing = state.slices.get_mut(slice);
        let is_new = existing.is_none();
        match (existing, piece) {
            (Some(total), Piece::Partial(partial)) => {
                self.aggregate.merge(total, partial).map_err(Error::user)?
            }
            (Some(total), Piece::Record(record)) => {
                self.aggregate.add_owned(total, record).map_err(Error::user)?
            }
            (None, Piece::Partial(partial)) => state.slices.insert(slice, partial),
            (None, Piece::Record(record)) => {
                let mut total = self.aggregate.create();
                self.aggregate.add_owned(&mut total, record).map_err(Error::user)?;
                state.slices.insert(slice, total);
            }
        }

        let is_on_time = self.last(oldest) > scope.watermark;
        match if is_on_time { Some(oldest) } else { self.catch_up(state, oldest, newest, scope)? } {
            Some(pending) if state.next.is_none_or(|next| pending < next) => {
                state.next = Some(pending);
                scope.timers.set(TimeDomain::Event, self.last(pending), ());
            }
            None if is_new => scope.timers.set(TimeDomain::Event, self.expiry(newest), ()),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn on_timer(
        &mut self,
        _: (TimeDomain, ()),
        state: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let (grid, time) = (self.grid, scope.time);
        let fired = state.next.take_if(|start| self.last(*start) == time);
        if let Some(start) = fired {
            let total = self.next_total(state, start)?;
            self.emit(start, total, scope)?;
        }
        while state.slices.pop_first_if(|slice| self.expiry(grid.last_start(slice)) <= time).is_some() {}
        if let Some(start) = fired {
            state.next = self.start_after(start, state);
            self.set_timers(state, scope.timers);
        }
        Ok(())
    }

    /// One timer for the next firing or, with none to come, for the expiry of the last slice.
    #[inline]
    fn set_timers(&self, state: &mut Self::State, timers: &mut Timers<()>) {
        let last_expiry = || Some(self.expiry(self.grid.last_start(state.slices.last_until(Millis::MAX)?.0)));
        if let Some(time) = state.next.map(|start| self.last(start)).or_else(last_expiry) {
            timers.set(TimeDomain::Event, time, ());
        }
    }

    #[inline]
    fn is_empty(&self, state: &Self::State) -> bool {
        state.slices.is_empty()
    }
}

impl<K: Key, T: Send + 'static, A: Aggregate<T>> OpenWindows for Slices<K, T, A> {
    fn open_windows(&self, key: &K, state: &mut Self::State) -> Result<Vec<Self::Out>> {
        let (mut results, mut next) = (Vec::new(), state.next);
        while let Some(start) = next {
            let mut total = None;
            self.merge_span(&mut state.slices, start, start + self.grid.size, &mut total)?;
            let value = total.map(|total| self.aggregate.finish(total)).transpose().map_err(Error::user)?;
            results.extend(value.map(|value| self.grid.window(start).result(key.clone(), value)));
            next = self.start_after(start, state);
        }
        Ok(results)
    }
}
