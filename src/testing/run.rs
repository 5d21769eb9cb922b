//! One job on a manual clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tempfile::TempDir;

use crate::error::{Error, ErrorKind, Result};
use crate::time::{Clock, Millis};
use crate::{Collected, Data, Inlet, Job, JobHandle, Restart, Running, Stream, Timestamp};

type Build<'a, In, Out> = dyn Fn(&Job, Stream<In>) -> Stream<Out> + 'a;

/// A job under test, on the real engine and a manual clock that starts at 1970.
///
/// Every call returns once the job has done all that it can, so a test never sleeps. That covers the
/// input that is fed here and any collections or generators; other sources keep their own time.
pub struct TestRun<'a, In, Out> {
    build: Box<Build<'a, In, Out>>,
    clock: Arc<AtomicI64>,
    /// `None` once the job has ended.
    live: Option<Live<In>>,
    /// One for each job that has been started.
    results: Vec<Collected<Out>>,
    savepoints: Option<TempDir>,
    /// When the job next has something to do.
    due: Millis,
}

struct Live<In> {
    running: Running,
    inlet: Inlet<In>,
}

impl<'a, In: Data, Out: Send + 'static> TestRun<'a, In, Out> {
    /// Starts the job that `build` makes from an input, with two instances for each keyed step.
    pub fn start(build: impl Fn(&Job, Stream<In>) -> Stream<Out> + 'a) -> Result<Self> {
        let mut run = Self {
            build: Box::new(build),
            clock: Arc::default(),
            live: None,
            results: Vec::new(),
            savepoints: None,
            due: 0,
        };
        run.launch(Job::new("test").parallelism(2))?;
        Ok(run)
    }

    fn launch(&mut self, job: Job) -> Result<()> {
        let mut job = job.restart(Restart::Never).checkpoint_interval(Duration::MAX);
        job.options.clock = Clock::Manual(Arc::clone(&self.clock));
        let (inlet, input) = job.inlet("test input");
        self.results.push((self.build)(&job, input).collect());
        self.live = Some(Live { running: job.start()?, inlet });
        self.settle()
    }

    fn live(&self) -> Result<&Live<In>> {
        self.live.as_ref().ok_or_else(|| Error::new(ErrorKind::Cancelled, "the job has ended"))
    }

    fn settle(&mut self) -> Result<()> {
        let job = self.job()?;
        match job.settle() {
            Ok(due) => self.due = due,
            Err(ended) => {
                return Err(self.live.take().and_then(|live| live.running.wait().err()).unwrap_or(ended));
            }
        }
        Ok(())
    }

    /// The job's handle, for its counts, status and explanation.
    pub fn job(&self) -> Result<JobHandle> {
        Ok(self.live()?.running.handle())
    }

    /// The time on the manual clock.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_millis(self.clock.load(Ordering::SeqCst))
    }

    /// Sends records to the job's input.
    pub fn feed(&mut self, records: impl IntoIterator<Item = In>) -> Result<()> {
        // If the job has failed, settling says why.
        let _is_closed = pollster::block_on(self.live()?.inlet.send_batch(Vec::from_iter(records)));
        self.settle()
    }

    /// Moves the clock on. It stops at each timer on the way, so that every one sees its own time.
    pub fn advance(&mut self, length: Duration) -> Result<()> {
        let target = (self.now() + length).millis();
        while self.now().millis() < target {
            self.clock.store(self.due.clamp(self.now().millis() + 1, target), Ordering::SeqCst);
            self.settle()?;
        }
        Ok(())
    }

    /// Removes and returns the results so far. Those of different keys come in no fixed order.
    pub fn output(&self) -> Vec<Out> {
        self.results.iter().flat_map(Collected::take).collect()
    }

    /// Makes the job fail during the next call, after it has done that call's work and before it has
    /// stored any. It then restarts from its checkpoint and does the work again.
    pub fn fail_next(&self) -> Result<()> {
        self.live().map(|live| live.running.sabotage_next_checkpoint())
    }

    /// Stops the job with a savepoint, builds it anew, and starts that from the savepoint.
    pub fn restore(&mut self, parallelism: usize) -> Result<()> {
        self.settle()?;
        let folder =
            TempDir::new().map_err(|cause| Error::io("cannot make a folder for a savepoint", cause))?;
        let path = self.savepoints.insert(folder).path().join("savepoint");
        self.live.take().map(|live| live.running.stop_with_savepoint(&path).wait()).transpose()?;
        self.launch(Job::new("test").parallelism(parallelism).start_from_savepoint(path))
    }

    /// Ends the input, which closes every window, and returns the results that have not been taken.
    pub fn finish(mut self) -> Result<Vec<Out>> {
        self.settle()?;
        self.live.take().map(|live| live.running.drain().wait()).transpose()?;
        Ok(self.output())
    }
}

impl<In, Out> Drop for TestRun<'_, In, Out> {
    fn drop(&mut self) {
        let _cancelled = self.live.take().map(|live| live.running.cancel().wait());
    }
}
