//! Connections that are opened when needed, and kept for the next user.
//!
//! The usual pools retry until a timeout and then give only text, so they can neither fail at once on
//! a wrong password nor tell it from a server that is down.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::address::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{Threads, lock};

const MOST_CONNECTIONS: usize = 16;
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// No server hangs up on a connection that has been idle for less.
const SURELY_ALIVE: Duration = Duration::from_millis(500);

pub trait Connect: Send + Sized + 'static {
    type Config: Send + Sync + 'static;

    fn connect(config: &Self::Config) -> Result<Self>;
    fn is_alive(&mut self) -> bool;
}

pub struct Pool<C: Connect> {
    pub address: Address,
    config: C::Config,
    stock: Mutex<Stock<C>>,
    returned: Condvar,
}

struct Stock<C> {
    idle: Vec<(C, Instant)>,
    lent: usize,
}

impl<C: Connect> Pool<C> {
    pub fn new(address: Address, config: C::Config) -> Arc<Self> {
        let stock = Mutex::new(Stock { idle: Vec::new(), lent: 0 });
        Arc::new(Self { address, config, stock, returned: Condvar::new() })
    }

    /// A connection outside the pool, for a source that keeps it.
    pub fn connect(&self) -> Result<C> {
        C::connect(&self.config)
    }

    /// A connection that has just answered.
    pub fn get(self: &Arc<Self>) -> Result<Lease<C>> {
        self.lend(Duration::ZERO)
    }

    /// Runs a short request, without first testing a connection that was in use a moment ago.
    pub fn ask<R>(self: &Arc<Self>, request: impl FnOnce(&mut C) -> Result<R>) -> Result<R> {
        let mut lease = self.lend(SURELY_ALIVE)?;
        request(&mut lease).inspect_err(|_| {
            // If the server has gone, so have the other connections.
            let _closed = std::mem::take(&mut lock(&self.stock).idle);
            lease.discard();
        })
    }

    fn lend(self: &Arc<Self>, trusted_for: Duration) -> Result<Lease<C>> {
        let is_empty = |stock: &mut Stock<C>| stock.lent == MOST_CONNECTIONS;
        let waited = self.returned.wait_timeout_while(lock(&self.stock), LONGEST_WAIT, is_empty);
        let (mut stock, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            let message =
                format_args!("all {MOST_CONNECTIONS} connections have been in use for {LONGEST_WAIT:?}");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        stock.lent += 1;
        let idle = stock.idle.pop();
        drop(stock);
        let mut lease = Lease { pool: Arc::clone(self), connection: None };
        let alive =
            idle.and_then(|(mut it, since)| (since.elapsed() < trusted_for || it.is_alive()).then_some(it));
        lease.connection = Some(alive.map_or_else(|| self.connect(), Ok)?);
        Ok(lease)
    }
}

impl<C: Connect> Drop for Pool<C> {
    fn drop(&mut self) {
        // Closing blocks, and one client panics if it is closed on a thread that runs async tasks.
        let idle = std::mem::take(&mut lock(&self.stock).idle);
        if !idle.is_empty() {
            let _closed_here_otherwise = Threads::spawn_detached("close", move || drop(idle));
        }
    }
}

/// A connection that goes back to its pool when this is dropped.
pub struct Lease<C: Connect> {
    pool: Arc<Pool<C>>,
    connection: Option<C>,
}

impl<C: Connect> Lease<C> {
    /// Closes the connection, and with it any transaction that is open.
    pub fn discard(mut self) {
        self.connection = None;
    }
}

impl<C: Connect> Deref for Lease<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.connection.as_ref().expect("a lease is handed out with a connection")
    }
}

impl<C: Connect> DerefMut for Lease<C> {
    fn deref_mut(&mut self) -> &mut C {
        self.connection.as_mut().expect("a lease is handed out with a connection")
    }
}

impl<C: Connect> Drop for Lease<C> {
    fn drop(&mut self) {
        let reusable = self.connection.take().filter(|_| !std::thread::panicking());
        let mut stock = lock(&self.pool.stock);
        stock.lent -= 1;
        stock.idle.extend(reusable.map(|connection| (connection, Instant::now())));
        self.pool.returned.notify_one();
    }
}
