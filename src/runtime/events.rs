//! What a job tells its host.

use std::fmt;
use std::time::Duration;

use actix::Message;

use crate::error::Error;
use crate::record::Counts;

/// Something that happened to a job. See [`Job::subscribe`](crate::Job::subscribe).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum JobEvent {
    /// The job's actors are running for the first time.
    Started,
    /// A checkpoint is stored, and the output it covers has been released.
    CheckpointDone {
        /// Its number.
        checkpoint: u64,
        /// The time from its first barrier until now.
        took: Duration,
    },
    /// A checkpoint took too long and was abandoned. This spends no restart.
    CheckpointTimedOut {
        /// Its number.
        checkpoint: u64,
    },
    /// An attempt has failed.
    Failed(Error),
    /// The job will restart after this delay.
    RestartingIn(Duration),
    /// The job's actors are running again, after a failure or on stored state.
    Restored {
        /// The checkpoint they started from. `None` if the job failed before its first.
        checkpoint: Option<u64>,
    },
    /// The job has ended with this error.
    GaveUp(Error),
    /// The job has ended well.
    Finished(Report),
}

impl Message for JobEvent {
    type Result = ();
}

impl fmt::Display for JobEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started => f.write_str("started"),
            Self::CheckpointDone { checkpoint, took } => {
                write!(f, "checkpoint {checkpoint} done in {took:.1?}")
            }
            Self::CheckpointTimedOut { checkpoint } => write!(f, "checkpoint {checkpoint} timed out"),
            Self::Failed(error) => write!(f, "failed: {error}"),
            Self::RestartingIn(delay) => write!(f, "restarting in {delay:?}"),
            Self::Restored { checkpoint: Some(checkpoint) } => write!(f, "restored checkpoint {checkpoint}"),
            Self::Restored { checkpoint: None } => f.write_str("restarted from the beginning"),
            Self::GaveUp(error) => write!(f, "gave up: {error}"),
            Self::Finished(report) => write!(f, "{report}"),
        }
    }
}

/// The address of an actor that handles [`JobEvent`]s.
pub type Subscriber = actix::Recipient<JobEvent>;

/// Is called on the supervisor's thread.
pub type Listener = Box<dyn FnMut(&JobEvent) + Send>;

/// How a job that did not fail came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The input ended or was drained, and every window has closed.
    Finished,
    /// It stopped with its windows open in a final snapshot, and can be resumed.
    Stopped,
    /// Its state directory says that it had finished before, so nothing was repeated.
    AlreadyFinished,
}

/// What a job did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How it ended.
    pub ending: Ending,
    /// Records in, out, late and bad. They include the earlier runs on the same state.
    pub counts: Counts,
    /// How often the supervisor restarted it.
    pub restarts: u32,
    /// How many checkpoints it completed.
    pub checkpoints: u64,
    /// The checkpoint that this run started from, if any.
    pub resumed_from: Option<u64>,
    /// How long this run took.
    pub elapsed: Duration,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ending {
            Ending::Finished => write!(f, "finished in {:.1?}", self.elapsed)?,
            Ending::Stopped => write!(f, "stopped after {:.1?}, ready to resume", self.elapsed)?,
            Ending::AlreadyFinished => f.write_str("already finished, so nothing was repeated")?,
        }
        let Counts { records_in, records_out, late, partly_late, bad, outliers, unfilled } = self.counts;
        write!(f, ": {records_in} records in, {records_out} out, {late} late, {bad} bad")?;
        let rare = [
            (partly_late, "late for some of their windows"),
            (outliers, "set aside as outliers"),
            (unfilled, "in windows that never filled"),
            (self.restarts.into(), "restart(s)"),
        ];
        rare.iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, what)| write!(f, ", {count} {what}"))?;
        match self.resumed_from.filter(|_| self.ending != Ending::AlreadyFinished) {
            Some(checkpoint) => write!(f, " (resumed from checkpoint {checkpoint})"),
            None => Ok(()),
        }
    }
}
