//! Users' own sources that can go back to a position.

use std::sync::{Arc, Mutex};
use std::task::Waker;

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use super::custom::{Next, Source, read, while_open};
use super::replay::Replay;
use crate::error::{BoxError, Error, Result, contain};
use crate::record::{Data, Items};
use crate::runtime::lock;
use crate::runtime::source::{Connector, Feed, Opening, Origin, Polled};
use crate::state::codec;

/// How many records the source may read ahead of the job.
const READ_AHEAD: usize = 4096;

/// A [`Source`] that can go back, so that nothing is lost or doubled even by `kill -9`.
///
/// Add it with [`Job::rewindable_source`](crate::Job::rewindable_source). Its position is stored in
/// each checkpoint. For several partitions, add one source for each and `union` them.
pub trait Rewind: Source {
    /// A place between two records, such as an offset.
    type Position: Data;

    /// The place after the record that was just read. It is asked for after every record.
    fn position(&self) -> Self::Position;

    /// Called after each `open`: go to this position, or with `None` to the beginning.
    fn seek(&mut self, position: Option<Self::Position>) -> Result<(), BoxError>;

    /// A hint that the job will never go back before this position. Some may be left out.
    fn release(&mut self, _position: Self::Position) -> Result<(), BoxError> {
        Ok(())
    }
}

pub struct Rewinding<S> {
    is_bounded: bool,
    source: Arc<Mutex<S>>,
}

impl<S: Rewind> Rewinding<S> {
    pub fn new(source: S) -> Self {
        Self { is_bounded: source.is_bounded(), source: Arc::new(Mutex::new(source)) }
    }
}

impl<S: Rewind> Origin for Rewinding<S> {
    fn shape(&self) -> String {
        "a rewindable custom source as input".into()
    }

    fn is_bounded(&self) -> bool {
        self.is_bounded
    }
}

/// A record and the position after it, or the end.
type Delivery<S> = Result<Option<(<S as Source>::Record, <S as Rewind>::Position)>>;

impl<S: Rewind> Connector<S::Record> for Rewinding<S> {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<S::Record>>> {
        let position: Option<S::Position> = opening.position.map_or(Ok(None), codec::decode)?;
        let (sender, deliveries) = crossbeam_channel::bounded(READ_AHEAD);
        let (releases, released) = crossbeam_channel::bounded(16);
        let reader = Reader::<S> { deliveries: sender, released, waker: opening.waker.clone() };
        let (source, start) = (Arc::clone(&self.source), position.clone());
        // The lock waits for the thread of the attempt before.
        opening.threads.spawn("source", move || {
            if let Err(error) =
                contain(|| while_open(&mut *lock(&source), |source| reader.run(source, start)))
            {
                reader.deliver(Err(error));
            }
        })?;
        Ok(Box::new(RewindingFeed::<S> {
            deliveries,
            releases,
            position,
            replay: Replay::new(opening),
            last: None,
        }))
    }
}

struct Reader<S: Rewind> {
    deliveries: Sender<Delivery<S>>,
    /// It disconnects when the attempt is over.
    released: Receiver<S::Position>,
    waker: Waker,
}

impl<S: Rewind> Reader<S> {
    fn deliver(&self, delivery: Delivery<S>) {
        let _attempt_is_over = self.deliveries.send(delivery);
        self.waker.wake_by_ref();
    }

    fn run(&self, source: &mut S, start: Option<S::Position>) -> Result<()> {
        source.seek(start).map_err(Error::connector)?;
        loop {
            match self.released.try_recv() {
                Ok(position) => source.release(position).map_err(Error::connector)?,
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => match read(source)? {
                    Next::Record(record) => self.deliver(Ok(Some((record, source.position())))),
                    Next::Nothing => {}
                    Next::End => break,
                },
            }
        }
        self.deliver(Ok(None));
        self.released.iter().try_for_each(|position| source.release(position).map_err(Error::connector))
    }
}

struct RewindingFeed<S: Rewind> {
    deliveries: Receiver<Delivery<S>>,
    releases: Sender<S::Position>,
    position: Option<S::Position>,
    replay: Replay<Option<S::Position>>,
    /// How the input ended, while the records before that are still to be delivered.
    last: Option<Result<()>>,
}

impl<S: Rewind> Feed<S::Record> for RewindingFeed<S> {
    fn poll(&mut self, limit: usize) -> Result<Polled<S::Record>> {
        let mut records = Items::default();
        while records.len() < limit && self.last.is_none() {
            match self.deliveries.try_recv() {
                Ok(Ok(Some((record, position)))) => {
                    records.push(record);
                    self.position = Some(position);
                }
                Ok(last) => self.last = Some(last.map(drop)),
                Err(_) => break,
            }
        }
        match &self.last {
            _ if !records.is_empty() => Ok(Polled::Ready(records, Vec::new())),
            Some(last) => last.clone().map(|()| Polled::Ended),
            None => Ok(Polled::Quiet),
        }
    }

    fn position(&mut self, checkpoint: u64) -> Result<Vec<u8>> {
        self.replay.cut(checkpoint, self.position.clone());
        codec::encode(&self.position)
    }

    fn commit(&mut self, checkpoint: u64) {
        if let Some(Some(position)) = self.replay.commit(checkpoint) {
            let _only_a_hint = self.releases.try_send(position);
        }
    }
}
