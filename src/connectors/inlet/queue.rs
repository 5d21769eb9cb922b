//! What senders, the job and the log's thread share.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::task::Waker;

use event_listener::Event;
use futures_channel::oneshot;

use super::log::Group;
use super::producers::{MessageId, Producers};
use super::{Receipt, SendError};
use crate::error::{Error, Result};
use crate::record::Items;
use crate::runtime::lock;
use crate::time::{Clock, Millis, START_OF_TIME};

/// How many records may wait for the job before senders do.
pub const CAPACITY: usize = 16_384;

pub struct Entry<T> {
    pub record: T,
    pub arrived: Millis,
    pub logged: Option<Box<Logged>>,
}

/// What is known of a record that was sent durably.
pub struct Logged {
    /// Its place in the log, from 1.
    pub number: u64,
    pub id: Option<MessageId>,
}

#[derive(Default)]
pub struct Durability {
    /// The numbers of the last record given to the log, and of the last on disk.
    pub accepted: u64,
    pub synced: u64,
    /// The log may drop the records up to this one.
    pub released: u64,
    pub producers: Producers,
    /// What goes to disk next, and who waits for it.
    pub group: Group,
    pub waiting: Vec<oneshot::Sender<Result<()>>>,
}

pub struct Queue<T> {
    /// Those that the job has not taken, after those that it may need again.
    pub entries: VecDeque<Entry<T>>,
    pub taken: usize,
    /// The number of the first entry, counted through this process's input.
    pub first: u64,
    /// No later record arrives before this.
    pub floor: Millis,
    /// Counts the feeds opened. Only the latest may take entries.
    pub generation: u64,
    pub is_closed: bool,
    /// The actors that stand for the inlet. After it closes, they still hand in what they were sent.
    pub mailboxes: usize,
    pub failure: Option<Error>,
    /// Set while the job waits for an entry.
    pub waker: Option<Waker>,
    /// Set once a job with a state directory has started.
    pub durability: Option<Durability>,
}

impl<T> Queue<T> {
    pub fn waiting(&self) -> usize {
        self.entries.len() - self.taken
    }

    #[inline]
    pub fn push(&mut self, record: T, arrived: Millis, logged: Option<Box<Logged>>) {
        self.entries.push_back(Entry { record, arrived, logged });
    }

    /// A duplicate is acknowledged with the next group too, since its original may not be on disk yet.
    pub fn push_durable(
        &mut self,
        record: T,
        bytes: &[u8],
        id: Option<MessageId>,
        arrived: Millis,
    ) -> Result<(Receipt, oneshot::Receiver<Result<()>>)> {
        let no_log = || Error::invalid("a durable send needs a job with a state directory");
        let (durability, (acknowledgement, stored)) =
            (self.durability.as_mut().ok_or_else(no_log)?, oneshot::channel());
        let is_duplicate = id.as_ref().map_or(Ok(false), |id| durability.producers.has(id))?;
        durability.waiting.push(acknowledgement);
        if is_duplicate {
            return Ok((Receipt::Duplicate, stored));
        }
        durability.group.add(arrived, id.as_ref(), bytes)?;
        id.iter().for_each(|id| durability.producers.add(id));
        durability.accepted += 1;
        let logged = Logged { number: durability.accepted, id };
        self.push(record, arrived, Some(Box::new(logged)));
        Ok((Receipt::Stored, stored))
    }

    /// Returns the entries, so that they can be dropped outside the lock.
    pub fn forget_until(&mut self, number: u64) -> Items<Entry<T>> {
        let count = (number.saturating_sub(self.first) as usize).min(self.entries.len());
        (self.first, self.taken) = (self.first + count as u64, self.taken.saturating_sub(count));
        Vec::from_iter(self.entries.drain(..count)).into()
    }
}

impl<T> Drop for Queue<T> {
    fn drop(&mut self) {
        self.forget_until(u64::MAX);
    }
}

