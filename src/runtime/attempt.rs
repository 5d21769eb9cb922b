//! One execution of a job: its arbiters, its actors and the channels between them.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use actix::dev::channel::{AddressReceiver, channel};
use actix::{Addr, Arbiter, Context, Recipient};

use super::actor::{Doorbell, OperatorActor, Wiring};
use super::inbox::Inbox;
use super::layout::Layout;
use super::link::{Command, Link, Mail, Notice};
use super::outbox::Outbox;
use super::pacing::{Pacing, Rate};
use super::plan::{NodeId, Role, Route};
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

pub struct Attempt {
    pub arbiters: Vec<Arbiter>,
    /// Holding its addresses keeps every mailbox open until the attempt is over.
    pub meters: Meters,
    halted: Arc<AtomicBool>,
}

impl Attempt {
    /// Starts every actor. Checkpoints after `settled` belong to this attempt.
    pub fn launch(
        job: &Blueprint,
        restored: &Restored,
        number: u32,
        settled: u64,
        supervisor: Recipient<Notice>,
    ) -> Self {
        let layout = &job.layout;
        let mailbox = |_| {
            let (sender, receiver) = channel::<OperatorActor>(0);
            (Addr::new(sender).recipient(), receiver)
        };
        let (actors, mailboxes): (Vec<Recipient<Mail>>, Vec<AddressReceiver<_>>) =
            (0..layout.instances()).map(mailbox).unzip();
        let widest = layout.places.iter().map(|place| place.parallelism).max().unwrap_or(1);
        let attempt = Self {
            arbiters: (0..widest).map(|_| Arbiter::new()).collect(),
            meters: Meters::new(layout, restored.counts, actors),
            halted: Arc::default(),
        };
        let builder = Builder { job, restored, meters: &attempt.meters };

        let mut parts = builder.connect(&attempt.meters.actors, settled).into_iter().zip(mailboxes);
        for (node, place) in layout.places.iter().enumerate() {
            let role = &layout.plan.nodes[node].role;
            let rate = if let Role::Source(_, Some(rate)) = role {
                Some(Arc::new(Mutex::new(Rate::new(*rate))))
            } else {
                None
            };
            let asks = place
                .stampers
                .iter()
                .filter(|&&stamper| stamper != node && layout.places[stamper].follows_clock);
            let stampers: Vec<_> =
                asks.flat_map(|&it| &attempt.meters.actors[layout.instances_of(it)]).cloned().collect();
            for (index, ((inbox, outbox), mailbox)) in (0..place.parallelism).zip(&mut parts) {
                let instance = place.first_instance + index;
                let link = Link {
                    supervisor: supervisor.clone(),
                    attempt: number,
                    instance,
                    label: place.label.as_str().into(),
                    counters: Arc::clone(&attempt.meters.counters[instance]),
                    gauges: Arc::clone(&attempt.meters.gauges[instance]),
                    halted: Arc::clone(&attempt.halted),
                };
                let doorbell = Doorbell::new(attempt.meters.actors[instance].clone());
                let workplace = builder.workplace(node, index, link.clone(), &doorbell, rate.clone());
                let (clock, stampers) = (job.settings.clock.clone(), stampers.clone());
                let wiring = Wiring { inbox, outbox, link, doorbell, clock, stampers };
                let (role, presence) = (role.clone(), job.threads.presence());
                attempt.arbiters[index].spawn_fn(move || {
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
        instances.for_each(|instance| self.meters.actors[instance].do_send(mail()));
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
}

impl Builder<'_> {
    fn shard(&self, node: NodeId, index: usize) -> Shard {
        Shard { index, count: self.job.layout.places[node].parallelism, hasher: self.meters.hasher.clone() }
    }

    fn connect(&self, actors: &[Recipient<Mail>], settled: u64) -> Vec<(Inbox, Outbox)> {
        let layout = &self.job.layout;
        let mode = self.job.settings.checkpoints.map(|checkpoints| checkpoints.mode).unwrap_or_default();
        let mut ends: Vec<_> =
            actors.iter().map(|_| (Inbox::new(mode, settled), Outbox::default())).collect();
        for (node, input) in layout
            .plan
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(id, it)| it.inputs.iter().map(move |input| (id, input)))
        {
            let mut duplicators = layout.plan.nodes[input.from].duplicators.iter();
            let duplicate =
                duplicators.find(|(port, _)| *port == input.port).map(|(_, duplicate)| *duplicate);
            for (index, sender) in layout.instances_of(input.from).enumerate() {
                let all = layout.instances_of(node);
                let next = all.start + index % all.len();
                for receiver in if matches!(input.route, Route::Forward) { next..next + 1 } else { all } {
                    let crosses_threads = receiver - layout.places[node].first_instance != index;
                    let incoming = ends[receiver].0.next_channel();
                    let outgoing =
                        ends[sender].1.add_channel(actors[receiver].clone(), incoming, crosses_threads);
                    ends[receiver].0.add_channel(actors[sender].clone(), outgoing, input, crosses_threads);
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
        let holds = Arc::clone(&self.meters.holds);
        Some(Arc::new(move |partition, watermark| {
            if is_paced_here[partition as usize] {
                holds.set(partition, watermark);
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
            max_drift,
            rate,
            timeouts: place.timeouts.clone(),
            partitions: own.map(|&id| (id, layout.partitions[id as usize].1.clone())).collect(),
        }
    }
}
