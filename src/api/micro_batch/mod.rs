//! Spark's DStream API, as windows over a stream whose timestamps are batch numbers.
//!
//! Beside the records runs a stream with one tick per batch, by which an empty batch can be told from
//! no batch.

mod output;
mod pairs;

use std::time::Duration;

use super::stream::Stream;
use super::windowed::WindowedStream;
use crate::config::require;
use crate::operators::batcher::{Batcher, TICKS};
use crate::record::{Data, Key};
use crate::runtime::plan::{Node, Role};
use crate::time::{Millis, Offset, Timestamp, describe, whole_millis};
use crate::window::assigner::Sliding;

/// A stream cut into batches by the clock. See the [page on micro-batches](crate::manual::micro_batches).
#[derive(Clone)]
#[must_use = "micro-batches must end in an output, such as `print` or `foreach_batch`"]
pub struct MicroBatches<T: Data> {
    records: Stream<T>,
    series: Ticks,
}

#[derive(Clone)]
struct Ticks {
    ticks: Stream<()>,
    interval: Millis,
    /// A batch is emitted at every so many ticks.
    every: Millis,
}

impl<T: Data> Stream<T> {
    /// Cuts the stream into batches by when its records arrive. They start at multiples of the interval.
    #[track_caller]
    pub fn micro_batches(self, interval: Duration) -> MicroBatches<T> {
        self.graph.check(require(!interval.is_zero(), "the batch interval must be more than zero"));
        let interval = self.graph.check(whole_millis(interval, "the batch interval")).unwrap_or(1).max(1);
        let node =
            Node::new("micro_batches", Role::operator(move |setup| Batcher::<T>::new(interval, setup)));
        let shape = Some(format!("batches of {}", describe(interval)));
        let records: Self = self.processing_time().wired().into_node(Node { shape, is_single: true, ..node });
        MicroBatches { series: Ticks { ticks: records.side(TICKS, |_| Ok(())), interval, every: 1 }, records }
    }
}

/// Windows over the last `length` batches that end after every `slide`.
fn span(length: Millis, slide: Millis) -> Sliding {
    let batches = |count| Duration::from_millis(count as u64);
    Sliding::of(batches(length), batches(slide)).offset(Offset::from_millis((-length).rem_euclid(slide)))
}

fn each_batch<K: Key, T: Data>(records: crate::KeyedStream<K, T>) -> WindowedStream<K, T> {
    records.window(span(1, 1))
}

impl<T: Data> MicroBatches<T> {
    fn then<U: Data>(self, step: impl FnOnce(Stream<T>) -> Stream<U>) -> MicroBatches<U> {
        MicroBatches { records: step(self.records), series: self.series }
    }

    /// Adds a stateless step of our own, past which `name` still reaches the step that has the state.
    fn reshape<U: Data, I: IntoIterator<Item = U> + 'static>(
        self,
        function: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> MicroBatches<U> {
        let step = self.records.step;
        let mut reshaped = self.flat_map(function);
        reshaped.records.step = step;
        reshaped
    }

