//! Hosts the partitions of a source in an actor.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::link::{Command, Cut, Link, News};
use super::lock;
use super::pacing::{Lead, Pacing};
use super::source::{Connector, Feed, Opening, Polled, SavedPartition, saved_partitions};
use super::task::{Step, Task, Workplace};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::operators::{BAD, Newest, Output};
use crate::record::{BadRecord, Batch, Items, Mark, PartitionId, Signal};
use crate::state::{Outcome, Part};
use crate::time::{END_OF_TIME, Millis, START_OF_TIME};

/// How long a bounded partition is read before the instance's next one has a turn.
const TURN: Millis = 20;
/// Silence is reported in this many ticks per timeout.
const TICKS_PER_TIMEOUT: u32 = 4;

struct Partition<T> {
    id: PartitionId,
    saved: SavedPartition,
    /// `None` once it has nothing more to deliver in this run.
    feed: Option<Box<dyn Feed<T>>>,
    /// A feed that has ended still hears of the checkpoints that cover it.
    spent: Option<Box<dyn Feed<T>>>,
    lead: Lead,
    next_tick: Option<Millis>,
    silent_for: Duration,
}

/// Makes batches about as large as the records of a millisecond or two.
///
/// Barriers queue behind batches, so full ones in front of a slow step would delay a checkpoint or a
/// stop by minutes.
struct BatchSizer {
    recent_records: usize,
    since: Millis,
}

impl BatchSizer {
    fn size(&mut self, now: Millis) -> usize {
        let halvings = now.abs_diff(self.since) / 100;
        if halvings > 0 {
            self.recent_records >>= halvings.min(31);
            self.since = now;
        }
        1 << (1 + self.recent_records / 48).ilog2()
    }
}

pub struct SourceTask<T> {
    partitions: Vec<Partition<T>>,
    output: Output<T>,
    settings: Arc<Settings>,
    pacing: Pacing,
    waker: Waker,
    link: Link,
    sizer: BatchSizer,
    is_bounded: bool,
    /// Whether its partitions fetch whether or not they are polled.
    reads_all_at_once: bool,
    has_started: bool,
    stop: Option<Outcome>,
    /// The partitions that have ended and not yet said so.
    unannounced: Vec<PartitionId>,
    in_turn: usize,
    turn_ends: Millis,
    rate_allows_at: Option<Millis>,
    outcome: Option<Outcome>,
    /// For a source that stamps records with their arrival.
    stamping: Option<Stamping>,
}

struct Stamping {
    /// The watermarks that operators downstream are waiting for.
    demands: BTreeSet<Millis>,
    newest: Vec<Arc<Newest>>,
}

