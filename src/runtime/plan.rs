//! A job as the API builds it: nodes, and the inputs that join them.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "cluster")]
pub use super::cluster::wire::Wire;
use super::operator_task::OperatorTask;
use super::sink::SinkPlan;
use super::source::SourcePlan;
use super::task::{Task, Workplace};
use crate::error::{Error, Result};
use crate::operators::{MarkDetail, Operator, Setup, SidePort};
use crate::record::AnyBatch;
use crate::record::scatter::{self, Scatter};
use crate::state::Shard;

pub type NodeId = usize;

#[derive(Default)]
pub struct Plan {
    /// Every node comes after its inputs.
    pub nodes: Vec<Node>,
    /// The first mistake made in building it. `start` reports it.
    pub mistake: Option<Error>,
}

pub struct Node {
    /// What messages call it, such as `map`.
    pub kind: &'static str,
    pub name: Option<String>,
    pub added_at: &'static Location<'static>,
    pub role: Role,
    pub inputs: Vec<Input>,
    pub parallelism: Option<usize>,
    /// Whether it cannot have more than one instance.
    pub is_single: bool,
    /// For a node with state, the settings that give the state its meaning.
    pub shape: Option<String>,
    /// For a helper that users do not see, the node it works for. It may read that node's snapshot.
    pub owner: Option<NodeId>,
    pub sides: Vec<SidePort>,
    /// The side outputs that the engine can fill here, if the job takes them.
    pub offers: Vec<SidePort>,
    /// By port: how to copy a batch for a second consumer.
    pub duplicators: Vec<(usize, Duplicate)>,
    pub time: TimeUse,
    /// A [`Viewer`](super::query::Viewer) of its state, and the names of the types that it has.
    pub viewer: Option<(Box<dyn std::any::Any + Send + Sync>, &'static str)>,
    pub is_queried: bool,
}

pub type Duplicate = fn(AnyBatch) -> (AnyBatch, AnyBatch);
type Build = dyn Fn(Workplace) -> Result<Box<dyn Task>> + Send + Sync;

#[derive(Clone)]
pub enum Role {
    /// With the most records a second that it may deliver.
    Source(Arc<dyn SourcePlan>, Option<f64>),
    Operator(Arc<Build>),
    /// With whether it emits at once, without waiting for a checkpoint.
    Sink(Arc<dyn SinkPlan>, bool),
}

impl Role {
    pub fn operator<O: Operator>(build: impl Fn(&Setup) -> Result<O> + Send + Sync + 'static) -> Self {
        Self::Operator(Arc::new(move |place| Ok(Box::new(OperatorTask::new(build(&place.setup)?, place)))))
    }
}

/// What a node has to do with time.
#[derive(Clone, Copy, Default)]
pub struct TimeUse {
    pub needs_timestamps: bool,
    pub marks: MarkDetail,
    /// Whether it leaves each record in its source partition.
    pub keeps_partitions: bool,
    pub stamps: Option<Stamps>,
}

/// Where a node's output gets new timestamps.
#[derive(Clone, Copy)]
pub enum Stamps {
    Event(EventStamps),
    Clock,
    /// It has none.
    Erased,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct EventStamps {
    pub has_delay: bool,
    pub idle_after: Option<Duration>,
    pub advance_after: Option<Duration>,
    pub max_drift: Option<Duration>,
}

#[derive(Clone)]
pub struct Input {
    pub from: NodeId,
    pub port: usize,
    pub route: Route,
    pub scatter: Scatter,
    /// Turns the sender's records into the receiver's, for an operator with two inputs.
    pub convert: Option<fn(AnyBatch) -> AnyBatch>,
    /// Whether the receiver's event time waits for this input.
    pub holds_time: bool,
    /// Set if the sender's records can leave their process.
    pub wire: Option<Wire>,
}

/// Without clusters, no code is made for sending records.
#[cfg(not(feature = "cluster"))]
#[derive(Clone, Copy)]
pub struct Wire;

#[cfg(not(feature = "cluster"))]
impl Wire {
    #[allow(clippy::extra_unused_type_parameters)]
    pub fn of<T>() -> Self {
        Self
    }
}

impl Input {
    pub fn new<T: Send + 'static>(from: NodeId, port: usize) -> Self {
        Self {
            from,
            port,
            route: Route::Forward,
            scatter: scatter::by_moving::<T>,
            convert: None,
            holds_time: true,
            wire: None,
        }
    }
}

/// Gives the instance that each record of a batch goes to.
pub type Owners = dyn Fn(&AnyBatch, &Shard) -> Vec<u8> + Send + Sync;

#[derive(Clone)]
pub enum Route {
    /// Each sender has one receiver, so order survives.
    Forward,
    Rebalance,
    Broadcast,
    Keyed(Arc<Owners>),
}

impl Node {
    #[track_caller]
    pub fn new(kind: &'static str, role: Role) -> Self {
        Self {
            kind,
            name: None,
            added_at: Location::caller(),
            role,
            inputs: Vec::new(),
            parallelism: None,
            is_single: false,
            shape: None,
            owner: None,
            sides: Vec::new(),
            offers: Vec::new(),
            duplicators: Vec::new(),
            time: TimeUse::default(),
            viewer: None,
            is_queried: false,
        }
    }
}

impl Plan {
    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The node that users know `node` as.
    pub fn subject(&self, node: NodeId) -> NodeId {
        self.nodes[node].owner.unwrap_or(node)
    }

    /// How messages refer to a node: by its name, or else by the line that added it.
    pub fn label(&self, node: NodeId) -> String {
        let Node { kind, name, added_at, .. } = &self.nodes[self.subject(node)];
        match name {
            Some(name) => format!("{kind} {name:?}"),
            None => format!("{kind} at {}:{}", added_at.file(), added_at.line()),
        }
    }

    pub fn consumers(&self, node: NodeId) -> impl Iterator<Item = (NodeId, &Input)> {
        let inputs =
            self.nodes.iter().enumerate().flat_map(|(id, it)| it.inputs.iter().map(move |input| (id, input)));
        inputs.filter(move |(_, input)| input.from == node)
    }

    pub fn sources(&self) -> impl Iterator<Item = (NodeId, &Arc<dyn SourcePlan>)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| match &node.role {
            Role::Source(source, _) => Some((id, source)),
            _ => None,
        })
    }

    pub fn sinks(&self) -> impl Iterator<Item = (NodeId, &Arc<dyn SinkPlan>)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| match &node.role {
            Role::Sink(sink, _) => Some((id, sink)),
            _ => None,
        })
    }
}
