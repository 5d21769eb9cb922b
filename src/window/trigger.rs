//! When a window emits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Window;
use crate::config::require;
use crate::error::Result;
use crate::operators::keyed::TimeDomain;
use crate::record::Data;
use crate::time::{Millis, Timestamp, describe, whole_millis};

/// What a trigger wants done with its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Nothing.
    Continue,
    /// Emit the result and keep the contents. An empty window emits nothing.
    Fire,
    /// Emit the result and empty the window.
    FireAndPurge,
    /// Empty the window without a result.
    Purge,
}

impl Action {
    fn fire_if(condition: bool) -> Self {
        if condition { Self::Fire } else { Self::Continue }
    }
}

/// What a trigger can see.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TriggerContext {
    /// The window.
    pub window: Window,
    /// The timestamp of the record, or the time of the timer.
    pub time: Timestamp,
    /// How far event time has advanced.
    pub watermark: Timestamp,
    /// Processing time.
    pub now: Timestamp,
}

/// What the engine may assume about a built-in trigger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriggerKind {
    /// Fires at the end of the window, and for each record after that.
    OnTime,
    /// Cannot tell whether watermarks come one by one.
    Coarse,
    Custom,
}

/// Decides when a window emits.
///
/// A trigger does not set and delete timers. It keeps what it needs in its state, and says which
/// timer follows from that, so timers survive a restart and never leak.
pub trait Trigger<T>: Send + Sync + 'static {
    /// What is kept for each window.
    type State: Data + Default + PartialEq;

    #[doc(hidden)]
    const KIND: TriggerKind = TriggerKind::Custom;

    /// Called for each record that goes into the window.
    fn on_record(&self, record: &T, state: &mut Self::State, context: &TriggerContext) -> Action;

    /// When to call `on_timer` next in this domain. A window that has expired gets no more calls.
    fn next_timer(&self, _domain: TimeDomain, _state: &Self::State, _window: Window) -> Option<Timestamp> {
        None
    }

    /// Called when that timer comes. It must change the state so that the timer moves on or goes away.
    fn on_timer(&self, _domain: TimeDomain, _state: &mut Self::State, _context: &TriggerContext) -> Action {
        Action::Continue
    }

    /// When sessions merge or grow, the new window starts from the default state, and this is called
    /// with the state of each part.
    fn on_merge(&self, merged: &mut Self::State, part: Self::State);

    /// How many records have been added and not emitted. They are reported if the window expires so.
    fn unfired(&self, _state: &Self::State) -> u64 {
        0
    }

    /// Stored with the state: a snapshot written under another description is refused.
    fn describe(&self) -> String {
        "a custom trigger".into()
    }

    /// Whether it makes no sense on a stream without timestamps.
    fn needs_timestamps(&self) -> bool {
        false
    }

    /// If all it does is empty its window every so many records: how many, and whether it emits the rest.
    #[doc(hidden)]
    fn as_count(&self, _is_purging: bool) -> Option<(u64, bool)> {
        None
    }

    #[doc(hidden)]
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// Fires when the watermark reaches the window's last instant, and at once for each record after that.
///
/// It is the default for time windows. Given to a global window, it fires when the input ends.
#[derive(Clone, Copy, Debug)]
pub struct OnTime;

impl<T> Trigger<T> for OnTime {
    /// Whether the firing is still to come.
    type State = bool;
    const KIND: TriggerKind = TriggerKind::OnTime;

    #[inline]
    fn on_record(&self, _: &T, is_pending: &mut bool, context: &TriggerContext) -> Action {
        *is_pending = context.window.last() > context.watermark;
        Action::fire_if(!*is_pending)
    }

    #[inline]
    fn next_timer(&self, domain: TimeDomain, is_pending: &bool, window: Window) -> Option<Timestamp> {
        (domain == TimeDomain::Event && *is_pending).then(|| window.last())
    }

