//! A stream, and how it is named, split, merged and spread over instances.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;

use super::graph::Graph;
use super::keyed::KeyedStream;
use crate::config::require;
use crate::error::{Error, Result};
use crate::operators::key::{Computed, Field};
use crate::operators::process::SideOutput;
use crate::operators::{BAD, LATE, OUTLIERS, SidePort};
use crate::record::{AnyBatch, BadRecord, Data, Either, Key};
use crate::runtime::plan::{Input, Node, NodeId, Role, Route, Wire};
use crate::window::assigner::Layout;

/// Records of one type, on their way from sources to sinks.
///
/// Clone it to feed several consumers. A step keeps the parallelism of the one before it until a
/// `key_by` or a `rebalance`, so the order of records survives.
#[must_use = "a stream must end in a sink, such as `print` or `collect`"]
pub struct Stream<T> {
    pub(super) graph: Graph,
    /// More than one after a union.
    pub(super) inputs: Vec<Input>,
    /// The step that `name` and `parallelism` apply to.
    pub(super) step: Option<NodeId>,
    /// For the results of windows.
    pub(super) series: Option<Series>,
    record: PhantomData<fn() -> T>,
}

/// What is known of the windows whose results a stream holds.
#[derive(Clone)]
pub(super) struct Series {
    pub layout: Layout,
    pub refires: bool,
}

impl<T: Clone + Send + 'static> Clone for Stream<T> {
    fn clone(&self) -> Self {
        self.allow_copies();
        self.duplicate()
    }
}

