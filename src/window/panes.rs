//! The general window logic: one pane per key and window, for any assigner, trigger and contents.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::assigner::{Layout, WindowAssigner, session};
use super::contents::Contents;
use super::trigger::{Action, Trigger, TriggerContext};
use super::{OpenWindows, Window, WindowResult};
use crate::error::{Error, Result};
use crate::operators::keyed::{KeyedLogic, ScopeOf, TimeDomain, Timers};
use crate::record::Key;
use crate::state::SortedMap;
use crate::time::{END_OF_TIME, Millis, Timestamp};

/// A window's start and end, which order the panes of a key.
type Bounds = (Millis, Millis);

fn bounds(window: Window) -> Bounds {
    (window.start.millis(), window.end.millis())
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pane<H, S> {
    #[serde(rename = "h")]
    pub held: Option<H>,
    #[serde(rename = "t")]
    trigger: S,
    /// When its event-time timer comes. A session that grows keeps the early timer, and sets the next
    /// one then, which is far fewer than one per record.
    #[serde(skip)]
    timer: Millis,
}

impl<H, S: Default> Default for Pane<H, S> {
    fn default() -> Self {
        Self { held: None, trigger: S::default(), timer: END_OF_TIME }
    }
}

/// The settings of a window operator.
pub struct Windowing<T, W> {
    pub assigner: Box<dyn WindowAssigner<T>>,
    pub layout: Layout,
    pub trigger: W,
    pub lateness: Millis,
}

pub struct Panes<K, T, W, C> {
    windowing: Arc<Windowing<T, W>>,
    contents: C,
    merges: bool,
    is_tiling: bool,
    /// The windows of the latest record.
    windows: Vec<Window>,
    key: PhantomData<fn(K)>,
}

type PaneOf<T, W, C> = Pane<<C as Contents<T>>::Held, <W as Trigger<T>>::State>;

impl<K: Key, T: Send + 'static, W: Trigger<T>, C: Contents<T>> Panes<K, T, W, C> {
    pub fn new(windowing: Arc<Windowing<T, W>>, contents: C) -> Self {
        let (merges, is_tiling) = (windowing.assigner.merges(), windowing.layout.is_tiling());
        Self { windowing, contents, merges, is_tiling, windows: Vec::new(), key: PhantomData }
    }

    #[inline(always)]
    fn assign(&mut self, record: &T, time: Millis) -> Result<()> {
        let is_known =
            |window: &Window| self.is_tiling && (window.contains(time) || *window == Window::GLOBAL);
        if self.windows.first().is_some_and(is_known) {
            return Ok(());
        }
        self.windows.clear();
        match &self.windowing.layout {
            Layout::Sessions(gap) => self.windows.push(session(time, *gap)?),
            Layout::Custom => self.assign_custom(record, time)?,
            layout => layout.assign(time, &mut self.windows)?,
        }
        Ok(())
    }

    fn assign_custom(&mut self, record: &T, time: Millis) -> Result<()> {
        self.windowing
            .assigner
            .assign(record, Timestamp::from_millis(time), &mut self.windows)
            .map_err(Error::user)?;
        self.windows.iter().find(|window| window.start >= window.end).map_or(
            Ok(()),
            |Window { start, end }| {
                Err(Error::invalid(format_args!("the assigner gave the empty window from {start} to {end}")))
            },
        )
    }

    #[inline]
    fn expiry(&self, window: Window) -> Millis {
        window.last().millis().saturating_add(self.windowing.lateness)
    }

    #[inline]
    fn trigger_timer(&self, domain: TimeDomain, pane: &PaneOf<T, W, C>, window: Window) -> Option<Millis> {
        self.windowing.trigger.next_timer(domain, &pane.trigger, window).map(Timestamp::millis)
    }

    #[inline]
    fn due(&self, pane: &PaneOf<T, W, C>, window: Window) -> Millis {
        self.trigger_timer(TimeDomain::Event, pane, window).unwrap_or(END_OF_TIME).min(self.expiry(window))
    }

    #[inline]
    fn context(window: Window, scope: &ScopeOf<'_, Self>) -> TriggerContext {
        let [time, watermark, now] = [scope.time, scope.watermark, scope.out.now].map(Timestamp::from_millis);
        TriggerContext { window, time, watermark, now }
    }

    #[inline(always)]
    fn act(
        &self,
        action: Action,
        pane: &mut PaneOf<T, W, C>,
        window: Window,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        if matches!(action, Action::Fire | Action::FireAndPurge)
            && let Some(value) = self.contents.fire(&mut pane.held, window, action == Action::Fire)?
        {
            scope.out.push(window.result(scope.key.clone(), value), window.last().millis());
        }
        if matches!(action, Action::Purge | Action::FireAndPurge) {
            pane.held = None;
        }
        Ok(())
    }

    /// Sets the timers that a pane lacks. `clock_timer` is the processing-time timer it already has.
    #[inline(always)]
    fn watch(
        &self,
        pane: &mut PaneOf<T, W, C>,
        window: Window,
        clock_timer: Option<Millis>,
        timers: &mut Timers<Bounds>,
    ) {
        let due = self.due(pane, window);
        if due < pane.timer || pane.timer == END_OF_TIME {
            pane.timer = due;
            timers.set(TimeDomain::Event, due, bounds(window));
        }
        if let Some(time) =
            self.trigger_timer(TimeDomain::Processing, pane, window).filter(|&it| Some(it) != clock_timer)
        {
            timers.set(TimeDomain::Processing, time, bounds(window));
        }
    }

    /// An empty session still draws in the records near it. Any other empty pane is as good as none.
    #[inline]
    fn is_spent(&self, pane: &PaneOf<T, W, C>) -> bool {
        !self.merges && pane.held.is_none() && pane.trigger == W::State::default()
    }

    /// Joins a new window with the sessions it overlaps or touches, and returns the result.
    #[inline(always)]
    fn merge(&self, new: Window, panes: &mut SortedMap<Bounds, PaneOf<T, W, C>>) -> Result<Window> {
        let (start, end) = bounds(new);
        if let Some((last, pane, is_only)) = panes.last_mut()
            && (is_only || start >= last.0)
        {
            // The usual case: the record can touch no session but the latest.
            if start > last.1 || end < last.0 {
                return Ok(new);
            }
            let grown = (start.min(last.0), end.max(last.1));
            if std::mem::replace(last, grown) != grown {
                let part = std::mem::take(&mut pane.trigger);
                self.windowing.trigger.on_merge(&mut pane.trigger, part);
            }
            return Ok(Window::between(grown.0, grown.1));
        }
        if panes.is_empty() { Ok(new) } else { self.merge_several(new, panes) }
    }

    #[inline(never)]
    fn merge_several(&self, new: Window, panes: &mut SortedMap<Bounds, PaneOf<T, W, C>>) -> Result<Window> {
        let (mut start, mut end) = bounds(new);
        let mut merged: Option<PaneOf<T, W, C>> = None;
        while let Some((old, _)) = panes.last_until((end, END_OF_TIME)).filter(|(old, _)| old.1 >= start) {
            if merged.is_none() && old.0 <= start && end <= old.1 {
                return Ok(Window::between(old.0, old.1));
            }
            (start, end) = (start.min(old.0), end.max(old.1));
            let Some(mut part) = panes.remove(old) else { break };
            let whole = merged.get_or_insert_default();
            // Sessions are met latest first, and their records should stay in order of time.
            if let Some(earlier) = &mut part.held
                && let Some(later) = whole.held.take()
            {
                self.contents.merge(earlier, later)?;
            }
            whole.held = part.held.or(whole.held.take());
            whole.timer = whole.timer.min(part.timer);
            self.windowing.trigger.on_merge(&mut whole.trigger, part.trigger);
        }
        if let Some(merged) = merged {
            panes.insert((start, end), merged);
        }
        Ok(Window::between(start, end))
    }

    /// Adds the record to a window, and leaves it in place unless `is_last` allows taking it.
    #[inline(always)]
    fn add(
        &self,
        record: &mut Option<T>,
        is_last: bool,
        window: Window,
        panes: &mut SortedMap<Bounds, PaneOf<T, W, C>>,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let (Some(shared), pane) = (&*record, panes.get_or_default(bounds(window))) else { return Ok(()) };
        let clock_timer = self.trigger_timer(TimeDomain::Processing, pane, window);
        let action =
            self.windowing.trigger.on_record(shared, &mut pane.trigger, &Self::context(window, scope));
        let held = pane.held.get_or_insert_with(|| self.contents.create());
        if !is_last || !C::KEEPS_RECORDS {
            self.contents.add_shared(held, shared, scope.time)?;
        } else if let Some(owned) = record.take() {
            self.contents.add(held, owned, scope.time)?;
        }
        self.act(action, pane, window, scope)?;
        if self.is_spent(pane) {
            panes.delete(bounds(window));
        } else {
            self.watch(pane, window, clock_timer, scope.timers);
        }
        Ok(())
    }
}

