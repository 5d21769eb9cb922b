//! What the supervisors of a cluster say to each other. Process 0 leads.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::Counts;
use crate::state::Outcome;

pub const LEADER: usize = 0;

#[derive(Clone, Serialize, Deserialize)]
pub enum Note {
    /// To the leader: all its instances have restored their state.
    Ready,
    /// To the leader: it would like a checkpoint soon, or at once.
    Holding,
    Overflowing,
    /// To the leader: someone there waits for a checkpoint, or for a savepoint.
    Wish {
        savepoint: bool,
    },
    /// To the leader: it has been asked to stop the job, perhaps with a savepoint.
    AskToStop {
        outcome: Outcome,
        savepoint: bool,
    },
    /// To the leader: all its instances have ended.
    Ended {
        outcome: Outcome,
        counts: Counts,
    },
    /// To the leader: it has released the checkpoint's output.
    Done {
        cost: Duration,
    },

    /// From the leader: all are ready.
    Start,
    /// From the leader. With an `ending` it is the last. The `gatherers` write savepoints of it.
    Begin {
        checkpoint: u64,
        ending: Option<(Outcome, Counts)>,
        gatherers: Vec<usize>,
    },
    /// From the leader: all are done.
    Complete,
    /// From the leader. The first counts, so that no process drains while another keeps its windows open.
    Stop(Outcome),

    /// To a gatherer: a piece of its share of the checkpoint, as a savepoint. An empty one is the last.
    Share(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Its last word before it hangs up.
    Leave(Reason),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Reason {
    Finished,
    /// A source has found new partitions.
    Outdated,
    /// With the process where it began, and whether that has given up.
    Failed {
        process: usize,
        message: String,
        is_final: bool,
    },
}