impl<T: Send + 'static> Stream<T> {
    pub(super) fn from_node(graph: Graph, node: NodeId) -> Self {
        Self { step: Some(node), ..Self::from_inputs(graph, vec![Input::new::<T>(node, 0)]) }
    }

    pub(super) fn from_inputs(graph: Graph, inputs: Vec<Input>) -> Self {
        Self { graph, inputs, step: None, series: None, record: PhantomData }
    }

    fn duplicate(&self) -> Self {
        Self {
            step: self.step,
            series: self.series.clone(),
            ..Self::from_inputs(self.graph.clone(), self.inputs.clone())
        }
    }

    pub(super) fn allow_copies(&self)
    where
        T: Clone,
    {
        self.inputs
            .iter()
            .for_each(|input| self.graph.allow_copies(input.from, input.port, AnyBatch::duplicate::<T>));
    }

    /// Adds a node that reads this stream, and gives its output.
    pub(super) fn into_node<U: Send + 'static>(self, node: Node) -> Stream<U> {
        let id = self.graph.add(Node { inputs: self.inputs, ..node });
        Stream::from_node(self.graph, id)
    }

    #[track_caller]
    pub(super) fn edit_step<R>(&self, change: impl FnOnce(&mut Node) -> Result<R>) -> Option<R> {
        let no_step =
            || Err(Error::invalid("this call belongs straight after a source or a step, not after a union"));
        self.graph.check(self.step.and_then(|step| self.graph.edit(step, change)).unwrap_or_else(no_step))
    }

    /// Names the last step, for messages and for its stored state.
    ///
    /// Name the steps of a job that you expect to edit: state follows the name wherever the step moves.
    #[track_caller]
    pub fn name(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.edit_step(|node| {
            node.name = Some(name);
            Ok(())
        });
        self
    }

    /// Sets how many instances the last step has. With more than the step before, it gets records in turn.
    #[track_caller]
    pub fn parallelism(self, instances: usize) -> Self {
        self.edit_step(|node| {
            node.parallelism = Some(instances);
            Ok(())
        });
        self
    }

    /// Slows a source to this many records a second.
    #[track_caller]
    pub fn max_rate(self, records_per_second: f64) -> Self {
        self.edit_step(|node| {
            let Role::Source(_, rate) = &mut node.role else {
                return require(false, "`max_rate` belongs straight after a source");
            };
            *rate = Some(records_per_second);
            require(
                records_per_second > 0.0 && records_per_second.is_finite(),
                "the rate must be a number above zero",
            )
        });
        self
    }

    /// The records of both streams. Time is that of the one further behind.
    #[track_caller]
    pub fn union(mut self, other: Self) -> Self {
        if self.graph.accepts(&other.graph) {
            self.inputs.extend(other.inputs);
        }
        Self::from_inputs(self.graph, self.inputs)
    }

    /// A union of streams of two types, each with the route it has. It must go straight into a step.
    #[track_caller]
    pub(super) fn tagged_with<R: Send + 'static>(self, right: Stream<R>) -> Stream<Either<T, R>> {
        let to_left =
            |batch: AnyBatch| batch.typed().map_records(|records| records.map(Either::<T, R>::Left)).erase();
        let to_right =
            |batch: AnyBatch| batch.typed().map_records(|records| records.map(Either::<T, R>::Right)).erase();
        let tagged = |graph, inputs: Vec<Input>, convert| {
            Stream::from_inputs(
                graph,
                inputs.into_iter().map(|input| Input { convert: Some(convert), ..input }).collect(),
            )
        };
        tagged(self.graph, self.inputs, to_left as fn(_) -> _).union(tagged(
            right.graph,
            right.inputs,
            to_right,
        ))
    }

    /// Deals the records out in turn to all the instances of the next step. In a cluster, they stay
    /// in their process.
    pub fn rebalance(self) -> Self {
        self.routed(&Route::Rebalance)
    }

    /// Sends every record to every instance of the next step.
    pub fn broadcast(self) -> Self
    where
        T: Data,
    {
        self.allow_copies();
        self.wired().routed(&Route::Broadcast)
    }

    /// Lets the records go to instances in other processes.
    pub(super) fn wired(mut self) -> Self
    where
        T: Data,
    {
        // A channel that converts its records was wired for the type that it is given.
        self.inputs.iter_mut().for_each(|input| input.wire = input.wire.or(Some(Wire::of::<T>())));
        self
    }

    pub(super) fn routed(mut self, route: &Route) -> Self {
        self.inputs.iter_mut().for_each(|input| input.route = route.clone());
        self
    }

    /// Groups records by a key computed from each. All records of a key go to one instance.
    pub fn key_by<K: Key>(self, key_of: impl Fn(&T) -> K + Send + Sync + 'static) -> KeyedStream<K, T>
    where
        T: Data,
    {
        self.allow_copies();
        KeyedStream::new(self, Arc::new(Computed(key_of)))
    }

    /// As [`key_by`](Self::key_by), for a key that is part of the record. A `String` key is not cloned.
    pub fn key_by_ref<K: Key>(self, key_of: impl Fn(&T) -> &K + Send + Sync + 'static) -> KeyedStream<K, T>
    where
        T: Data,
    {
        self.allow_copies();
        KeyedStream::new(self, Arc::new(Field(key_of)))
    }

    /// Straight after a source: the input that it cannot decode. Unless this stream is taken, such
    /// input fails the job.
    #[track_caller]
    pub fn bad_records(&self) -> Stream<BadRecord> {
        self.offered(BAD, "`bad_records` belongs straight after a source")
    }

    /// Straight after a window or a join: the records that came too late for it.
    ///
    /// `R` is the type of its input, which for a join is an [`Either`](crate::Either).
    #[track_caller]
    pub fn late_records<R: Send + 'static>(&self) -> Stream<R> {
        self.offered(LATE, "`late_records` belongs straight after a window or a join")
    }

    /// Straight after [`set_aside_outliers`](Self::set_aside_outliers): the records it set aside.
    #[track_caller]
    pub fn outliers(&self) -> Self {
        self.offered(OUTLIERS, "`outliers` belongs straight after `set_aside_outliers`")
    }

    /// Straight after a process function: what it emits to this side output.
    #[track_caller]
    pub fn side_output<U: Send + 'static>(&self, side: &SideOutput<U>) -> Stream<U> {
        self.side(side.name, |node| {
            require(node.kind == "process", "`side_output` belongs straight after `process`")
        })
    }

    #[track_caller]
    fn offered<U: Send + 'static>(&self, name: &'static str, rule: &str) -> Stream<U> {
        self.side(name, |node| {
            let offer =
                node.offers.iter().find(|offer| offer.name == name).ok_or_else(|| Error::invalid(rule))?;
            require(
                offer.type_id == TypeId::of::<U>(),
                format_args!("these records are of the type {}", offer.type_name),
            )
        })
    }

    #[track_caller]
    pub(super) fn side<U: Send + 'static>(
        &self,
        name: &'static str,
        check: impl FnOnce(&Node) -> Result<()>,
    ) -> Stream<U> {
        let port = self.edit_step(|node| {
            check(node)?;
            require(
                node.sides.iter().all(|side| side.name != name),
                "this output is taken already; clone its stream",
            )?;
            node.sides.push(SidePort::of::<U>(name));
            Ok(node.sides.len())
        });
        Stream::from_inputs(
            self.graph.clone(),
            Vec::from_iter(self.step.zip(port).map(|(step, port)| Input::new::<U>(step, port))),
        )
    }
}
