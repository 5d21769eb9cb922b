//! The messages between actors, and an instance's line to its supervisor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::{Message, Recipient};

use super::view::gauges::Gauges;
use crate::error::{Error, contain_drop};
use crate::record::{AnyBatch, Counters, Counts, Signal};
use crate::state::{Outcome, Part};
use crate::time::Millis;

/// What a channel carries, in order. Only a batch costs a credit.
pub enum Item {
    Batch(AnyBatch),
    Signal(Signal),
    Barrier(u64),
    /// Nothing follows. If the input has really ended, the end of time came before it.
    End,
}

/// Users' values in a mailbox. Mail that is never read is dropped by whichever thread lets go of the
/// mailbox last, and a panic there must not reach that thread.
pub struct Sealed<T>(Option<T>);

impl<T> Sealed<T> {
    pub fn new(contents: T) -> Self {
        Self(Some(contents))
    }

    pub fn open(mut self) -> T {
        self.0.take().expect("only opening empties it")
    }
}

impl<T> Drop for Sealed<T> {
    fn drop(&mut self) {
        let _attempt_is_over = self.0.take().map(contain_drop);
    }
}

/// Is given the operator, and sends its own answer.
pub type Question = dyn FnOnce(&mut dyn std::any::Any) + Send;

/// What an operator actor receives. Channels are numbered by the actor that gets the message.
pub enum Mail {
    Item {
        channel: usize,
        item: Sealed<Item>,
    },
    /// A batch from another process.
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    Parcel {
        channel: usize,
        decode: Box<dyn FnOnce() -> Result<AnyBatch, Error> + Send>,
    },
    Credit {
        channel: usize,
    },
    /// Records that this thread made, to be dropped here.
    Spent(Sealed<Box<dyn Send>>),
    Ask(Sealed<Box<Question>>),
    /// Something that the task waits for may have happened.
    Wake,
    /// Tells a source to send a barrier.
    Trigger(u64),
    /// The checkpoint has timed out, so stop aligning for it.
    Abandon(u64),
    Command(Command),
}

impl Message for Mail {
    type Result = ();
}

/// The way to an instance's actor.
#[derive(Clone)]
pub enum Address {
    Local(Recipient<Mail>),
    Remote(Arc<dyn Fn(Mail) + Send + Sync>),
}

impl Address {
    #[inline]
    pub fn send(&self, mail: Mail) {
        match self {
            Self::Local(actor) => actor.do_send(mail),
            Self::Remote(post) => post(mail),
        }
    }
}

/// What lies between the two ends of a channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Distance {
    SameThread,
    OtherThread,
    /// With how many instances the sender sends to.
    OtherProcess(usize),
}

impl Distance {
    /// How many batches may be on their way. Within a thread, more would only leave the cache, and
    /// between processes there must be enough to last a round trip.
    pub fn credits(self) -> usize {
        match self {
            Self::SameThread => 2,
            Self::OtherThread => 4,
            Self::OtherProcess(receivers) => (256 / receivers).max(8),
        }
    }
}

/// What a task is told from outside the stream.
#[derive(Clone, Copy)]
pub enum Command {
    /// Every instance has restored its state, so sources may read.
    Start,
    /// The checkpoint is stored.
    Commit(u64),
    /// Sources stop reading. With [`Outcome::Finished`] they also end time.
    Stop(Outcome),
    /// The job has ended well, so sinks close.
    Close,
    /// An operator downstream waits for this watermark.
    Demand(Millis),
}

/// An instance's state at a barrier or at its end.
pub struct Ack {
    pub part: Part,
    pub counts: Counts,
    /// How long the instance took to produce it.
    pub cost: Duration,
}

pub enum News {
    Ready,
    Barrier(u64, Ack),
    Ended(Outcome, Ack),
    /// A sink holds output, or a source holds input, and would like a checkpoint soon.
    Holding,
    /// A sink holds so much that it needs one now.
    Overflowing,
    /// A source has found new partitions.
    Outdated,
    Released,
    Closed,
    Failed(Error),
}

pub struct Notice {
    pub attempt: u32,
    pub instance: usize,
    pub news: News,
}

impl Message for Notice {
    type Result = ();
}

#[derive(Clone)]
pub struct Link {
    pub supervisor: Recipient<Notice>,
    pub attempt: u32,
    pub instance: usize,
    pub label: Arc<str>,
    pub counters: Arc<Counters>,
    pub gauges: Arc<Gauges>,
    /// Set when the attempt is over, so that busy threads notice without reading their mail.
    pub halted: Arc<AtomicBool>,
}

impl Link {
    pub fn tell(&self, news: News) {
        self.supervisor.do_send(Notice { attempt: self.attempt, instance: self.instance, news });
    }

    pub fn fail(&self, error: Error) {
        self.tell(News::Failed(error.in_operator(&self.label)));
    }

    pub fn is_halted(&self) -> bool {
        self.halted.load(Ordering::Relaxed)
    }
}

/// The point in the stream at which an instance reports its state.
#[derive(Clone, Copy)]
pub enum Cut {
    Barrier(u64),
    /// `checkpoint` is the first that can include it.
    End {
        checkpoint: u64,
        outcome: Outcome,
    },
}

impl Cut {
    pub fn checkpoint(self) -> u64 {
        let (Self::Barrier(checkpoint) | Self::End { checkpoint, .. }) = self;
        checkpoint
    }

    /// Takes the instance's state and sends it to the supervisor.
    pub fn acknowledge(self, link: &Link, state: impl FnOnce() -> Result<Part, Error>) -> Result<(), Error> {
        let started = std::time::Instant::now();
        let ack = Ack { part: state()?, counts: link.counters.read(), cost: started.elapsed() };
        link.tell(match self {
            Self::Barrier(checkpoint) => News::Barrier(checkpoint, ack),
            Self::End { outcome, .. } => News::Ended(outcome, ack),
        });
        Ok(())
    }
}
