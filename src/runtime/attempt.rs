//! One execution of a job: its arbiters, its actors and the channels between them.

use std::iter::repeat;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use actix::dev::channel::channel;
use actix::{Addr, Arbiter, Context, Recipient};

use super::actor::{Doorbell, OperatorActor, Wiring};
use super::inbox::Inbox;
use super::layout::Layout;
use super::link::{Address, Command, Distance, Link, Mail, Notice};
use super::outbox::Outbox;
use super::pacing::{Pacing, Rate};
use super::plan::{NodeId, Role, Wire};
use super::restore::Restored;
use super::task::Workplace;
use super::threads::Threads;
use super::view::board::Meters;
use crate::config::Settings;
use crate::operators::{HoldReporter, Setup};
use crate::record::PartitionId;
use crate::state::Shard;

/// What stays the same through all the attempts of a job.
pub struct Blueprint {
    pub layout: Layout,
    pub settings: Arc<Settings>,
    pub threads: Threads,
    pub spill_dir: Option<PathBuf>,
}

/// The way to the other processes of a cluster.
pub trait Network {
    /// For a channel, `records` has the node and the input that it belongs to, and who hears of an error.
    fn address(
        &self,
        process: usize,
        instance: usize,
        records: Option<((NodeId, usize), Wire, Link)>,
    ) -> Address;

    /// Is to be called when a partition's watermark has moved.
    fn on_progress(&self) -> Arc<dyn Fn() + Send + Sync>;

    /// The mailboxes are there.
    fn attach(&self, layout: &Layout, meters: &Meters);
}

/// What sets one attempt apart from the others.
pub struct Occasion<'a> {
    pub number: u32,
    /// Checkpoints after this one belong to the attempt.
    pub settled: u64,
    /// For the routing of keys.
    pub seed: u64,
    pub network: Option<&'a dyn Network>,
}

pub struct Attempt {
    pub arbiters: Vec<Arbiter>,
    /// Holding its addresses keeps every mailbox open until the attempt is over.
    pub meters: Meters,
    halted: Arc<AtomicBool>,
}

impl Attempt {
    /// Starts the actors of this process.
    pub fn launch(
        job: &Blueprint,
        restored: &Restored,
        occasion: Occasion<'_>,
        supervisor: Recipient<Notice>,
    ) -> Self {
        let (layout, Occasion { number, settled, seed, network }) = (&job.layout, occasion);
        let mailbox = |instance| match network.filter(|_| !layout.is_local(instance)) {
            Some(network) => {
                let process = (instance - layout.place_of(instance).first_instance) % layout.processes;
                (network.address(process, instance, None), None)
            }
            None => {
                let (sender, receiver) = channel::<OperatorActor>(0);
                (Address::Local(Addr::new(sender).recipient()), Some(receiver))
            }
        };
        let (actors, mailboxes): (Vec<_>, Vec<_>) = (0..layout.instances()).map(mailbox).unzip();
        let widest = layout.places.iter().map(|place| place.parallelism).max().unwrap_or(1);
        let attempt = Self {
            arbiters: (0..widest.div_ceil(layout.processes)).map(|_| Arbiter::new()).collect(),
            meters: Meters::new(layout, restored.counts, actors, seed),
            halted: Arc::default(),
        };
        network.iter().for_each(|network| network.attach(layout, &attempt.meters));
        let link = |instance| Link {
            supervisor: supervisor.clone(),
            attempt: number,
            instance,
            label: layout.place_of(instance).label.as_str().into(),
            counters: Arc::clone(&attempt.meters.counters[instance]),
            gauges: Arc::clone(&attempt.meters.gauges[instance]),
            halted: Arc::clone(&attempt.halted),
        };
        let builder = Builder { job, restored, meters: &attempt.meters, network };

        let mut parts = builder.connect(settled, link).into_iter().zip(mailboxes);
        for (node, place) in layout.places.iter().enumerate() {
            let role = &layout.plan.nodes[node].role;
            let rate = if let Role::Source(_, Some(rate)) = role {
                Some(Arc::new(Mutex::new(Rate::new(
                    *rate
                        / place
                            .parallelism
                            .min(layout.processes)
                            .min(layout.partition_names(node).len().max(1)) as f64,
                ))))
            } else {
                None
            };
            let asks = place
                .stampers
                .iter()
                .filter(|&&stamper| stamper != node && layout.places[stamper].follows_clock);
            let stampers: Vec<_> =
                asks.flat_map(|&it| &attempt.meters.actors[layout.instances_of(it)]).cloned().collect();
            for (index, ((mut inbox, outbox), mailbox)) in (0..place.parallelism).zip(&mut parts) {
                let (instance, Some(mailbox)) = (place.first_instance + index, mailbox) else { continue };
                if !matches!(role, Role::Source(..)) {
                    inbox.end_if_unconnected();
                }
                let link = link(instance);
                let doorbell = Doorbell::new(attempt.meters.actors[instance].clone());
                let workplace = builder.workplace(node, index, link.clone(), &doorbell, rate.clone());
                let (clock, stampers) = (job.settings.clock.clone(), stampers.clone());
                let wiring = Wiring { inbox, outbox, link, doorbell, clock, stampers };
                let (role, presence) = (role.clone(), job.threads.presence());
                attempt.arbiters[index / layout.processes].spawn_fn(move || {
                    let actor = OperatorActor::new(wiring, presence, move || match role {
                        Role::Source(source, _) => source.build(workplace),
                        Role::Operator(build) => build(workplace),
                        Role::Sink(sink, emits_at_once) => sink.build(workplace, emits_at_once),
                    });
                    Context::with_receiver(mailbox).run(actor);
                });
            }
        }
        attempt
    }

