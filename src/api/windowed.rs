//! A keyed stream cut into windows, and what can be computed for each.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::keyed::KeyedStream;
use super::queries::viewed;
use super::stream::{Series, Stream};
use crate::config::require;
use crate::error::Error;
use crate::operators::aggregate::{self, Aggregate, Count, Gather, Sum, Summable};
use crate::operators::key::Field;
use crate::operators::{LATE, MarkDetail, SidePort};
use crate::record::{Data, Key};
use crate::runtime::plan::{Input, Node, Role, Route};
use crate::time::{Millis, describe, whole_millis};
use crate::window::assigner::{Global, Layout, WindowAssigner};
use crate::window::combine::Combine;
use crate::window::contents::{Buffered, Eviction, Evictor, Folded, KeepLast};
use crate::window::counted::Counted;
use crate::window::grid::Grid;
use crate::window::panes::{Panes, Windowing};
use crate::window::sessions::Sessions;
use crate::window::slices::{Piece, Slices};
use crate::window::trigger::{EveryCount, Never, OnTime, Purging, Trigger, TriggerKind};
use crate::window::{OpenWindows, Window, WindowResult};

/// A keyed stream cut into windows. See the [page on windows](crate::manual::windows).
///
/// Each firing of a window gives a [`WindowResult`], stamped with the window's last instant.
#[must_use = "a window needs something to compute, such as `count` or `sum`"]
pub struct WindowedStream<K: Key, T, W = OnTime> {
    keyed: KeyedStream<K, T>,
    assigner: Box<dyn WindowAssigner<T>>,
    trigger: W,
    has_own_trigger: bool,
    lateness: Duration,
    eviction: Option<Eviction<T>>,
}

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// Cuts each key's records into windows.
    pub fn window(self, assigner: impl WindowAssigner<T>) -> WindowedStream<K, T> {
        let assigner = Box::new(assigner);
        WindowedStream {
            keyed: self,
            assigner,
            trigger: OnTime,
            has_own_trigger: false,
            lateness: Duration::ZERO,
            eviction: None,
        }
    }

    /// Windows of `size` records. Those left over when the input ends are counted in the report, and
    /// dropped unless [`emit_partial`](WindowedStream::emit_partial) is called.
    pub fn count_window(self, size: u64) -> WindowedStream<K, T, Purging<EveryCount>> {
        self.window(Global).trigger(Purging(EveryCount::of(size)))
    }

    /// After every `slide` records, a window of the last `size`. The first ones are shorter.
    #[track_caller]
    pub fn sliding_count_window(self, size: usize, slide: u64) -> WindowedStream<K, T, EveryCount> {
        self.graph.check(require(size > 0, "the number of records must be more than zero"));
        self.window(Global).trigger(EveryCount::of(slide)).evictor(KeepLast(size))
    }
}

impl<K: Key, T: Send + 'static> KeyedStream<K, T> {
    #[track_caller]
    fn window_node<L: OpenWindows<Key = K, In = T>>(
        &self,
        shape: String,
        logic: impl Fn() -> L + Send + Sync + 'static,
    ) -> Node {
        viewed(self.node("window", shape, logic), L::open_windows)
    }
}

impl<K: Key, T: Data> WindowedStream<K, T, Purging<EveryCount>> {
    /// Also emits the records that are left over when the input ends.
    pub fn emit_partial(self) -> Self {
        Self { trigger: Purging(self.trigger.0.emit_partial()), ..self }
    }
}

impl<K: Key, T: Data, W: Trigger<T>> WindowedStream<K, T, W> {
    /// Keeps each window this long after its end. A record that comes meanwhile fires it again.
    pub fn allowed_lateness(self, lateness: Duration) -> Self {
        Self { lateness, ..self }
    }

    /// Replaces the rule for when a window fires.
    pub fn trigger<V: Trigger<T>>(self, trigger: V) -> WindowedStream<K, T, V> {
        let Self { keyed, assigner, lateness, eviction, .. } = self;
        WindowedStream { keyed, assigner, trigger, has_own_trigger: true, lateness, eviction }
    }

    /// Removes records before each firing.
    pub fn evictor(self, evictor: impl Evictor<T>) -> Self {
        Self { eviction: Some(Eviction { evictor: Box::new(evictor), after_firing: false }), ..self }
    }

