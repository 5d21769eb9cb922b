//! Keeps track of a job's threads, so that it leaves none behind and never hangs on one.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::lock;
use crate::error::{Error, Result, contain};

/// How long the end of a job waits for user code that is stuck in a blocking call.
const GRACE: Duration = Duration::from_secs(2);

/// Held by whatever the end of the job should wait for.
pub type Presence = Sender<()>;

#[derive(Clone)]
pub struct Threads(Arc<Registry>);

struct Registry {
    presence: Mutex<Option<Presence>>,
    all_gone: Receiver<()>,
    handles: Mutex<Vec<JoinHandle<()>>>,
}

impl Default for Threads {
    fn default() -> Self {
        let (presence, all_gone) = crossbeam_channel::bounded(0);
        Self(Arc::new(Registry { presence: Mutex::new(Some(presence)), all_gone, handles: Mutex::default() }))
    }
}

impl Threads {
    pub fn presence(&self) -> Presence {
        lock(&self.0.presence).clone().unwrap_or_else(|| crossbeam_channel::bounded(0).0)
    }

    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let presence = self.presence();
        let handle = Self::spawn_detached(name, move || {
            let _presence = presence;
            work();
        })?;
        let mut handles = lock(&self.0.handles);
        handles.retain(|handle| !handle.is_finished());
        handles.push(handle);
        Ok(())
    }

    /// For a thread that may block for good, such as one that reads standard input.
    pub fn spawn_detached(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
        let guarded = move || {
            let done = contain(|| {
                work();
                Ok(())
            });
            done.unwrap_or_else(|error| log::error!("while a job was closing: {error}"));
        };
        let spawned = std::thread::Builder::new().name(format!("greenwave-{name}")).spawn(guarded);
        spawned.map_err(|cause| Error::io("cannot start a thread", cause))
    }

    /// Waits for every thread and actor to end. Returns whether they all did in time.
    pub fn join(&self) -> bool {
        lock(&self.0.presence).take();
        let all_gone = self.0.all_gone.recv_timeout(GRACE) == Err(RecvTimeoutError::Disconnected);
        if all_gone {
            lock(&self.0.handles).drain(..).for_each(|handle| _ = handle.join());
        } else {
            log::warn!("a function, source or sink is still blocked; its thread ends when the call returns");
        }
        all_gone
    }
}
