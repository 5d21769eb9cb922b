//! The job's end of an inlet.

use std::sync::{Arc, PoisonError};
use std::task::Waker;

use serde::{Deserialize, Serialize};

use super::log::{self, Log};
use super::producers::Producers;
use super::queue::{CAPACITY, Durability, Entry, Logged, Queue, Shared};
use crate::connectors::source::replay::Replay;
use crate::error::{ErrorKind, Result};
use crate::record::{Data, Items};
use crate::runtime::lock;
use crate::runtime::source::{Connector, Feed, Opening, Origin, Polled};
use crate::state::codec;
use crate::time::{Millis, START_OF_TIME};

pub struct InletSource<T>(pub Arc<Shared<T>>);

#[derive(Clone, Serialize, Deserialize)]
struct Position {
    run: u64,
    /// Counts this process's records.
    delivered: u64,
    /// The number in the log of the last durable record delivered, and the ids of all of them.
    logged: u64,
    producers: Producers,
    /// No later record is stamped before this.
    time: Millis,
}

impl<T: Data> Origin for InletSource<T> {
    fn shape(&self) -> String {
        "an inlet as input".into()
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn knows_arrivals(&self) -> bool {
        true
    }

    fn close(&self) {
        self.0.close();
        let unread = lock(&self.0.queue).forget_until(u64::MAX);
        drop(unread);
    }
}

/// A job that never starts must not leave senders waiting.
impl<T> Drop for InletSource<T> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<T: Data> Connector<T> for InletSource<T> {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<T>>> {
        let start = Position {
            run: 0,
            delivered: 0,
            logged: 0,
            producers: Producers::default(),
            time: START_OF_TIME + 1,
        };
        let mut position = opening.position.map_or(Ok(start), codec::decode)?;
        let mut queue = lock(&self.0.queue);
        if let Some(state_dir) = opening.settings.state_dir.as_ref().filter(|_| queue.generation == 0) {
            let log =
                recover(&mut queue, log::folder(state_dir, &self.0.name), &position, opening.from_savepoint)?;
            let shared = Arc::clone(&self.0);
            opening.threads.spawn("log", move || keep_log(log, &shared))?;
        }
        if std::mem::replace(&mut position.run, self.0.run) != self.0.run {
            position.delivered = 0;
        }
        let _covered = queue.forget_until(position.delivered);
        (queue.taken, queue.generation, queue.floor) =
            (0, queue.generation + 1, queue.floor.max(position.time));
        let (shared, generation, waker) = (Arc::clone(&self.0), queue.generation, opening.waker.clone());
        drop(queue);
        self.0.changed.notify(usize::MAX);
        Ok(Box::new(InletFeed {
            shared,
            generation,
            position,
            arrivals: Vec::new(),
            replay: Replay::new(opening),
            waker,
        }))
    }
}

/// Puts what the log holds past the checkpoint in front of whatever has been sent since.
fn recover<T: Data>(
    queue: &mut Queue<T>,
    folder: std::path::PathBuf,
    position: &Position,
    may_be_new: bool,
) -> Result<Log> {
    let (mut producers, mut entries) = (position.producers.clone(), Items::default());
    let log = Log::open(folder, position.logged, may_be_new, |number, arrived, id, record| {
        id.iter().for_each(|id| producers.add(id));
        entries.push(Entry { record, arrived, logged: Some(Box::new(Logged { number, id })) });
    })?;
    queue.floor = entries.last().map_or(queue.floor, |last| queue.floor.max(last.arrived));
    entries.into_vec().into_iter().rev().for_each(|entry| queue.entries.push_front(entry));
    queue.durability =
        Some(Durability { accepted: log.last, synced: log.last, producers, ..Durability::default() });
    Ok(log)
}

/// Writes one group after another. Whatever is sent during one write makes up the next.
fn keep_log<T>(mut log: Log, shared: &Shared<T>) {
    let mut trimmed = 0;
    loop {
        let is_idle = |queue: &mut Queue<T>| {
            !queue.is_closed
                && queue.durability.as_ref().is_some_and(|it| it.waiting.is_empty() && it.released == trimmed)
        };
        let mut queue = shared
            .log_has_work
            .wait_while(lock(&shared.queue), is_idle)
            .unwrap_or_else(PoisonError::into_inner);
        let is_last = queue.is_closed;
        let Some(durability) = &mut queue.durability else { return };
        let (group, waiting) =
            (std::mem::take(&mut durability.group), std::mem::take(&mut durability.waiting));
        trimmed = durability.released;
        drop(queue);

        // After a failed write, nobody knows what the log holds until a new process has read it.
        let written = log.append(&group).map_err(|error| error.of_kind(ErrorKind::Permanent));
        let mut queue = lock(&shared.queue);
        queue.durability.iter_mut().for_each(|durability| durability.synced = log.last);
        let waker = queue.waker.take();
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
        if waiting.len() >= CAPACITY {
            shared.changed.notify(usize::MAX);
        }
        waiting.into_iter().for_each(|sender| _ = sender.send(written.clone()));
        if let Err(error) = written.and_then(|()| log.trim(trimmed)) {
            shared.fail(error.of_kind(ErrorKind::Permanent));
            lock(&shared.queue).durability.iter_mut().for_each(|durability| durability.waiting.clear());
            return;
        }
        if is_last {
            return;
        }
    }
}

struct InletFeed<T> {
    shared: Arc<Shared<T>>,
    generation: u64,
    position: Position,
    /// Of the records just delivered.
    arrivals: Vec<Millis>,
    replay: Replay<(u64, u64)>,
    waker: Waker,
}

impl<T: Data> Feed<T> for InletFeed<T> {
    fn poll(&mut self, limit: usize) -> Result<Polled<T>> {
        let mut queue = lock(&self.shared.queue);
        queue.failure.clone().map_or(Ok(()), Err)?;
        if queue.generation != self.generation {
            return Ok(Polled::Fetching);
        }
        queue.waker = Some(self.waker.clone());
        if self.replay.is_full(queue.taken) && !queue.is_closed {
            return Ok(Polled::Fetching);
        }
        let (synced, position) = (queue.durability.as_ref().map_or(0, |it| it.synced), &mut self.position);
        let is_ready = |entry: &&Entry<T>| entry.logged.as_ref().is_none_or(|logged| logged.number <= synced);
        self.arrivals.clear();
        for entry in queue.entries.range(queue.taken..).take(limit).take_while(is_ready) {
            position.time = position.time.max(entry.arrived);
            self.arrivals.push(position.time);
            if let Some(logged) = &entry.logged {
                position.logged = logged.number;
                logged.id.iter().for_each(|id| position.producers.add(id));
            }
        }
        let (count, waiting) = (self.arrivals.len(), queue.waiting());
        if count == 0 {
            return Ok(match waiting {
                0 if queue.is_closed && queue.mailboxes == 0 => Polled::Ended,
                0 => Polled::Quiet,
                _ => Polled::Fetching,
            });
        }
        position.delivered += count as u64;
        queue.waker = None;
        let records = if self.replay.is_needed() {
            queue.taken += count;
            Vec::from_iter(
                queue.entries.range(queue.taken - count..queue.taken).map(|entry| entry.record.clone()),
            )
        } else {
            queue.entries.drain(..count).map(|entry| entry.record).collect()
        };
        drop(queue);
        // Senders wake once there is room for many records, not for each batch.
        if waiting > CAPACITY / 2 && waiting - count <= CAPACITY / 2 {
            self.shared.changed.notify(usize::MAX);
        }
        Ok(Polled::Ready(records.into(), Vec::new()))
    }