    pub fn send(&self, instances: impl Iterator<Item = usize>, mail: impl Fn() -> Mail) {
        instances.for_each(|instance| self.meters.actors[instance].send(mail()));
    }

    pub fn command(&self, instances: impl Iterator<Item = usize>, command: Command) {
        self.send(instances, || Mail::Command(command));
    }

    /// Credits make cycles of addresses, so the actors would never stop by themselves.
    pub fn halt(&self) {
        self.halted.store(true, Ordering::Relaxed);
        self.arbiters.iter().for_each(|arbiter| _ = arbiter.stop());
    }
}

struct Builder<'a> {
    job: &'a Blueprint,
    restored: &'a Restored,
    meters: &'a Meters,
    network: Option<&'a dyn Network>,
}

impl Builder<'_> {
    fn shard(&self, node: NodeId, index: usize) -> Shard {
        let (count, holders) = (self.job.layout.places[node].parallelism, self.restored.holders);
        Shard { index, count, holders, hasher: self.meters.hasher.clone() }
    }

    /// Every process numbers the channels alike, and uses the ends of its own instances.
    fn connect(&self, settled: u64, link: impl Fn(usize) -> Link) -> Vec<(Inbox, Outbox)> {
        let (layout, actors) = (&self.job.layout, &self.meters.actors);
        let mode = self.job.settings.checkpoints.map(|checkpoints| checkpoints.mode).unwrap_or_default();
        let mut ends: Vec<_> =
            actors.iter().map(|_| (Inbox::new(mode, settled), Outbox::default())).collect();
        let nodes = layout.plan.nodes.iter().enumerate();
        for (node, (number, input)) in nodes.flat_map(|(id, it)| repeat(id).zip(it.inputs.iter().enumerate()))
        {
            let mut duplicators = layout.plan.nodes[input.from].duplicators.iter();
            let duplicate =
                duplicators.find(|(port, _)| *port == input.port).map(|(_, duplicate)| *duplicate);
            let all = layout.instances_of(node);
            for (index, sender) in layout.instances_of(input.from).enumerate() {
                for other in layout.receivers(input, index, all.len()) {
                    let (receiver, process) = (all.start + other, other % layout.processes);
                    let distance = match process == index % layout.processes {
                        true if other == index => Distance::SameThread,
                        true => Distance::OtherThread,
                        false => Distance::OtherProcess(all.len()),
                    };
                    let address = match (self.network, input.wire) {
                        (Some(network), Some(wire))
                            if process != layout.process && layout.is_local(sender) =>
                        {
                            network.address(process, receiver, Some(((node, number), wire, link(sender))))
                        }
                        _ => actors[receiver].clone(),
                    };
                    let incoming = ends[receiver].0.next_channel();
                    let outgoing = ends[sender].1.add_channel(address, incoming, distance);
                    ends[receiver].0.add_channel(actors[sender].clone(), outgoing, input, distance);
                }
                let carries_partitions = layout.places[node].partitions.is_some();
                ends[sender].1.add_edge(
                    input.clone(),
                    self.shard(node, index),
                    duplicate,
                    carries_partitions,
                );
            }
        }
        ends
    }

    fn workplace(
        &self,
        node: NodeId,
        index: usize,
        link: Link,
        doorbell: &Arc<Doorbell>,
        rate: Option<Arc<Mutex<Rate>>>,
    ) -> Workplace {
        let Blueprint { layout, settings, threads, spill_dir } = self.job;
        let (place, plan) = (&layout.places[node], &layout.plan);
        let owner = plan.nodes[node].owner.filter(|_| plan.nodes[node].shape.is_none());
        Workplace {
            setup: Setup {
                shard: self.shard(node, index),
                saved: Arc::clone(&self.restored.states[owner.unwrap_or(node)]),
                marks: place.marks,
                partitions: layout.partitions_at(node, index),
                report_hold: self.hold_reporter(node),
                newest: place
                    .stampers
                    .iter()
                    .map(|&stamper| Arc::clone(&self.meters.newest[stamper]))
                    .collect(),
                may_idle: place.may_idle,
                follows_clock: place.follows_clock,
                is_queried: plan.nodes[plan.subject(node)].is_queried,
                waker: Arc::clone(doorbell).into(),
            },
            settings: Arc::clone(settings),
            link,
            threads: threads.clone(),
            sides: plan.nodes[node].sides.clone(),
            has_timestamps: place.has_timestamps,
            pacing: matches!(plan.nodes[node].role, Role::Source(..)).then(|| self.pacing(node, index, rate)),
            spill_dir: spill_dir.clone(),
            from_savepoint: self.restored.from_savepoint,
        }
    }

    fn hold_reporter(&self, node: NodeId) -> Option<HoldReporter> {
        let layout = &self.job.layout;
        layout.places.iter().find(|source| source.paced_by == Some(node))?;
        let is_paced_here: Vec<bool> =
            layout.partitions.iter().map(|it| layout.places[it.0].paced_by == Some(node)).collect();
        let (holds, on_progress) = (Arc::clone(&self.meters.holds), self.network.map(Network::on_progress));
        Some(Arc::new(move |partition, watermark| {
            if is_paced_here[partition as usize] {
                holds.set(partition, watermark);
                on_progress.iter().for_each(|tell_others| tell_others());
            }
        }))
    }

    /// Unless the job asks for alignment, only bounded partitions wait, and only for each other: those
    /// can always go on.
    fn pacing(&self, node: NodeId, index: usize, rate: Option<Arc<Mutex<Rate>>>) -> Pacing {
        let layout = &self.job.layout;
        let place = &layout.places[node];
        let max_drift = place.paced_by.and_then(|stamper| layout.event_stamps(stamper)?.max_drift);
        let takes_part = |source: NodeId| {
            let other = &layout.places[source];
            other.paced_by.is_some()
                && other.component == place.component
                && (other.is_bounded || max_drift.is_some())
        };
        let peers =
            (0..).zip(&layout.partitions).filter(|(_, (source, _))| takes_part(node) && takes_part(*source));
        let own = place.partitions.iter().flat_map(|shares| &shares[index]);
        Pacing {
            holds: Arc::clone(&self.meters.holds),
            peers: peers.map(|(id, _): (PartitionId, _)| id).collect(),
            has_remote_peers: layout.processes > 1,
            max_drift,
            rate,
            timeouts: place.timeouts.clone(),
            partitions: own.map(|&id| (id, layout.partitions[id as usize].1.clone())).collect(),
        }
    }
}
