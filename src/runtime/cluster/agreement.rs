//! What the processes tell each other when they meet, and the checkpoint that each then works out.

use std::hash::BuildHasher;

use serde::{Deserialize, Serialize};

use super::door::Plan;
use crate::config::{Cluster, Settings};
use crate::error::{Error, Result};
use crate::record::Counts;
use crate::runtime::layout::Layout;
use crate::runtime::view::outline::Outline;
use crate::state::{Share, Snapshot, routing_hasher};

#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    /// The manifests of the last two checkpoints in its store, oldest first. They hold all the state
    /// that belongs to no key, which every process needs.
    pub checkpoints: Vec<Snapshot>,
    /// The highest number that it has used for one.
    pub last_checkpoint: u64,
    /// Process 0's is used for a job with no checkpoint yet.
    pub new_line: u64,
    /// If it has run with the others before: the checkpoint that they began from, if any.
    pub began_from: Option<Option<u64>>,
    /// By node: the partitions that a source has discovered.
    pub partitions: Vec<Vec<String>>,
}

/// All that must be the same in every process, in words that fit "it has".
pub fn describe(layout: &Layout, settings: &Settings, origin: Option<u64>) -> Result<Plan> {
    let checkpoints = settings.checkpoints.map_or("no".into(), |it| format!("{:?}", it.mode));
    let mut lines = vec![
        format!("greenwave {}", env!("CARGO_PKG_VERSION")),
        format!("the job {:?}", settings.name),
        format!("given up the state of {:?}", settings.discarded_state),
        format!("{} addresses", layout.processes),
        format!("a parallelism of {} (by default, its number of cores)", settings.parallelism),
        format!(
            "{checkpoints} checkpoints and {} state directory",
            if settings.is_durable() { "a" } else { "no" }
        ),
        origin.map_or("no savepoint".into(), |origin| {
            format!("the savepoint with the checksum {:08x}", origin as u32)
        }),
        format!(
            "a build that hashes a probe to {:x}",
            routing_hasher(0).hash_one((1_usize, "probe", [2_u128]))
        ),
    ];
    for (node, step) in layout.plan.nodes.iter().zip(Outline::of(&layout.plan).steps) {
        let name = node.name.as_ref().map_or(String::new(), |name| format!(" {name:?}"));
        let inputs = node.inputs.iter().zip(step.inputs);
        let inputs =
            inputs.map(|(input, (from, route))| (from, input.port, route, input.wire.map(|it| it.type_name)));
        let (shape, width) = (node.shape.as_deref().unwrap_or("no state"), node.parallelism);
        lines.push(format!(
            "a {}{name} ({shape}, parallelism {width:?}, inputs {:?})",
            node.kind,
            Vec::from_iter(inputs)
        ));
    }
    for (node, source) in layout.plan.sources().filter(|(_, it)| !it.origin().discovers_partitions()) {
        let names = source.origin().partitions(layout.places[node].parallelism, &[])?;
        let (count, checksum) = (names.len(), crc32fast::hash(names.join("\n").as_bytes()));
        lines.push(format!(
            "{count} file(s) or partition(s) for step {node}, whose names have the checksum {checksum:08x}"
        ));
    }
    Ok(lines)
}

/// A state directory belongs to one place in a cluster of one size.
pub fn check_own(checkpoints: &[Snapshot], cluster: &Cluster) -> Result<()> {
    let Some(latest) = checkpoints.last() else { return Ok(()) };
    Share::check(latest.share, Some((cluster.process, cluster.addresses.len())))
}

/// The newest checkpoint that all hold, as each process's manifest of it. An error comes with the
/// processes at fault.
///
/// Only one checkpoint is in flight at a time. So a process is at most one ahead of the others, and
/// then it cannot have heard that all have stored that one.
pub fn newest_common(
    hellos: &[Hello],
    cluster: &Cluster,
) -> Result<Option<Vec<Snapshot>>, (Error, Vec<usize>)> {
    let id = |snapshot: &Snapshot| (snapshot.checkpoint, snapshot.share.map(|share| share.line));
    let copy = |hello: &Hello, wanted| hello.checkpoints.iter().find(|own| id(own) == id(wanted)).cloned();
    let is_complete = |snapshot: &&Snapshot| snapshot.share.is_some_and(|share| share.is_complete);
    let complete =
        hellos.iter().flat_map(|hello| &hello.checkpoints).filter(is_complete).max_by_key(|it| id(it));
    let lacking =
        |wanted| Vec::from_iter((0..hellos.len()).filter(|&it| copy(&hellos[it], wanted).is_none()));
    if let Some((complete, stale)) =
        complete.map(|it| (it, lacking(it))).filter(|(_, stale)| !stale.is_empty())
    {
        let error = Error::snapshot(format_args!(
            "the state of {} is empty, old or another job's: it lacks checkpoint {}, whose output has been \
             released; put its state directory back, or start every process from a savepoint in a new one",
            Vec::from_iter(stale.iter().map(|&it| cluster.name(it))).join(" and "),
            complete.checkpoint
        ));
        return Err((error, stale));
    }
    Ok(hellos[0]
        .checkpoints
        .iter()
        .rev()
        .find_map(|wanted| hellos.iter().map(|hello| copy(hello, wanted)).collect()))
}

/// Puts together the shares of one checkpoint, given by process.
pub fn merge(mut shares: Vec<Snapshot>) -> Snapshot {
    let (processes, mut counts) = (shares.len(), Counts::default());
    shares.iter().for_each(|share| counts += share.counts);
    let mut whole = shares.remove(0);
    for (process, share) in (1..).zip(shares) {
        for (operator, part) in whole.operators.iter_mut().zip(share.operators) {
            let pairs = operator.instances.iter_mut().zip(part.instances);
            pairs.skip(process).step_by(processes).for_each(|(instance, state)| *instance = state);
        }
    }
    Snapshot { counts, share: None, ..whole }
}