impl<T: Send + 'static> SourceTask<T> {
    pub fn new(connector: &dyn Connector<T>, mut place: Workplace) -> Result<Self> {
        let pacing = place.pacing.take().expect("every source is given its pacing");
        let saved =
            saved_partitions(&place.setup.saved)?.into_iter().map(|saved| (saved.name.clone(), saved));
        let mut saved: foldhash::HashMap<_, _> = saved.collect();
        let mut partitions = Vec::new();
        for (id, name) in pacing.partitions.iter().cloned() {
            let restored = saved.remove(&name);
            let position = restored.as_ref().map(|saved| &saved.position[..]);
            let (settings, waker, threads) = (&*place.settings, place.setup.waker.clone(), &place.threads);
            let link = place.link.clone();
            let ask_for_checkpoint = Box::new(move || link.tell(News::Holding));
            let feed = match &restored {
                Some(saved) if saved.has_ended => None,
                _ => Some(connector.open(Opening {
                    partition: &name,
                    position,
                    settings,
                    waker,
                    threads,
                    ask_for_checkpoint,
                    from_savepoint: place.from_savepoint,
                    attempt: place.link.attempt,
                })?),
            };
            let saved = restored.unwrap_or(SavedPartition { name, has_ended: false, position: Vec::new() });
            let (lead, silent_for) = Default::default();
            partitions.push(Partition { id, saved, feed, spent: None, lead, next_tick: None, silent_for });
        }
        Ok(Self {
            unannounced: partitions.iter().filter(|it| it.saved.has_ended).map(|it| it.id).collect(),
            partitions,
            output: place.output(),
            stamping: place
                .has_timestamps
                .then(|| Stamping { demands: BTreeSet::new(), newest: place.setup.newest }),
            settings: place.settings,
            pacing,
            waker: place.setup.waker,
            link: place.link,
            sizer: BatchSizer { recent_records: 0, since: START_OF_TIME },
            is_bounded: connector.is_bounded(),
            reads_all_at_once: connector.discovers_partitions(),
            has_started: false,
            stop: None,
            in_turn: 0,
            turn_ends: START_OF_TIME,
            rate_allows_at: None,
            outcome: None,
        })
    }

    /// How many records the next batch may have, if any may go now.
    fn limit(&mut self, now: Millis) -> Option<usize> {
        let size = self
            .settings
            .batch_size
            .unwrap_or_else(|| self.sizer.size(now).min(self.settings.max_batch::<T>()));
        let allowance =
            self.pacing.rate.as_ref().filter(|_| self.stop.is_none()).map(|rate| lock(rate).allowance());
        self.rate_allows_at = allowance.and_then(Result::err).map(|wait| now.saturating_add(wait));
        allowance.unwrap_or(Ok(size)).ok().map(|allowed| allowed.min(size))
    }

    /// Polls the partitions in turn until one has news. Returns whether any is held back by the others.
    fn read(&mut self, limit: usize, step: &mut Step<'_>) -> Result<Read> {
        let (count, slowest) = (self.partitions.len(), self.pacing.slowest());
        let mut outcome = Read::Nothing;
        for index in (self.in_turn..count).chain(0..self.in_turn) {
            let partition = &mut self.partitions[index];
            let Some(feed) = &mut partition.feed else { continue };
            if self.stop.is_none() && self.pacing.is_too_far_ahead(partition.id, &mut partition.lead, slowest)
            {
                (partition.next_tick, outcome) = (None, Read::HeldBack);
                continue;
            }
            match feed.poll(limit)? {
                Polled::Ready(records, bad) => self.deliver(index, records, bad, step)?,
                Polled::Ended => self.retire(index),
                Polled::Outdated => {
                    self.link.tell(News::Outdated);
                    return Ok(Read::Nothing);
                }
                Polled::Fetching if self.reads_all_at_once => {
                    partition.next_tick = None;
                    continue;
                }
                Polled::Fetching => {
                    // Moving on would set every file of a folder reading ahead at once.
                    (partition.next_tick, self.in_turn) = (None, index);
                    return Ok(outcome);
                }
                Polled::Quiet if self.tick(index, false, step) => {}
                Polled::Quiet => continue,
            }
            self.in_turn = index;
            if !self.is_bounded || step.now >= self.turn_ends {
                (self.in_turn, self.turn_ends) = ((index + 1) % count, step.now + TURN);
            }
            return Ok(Read::News);
        }
        Ok(outcome)
    }

    fn deliver(
        &mut self,
        index: usize,
        records: Items<T>,
        bad: Vec<BadRecord>,
        step: &mut Step<'_>,
    ) -> Result<()> {
        let (partition, count) = (&mut self.partitions[index], records.len());
        self.pacing.count(partition.id, &mut partition.lead, count, self.sizer.recent_records / 128);
        self.pacing.rate.iter().for_each(|rate| lock(rate).spend(count));
        self.sizer.recent_records += count;
        self.output.counters.records_in.add(count as u64);
        self.output.partition = partition.id;
        let mut batch = Batch { records, ..Batch::default() };
        if let Some(feed) = &mut partition.feed {
            batch.home = feed.home();
            batch.times = self.stamping.as_ref().map_or(Vec::new(), |_| feed.arrivals());
        }
        let is_new =
            |&(position, time): &(usize, &Millis)| position == 0 || batch.times[position - 1] < *time;
        batch.marks = batch
            .times
            .iter()
            .enumerate()
            .filter(is_new)
            .map(|(position, time)| Mark { position, watermark: time - 1 })
            .collect();
        self.output.forward(batch);
        for record in bad {
            self.output.push_side(BAD, record, START_OF_TIME).map_err(Error::data)?;
            self.output.counters.bad.add(1);
        }
        self.output.take().for_each(|(port, batch)| step.outbox.send(port, batch));
        self.tick(index, count > 0, step);
        Ok(())
    }

    /// Moves time on with the clock, as far as the records still waiting allow. Returns whether it moved.
    fn follow_clock(&mut self, step: &mut Step<'_>) -> bool {
        let feed = self.partitions.first_mut().and_then(|partition| partition.feed.as_mut());
        let (Some(stamping), Some(feed), before) = (&mut self.stamping, feed, self.output.watermark()) else {
            return false;
        };
        let earliest = feed.earliest_arrival(step.now);
        stamping.demands = stamping.demands.split_off(&earliest);
        stamping.newest.iter().for_each(|newest| newest.raise(earliest));
        self.output.advance(earliest - 1);
        self.output.take().for_each(|(port, batch)| step.outbox.send(port, batch));
        self.output.watermark() > before
    }

    fn demand_due(&self) -> Option<Millis> {
        let is_reading = self.has_started && self.partitions.iter().any(|partition| partition.feed.is_some());
        self.stamping.as_ref().filter(|_| is_reading)?.demands.first().map(|demand| demand.saturating_add(1))
    }

    fn retire(&mut self, index: usize) {
        let partition = &mut self.partitions[index];
        (partition.spent, partition.next_tick) = (partition.feed.take(), None);
        // A socket that closes has not ended for good if the job's state lives on.
        let ends_by_itself = self.is_bounded || !self.settings.is_durable();
        if self.stop.map_or(ends_by_itself, |outcome| outcome == Outcome::Finished) {
            partition.saved.has_ended = true;
            self.unannounced.push(partition.id);
        }
    }

    fn tick_period(&self) -> Option<Duration> {
        self.pacing
            .timeouts
            .iter()
            .min()
            .map(|timeout| (*timeout / TICKS_PER_TIMEOUT).max(Duration::from_millis(1)))
    }

    /// Tells consumers that time has passed in which the partition was free to deliver. A tick always
    /// follows a poll, so a partition that was only blocked has records between its ticks.
    fn tick(&mut self, index: usize, has_delivered: bool, step: &mut Step<'_>) -> bool {
        let (Some(period), partition) = (self.tick_period(), &mut self.partitions[index]) else {
            return false;
        };
        let longest =
            self.pacing.timeouts.iter().max().map_or(period, |longest| longest.saturating_add(4 * period));
        let millis = period.as_millis().min(1 << 60) as Millis;
        if has_delivered {
            partition.silent_for = Duration::ZERO;
            partition.next_tick.take_if(|due| step.now > *due + millis);
        }
        if partition.silent_for >= longest {
            partition.next_tick = None;
            return false;
        }
        let due = partition.next_tick.get_or_insert(step.now + millis);
        let is_due = *due <= step.now;
        if is_due {
            *due += millis;
            partition.silent_for += period;
            step.outbox.send_signal(Signal::PartitionTick(partition.id, period));
        }
        is_due
    }

    fn announce_ends(&mut self, step: &mut Step<'_>) {
        self.unannounced.drain(..).for_each(|id| step.outbox.send_signal(Signal::PartitionEnded(id)));
        if self.partitions.iter().any(|partition| partition.feed.is_some()) {
            return;
        }
        self.outcome = Some(Outcome::Open);
        if self.partitions.iter().all(|partition| partition.saved.has_ended) {
            self.outcome = Some(Outcome::Finished);
            self.output.advance(END_OF_TIME);
            self.output.take().for_each(|(port, batch)| step.outbox.send(port, batch));
        }
    }
}

