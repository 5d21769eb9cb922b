//! What an operator actor hosts: a source, an operator or a sink, with its types erased.

use std::path::PathBuf;
use std::sync::Arc;

use super::link::{Command, Cut, Link, News};
use super::outbox::Outbox;
use super::pacing::Pacing;
use super::threads::Threads;
use super::view::gauges::Gauges;
use crate::config::Settings;
use crate::error::Result;
use crate::operators::{Output, Setup, SidePort};
use crate::record::{AnyBatch, Signal};
use crate::state::Outcome;
use crate::time::Millis;

/// One step of a task: the time, and where its output goes.
pub struct Step<'a> {
    pub now: Millis,
    pub outbox: &'a mut Outbox,
}

pub trait Task {
    /// Ends by telling the supervisor that the instance is ready, at once or from its own thread.
    fn open(&mut self, link: &Link, _step: &mut Step<'_>) -> Result<()> {
        link.tell(News::Ready);
        Ok(())
    }

    /// Does a piece of work that needs no input, and returns whether there was any.
    fn poll(&mut self, _step: &mut Step<'_>) -> Result<bool> {
        Ok(false)
    }

    /// When to poll again if nothing else happens.
    fn wake_at(&self) -> Option<Millis> {
        None
    }

    fn accepts_input(&self) -> bool {
        true
    }

    fn on_batch(&mut self, _batch: AnyBatch, _step: &mut Step<'_>) -> Result<()> {
        Ok(())
    }

    fn on_signal(&mut self, _signal: Signal, _step: &mut Step<'_>) -> Result<()> {
        Ok(())
    }

    fn on_command(&mut self, command: Command) -> Result<()>;

    /// Emits what it holds and acknowledges the cut, at once or from its own thread.
    fn cut(&mut self, cut: Cut, link: &Link, step: &mut Step<'_>) -> Result<()>;

    /// The operator that it hosts, for a query.
    fn operator(&mut self) -> Option<&mut dyn std::any::Any> {
        None
    }

    /// Updates the figures that only the task knows.
    fn measure(&self, _gauges: &Gauges) {}

    /// Whether its work is done and timed on another thread.
    fn has_own_thread(&self) -> bool {
        false
    }

    /// For a source: set once it has nothing more to emit.
    fn outcome(&self) -> Option<Outcome> {
        None
    }

    /// For a task that makes its own watermarks: whether it has stopped holding time back.
    fn is_idle(&self) -> Option<bool> {
        None
    }

    /// The next watermark that would make it emit something.
    fn watermark_due(&self) -> Option<Millis> {
        None
    }
}

/// Everything that a task is built from.
pub struct Workplace {
    pub setup: Setup,
    pub settings: Arc<Settings>,
    pub link: Link,
    pub threads: Threads,
    pub sides: Vec<SidePort>,
    pub has_timestamps: bool,
    /// For a source.
    pub pacing: Option<Pacing>,
    /// Where output that is held for a checkpoint may spill. `None` without checkpoints.
    pub spill_dir: Option<PathBuf>,
    /// Whether the state being restored comes from a savepoint.
    pub from_savepoint: bool,
}

impl Workplace {
    pub fn output<T: Send + 'static>(&self) -> Output<T> {
        let Link { label, counters, .. } = self.link.clone();
        Output::new(
            &self.setup,
            label,
            &self.sides,
            self.has_timestamps,
            self.settings.max_batch::<T>(),
            counters,
        )
    }
}
