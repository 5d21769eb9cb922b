//! Hosts a sink: an actor that takes the batches, and a thread that does the blocking work.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};

use super::link::{Command, Cut, Link, News};
use super::lock;
use super::task::{Step, Task, Workplace};
use super::threads::Threads;
use super::view::gauges::Gauges;
use crate::config::StartFrom;
use crate::error::{Result, contain};
use crate::record::{AnyBatch, Items};
use crate::state::{Blob, Body, InstanceState, Part};

/// How many batches may wait for the sink's thread.
const QUEUED_BATCHES: usize = 2;

/// What a sink instance is opened with, at each attempt.
pub struct Opening<'a> {
    /// Set if the sink must hold its output for checkpoints: the folder it may spill to.
    pub hold_in: Option<&'a Path>,
    pub takes_snapshots: bool,
    pub is_durable: bool,
    /// What `prepare` gave as its header, in the snapshot being restored.
    pub header: Option<&'a [u8]>,
    pub from_savepoint: bool,
    /// Whether the user has chosen a snapshot that may be older than the output.
    pub goes_back: bool,
    /// For a sink that counts the records it has dealt with, so that slow can be told from stuck.
    pub gauges: &'a Arc<Gauges>,
}

/// One instance of a sink as the runtime sees it. It outlives restarts, and its calls may block.
///
/// An attempt calls `open`, `commit` for what the snapshot holds, `recovered`, and then the rest.
pub trait Writer<T>: Send + 'static {
    fn open(&mut self, opening: &Opening<'_>) -> Result<()>;

    /// Whatever is not committed by now never will be.
    fn recovered(&mut self) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, records: Items<T>) -> Result<()>;

    /// Whether it holds so much that committing more at once would take too long.
    fn is_overflowing(&self) -> bool {
        false
    }

    /// No more records are waiting.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// No more records will come in this run.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns a header for the snapshot, and the output to commit once that is stored.
    fn prepare(&mut self) -> Result<(Vec<u8>, Option<Blob>)>;

    /// After a crash, this may be called again for the same output.
    fn commit(&mut self, output: &Blob) -> Result<()>;

    /// For a writer whose commits are slow: a way to make them on another thread, while it takes the
    /// next checkpoint's records.
    fn committer(&self) -> Option<Committer> {
        None
    }

    /// Ends the attempt. `is_complete` says that the job has ended well.
    fn close(&mut self, is_complete: bool) -> Result<()>;
}

pub type Committer = Box<dyn Fn(&Blob) -> Result<()> + Send>;

/// What the plan knows of a sink.
#[derive(Default)]
pub struct Traits {
    /// The file it writes, which nothing else in the job may touch.
    pub file: Option<PathBuf>,
    /// Whether it commits only at checkpoints, so that a job must take them.
    pub needs_checkpoints: bool,
    /// Whether it waits for one of the host's actors, whose thread must then be free.
    pub waits_for_actor: bool,
}

/// A sink with its record type erased.
pub trait SinkPlan: Send + Sync {
    fn traits(&self) -> &Traits;
    fn build(&self, place: Workplace, emits_at_once: bool) -> Result<Box<dyn Task>>;
}

struct Slot<T> {
    writer: Box<dyn Writer<T>>,
    /// The checkpoints whose output this process has committed, so that a restart does not repeat it.
    committed: VecDeque<u64>,
    /// Likewise the stored bodies, of which a change of parallelism can leave several per checkpoint.
    recovered: Vec<u64>,
}

type MakeWriter<T> = dyn Fn(usize) -> Box<dyn Writer<T>> + Send + Sync;

pub struct Writers<T> {
    traits: Traits,
    make: Box<MakeWriter<T>>,
    /// By instance.
    slots: Mutex<foldhash::HashMap<usize, Arc<Mutex<Slot<T>>>>>,
}

impl<T: Send + 'static> Writers<T> {
    /// `make` is called once for each instance, with its index.
    pub fn new<W: Writer<T>>(traits: Traits, make: impl Fn(usize) -> W + Send + Sync + 'static) -> Self {
        Self { traits, make: Box::new(move |index| Box::new(make(index))), slots: Mutex::default() }
    }

    pub fn single(traits: Traits, writer: impl Writer<T>) -> Self {
        let writer = Mutex::new(Some(writer));
        Self::new(traits, move |_| lock(&writer).take().expect("a single sink has one instance"))
    }
}

