//! Copies each process's live figures to the others, so that any of them can pace its sources and
//! show the whole job.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::record::{Counter, PartitionId};
use crate::runtime::view::board::Meters;
use crate::time::Millis;

#[derive(Default, Serialize, Deserialize)]
pub struct Figures {
    /// Each partition's hold on time, and its silence.
    holds: Vec<(PartitionId, Millis, Duration)>,
    /// By node.
    newest: Vec<Millis>,
    instances: Vec<Instance>,
}

#[derive(Serialize, Deserialize)]
struct Instance {
    number: usize,
    counters: [u64; 14],
    watermark: Millis,
    busy: Duration,
    blocked: Duration,
}

pub struct Mirror {
    pub meters: Meters,
    pub own_instances: Vec<usize>,
    pub own_partitions: Vec<PartitionId>,
}

impl Mirror {
    fn counters(&self, instance: usize) -> [&Counter; 14] {
        let (counters, gauges) = (&self.meters.counters[instance], &self.meters.gauges[instance]);
        [
            &counters.records_in,
            &counters.records_out,
            &counters.late,
            &counters.partly_late,
            &counters.bad,
            &counters.outliers,
            &counters.unfilled,
            &counters.last_late,
            &counters.newest_at_last_late,
            &gauges.received,
            &gauges.emitted,
            &gauges.queued_batches,
            &gauges.mailbox_capacity,
            &gauges.keys,
        ]
    }

    /// Without the instances, it has only what bears on time.
    pub fn read(&self, with_instances: bool) -> Figures {
        let (Meters { holds, gauges, newest, .. }, now) = (&self.meters, Instant::now());
        let instance = |&number: &usize| Instance {
            number,
            counters: self.counters(number).map(Counter::get),
            watermark: gauges[number].watermark.load(Ordering::Relaxed),
            busy: gauges[number].busy.read(now),
            blocked: gauges[number].blocked.read(now),
        };
        Figures {
            holds: self.own_partitions.iter().map(|&id| (id, holds.get(id), holds.silence(id))).collect(),
            newest: newest.iter().map(|newest| newest.get()).collect(),
            instances: self.own_instances.iter().filter(|_| with_instances).map(instance).collect(),
        }
    }

    pub fn apply(&self, figures: Figures) {
        let Meters { holds, gauges, newest, .. } = &self.meters;
        figures.holds.into_iter().for_each(|(id, watermark, silence)| holds.copy(id, watermark, silence));
        newest.iter().zip(figures.newest).for_each(|(newest, time)| newest.raise(time));
        for Instance { number, counters, watermark, busy, blocked } in figures.instances {
            self.counters(number).iter().zip(counters).for_each(|(counter, value)| counter.set(value));
            gauges[number].watermark.store(watermark, Ordering::Relaxed);
            gauges[number].busy.set(busy);
            gauges[number].blocked.set(blocked);
        }
    }
}