pub struct Shared<T> {
    pub name: String,
    /// Tells this process's positions from another's.
    pub run: u64,
    pub clock: Clock,
    pub queue: Mutex<Queue<T>>,
    /// Wakes senders: there is room, or the job has started or ended.
    pub changed: Event,
    pub log_has_work: Condvar,
}

impl<T> Shared<T> {
    pub fn new(name: String, clock: Clock) -> Self {
        let (entries, taken, first, generation, is_closed, mailboxes, failure, waker, durability) =
            Default::default();
        let queue = Queue {
            entries,
            taken,
            first,
            floor: START_OF_TIME + 1,
            generation,
            is_closed,
            mailboxes,
            failure,
            waker,
            durability,
        };
        Self {
            name,
            run: crate::connectors::source::replay::new_run(),
            clock,
            queue: Mutex::new(queue),
            changed: Event::new(),
            log_has_work: Condvar::new(),
        }
    }

    /// Runs `add` with the time of arrival, if fewer than `limit` records are waiting.
    #[inline]
    pub fn try_add_below<S, R>(
        &self,
        (limit, is_from_mailbox): (usize, bool),
        sent: S,
        add: impl FnOnce(&mut Queue<T>, S, Millis) -> R,
    ) -> Result<R, SendError<S>> {
        let (now, mut queue) = (self.clock.now(), lock(&self.queue));
        let unacknowledged = queue.durability.as_ref().map_or(0, |durability| durability.waiting.len());
        let is_closed = queue.is_closed && !is_from_mailbox;
        if is_closed || queue.waiting().max(unacknowledged) >= limit {
            return Err(if is_closed { SendError::Closed(sent) } else { SendError::Full(sent) });
        }
        let arrived = queue.floor.max(now);
        queue.floor = arrived;
        let added = add(&mut queue, sent, arrived);
        // A durable record wakes the log, which wakes the job once the record is on disk.
        let now_unacknowledged = queue.durability.as_ref().map_or(0, |durability| durability.waiting.len());
        let waker = queue.waker.take_if(|_| now_unacknowledged == unacknowledged);
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
        if (unacknowledged, now_unacknowledged) == (0, 1) {
            self.log_has_work.notify_one();
        }
        Ok(added)
    }

    #[inline]
    pub fn try_add<S, R>(
        &self,
        sent: S,
        add: impl FnOnce(&mut Queue<T>, S, Millis) -> R,
    ) -> Result<R, SendError<S>> {
        self.try_add_below((CAPACITY, false), sent, add)
    }

    pub async fn add<S, R>(
        &self,
        mut sent: S,
        add: impl Fn(&mut Queue<T>, S, Millis) -> R,
    ) -> Result<R, SendError<S>> {
        let mut change = None;
        loop {
            match self.try_add(sent, &add) {
                Err(SendError::Full(refused)) => sent = refused,
                outcome => return outcome,
            }
            match change.take() {
                Some(change) => change.await,
                None => change = Some(self.changed.listen()),
            }
        }
    }

    pub async fn until(&self, holds: impl Fn(&Queue<T>) -> bool) {
        let is_done = || Some(lock(&self.queue)).is_some_and(|queue| queue.is_closed || holds(&queue));
        while !is_done() {
            let change = self.changed.listen();
            if !is_done() {
                change.await;
            }
        }
    }

    pub async fn until_started(&self) {
        self.until(|queue| queue.generation > 0).await;
    }

    /// Takes no more records. Those that are waiting still go to the log and the job.
    pub fn close(&self) {
        let waker = {
            let mut queue = lock(&self.queue);
            queue.is_closed = true;
            queue.waker.take()
        };
        waker.into_iter().for_each(Waker::wake);
        self.changed.notify(usize::MAX);
        self.log_has_work.notify_all();
    }

    pub fn fail(&self, error: Error) {
        lock(&self.queue).failure.get_or_insert(error);
        self.close();
    }
}
