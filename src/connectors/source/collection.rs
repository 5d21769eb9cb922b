//! Records that are already in memory.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::record::{Drain, Items};
use crate::runtime::lock;
use crate::runtime::source::{Connector, Feed, Opening, Origin, Polled, SavedPartition};
use crate::state::codec;

pub struct Collection<T>(Arc<Mutex<Items<T>>>);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Position {
    delivered: usize,
    /// Of the records delivered. Only state that outlives the process needs it.
    checksum: Option<u32>,
}

impl<T> Collection<T> {
    pub fn new(records: Vec<T>) -> Self {
        Self(Arc::new(Mutex::new(records.into())))
    }
}

fn extend_checksum<T: Serialize>(checksum: u32, records: &[T]) -> Result<u32> {
    let (mut hasher, mut bytes) = (crc32fast::Hasher::new_with_initial(checksum), Vec::new());
    for record in records {
        bytes.clear();
        codec::append(&mut bytes, record)?;
        hasher.update(&bytes);
    }
    Ok(hasher.finalize())
}

impl<T: Serialize + Send + 'static> Origin for Collection<T> {
    fn shape(&self) -> String {
        "a collection as input".into()
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn verify(&self, saved: &SavedPartition) -> Result<()> {
        let Position { delivered, checksum } = codec::decode(&saved.position)?;
        let records = lock(&self.0);
        let found =
            records.get(..delivered).map(|read| checksum.map(|_| extend_checksum(0, read)).transpose());
        if found.transpose()? == Some(checksum) {
            return Ok(());
        }
        Err(Error::snapshot(format_args!(
            "its first {delivered} records are not the ones that the snapshot has read; use a new state directory"
        )))
    }
}

impl<T: Clone + Serialize + Send + 'static> Connector<T> for Collection<T> {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<T>>> {
        if opening.settings.checkpoints.is_none() {
            return Ok(Box::new(std::mem::take(&mut *lock(&self.0)).into_iter()));
        }
        let start = Position { delivered: 0, checksum: opening.settings.is_durable().then_some(0) };
        let position = opening.position.map_or(Ok(start), codec::decode)?;
        Ok(Box::new(Copies { records: Arc::clone(&self.0), next: position.delivered, position }))
    }
}

/// A job that cannot restart may have the records themselves.
impl<T> Feed<T> for Drain<T> {
    fn poll(&mut self, limit: usize) -> Result<Polled<T>> {
        Ok(Polled::unless_empty(self.take(limit).collect()))
    }

    fn position(&mut self, _: u64) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}

struct Copies<T> {
    records: Arc<Mutex<Items<T>>>,
    next: usize,
    /// At the last checkpoint.
    position: Position,
}

impl<T: Clone + Serialize> Feed<T> for Copies<T> {
    fn poll(&mut self, limit: usize) -> Result<Polled<T>> {
        let batch: Vec<T> = lock(&self.records)[self.next..].iter().take(limit).cloned().collect();
        self.next += batch.len();
        Ok(Polled::unless_empty(batch))
    }

    fn position(&mut self, _: u64) -> Result<Vec<u8>> {
        let news = &lock(&self.records)[self.position.delivered..self.next];
        let checksum = self.position.checksum.map(|checksum| extend_checksum(checksum, news)).transpose()?;
        self.position = Position { delivered: self.next, checksum };
        codec::encode(&self.position)
    }
}
