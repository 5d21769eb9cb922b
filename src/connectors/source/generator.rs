//! Records computed from their index, on every core.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::runtime::source::{Connector, Feed, Opening, Origin, Polled};
use crate::state::codec;

/// Partition `p/n` has the indices that leave `p` when divided by `n`.
pub struct Generator<F> {
    /// `None` for one that never ends.
    pub count: Option<u64>,
    pub record_at: Arc<F>,
}

impl<F: Send + Sync + 'static> Origin for Generator<F> {
    fn shape(&self) -> String {
        self.count.map_or("an endless generator as input".into(), |count| {
            format!("a generator of {count} records as input")
        })
    }

    fn is_bounded(&self) -> bool {
        self.count.is_some()
    }

    fn partitions(&self, parallelism: usize, stored: &[String]) -> Result<Vec<String>> {
        let count = if stored.is_empty() { parallelism } else { stored.len() };
        Ok((0..count).map(|partition| format!("{partition}/{count}")).collect())
    }
}

impl<T, F: Fn(u64) -> T + Send + Sync + 'static> Connector<T> for Generator<F> {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<T>>> {
        let numbers =
            opening.partition.split_once('/').and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)));
        let (first, step) =
            numbers.ok_or_else(|| Error::snapshot("a generator's partition has a strange name"))?;
        let next = opening.position.map_or(Ok(first), codec::decode)?;
        Ok(Box::new(Indices {
            next,
            step,
            end: self.count.unwrap_or(u64::MAX),
            record_at: Arc::clone(&self.record_at),
        }))
    }
}

struct Indices<F> {
    next: u64,
    step: u64,
    end: u64,
    record_at: Arc<F>,
}

impl<T, F: Fn(u64) -> T> Feed<T> for Indices<F> {
    fn poll(&mut self, limit: usize) -> Result<Polled<T>> {
        let (first, step, record_at) = (self.next, self.step, &*self.record_at);
        let count = self.end.saturating_sub(first).div_ceil(step).min(limit as u64);
        self.next = first.saturating_add(count * step);
        Ok(Polled::unless_empty(
            (0..count as usize).map(|place| record_at(first + place as u64 * step)).collect(),
        ))
    }

    fn position(&mut self, _: u64) -> Result<Vec<u8>> {
        codec::encode(&self.next)
    }
}
