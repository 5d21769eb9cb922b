//! Gives records their timestamps, and derives a watermark for each source partition.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::{HoldReporter, MarkDetail, Newest, Operator, Output, Partition, Setup};
use crate::error::Result;
use crate::record::{Batch, Items, Mark, PartitionId, Signal};
use crate::state::Part;
use crate::time::{END_OF_TIME, Frontier, Millis, START_OF_TIME};

/// How watermarks follow from timestamps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watermarks {
    /// `None` lets time advance only when the input ends.
    pub delay: Option<Millis>,
    pub idle_after: Option<Duration>,
    pub advance_after: Option<Duration>,
}

struct PartitionTime {
    partition: Partition,
    newest: Millis,
    has_ended: bool,
    /// How long it has had nothing to deliver. `None` if it has delivered since the last tick.
    silent_for: Option<Duration>,
    /// While its time runs on with the clock, how far the clock is ahead of `newest`.
    behind_clock: Option<Millis>,
}

pub struct EventTime<T, F> {
    time_of: Arc<F>,
    rule: Watermarks,
    marks: MarkDetail,
    partitions: Vec<PartitionTime>,
    place_of: Box<dyn Fn(PartitionId) -> usize>,
    frontier: Frontier,
    demands: BTreeSet<Millis>,
    report_hold: Option<HoldReporter>,
    newest: Vec<Arc<Newest>>,
    record: PhantomData<fn(T)>,
}

impl<T, F> EventTime<T, F> {
    pub fn new(time_of: Arc<F>, rule: Watermarks, setup: &Setup) -> Result<Self> {
        let mut saved = BTreeMap::<String, Millis>::new();
        for instance in setup.saved.iter() {
            for (key, newest) in instance.header::<Vec<(String, Millis)>>()? {
                saved.entry(key).and_modify(|other| *other = newest.min(*other)).or_insert(newest);
                setup.newest.iter().for_each(|shared| shared.raise(newest));
            }
        }
        let (partitions, place_of) = setup.partitions();
        let restore = |partition: Partition| PartitionTime {
            newest: saved.get(&partition.key).copied().unwrap_or(START_OF_TIME),
            partition,
            has_ended: false,
            silent_for: Some(Duration::ZERO),
            behind_clock: None,
        };
        Ok(Self {
            time_of,
            rule,
            marks: setup.marks,
            frontier: Frontier::new(partitions.len()),
            partitions: partitions.into_iter().map(restore).collect(),
            place_of: Box::new(place_of),
            demands: BTreeSet::new(),
            report_hold: setup.report_hold.clone(),
            newest: setup.newest.clone(),
            record: PhantomData,
        })
    }

    fn watermark_of(&self, newest: Millis) -> Millis {
        self.rule.delay.map_or(START_OF_TIME, |delay| newest.saturating_sub(delay).saturating_sub(1))
    }

    fn publish(&mut self, place: usize) {
        let PartitionTime { newest, has_ended, .. } = self.partitions[place];
        self.frontier.advance(place, self.watermark_of(newest));
        if has_ended {
            self.frontier.advance(place, END_OF_TIME);
        }
        self.newest.iter().for_each(|shared| shared.raise(newest));
        if let Some(report) = &self.report_hold {
            report(self.partitions[place].partition.id, self.frontier.hold(place));
        }
    }

    /// The watermarks to put between these records. See [`MarkDetail`].
    fn marks_between(&self, times: &[Millis], place: usize, mut emitted: Millis) -> Vec<Mark> {
        let limit = self.frontier.limit_for(place);
        let mut newest = self.partitions[place].newest;
        let mut marks = Vec::new();
        for (position, &time) in times.iter().enumerate() {
            let watermark = self.watermark_of(newest).min(limit);
            // A record just past the watermark can still touch a session that has closed.
            if watermark > emitted && (self.marks == MarkDetail::Exact || time <= watermark + 1) {
                marks.push(Mark { position, watermark });
                emitted = watermark;
            }
            newest = newest.max(time);
        }
        marks
    }

    fn emit_watermark<U: Send + 'static>(&mut self, out: &mut Output<U>) {
        out.advance(self.frontier.watermark());
        while self.demands.first().is_some_and(|&demand| demand <= out.watermark()) {
            self.demands.pop_first();
        }
    }
}

