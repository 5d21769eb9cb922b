//! Steps on micro-batches of keys and values.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{MicroBatches, each_batch, span};
use crate::error::BoxError;
use crate::operators::aggregate::Reduce;
use crate::operators::process::{ProcessContext, ProcessFunction, Timer};
use crate::record::{Data, Key};
use crate::time::{Millis, Timestamp};

/// The values of one key, from the left stream and from the right.
type Sides<V, W> = (Vec<V>, Vec<W>);

type Partners<V, W> = (Option<V>, Option<W>);

impl<K: Key, V: Data> MicroBatches<(K, V)> {
    /// Combines the values of each key in each batch. The function must not depend on their order.
    #[track_caller]
    pub fn reduce_by_key(self, reduce: impl Fn(V, V) -> V + Send + Sync + 'static) -> Self {
        self.reduced(reduce, (1, 1))
    }

    /// Combines the values of each key in each [window](Self::window). Batches are combined only once,
    /// however many windows hold them.
    #[track_caller]
    pub fn reduce_by_key_and_window(
        mut self,
        reduce: impl Fn(V, V) -> V + Send + Sync + 'static,
        length: Duration,
        slide: Duration,
    ) -> Self {
        let window = self.series.slide(length, slide);
        self.reduced(reduce, window)
    }

    #[track_caller]
    fn reduced(
        self,
        reduce: impl Fn(V, V) -> V + Send + Sync + 'static,
        (length, slide): (Millis, Millis),
    ) -> Self {
        let aggregate =
            Reduce::<_, _, true> { name: "reduce", value_of: |(_, value): &(K, V)| value.clone(), reduce };
        let results = self.records.key_by_ref(|(key, _)| key).window(span(length, slide));
        Self {
            records: results.aggregate_and_process(aggregate, |key, _, value| [(key, value)]),
            series: self.series,
        }
    }

    /// As [`reduce_by_key_and_window`](Self::reduce_by_key_and_window), taking batches out again with `inverse`.
    ///
    /// As in Spark, a key that has left the window stays, with what is left of its value. `keep` says
    /// which results are emitted, and a key that it refuses is forgotten once it has left.
    #[track_caller]
    pub fn reduce_by_key_and_window_with_inverse(
        self,
        reduce: impl Fn(V, V) -> V + Send + Sync + 'static,
        inverse: impl Fn(V, V) -> V + Send + Sync + 'static,
        length: Duration,
        slide: Duration,
        keep: impl Fn(&K, &V) -> bool + Send + Sync + 'static,
    ) -> Self {
        let (reduce, step) = (Arc::new(reduce), self.series.every);
        let in_batch = Arc::clone(&reduce);
        let mut batches = self.reduce_by_key(move |a, b| in_batch(a, b));
        let (length, slide) = batches.series.slide(length, slide);
        let shape = format!("the last {length} batches every {slide}");
        batches.per_batch(
            step,
            shape,
            move |key, batch, values, state: &mut Option<(V, VecDeque<(Millis, V)>)>| {
                let ends_window = (batch + 1).rem_euclid(slide) == 0;
                // With a slide longer than the window, some batches are in none.
                for value in values.into_iter().filter(|_| (-batch - 1).rem_euclid(slide) < length) {
                    let (total, mut held) =
                        state.take().map_or((value.clone(), VecDeque::new()), |(total, held)| {
                            (reduce(total, value.clone()), held)
                        });
                    held.push_back((batch, value));
                    *state = Some((total, held));
                }
                let (mut total, mut held) = state.take_if(|_| ends_window)?;
                for (_, value) in held.drain(..held.partition_point(|(added, _)| *added <= batch - length)) {
                    total = inverse(total, value);
                }
                let result = keep(key, &total).then(|| total.clone());
                *state = (result.is_some() || !held.is_empty()).then_some((total, held));
                result
            },
        )
    }

    /// In each batch, gives every key that has values or a state its new state, and emits those.
    /// Returning `None` forgets the key.
    #[track_caller]
    pub fn update_state_by_key<S: Data>(
        self,
        update: impl Fn(Vec<V>, Option<S>) -> Option<S> + Send + Sync + 'static,
    ) -> MicroBatches<(K, S)> {
        let step = self.series.every;
        self.per_batch(step, "a state per key".into(), move |_, _, values, state| {
            *state = update(values, state.take());
            state.clone()
        })
    }

