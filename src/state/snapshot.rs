//! What a snapshot is made of, whether it is in memory, in the store or in a savepoint.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Blob, codec};
use crate::error::{Error, Result};
use crate::record::{Counts, Data};

/// Proves that a body can be read back. It runs off the data threads.
pub type Check = fn(&[u8]) -> Result<()>;

/// What one operator instance contributes to one checkpoint.
#[derive(Default)]
pub struct Part {
    /// The state that is written whole each time.
    pub header: Vec<u8>,
    /// State that builds on the instance's last `earlier_bodies` bodies.
    pub body: Option<Arc<Blob>>,
    pub earlier_bodies: usize,
    pub check: Option<Check>,
    /// Marks the body as output that is held for this checkpoint, and dropped once it is released.
    pub pending: Option<u64>,
}

impl Part {
    pub fn of_header(header: Vec<u8>) -> Self {
        Self { header, ..Self::default() }
    }

    pub fn of<T: Data>(state: &T) -> Result<Self> {
        codec::encode(state).map(Self::of_header)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Body {
    /// Unique within a state directory.
    pub id: u64,
    pub pending: Option<u64>,
    /// The store fills in the length and the checksum.
    pub length: u64,
    pub checksum: u32,
    /// Empty in a manifest, and once the store holds the bytes.
    #[serde(skip, default = "no_bytes")]
    pub blob: Arc<Blob>,
    #[serde(skip)]
    pub check: Option<Check>,
}

fn no_bytes() -> Arc<Blob> {
    Arc::new(Blob::Memory(Vec::new()))
}

impl Body {
    pub fn forget_bytes(&mut self) {
        self.blob = no_bytes();
    }
}

/// The state of one operator instance.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InstanceState {
    #[serde(with = "serde_bytes")]
    pub header: Vec<u8>,
    /// Oldest first.
    pub bodies: Vec<Body>,
}

impl InstanceState {
    pub fn apply(&mut self, part: Part, body_id: u64) {
        self.header = part.header;
        self.bodies.drain(..self.bodies.len().saturating_sub(part.earlier_bodies));
        self.bodies.extend(part.body.map(|blob| Body {
            id: body_id,
            pending: part.pending,
            length: 0,
            checksum: 0,
            blob,
            check: part.check,
        }));
    }

    /// Drops the output that was held for checkpoints up to `checkpoint`.
    pub fn release(&mut self, checkpoint: u64) {
        self.bodies.retain(|body| body.pending.is_none_or(|held_for| held_for > checkpoint));
    }

    pub fn header<T: Data>(&self) -> Result<T> {
        codec::decode(&self.header)
    }
}

/// How stored state finds its operator in a job that may have been edited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// What the operator is, such as `window`.
    pub kind: String,
    /// The name that the user gave it.
    pub name: Option<String>,
    /// The settings that give its state a meaning, such as the size of its windows.
    pub shape: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OperatorState {
    pub identity: Identity,
    /// How messages refer to the operator.
    pub label: String,
    pub instances: Vec<InstanceState>,
}

/// Where the job stood when a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// There may be more input.
    Open,
    /// The input has ended or was drained, and every window has closed.
    Finished,
}

/// Marks a snapshot that holds only the instances of one process of a cluster.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Share {
    /// Drawn when the job first starts, and the same in all its processes.
    pub line: u64,
    pub process: usize,
    pub processes: usize,
    /// Whether every process is known to have stored its share.
    pub is_complete: bool,
}

impl Share {
    /// Refuses a checkpoint that was not written by this one of this many processes, or by a lone one.
    pub fn check(share: Option<Self>, membership: Option<(usize, usize)>) -> Result<()> {
        let stored = share.map(|share| (share.process, share.processes));
        let describe = |it: Option<_>| {
            it.map_or("a lone process".into(), |(own, all)| format!("process {own} of {all}"))
        };
        if stored == membership {
            return Ok(());
        }
        Err(Error::snapshot(format_args!(
            "the state directory is that of {}, and this is {}; to move a job, stop it with a savepoint and start \
             from that in new directories",
            describe(stored),
            describe(membership)
        )))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub checkpoint: u64,
    pub outcome: Outcome,
    /// The savepoint or earlier checkpoint that this line of checkpoints was started from.
    pub origin: Option<u64>,
    pub counts: Counts,
    /// In the order of the plan.
    pub operators: Vec<OperatorState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
}

impl Snapshot {
    pub fn instances_mut(&mut self) -> impl Iterator<Item = &mut InstanceState> {
        self.operators.iter_mut().flat_map(|operator| &mut operator.instances)
    }

    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.operators.iter().flat_map(|operator| &operator.instances).flat_map(|instance| &instance.bodies)
    }

    pub fn bodies_mut(&mut self) -> impl Iterator<Item = &mut Body> {
        self.instances_mut().flat_map(|instance| &mut instance.bodies)
    }
}
