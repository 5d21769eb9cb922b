//! How the host controls a running job.

use std::future::Future;
use std::ops::Deref;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use actix::{Message, Recipient};
use futures_channel::oneshot;

use super::events::Report;
use super::link::Mail;
use super::lock;
use super::view::board::Board;
use super::view::explain::{Explanation, explain};
use super::view::gauges::Gauges;
use super::view::outline::Outline;
use super::view::status::Status;
use crate::error::{Error, ErrorKind, Result};
use crate::record::Counts;
use crate::time::{END_OF_TIME, Millis};

pub type Answer<T> = oneshot::Sender<Result<T>>;

pub enum Request {
    Stop(StopMode),
    Cancel,
    Sabotage,
    /// With a path, the checkpoint is also written there as a savepoint.
    Checkpoint(Option<PathBuf>, Answer<u64>),
}

impl Message for Request {
    type Result = ();
}

#[derive(Clone, Debug)]
pub enum StopMode {
    Stop,
    Drain,
    WithSavepoint(PathBuf),
}

/// The answer to a request that has already been made. Await it, or call [`wait`](Self::wait).
#[must_use = "the request goes ahead, but only the reply says whether it succeeded"]
pub struct Reply<T>(oneshot::Receiver<Result<T>>);

impl<T> Reply<T> {
    pub(crate) fn new() -> (Answer<T>, Self) {
        let (answer, reply) = oneshot::channel();
        (answer, Self(reply))
    }

    /// Blocks the thread until the answer is there.
    pub fn wait(self) -> Result<T> {
        pollster::block_on(self)
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let ended = |_| Err(Error::new(ErrorKind::Cancelled, "the job has ended"));
        Pin::new(&mut self.0).poll(context).map(|answer| answer.unwrap_or_else(ended))
    }
}

/// Controls a running job from any thread. It is cheap to clone.
#[derive(Clone)]
pub struct JobHandle {
    pub(super) supervisor: Recipient<Request>,
    pub(super) board: Arc<Mutex<Board>>,
}

impl JobHandle {
    /// Asks the job to stop, as [`Running::stop`] does.
    pub fn request_stop(&self) {
        self.supervisor.do_send(Request::Stop(StopMode::Stop));
    }

    /// Asks the job to drain, as [`Running::drain`] does.
    pub fn request_drain(&self) {
        self.supervisor.do_send(Request::Stop(StopMode::Drain));
    }

    /// Asks the job to end at once, as [`Running::cancel`] does.
    pub fn request_cancel(&self) {
        self.supervisor.do_send(Request::Cancel);
    }

    /// Takes a checkpoint now. The reply gives its number, once its output has been released.
    pub fn checkpoint(&self) -> Reply<u64> {
        self.ask(|answer| Request::Checkpoint(None, answer))
    }

    /// Takes a checkpoint and writes it to a new file, from which
    /// [`Job::start_from_savepoint`](crate::Job::start_from_savepoint) can start another job.
    ///
    /// The job must have checkpoints on. The reply gives the checkpoint's number.
    pub fn savepoint(&self, path: impl Into<PathBuf>) -> Reply<u64> {
        self.ask(|answer| Request::Checkpoint(Some(path.into()), answer))
    }

    /// The counts so far. They step back at a restart.
    pub fn counts(&self) -> Counts {
        lock(&self.board).meters.counts()
    }

    /// The figures of every step and shard.
    pub fn status(&self) -> Status {
        lock(&self.board).status()
    }

    /// Why output is slow or not coming, and what to do about it.
    pub fn explain(&self) -> Explanation {
        explain(&lock(&self.board))
    }

    /// The job's steps, to print as text or as a Mermaid chart.
    pub fn outline(&self) -> Outline {
        lock(&self.board).outline.clone()
    }

    /// Makes the next checkpoint fail just before it is stored, as a crash at the worst moment would.
    pub(crate) fn sabotage_next_checkpoint(&self) {
        self.supervisor.do_send(Request::Sabotage);
    }

    /// Waits until the job has done all that its input and its clock allow, and its output is released.
    /// Returns the time at which it next has something to do.
    pub(crate) fn settle(&self) -> Result<Millis> {
        let mut quiet_rounds = 0;
        // An actor may still be at work after its barrier, so only a second quiet round proves the first.
        while quiet_rounds < 2 {
            let before = lock(&self.board).meters.clone();
            let polls = || before.gauges.iter().map(|gauges| gauges.polls.get()).sum::<u64>();
            let polls_before = polls();
            before.actors.iter().for_each(|actor| actor.send(Mail::Wake));
            self.checkpoint().wait()?;
            let is_same_attempt = Arc::ptr_eq(&before.holds, &lock(&self.board).meters.holds);
            let is_quiet = is_same_attempt
                && polls() == polls_before
                && before.gauges.iter().all(|it| it.calls_in_flight.get() == 0);
            quiet_rounds = if is_quiet { quiet_rounds + 1 } else { 0 };
        }
        let wake_at = |gauges: &Arc<Gauges>| gauges.wake_at.load(Ordering::Relaxed);
        Ok(lock(&self.board).meters.gauges.iter().map(wake_at).min().unwrap_or(END_OF_TIME))
    }

    fn ask<T>(&self, request: impl FnOnce(Answer<T>) -> Request) -> Reply<T> {
        let (answer, reply) = Reply::new();
        self.supervisor.do_send(request(answer));
        reply
    }
}

/// A job that has been started. Await it, or call [`wait`](Self::wait), for its [`Report`].
///
/// It has the methods of [`JobHandle`] too. Dropping it leaves the job running, as with a thread.
#[must_use = "the job runs on, but only this says whether it failed"]
pub struct Running {
    pub(super) handle: JobHandle,
    pub(super) report: Reply<Report>,
}

impl Running {
    /// A handle that other threads and actors can keep.
    pub fn handle(&self) -> JobHandle {
        self.handle.clone()
    }

    /// Blocks the thread until the job ends.
    pub fn wait(self) -> Result<Report> {
        self.report.wait()
    }

    /// Stops reading, takes a final snapshot and commits the output. Windows stay open for the next
    /// run. A job without a state directory has no next run, so it drains.
    pub fn stop(self) -> Reply<Report> {
        self.request_stop();
        self.report
    }

    /// Stops with windows open, as [`stop`](Self::stop) does, and writes the final snapshot as a savepoint.
    pub fn stop_with_savepoint(self, path: impl Into<PathBuf>) -> Reply<Report> {
        self.handle.supervisor.do_send(Request::Stop(StopMode::WithSavepoint(path.into())));
        self.report
    }

    /// Stops reading and ends time: every window closes, and the state takes no more input.
    pub fn drain(self) -> Reply<Report> {
        self.request_drain();
        self.report
    }

    /// Ends the job at once, as a crash would. The reply is an [`ErrorKind::Cancelled`] error, unless
    /// the job had already ended.
    pub fn cancel(self) -> Reply<Report> {
        self.request_cancel();
        self.report
    }
}

impl Deref for Running {
    type Target = JobHandle;

    fn deref(&self) -> &JobHandle {
        &self.handle
    }
}

impl Future for Running {
    type Output = Result<Report>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Report>> {
        Pin::new(&mut self.report).poll(context)
    }
}
