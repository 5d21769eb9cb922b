//! The hash table behind all keyed state.
//!
//! It differs from a `HashMap` in two ways that matter here. A key keeps its slot number for life, so
//! timers and change tracking need no copy of the key. And a whole batch is looked up in passes, so
//! that the cache misses of a large table overlap.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::hint::black_box;

use foldhash::quality::RandomState;

use crate::record::Items;

pub type Slot = u32;

/// A table with more entries than this no longer sits in the processor's near caches.
const CACHED_ENTRIES: usize = 16_384;
/// How many keys are fetched ahead. Their cache lines must still be there when they are used.
const FETCH_AHEAD: usize = 256;

pub struct KeyTable<K, S> {
    /// Linear probing. A cell is 0, or `slot + 1` in the bits of `mask` and hash bits above them.
    ///
    /// Removing a key leaves its cell behind. That is harmless, because a lookup compares the key,
    /// and such cells go at the next rebuild.
    index: Vec<u32>,
    mask: u32,
    used_cells: usize,
    entries: Items<Option<(K, S)>>,
    vacant: Vec<Slot>,
    /// Seeded at random, so that outsiders cannot choose keys that collide.
    hasher: RandomState,
}

impl<K, S> Default for KeyTable<K, S> {
    fn default() -> Self {
        let (entries, hasher) = Default::default();
        Self { index: vec![0; 16], mask: 15, used_cells: 0, entries, vacant: Vec::new(), hasher }
    }
}

impl<K: Hash + Eq + Clone, S: Default> KeyTable<K, S> {
    pub fn len(&self) -> usize {
        self.entries.len() - self.vacant.len()
    }