    fn arrivals(&mut self) -> Vec<Millis> {
        std::mem::take(&mut self.arrivals)
    }

    fn earliest_arrival(&mut self, now: Millis) -> Millis {
        let mut queue = lock(&self.shared.queue);
        queue.floor = queue.floor.max(now);
        let next = queue.entries.get(queue.taken).map_or(queue.floor, |entry| entry.arrived);
        self.position.time = self.position.time.max(next);
        self.position.time
    }

    fn position(&mut self, checkpoint: u64) -> Result<Vec<u8>> {
        self.replay.cut(checkpoint, (self.position.delivered, self.position.logged));
        let mut bytes = Vec::new();
        codec::append(&mut bytes, &self.position).map(|()| bytes)
    }

    fn commit(&mut self, checkpoint: u64) {
        let Some((delivered, logged)) = self.replay.commit(checkpoint) else { return };
        let mut queue = lock(&self.shared.queue);
        let _covered = queue.forget_until(delivered);
        let has_moved =
            queue.durability.as_mut().is_some_and(|it| std::mem::replace(&mut it.released, logged) != logged);
        drop(queue);
        if has_moved {
            self.shared.log_has_work.notify_one();
        }
    }

    fn stop(&mut self) -> bool {
        self.shared.close();
        true
    }
}
