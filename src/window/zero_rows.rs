//! Fills in a default result for the windows in which a key has fallen quiet.

use std::marker::PhantomData;
use std::sync::Arc;

use super::assigner::Layout;
use super::{Window, WindowResult};
use crate::error::Result;
use crate::operators::Newest;
use crate::operators::keyed::{KeyedLogic, ScopeOf, TimeDomain, Timers};
use crate::record::Key;
use crate::time::{END_OF_TIME, Millis};

/// The next window that a key has no result for, and how many more zero rows it may get.
type Quiet = Option<(Window, u32)>;

pub struct ZeroRows<K, V> {
    pub layout: Layout,
    pub most_in_a_row: u32,
    /// When the input ends, windows after its newest record are unknown, not empty.
    pub newest: Vec<Arc<Newest>>,
    pub types: PhantomData<fn(K, V)>,
}

impl<K: Key, V: Default + Send + 'static> ZeroRows<K, V> {
    fn fill(&self, quiet: &mut Quiet, is_empty: impl Fn(Window) -> bool, scope: &mut ScopeOf<'_, Self>) {
        while let Some((window, left)) = quiet.take_if(|(window, _)| is_empty(*window)) {
            scope.out.push(window.result(scope.key.clone(), V::default()), window.last().millis());
            *quiet = self.following(window, left.saturating_sub(1));
        }
    }

    fn following(&self, window: Window, left: u32) -> Quiet {
        self.layout.after(window).filter(|_| left > 0).map(|next| (next, left))
    }
}

impl<K: Key, V: Default + Send + 'static> KeyedLogic for ZeroRows<K, V> {
    type Key = K;
    type In = WindowResult<K, V>;
    type Out = WindowResult<K, V>;
    type State = Quiet;
    type Token = ();

    fn on_record(
        &mut self,
        result: Self::In,
        quiet: &mut Quiet,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let window = result.window();
        self.fill(quiet, |next| next < window, scope);
        // A late firing leaves alone the windows that have had their rows.
        if scope.time > scope.watermark && quiet.is_none_or(|(next, _)| next <= window) {
            *quiet = self.following(window, self.most_in_a_row);
            self.set_timers(quiet, scope.timers);
        }
        scope.out.push(result, scope.time);
        Ok(())
    }

    fn on_timer(
        &mut self,
        _: (TimeDomain, ()),
        quiet: &mut Quiet,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let time: Millis = scope.time;
        if quiet.is_some_and(|(next, _)| next.last().millis() == time) {
            quiet.take_if(|(next, _)| {
                scope.watermark == END_OF_TIME && next.start.millis() > Newest::of(&self.newest)
            });
            self.fill(quiet, |next| next.last().millis() == time, scope);
            self.set_timers(quiet, scope.timers);
        }
        Ok(())
    }

    fn set_timers(&self, quiet: &mut Quiet, timers: &mut Timers<()>) {
        if let Some((next, _)) = quiet {
            timers.set(TimeDomain::Event, next.last().millis(), ());
        }
    }

    fn is_empty(&self, quiet: &Quiet) -> bool {
        quiet.is_none()
    }
}
