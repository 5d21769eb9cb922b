//! A stream grouped by key, and the steps that keep state for each key.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use super::graph::Graph;
use super::queries::viewed;
use super::stream::Stream;
use crate::config::require;
use crate::error::{BoxError, Error, Result};
use crate::operators::MarkDetail;
use crate::operators::aggregate::{self, Aggregate, Count, Sum, Summable};
use crate::operators::expiring::{Expiring, Forget};
use crate::operators::key::{KeySelector, OfEither};
use crate::operators::keyed::{Keyed, KeyedLogic, TimeDomain};
use crate::operators::process::{BroadcastFunction, OneInput, Process, ProcessFunction, TwoInputs, Unshared};
use crate::operators::stateful::Stateful;
use crate::record::{Data, Either, Key, Spent, scatter};
use crate::runtime::plan::{Input, Node, Role, Route};
use crate::time::{Millis, whole_millis};

/// A stream whose records are grouped by key. See the [page on state](crate::manual::state).
///
/// The rolling aggregates emit a key's new result for each of its records. Clone it to feed several steps.
#[must_use = "a stream must end in a sink, such as `print` or `collect`"]
pub struct KeyedStream<K: Key, T> {
    pub(super) graph: Graph,
    /// Each is routed by its key.
    pub(super) inputs: Vec<Input>,
    pub(super) selector: Arc<dyn KeySelector<T, K>>,
    pub(super) is_single: bool,
    pub(super) time_to_live: Option<(TimeDomain, Millis)>,
}

impl<K: Key, T> Clone for KeyedStream<K, T> {
    fn clone(&self) -> Self {
        let (graph, inputs, selector) = (self.graph.clone(), self.inputs.clone(), Arc::clone(&self.selector));
        Self { graph, inputs, selector, ..*self }
    }
}

