//! Input that cannot be read twice: sockets, pipes, iterators and plain custom sources.
//!
//! A thread reads it, and outlives restarts. What it has read stays in a backlog until a checkpoint
//! covers it, so that a restart can replay it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::task::Waker;
use std::time::Duration;

use atomic_waker::AtomicWaker;
use crossbeam_channel::{Receiver, Sender};
use serde::{Deserialize, Serialize};

use super::replay::{Replay, new_run};
use crate::error::{Error, Result, contain};
use crate::record::{BadRecord, Items};
use crate::runtime::source::{Connector, Feed, Opening, Origin, Polled, SavedPartition};
use crate::runtime::{Threads, lock};
use crate::state::codec;

/// How long a stop waits for a read that is under way.
const STOP_GRACE: Duration = Duration::from_millis(250);
/// How many parcels one poll takes at most.
const PARCELS_PER_POLL: usize = 4096;

/// What a new process feeds a source that cannot rewind. Only its user can know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    /// The same records again from the first, so those already processed are skipped.
    SameInput,
    /// Only records that the job has not seen.
    NewInput,
}

pub enum Parcel<T> {
    One(T),
    Many(Items<T>),
    Bad(Box<BadRecord>),
    Done(Result<()>),
}

/// The reading thread's end of a tap.
pub struct Spout<T> {
    parcels: Sender<Parcel<T>>,
    waker: AtomicWaker,
    is_stopped: AtomicBool,
    /// Set when a stop has waited long enough for the thread.
    is_abandoned: AtomicBool,
    is_durable: AtomicBool,
    interrupt: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    stopping: Condvar,
}

impl<T> Spout<T> {
    /// Waits for room.
    #[inline]
    pub fn send(&self, parcel: Parcel<T>) {
        let _job_has_ended = self.parcels.send(parcel);
        self.waker.wake();
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }

    /// Says how to break off the read that follows. Check `is_stopped` after this.
    pub fn interrupt_with(&self, interrupt: Option<Box<dyn FnOnce() + Send>>) {
        *lock(&self.interrupt) = interrupt;
    }

    /// Sleeps, unless the job stops.
    pub fn pause(&self, length: Duration) {
        let _guard = self.stopping.wait_timeout_while(lock(&self.interrupt), length, |_| !self.is_stopped());
    }

    /// Ctrl-C ends the program that feeds a pipe too. The end of the pipe must not get ahead of the
    /// stop and mark stored state as finished for good.
    pub fn give_way_to_a_stop(&self) {
        if self.is_durable.load(Ordering::Acquire) {
            self.pause(STOP_GRACE / 2);
        }
    }

    fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
        lock(&self.interrupt).take().into_iter().for_each(|interrupt| interrupt());
        self.stopping.notify_all();
    }
}

/// Reads until the input ends or the spout is stopped. After an error, a restart calls it again.
type Read<T> = dyn FnMut(&Spout<T>) -> Result<()> + Send;

pub struct Nature {
    pub what: String,
    pub is_bounded: bool,
    pub resume: Option<Resume>,
    /// Whether a read may never return, so that the end of the job must not wait for it.
    pub may_block_for_good: bool,
    /// How many parcels may wait.
    pub room: usize,
}

pub struct Tap<T>(Arc<Shared<T>>);

struct Shared<T> {
    nature: Nature,
    /// Tells this process's positions from another's.
    run: u64,
    read: Arc<Mutex<Box<Read<T>>>>,
    spout: Arc<Spout<T>>,
    backlog: Mutex<Backlog<T>>,
}

