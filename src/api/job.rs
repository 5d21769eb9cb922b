//! A job: its settings, its sources, and starting it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::graph::Graph;
use super::stream::Stream;
use crate::config::{CheckpointMode, FlinkConfig, Options, Restart, Settings, StartFrom, require};
use crate::connectors::source::collection::Collection;
use crate::connectors::source::generator::Generator;
use crate::connectors::source::rewindable::{Rewind, Rewinding};
use crate::connectors::source::{IntoSource, Plugged};
use crate::error::{Result, contain};
use crate::operators::{BAD, SidePort};
use crate::record::BadRecord;
use crate::runtime::plan::{Node, Role};
use crate::runtime::view::outline::Outline;
use crate::runtime::{self, JobEvent, Listener, Report, Running, Subscriber};

/// A dataflow from sources to sinks, and how to run it.
///
/// Set it up, add sources, end each stream in a sink, and then [`run`](Self::run) or
/// [`start`](Self::start) it. A mistake that the types cannot catch is an error from those two,
/// before any record moves.
///
/// ```
/// use greenwave::prelude::*;
///
/// let job = Job::new("squares");
/// let squares = job.collection(1..=3).map(|n| n * n).collect();
/// let report = job.run()?;
/// assert_eq!(squares.take(), [1, 4, 9]);
/// assert_eq!(report.counts.records_in, 3);
/// # Ok::<(), greenwave::Error>(())
/// ```
#[must_use = "a job does nothing until it is run or started"]
pub struct Job {
    name: String,
    pub(crate) options: Options,
    config: FlinkConfig,
    listeners: Vec<Listener>,
    graph: Graph,
}

impl Job {
    /// An empty job. The name appears in the log.
    pub fn new(name: impl Into<String>) -> Self {
        let (options, config, listeners, graph) = Default::default();
        Self { name: name.into(), options, config, listeners, graph }
    }

    /// How many instances a parallel source or a keyed step has, up to 256. By default, one per core.
    pub fn parallelism(mut self, instances: usize) -> Self {
        self.options.parallelism = Some(instances);
        self
    }

    /// Fixes the most records in a batch. By default it follows the rate, up to 4,096. No result
    /// depends on it.
    pub fn batch_size(mut self, records: usize) -> Self {
        self.options.batch_size = Some(records);
        self
    }

    /// What to do after a failure. A strategy turns checkpoints on.
    pub fn restart(mut self, strategy: Restart) -> Self {
        self.options.restart = Some(strategy);
        self
    }

