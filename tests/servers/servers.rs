//! The servers that `run` has started, and turns at them.

use std::process::Command;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use greenwave::prelude::*;
use greenwave::{ErrorKind, IntoSource};

use crate::support::{assert_says, restarting};

pub struct Server {
    pub name: &'static str,
    turns: RwLock<()>,
}

pub static MYSQL: Server = Server { name: "mysql", turns: RwLock::new(()) };
pub static POSTGRES: Server = Server { name: "postgres", turns: RwLock::new(()) };
pub static REDIS: Server = Server { name: "redis", turns: RwLock::new(()) };

pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; use tests/servers/run"))
}

/// The file with the servers' certificate, which is for `localhost`.
pub fn certificate() -> String {
    format!("{}/server.pem", setting("SERVERS"))
}

impl Server {
    pub fn url(&self) -> String {
        setting(&format!("{}_URL", self.name.to_uppercase()))
    }

    pub fn share(&self) -> RwLockReadGuard<'_, ()> {
        self.turns.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a test that crashes it or changes its settings.
    pub fn own(&self) -> RwLockWriteGuard<'_, ()> {
        self.turns.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Kills it with SIGKILL, and returns once it answers again.
    pub fn crash(&self) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/run");
        assert!(Command::new(script).args(["--crash", self.name]).status().unwrap().success());
    }
}

/// A job that waits for its server.
pub fn patient() -> Job {
    Job::new("test").restart(Restart::fixed_delay(u32::MAX, Duration::from_millis(20)))
}

pub fn try_read<S: IntoSource>(source: S) -> greenwave::Result<Vec<S::Record>> {
    let job = restarting();
    let records = job.source(source).collect();
    job.run().map(|_| records.take())
}

pub fn read<S: IntoSource>(source: S) -> Vec<S::Record> {
    try_read(source).unwrap()
}

pub fn try_write<T: Clone + Serialize + Send + 'static>(
    records: impl IntoIterator<Item = T>,
    sink: impl greenwave::ServerSink<T>,
) -> greenwave::Result<()> {
    let job = restarting();
    job.collection(records).write_to(sink);
    job.run().map(drop)
}

#[track_caller]
pub fn assert_fails_at_once<T>(outcome: greenwave::Result<T>, words: &[&str]) {
    let error = outcome.err().expect("it should have failed");
    assert!(error.history().is_empty() && error.kind() != ErrorKind::Connector, "{error}");
    assert!(!error.to_string().contains("w0rd"), "{error}");
    assert_says(error, words);
}
