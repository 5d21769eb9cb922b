//! Runs a plan: one actor per operator instance, channels between them, and a supervisor over all.
//!
//! Nothing here knows what a window or a join is.

mod actor;
mod attempt;
#[cfg(feature = "cluster")]
mod cluster;
mod coordinator;
mod events;
mod handle;
mod inbox;
mod launch;
mod layout;
mod link;
mod operator_task;
mod outbox;
mod pacing;
pub mod plan;
pub mod query;
mod restarts;
mod restore;
pub mod retry;
pub mod sink;
pub mod source;
mod source_task;
mod store_thread;
mod supervisor;
mod task;
mod threads;
pub mod view;

pub use events::{Ending, JobEvent, Listener, Report, Subscriber};
pub use handle::{JobHandle, Reply, Running};
pub use launch::start;
pub use threads::Threads;

/// Whether this thread is one that runs actors.
pub fn is_among_actors() -> bool {
    actix::Arbiter::try_current().is_some()
}

/// Locks a mutex. A panic in user code may have poisoned it, and that failure is reported elsewhere.
pub fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
