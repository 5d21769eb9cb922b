//! Tumbling count windows, which need a number and an accumulator and nothing else of a pane.

use std::marker::PhantomData;
use std::sync::Arc;

use super::{OpenWindows, Window, WindowResult};
use crate::error::{Error, Result};
use crate::operators::aggregate::{Aggregate, add_or_discard};
use crate::operators::keyed::{KeyedLogic, ScopeOf, TimeDomain, Timers};
use crate::record::Key;
use crate::time::END_OF_TIME;

pub struct Counted<K, T, A> {
    pub aggregate: Arc<A>,
    pub size: u64,
    pub emits_partial: bool,
    pub types: PhantomData<fn(K, T)>,
}

impl<K: Key, T: Send + 'static, A: Aggregate<T>> Counted<K, T, A> {
    #[inline(always)]
    fn fire(
        &self,
        (added, accumulator): &mut (u64, Option<A::Accumulator>),
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        *added = 0;
        if let Some(accumulator) = accumulator.take() {
            let value = self.aggregate.finish(accumulator).map_err(Error::user)?;
            scope.out.push(Window::GLOBAL.result(scope.key.clone(), value), END_OF_TIME);
        }
        Ok(())
    }
}

impl<K: Key, T: Send + 'static, A: Aggregate<T>> KeyedLogic for Counted<K, T, A> {
    type Key = K;
    type In = T;
    type Out = WindowResult<K, A::Output>;
    type State = (u64, Option<A::Accumulator>);
    type Token = ();

    #[inline(always)]
    fn on_record(&mut self, record: T, state: &mut Self::State, scope: &mut ScopeOf<'_, Self>) -> Result<()> {
        if scope.watermark == END_OF_TIME {
            scope.out.late(record, scope.time, scope.watermark);
            return Ok(());
        }
        let accumulator = state.1.get_or_insert_with(|| self.aggregate.create());
        add_or_discard(&*self.aggregate, accumulator, record, scope.spent)?;
        state.0 += 1;
        if state.0 < self.size { Ok(()) } else { self.fire(state, scope) }
    }

    fn on_timer(
        &mut self,
        _: (TimeDomain, ()),
        state: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        if !self.emits_partial {
            scope.out.counters.unfilled.add(std::mem::take(state).0);
        }
        self.fire(state, scope)
    }

    fn set_timers(&self, _: &mut Self::State, timers: &mut Timers<()>) {
        timers.set(TimeDomain::Event, END_OF_TIME, ());
    }

    #[inline(always)]
    fn is_empty(&self, state: &Self::State) -> bool {
        state.0 == 0
    }
}

impl<K: Key, T: Send + 'static, A: Aggregate<T>> OpenWindows for Counted<K, T, A> {
    fn open_windows(&self, key: &K, (_, accumulator): &mut Self::State) -> Result<Vec<Self::Out>> {
        let value =
            accumulator.clone().map(|it| self.aggregate.finish(it)).transpose().map_err(Error::user)?;
        Ok(Vec::from_iter(value.map(|value| Window::GLOBAL.result(key.clone(), value))))
    }
}
