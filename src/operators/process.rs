//! Process functions: the user's own logic, with state, timers and side outputs.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Output;
use super::expiring::Forget;
use super::keyed::{KeyedLogic, ScopeOf, TimeDomain, Timers};
use crate::error::{BoxError, Error, Result};
use crate::record::{Data, Either, Key};
use crate::state::{SortedMap, codec};
use crate::time::{END_OF_TIME, Millis, START_OF_TIME, Timestamp};

/// How often one key's timers may set further timers after the input has ended.
const MOST_TIMERS_AFTER_THE_END: u32 = 100_000;

/// Logic for one key at a time, with typed state and timers: Flink's `KeyedProcessFunction`.
///
/// The function itself is shared and never changes. Whatever it must remember goes in `state`, which
/// is checkpointed. A key with no state and no timers takes no memory. For two inputs, `In` is an
/// [`Either`]; see [`KeyedStream::connect`](crate::KeyedStream::connect).
///
/// The [state page](crate::manual::state) has an example.
pub trait ProcessFunction: Send + Sync + 'static {
    /// The key of the stream.
    type Key: Key;
    /// The records of the stream.
    type In: Send + 'static;
    /// What is kept for each key.
    type State: Data;
    /// What the function emits.
    type Out: Send + 'static;

    /// Handles one record, however late.
    fn on_record(
        &self,
        record: Self::In,
        state: &mut Option<Self::State>,
        context: &mut ProcessContext<'_, Self::Key, Self::Out>,
    ) -> Result<(), BoxError>;

    /// Handles a timer that has come due.
    fn on_timer(
        &self,
        _timer: Timer,
        _state: &mut Option<Self::State>,
        _context: &mut ProcessContext<'_, Self::Key, Self::Out>,
    ) -> Result<(), BoxError> {
        Ok(())
    }
}

/// A [`ProcessFunction`] with a second input that every key sees: Flink's broadcast state.
///
/// Every instance applies every update to its own copy of `Shared`. Updates arrive in the same order
/// everywhere if they come from one ordered source. Records and updates race each other, as in Flink.
pub trait BroadcastFunction: Send + Sync + 'static {
    /// The key of the main stream.
    type Key: Key;
    /// The records of the main stream.
    type In: Send + 'static;
    /// The records of the broadcast stream.
    type Update: Send + 'static;
    /// What is kept for all keys together.
    type Shared: Data + Default;
    /// What is kept for each key.
    type State: Data;
    /// What the function emits.
    type Out: Send + 'static;

    /// Applies one record of the broadcast stream.
    fn on_update(&self, update: Self::Update, shared: &mut Self::Shared) -> Result<(), BoxError>;

    /// Handles one record of the main stream.
    fn on_record(
        &self,
        record: Self::In,
        shared: &Self::Shared,
        state: &mut Option<Self::State>,
        context: &mut ProcessContext<'_, Self::Key, Self::Out>,
    ) -> Result<(), BoxError>;

    /// Handles a timer that has come due.
    fn on_timer(
        &self,
        _timer: Timer,
        _shared: &Self::Shared,
        _state: &mut Option<Self::State>,
        _context: &mut ProcessContext<'_, Self::Key, Self::Out>,
    ) -> Result<(), BoxError> {
        Ok(())
    }
}

/// Runs a plain function as one whose broadcast input is empty, so that one logic serves both.
pub struct Unshared<P>(pub P);

impl<P: ProcessFunction> BroadcastFunction for Unshared<P> {
    type Key = P::Key;
    type In = P::In;
    type Update = std::convert::Infallible;
    type Shared = ();
    type State = P::State;
    type Out = P::Out;

    fn on_update(&self, update: Self::Update, (): &mut ()) -> Result<(), BoxError> {
        match update {}
    }

    #[inline]
    fn on_record(
        &self,
        record: P::In,
        (): &(),
        state: &mut Option<P::State>,
        context: &mut ProcessContext<'_, P::Key, P::Out>,
    ) -> Result<(), BoxError> {
        self.0.on_record(record, state, context)
    }

    #[inline]
    fn on_timer(
        &self,
        timer: Timer,
        (): &(),
        state: &mut Option<P::State>,
        context: &mut ProcessContext<'_, P::Key, P::Out>,
    ) -> Result<(), BoxError> {
        self.0.on_timer(timer, state, context)
    }
}

