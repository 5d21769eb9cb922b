//! A source that the host sends to.

mod feed;
mod log;
mod mailbox;
mod producers;
mod queue;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use actix::Recipient;
use futures_util::{Stream, StreamExt};

use self::producers::MessageId;
use self::queue::Shared;
use super::sink::courier::Letter;
use super::source::Plugged;
use crate::config::require;
use crate::error::{Error, ErrorKind, Result};
use crate::record::Data;
use crate::time::Clock;

/// Sends records into a job, from any actor, task or thread. It is cheap to clone.
///
/// Up to 16,384 records wait in it for the job. Beyond that, senders wait. Records from one sender
/// keep their order. See the [page on actors](crate::manual::actors).
pub struct Inlet<T>(Arc<Open<T>>);

/// Ends the input when the last clone is gone.
struct Open<T>(Arc<Shared<T>>);

impl<T> Drop for Open<T> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<T> Clone for Inlet<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Why an [`Inlet`] did not take something. It holds what was sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendError<T> {
    /// The job is backed up. Only `try_send` gives this.
    Full(T),
    /// The job has ended or is stopping.
    Closed(T),
}

impl<T> SendError<T> {
    /// What was sent.
    pub fn into_inner(self) -> T {
        let (Self::Full(sent) | Self::Closed(sent)) = self;
        sent
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Full(_)) {
            "the inlet is full"
        } else {
            "the job takes no more records"
        })
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<T> std::error::Error for SendError<T> {}

impl<T> From<SendError<T>> for Error {
    fn from(error: SendError<T>) -> Self {
        Self::new(
            if matches!(error, SendError::Full(_)) { ErrorKind::Timeout } else { ErrorKind::Cancelled },
            error,
        )
    }
}

/// What became of a durable send that has an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// The record is stored, and will count once.
    Stored,
    /// A record with this id was stored before, so this one is left out.
    Duplicate,
}

impl<T: Data> Inlet<T> {
    pub(crate) fn new(name: String, clock: Clock) -> (Self, Plugged<T>) {
        let shared = Arc::new(Shared::new(name, clock));
        (Self(Arc::new(Open(Arc::clone(&shared)))), Plugged::new(feed::InletSource(shared)))
    }

    fn shared(&self) -> &Arc<Shared<T>> {
        &self.0.0
    }

    /// Sends a record if there is room for it, and otherwise hands it back.
    #[inline]
    pub fn try_send(&self, record: T) -> Result<(), SendError<T>> {
        self.shared().try_add(record, |queue, record, time| queue.push(record, time, None))
    }

    /// Sends a record, and waits while the job is backed up. A restart does not lose it, but `kill -9` may.
    pub async fn send(&self, record: T) -> Result<(), SendError<T>> {
        self.shared().add(record, |queue, record, time| queue.push(record, time, None)).await
    }

    /// As [`send`](Self::send), for a plain thread.
    pub fn blocking_send(&self, record: T) -> Result<(), SendError<T>> {
        self.try_send(record).or_else(|refused| pollster::block_on(self.send(refused.into_inner())))
    }

    /// Sends records together, all or none, with no other sender's between them.
    pub async fn send_batch(&self, records: Vec<T>) -> Result<(), SendError<Vec<T>>> {
        let push_all = |queue: &mut queue::Queue<T>, records: Vec<T>, time| {
            records.into_iter().for_each(|it| queue.push(it, time, None))
        };
        self.shared().add(records, push_all).await
    }

    /// Sends every record of an asynchronous stream.
    pub async fn send_all(&self, records: impl Stream<Item = T>) -> Result<(), SendError<T>> {
        let mut records = pin!(records);
        while let Some(record) = records.next().await {
            self.send(record).await?;
        }
        Ok(())
    }

    /// Sends a record, and returns once it will survive `kill -9`. The job needs a state directory.
    ///
    /// After an error, or if the future is dropped, the record may or may not count. To be able to send
    /// it again safely, use [`send_durable_as`](Self::send_durable_as).
    pub async fn send_durable(&self, record: T) -> Result<()> {
        self.store(record, None).await.map(drop)
    }

    /// As [`send_durable`](Self::send_durable), with an id: however often it is sent, it counts once.
    ///
    /// Each producer numbers its own records, and may send them in any order. An inlet remembers up to
    /// 100,000 producers, and for each the last 1,024 gaps in its numbers.
    pub async fn send_durable_as(&self, producer: &str, sequence: u64, record: T) -> Result<Receipt> {
        require(producer.len() <= 256, "a producer's id may be at most 256 bytes long")?;
        self.store(record, Some(MessageId { producer: producer.to_owned(), sequence })).await
    }

    async fn store(&self, record: T, id: Option<MessageId>) -> Result<Receipt> {
        let bytes = crate::state::codec::encode(&record)?;
        require(bytes.len() <= log::LONGEST_RECORD, "a record that is sent durably may be at most 64 MiB")?;
        self.shared().until_started().await;
        let admitted = self
            .shared()
            .add((record, id), |queue, (record, id), time| queue.push_durable(record, &bytes, id, time));
        let (receipt, stored) = admitted.await??;
        stored.await.map_err(|_| SendError::Closed(()))?.map(|()| receipt)
    }

    /// An actix address for this inlet. Each call starts an actor, so clone the result.
    ///
    /// `send(..).await` on it waits while the job is backed up. `do_send` cannot, so when 500,000
    /// records are waiting the job fails.
    pub fn recipient(&self) -> Result<Recipient<T>>
    where
        T: Letter,
    {
        mailbox::spawn(self.clone())
    }
}
