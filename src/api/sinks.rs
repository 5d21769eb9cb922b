//! Ends a stream in a sink.

use std::fmt::{Debug, Display};
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::graph::Graph;
use super::stream::Stream;
use crate::connectors::sink::collect::{Collected, Collector};
use crate::connectors::sink::custom::{Calling, Holding, Sink};
use crate::connectors::sink::destination::{Destination, TextWriter};
use crate::connectors::sink::encode::{CsvStyle, Encoder, Lines};
use crate::connectors::sink::parts::{PartWriter, Parts};
use crate::connectors::sink::transactional::{TransactionalSink, TwoPhase};
use crate::record::Data;
use crate::runtime::plan::{Node, NodeId, Role};
use crate::runtime::sink::{Traits, Writer, Writers};

/// A sink that has been added to a job.
pub struct SinkStep {
    graph: Graph,
    node: NodeId,
}

impl SinkStep {
    /// Names the sink, for messages and for its stored state.
    pub fn name(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.graph.edit(self.node, |node| node.name = Some(name));
        self
    }

    /// Sets how many instances a [parallel sink](Stream::parallel_sink), or one that writes to a server, has.
    pub fn parallelism(self, instances: usize) -> Self {
        self.graph.edit(self.node, |node| node.parallelism = Some(instances));
        self
    }

    /// Emits each result at once, without waiting for its checkpoint. A restart then repeats some.
    pub fn at_least_once(self) -> Self {
        self.graph.edit(self.node, |node| {
            if let Role::Sink(_, emits_at_once) = &mut node.role {
                *emits_at_once = true;
            }
        });
        self
    }
}

/// In a job with checkpoints, every sink holds its output until a checkpoint covers it. The
/// [fault tolerance page](crate::manual::fault_tolerance) gives the guarantee of each.
impl<T: Send + 'static> Stream<T> {
    /// Prints each record to standard output, in its `Debug` form.
    #[track_caller]
    pub fn print(self) -> SinkStep
    where
        T: Debug,
    {
        self.write(Destination::stdout(), "printed", Lines::debug())
    }

    /// Writes a line per record, in its `Display` form.
    #[track_caller]
    pub fn write_text(self, destination: impl Into<Destination>) -> SinkStep
    where
        T: Display,
    {
        self.write(destination.into(), "text", Lines::display())
    }

    /// Writes a line of JSON per record.
    #[track_caller]
    pub fn write_json_lines(self, destination: impl Into<Destination>) -> SinkStep
    where
        T: Serialize,
    {
        self.write(destination.into(), "JSON Lines", Lines::json())
    }

    /// Writes a CSV row per record, in the default [`CsvStyle`].
    #[track_caller]
    pub fn write_csv(self, destination: impl Into<Destination>) -> SinkStep
    where
        T: Serialize,
    {
        self.write_csv_with(destination, CsvStyle::default())
    }

    /// Writes a CSV row per record.
    #[track_caller]
    pub fn write_csv_with(self, destination: impl Into<Destination>, style: CsvStyle) -> SinkStep
    where
        T: Serialize,
    {
        self.write(destination.into(), "CSV", style)
    }

    /// Writes a folder of part files, split by key, time or size.
    #[track_caller]
    pub fn write_parts(self, parts: Parts<T>) -> SinkStep {
        let traits = Traits {
            file: Some(parts.folder.clone()),
            needs_checkpoints: parts.most_age.is_some(),
            waits_for_actor: false,
        };
        self.single(parts.describe(), traits, PartWriter::new(parts))
    }

    /// Gathers the records in memory.
    #[track_caller]
    pub fn collect(self) -> Collected<T> {
        let collector = Collector::default();
        let results = collector.results.clone();
        self.single("collected output".into(), Traits::default(), collector);
        results
    }

    /// Calls a function for each record, on a thread of its own.
    #[track_caller]
    pub fn for_each(self, function: impl FnMut(T) + Send + 'static) -> SinkStep
    where
        T: Data,
    {
        self.single(CUSTOM.into(), Traits::default(), Holding::new(Calling(function), true))
    }

    /// Passes the records to a sink of your own.
    #[track_caller]
    pub fn sink(self, sink: impl Sink<T>) -> SinkStep
    where
        T: Data,
    {
        self.single(CUSTOM.into(), Traits::default(), Holding::new(sink, false))
    }

    /// As [`sink`](Self::sink), with one for each instance of the step before. `make` gets its index.
    #[track_caller]
    pub fn parallel_sink<S: Sink<T>>(self, make: impl Fn(usize) -> S + Send + Sync + 'static) -> SinkStep
    where
        T: Data,
    {
        self.end(
            CUSTOM.into(),
            Writers::new(Traits::default(), move |index| Holding::new(make(index), false)),
            false,
        )
    }

    /// Passes the records to a sink that commits with each checkpoint. This turns checkpoints on.
    #[track_caller]
    pub fn transactional_sink(self, sink: impl TransactionalSink<T>) -> SinkStep {
        self.single(
            "transactions".into(),
            Traits { needs_checkpoints: true, ..Traits::default() },
            TwoPhase::new(sink),
        )
    }

    #[track_caller]
    fn write(self, destination: Destination, format: &str, encoder: impl Encoder<T>) -> SinkStep {
        let file = destination.regular_file().map(Path::to_owned);
        let shape = format!("{format} output to a {}", if file.is_some() { "file" } else { "stream" });
        self.single(shape, Traits { file, ..Traits::default() }, TextWriter::new(destination, encoder))
    }

    #[track_caller]
    pub(crate) fn single(self, shape: String, traits: Traits, writer: impl Writer<T>) -> SinkStep {
        self.end(shape, Writers::single(traits, writer), true)
    }

    #[track_caller]
    pub(super) fn end(self, shape: String, writers: Writers<T>, is_single: bool) -> SinkStep {
        let node = Node::new("sink", Role::Sink(Arc::new(writers), false));
        let node = self.graph.add(Node { inputs: self.inputs, shape: Some(shape), is_single, ..node });
        SinkStep { graph: self.graph, node }
    }
}

pub(super) const CUSTOM: &str = "output to a custom sink";
