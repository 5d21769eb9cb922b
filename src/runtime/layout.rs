//! Checks a plan, and works out what follows from it: parallelism, partitions and the use of time.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::plan::{EventStamps, Input, Node, NodeId, Plan, Role, Route, Stamps};
use super::source::{Origin, SourcePlan};
use crate::config::{Settings, check_parallelism, require};
use crate::error::{Error, Result};
use crate::operators::{MarkDetail, Partition};
use crate::record::PartitionId;

pub struct Layout {
    pub plan: Plan,
    /// By node.
    pub places: Vec<Place>,
    /// By partition id: its source, and its name there.
    pub partitions: Vec<(NodeId, String)>,
    /// Instance `i` of each node is in the process `i % processes`.
    pub process: usize,
    pub processes: usize,
}

#[derive(Default)]
pub struct Place {
    pub label: String,
    pub parallelism: usize,
    /// Instances are numbered through the whole job, node by node.
    pub first_instance: usize,
    pub has_timestamps: bool,
    /// The nodes that gave the output its timestamps.
    pub stampers: BTreeSet<NodeId>,
    pub may_idle: bool,
    pub follows_clock: bool,
    pub is_bounded: bool,
    /// What the consumers of the output need.
    pub marks: MarkDetail,
    /// For each instance, the partitions whose records reach it in order. `None` after a repartition.
    pub partitions: Option<Vec<Vec<PartitionId>>>,
    /// For a source: the silences that operators downstream want to know of.
    pub timeouts: Vec<Duration>,
    /// For a source: the node whose watermarks pace it.
    pub paced_by: Option<NodeId>,
    /// Nodes with the same number are joined by channels.
    pub component: NodeId,
}

impl Layout {
    /// `partitions_of` lists the partitions of a source, given how many instances could read them.
    pub fn new(
        plan: Plan,
        settings: &Settings,
        partitions_of: impl Fn(&dyn Origin, NodeId, usize) -> Result<Vec<String>>,
    ) -> Result<Self> {
        let (process, processes) = settings.membership().unwrap_or((0, 1));
        let mut layout = Self { plan, places: Vec::new(), partitions: Vec::new(), process, processes };
        for id in 0..layout.plan.nodes.len() {
            let label = layout.plan.label(id);
            let place =
                layout.place(id, settings, &partitions_of).map_err(|error| error.in_operator(&label))?;
            layout.places.push(Place { label, first_instance: layout.instances(), component: id, ..place });
            layout.connect(id);
        }
        for id in (0..layout.places.len()).rev() {
            layout.places[id].marks =
                layout.plan.consumers(id).map(|(to, _)| layout.marks_needed_by(to)).max().unwrap_or_default();
        }
        Ok(layout)
    }

    /// Asks the sources that discover partitions again. Every node keeps its instances.
    pub fn take_in_new_partitions(&mut self, settings: &Settings) -> Result<()> {
        let known = Vec::from_iter((0..self.places.len()).map(|node| self.partition_names(node)));
        self.list_partitions_again(settings, |source, node, parallelism| {
            match source.discovers_partitions() {
                true => source.partitions(parallelism, &known[node]),
                false => Ok(known[node].clone()),
            }
        })
    }

    pub fn list_partitions_again(
        &mut self,
        settings: &Settings,
        partitions_of: impl Fn(&dyn Origin, NodeId, usize) -> Result<Vec<String>>,
    ) -> Result<()> {
        // Listing may fail, and the plan must outlive that.
        let width =
            |node: NodeId| self.plan.nodes[node].parallelism.unwrap_or(settings.parallelism * self.processes);
        let list = |(node, source): (_, &Arc<dyn SourcePlan>)| {
            let names = partitions_of(source.origin(), node, width(node));
            Ok((node, names.map_err(|error| error.in_operator(&self.places[node].label))?))
        };
        let names: HashMap<_, _> = self.plan.sources().map(list).collect::<Result<_>>()?;
        *self = Self::new(std::mem::take(&mut self.plan), settings, |_, node, _| Ok(names[&node].clone()))?;
        Ok(())
    }

    pub fn partition_names(&self, source: NodeId) -> Vec<String> {
        self.partitions.iter().filter(|it| it.0 == source).map(|it| it.1.clone()).collect()
    }

    /// Those that this process reads.
    pub fn local_partitions(&self, source: NodeId) -> impl Iterator<Item = PartitionId> {
        self.places[source]
            .partitions
            .iter()
            .flatten()
            .skip(self.process)
            .step_by(self.processes)
            .flatten()
            .copied()
    }

    pub fn is_local(&self, instance: usize) -> bool {
        (instance - self.place_of(instance).first_instance) % self.processes == self.process
    }

