//! Where the supervisor posts what handles may read. It holds none of the user's values.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use foldhash::quality::SeedableRandomState;

use super::gauges::Gauges;
use super::outline::Outline;
use super::status::{OperatorStatus, PastCheckpoint, PastFailure, Phase, ShardStatus, Status, TrendPoint};
use crate::operators::Newest;
use crate::record::{Counters, Counts};
use crate::runtime::events::JobEvent;
use crate::runtime::layout::Layout;
use crate::runtime::link::Address;
use crate::runtime::pacing::Holds;
use crate::runtime::plan::NodeId;
use crate::state::routing_hasher;
use crate::time::{END_OF_TIME, START_OF_TIME, Timestamp};

const EVENTS_KEPT: usize = 50;
const TREND_KEPT: usize = 120;

/// The live figures of an attempt, and the way to its actors.
#[derive(Clone)]
pub struct Meters {
    pub restored: Counts,
    /// These three are by instance.
    pub counters: Vec<Arc<Counters>>,
    pub gauges: Vec<Arc<Gauges>>,
    pub actors: Vec<Address>,
    /// Routes keys. Savepoints do not depend on it.
    pub hasher: SeedableRandomState,
    pub holds: Arc<Holds>,
    /// By node.
    pub newest: Vec<Arc<Newest>>,
}

impl Meters {
    pub fn new(layout: &Layout, restored: Counts, actors: Vec<Address>, seed: u64) -> Self {
        Self {
            restored,
            counters: (0..layout.instances()).map(|_| Arc::default()).collect(),
            gauges: (0..layout.instances()).map(|_| Arc::default()).collect(),
            actors,
            hasher: routing_hasher(seed),
            holds: Arc::new(Holds::new(layout.partitions.len())),
            newest: layout.places.iter().map(|_| Arc::default()).collect(),
        }
    }

    pub fn counts(&self) -> Counts {
        let mut total = self.restored;
        self.counters.iter().for_each(|counters| total += counters.read());
        total
    }
}

/// What an explanation needs to know of a node.
pub struct Facts {
    pub instances: Range<usize>,
    pub stampers: Vec<NodeId>,
    /// For an `event_time` node: whether it declares a delay.
    pub has_delay: Option<bool>,
    pub follows_clock: bool,
    pub waits_for_time: bool,
    /// For a source: the node that makes its watermarks.
    pub paced_by: Option<NodeId>,
}

struct Sample {
    at: Instant,
    shards: Vec<ShardStatus>,
}

pub struct Board {
    pub name: String,
    pub outline: Outline,
    /// By node.
    pub facts: Vec<Facts>,
    pub partitions: Vec<(NodeId, String)>,
    pub meters: Meters,
    pub processes: usize,
    /// The processes that it waits for, and why they are not there.
    pub missing: Option<String>,
    pub phase: Phase,
    pub checkpoint_started: Option<Instant>,
    checkpoints: u64,
    restarts: u64,
    recent_checkpoints: VecDeque<PastCheckpoint>,
    recent_failures: VecDeque<PastFailure>,
    trend: VecDeque<TrendPoint>,
    /// The last two, oldest first.
    samples: VecDeque<Sample>,
}

fn keep<T>(list: &mut VecDeque<T>, most: usize, newest: T) {
    list.push_back(newest);
    list.drain(..list.len().saturating_sub(most));
}

impl Board {
    pub fn new(name: String, layout: &Layout, restored: Counts) -> Self {
        let (facts, partitions, missing, phase, checkpoint_started, checkpoints, restarts) =
            Default::default();
        let (recent_checkpoints, recent_failures, trend, samples) = Default::default();
        let mut board = Self {
            name,
            outline: Outline::of(&layout.plan),
            facts,
            partitions,
            meters: Meters::new(layout, restored, Vec::new(), 0),
            processes: layout.processes,
            missing,
            phase,
            checkpoint_started,
            checkpoints,
            restarts,
            recent_checkpoints,
            recent_failures,
            trend,
            samples,
        };
        board.begin_attempt(layout, board.meters.clone());
        board
    }

    pub fn begin_attempt(&mut self, layout: &Layout, meters: Meters) {
        let facts = |(node, place): (NodeId, &crate::runtime::layout::Place)| Facts {
            instances: layout.instances_of(node),
            stampers: place.stampers.iter().copied().collect(),
            has_delay: layout.event_stamps(node).map(|stamps| stamps.has_delay),
            follows_clock: place.follows_clock,
            waits_for_time: layout.plan.nodes[node].shape.is_some()
                && layout.plan.nodes[node].time.needs_timestamps,
            paced_by: place.paced_by,
        };
        self.facts = layout.places.iter().enumerate().map(facts).collect();
        self.partitions.clone_from(&layout.partitions);
        self.samples =
            [Sample { at: Instant::now(), shards: vec![ShardStatus::default(); meters.gauges.len()] }].into();
        self.meters = meters;
    }

