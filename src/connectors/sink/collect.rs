//! Gathers results in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::record::Items;
use crate::runtime::lock;
use crate::runtime::sink::{Opening, Writer};
use crate::state::{Blob, codec};

/// The results of [`Stream::collect`](crate::Stream::collect). It fills as the job runs.
#[derive(Debug)]
pub struct Collected<T>(Arc<Mutex<Items<T>>>);

impl<T> Clone for Collected<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Collected<T> {
    /// Removes and returns the results so far.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut *lock(&self.0)).into_vec()
    }

    /// How many results there are to take.
    pub fn len(&self) -> usize {
        lock(&self.0).len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Its results end with the process, so a snapshot holds only a ticket for each batch of them.
pub struct Collector<T> {
    pub results: Collected<T>,
    /// `None` if nothing is held.
    held: Option<Items<T>>,
    prepared: HashMap<u64, Items<T>>,
}

impl<T> Default for Collector<T> {
    fn default() -> Self {
        Self { results: Collected(Arc::default()), held: None, prepared: HashMap::new() }
    }
}

impl<T: Send + 'static> Writer<T> for Collector<T> {
    fn open(&mut self, opening: &Opening<'_>) -> Result<()> {
        self.held = opening.hold_in.map(|_| Items::default());
        Ok(())
    }

    fn recovered(&mut self) -> Result<()> {
        self.prepared.clear();
        Ok(())
    }

    fn write(&mut self, mut records: Items<T>) -> Result<()> {
        self.held.as_mut().unwrap_or(&mut lock(&self.results.0)).append(&mut records);
        Ok(())
    }

    fn prepare(&mut self) -> Result<(Vec<u8>, Option<Blob>)> {
        let Some(held) = self.held.as_mut().filter(|held| !held.is_empty()) else {
            return Ok((Vec::new(), None));
        };
        let ticket = fastrand::u64(..);
        self.prepared.insert(ticket, std::mem::take(held));
        Ok((Vec::new(), Some(Blob::Memory(codec::encode(&ticket)?))))
    }

    fn commit(&mut self, ticket: &Blob) -> Result<()> {
        let mut records = self.prepared.remove(&codec::decode(&ticket.bytes()?)?).unwrap_or_default();
        lock(&self.results.0).append(&mut records);
        Ok(())
    }

    fn close(&mut self, _: bool) -> Result<()> {
        Ok(())
    }
}