    /// Which of a node's `count` instances the sender with this index sends to. Records stay in their
    /// process unless they must leave it.
    pub fn receivers(&self, input: &Input, sender: usize, count: usize) -> Vec<usize> {
        let nearby = Vec::from_iter((sender % self.processes..count).step_by(self.processes));
        match input.route {
            Route::Forward if nearby.is_empty() => vec![sender % count],
            Route::Forward => vec![nearby[sender / self.processes % nearby.len()]],
            Route::Rebalance if !nearby.is_empty() => nearby,
            _ => (0..count).collect(),
        }
    }

    pub fn instances(&self) -> usize {
        self.places.last().map_or(0, |last| last.first_instance + last.parallelism)
    }

    pub fn instances_of(&self, node: NodeId) -> std::ops::Range<usize> {
        let Place { first_instance, parallelism, .. } = self.places[node];
        first_instance..first_instance + parallelism
    }

    pub fn place_of(&self, instance: usize) -> &Place {
        &self.places[self.places.partition_point(|place| place.first_instance <= instance) - 1]
    }

    pub fn partitions_at(&self, node: NodeId, index: usize) -> Option<Vec<Partition>> {
        let partition = |&id: &PartitionId| {
            let (source, name) = &self.partitions[id as usize];
            // A source without a name is told apart by its place among the others.
            let ordinal = || {
                self.plan
                    .sources()
                    .filter(|(id, _)| id < source && self.plan.nodes[*id].name.is_none())
                    .count()
            };
            let source = self.plan.nodes[*source].name.clone().unwrap_or_else(|| format!("#{}", ordinal()));
            Partition { id, key: format!("{source}/{name}") }
        };
        Some(self.places[node].partitions.as_ref()?[index].iter().map(partition).collect())
    }

    pub fn event_stamps(&self, node: NodeId) -> Option<EventStamps> {
        match self.plan.nodes[node].time.stamps {
            Some(Stamps::Event(stamps)) => Some(stamps),
            _ => None,
        }
    }

    fn place(
        &mut self,
        id: NodeId,
        settings: &Settings,
        partitions_of: impl Fn(&dyn Origin, NodeId, usize) -> Result<Vec<String>>,
    ) -> Result<Place> {
        let node = &self.plan.nodes[id];
        node.parallelism.map_or(Ok(()), check_parallelism)?;
        require(
            !node.is_single || node.parallelism.is_none_or(|it| it == 1),
            "it cannot have more than one instance",
        )?;
        let (wanted, widest) =
            (node.parallelism.or(node.is_single.then_some(1)), settings.parallelism * self.processes);
        if let Role::Source(source, _) = &node.role {
            let names = partitions_of(source.origin(), id, wanted.unwrap_or(widest))?;
            let parallelism = wanted.unwrap_or(match source.origin().discovers_partitions() {
                true => widest,
                false => names.len().clamp(1, widest),
            });
            let ids = (self.partitions.len() as PartitionId..).take(names.len());
            let shares = (0..parallelism).map(|index| ids.clone().skip(index).step_by(parallelism).collect());
            let mut place = Place {
                parallelism,
                is_bounded: source.origin().is_bounded(),
                partitions: Some(shares.collect()),
                ..Place::default()
            };
            node.time.stamps.map_or(Ok(()), |stamps| place.restamp(id, stamps))?;
            self.partitions.extend(names.into_iter().map(|name| (id, name)));
            return Ok(place);
        }

        let places = &self.places;
        let width = |input: &Input| match input.route {
            Route::Forward => places[input.from].parallelism,
            _ => widest,
        };
        let parallelism = wanted.or(node.inputs.iter().map(width).max()).unwrap_or(1);
        for input in self.plan.nodes[id].inputs.iter_mut().filter(|_| wanted.is_some()) {
            if matches!(input.route, Route::Forward) && places[input.from].parallelism < parallelism {
                input.route = Route::Rebalance;
            }
        }
        let node = &self.plan.nodes[id];
        // Each process has its own sinks, and an instance for the records that cannot leave it.
        let is_sink = matches!(node.role, Role::Sink(..));
        let unwired = node.inputs.iter().filter(|input| input.wire.is_none());
        let senders = unwired.map(|input| places[input.from].parallelism).max().unwrap_or(1);
        let least = if is_sink { self.processes } else { senders.min(self.processes) };
        require(
            is_sink || !node.is_single || least == 1,
            "it has one instance, and cannot gather its input in a cluster",
        )?;
        let parallelism = parallelism.max(least);
        let timed: Vec<&Place> =
            node.inputs.iter().filter(|it| it.holds_time).map(|it| &places[it.from]).collect();
        let mut place = Place {
            parallelism,
            has_timestamps: timed.iter().all(|input| input.has_timestamps),
            stampers: timed.iter().flat_map(|input| input.stampers.iter().copied()).collect(),
            may_idle: timed.iter().any(|input| input.may_idle),
            follows_clock: timed.iter().any(|input| input.follows_clock),
            is_bounded: timed.iter().all(|input| input.is_bounded),
            partitions: self.partitions_reaching(node, parallelism),
            ..Place::default()
        };
        let advice = "its input has no timestamps; call `event_time` or `processing_time` on every stream that feeds it";
        require(place.has_timestamps || !node.time.needs_timestamps, advice)?;
        node.time.stamps.map_or(Ok(()), |stamps| place.restamp(id, stamps))?;
        Ok(place)
    }