    /// Names the last step, for messages and for its stored state.
    #[track_caller]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { records: self.records.name(name), ..self }
    }

    /// Turns each record into another.
    #[track_caller]
    pub fn map<U: Data>(self, function: impl Fn(T) -> U + Send + Sync + 'static) -> MicroBatches<U> {
        MicroBatches { records: self.records.map(function), series: self.series }
    }

    /// Turns each record into any number of others.
    #[track_caller]
    pub fn flat_map<I: IntoIterator<Item: Data> + 'static>(
        self,
        function: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> MicroBatches<I::Item> {
        MicroBatches { records: self.records.flat_map(function), series: self.series }
    }

    /// Keeps the records that pass a test.
    #[track_caller]
    pub fn filter(self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self { records: self.records.filter(test), ..self }
    }

    /// Deals the records out to this many instances, for the steps that follow.
    #[track_caller]
    pub fn repartition(self, instances: usize) -> Self {
        Self {
            records: self.records.rebalance().each_batch("repartition", Ok).parallelism(instances),
            ..self
        }
    }

    /// The records of both, batch by batch.
    #[track_caller]
    pub fn union(self, other: Self) -> Self {
        MicroBatches { records: self.records.union(other.records), series: self.series.merge(other.series) }
    }

    /// Turns all the records of each batch, empty ones too, into those of a new one. The function also
    /// gets the time at which the batch ended.
    #[track_caller]
    pub fn transform<I: IntoIterator<Item: Data> + 'static>(
        self,
        function: impl Fn(Timestamp, Vec<T>) -> I + Send + Sync + 'static,
    ) -> MicroBatches<I::Item> {
        let series = self.series.clone();
        MicroBatches { records: self.into_batches(), series }
            .reshape(move |(time, records)| function(time, records))
    }

    /// The number of records in each batch, which is 0 for an empty one.
    #[track_caller]
    pub fn count(self) -> MicroBatches<u64> {
        let (ticks, every) = (self.series.ticks.clone().with_timestamp(), self.series.every);
        let zeros = ticks.filter_map(move |((), batch)| ((batch.millis() + 1) % every == 0).then_some(0));
        self.then(|records| records.map(|_| 1).union(zeros)).reduce(|a, b| a + b)
    }

    /// Combines the records of each batch into one. An empty batch stays empty.
    #[track_caller]
    pub fn reduce(self, reduce: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        self.map(|record| ((), record)).reduce_by_key(reduce).reshape(|((), record)| [record])
    }

    /// Each different record of a batch, and how often it occurs.
    #[track_caller]
    pub fn count_by_value(self) -> MicroBatches<(T, u64)>
    where
        T: Key,
    {
        self.map(|record| (record, 1)).reduce_by_key(|a, b| a + b)
    }

    /// After every `slide`, a batch of the records of the last `length`.
    ///
    /// Both must be multiples of the time between batches. Windows end at multiples of the slide.
    #[track_caller]
    pub fn window(mut self, length: Duration, slide: Duration) -> Self {
        let (length, slide) = self.series.slide(length, slide);
        self.then(|records| records.window_all(span(length, slide)).process(|(), _, records| records))
    }

    /// The number of records in each window.
    #[track_caller]
    pub fn count_by_window(self, length: Duration, slide: Duration) -> MicroBatches<u64> {
        self.count().reduce_by_window(|a, b| a + b, length, slide)
    }

    /// Combines the records of each window into one.
    #[track_caller]
    pub fn reduce_by_window(
        self,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
        length: Duration,
        slide: Duration,
    ) -> Self {
        self.map(|record| ((), record))
            .reduce_by_key_and_window(reduce, length, slide)
            .reshape(|((), record)| [record])
    }

    /// As [`reduce_by_window`](Self::reduce_by_window), taking batches out again with `inverse`. Once it
    /// has had a record, an empty window gives whatever is left.
    #[track_caller]
    pub fn reduce_by_window_with_inverse(
        self,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
        inverse: impl Fn(T, T) -> T + Send + Sync + 'static,
        length: Duration,
        slide: Duration,
    ) -> Self {
        let pairs = self.map(|record| ((), record));
        pairs
            .reduce_by_key_and_window_with_inverse(reduce, inverse, length, slide, |_, _| true)
            .reshape(|((), record)| [record])
    }

    /// Each different record of a window, and how often it occurs.
    #[track_caller]
    pub fn count_by_value_and_window(self, length: Duration, slide: Duration) -> MicroBatches<(T, u64)>
    where
        T: Key,
    {
        self.map(|record| (record, 1)).reduce_by_key_and_window(|a, b| a + b, length, slide)
    }
}

impl Ticks {
    #[track_caller]
    fn merge(self, other: Self) -> Self {
        let is_alike = (self.interval, self.every) == (other.interval, other.every);
        self.ticks.graph.check(require(
            is_alike,
            "micro-batches that are combined must have the same interval and slide",
        ));
        Self { ticks: self.ticks.union(other.ticks), ..self }
    }

    /// Moves on to one batch per slide, and returns the length and the slide in ticks.
    #[track_caller]
    fn slide(&mut self, length: Duration, slide: Duration) -> (Millis, Millis) {
        let period = self.interval * self.every;
        let in_ticks = |span, what| {
            let span = whole_millis(span, what)?;
            require(
                span > 0 && span % period == 0,
                format_args!("{what} must be a multiple of {}", describe(period)),
            )?;
            Ok(span / self.interval)
        };
        let both = in_ticks(length, "the window's length")
            .and_then(|length| Ok((length, in_ticks(slide, "the slide")?)));
        let (length, slide) = self.ticks.graph.check(both).unwrap_or((1, 1));
        self.every = slide;
        (length, slide)
    }
}