struct Backlog<T> {
    parcels: Receiver<Parcel<T>>,
    entries: VecDeque<Result<T, Box<BadRecord>>>,
    /// The number of the first entry, counted through the whole input.
    first: u64,
    /// How much of the input an earlier process has dealt with, and is still to be passed over.
    to_skip: u64,
    reader: Reader,
    /// Counts the feeds opened. Only the latest may touch the backlog.
    generation: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    Absent,
    Running,
    Finished,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Position {
    run: u64,
    delivered: u64,
}

impl<T> Tap<T> {
    pub fn new(nature: Nature, read: impl FnMut(&Spout<T>) -> Result<()> + Send + 'static) -> Self {
        let (sender, parcels) = crossbeam_channel::bounded(nature.room);
        let (waker, is_stopped, is_abandoned, is_durable, interrupt, stopping) = Default::default();
        let entries = VecDeque::new();
        Self(Arc::new(Shared {
            nature,
            run: new_run(),
            read: Arc::new(Mutex::new(Box::new(read))),
            spout: Arc::new(Spout {
                parcels: sender,
                waker,
                is_stopped,
                is_abandoned,
                is_durable,
                interrupt,
                stopping,
            }),
            backlog: Mutex::new(Backlog {
                parcels,
                entries,
                first: 0,
                to_skip: 0,
                reader: Reader::Absent,
                generation: 0,
            }),
        }))
    }
}

impl<T: Send + 'static> Origin for Tap<T> {
    fn shape(&self) -> String {
        format!("{} as input", self.0.nature.what)
    }

    fn is_bounded(&self) -> bool {
        self.0.nature.is_bounded
    }

    fn verify(&self, saved: &SavedPartition) -> Result<()> {
        let Position { run, delivered } = codec::decode(&saved.position)?;
        if saved.has_ended
            && run != self.0.run
            && self.is_bounded()
            && self.0.nature.resume == Some(Resume::NewInput)
        {
            return Err(Error::snapshot(
                "its input has ended for good, so it takes no new input; use a new state directory",
            ));
        }
        if saved.has_ended || run == self.0.run || delivered == 0 || self.0.nature.resume.is_some() {
            return Ok(());
        }
        Err(Error::snapshot(format_args!(
            "an earlier run read {delivered} records from {}, which cannot tell whether it is now fed them again; \
             say which with `on_resume`",
            self.0.nature.what
        )))
    }

    fn close(&self) {
        self.0.spout.stop();
        // Frees a thread that waits for room.
        lock(&self.0.backlog).parcels = crossbeam_channel::never();
    }
}

impl<T: Clone + Send + 'static> Connector<T> for Tap<T> {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<T>>> {
        let mut backlog = lock(&self.0.backlog);
        match opening.position.map(codec::decode::<Position>).transpose()? {
            Some(Position { run, delivered }) if run == self.0.run => backlog.forget_until(delivered),
            Some(Position { delivered, .. }) if backlog.generation == 0 => {
                backlog.first = delivered;
                backlog.to_skip = if self.0.nature.resume == Some(Resume::SameInput) { delivered } else { 0 };
            }
            _ => {}
        }
        self.0.spout.is_durable.store(opening.settings.is_durable(), Ordering::Release);
        backlog.generation += 1;
        Ok(Box::new(TapFeed {
            shared: Arc::clone(&self.0),
            generation: backlog.generation,
            next: backlog.first,
            waker: opening.waker.clone(),
            threads: opening.threads.clone(),
            replay: Replay::new(opening),
        }))
    }
}

impl<T> Backlog<T> {
    fn forget_until(&mut self, number: u64) {
        let count = (number.saturating_sub(self.first) as usize).min(self.entries.len());
        self.first += count as u64;
        drop(Items::from(Vec::from_iter(self.entries.drain(..count))));
    }

    /// Takes parcels until there are `wanted` entries. Returns whether more may be waiting.
    fn fill(&mut self, wanted: usize, is_stopped: bool) -> Result<bool> {
        for _ in 0..PARCELS_PER_POLL {
            if self.entries.len() >= wanted {
                break;
            }
            match self.parcels.try_recv() {
                Ok(Parcel::One(record)) => self.entries.push_back(Ok(record)),
                Ok(Parcel::Many(records)) => self.entries.extend(records.into_iter().map(Ok)),
                Ok(Parcel::Bad(bad)) => self.entries.push_back(Err(bad)),
                Ok(Parcel::Done(outcome)) => {
                    self.reader = if outcome.is_ok() { Reader::Finished } else { Reader::Absent };
                    outcome?;
                    if self.to_skip > 0 && !is_stopped {
                        return Err(Error::snapshot(format_args!(
                            "its input ended {} records short of where the last run stopped, so it is not the same input",
                            self.to_skip
                        )));
                    }
                }
                Err(_) => return Ok(false),
            }
            if self.to_skip > 0 {
                let skipped = self.entries.len().min(self.to_skip as usize);
                self.entries.drain(..skipped);
                self.to_skip -= skipped as u64;
            }
        }
        Ok(true)
    }
}