    fn partitions_reaching(&self, node: &Node, parallelism: usize) -> Option<Vec<Vec<PartitionId>>> {
        let (mut shares, mut seen) = (vec![Vec::new(); parallelism], HashSet::new());
        for input in &node.inputs {
            let is_direct = node.time.keeps_partitions && matches!(input.route, Route::Forward);
            for (index, share) in
                self.places[input.from].partitions.as_ref().filter(|_| is_direct)?.iter().enumerate()
            {
                // A partition that forks and joins again is no longer in order.
                if !share.iter().all(|&partition| seen.insert(partition)) {
                    return None;
                }
                let receiver = self.receivers(input, index, parallelism)[0];
                // News of partitions does not cross between processes.
                if receiver % self.processes != index % self.processes {
                    return None;
                }
                shares[receiver].extend(share);
            }
        }
        Some(shares)
    }

    /// Tells the nodes before `id` what they need to know about it.
    fn connect(&mut self, id: NodeId) {
        let joined: Vec<NodeId> =
            self.plan.nodes[id].inputs.iter().map(|it| self.places[it.from].component).collect();
        self.places
            .iter_mut()
            .filter(|place| joined.contains(&place.component))
            .for_each(|place| place.component = id);

        let (Some(stamps), Some(shares)) = (self.event_stamps(id), &self.places[id].partitions) else {
            return;
        };
        let sources: BTreeSet<NodeId> =
            shares.iter().flatten().map(|&it| self.partitions[it as usize].0).collect();
        for source in sources {
            let place = &mut self.places[source];
            place.timeouts.extend(stamps.idle_after.into_iter().chain(stamps.advance_after));
            place.paced_by = place.paced_by.or(stamps.has_delay.then_some(id));
        }
    }

    fn marks_needed_by(&self, id: NodeId) -> MarkDetail {
        let time = self.plan.nodes[id].time;
        match (time.marks, self.places[id].marks) {
            _ if time.stamps.is_some() => MarkDetail::Progress,
            (own, MarkDetail::Progress) | (MarkDetail::Progress, own) => own,
            // Its results are stamped at the watermark, where the smallest difference can show.
            _ => MarkDetail::Exact,
        }
    }
}

impl Place {
    fn restamp(&mut self, id: NodeId, stamps: Stamps) -> Result<()> {
        self.has_timestamps = !matches!(stamps, Stamps::Erased);
        self.stampers = self.has_timestamps.then_some(id).into_iter().collect();
        (self.may_idle, self.follows_clock) = (false, matches!(stamps, Stamps::Clock));
        let Stamps::Event(stamps) = stamps else { return Ok(()) };
        self.follows_clock = stamps.advance_after.is_some();
        self.may_idle = self.follows_clock || stamps.idle_after.is_some();
        require(
            stamps.has_delay || self.is_bounded,
            "its input may never end, so with `AnyOrder` no window would close; declare a `MaxDelay`",
        )?;
        require(
            self.partitions.is_some() || !(self.may_idle || stamps.max_drift.is_some()),
            "idleness and alignment work on source partitions; call `event_time` before any repartition",
        )
    }
}

/// The checks that need no look at the world outside.
pub fn check_shape(plan: &mut Plan) -> Result<()> {
    plan.mistake.take().map_or(Ok(()), Err)?;
    require(!plan.nodes.is_empty(), "the job is empty; add a source and a sink")?;
    let mut names = HashSet::new();
    for (id, node) in plan.nodes.iter().enumerate() {
        let check =
            |holds, rule| require(holds, rule).map_err(|error: Error| error.in_operator(&plan.label(id)));
        let is_used =
            matches!(node.role, Role::Sink(..)) || node.is_queried || plan.consumers(id).next().is_some();
        check(is_used, "its output goes nowhere; end the stream in a sink, such as `print` or `collect`")?;
        let is_unique =
            node.name.as_ref().filter(|_| node.shape.is_some()).is_none_or(|name| names.insert(name));
        check(is_unique, "another operator has this name, and state is stored by name")?;
    }
    Ok(())
}