impl<K: Key, T: Send + 'static> KeyedStream<K, T> {
    pub(super) fn new(stream: Stream<T>, selector: Arc<dyn KeySelector<T, K>>) -> Self
    where
        T: Data,
    {
        let is_broadcast = stream.inputs.iter().any(|input| matches!(input.route, Route::Broadcast));
        let stream = if is_broadcast { stream.map(|record| record) } else { stream };
        let router = Arc::clone(&selector);
        let route = Route::Keyed(Arc::new(move |batch, shard| router.owners(batch.records(), shard)));
        let Stream { graph, mut inputs, .. } = stream.wired().routed(&route);
        inputs.iter_mut().for_each(|input| input.scatter = scatter::by_cloning::<T>);
        Self { graph, inputs, selector, is_single: false, time_to_live: None }
    }

    /// The same records, each going to the instance of its key.
    pub(super) fn into_stream(self) -> Stream<T> {
        Stream::from_inputs(self.graph, self.inputs)
    }

    pub(super) fn in_one_instance(self) -> Self {
        Self { is_single: true, ..self }
    }

    /// The node that runs a logic on this stream.
    #[track_caller]
    pub(super) fn node<L>(
        &self,
        kind: &'static str,
        shape: String,
        logic: impl Fn() -> L + Send + Sync + 'static,
    ) -> Node
    where
        L: KeyedLogic<Key = K, In = T>,
    {
        let selector = Arc::clone(&self.selector);
        self.node_with(
            kind,
            shape,
            Role::operator(move |setup| Keyed::new(logic(), Arc::clone(&selector), setup)),
        )
    }

    #[track_caller]
    pub(super) fn node_with(&self, kind: &'static str, shape: String, role: Role) -> Node {
        Node {
            inputs: self.inputs.clone(),
            shape: Some(shape),
            is_single: self.is_single,
            ..Node::new(kind, role)
        }
    }

    pub(super) fn add<U: Send + 'static>(self, node: Node) -> Stream<U> {
        let id = self.graph.add(node);
        Stream::from_node(self.graph, id)
    }

    #[track_caller]
    pub(super) fn refuse_time_to_live(&self) {
        self.graph.check(require(
            self.time_to_live.is_none(),
            "windows and joins free their own state, and take no time to live",
        ));
    }

    #[track_caller]
    fn with_state<L, V: 'static>(
        self,
        kind: &'static str,
        shape: &str,
        marks: MarkDetail,
        logic: impl Fn() -> L + Send + Sync + 'static,
        view: impl Fn(&<L::State as Forget>::Value) -> Result<V> + Send + Sync + 'static,
    ) -> Stream<L::Out>
    where
        L: KeyedLogic<Key = K, In = T, State: Forget>,
    {
        let mut node = match self.time_to_live {
            None => viewed::<L, _>(self.node(kind, shape.to_owned(), logic), move |_, _, state| {
                state.value().map(&view).transpose()
            }),
            Some((domain, time_to_live)) => {
                let shape = format!("{shape} that expires in {domain:?} time");
                let node = self.node(kind, shape, move || Expiring { logic: logic(), domain, time_to_live });
                viewed::<Expiring<L>, _>(node, move |_, _, lease| lease.state.value().map(&view).transpose())
            }
        };
        node.time.needs_timestamps = matches!(self.time_to_live, Some((TimeDomain::Event, _)));
        node.time.marks = marks.max(if node.time.needs_timestamps { MarkDetail::Lateness } else { marks });
        self.add(node)
    }
}

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// Makes the next step forget a key's state once it has had no record for this long.
    #[track_caller]
    pub fn time_to_live(self, length: Duration, domain: TimeDomain) -> Self {
        self.graph.check(require(!length.is_zero(), "the time to live must be more than zero"));
        let millis = self.graph.check(whole_millis(length, "the time to live"));
        Self { time_to_live: millis.map(|millis| (domain, millis)), ..self }
    }

    /// A rolling aggregate of your own.
    #[track_caller]
    pub fn aggregate<A: Aggregate<T>>(self, aggregate: A) -> Stream<(K, A::Output)> {
        self.rolling(aggregate, |key, value| (key.clone(), value))
    }

    /// The number of records so far.
    #[track_caller]
    pub fn count(self) -> Stream<(K, u64)> {
        self.aggregate(Count)
    }

    /// The sum so far. One that overflows is an error.
    #[track_caller]
    pub fn sum<N: Summable>(self, value_of: impl Fn(&T) -> N + Send + Sync + 'static) -> Stream<(K, N)> {
        self.aggregate(Sum(value_of))
    }

    /// The least value so far.
    #[track_caller]
    pub fn min<V: Data + PartialOrd>(
        self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<(K, V)> {
        self.aggregate(aggregate::extreme(Ordering::Less, value_of))
    }

    /// The greatest value so far.
    #[track_caller]
    pub fn max<V: Data + PartialOrd>(
        self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<(K, V)> {
        self.aggregate(aggregate::extreme(Ordering::Greater, value_of))
    }

    /// The first record with the least value so far.
    #[track_caller]
    pub fn min_by<V: PartialOrd>(self, value_of: impl Fn(&T) -> V + Send + Sync + 'static) -> Stream<T> {
        self.rolling(aggregate::extreme_by(Ordering::Less, value_of), |_, record| record)
    }

    /// The first record with the greatest value so far.
    #[track_caller]
    pub fn max_by<V: PartialOrd>(self, value_of: impl Fn(&T) -> V + Send + Sync + 'static) -> Stream<T> {
        self.rolling(aggregate::extreme_by(Ordering::Greater, value_of), |_, record| record)
    }

    /// Combines the result so far with each new record.
    #[track_caller]
    pub fn reduce(self, reduce: impl Fn(T, T) -> T + Send + Sync + 'static) -> Stream<T> {
        self.rolling(aggregate::reduce(reduce), |_, record| record)
    }

    /// Turns each record into a result, with a state per key that starts as its default.
    ///
    /// ```
    /// use greenwave::prelude::*;
    ///
    /// let job = Job::new("differences");
    /// let steps = job
    ///     .collection([(7, 10), (7, 13), (7, 19)])
    ///     .key_by(|&(meter, _)| meter)
    ///     .map_with_state(|last: &mut i32, (_, reading)| reading - std::mem::replace(last, reading))
    ///     .collect();
    /// job.run()?;
    /// assert_eq!(steps.take(), [10, 3, 6]);
    /// # Ok::<(), greenwave::Error>(())
    /// ```
    #[track_caller]
    pub fn map_with_state<S: Data + Default, U: Send + 'static>(
        self,
        function: impl Fn(&mut S, T) -> U + Send + Sync + 'static,
    ) -> Stream<U> {
        self.flat_map_with_state(move |state, record| Ok([function(state.get_or_insert_default(), record)]))
    }

    /// The general form of [`map_with_state`](Self::map_with_state): the function may fail, give any
    /// number of results, and free the key by setting its state to `None`.
    #[track_caller]
    pub fn flat_map_with_state<S: Data, I: IntoIterator<Item: Send + 'static>>(
        self,
        function: impl Fn(&mut Option<S>, T) -> Result<I, BoxError> + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.stateful("map_with_state", "a value per key", copy, move |_, state, record, _| {
            function(state, record).map_err(Error::user)
        })
    }

    /// Keeps only the first record of each key. With a [time to live](Self::time_to_live), a key that
    /// has been quiet for that long counts as new.
    #[track_caller]
    pub fn deduplicate(self) -> Stream<T> {
        self.stateful("deduplicate", "a mark per key", copy, |_, seen, record, _| {
            Ok(seen.replace(true).is_none().then_some(record))
        })
    }

    /// Runs a function with state, timers and side outputs for each key.
    #[track_caller]
    pub fn process<P: ProcessFunction<Key = K, In = T>>(self, function: P) -> Stream<P::Out> {
        let function = Arc::new(Unshared(function));
        self.with_state(
            "process",
            "state per key",
            MarkDetail::Exact,
            move || Process::<_, OneInput>::new(Arc::clone(&function)),
            copy,
        )
    }

    /// As [`process`](Self::process), with a second stream whose records every key sees.
    ///
    /// Time follows this stream alone, so updates that are rare do not hold it back.
    #[track_caller]
    pub fn process_with_broadcast<P>(self, updates: Stream<P::Update>, function: P) -> Stream<P::Out>
    where
        P: BroadcastFunction<Key = K, In = T, Update: Data>,
    {
        let Stream { graph, mut inputs, .. } = updates.broadcast();
        inputs.iter_mut().for_each(|input| input.holds_time = false);
        let function = Arc::new(function);
        let logic = move || Process::<P, TwoInputs>::new(Arc::clone(&function));
        self.pair_with(&graph, inputs, None).with_state(
            "process",
            "state per key and shared",
            MarkDetail::Exact,
            logic,
            copy,
        )
    }

    /// Merges two keyed streams into one of [`Either`], for a step that handles both: Flink's `connect`.
    #[track_caller]
    pub fn connect<R: Data>(self, other: KeyedStream<K, R>) -> KeyedStream<K, Either<T, R>> {
        let other = other.unconverted();
        self.pair_with(&other.graph, other.inputs, Some(other.selector))
    }

    #[track_caller]
    fn pair_with<R: Send + 'static>(
        self,
        graph: &Graph,
        others: Vec<Input>,
        right: Option<Arc<dyn KeySelector<R, K>>>,
    ) -> KeyedStream<K, Either<T, R>> {
        let Self { graph: own, inputs, selector, is_single, time_to_live } = self.unconverted();
        let (left, others) =
            (Stream::<T>::from_inputs(own, inputs), Stream::<R>::from_inputs(graph.clone(), others));
        let Stream { graph: own, inputs, .. } = left.tagged_with(others);
        KeyedStream {
            graph: own,
            inputs,
            selector: Arc::new(OfEither { left: selector, right }),
            is_single,
            time_to_live,
        }
    }

    /// A channel converts its records once, so a stream that is connected again first gets a step.
    #[track_caller]
    fn unconverted(self) -> Self {
        if self.inputs.iter().all(|input| input.convert.is_none()) {
            return self;
        }
        let merged = Stream::<T>::from_inputs(self.graph, self.inputs).map(|record| record);
        merged.allow_copies();
        Self { time_to_live: self.time_to_live, ..Self::new(merged, self.selector) }
    }

    #[track_caller]
    fn rolling<A: Aggregate<T>, U: Send + 'static>(
        self,
        aggregate: A,
        result: impl Fn(&K, A::Output) -> U + Send + Sync + 'static,
    ) -> Stream<U> {
        let aggregate = Arc::new(aggregate);
        let finisher = Arc::clone(&aggregate);
        let view =
            move |accumulator: &A::Accumulator| finisher.finish(accumulator.clone()).map_err(Error::user);
        self.stateful("rolling aggregate", &aggregate.name(), view, move |key, state, record, spent| {
            let accumulator = state.get_or_insert_with(|| aggregate.create());
            aggregate::add_or_discard(&*aggregate, accumulator, record, spent)?;
            Ok([result(key, aggregate.finish(accumulator.clone()).map_err(Error::user)?)])
        })
    }

    #[track_caller]
    fn stateful<S: Data, V: 'static, I: IntoIterator<Item: Send + 'static>>(
        self,
        kind: &'static str,
        shape: &str,
        view: impl Fn(&S) -> Result<V> + Send + Sync + 'static,
        function: impl Fn(&K, &mut Option<S>, T, &mut Spent<T>) -> Result<I> + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        let function = Arc::new(function);
        self.with_state(kind, shape, MarkDetail::Progress, move || Stateful::new(Arc::clone(&function)), view)
    }
}

fn copy<S: Clone>(state: &S) -> Result<S> {
    Ok(state.clone())
}