    /// Removes records after each firing.
    pub fn evictor_after_firing(self, evictor: impl Evictor<T>) -> Self {
        Self { eviction: Some(Eviction { evictor: Box::new(evictor), after_firing: true }), ..self }
    }

    /// The number of records.
    #[track_caller]
    pub fn count(self) -> Stream<WindowResult<K, u64>> {
        self.aggregate(Count)
    }

    /// The sum of a number from each record. One that overflows is an error.
    #[track_caller]
    pub fn sum<N: Summable>(
        self,
        value_of: impl Fn(&T) -> N + Send + Sync + 'static,
    ) -> Stream<WindowResult<K, N>> {
        self.aggregate(Sum(value_of))
    }

    /// The least value.
    #[track_caller]
    pub fn min<V: Data + PartialOrd>(
        self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<WindowResult<K, V>> {
        self.aggregate(aggregate::extreme(Ordering::Less, value_of))
    }

    /// The greatest value.
    #[track_caller]
    pub fn max<V: Data + PartialOrd>(
        self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<WindowResult<K, V>> {
        self.aggregate(aggregate::extreme(Ordering::Greater, value_of))
    }

    /// The first record with the least value.
    #[track_caller]
    pub fn min_by<V: PartialOrd>(
        self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<WindowResult<K, T>> {
        self.aggregate(aggregate::extreme_by(Ordering::Less, value_of))
    }

    /// The first record with the greatest value.
    #[track_caller]
    pub fn max_by<V: PartialOrd>(
        self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Stream<WindowResult<K, T>> {
        self.aggregate(aggregate::extreme_by(Ordering::Greater, value_of))
    }

    /// Combines the records into one, in arrival order.
    #[track_caller]
    pub fn reduce(self, reduce: impl Fn(T, T) -> T + Send + Sync + 'static) -> Stream<WindowResult<K, T>> {
        self.aggregate(aggregate::reduce(reduce))
    }

    /// Keeps all the records of a window, and turns them into any number of results when it fires.
    #[track_caller]
    pub fn process<I>(
        self,
        function: impl Fn(K, Window, Vec<T>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send> + 'static,
    {
        self.aggregate_and_process(Gather, move |key, window, records| {
            function(key, window, records.into_vec())
        })
    }

    /// Aggregates as records come, and turns the aggregate into any number of results.
    #[track_caller]
    pub fn aggregate_and_process<A: Aggregate<T>, I>(
        self,
        aggregate: A,
        function: impl Fn(K, Window, A::Output) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send> + 'static,
    {
        let results = self.aggregate(aggregate);
        let window = results.step;
        let mut processed = results.flat_map(move |result| {
            let window = result.window();
            function(result.key, window, result.value)
        });
        processed.step.map(|helper| processed.graph.edit(helper, |node| node.owner = window));
        processed.step = window;
        processed
    }

    /// An aggregate of your own, computed as records come.
    #[track_caller]
    pub fn aggregate<A: Aggregate<T>>(self, aggregate: A) -> Stream<WindowResult<K, A::Output>> {
        let Self { keyed, assigner, trigger, has_own_trigger, lateness, eviction } = self;
        let graph = keyed.graph.clone();
        keyed.refuse_time_to_live();
        graph.check(trigger.check());
        let layout = graph.check(assigner.layout()).unwrap_or(Layout::Global);
        let lateness = graph.check(whole_millis(lateness, "the allowed lateness")).unwrap_or(0);
        let is_global = matches!(layout, Layout::Global);
        let needs_timestamps =
            trigger.needs_timestamps() || eviction.as_ref().is_some_and(|it| it.evictor.needs_timestamps());
        let series =
            Series { layout: layout.clone(), refires: lateness > 0 || W::KIND != TriggerKind::OnTime };

        let mut shape = format!("{}, {}, {}", assigner.describe(), aggregate.name(), trigger.describe());
        shape.extend((lateness > 0).then(|| format!(", lateness {}", describe(lateness))));
        shape.extend(eviction.as_ref().map(|eviction| format!(", {}", eviction.evictor.describe())));
        let (aggregate, count) = (Arc::new(aggregate), trigger.as_count(false));
        let mut results = match (&layout, eviction) {
            (&Layout::Grid(grid), None) if const { A::COMMUTATIVE && matches!(W::KIND, TriggerKind::OnTime) } => {
                sliced(keyed, aggregate, grid, lateness, shape + ", in slices")
            }
            (&Layout::Sessions(gap), None)
                if const { matches!(W::KIND, TriggerKind::OnTime) } && lateness == 0 =>
            {
                let node = keyed.window_node(shape, move || Sessions {
                    aggregate: Arc::clone(&aggregate),
                    gap,
                    types: PhantomData,
                });
                keyed.add(node)
            }
            (Layout::Global, None) if const { matches!(W::KIND, TriggerKind::Coarse) } && count.is_some() => {
                let (size, emits_partial) = count.unwrap_or_default();
                let counted = move || Counted {
                    aggregate: Arc::clone(&aggregate),
                    size,
                    emits_partial,
                    types: PhantomData,
                };
                let node = keyed.window_node(shape, counted);
                keyed.add(node)
            }
            (Layout::Global, _) if !has_own_trigger => {
                let windowing = Arc::new(Windowing { assigner, layout, trigger: Never, lateness });
                let node = keyed.window_node(shape + " never", move || {
                    Panes::new(Arc::clone(&windowing), Folded(Arc::new(Count)))
                });
                let nothing = keyed.add::<WindowResult<K, u64>>(node);
                let step = nothing.step;
                let mut results =
                    nothing.try_map(|_| Err(Error::invalid("a global window fired without a trigger")));
                results.step = step;
                results
            }
            (_, None) => {
                let windowing = Arc::new(Windowing { assigner, layout, trigger, lateness });
                let node = keyed.window_node(shape, move || {
                    Panes::new(Arc::clone(&windowing), Folded(Arc::clone(&aggregate)))
                });
                keyed.add(node)
            }
            (_, Some(eviction)) => {
                let (windowing, eviction) =
                    (Arc::new(Windowing { assigner, layout, trigger, lateness }), Arc::new(eviction));
                let contents = move || Buffered(Arc::clone(&aggregate), Arc::clone(&eviction));
                let node = keyed.window_node(shape, move || Panes::new(Arc::clone(&windowing), contents()));
                keyed.add(node)
            }
        };
        let describe_node = |node: &mut Node| {
            node.offers.push(SidePort::of::<T>(LATE));
            node.time.needs_timestamps = !is_global || needs_timestamps;
            node.time.marks = match W::KIND {
                TriggerKind::Custom => MarkDetail::Exact,
                _ if is_global => MarkDetail::Progress,
                _ => MarkDetail::Lateness,
            };
        };
        results.step.map(|step| graph.edit(step, describe_node));
        results.series = Some(series);
        results
    }
}

/// Combines records where they are, and sends on only partial results.
#[track_caller]
fn sliced<K: Key, T: Data, A: Aggregate<T>>(
    keyed: KeyedStream<K, T>,
    aggregate: Arc<A>,
    grid: Grid,
    lateness: Millis,
    shape: String,
) -> Stream<WindowResult<K, A::Output>> {
    let KeyedStream { graph, inputs, selector, is_single, .. } = keyed;
    let combined = Arc::clone(&aggregate);
    let combine =
        Role::operator(move |setup| Combine::new(Arc::clone(&combined), Arc::clone(&selector), grid, setup));
    let inputs = inputs.into_iter().map(|input| Input { route: Route::Forward, ..input }).collect();
    let mut helper = Node { inputs, ..Node::new("combine", combine) };
    helper.time.needs_timestamps = true;

    let pieces = Stream::<(K, Piece<A::Accumulator, T>)>::from_node(graph.clone(), 0);
    let pieces = KeyedStream { is_single, ..KeyedStream::new(pieces, Arc::new(Field(key_of_piece))) };
    let mut node = pieces.window_node(shape, move || Slices::new(Arc::clone(&aggregate), grid, lateness));
    let id = graph.add_with_helper(helper, |helper| {
        node.inputs[0].from = helper;
        node
    });
    Stream::from_node(graph, id)
}

fn key_of_piece<K, P>((key, _): &(K, P)) -> &K {
    key
}
