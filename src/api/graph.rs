//! The plan that a job and its streams build together.

use std::sync::{Arc, Mutex, OnceLock};

use crate::error::{Error, Result};
use crate::runtime::plan::{Duplicate, Input, Node, NodeId, Plan, Role, Stamps};
use crate::runtime::view::outline::Outline;
use crate::runtime::{JobHandle, lock};

#[derive(Clone, Default)]
pub struct Graph {
    plan: Arc<Mutex<Plan>>,
    /// Set once the job has started.
    handle: Arc<OnceLock<JobHandle>>,
}

impl Graph {
    pub fn add(&self, node: Node) -> NodeId {
        lock(&self.plan).add(node)
    }

    /// Adds a helper and the node it works for, which `build` makes from the helper's id.
    pub fn add_with_helper(&self, mut helper: Node, build: impl FnOnce(NodeId) -> Node) -> NodeId {
        let mut plan = lock(&self.plan);
        helper.owner = Some(plan.nodes.len() + 1);
        let helper = plan.add(helper);
        plan.add(build(helper))
    }

    /// Once the job has started there are no nodes, and a stream that is left over changes nothing.
    pub fn edit<R>(&self, node: NodeId, change: impl FnOnce(&mut Node) -> R) -> Option<R> {
        lock(&self.plan).nodes.get_mut(node).map(change)
    }

    pub fn allow_copies(&self, node: NodeId, port: usize, duplicate: Duplicate) {
        self.edit(node, |node| node.duplicators.push((port, duplicate)));
    }

    /// Keeps the first mistake for `start` to report, with the line that made it.
    #[track_caller]
    pub fn check<T>(&self, outcome: Result<T>) -> Option<T> {
        let place = std::panic::Location::caller();
        let note = |error: Error| {
            lock(&self.plan).mistake.get_or_insert(error.context(format_args!(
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
        let is_same = Arc::ptr_eq(&self.plan, &other.plan);
        if !is_same {
            let mistake = Error::invalid("streams of two jobs cannot be combined");
            self.check::<()>(Err(mistake.clone()));
            other.check::<()>(Err(mistake));
        }
        is_same
    }

    /// If these inputs come straight from one source that knows when its records arrived, has it stamp them.
    pub fn stamp_at_source(&self, inputs: &[Input]) -> bool {
        let mut plan = lock(&self.plan);
        let mut next = if let [only] = inputs { Some(only.from) } else { None };
        while let Some(node) = next.and_then(|id| plan.nodes.get_mut(id)) {
            next = match (&node.role, &node.inputs[..]) {
                (Role::Source(source, _), _) if source.origin().knows_arrivals() => {
                    node.time.stamps = Some(Stamps::Clock);
                    return true;
                }
                (_, [only]) if node.time.keeps_partitions && node.time.stamps.is_none() => Some(only.from),
                _ => None,
            };
        }
        false
    }

    /// Nodes that this crate added for a user's call are known by the line of that call.
    pub fn credit_new_nodes_to(&self, call: &'static std::panic::Location<'static>) {
        let own_folder = file!().trim_end_matches("graph.rs");
        let is_ours = |place: &std::panic::Location<'_>| place.file().starts_with(own_folder);
        lock(&self.plan)
            .nodes
            .iter_mut()
            .filter(|node| is_ours(node.added_at))
            .for_each(|node| node.added_at = call);
    }

    pub fn handle(&self) -> Arc<OnceLock<JobHandle>> {
        Arc::clone(&self.handle)
    }

    pub fn waits_for_actor(&self) -> bool {
        lock(&self.plan).sinks().any(|(_, sink)| sink.traits().waits_for_actor)
    }

    pub fn outline(&self) -> Outline {
        Outline::of(&lock(&self.plan))
    }

    pub fn take(&self) -> Plan {
        std::mem::take(&mut lock(&self.plan))
    }
}
