//! A guess at a key's slot that costs one multiplication and one load. It serves small tables.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

use super::Slot;

/// One key per cell, and no probing: a key that lost its cell is looked up in the table.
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
        let (Some(mask), hasher, count) = (self.cells.len().checked_sub(1), self.hasher.clone(), slots.len()) else { return 0 };
        for (done, (key, slot)) in keys.zip(slots).enumerate() {
            *slot = self.cells[hasher.hash_one(key) as usize & mask].into();
            if !holds(*slot, key) {
                return done;
            }
        }
        count
    }

    /// Notes a key that was guessed wrongly.
    #[inline]
    pub fn learn<K: Hash>(&mut self, key: &K, slot: Slot) {
        self.misses += 1;
        let place = self.hasher.hash_one(key) as usize & self.cells.len().wrapping_sub(1);
        self.cells.get_mut(place).into_iter().for_each(|cell| *cell = slot as u16);
    }

    /// Grows with the table. Once misses have cost more than a rebuild would, it also tries another
    /// seed, and keeps the one under which fewer keys collide.
    pub fn tune<'a, K: Hash + 'a>(&mut self, count: usize, keys: impl Iterator<Item = (Slot, &'a K)> + Clone) {
        let size = (count * 16).next_power_of_two().min(1 << 16);
        if size <= self.cells.len() && self.misses < 4 * count + 64 {
            return;
        }
        let build = |hasher: RandomState| {
            let (mut cells, mut collisions) = (vec![u16::MAX; size], 0);
            for (slot, key) in keys.clone() {
                let cell = &mut cells[hasher.hash_one(key) as usize & (size - 1)];
                collisions += usize::from(std::mem::replace(cell, slot as u16) != u16::MAX);
            }
            (collisions, Self { cells, hasher, misses: 0 })
        };
        *self = std::cmp::min_by_key(build(self.hasher.clone()), build(RandomState::default()), |built| built.0).1;
    }
}
