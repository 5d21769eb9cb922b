//! Output to an actor or an asynchronous stream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use actix::{Message, Recipient};
use futures_channel::{mpsc, oneshot};
use futures_util::{Stream, StreamExt};
use serde::{Deserialize, Serialize};

use super::custom::Sink;
use crate::error::{BoxError, Result};
use crate::record::Items;
use crate::runtime::sink::{Opening, Writer};
use crate::state::{Blob, codec};
use crate::time::Timestamp;
use crate::window::WindowResult;

/// The most records that are on their way to a receiver.
const IN_TRANSIT: usize = 256;

/// The address of an actor that handles `M`.
pub type Postbox<M> = Recipient<M>;

/// An actix message with no reply.
pub trait Letter: Message<Result = ()> + Send + 'static {}

impl<M: Message<Result = ()> + Send + 'static> Letter for M {}

impl<K, V> Message for WindowResult<K, V> {
    type Result = ();
}

/// A result and its id.
///
/// A sink's ids rise, and are stored with its results. After `kill -9` some results may come again,
/// with the ids they had, so a receiver that keeps the highest id it has handled can skip them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery<T> {
    /// From 1 up.
    pub id: u64,
    /// The result.
    pub record: T,
}

impl<T> Message for Delivery<T> {
    type Result = ();
}

pub trait Courier<T>: Send + 'static {
    fn post(&self, record: T);

    /// Returns once the receiver has this record, and so has all those posted before.
    fn hand_over(&self, record: T) -> Result<(), BoxError>;
}

impl<M: Letter> Courier<M> for Recipient<M> {
    fn post(&self, record: M) {
        self.do_send(record);
    }

    fn hand_over(&self, record: M) -> Result<(), BoxError> {
        pollster::block_on(self.send(record)).map_err(|_| "the actor that it sends to has stopped".into())
    }
}

type Parcel<T> = (T, Option<oneshot::Sender<()>>);

impl<T: Send + 'static> Courier<T> for mpsc::UnboundedSender<Parcel<T>> {
    fn post(&self, record: T) {
        let _the_next_hand_over_fails = self.unbounded_send((record, None));
    }

    fn hand_over(&self, record: T) -> Result<(), BoxError> {
        let (receipt, taken) = oneshot::channel();
        drop(self.unbounded_send((record, Some(receipt))));
        pollster::block_on(taken).map_err(|_| "its stream of results has been dropped".into())
    }
}

/// The output of [`Stream::into_results`](crate::Stream::into_results). It ends when the job does.
#[must_use = "the job waits for its results to be read"]
pub struct Results<T>(mpsc::UnboundedReceiver<Parcel<Delivery<T>>>);

impl<T> Results<T> {
    pub(crate) fn new() -> (mpsc::UnboundedSender<Parcel<Delivery<T>>>, Self) {
        let (sender, receiver) = mpsc::unbounded();
        (sender, Self(receiver))
    }
}

impl<T> Stream for Results<T> {
    type Item = Delivery<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Delivery<T>>> {
        let Some((delivery, receipt)) = ready!(self.0.poll_next_unpin(context)) else {
            return Poll::Ready(None);
        };
        let _job_has_ended = receipt.map(|receipt| receipt.send(()));
        Poll::Ready(Some(delivery))
    }
}

/// Keeps the latest record back, so that there is always one to wait on.
pub struct Dispatch<C, T> {
    courier: C,
    latest: Option<T>,
    in_transit: usize,
}

impl<C, T> Dispatch<C, T> {
    pub fn new(courier: C) -> Self {
        Self { courier, latest: None, in_transit: 0 }
    }
}

impl<C: Courier<T>, T: Send + 'static> Sink<T> for Dispatch<C, T> {
    fn open(&mut self) -> Result<(), BoxError> {
        self.latest = None;
        Ok(())
    }

    fn write(&mut self, record: T) -> Result<(), BoxError> {
        self.latest.replace(record).into_iter().for_each(|earlier| self.courier.post(earlier));
        self.in_transit += 1;
        if self.in_transit < IN_TRANSIT { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<(), BoxError> {
        self.in_transit = 0;
        self.latest.take().map_or(Ok(()), |last| self.courier.hand_over(last))
    }
}

/// Gives each record an id before another writer holds it.
pub struct Numbering<W> {
    writer: W,
    last_id: u64,
}

impl<W> Numbering<W> {
    pub fn new(writer: W) -> Self {
        Self { writer, last_id: 0 }
    }
}

impl<T, W: Writer<Delivery<T>>> Writer<T> for Numbering<W> {
    fn open(&mut self, opening: &Opening<'_>) -> Result<()> {
        let stored = opening.header.map_or(Ok(0), codec::decode)?;
        self.last_id = match opening.hold_in {
            // Ids past the stored one may have been seen on other results, so they are not used again.
            None if opening.takes_snapshots => {
                stored.max(self.last_id).max((Timestamp::now().millis() as u64) << 20)
            }
            _ => stored,
        };
        self.writer.open(opening)
    }

    fn write(&mut self, records: Items<T>) -> Result<()> {
        self.writer.write(records.map(|record| {
            self.last_id += 1;
            Delivery { id: self.last_id, record }
        }))
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.flush()
    }

    fn prepare(&mut self) -> Result<(Vec<u8>, Option<Blob>)> {
        Ok((codec::encode(&self.last_id)?, self.writer.prepare()?.1))
    }

    fn commit(&mut self, output: &Blob) -> Result<()> {
        self.writer.commit(output)
    }

    fn close(&mut self, is_complete: bool) -> Result<()> {
        self.writer.close(is_complete)
    }
}