impl<T> Drop for Backlog<T> {
    fn drop(&mut self) {
        self.forget_until(u64::MAX);
    }
}

struct TapFeed<T> {
    shared: Arc<Shared<T>>,
    generation: u64,
    next: u64,
    replay: Replay<u64>,
    waker: Waker,
    threads: Threads,
}

impl<T: Send + 'static> TapFeed<T> {
    fn start_reader(&self) -> Result<()> {
        let (read, spout) = (Arc::clone(&self.shared.read), Arc::clone(&self.shared.spout));
        let work = move || spout.send(Parcel::Done(contain(|| lock(&read)(&spout))));
        match self.shared.nature.may_block_for_good {
            true => Threads::spawn_detached("source", work).map(drop),
            false => self.threads.spawn("source", work),
        }
    }
}

impl<T: Clone + Send + 'static> Feed<T> for TapFeed<T> {
    fn poll(&mut self, limit: usize) -> Result<Polled<T>> {
        let (backlog, spout) = (&mut *lock(&self.shared.backlog), &self.shared.spout);
        if backlog.generation != self.generation {
            return Ok(Polled::Fetching);
        }
        if backlog.reader == Reader::Absent && !spout.is_stopped() {
            self.start_reader()?;
            backlog.reader = Reader::Running;
        }
        let kept = (self.next - backlog.first) as usize;
        if self.replay.is_full(kept) && !spout.is_stopped() {
            return Ok(Polled::Fetching);
        }

        spout.waker.register(&self.waker);
        let is_abandoned = spout.is_abandoned.load(Ordering::Acquire);
        let has_more = backlog.fill(kept + limit, spout.is_stopped())?;
        let good = backlog.entries.range(kept..).take(limit).take_while(|entry| entry.is_ok()).count();
        let count = good.max(usize::from(backlog.entries.len() > kept));
        let (mut records, mut bad) = (Items::from(Vec::with_capacity(good)), Vec::new());
        let mut sort =
            |entry: Result<T, Box<BadRecord>>| entry.map_or_else(|it| bad.push(*it), |it| records.push(it));
        self.next += count as u64;
        if self.replay.is_needed() {
            backlog.entries.range(kept..kept + count).cloned().for_each(&mut sort);
        } else {
            backlog.entries.drain(..count).for_each(&mut sort);
            backlog.first = self.next;
        }
        Ok(match backlog.reader {
            _ if count > 0 || has_more => Polled::Ready(records, bad),
            Reader::Running if !is_abandoned => Polled::Quiet,
            _ => Polled::Ended,
        })
    }

    fn position(&mut self, checkpoint: u64) -> Result<Vec<u8>> {
        self.replay.cut(checkpoint, self.next);
        codec::encode(&Position { run: self.shared.run, delivered: self.next })
    }

    fn commit(&mut self, checkpoint: u64) {
        if let Some(number) = self.replay.commit(checkpoint) {
            lock(&self.shared.backlog).forget_until(number);
        }
    }

    fn stop(&mut self) -> bool {
        let spout = Arc::clone(&self.shared.spout);
        spout.stop();
        let give_up = move || {
            std::thread::sleep(STOP_GRACE);
            spout.is_abandoned.store(true, Ordering::Release);
            spout.waker.wake();
        };
        // Without the timer, a read that never returns is left to the job's stop timeout.
        let _timer = Threads::spawn_detached("stop", give_up);
        true
    }
}