    #[track_caller]
    fn per_batch<S: Data, U: Data>(
        self,
        step: Millis,
        shape: String,
        function: impl Fn(&K, Millis, Vec<V>, &mut Option<S>) -> Option<U> + Send + Sync + 'static,
    ) -> MicroBatches<(K, U)> {
        let records =
            self.records.key_by_ref(|(key, _)| key).process(PerBatch { function, step, types: PhantomData });
        records.edit_step(|node| Ok(node.shape.replace(shape)));
        MicroBatches { records, series: self.series }
    }

    /// For each key of a batch on either side, its values from both.
    #[track_caller]
    pub fn cogroup<W: Data>(self, other: MicroBatches<(K, W)>) -> MicroBatches<(K, Sides<V, W>)> {
        let both = self.records.key_by_ref(|(key, _)| key).connect(other.records.key_by_ref(|(key, _)| key));
        let records = each_batch(both).cogroup(|key, _, lefts, rights| {
            [(
                key,
                (
                    lefts.into_iter().map(|(_, value)| value).collect(),
                    rights.into_iter().map(|(_, value)| value).collect(),
                ),
            )]
        });
        MicroBatches { records, series: self.series.merge(other.series) }
    }

    /// Every pair of values with the same key in the same batch, and the values that have no partner.
    #[track_caller]
    pub fn full_outer_join<W: Data>(self, other: MicroBatches<(K, W)>) -> MicroBatches<(K, Partners<V, W>)> {
        self.cogroup(other).reshape(|(key, (lefts, rights))| {
            let (height, width) = (lefts.len().max(1), rights.len().max(1));
            let pair = move |at: usize| {
                (key.clone(), (lefts.get(at / width).cloned(), rights.get(at % width).cloned()))
            };
            (0..height * width).map(pair)
        })
    }

    /// Only the pairs.
    #[track_caller]
    pub fn join<W: Data>(self, other: MicroBatches<(K, W)>) -> MicroBatches<(K, (V, W))> {
        self.full_outer_join(other).reshape(|(key, (left, right))| left.zip(right).map(|pair| (key, pair)))
    }

    /// The pairs, and this side's values that have no partner.
    #[track_caller]
    pub fn left_outer_join<W: Data>(self, other: MicroBatches<(K, W)>) -> MicroBatches<(K, (V, Option<W>))> {
        self.full_outer_join(other).reshape(|(key, (left, right))| left.map(|left| (key, (left, right))))
    }

    /// The pairs, and the other side's values that have no partner.
    #[track_caller]
    pub fn right_outer_join<W: Data>(self, other: MicroBatches<(K, W)>) -> MicroBatches<(K, (Option<V>, W))> {
        self.full_outer_join(other).reshape(|(key, (left, right))| right.map(|right| (key, (left, right))))
    }
}

/// Calls a function once per batch for each key that has values or a state.
struct PerBatch<K, V, S, F> {
    function: F,
    step: Millis,
    types: PhantomData<fn(K, V, S)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Pending<V, S> {
    values: BTreeMap<Millis, Vec<V>>,
    state: Option<S>,
}

impl<K: Key, V: Data, S: Data, U: Data, F> ProcessFunction for PerBatch<K, V, S, F>
where
    F: Fn(&K, Millis, Vec<V>, &mut Option<S>) -> Option<U> + Send + Sync + 'static,
{
    type Key = K;
    type In = (K, V);
    type State = Pending<V, S>;
    type Out = (K, U);

    fn on_record(
        &self,
        (_, value): (K, V),
        pending: &mut Option<Self::State>,
        context: &mut ProcessContext<'_, K, (K, U)>,
    ) -> Result<(), BoxError> {
        let pending = pending.get_or_insert_with(|| Pending { values: BTreeMap::new(), state: None });
        pending.values.entry(context.timestamp().millis()).or_default().push(value);
        context.set_timer(Timer::event_time(context.timestamp()));
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer,
        pending: &mut Option<Self::State>,
        context: &mut ProcessContext<'_, K, (K, U)>,
    ) -> Result<(), BoxError> {
        // Once the input has ended, only a batch that has values is known to have taken place.
        let (batch, has_ended) = (timer.time.millis(), context.input_has_ended());
        let Some(Pending { values, state }) =
            pending.as_mut().filter(|it| !has_ended || it.values.contains_key(&batch))
        else {
            return Ok(());
        };
        let result = (self.function)(context.key(), batch, values.remove(&batch).unwrap_or_default(), state);
        result.into_iter().for_each(|result| context.emit((context.key().clone(), result)));
        if state.is_some() {
            context.set_timer(Timer::event_time(Timestamp::from_millis(batch + self.step)));
        }
        pending.take_if(|pending| pending.values.is_empty() && pending.state.is_none());
        Ok(())
    }
}
