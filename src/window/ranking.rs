//! Puts the results of each window in order, across keys, and keeps the first few or all.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Window, WindowResult};
use crate::error::Result;
use crate::operators::keyed::{KeyedLogic, ScopeOf, TimeDomain, Timers};
use crate::record::{Data, Items, Key};

pub struct Ranking<K, V, F> {
    pub order: Arc<F>,
    pub keep: usize,
    /// Whether a window can fire more than once, so that a key's new result replaces its old one.
    pub refires: bool,
    pub types: PhantomData<fn(K, V)>,
}

impl<K: Key, V: Data, F: Fn(&WindowResult<K, V>, &WindowResult<K, V>) -> Ordering> Ranking<K, V, F> {
    fn rank(&self, results: &mut Items<WindowResult<K, V>>) {
        results.sort_by(&*self.order);
        results.truncate(self.keep);
    }
}

impl<K: Key, V: Data, F> KeyedLogic for Ranking<K, V, F>
where
    F: Fn(&WindowResult<K, V>, &WindowResult<K, V>) -> Ordering + 'static,
{
    type Key = Window;
    type In = WindowResult<K, V>;
    type Out = WindowResult<K, V>;
    type State = Items<WindowResult<K, V>>;
    type Token = ();

    fn on_record(
        &mut self,
        result: Self::In,
        results: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        if scope.key.last().millis() <= scope.watermark {
            scope.out.late(result, scope.time, scope.watermark);
            return Ok(());
        }
        results.push(result);
        if results.len() == 1 {
            self.set_timers(results, scope.timers);
        } else if !self.refires && results.len() > self.keep.saturating_mul(2).max(64) {
            self.rank(results);
        } else if self.refires && results.len() == results.capacity() {
            keep_latest(results);
            let kept = results.len();
            results.reserve(kept);
        }
        Ok(())
    }

    fn on_timer(
        &mut self,
        _: (TimeDomain, ()),
        results: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        if scope.time != scope.key.last().millis() {
            return Ok(());
        }
        if self.refires {
            keep_latest(results);
        }
        self.rank(results);
        std::mem::take(results).into_iter().for_each(|result| scope.out.push(result, scope.time));
        Ok(())
    }

    fn set_timers(&self, results: &mut Self::State, timers: &mut Timers<()>) {
        if let Some(first) = results.first() {
            timers.set(TimeDomain::Event, first.window().last().millis(), ());
        }
    }

    fn is_empty(&self, results: &Self::State) -> bool {
        results.is_empty()
    }
}

/// A key's later firing replaces its earlier ones.
fn keep_latest<K: Key, V>(results: &mut Vec<WindowResult<K, V>>) {
    let mut seen = foldhash::HashSet::default();
    results.reverse();
    results.retain(|result| seen.insert(result.key.clone()));
    results.reverse();
}