#[derive(PartialEq)]
enum Read {
    News,
    Nothing,
    HeldBack,
}

impl<T: Send + 'static> Task for SourceTask<T> {
    fn poll(&mut self, step: &mut Step<'_>) -> Result<bool> {
        if !self.has_started {
            return Ok(false);
        }
        self.announce_ends(step);
        if self.demand_due().is_some_and(|due| due <= step.now) && self.follow_clock(step) {
            return Ok(true);
        }
        let Some(limit) = self.limit(step.now).filter(|_| self.outcome.is_none()) else { return Ok(false) };
        let mut read = self.read(limit, step)?;
        if read == Read::HeldBack {
            self.pacing.wake_on_progress(&self.waker);
            read = self.read(limit, step)?;
        }
        Ok(read == Read::News)
    }

    fn wake_at(&self) -> Option<Millis> {
        let for_input = self
            .rate_allows_at
            .or_else(|| self.partitions.iter().filter_map(|partition| partition.next_tick).min());
        for_input.into_iter().chain(self.demand_due()).min()
    }

    fn on_command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Start => self.has_started = true,
            Command::Demand(watermark) => {
                self.stamping.iter_mut().for_each(|it| _ = it.demands.insert(watermark))
            }
            Command::Commit(checkpoint) => {
                let feeds =
                    self.partitions.iter_mut().filter_map(|it| it.feed.as_mut().or(it.spent.as_mut()));
                feeds.for_each(|feed| feed.commit(checkpoint));
            }
            Command::Stop(outcome) if self.stop.is_none() => {
                self.stop = Some(outcome);
                for index in 0..self.partitions.len() {
                    let partition = &mut self.partitions[index];
                    partition.feed =
                        partition.feed.take().or(partition.spent.take_if(|_| !partition.saved.has_ended));
                    if partition.feed.as_mut().is_some_and(|feed| !feed.stop()) {
                        self.retire(index);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn cut(&mut self, cut: Cut, link: &Link, step: &mut Step<'_>) -> Result<()> {
        // What the snapshot says has ended must also have ended for the operators downstream.
        self.unannounced.drain(..).for_each(|id| step.outbox.send_signal(Signal::PartitionEnded(id)));
        self.follow_clock(step);
        step.outbox.send_cut(cut);
        cut.acknowledge(link, || {
            if self.settings.checkpoints.is_none() {
                return Ok(Part::default());
            }
            for Partition { saved, feed, spent, .. } in &mut self.partitions {
                if let Some(feed) = feed.as_mut().or(spent.as_mut()) {
                    saved.position = feed.position(cut.checkpoint())?;
                }
            }
            Part::of(&Vec::from_iter(self.partitions.iter().map(|partition| partition.saved.clone())))
        })
    }

    fn outcome(&self) -> Option<Outcome> {
        self.outcome
    }
}
