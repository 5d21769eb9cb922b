//! Remembers which ids have been sent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::require;
use crate::error::Result;

const MOST_PRODUCERS: usize = 100_000;
const MOST_GAPS: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub struct MessageId {
    pub producer: String,
    pub sequence: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Seen {
    /// Runs of numbers, each from its first to its last.
    runs: BTreeMap<u64, u64>,
    /// What was sent below this number has been forgotten.
    floor: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Producers(std::collections::HashMap<String, Seen>);

impl Producers {
    /// Whether the id has been sent. It is an error if that cannot be known, or the id cannot be kept.
    pub fn has(&self, MessageId { producer, sequence }: &MessageId) -> Result<bool> {
        let Some(seen) = self.0.get(producer) else {
            let rule =
                format_args!("an inlet remembers at most {MOST_PRODUCERS} producers; let each keep its id");
            return require(self.0.len() < MOST_PRODUCERS, rule).map(|()| false);
        };
        let rule = format_args!(
            "number {sequence} of {producer:?} is too old to tell whether it was sent; number without gaps"
        );
        require(*sequence >= seen.floor, rule)?;
        Ok(seen.runs.range(..=sequence).next_back().is_some_and(|(_, last)| last >= sequence))
    }

    /// Notes an id that has not been sent before.
    pub fn add(&mut self, &MessageId { ref producer, sequence }: &MessageId) {
        let seen = match self.0.get_mut(producer) {
            Some(seen) => seen,
            None => self.0.entry(producer.clone()).or_default(),
        };
        let last = sequence.checked_add(1).and_then(|next| seen.runs.remove(&next)).unwrap_or(sequence);
        match seen.runs.range_mut(..sequence).next_back().filter(|(_, before)| **before + 1 == sequence) {
            Some((_, before)) => *before = last,
            None => _ = seen.runs.insert(sequence, last),
        }
        if seen.runs.len() > MOST_GAPS + 1 {
            seen.floor = seen.runs.pop_first().map_or(seen.floor, |(_, last)| last + 1);
        }
    }
}