    /// One more than the highest slot in use.
    pub fn slots(&self) -> Slot {
        self.entries.len() as Slot
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&(K, S)> {
        self.entries.get(slot as usize)?.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> Option<(&K, &mut S)> {
        self.entries.get_mut(slot as usize)?.as_mut().map(|(key, state)| (&*key, state))
    }

    pub fn find(&self, key: &K) -> Option<Slot> {
        self.probe(self.hasher.hash_one(key), key).ok()
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) -> Option<(K, S)> {
        let entry = self.entries.get_mut(slot as usize)?.take()?;
        self.vacant.push(slot);
        Some(entry)
    }

    /// Replaces `slots` by the slot of each key. A new key gets the default state.
    pub fn resolve<B: Borrow<K>>(&mut self, keys: &[B], slots: &mut Vec<Slot>) {
        slots.resize(keys.len(), 0);
        if self.entries.len() <= CACHED_ENTRIES {
            for (key, slot) in keys.iter().zip(slots) {
                *slot = self.find_or_insert(self.hasher.hash_one(key.borrow()), key.borrow());
            }
            return;
        }
        let mut hashes = [0; FETCH_AHEAD];
        for (keys, slots) in keys.chunks(FETCH_AHEAD).zip(slots.chunks_mut(FETCH_AHEAD)) {
            for (key, hash) in keys.iter().zip(&mut hashes) {
                *hash = self.hasher.hash_one(key.borrow());
            }
            // Loops this short and free of branches keep many loads in flight.
            for (hash, cell) in hashes.iter().zip(slots.iter_mut()) {
                *cell = self.index[(*hash as u32 & self.mask) as usize];
            }
            for (hash, cell) in hashes.iter().zip(slots.iter_mut()) {
                let second = self.index[((*hash as u32).wrapping_add(1) & self.mask) as usize];
                let likely = if *cell & !self.mask == self.tag(*hash) { *cell } else { second };
                *cell = (likely & self.mask).saturating_sub(1);
            }
            self.fetch(slots.iter().copied());
            for ((key, hash), slot) in keys.iter().zip(hashes).zip(slots) {
                *slot = self.find_or_insert(hash, key.borrow());
            }
        }
    }

    /// Brings entries into the cache, all at once.
    #[inline]
    pub fn fetch(&self, slots: impl Iterator<Item = Slot>) {
        if self.entries.len() > CACHED_ENTRIES {
            black_box(slots.map(|slot| usize::from(self.get(slot).is_some())).sum::<usize>());
        }
    }

    /// Gives back memory once most slots are vacant. Returns whether it did, which renumbers the slots.
    pub fn compact(&mut self) -> bool {
        let is_sparse = self.entries.len() > CACHED_ENTRIES && self.len() < self.entries.len() / 8;
        if is_sparse {
            self.entries.retain(Option::is_some);
            self.entries.shrink_to_fit();
            self.vacant = Vec::new();
            self.rebuild_index();
        }
        is_sparse
    }

    #[inline]
    fn tag(&self, hash: u64) -> u32 {
        (hash >> 32) as u32 & !self.mask
    }

    /// The key's slot, or else the free cell where it belongs.
    #[inline(always)]
    fn probe(&self, hash: u64, key: &K) -> Result<Slot, u32> {
        let (tag, mut at) = (self.tag(hash), hash as u32 & self.mask);
        loop {
            let cell = self.index[at as usize];
            // With another tag this is out of range, which saves a comparison.
            let slot = (cell ^ tag).wrapping_sub(1);
            if self.get(slot).is_some_and(|(found, _)| found == key) {
                return Ok(slot);
            }
            if cell == 0 {
                return Err(at);
            }
            at = at.wrapping_add(1) & self.mask;
        }
    }

    #[inline(always)]
    fn find_or_insert(&mut self, hash: u64, key: &K) -> Slot {
        self.probe(hash, key).unwrap_or_else(|free| self.insert(free, hash, key))
    }

    #[inline(never)]
    fn insert(&mut self, free: u32, hash: u64, key: &K) -> Slot {
        let entry = Some((key.clone(), S::default()));
        let slot = match self.vacant.pop() {
            Some(slot) => {
                self.entries[slot as usize] = entry;
                slot
            }
            None => {
                self.entries.push(entry);
                self.slots() - 1
            }
        };
        self.index[free as usize] = self.tag(hash) | (slot + 1);
        self.used_cells += 1;
        if cells_for(self.used_cells.max(self.entries.len())) > self.index.len() {
            self.rebuild_index();
        }
        slot
    }

    #[cold]
    fn rebuild_index(&mut self) {
        // Room for half as many again, or a table whose keys come and go would do little but rebuild.
        let wanted = cells_for(self.entries.len().max(self.len() + self.len() / 2) + 1).next_power_of_two();
        self.mask = u32::try_from(wanted - 1).expect("a shard holds fewer than a billion keys");
        if wanted == self.index.len() {
            self.index.fill(0);
        } else {
            self.index = Vec::new();
            self.index = vec![0; wanted];
        }
        self.used_cells = self.len();
        let mut pending = Vec::with_capacity(FETCH_AHEAD);
        for start in (0..self.slots()).step_by(FETCH_AHEAD) {
            let slots = start..self.slots().min(start + FETCH_AHEAD as Slot);
            pending.extend(slots.filter_map(|slot| Some((slot, self.hasher.hash_one(&self.get(slot)?.0)))));
            black_box(
                pending
                    .iter()
                    .fold(0, |all, (_, hash)| all | self.index[(*hash as u32 & self.mask) as usize]),
            );
            for (slot, hash) in pending.drain(..) {
                let mut at = hash as u32 & self.mask;
                while self.index[at as usize] != 0 {
                    at = at.wrapping_add(1) & self.mask;
                }
                self.index[at as usize] = self.tag(hash) | (slot + 1);
            }
        }
    }
}

/// A small index is kept nearly empty, since a second probe costs a mispredicted branch.
#[inline]
fn cells_for(keys: usize) -> usize {
    (keys * 2).max((keys * 16).min(1 << 16))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn behaves_like_a_hash_map_through_growth_removal_and_compaction() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (KeyTable::<u32, u64>::default(), HashMap::<u32, u64>::new());
        let (mut slots, mut compactions) = (Vec::new(), 0);
        for round in 0..120 {
            let keys: Vec<u32> = (0..1000).map(|_| random.u32(..60_000)).collect();
            table.resolve(&keys, &mut slots);
            for (key, &slot) in keys.iter().zip(&slots) {
                *table.get_mut(slot).unwrap().1 += 1;
                *model.entry(*key).or_default() += 1;
            }
            let share_to_remove = if round % 40 == 39 { 0.95 } else { 0.005 };
            model.retain(|key, count| {
                let keep = random.f64() > share_to_remove;
                assert!(keep || table.remove(table.find(key).unwrap()) == Some((*key, *count)));
                keep
            });
            compactions += usize::from(table.compact());
            assert_eq!(table.len(), model.len());
        }
        assert!(compactions > 0);
        assert_eq!(
            (0..table.slots()).filter_map(|slot| table.get(slot).copied()).collect::<HashMap<_, _>>(),
            model
        );
    }
}
