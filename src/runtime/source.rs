//! Hosts the partitions of a source in an actor.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::link::{Command, Cut, Link, News};
use super::lock;
use super::pacing::{Lead, Pacing};
use super::task::{Step, Task, Workplace};
use super::threads::Threads;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::operators::{BAD, Output};
use crate::record::{BadRecord, Batch, Home, Items, PartitionId, Signal};
use crate::state::{InstanceState, Outcome, Part};
use crate::time::{END_OF_TIME, Millis, START_OF_TIME};

/// How long a bounded partition is read before the instance's next one has a turn.
const TURN: Millis = 20;
/// Silence is reported in this many ticks per timeout.
const TICKS_PER_TIMEOUT: u32 = 4;

/// What a partition has to say when it is polled.
pub enum Polled<T> {
    /// Records and undecodable input. Either may be empty.
    Ready(Items<T>, Vec<BadRecord>),
    /// Records are on their way, and the waker will say when.
    Fetching,
    /// It has nothing for now, and the waker will say when it has.
    Quiet,
    Ended,
}

impl<T> Polled<T> {
    /// For a partition that always has records until it ends.
    pub fn unless_empty(records: Vec<T>) -> Self {
        if records.is_empty() { Self::Ended } else { Self::Ready(records.into(), Vec::new()) }
    }
}

/// One partition of a source. It never blocks.
pub trait Feed<T> {
    /// Delivers at most `limit` records.
    fn poll(&mut self, limit: usize) -> Result<Polled<T>>;

    /// Where to send the records just delivered to be freed, if another thread made them.
    fn home(&self) -> Option<Home> {
        None
    }

    /// The position after the records delivered so far.
    fn position(&mut self, checkpoint: u64) -> Result<Vec<u8>>;

    fn commit(&mut self, _checkpoint: u64) {}

    /// Stops reading. Returns whether it must still be polled, for records that it cannot read again.
    fn stop(&mut self) -> bool {
        false
    }
}

/// What a partition is opened with.
pub struct Opening<'a> {
    pub partition: &'a str,
    pub position: Option<&'a [u8]>,
    pub settings: &'a Settings,
    pub waker: Waker,
    pub threads: &'a Threads,
    /// For a feed whose memory only a checkpoint can free.
    pub ask_for_checkpoint: Box<dyn Fn()>,
}

/// What the runtime needs to know of a source before it runs.
pub trait Origin: Send + Sync + 'static {
    /// What kind of source this is, as far as its positions go.
    fn shape(&self) -> String;

    /// Whether its input is sure to end.
    fn is_bounded(&self) -> bool;

    /// Names its partitions. `stored` are those of the snapshot that the job starts from.
    fn partitions(&self, _parallelism: usize, _stored: &[String]) -> Result<Vec<String>> {
        Ok(vec![String::new()])
    }

    /// Refuses a position that no longer fits the input. This may block.
    fn verify(&self, _saved: &SavedPartition) -> Result<()> {
        Ok(())
    }

    /// The files and folders it reads, which no sink may write.
    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The job has ended, well or not.
    fn close(&self) {}
}

/// A source as the runtime sees it. It outlives restarts.
pub trait Connector<T>: Origin {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<T>>>;
}

/// A [`Connector`] with its record type erased.
pub trait SourcePlan: Send + Sync {
    fn origin(&self) -> &dyn Origin;
    fn build(&self, place: Workplace) -> Result<Box<dyn Task>>;
}

impl<T: Send + 'static> SourcePlan for Arc<dyn Connector<T>> {
    fn origin(&self) -> &dyn Origin {
        &**self
    }

    fn build(&self, place: Workplace) -> Result<Box<dyn Task>> {
        Ok(Box::new(SourceTask::new(&**self, place)?))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedPartition {
    pub name: String,
    pub has_ended: bool,
    #[serde(with = "serde_bytes")]
    pub position: Vec<u8>,
}

pub fn saved_partitions(instances: &[InstanceState]) -> Result<Vec<SavedPartition>> {
    let shares: Result<Vec<Vec<SavedPartition>>> = instances.iter().map(InstanceState::header).collect();
    Ok(shares?.concat())
}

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

struct SourceTask<T> {
    partitions: Vec<Partition<T>>,
    output: Output<T>,
    settings: Arc<Settings>,
    pacing: Pacing,
    waker: Waker,
    sizer: BatchSizer,
    is_bounded: bool,
    has_started: bool,
    stop: Option<Outcome>,
    /// The partitions that have ended and not yet said so.
    unannounced: Vec<PartitionId>,
    in_turn: usize,
    turn_ends: Millis,
    rate_allows_at: Option<Millis>,
    outcome: Option<Outcome>,
}

impl<T: Send + 'static> SourceTask<T> {
    fn new(connector: &dyn Connector<T>, mut place: Workplace) -> Result<Self> {
        let pacing = place.pacing.take().expect("every source is given its pacing");
        let saved =
            saved_partitions(&place.setup.saved)?.into_iter().map(|saved| (saved.name.clone(), saved));
        let mut saved: foldhash::HashMap<_, _> = saved.collect();
        let mut partitions = Vec::new();
        for (id, name) in pacing.partitions.iter().cloned() {
            let restored = saved.remove(&name);
            let position = restored.as_ref().map(|saved| &saved.position[..]);
            let (settings, waker, threads) = (&*place.settings, place.waker.clone(), &place.threads);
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
            settings: place.settings,
            pacing,
            waker: place.waker,
            sizer: BatchSizer { recent_records: 0, since: START_OF_TIME },
            is_bounded: connector.is_bounded(),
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
        self.output.forward(Batch {
            records,
            home: partition.feed.as_ref().and_then(|feed| feed.home()),
            ..Batch::default()
        });
        for record in bad {
            self.output.push_side(BAD, record, START_OF_TIME).map_err(Error::data)?;
            self.output.counters.bad.add(1);
        }
        self.output.take().for_each(|(port, batch)| step.outbox.send(port, batch));
        self.tick(index, count > 0, step);
        Ok(())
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
        let Some(limit) = self.limit(step.now).filter(|_| self.outcome.is_none()) else { return Ok(false) };
        let mut read = self.read(limit, step)?;
        if read == Read::HeldBack {
            self.pacing.wake_on_progress(&self.waker);
            read = self.read(limit, step)?;
        }
        Ok(read == Read::News)
    }

    fn wake_at(&self) -> Option<Millis> {
        self.rate_allows_at
            .or_else(|| self.partitions.iter().filter_map(|partition| partition.next_tick).min())
    }

    fn on_command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Start => self.has_started = true,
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
