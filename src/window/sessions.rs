//! Sessions of a fixed gap that fire once, on time: the usual kind, with half the state of a pane.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::assigner::session;
use super::{OpenWindows, Window, WindowResult};
use crate::error::{Error, Result};
use crate::operators::aggregate::{Aggregate, add_or_discard};
use crate::operators::keyed::{KeyedLogic, ScopeOf, TimeDomain, Timers};
use crate::record::Key;
use crate::state::SortedMap;
use crate::time::Millis;

#[derive(Clone, Serialize, Deserialize)]
pub struct Open<P> {
    /// By start: the end and the accumulator.
    #[serde(rename = "s")]
    sessions: SortedMap<Millis, (Millis, P)>,
    /// When the key's one timer comes. A session that has grown by then sets it again.
    #[serde(skip)]
    timer: Millis,
}

impl<P> Default for Open<P> {
    fn default() -> Self {
        Self { sessions: SortedMap::Empty, timer: 0 }
    }
}

pub struct Sessions<K, T, A> {
    pub aggregate: Arc<A>,
    pub gap: Millis,
    pub types: PhantomData<fn(K, T)>,
}

impl<K: Key, T: Send + 'static, A: Aggregate<T>> Sessions<K, T, A> {
    /// Handles a record that may start a session before or between others, or join two.
    #[inline(never)]
    fn merge(
        &self,
        record: T,
        new: Window,
        open: &mut Open<A::Accumulator>,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let (mut start, mut end, mut merged) = (new.start.millis(), new.end.millis(), None);
        let was_empty = open.sessions.is_empty();
        while let Some((old_start, _)) = open.sessions.last_until(end).filter(|(_, old)| old.0 >= start)
            && let Some((old_end, mut earlier)) = open.sessions.remove(old_start)
        {
            merged.map_or(Ok(()), |later| self.aggregate.merge(&mut earlier, later)).map_err(Error::user)?;
            (start, end, merged) = (start.min(old_start), end.max(old_end), Some(earlier));
        }
        if merged.is_none() && end - 1 <= scope.watermark {
            scope.out.late(record, scope.time, scope.watermark);
            return Ok(());
        }
        let mut accumulator = merged.unwrap_or_else(|| self.aggregate.create());
        add_or_discard(&*self.aggregate, &mut accumulator, record, scope.spent)?;
        open.sessions.insert(start, (end, accumulator));
        if was_empty || end - 1 < open.timer {
            self.set_timers(open, scope.timers);
        }
        Ok(())
    }
}

impl<K: Key, T: Send + 'static, A: Aggregate<T>> KeyedLogic for Sessions<K, T, A> {
    type Key = K;
    type In = T;
    type Out = WindowResult<K, A::Output>;
    type State = Open<A::Accumulator>;
    type Token = ();

    #[inline(always)]
    fn on_record(&mut self, record: T, open: &mut Self::State, scope: &mut ScopeOf<'_, Self>) -> Result<()> {
        let new = session(scope.time, self.gap)?;
        let (start, end) = (new.start.millis(), new.end.millis());
        let is_first = open.sessions.is_empty();
        match open.sessions.last_mut() {
            Some((first, (last, accumulator), is_only))
                if (start <= *last) & (end >= *first) & (is_only | (start >= *first)) =>
            {
                (*first, *last) = (start.min(*first), end.max(*last));
                add_or_discard(&*self.aggregate, accumulator, record, scope.spent)
            }
            latest
                if latest.as_ref().is_some_and(|latest| start <= latest.1.0)
                    || end - 1 <= scope.watermark =>
            {
                self.merge(record, new, open, scope)
            }
            None if !is_first => self.merge(record, new, open, scope),
            _ => {
                let mut accumulator = self.aggregate.create();
                add_or_discard(&*self.aggregate, &mut accumulator, record, scope.spent)?;
                if is_first {
                    open.timer = end - 1;
                    scope.timers.set(TimeDomain::Event, end - 1, ());
                }
                open.sessions.insert(start, (end, accumulator));
                Ok(())
            }
        }
    }

    #[inline(always)]
    fn on_timer(
        &mut self,
        _: (TimeDomain, ()),
        open: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        if open.timer != scope.time {
            return Ok(());
        }
        if let Some((start, _)) = open.sessions.first().filter(|(_, (end, _))| end - 1 <= scope.time)
            && let Some((end, accumulator)) = open.sessions.remove(start)
        {
            let value = self.aggregate.finish(accumulator).map_err(Error::user)?;
            scope.out.push(Window::between(start, end).result(scope.key.clone(), value), end - 1);
        }
        self.set_timers(open, scope.timers);
        Ok(())
    }

    #[inline(always)]
    fn set_timers(&self, open: &mut Self::State, timers: &mut Timers<()>) {
        if let Some((_, (end, _))) = open.sessions.first() {
            open.timer = end - 1;
            timers.set(TimeDomain::Event, end - 1, ());
        }
    }

    #[inline(always)]
    fn is_empty(&self, open: &Self::State) -> bool {
        open.sessions.is_empty()
    }
}

impl<K: Key, T: Send + 'static, A: Aggregate<T>> OpenWindows for Sessions<K, T, A> {
    fn open_windows(&self, key: &K, open: &mut Self::State) -> Result<Vec<Self::Out>> {
        let so_far = |(start, (end, accumulator)): (Millis, &(Millis, A::Accumulator))| {
            let value = self.aggregate.finish(accumulator.clone()).map_err(Error::user)?;
            Ok(Window::between(start, *end).result(key.clone(), value))
        };
        open.sessions.iter().map(so_far).collect()
    }
}
