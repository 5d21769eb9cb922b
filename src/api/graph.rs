//! The plan that a job and its streams build together.

use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::runtime::lock;
use crate::runtime::plan::{Duplicate, Node, NodeId, Plan};

#[derive(Clone, Default)]
pub struct Graph(Arc<Mutex<Plan>>);

impl Graph {
    pub fn add(&self, node: Node) -> NodeId {
        lock(&self.0).add(node)
    }

    /// Adds a helper and the node it works for, which `build` makes from the helper's id.
    pub fn add_with_helper(&self, mut helper: Node, build: impl FnOnce(NodeId) -> Node) -> NodeId {
        let mut plan = lock(&self.0);
        helper.owner = Some(plan.nodes.len() + 1);
        let helper = plan.add(helper);
        plan.add(build(helper))
    }

    /// Once the job has started there are no nodes, and a stream that is left over changes nothing.
    pub fn edit<R>(&self, node: NodeId, change: impl FnOnce(&mut Node) -> R) -> Option<R> {
        lock(&self.0).nodes.get_mut(node).map(change)
    }

    pub fn allow_copies(&self, node: NodeId, port: usize, duplicate: Duplicate) {
        self.edit(node, |node| node.duplicators.push((port, duplicate)));
    }

    /// Keeps the first mistake for `start` to report, with the line that made it.
    #[track_caller]
    pub fn check<T>(&self, outcome: Result<T>) -> Option<T> {
        let place = std::panic::Location::caller();
        let note = |error: Error| {
            lock(&self.0).mistake.get_or_insert(error.context(format_args!(
                "{}:{}",
                place.file(),
                place.line()
            )));
        };
        outcome.map_err(note).ok()
    }

    /// Whether a stream of `other` may be used here. If not, both jobs are at fault.
    #[track_caller]
    pub fn accepts(&self, other: &Self) -> bool {
        let is_same = Arc::ptr_eq(&self.0, &other.0);
        if !is_same {
            let mistake = Error::invalid("streams of two jobs cannot be combined");
            self.check::<()>(Err(mistake.clone()));
            other.check::<()>(Err(mistake));
        }
        is_same
    }

    pub fn take(&self) -> Plan {
        std::mem::take(&mut lock(&self.0))
    }
}