    #[inline]
    fn on_timer(&self, _: TimeDomain, is_pending: &mut bool, _: &TriggerContext) -> Action {
        Action::fire_if(std::mem::take(is_pending))
    }

    #[inline]
    fn on_merge(&self, _: &mut bool, _: bool) {}

    fn describe(&self) -> String {
        "firing on time".into()
    }
}

/// The default of a global window: it only counts what it never emits.
pub struct Never;

impl<T> Trigger<T> for Never {
    type State = u64;
    const KIND: TriggerKind = TriggerKind::Coarse;

    fn on_record(&self, _: &T, count: &mut u64, _: &TriggerContext) -> Action {
        *count += 1;
        Action::Purge
    }

    fn on_merge(&self, _: &mut u64, _: u64) {}

    fn unfired(&self, count: &u64) -> u64 {
        *count
    }

    fn describe(&self) -> String {
        "never firing".into()
    }
}

/// Fires whenever a number of records have been added, and not at the end of the window.
#[derive(Clone, Copy, Debug)]
pub struct EveryCount {
    count: u64,
    emits_partial: bool,
}

impl EveryCount {
    /// Fires for every `count` records.
    pub fn of(count: u64) -> Self {
        Self { count, emits_partial: false }
    }

    /// Also fires at the end of the window, or of the input, for records that are left over.
    pub fn emit_partial(self) -> Self {
        Self { emits_partial: true, ..self }
    }
}

impl<T> Trigger<T> for EveryCount {
    /// The records since the last firing.
    type State = u64;
    const KIND: TriggerKind = TriggerKind::Coarse;

    #[inline]
    fn on_record(&self, _: &T, added: &mut u64, _: &TriggerContext) -> Action {
        *added = if *added + 1 >= self.count { 0 } else { *added + 1 };
        Action::fire_if(*added == 0)
    }

    #[inline]
    fn next_timer(&self, domain: TimeDomain, added: &u64, window: Window) -> Option<Timestamp> {
        (domain == TimeDomain::Event && self.emits_partial && *added > 0).then(|| window.last())
    }

    fn on_timer(&self, _: TimeDomain, added: &mut u64, _: &TriggerContext) -> Action {
        *added = 0;
        Action::Fire
    }

    fn on_merge(&self, merged: &mut u64, part: u64) {
        *merged += part;
    }

    fn unfired(&self, added: &u64) -> u64 {
        *added
    }

    fn describe(&self) -> String {
        format!("firing every {} records", self.count)
    }

    fn as_count(&self, is_purging: bool) -> Option<(u64, bool)> {
        is_purging.then_some((self.count, self.emits_partial))
    }

    fn check(&self) -> Result<()> {
        require(self.count > 0, "the number of records must be more than zero")
    }
}

/// Fires as [`OnTime`] does, and early at every multiple of an interval.
#[derive(Clone, Copy, Debug)]
pub struct Continuous {
    interval: Duration,
    domain: TimeDomain,
}

impl Continuous {
    /// Early results at intervals of event time.
    pub fn event_time(interval: Duration) -> Self {
        Self { interval, domain: TimeDomain::Event }
    }

    /// Early results at intervals of the clock.
    pub fn processing_time(interval: Duration) -> Self {
        Self { interval, domain: TimeDomain::Processing }
    }