impl<K: Key, T: Send + 'static, W: Trigger<T>, C: Contents<T>> KeyedLogic for Panes<K, T, W, C> {
    type Key = K;
    type In = T;
    type Out = WindowResult<K, C::Out>;
    type State = SortedMap<Bounds, PaneOf<T, W, C>>;
    type Token = Bounds;

    #[inline(always)]
    fn on_record(&mut self, record: T, panes: &mut Self::State, scope: &mut ScopeOf<'_, Self>) -> Result<()> {
        self.assign(&record, scope.time)?;
        let (mut record, mut missed) = (Some(record), 0);
        for (index, &assigned) in self.windows.iter().enumerate() {
            let window = if self.merges { self.merge(assigned, panes)? } else { assigned };
            if self.expiry(window) <= scope.watermark {
                missed += 1;
            } else {
                self.add(&mut record, index + 1 == self.windows.len(), window, panes, scope)?;
            }
        }
        if missed < self.windows.len() {
            if missed > 0 {
                scope.out.counters.partly_late.add(1);
            }
            record.into_iter().for_each(|record| scope.spent.discard(record));
        } else if let Some(record) = record
            && (missed > 0 || scope.time.saturating_add(self.windowing.lateness) <= scope.watermark)
        {
            scope.out.late(record, scope.time, scope.watermark);
        }
        Ok(())
    }

    #[inline]
    fn on_timer(
        &mut self,
        (domain, token): (TimeDomain, Bounds),
        panes: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        // A session may have grown since its timer was set.
        let grown =
            || panes.last_until((token.0, END_OF_TIME)).map(|(at, _)| at).filter(|at| at.1 >= token.1);
        let Some(at) = (if self.merges { grown() } else { Some(token) }) else { return Ok(()) };
        let (Some(pane), window, time) = (panes.get_mut(at), Window::between(at.0, at.1), scope.time) else {
            return Ok(());
        };
        let mut clock_timer = self.trigger_timer(TimeDomain::Processing, pane, window);
        match domain {
            TimeDomain::Event if pane.timer == time => pane.timer = END_OF_TIME,
            TimeDomain::Processing if clock_timer == Some(time) => clock_timer = None,
            _ => return Ok(()),
        }
        let expires = domain == TimeDomain::Event && time >= self.expiry(window);
        if self.trigger_timer(domain, pane, window).is_some_and(|due| due <= time) {
            let action =
                self.windowing.trigger.on_timer(domain, &mut pane.trigger, &Self::context(window, scope));
            let is_final = expires && action == Action::Fire;
            self.act(if is_final { Action::FireAndPurge } else { action }, pane, window, scope)?;
            if !expires && self.trigger_timer(domain, pane, window).is_some_and(|due| due <= time) {
                return Err(Error::invalid("the trigger's `on_timer` did not move its timer on"));
            }
        }
        if expires || self.is_spent(pane) {
            scope.out.counters.unfilled.add(self.windowing.trigger.unfired(&pane.trigger));
            panes.delete(at);
        } else {
            self.watch(pane, window, clock_timer, scope.timers);
        }
        Ok(())
    }

    fn set_timers(&self, panes: &mut Self::State, timers: &mut Timers<Bounds>) {
        panes.visit((Millis::MIN, Millis::MIN)..=(END_OF_TIME, END_OF_TIME), |(start, end), pane| {
            pane.timer = END_OF_TIME;
            self.watch(pane, Window::between(start, end), None, timers);
        });
    }

    #[inline]
    fn is_empty(&self, panes: &Self::State) -> bool {
        panes.is_empty()
    }
}

impl<K: Key, T: Send + 'static, W: Trigger<T>, C: Contents<T>> OpenWindows for Panes<K, T, W, C> {
    fn open_windows(&self, key: &K, panes: &mut Self::State) -> Result<Vec<Self::Out>> {
        let so_far = |((start, end), pane): (Bounds, &PaneOf<T, W, C>)| {
            let window = Window::between(start, end);
            Ok(self
                .contents
                .fire(&mut pane.held.clone(), window, false)?
                .map(|value| window.result(key.clone(), value)))
        };
        panes.iter().map(so_far).filter_map(Result::transpose).collect()
    }
}
