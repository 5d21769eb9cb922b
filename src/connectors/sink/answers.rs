//! Takes each result back to the task that sent its record.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use super::custom::Sink;
use crate::connectors::inlet::{Inlet, SendError};
use crate::error::{BoxError, Error, Result};
use crate::record::Data;
use crate::runtime::lock;

/// Travels with a record, so that its result finds the way back. See [`Answers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(u128);

/// `None` once the job has ended.
type Waiting<A> = Arc<Mutex<Option<HashMap<Ticket, oneshot::Sender<A>>>>>;

/// Sends a record into a job and waits for its own result. It is cheap to clone. See the
/// [page on actors](crate::manual::actors#asking).
pub struct Answers<A>(Waiting<A>);

impl<A> Clone for Answers<A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<A> Answers<A> {
    pub(crate) fn new() -> (Self, Answering<A>) {
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        (Self(Arc::clone(&waiting)), Answering(waiting))
    }

    /// Gives the first result that carries this record's ticket. If the job drops the record, it waits
    /// until the job ends.
    pub async fn ask<T: Data>(&self, inlet: &Inlet<(Ticket, T)>, record: T) -> Result<A> {
        // Random, since stored state may still hold the tickets of an earlier process.
        let (ticket, (sender, answer)) = (Ticket(fastrand::u128(..)), oneshot::channel());
        lock(&self.0).as_mut().ok_or(SendError::Closed(()))?.insert(ticket, sender);
        let _until_answered_or_dropped = Claim(&self.0, ticket);
        inlet.send((ticket, record)).await?;
        answer.await.map_err(|_| Error::from(SendError::Closed(())))
    }
}

struct Claim<'a, A>(&'a Waiting<A>, Ticket);

impl<A> Drop for Claim<'_, A> {
    fn drop(&mut self) {
        lock(self.0).as_mut().map(|waiting| waiting.remove(&self.1));
    }
}

pub struct Answering<A>(Waiting<A>);

impl<A: Send + 'static> Sink<(Ticket, A)> for Answering<A> {
    fn write(&mut self, (ticket, answer): (Ticket, A)) -> Result<(), BoxError> {
        let asker = lock(&self.0).as_mut().and_then(|waiting| waiting.remove(&ticket));
        let _no_longer_waiting = asker.map(|asker| asker.send(answer));
        Ok(())
    }
}

impl<A> Drop for Answering<A> {
    fn drop(&mut self) {
        lock(&self.0).take();
    }
}