impl<T: Send + 'static> SinkPlan for Writers<T> {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn build(&self, place: Workplace, emits_at_once: bool) -> Result<Box<dyn Task>> {
        let index = place.setup.shard.index;
        let new_slot = || {
            Arc::new(Mutex::new(Slot {
                writer: (self.make)(index),
                committed: VecDeque::new(),
                recovered: Vec::new(),
            }))
        };
        let slot = Arc::clone(lock(&self.slots).entry(index).or_insert_with(new_slot));
        // Beside the batches there is room for a cut, a commit and the close.
        let (orders, queue) = crossbeam_channel::bounded(QUEUED_BATCHES + 3);
        let thread = SinkThread {
            saved: place.setup.saved_share().cloned().collect(),
            hold_in: place.spill_dir.filter(|_| !emits_at_once),
            takes_snapshots: place.settings.checkpoints.is_some(),
            is_durable: place.settings.is_durable(),
            from_savepoint: place.from_savepoint,
            goes_back: !matches!(place.settings.start_from, StartFrom::LatestCheckpoint),
            link: place.link,
            waker: place.setup.waker,
            pending: VecDeque::new(),
            committing: None,
        };
        // The thread of the attempt before may still be inside the writer, and the lock waits for it.
        place.threads.spawn("sink", move || thread.run(&mut lock(&slot), &queue))?;
        Ok(Box::new(SinkTask { orders }))
    }
}

enum Order<T> {
    Write(Items<T>),
    Cut(Cut),
    Commit(u64),
    Close,
}

struct SinkTask<T> {
    orders: Sender<Order<T>>,
}

impl<T> SinkTask<T> {
    /// If the thread has gone, it has reported why.
    fn order(&self, order: Order<T>) -> Result<()> {
        let _thread_has_failed = self.orders.send(order);
        Ok(())
    }
}

impl<T: Send + 'static> Task for SinkTask<T> {
    fn open(&mut self, _: &Link, _: &mut Step<'_>) -> Result<()> {
        Ok(())
    }

    fn has_own_thread(&self) -> bool {
        true
    }

    fn accepts_input(&self) -> bool {
        self.orders.len() < QUEUED_BATCHES
    }

    fn on_batch(&mut self, batch: AnyBatch, _: &mut Step<'_>) -> Result<()> {
        if batch.record_count() == 0 { Ok(()) } else { self.order(Order::Write(batch.typed().records)) }
    }

    fn on_command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Commit(checkpoint) => self.order(Order::Commit(checkpoint)),
            Command::Close => self.order(Order::Close),
            _ => Ok(()),
        }
    }

    fn cut(&mut self, cut: Cut, _: &Link, _: &mut Step<'_>) -> Result<()> {
        self.order(Order::Cut(cut))
    }
}

struct SinkThread {
    saved: Vec<InstanceState>,
    hold_in: Option<PathBuf>,
    takes_snapshots: bool,
    is_durable: bool,
    from_savepoint: bool,
    goes_back: bool,
    link: Link,
    waker: Waker,
    /// Prepared output, by checkpoint.
    pending: VecDeque<(u64, Arc<Blob>)>,
    /// The thread of a [`Committer`], and where it says which checkpoints it has committed.
    committing: Option<(JoinHandle<()>, Receiver<u64>)>,
}

