//! Gives each operator its stored state, or refuses a snapshot that does not fit the job.

use std::sync::Arc;

use super::layout::Layout;
use super::plan::{Node, NodeId, Plan};
use super::source::saved_partitions;
use crate::error::{Error, Result};
use crate::record::Counts;
use crate::state::{Identity, InstanceState, OperatorState, Outcome, Snapshot};

/// A snapshot, dealt out to the nodes of a plan.
#[derive(Clone)]
pub struct Restored {
    pub checkpoint: Option<u64>,
    pub outcome: Outcome,
    pub counts: Counts,
    /// By node. Empty for a node that starts afresh.
    pub states: Vec<Arc<[InstanceState]>>,
    pub from_savepoint: bool,
    /// How many processes hold the keyed state between them.
    pub holders: usize,
}

pub fn identity(node: &Node) -> Option<Identity> {
    Some(Identity { kind: node.kind.to_owned(), name: node.name.clone(), shape: node.shape.clone()? })
}

impl Restored {
    /// `discarded` names the stored operators whose state the user has given up.
    pub fn deal(snapshot: Option<Snapshot>, plan: &Plan, discarded: &[String]) -> Result<Self> {
        let states = vec![Arc::from([]); plan.nodes.len()];
        let mut restored = Self {
            checkpoint: None,
            outcome: Outcome::Open,
            counts: Counts::default(),
            states,
            from_savepoint: false,
            holders: 1,
        };
        let Some(Snapshot { checkpoint, outcome, counts, mut operators, .. }) = snapshot else {
            return Ok(restored);
        };
        (restored.checkpoint, restored.outcome, restored.counts) = (Some(checkpoint), outcome, counts);
        operators.retain(|stored| !discarded.iter().any(|name| name == handle(stored)));

        let identities = plan.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, identity(node)?)));
        let mut free: Vec<(NodeId, Identity)> = identities.collect();
        // Named state goes first, so that only what is left over is matched by its place.
        operators.sort_by_key(|stored| stored.identity.name.is_none());
        let mut rest = &mut operators[..];
        while let Some((stored, later)) = rest.split_first_mut() {
            let alike = 1 + later.iter().filter(|other| other.identity == stored.identity).count();
            match owner(stored, alike, &free, plan) {
                Ok(place) => {
                    restored.states[free.remove(place).0] = std::mem::take(&mut stored.instances).into()
                }
                Err(_) if stored.instances.iter().all(|it| it.header.is_empty() && it.bodies.is_empty()) => {}
                Err(error) => return Err(error),
            }
            rest = later;
        }
        Ok(restored)
    }

    /// Refuses a snapshot whose sources are not where it left them. This may read files.
    pub fn verify_sources(&self, layout: &Layout) -> Result<()> {
        for (node, source) in layout.plan.sources() {
            let verify = || {
                let saved = saved_partitions(&self.states[node])?;
                let names =
                    layout.partitions.iter().filter(|(source, _)| *source == node).map(|(_, name)| name);
                let mut unread: std::collections::BTreeSet<&String> = names.collect();
                let own: std::collections::BTreeSet<&String> =
                    layout.local_partitions(node).map(|id| &layout.partitions[id as usize].1).collect();
                for saved in &saved {
                    if unread.remove(&saved.name) {
                        own.contains(&saved.name).then(|| source.origin().verify(saved)).transpose()?;
                    } else if !saved.has_ended && !source.origin().discovers_partitions() {
                        let name = &saved.name;
                        return Err(Error::snapshot(format_args!(
                            "its input {name:?} was not read to the end and is gone; put it back, or use a new state directory"
                        )));
                    }
                }
                unread.first().filter(|_| self.outcome == Outcome::Finished).map_or(Ok(()), |name| {
                    Err(Error::snapshot(format_args!(
                        "the stored job has finished and takes no new input such as {name:?}; use a new state directory"
                    )))
                })
            };
            crate::error::contain(verify).map_err(|error| error.in_operator(&layout.places[node].label))?;
        }
        Ok(())
    }
}

/// What `Job::discard_state_of` calls stored state.
fn handle(stored: &OperatorState) -> &str {
    stored.identity.name.as_ref().unwrap_or(&stored.label)
}

/// The place in `free` of the node that owns `stored`, one of `alike` with the same identity.
fn owner(stored: &OperatorState, alike: usize, free: &[(NodeId, Identity)], plan: &Plan) -> Result<usize> {
    let wanted = &stored.identity;
    let places = |test: &dyn Fn(&Identity) -> bool| {
        Vec::from_iter((0..free.len()).filter(|&place| test(&free[place].1)))
    };
    let exact = places(&|node| node == wanted);
    // An operator may be given a name, which is how a user makes an ambiguous edit safe.
    let fitting =
        places(&|node| wanted.name.is_none() && (&node.kind, &node.shape) == (&wanted.kind, &wanted.shape));
    if let Some(candidates) = [&exact, &fitting].into_iter().find(|candidates| candidates.len() == alike) {
        return Ok(candidates[0]);
    }

    let way_out = format!("give up its state with `Job::discard_state_of({:?})`", handle(stored));
    let changed =
        places(&|node| node.name == wanted.name && (wanted.name.is_some() || node.kind == wanted.kind));
    let (label, problem) = match changed.first().map(|&place| &free[place]) {
        _ if !fitting.is_empty() => (
            stored.label.clone(),
            format!(
                "the snapshot has {alike} operator(s) like it without a name and the job has {}, so its state has no \
                 clear owner; give them names and run the job as it was, then make the change, or {way_out}",
                fitting.len()
            ),
        ),
        Some((node, now)) => (
            plan.label(*node),
            format!(
                "its stored state is of a {} ({}), and it is now a {} ({}); change it back, use a new state \
                 directory, or {way_out}",
                wanted.kind, wanted.shape, now.kind, now.shape
            ),
        ),
        None => (
            stored.label.clone(),
            format!("no operator of the job owns its stored state; put it back, or {way_out}"),
        ),
    };
    Err(Error::snapshot(problem).in_operator(&label))
}