/// A timer of one key. A key has at most one timer per instant and domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timer {
    /// When it fires.
    #[serde(rename = "t")]
    pub time: Timestamp,
    /// Which time it follows.
    #[serde(rename = "d")]
    pub domain: TimeDomain,
}

impl Timer {
    /// Fires when the watermark reaches `time`. One set in the past waits for the next watermark.
    pub fn event_time(time: Timestamp) -> Self {
        Self { time, domain: TimeDomain::Event }
    }

    /// Fires when the clock reaches `time`, or when the input ends if that comes first.
    pub fn processing_time(time: Timestamp) -> Self {
        Self { time, domain: TimeDomain::Processing }
    }
}

/// Names a further output of a process function. [`Stream::side_output`](crate::Stream::side_output)
/// turns it into a stream.
pub struct SideOutput<T> {
    pub(crate) name: &'static str,
    record: PhantomData<fn(T)>,
}

impl<T> SideOutput<T> {
    /// An output of this name, usually kept in a `const`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, record: PhantomData }
    }
}

/// What a process function can see and do.
pub struct ProcessContext<'a, K, O> {
    key: &'a K,
    time: Millis,
    watermark: Millis,
    out: &'a mut Output<O>,
    pending: &'a mut SortedMap<Timer, ()>,
    timers: &'a mut Timers<()>,
    untaken_side: Option<&'static str>,
}

impl<K, O: Send + 'static> ProcessContext<'_, K, O> {
    /// The key of the record or timer.
    pub fn key(&self) -> &K {
        self.key
    }

    /// The timestamp of the record or of the event-time timer. What is emitted carries it.
    ///
    /// For a processing-time timer it is that of the latest record, or just past the watermark if that
    /// is later. On a stream without timestamps it means nothing.
    pub fn timestamp(&self) -> Timestamp {
        Timestamp::from_millis(self.time)
    }

    /// How far event time has advanced.
    pub fn watermark(&self) -> Timestamp {
        Timestamp::from_millis(self.watermark)
    }

    /// Processing time.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_millis(self.out.now)
    }

    /// Whether the input has ended and the last timers are firing. A repeating timer should stop then.
    pub fn input_has_ended(&self) -> bool {
        self.watermark == END_OF_TIME
    }

    /// Emits a result.
    #[inline]
    pub fn emit(&mut self, result: O) {
        self.out.push(result, self.time);
    }

    /// Emits to a side output. The job fails if it has not taken that output.
    pub fn emit_to<U: 'static>(&mut self, side: &SideOutput<U>, result: U) {
        if self.out.push_side(side.name, result, self.time).is_err() {
            self.untaken_side = Some(side.name);
        }
    }

    /// Sets a timer for this key, unless it has the same one already.
    #[inline]
    pub fn set_timer(&mut self, timer: Timer) {
        if self.pending.get_mut(timer).is_none() {
            self.pending.insert(timer, ());
            self.timers.set(timer.domain, timer.time.millis(), ());
        }
    }

    /// Deletes a timer of this key, if it has it.
    #[inline]
    pub fn delete_timer(&mut self, timer: Timer) {
        self.pending.remove(timer);
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Slate<S> {
    #[serde(rename = "v")]
    pub value: Option<S>,
    #[serde(rename = "t")]
    timers: SortedMap<Timer, ()>,
    #[serde(skip)]
    fired_after_the_end: u32,
}

impl<S> Default for Slate<S> {
    fn default() -> Self {
        Self { value: None, timers: SortedMap::Empty, fired_after_the_end: 0 }
    }
}

impl<S> Forget for Slate<S> {
    type Value = S;

    fn value(&self) -> Option<&S> {
        self.value.as_ref()
    }

    fn forget(&mut self) {
        self.value = None;
    }
}

/// Tells the records of the main stream from broadcast updates.
pub trait Sorted<P: BroadcastFunction>: 'static {
    type In: Send + 'static;

    fn sort(record: Self::In) -> Either<P::In, P::Update>;
}

pub struct OneInput;
pub struct TwoInputs;

impl<P: BroadcastFunction> Sorted<P> for OneInput {
    type In = P::In;