    pub fn record(&mut self, event: &JobEvent) {
        let at = Timestamp::now();
        match event {
            JobEvent::Started | JobEvent::Restored { .. } => self.phase = Phase::Running,
            &JobEvent::CheckpointDone { checkpoint, took } => {
                (self.checkpoints, self.checkpoint_started) = (self.checkpoints + 1, None);
                keep(&mut self.recent_checkpoints, EVENTS_KEPT, PastCheckpoint { at, checkpoint, took });
            }
            JobEvent::CheckpointTimedOut { .. } => {}
            JobEvent::Failed(error) => {
                self.halt(Phase::Restarting);
                keep(&mut self.recent_failures, EVENTS_KEPT, PastFailure { at, error: error.to_string() });
            }
            JobEvent::RestartingIn(_) => self.restarts += 1,
            JobEvent::GaveUp(_) => self.halt(Phase::Failed),
            JobEvent::Finished(_) => self.halt(Phase::Ended),
        }
    }

    fn halt(&mut self, phase: Phase) {
        (self.phase, self.checkpoint_started) = (phase, None);
        self.meters.actors.clear();
    }

    /// Notes the figures, from which later rates are worked out. It is called once a second.
    pub fn sample(&mut self) {
        let at = Instant::now();
        let shards = self.shards(at, self.samples.len() - 1);
        let of = |is_wanted: fn(&super::outline::Step) -> bool| {
            let steps = self.outline.steps.iter().zip(&self.facts).filter(move |(step, _)| is_wanted(step));
            steps.flat_map(|(_, facts)| &shards[facts.instances.clone()])
        };
        let point = TrendPoint {
            at: Timestamp::now(),
            rate_in: of(|step| step.inputs.is_empty()).map(|shard| shard.rate_out).sum(),
            rate_out: of(|step| step.is_sink).map(|shard| shard.rate_in).sum(),
            watermark: of(|step| step.is_sink).filter_map(|shard| shard.watermark).min(),
        };
        keep(&mut self.trend, TREND_KEPT, point);
        keep(&mut self.samples, 2, Sample { at, shards });
    }

    /// How long the rates of a status have been measured for.
    pub fn observed_for(&self) -> Duration {
        self.samples[0].at.elapsed()
    }

    fn shards(&self, now: Instant, since_sample: usize) -> Vec<ShardStatus> {
        let Sample { at, shards } = &self.samples[since_sample];
        // Only a running job has rates.
        let seconds =
            if self.phase == Phase::Running { (now - *at).as_secs_f64().max(1e-3) } else { f64::INFINITY };
        let shard = |((gauges, counters), before): ((&Arc<Gauges>, &Arc<Counters>), &ShardStatus)| {
            let (records_in, records_out) = (gauges.received.get(), gauges.emitted.get());
            let (busy_time, blocked_time) = (gauges.busy.read(now), gauges.blocked.read(now));
            let share =
                |total: Duration, before| (total.saturating_sub(before).as_secs_f64() / seconds).min(1.0);
            let watermark = gauges.watermark.load(Ordering::Relaxed);
            ShardStatus {
                records_in,
                records_out,
                rate_in: (records_in - before.records_in) as f64 / seconds,
                rate_out: (records_out - before.records_out) as f64 / seconds,
                busy_time,
                blocked_time,
                busy: share(busy_time, before.busy_time),
                blocked: share(blocked_time, before.blocked_time),
                mailbox_fill: gauges.queued_batches.get() as f64
                    / gauges.mailbox_capacity.get().max(1) as f64,
                watermark: (watermark > START_OF_TIME && watermark < END_OF_TIME)
                    .then(|| Timestamp::from_millis(watermark)),
                keys: gauges.keys.get(),
                late: counters.late.get(),
                process: 0,
            }
        };
        self.meters.gauges.iter().zip(&self.meters.counters).zip(shards).map(shard).collect()
    }

    pub fn status(&self) -> Status {
        let shards = self.shards(Instant::now(), 0);
        let steps = self.outline.steps.iter().cloned().zip(&self.facts);
        Status {
            name: self.name.clone(),
            phase: self.phase,
            counts: self.meters.counts(),
            checkpoints: self.checkpoints,
            restarts: self.restarts,
            operators: steps
                .map(|(step, facts)| OperatorStatus {
                    step,
                    shards: (0..self.processes)
                        .cycle()
                        .zip(&shards[facts.instances.clone()])
                        .map(|(process, shard)| ShardStatus { process, ..shard.clone() })
                        .collect(),
                })
                .collect(),
            recent_checkpoints: self.recent_checkpoints.clone().into(),
            recent_failures: self.recent_failures.clone().into(),
            trend: self.trend.clone().into(),
        }
    }
}
