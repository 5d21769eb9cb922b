//! A guess at a key's slot that costs one multiplication and one load. It serves small tables.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

use super::Slot;

const FREE: u16 = u16::MAX;

/// A key has a cell and may use the one beside it. One that finds both taken is looked up in the table.
#[derive(Default)]
pub struct Shortcut {
    cells: Vec<u16>,
    hasher: RandomState,
    misses: usize,
}

impl Shortcut {
    /// Fills in a guess for each key, until `holds` says one is wrong. Returns how many were right.
    #[inline(always)]
    pub fn guess<'a, K: Hash + 'a>(
        &self,
        keys: impl Iterator<Item = &'a K>,
        slots: &mut [Slot],
        holds: impl Fn(Slot, &K) -> bool,
    ) -> usize {
        let (Some(mask), hasher, count) = (self.cells.len().checked_sub(1), self.hasher.clone(), slots.len())
        else {
            return 0;
        };
        for (done, (key, slot)) in keys.zip(slots).enumerate() {
            let place = hasher.hash_one(key) as usize;
            *slot = self.cells[place & mask].into();
            if !holds(*slot, key) {
                *slot = self.cells[(place ^ 1) & mask].into();
                if !holds(*slot, key) {
                    return done;
                }
            }
        }
        count
    }

    /// Notes a key that was guessed wrongly.
    #[inline]
    pub fn learn<K: Hash>(&mut self, key: &K, slot: Slot) {
        self.misses += 1;
        let place = self.hasher.hash_one(key) as usize & self.cells.len().wrapping_sub(1);
        if let Some(&cell) = self.cells.get(place) {
            self.cells[place ^ usize::from(cell != FREE)] = slot as u16;
        }
    }

    /// Starts afresh, with another seed, when the table has grown or misses have cost more than that would.
    pub fn tune<'a, K: Hash + 'a>(&mut self, count: usize, keys: impl Iterator<Item = (Slot, &'a K)>) {
        let size = (count * 16).next_power_of_two().clamp(16, 1 << 16);
        if size <= self.cells.len() && self.misses < 4 * count + 64 {
            return;
        }
        *self = Self { cells: vec![FREE; size], ..Self::default() };
        keys.for_each(|(slot, key)| self.learn(key, slot));
        self.misses = 0;
    }
}