impl SinkThread {
    fn run<T: 'static>(mut self, slot: &mut Slot<T>, queue: &Receiver<Order<T>>) {
        if self.link.is_halted() {
            return;
        }
        let served = contain(|| self.recover(slot).and_then(|()| self.serve(slot, queue)));
        self.await_commit(slot);
        let closed = contain(|| slot.writer.close(matches!(served, Ok(true))));
        match served.and_then(|is_complete| closed.map(|()| is_complete)) {
            Ok(true) => self.link.tell(News::Closed),
            Ok(false) => {}
            Err(error) => self.link.fail(error),
        }
    }

    fn recover<T: 'static>(&mut self, slot: &mut Slot<T>) -> Result<()> {
        let saved = std::mem::take(&mut self.saved);
        slot.writer.open(&Opening {
            hold_in: self.hold_in.as_deref(),
            takes_snapshots: self.takes_snapshots,
            is_durable: self.is_durable,
            header: saved.first().map(|instance| &instance.header[..]),
            from_savepoint: self.from_savepoint,
            goes_back: self.goes_back,
            gauges: &self.link.gauges,
        })?;
        for Body { id, pending, blob, .. } in saved.iter().flat_map(|instance| &instance.bodies) {
            if !slot.recovered.contains(id)
                && pending.is_none_or(|checkpoint| !slot.committed.contains(&checkpoint))
            {
                slot.writer.commit(blob)?;
                slot.recovered.push(*id);
            }
        }
        slot.writer.recovered()?;
        self.link.tell(News::Ready);
        Ok(())
    }

    /// Returns whether the job ended well.
    fn serve<T: 'static>(&mut self, slot: &mut Slot<T>, queue: &Receiver<Order<T>>) -> Result<bool> {
        let (mut has_asked, mut has_urged) = (false, false);
        while let Ok(order) = queue.recv()
            && !self.link.is_halted()
        {
            self.waker.wake_by_ref();
            self.link.gauges.busy.set_running(true, Instant::now());
            match order {
                Order::Write(records) => {
                    self.link.gauges.received.set(self.link.counters.records_out.add(records.len() as u64));
                    slot.writer.write(records)?;
                    if self.hold_in.is_some() && !std::mem::replace(&mut has_asked, true) {
                        self.link.tell(News::Holding);
                    }
                    if slot.writer.is_overflowing() && !std::mem::replace(&mut has_urged, true) {
                        self.link.tell(News::Overflowing);
                    }
                    if has_urged {
                        self.await_commit(slot);
                    }
                }
                Order::Cut(cut) => {
                    (has_asked, has_urged) = (false, false);
                    if matches!(cut, Cut::End { .. }) {
                        slot.writer.finish()?;
                    }
                    cut.acknowledge(&self.link.clone(), || self.prepare(slot, cut.checkpoint()))?;
                }
                Order::Commit(stored) => self.commit(slot, stored)?,
                Order::Close => return Ok(true),
            }
            if queue.is_empty() {
                slot.writer.flush()?;
                self.link.gauges.busy.set_running(false, Instant::now());
            }
        }
        Ok(false)
    }

    fn commit<T: 'static>(&mut self, slot: &mut Slot<T>, stored: u64) -> Result<()> {
        self.await_commit(slot);
        // Older ones have left the snapshot that a restart would use.
        slot.committed.drain(..slot.committed.len().saturating_sub(1024));
        let due = Vec::from_iter(self.pending.drain(..self.pending.partition_point(|held| held.0 <= stored)));
        let Some(commit) = slot.writer.committer().filter(|_| !due.is_empty()) else {
            for (checkpoint, output) in due {
                slot.writer.commit(&output)?;
                slot.committed.push_back(checkpoint);
            }
            self.link.tell(News::Released);
            return Ok(());
        };
        let (link, (done, committed)) = (self.link.clone(), crossbeam_channel::unbounded());
        let commit_one =
            move |(checkpoint, output): (u64, Arc<Blob>)| commit(&output).map(|()| _ = done.send(checkpoint));
        let thread = Threads::spawn_detached("commit", move || {
            match contain(|| due.into_iter().try_for_each(commit_one)) {
                Ok(()) => link.tell(News::Released),
                Err(error) => link.fail(error),
            }
        })?;
        self.committing = Some((thread, committed));
        Ok(())
    }

    fn await_commit<T>(&mut self, slot: &mut Slot<T>) {
        if let Some((thread, committed)) = self.committing.take() {
            let _reported_by_itself = thread.join();
            slot.committed.extend(committed);
        }
    }

    fn prepare<T: 'static>(&mut self, slot: &mut Slot<T>, checkpoint: u64) -> Result<Part> {
        let (header, output) = slot.writer.prepare()?;
        let body = output.map(Arc::new);
        self.pending.extend(body.clone().map(|output| (checkpoint, output)));
        Ok(Part { header, body, earlier_bodies: usize::MAX, check: None, pending: Some(checkpoint) })
    }
}