    fn sort(record: P::In) -> Either<P::In, P::Update> {
        Either::Left(record)
    }
}

impl<P: BroadcastFunction> Sorted<P> for TwoInputs {
    type In = Either<P::In, P::Update>;

    fn sort(record: Self::In) -> Self::In {
        record
    }
}

pub struct Process<P: BroadcastFunction, I> {
    function: Arc<P>,
    shared: P::Shared,
    latest_time: Millis,
    inputs: PhantomData<I>,
}

impl<P: BroadcastFunction, I: Sorted<P>> Process<P, I> {
    pub fn new(function: Arc<P>) -> Self {
        Self { function, shared: P::Shared::default(), latest_time: START_OF_TIME, inputs: PhantomData }
    }

    #[inline(always)]
    fn call(
        time: Millis,
        slate: &mut Slate<P::State>,
        scope: &mut ScopeOf<'_, Self>,
        call: impl FnOnce(&mut Option<P::State>, &mut ProcessContext<'_, P::Key, P::Out>) -> Result<(), BoxError>,
    ) -> Result<()> {
        let (key, watermark, pending) = (scope.key, scope.watermark, &mut slate.timers);
        let mut context = ProcessContext {
            key,
            time,
            watermark,
            out: scope.out,
            pending,
            timers: scope.timers,
            untaken_side: None,
        };
        call(&mut slate.value, &mut context).map_err(Error::user)?;
        context.untaken_side.map_or(Ok(()), |name| {
            Err(Error::invalid(format_args!(
                "a record went to the side output {name:?}, which the job does not take; call `side_output` on this step"
            )))
        })
    }
}

impl<P: BroadcastFunction, I: Sorted<P>> KeyedLogic for Process<P, I> {
    type Key = P::Key;
    type In = I::In;
    type Out = P::Out;
    type State = Slate<P::State>;
    type Token = ();

    #[inline]
    fn on_record(
        &mut self,
        record: I::In,
        slate: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let Either::Left(record) = I::sort(record) else { return Ok(()) };
        self.latest_time = scope.time;
        Self::call(scope.time, slate, scope, |state, context| {
            self.function.on_record(record, &self.shared, state, context)
        })
    }

    fn on_timer(
        &mut self,
        (domain, ()): (TimeDomain, ()),
        slate: &mut Self::State,
        scope: &mut ScopeOf<'_, Self>,
    ) -> Result<()> {
        let timer = Timer { time: Timestamp::from_millis(scope.time), domain };
        if slate.timers.remove(timer).is_none() {
            return Ok(());
        }
        let time = match domain {
            TimeDomain::Event => scope.time,
            TimeDomain::Processing => self.latest_time.max(scope.out.watermark().saturating_add(1)),
        };
        let mut sets_another = false;
        Self::call(time, slate, scope, |state, context| {
            let before = context.timers.len();
            self.function.on_timer(timer, &self.shared, state, context)?;
            sets_another = context.timers.len() > before;
            Ok(())
        })?;
        slate.fired_after_the_end += u32::from(sets_another && scope.watermark == END_OF_TIME);
        if slate.fired_after_the_end > MOST_TIMERS_AFTER_THE_END {
            return Err(Error::invalid(
                "a timer keeps setting another after the input has ended; stop when `input_has_ended()` is true",
            ));
        }
        Ok(())
    }

    fn set_timers(&self, slate: &mut Self::State, timers: &mut Timers<()>) {
        slate.timers.iter().for_each(|(timer, ())| timers.set(timer.domain, timer.time.millis(), ()));
    }

    #[inline]
    fn is_empty(&self, slate: &Self::State) -> bool {
        slate.value.is_none() && slate.timers.is_empty()
    }

    fn on_broadcast(&mut self, record: I::In) -> Result<()> {
        let Either::Right(update) = I::sort(record) else { return Ok(()) };
        self.function.on_update(update, &mut self.shared).map_err(Error::user)
    }

    fn save_shared(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        codec::append(&mut bytes, &(self.latest_time, &self.shared))?;
        codec::check_readable::<(Millis, P::Shared)>(&bytes).map(|()| bytes)
    }

    fn load_shared(&mut self, bytes: &[u8]) -> Result<()> {
        (self.latest_time, self.shared) = codec::decode(bytes)?;
        Ok(())
    }
}
