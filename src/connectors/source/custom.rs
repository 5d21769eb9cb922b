//! The trait for users' own sources.

use std::time::Duration;

use super::tap::{Nature, Parcel, Resume, Tap};
use super::{IntoSource, Plugged};
use crate::error::{BoxError, Error, Result, contain};

/// Keeps a source that returns [`Next::Nothing`] at once from using a whole core.
const PAUSE_AFTER_NOTHING: Duration = Duration::from_millis(2);

/// What one read of a [`Source`] gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next<T> {
    /// A record.
    Record(T),
    /// No record for now.
    Nothing,
    /// No record will follow.
    End,
}

/// A source of your own. It runs on a thread of its own, so it may block.
///
/// After an error it is closed and, if the job restarts, opened again. The job keeps the records that
/// its last checkpoint does not cover and replays them itself. To lose nothing in a `kill -9` either,
/// implement [`Rewind`](crate::Rewind) too.
///
/// ```
/// use greenwave::prelude::*;
///
/// struct Countdown(u32);
///
/// impl Source for Countdown {
///     type Record = u32;
///
///     fn read(&mut self) -> Result<Next<u32>, BoxError> {
///         self.0 -= 1;
///         Ok(if self.0 == 0 { Next::End } else { Next::Record(self.0) })
///     }
/// }
///
/// let job = Job::new("launch");
/// let numbers = job.source(Countdown(4)).collect();
/// job.run()?;
/// assert_eq!(numbers.take(), [3, 2, 1]);
/// # Ok::<(), greenwave::Error>(())
/// ```
pub trait Source: Send + 'static {
    /// The type of its records.
    type Record: Send + 'static;

    /// Called before the first read.
    fn open(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Reads a record. Wait for one for a tenth of a second at most, so that the job can stop.
    fn read(&mut self) -> Result<Next<Self::Record>, BoxError>;

    /// Called once for each `open` that succeeded.
    fn close(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Whether it is sure to end.
    fn is_bounded(&self) -> bool {
        false
    }

    /// What it delivers when a new process resumes from stored state. Without an answer, the job
    /// refuses to resume. A source that is added as rewindable is not asked.
    fn on_resume(&self) -> Option<Resume> {
        None
    }
}

/// Opens a source, runs `work` on it, and closes it whatever happens.
pub(super) fn while_open<S: Source>(source: &mut S, work: impl FnOnce(&mut S) -> Result<()>) -> Result<()> {
    source.open().map_err(Error::connector)?;
    let worked = contain(|| work(source));
    worked.and(source.close().map_err(Error::connector))
}

/// One read, which takes a moment if it gives nothing.
pub(super) fn read<S: Source>(source: &mut S) -> Result<Next<S::Record>> {
    let next = source.read().map_err(Error::connector)?;
    if matches!(next, Next::Nothing) {
        std::thread::sleep(PAUSE_AFTER_NOTHING);
    }
    Ok(next)
}

impl<S: Source<Record: Clone>> IntoSource for S {
    type Record = S::Record;

    fn into_source(mut self) -> Plugged<S::Record> {
        let (is_bounded, resume) = (self.is_bounded(), self.on_resume());
        let nature = Nature {
            what: "a custom source".into(),
            is_bounded,
            resume,
            may_block_for_good: false,
            room: 4096,
        };
        Plugged::new(Tap::new(nature, move |spout| {
            while_open(&mut self, |source| {
                while !spout.is_stopped() {
                    match read(source)? {
                        Next::Record(record) => spout.send(Parcel::One(record)),
                        Next::Nothing => {}
                        Next::End => break,
                    }
                }
                Ok(())
            })
        }))
    }
}
