//! The one operator behind everything keyed: windows, joins, rolling aggregates and process functions.
//!
//! It owns the key table, the timers, snapshots and rescaling. A [`KeyedLogic`] says only what happens
//! to the state of one key.

use std::mem;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::key::KeySelector;
use super::{Operator, Output, Setup};
use crate::error::Result;
use crate::record::{Batch, Cursor, Data, Element, Items, Key, Spent};
use crate::state::{AHEAD, Journal, KeyTable, Part, Slot, Timer, TimerQueue, codec};
use crate::time::{END_OF_TIME, Millis, START_OF_TIME};

/// How many timers fire before the operator lets others on its thread run.
const TIMERS_PER_STEP: usize = 8192;
const FEW_EMPTY_KEYS: usize = 8192;

/// The kind of time that a timer follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TimeDomain {
    /// The watermark.
    Event,
    /// The clock.
    Processing,
}

pub trait KeyedLogic: Sized + 'static {
    type Key: Key;
    type In: Send + 'static;
    type Out: Send + 'static;
    type State: Data + Default;
    /// Tells a key's timers apart.
    type Token: Copy + Default;

    fn on_record(
        &mut self,
        record: Self::In,
        state: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()>;

    /// Timers cannot be deleted, so this is also called for those that no longer stand.
    fn on_timer(
        &mut self,
        _timer: (TimeDomain, Self::Token),
        _state: &mut Self::State,
        _scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        Ok(())
    }

    /// Sets every timer that the state needs. Timers are not stored: they follow from the state.
    fn set_timers(&self, _state: &mut Self::State, _timers: &mut Timers<Self::Token>) {}

    /// Whether the key can be forgotten.
    fn is_empty(&self, state: &Self::State) -> bool;

    fn on_broadcast(&mut self, _record: Self::In) -> Result<()> {
        Ok(())
    }

    /// Encodes the state that belongs to no key.
    fn save_shared(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn load_shared(&mut self, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Sets timers for the key at hand.
pub struct Timers<T> {
    event: TimerQueue<T>,
    processing: TimerQueue<T>,
    slot: Slot,
    is_ending: bool,
}

impl<T: Copy> Timers<T> {
    #[inline(always)]
    pub fn set(&mut self, domain: TimeDomain, time: Millis, token: T) {
        let timer = Timer { time, slot: self.slot, token };
        match domain {
            // Those at the end of time are gathered from the state if it ever comes.
            TimeDomain::Event if time < END_OF_TIME || self.is_ending => self.event.push(timer),
            TimeDomain::Processing if !self.is_ending => self.processing.push(timer),
            _ => {}
        }
    }

    pub fn len(&self) -> usize {
        self.event.len() + self.processing.len()
    }
}

/// What a logic can see and do while it handles a record or a timer.
pub struct Scope<'a, K, T, I, O> {
    pub key: &'a K,
    /// The timestamp of the record, or the time of the timer.
    pub time: Millis,
    pub watermark: Millis,
    pub timers: &'a mut Timers<T>,
    pub out: &'a mut Output<O>,
    pub spent: &'a mut Spent<I>,
}

pub type ScopeOf<'a, L> = Scope<
    'a,
    <L as KeyedLogic>::Key,
    <L as KeyedLogic>::Token,
    <L as KeyedLogic>::In,
    <L as KeyedLogic>::Out,
>;

#[derive(Clone, Serialize, Deserialize)]
struct Header {
    watermark: Millis,
    #[serde(with = "serde_bytes")]
    shared: Vec<u8>,
}

/// The watermark that the operator which wrote `setup.saved` had reached.
pub fn restored_watermark(setup: &Setup) -> Result<Millis> {
    let mut headers = setup.saved.iter().map(|instance| instance.header::<Header>());
    headers.try_fold(START_OF_TIME, |furthest, header| Ok(furthest.max(header?.watermark)))
}

/// Timers that are due and have not all fired yet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Firing {
    Nothing,
    Event,
    Processing(Millis),
}

pub struct Keyed<L: KeyedLogic> {
    logic: L,
    selector: Arc<dyn KeySelector<L::In, L::Key>>,
    table: KeyTable<L::Key, L::State>,
    journal: Journal<L::Key>,
    timers: Timers<L::Token>,
    watermark: Millis,
    input: Option<Cursor<L::In>>,
    /// The slot of each record of `input`.
    slots: Vec<Slot>,
    firing: Firing,
    /// How many keys have state. The others leave the table between batches, so that `slots` stays valid.
    live_keys: usize,
    timers_after_reset: usize,
    spent: Spent<L::In>,
}

impl<L: KeyedLogic> Keyed<L> {
    pub fn new(mut logic: L, selector: Arc<dyn KeySelector<L::In, L::Key>>, setup: &Setup) -> Result<Self> {
        if let Some(instance) = setup.saved.get(setup.shard.index).or(setup.saved.first()) {
            logic.load_shared(&instance.header::<Header>()?.shared)?;
        }
        let (event, processing) = Default::default();
        let mut keyed = Self {
            logic,
            selector,
            table: Journal::restore(&setup.saved, &setup.shard)?,
            journal: Journal::default(),
            timers: Timers { event, processing, slot: 0, is_ending: false },
            watermark: restored_watermark(setup)?,
            input: None,
            slots: Vec::new(),
            firing: Firing::Nothing,
            live_keys: 0,
            timers_after_reset: 0,
            spent: Spent::default(),
        };
        keyed.timers.is_ending = keyed.watermark == END_OF_TIME;
        keyed.forget_empty_keys();
        keyed.reset_timers();
        Ok(keyed)
    }

    /// Shows one key's state. It may be called while the operator is paused, so it changes nothing.
    pub fn look_up<V>(
        &mut self,
        key: &L::Key,
        view: impl Fn(&L, &L::Key, &mut L::State) -> Result<V>,
    ) -> Result<V> {
        match self.table.find(key).and_then(|slot| self.table.get_mut(slot)) {
            Some((_, state)) => view(&self.logic, key, state),
            None => view(&self.logic, key, &mut L::State::default()),
        }
    }

    fn reset_timers(&mut self) {
        self.timers.event = TimerQueue::default();
        if !self.timers.is_ending {
            self.timers.processing = TimerQueue::default();
        }
        for slot in 0..self.table.slots() {
            if let Some((_, state)) = self.table.get_mut(slot) {
                self.timers.slot = slot;
                self.logic.set_timers(state, &mut self.timers);
            }
        }
        self.timers_after_reset = self.timers.len();
    }

    #[inline(always)]
    fn with_key(
        &mut self,
        slot: Slot,
        time: Millis,
        out: &mut Output<L::Out>,
        call: impl FnOnce(&mut L, &mut L::State, &mut ScopeOf<'_, L>) -> Result<()>,
    ) -> Result<()> {
        let Some((key, state)) = self.table.get_mut(slot) else { return Ok(()) };
        self.timers.slot = slot;
        self.live_keys += usize::from(self.logic.is_empty(state));
        call(
            &mut self.logic,
            state,
            &mut Scope {
                key,
                time,
                watermark: self.watermark,
                timers: &mut self.timers,
                out,
                spent: &mut self.spent,
            },
        )?;
        self.journal.changed(slot);
        self.live_keys -= usize::from(self.logic.is_empty(state));
        Ok(())
    }

    /// Fires what is due, until that is done or it is time to pause.
    fn fire(&mut self, out: &mut Output<L::Out>) -> Result<()> {
        for _ in 0..TIMERS_PER_STEP {
            let (domain, queue, now) = match self.firing {
                Firing::Nothing => break,
                Firing::Event => (TimeDomain::Event, &mut self.timers.event, self.watermark),
                Firing::Processing(now) => (TimeDomain::Processing, &mut self.timers.processing, now),
            };
            let Some(timer) = queue.pop_due(now) else {
                self.finish_firing(out);
                continue;
            };
            self.table.fetch(queue.upcoming(AHEAD).unwrap_or(timer.slot));
            self.with_key(timer.slot, timer.time, out, |logic, state, scope| {
                logic.on_timer((domain, timer.token), state, scope)
            })?;
            if out.is_full() {
                // Lets an operator that waits for the watermark keep up with a long burst.
                if domain == TimeDomain::Event && !out.needs_every_mark() {
                    out.advance(timer.time.saturating_sub(1));
                }
                break;
            }
        }
        Ok(())
    }

    /// When the input ends, the timers at the end of time fire next, and then those on the clock, once.
    fn finish_firing(&mut self, out: &mut Output<L::Out>) {
        self.firing = match (self.firing, self.watermark) {
            (Firing::Event, END_OF_TIME) if !mem::replace(&mut self.timers.is_ending, true) => {
                self.reset_timers();
                Firing::Event
            }
            (Firing::Event, END_OF_TIME) => Firing::Processing(END_OF_TIME),
            _ => {
                out.advance(self.watermark);
                Firing::Nothing
            }
        };
    }

    fn work_through(&mut self, input: &mut Cursor<L::In>, out: &mut Output<L::Out>) -> Result<bool> {
        while let Some(element) = input.next() {
            match element {
                Element::Record(record, time) => match self.slots.get(input.taken() - 1) {
                    Some(&slot) => {
                        if size_of::<L::State>() > 16 {
                            self.table
                                .fetch(self.slots.get(input.taken() + AHEAD / 4).copied().unwrap_or(slot));
                        }
                        self.with_key(slot, time, out, |logic, state, scope| {
                            logic.on_record(record, state, scope)
                        })?;
                        if out.is_full() {
                            return Ok(false);
                        }
                    }
                    None => self.logic.on_broadcast(record)?,
                },
                Element::Watermark(watermark) if watermark <= self.watermark => {}
                Element::Watermark(watermark) => {
                    self.watermark = watermark;
                    if !self.timers.event.may_be_due(watermark) {
                        out.advance(watermark);
                        continue;
                    }
                    self.firing = Firing::Event;
                    self.fire(out)?;
                    if self.firing != Firing::Nothing {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    fn empty_keys(&self) -> usize {
        self.table.len() - self.live_keys
    }

    fn forget_empty_keys(&mut self) {
        for slot in 0..self.table.slots() {
            if self.table.get(slot).is_some_and(|(_, state)| self.logic.is_empty(state))
                && let Some((key, _)) = self.table.remove(slot)
            {
                self.journal.removed(slot, key);
            }
        }
        self.live_keys = self.table.len();
    }

    fn tidy(&mut self) {
        self.spent.send_home();
        // Many keys come back soon, so they are left until there are enough to be worth the memory.
        if self.empty_keys() > FEW_EMPTY_KEYS.max(self.table.slots() as usize / 3) {
            self.forget_empty_keys();
        }
        if self.table.compact() {
            self.journal = Journal::default();
            self.reset_timers();
        } else if self.timers.len() > 4096 + 3 * self.timers_after_reset.max(self.table.len()) {
            // Most of them may no longer stand.
            self.reset_timers();
        }
    }
}

impl<L: KeyedLogic> Operator for Keyed<L> {
    type In = L::In;
    type Out = L::Out;

    fn open(&mut self, out: &mut Output<L::Out>) {
        out.advance(self.watermark);
    }

    fn on_batch(&mut self, batch: Batch<Items<L::In>>, out: &mut Output<L::Out>) -> Result<()> {
        self.selector.keys(&batch.records).resolve(&mut self.table, &mut self.slots);
        self.spent.expect(&batch);
        self.input = Some(Cursor::new(batch));
        self.resume(out)
    }

    fn is_paused(&self) -> bool {
        self.input.is_some() || self.firing != Firing::Nothing
    }

    fn resume(&mut self, out: &mut Output<L::Out>) -> Result<()> {
        out.expect_as_much_as_before();
        self.fire(out)?;
        if self.firing != Firing::Nothing {
            return Ok(());
        }
        if let Some(mut input) = self.input.take()
            && !self.work_through(&mut input, out)?
        {
            self.input = Some(input);
            return Ok(());
        }
        self.tidy();
        Ok(())
    }

    fn clock_due(&self) -> Option<Millis> {
        self.timers.processing.next_time()
    }

    fn on_clock(&mut self, out: &mut Output<L::Out>) -> Result<()> {
        self.firing = Firing::Processing(out.now);
        self.resume(out)
    }

    fn watermark_due(&self) -> Option<Millis> {
        // A timer that was set in the past fires at the next advance.
        self.timers.event.next_time().map(|time| time.max(self.watermark.saturating_add(1)))
    }

    fn snapshot(&mut self) -> Result<Part> {
        if self.empty_keys() > self.table.slots() as usize / 16 {
            self.forget_empty_keys();
        }
        let header = Header { watermark: self.watermark, shared: self.logic.save_shared()? };
        self.journal.snapshot(&self.table, codec::encode(&header)?)
    }

    fn keys(&self) -> usize {
        self.live_keys
    }
}