    /// The tick after `time`. Flink rounds towards zero here, also for negative times.
    fn tick_after(&self, time: Timestamp, context: &TriggerContext) -> Timestamp {
        let interval = (self.interval.as_millis() as Millis).max(1);
        let tick =
            Timestamp::from_millis((time.millis() - time.millis() % interval).saturating_add(interval));
        if self.domain == TimeDomain::Event { tick.min(context.window.last()) } else { tick }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ticking {
    /// Stays after the last tick has fired, because a merge revives it.
    tick: Option<Timestamp>,
    tick_is_pending: bool,
    end_is_pending: bool,
}

impl<T> Trigger<T> for Continuous {
    type State = Ticking;

    fn on_record(&self, record: &T, state: &mut Ticking, context: &TriggerContext) -> Action {
        let action = OnTime.on_record(record, &mut state.end_is_pending, context);
        if state.end_is_pending && state.tick.is_none() {
            let from = if self.domain == TimeDomain::Event { context.time } else { context.now };
            (state.tick, state.tick_is_pending) = (Some(self.tick_after(from, context)), true);
        }
        action
    }

    fn next_timer(&self, domain: TimeDomain, state: &Ticking, window: Window) -> Option<Timestamp> {
        let tick = state.tick.filter(|_| state.tick_is_pending && domain == self.domain);
        tick.into_iter().chain(Trigger::<T>::next_timer(&OnTime, domain, &state.end_is_pending, window)).min()
    }

    fn on_timer(&self, domain: TimeDomain, state: &mut Ticking, context: &TriggerContext) -> Action {
        if domain == TimeDomain::Processing {
            state.tick = Some(self.tick_after(context.now.max(context.time), context));
        } else if context.time == context.window.last() {
            (state.tick_is_pending, state.end_is_pending) = (false, false);
        } else if context.window == Window::GLOBAL && context.watermark == Timestamp::MAX {
            // Its ticks would never end. The firing at the end of time stands for them all.
            state.tick_is_pending = false;
            return Action::Continue;
        } else {
            // Unlike the first tick, this one follows a multiple of the interval or a merged window's end.
            state.tick = Some((context.time + self.interval).min(context.window.last()));
        }
        Action::Fire
    }

    fn on_merge(&self, merged: &mut Ticking, part: Ticking) {
        merged.tick = merged.tick.into_iter().chain(part.tick).min();
        merged.tick_is_pending = merged.tick.is_some();
    }

    fn describe(&self) -> String {
        format!("firing every {} of {:?} time", describe(self.interval.as_millis() as Millis), self.domain)
    }

    fn needs_timestamps(&self) -> bool {
        self.domain == TimeDomain::Event
    }

    fn check(&self) -> Result<()> {
        require(
            whole_millis(self.interval, "the trigger's interval")? > 0,
            "the trigger's interval must be more than zero",
        )
    }
}

/// Makes another trigger empty the window each time it fires.
#[derive(Clone, Copy, Debug)]
pub struct Purging<W>(pub W);

fn purging(action: Action) -> Action {
    if action == Action::Fire { Action::FireAndPurge } else { action }
}

impl<T, W: Trigger<T>> Trigger<T> for Purging<W> {
    type State = W::State;
    const KIND: TriggerKind =
        if matches!(W::KIND, TriggerKind::Custom) { TriggerKind::Custom } else { TriggerKind::Coarse };

    #[inline]
    fn on_record(&self, record: &T, state: &mut W::State, context: &TriggerContext) -> Action {
        purging(self.0.on_record(record, state, context))
    }

    #[inline]
    fn next_timer(&self, domain: TimeDomain, state: &W::State, window: Window) -> Option<Timestamp> {
        self.0.next_timer(domain, state, window)
    }

    fn on_timer(&self, domain: TimeDomain, state: &mut W::State, context: &TriggerContext) -> Action {
        purging(self.0.on_timer(domain, state, context))
    }

    fn on_merge(&self, merged: &mut W::State, part: W::State) {
        self.0.on_merge(merged, part);
    }

    fn unfired(&self, state: &W::State) -> u64 {
        self.0.unfired(state)
    }

    fn describe(&self) -> String {
        format!("{} and purging", self.0.describe())
    }

    fn needs_timestamps(&self) -> bool {
        self.0.needs_timestamps()
    }

    fn as_count(&self, _: bool) -> Option<(u64, bool)> {
        self.0.as_count(true)
    }

    fn check(&self) -> Result<()> {
        self.0.check()
    }
}
