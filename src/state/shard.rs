//! Which of an operator's instances owns which keys.

use std::hash::{BuildHasher, Hash};

use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;

use crate::error::{Error, Result};

/// A lone process draws the seed afresh for each attempt. A cluster keeps its own, so that each key's
/// state is in the store of the process that needs it.
pub fn routing_hasher(seed: u64) -> SeedableRandomState {
    SeedableRandomState::with_seed(seed, SharedSeed::global_fixed())
}

#[derive(Clone, Debug)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
    /// How many processes the state being restored is spread over. Each sees only its own keys.
    pub holders: usize,
    pub hasher: SeedableRandomState,
}

impl Shard {
    #[inline]
    pub fn owner_of<K: Hash + ?Sized>(&self, key: &K) -> usize {
        (((self.hasher.hash_one(key) >> 32) * self.count as u64) >> 32) as usize
    }

    /// Whether a stored key is this instance's. One that belongs to another process would be lost.
    #[inline]
    pub fn takes_stored<K: Hash + ?Sized>(&self, key: &K) -> Result<bool> {
        let owner = self.owner_of(key);
        if self.holders > 1 && owner % self.holders != self.index % self.holders {
            return Err(Error::snapshot(
                "this build hashes its keys differently, so they belong to other processes; stop the build before \
                 with a savepoint, and start this one from that",
            ));
        }
        Ok(owner == self.index)
    }
}
