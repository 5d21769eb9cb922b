//! Keeps disk work away from the actors.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use actix::{Message, Recipient};
use crossbeam_channel::Sender;

use super::threads::Threads;
use crate::error::{Result, contain};
use crate::state::{Snapshot, Store, savepoint};

pub enum Order {
    /// Loads the latest checkpoint, if this run has stored one.
    Load,
    Commit(Snapshot),
    /// The checkpoint's output has been released. It is then written to each path as a savepoint.
    Release(u64, Vec<PathBuf>),
    /// Sends its own answer.
    #[cfg(feature = "cluster")]
    Errand(Box<dyn FnOnce(&mut Store) + Send>),
}

pub enum Done {
    Loaded(Option<Snapshot>),
    Committed(Duration),
    /// With the outcome of each savepoint.
    Released(Vec<Result<()>>),
}

pub struct Stored {
    pub attempt: u32,
    pub result: Result<Done>,
}

impl Message for Stored {
    type Result = ();
}

/// The thread ends when the sender is dropped, and the state directory is then free.
pub fn spawn(
    mut store: Store,
    threads: &Threads,
    supervisor: Recipient<Stored>,
) -> Result<Sender<(u32, Order)>> {
    // One order of a failed attempt may still be in the queue when the next attempt's comes.
    let (orders, queue) = crossbeam_channel::bounded(4);
    let at_start = store.latest();
    threads.spawn("store", move || {
        for (attempt, order) in queue {
            if let Some(result) = contain(|| carry_out(order, &mut store, at_start)).transpose() {
                supervisor.do_send(Stored { attempt, result });
            }
        }
    })?;
    Ok(orders)
}

fn carry_out(order: Order, store: &mut Store, at_start: Option<u64>) -> Result<Option<Done>> {
    let started = Instant::now();
    Ok(Some(match order {
        Order::Load => {
            let latest = store.latest().filter(|_| store.latest() != at_start);
            Done::Loaded(latest.map(|checkpoint| store.load(checkpoint)).transpose()?)
        }
        Order::Commit(snapshot) => store.commit(snapshot).map(|()| Done::Committed(started.elapsed()))?,
        Order::Release(checkpoint, paths) => {
            store.release(checkpoint)?;
            let write = |path: &PathBuf| savepoint::write(&store.load(checkpoint)?, path);
            Done::Released(paths.iter().map(write).collect())
        }
        #[cfg(feature = "cluster")]
        Order::Errand(errand) => {
            errand(store);
            return Ok(None);
        }
    }))
}