    /// Keeps checkpoints in this folder, so that running the program again resumes the job.
    pub fn state_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.state_dir = Some(folder.into());
        self
    }

    /// Turns checkpoints on, and sets the longest time between them: 1 s by default.
    pub fn checkpoint_interval(mut self, interval: Duration) -> Self {
        self.options.checkpoint_interval = Some(interval);
        self
    }

    /// Whether barriers are aligned. They are by default.
    pub fn checkpoint_mode(mut self, mode: CheckpointMode) -> Self {
        self.options.checkpoint_mode = Some(mode);
        self
    }

    /// When to give up on a checkpoint and begin another: after 10 minutes by default.
    pub fn checkpoint_timeout(mut self, timeout: Duration) -> Self {
        self.options.checkpoint_timeout = Some(timeout);
        self
    }

    /// How many checkpoints to keep: 3 by default.
    pub fn retained_checkpoints(mut self, count: usize) -> Self {
        self.options.retained_checkpoints = Some(count);
        self
    }

    /// How long a stop may take before the job ends with an error: a minute by default.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.options.stop_timeout = Some(timeout);
        self
    }

    /// How long output may be stalled before the cause is logged, once: 30 s by default.
    pub fn stall_warning(mut self, after: Duration) -> Self {
        self.options.stall_warning = Some(after);
        self
    }

    /// Runs the job as one of several processes, each with this job's parallelism.
    #[cfg(feature = "cluster")]
    pub fn cluster(mut self, cluster: crate::Cluster) -> Self {
        self.options.cluster = Some(cluster);
        self
    }

    /// Takes defaults from a Flink configuration. Whatever is set in code wins.
    pub fn config(self, config: FlinkConfig) -> Self {
        Self { config, ..self }
    }

    /// Starts from a savepoint. If the state directory has checkpoints that descend from it, the job
    /// resumes from those, so the same program can be run again after a crash.
    pub fn start_from_savepoint(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.start_from = StartFrom::Savepoint(path.into());
        self
    }

    /// Goes back to an older checkpoint in the state directory. The output since then is repeated.
    pub fn start_from_checkpoint(mut self, checkpoint: u64) -> Self {
        self.options.start_from = StartFrom::Checkpoint(checkpoint);
        self
    }

    /// Gives up the stored state of a step, named as the error that refused it says.
    ///
    /// It applies at every start, so remove the call once the job has stored a new checkpoint.
    pub fn discard_state_of(mut self, step: impl Into<String>) -> Self {
        self.options.discarded_state.push(step.into());
        self
    }

    /// Sends every [`JobEvent`] to an actor: pass `address.recipient()`.
    pub fn subscribe(self, actor: Subscriber) -> Self {
        self.on_event(move |event| actor.do_send(event.clone()))
    }

    /// Calls a function for every [`JobEvent`]. It runs in the supervisor, so it must not block.
    pub fn on_event(mut self, listener: impl FnMut(&JobEvent) + Send + 'static) -> Self {
        self.listeners.push(Box::new(listener));
        self
    }

    /// Adds a source: files, a socket, standard input, an iterator or one of your own.
    #[track_caller]
    pub fn source<S: IntoSource>(&self, source: S) -> Stream<S::Record> {
        self.plug(source.into_source())
    }

    /// Adds a source of your own whose position is stored in checkpoints.
    #[track_caller]
    pub fn rewindable_source<S: Rewind>(&self, source: S) -> Stream<S::Record> {
        self.plug(Plugged::new(Rewinding::new(source)))
    }

    /// Adds records from memory, in order. They are gathered now; [`Iter`](crate::Iter) reads lazily.
    #[track_caller]
    pub fn collection<T: Clone + Serialize + Send + 'static>(
        &self,
        records: impl IntoIterator<Item = T>,
    ) -> Stream<T> {
        self.plug(Plugged::new(Collection::new(Vec::from_iter(records))))
    }

    /// Adds `count` records, each computed from its index, on every core.
    ///
    /// Instance `p` of `n` makes the indices `p`, `p + n` and so on. A restart computes some again, so
    /// the function must always give the same record.
    #[track_caller]
    pub fn generate<T: Send + 'static>(
        &self,
        count: u64,
        record_at: impl Fn(u64) -> T + Send + Sync + 'static,
    ) -> Stream<T> {
        self.plug(Plugged::new(Generator { count: Some(count), record_at: Arc::new(record_at) }))
    }

    /// As [`generate`](Self::generate), without end.
    #[track_caller]
    pub fn generate_endless<T: Send + 'static>(
        &self,
        record_at: impl Fn(u64) -> T + Send + Sync + 'static,
    ) -> Stream<T> {
        self.plug(Plugged::new(Generator { count: None, record_at: Arc::new(record_at) }))
    }

    #[track_caller]
    pub(crate) fn plug<T: Send + 'static>(&self, Plugged(connector): Plugged<T>) -> Stream<T> {
        let shape = Some(connector.shape());
        let node = Node::new("source", Role::Source(Arc::new(connector), None));
        let id = self.graph.add(Node { shape, offers: vec![SidePort::of::<BadRecord>(BAD)], ..node });
        Stream::from_node(self.graph.clone(), id)
    }

    /// The steps added so far, to print as text or as a Mermaid chart.
    pub fn outline(&self) -> Outline {
        self.graph.outline()
    }

    /// Runs the job to its end, blocking this thread.
    pub fn run(self) -> Result<Report> {
        let rule = "`run` would block the actors that the job sends to; use `job.start()?.await`";
        require(!(self.graph.waits_for_actor() && runtime::is_among_actors()), rule)?;
        self.start()?.wait()
    }

    /// Starts the job on threads of its own. It may be called inside actix or tokio.
    ///
    /// It returns once the plan is checked and the snapshot, if there is one, has been read.
    pub fn start(self) -> Result<Running> {
        let plan = self.graph.take();
        let needs_checkpoints = plan.sinks().any(|(_, sink)| sink.traits().needs_checkpoints)
            || plan.sources().any(|(_, source)| source.origin().discovers_partitions());
        contain(|| {
            let settings = Settings::resolve(&self.name, self.options, &self.config, needs_checkpoints)?;
            runtime::start(plan, settings, self.listeners, &self.graph.handle())
        })
    }
}