impl<T: Send + 'static, F: Fn(&T) -> Millis + 'static> Operator for EventTime<T, F> {
    type In = T;
    type Out = T;

    fn open(&mut self, out: &mut Output<T>) {
        (0..self.partitions.len()).for_each(|place| self.publish(place));
        self.emit_watermark(out);
    }

    fn on_batch(&mut self, mut batch: Batch<Items<T>>, out: &mut Output<T>) -> Result<()> {
        let input_has_ended = batch.marks.last().is_some_and(|mark| mark.watermark == END_OF_TIME);
        if !batch.records.is_empty() {
            let place = (self.place_of)(batch.partition);
            let (mut newest, mut worst_lag) = (self.partitions[place].newest, 0);
            let time_of = &*self.time_of;
            let stamp = |record| {
                let time = time_of(record);
                newest = newest.max(time);
                worst_lag = worst_lag.max(newest.wrapping_sub(time) as u64);
                time
            };
            batch.times = batch.records.iter().map(stamp).collect();
            self.frontier.set_idle(place, false);
            let needs_marks = match (self.marks, self.rule.delay) {
                (MarkDetail::Progress, _) | (_, None) => false,
                (MarkDetail::Lateness, Some(delay)) => worst_lag >= delay as u64,
                (MarkDetail::Exact, _) => true,
            };
            batch.marks = if needs_marks {
                self.marks_between(&batch.times, place, out.watermark())
            } else {
                Vec::new()
            };
            out.forward(batch);
            let partition = &mut self.partitions[place];
            (partition.newest, partition.silent_for, partition.behind_clock) = (newest, None, None);
            self.publish(place);
            self.emit_watermark(out);
        }
        if input_has_ended {
            (0..self.partitions.len()).for_each(|place| self.frontier.advance(place, END_OF_TIME));
            out.advance(END_OF_TIME);
        }
        Ok(())
    }

    fn on_signal(&mut self, signal: Signal, out: &mut Output<T>) -> Result<()> {
        let (Signal::PartitionEnded(id) | Signal::PartitionTick(id, _)) = signal else { return Ok(()) };
        let place = (self.place_of)(id);
        let partition = &mut self.partitions[place];
        if let Signal::PartitionTick(_, passed) = signal {
            let silent_for = partition.silent_for.map_or(Duration::ZERO, |before| before + passed);
            partition.silent_for = Some(silent_for);
            let has_passed = |limit: Option<Duration>| limit.is_some_and(|limit| silent_for >= limit);
            if has_passed(self.rule.advance_after) && partition.newest > START_OF_TIME {
                let last_heard = out.now.saturating_sub(silent_for.as_millis() as Millis);
                partition.behind_clock.get_or_insert(last_heard.saturating_sub(partition.newest));
            } else if has_passed(self.rule.idle_after) || has_passed(self.rule.advance_after) {
                self.frontier.set_idle(place, true);
            }
        } else {
            (partition.has_ended, partition.behind_clock) = (true, None);
        }
        self.publish(place);
        self.on_clock(out)
    }

    fn is_idle(&self) -> Option<bool> {
        Some(self.frontier.is_idle())
    }

    fn clock_due(&self) -> Option<Millis> {
        let needed = self.demands.first()?.saturating_add(self.rule.delay?).saturating_add(1);
        let behind = self.partitions.iter().filter(|partition| partition.newest < needed);
        behind.filter_map(|partition| Some(needed.saturating_add(partition.behind_clock?))).min()
    }

    fn on_clock(&mut self, out: &mut Output<T>) -> Result<()> {
        for place in 0..self.partitions.len() {
            let partition = &mut self.partitions[place];
            if let Some(behind_clock) = partition.behind_clock {
                partition.newest = partition.newest.max(out.now.saturating_sub(behind_clock));
                self.publish(place);
            }
        }
        self.emit_watermark(out);
        Ok(())
    }

    fn on_demand(&mut self, watermark: Millis) {
        if watermark > self.frontier.watermark() {
            self.demands.insert(watermark);
        }
    }

    fn snapshot(&mut self) -> Result<Part> {
        Part::of(&Vec::from_iter(
            self.partitions.iter().map(|time| (time.partition.key.clone(), time.newest)),
        ))
    }
}
