//! The hash table behind all keyed state.
//!
//! It differs from a `HashMap` in two ways that matter here. A key keeps its slot number for life, so
//! timers and change tracking need no copy of the key. And a whole batch is looked up at once, so
//! that the cache misses of a large table overlap.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::RandomState;
use prefetch_index::prefetch_index;
use wide::u32x8;

use super::shortcut::Shortcut;
use crate::record::Items;

pub type Slot = u32;

/// A table with more entries than this no longer sits in the processor's near caches.
const CACHED_ENTRIES: usize = 8192;
/// How many keys ahead of its use a cache line is asked for.
pub const AHEAD: usize = 24;
const GROUP: usize = 8;

/// Cells that are compared at once, filled from the first. A cell is 0, or `slot + 1` in the bits of
/// `slot_mask` and hash bits above them.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Group([u32; GROUP]);

impl Group {
    /// A bit for each cell that has `wanted` in the bits of `mask`.
    #[inline(always)]
    fn matching(&self, wanted: u32, mask: u32) -> u32 {
        (u32x8::from(self.0) & u32x8::splat(mask)).simd_eq(u32x8::splat(wanted)).to_bitmask()
    }
}

pub struct KeyTable<K, S> {
    /// A key that finds its group full goes to the next.
    ///
    /// Removing a key leaves its cell behind. That is harmless, because a lookup compares the key,
    /// and such cells go at the next rebuild.
    index: Vec<Group>,
    slot_mask: u32,
    used_cells: usize,
    entries: Items<Option<(K, S)>>,
    vacant: Vec<Slot>,
    /// Seeded at random, so that outsiders cannot choose keys that collide.
    hasher: RandomState,
    hashes: Vec<u64>,
    shortcut: Shortcut,
}

impl<K, S> Default for KeyTable<K, S> {
    fn default() -> Self {
        let (entries, hasher, vacant, hashes, shortcut) = Default::default();
        Self {
            index: vec![Group::default(); 2],
            slot_mask: 15,
            used_cells: 0,
            entries,
            vacant,
            hasher,
            hashes,
            shortcut,
        }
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

    #[inline(always)]
    pub fn get(&self, slot: Slot) -> Option<&(K, S)> {
        self.entries.get(slot as usize)?.as_ref()
    }

    #[inline(always)]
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
        if self.entries.len() > CACHED_ENTRIES {
            return self.resolve_ahead(keys, slots, Self::find_or_insert);
        }
        let mut done = 0;
        while done < keys.len() {
            done += self.resolve_known(&keys[done..], &mut slots[done..]);
            if let Some(key) = keys.get(done) {
                slots[done] = self.find_or_insert(self.hasher.hash_one(key.borrow()), key.borrow());
                self.shortcut.learn(key.borrow(), slots[done]);
                done += 1;
            }
        }
        let keys =
            (0..).zip(self.entries.iter()).filter_map(|(slot, entry)| Some((slot, &entry.as_ref()?.0)));
        self.shortcut.tune(self.entries.len(), keys);
    }

    /// As `resolve`, but a key that is not there gets a slot that holds nothing.
    pub fn find_all<B: Borrow<K>>(&mut self, keys: &[B], slots: &mut Vec<Slot>) {
        slots.resize(keys.len(), 0);
        self.resolve_ahead(keys, slots, |table, hash, key| table.probe(hash, key).unwrap_or(Slot::MAX));
    }

    pub fn into_entries(self) -> impl Iterator<Item = (K, S)> {
        self.entries.into_iter().flatten()
    }

    /// Resolves keys until one is not where it is first looked for. Nothing changes, so all stays in registers.
    #[inline(never)]
    fn resolve_known<B: Borrow<K>>(&self, keys: &[B], slots: &mut [Slot]) -> usize {
        let fetched = keys.iter().enumerate().map(|(at, key)| {
            keys.get(at + AHEAD).into_iter().for_each(|later| fetch_contents(later.borrow()));
            key.borrow()
        });
        self.shortcut.guess(fetched, slots, |slot, key| self.holds(slot, key))
    }

    /// Works in stages, each some keys ahead of the next, which finds in the cache what it needs.
    fn resolve_ahead<B: Borrow<K>>(
        &mut self,
        keys: &[B],
        slots: &mut [Slot],
        search: impl Fn(&mut Self, u64, &K) -> Slot,
    ) {
        let mut hashes = std::mem::take(&mut self.hashes);
        hashes.clear();
        hashes.extend(keys.iter().enumerate().map(|(at, key)| {
            keys.get(at + AHEAD).into_iter().for_each(|later| fetch_contents(later.borrow()));
            self.hasher.hash_one(key.borrow())
        }));
        hashes.iter().take(AHEAD).for_each(|&hash| prefetch_index(&self.index, self.group_of(hash)));
        for (at, (&hash, slot)) in hashes.iter().zip(&mut *slots).enumerate() {
            prefetch_index(&self.index, self.group_of(hashes.get(at + AHEAD).copied().unwrap_or(hash)));
            *slot = self.likely_slot(hash);
            self.fetch(*slot);
        }
        for (at, (key, hash)) in keys.iter().zip(&hashes).enumerate() {
            if std::mem::needs_drop::<K>()
                && let Some((later, _)) = slots.get(at + AHEAD).and_then(|&slot| self.get(slot))
            {
                fetch_contents(later);
            }
            if !self.holds(slots[at], key.borrow()) {
                slots[at] = search(self, *hash, key.borrow());
            }
        }
        self.hashes = hashes;
    }

    /// Starts to bring an entry into the cache.
    #[inline(always)]
    pub fn fetch(&self, slot: Slot) {
        prefetch_index(&*self.entries, slot as usize);
        if size_of::<Option<(K, S)>>() > 16 {
            // An entry may end in the line where the next one starts.
            prefetch_index(&*self.entries, slot as usize + 1);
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

    /// Its top bit is set, so that it never matches a free cell.
    #[inline(always)]
    fn tag(&self, hash: u64) -> u32 {
        ((hash >> 32) as u32 | 1 << 31) & !self.slot_mask
    }

    #[inline(always)]
    fn group_of(&self, hash: u64) -> usize {
        hash as usize & (self.index.len() - 1)
    }

    #[inline(always)]
    fn holds(&self, slot: Slot, key: &K) -> bool {
        self.get(slot).is_some_and(|(found, _)| found == key)
    }

    /// The slot in the newest cell with the key's tag, found without a branch. It may be wrong.
    #[inline(always)]
    fn likely_slot(&self, hash: u64) -> Slot {
        let group = &self.index[self.group_of(hash)];
        let newest = (group.matching(self.tag(hash), !self.slot_mask) | 1).ilog2() as usize;
        (group.0[newest % GROUP] & self.slot_mask).wrapping_sub(1)
    }

    /// The key's slot, or else the group where it belongs.
    #[inline]
    fn probe(&self, hash: u64, key: &K) -> Result<Slot, usize> {
        let mut at = self.group_of(hash);
        loop {
            let group = &self.index[at];
            let mut matches = group.matching(self.tag(hash), !self.slot_mask);
            while matches != 0 {
                let slot = (group.0[matches.trailing_zeros() as usize % GROUP] & self.slot_mask) - 1;
                if self.holds(slot, key) {
                    return Ok(slot);
                }
                matches &= matches - 1;
            }
            if group.0[GROUP - 1] == 0 {
                return Err(at);
            }
            at = self.group_of(at as u64 + 1);
        }
    }

    #[inline(never)]
    fn find_or_insert(&mut self, hash: u64, key: &K) -> Slot {
        let group = match self.probe(hash, key) {
            Ok(slot) => return slot,
            Err(group) => group,
        };
        let entry = Some((key.clone(), S::default()));
        let slot = match self.vacant.pop() {
            Some(slot) => {
                self.entries[slot as usize] = entry;
                self.vacant.iter().nth_back(AHEAD / 4).into_iter().for_each(|&later| self.fetch(later));
                slot
            }
            None => {
                self.entries.push(entry);
                self.slots() - 1
            }
        };
        self.occupy(group, hash, slot);
        self.used_cells += 1;
        if 2 * self.used_cells.max(self.entries.len()) > self.index.len() * GROUP {
            self.rebuild_index();
        }
        slot
    }

    /// Takes the first free cell from group `at` on.
    #[inline(always)]
    fn occupy(&mut self, mut at: usize, hash: u64, slot: Slot) {
        while self.index[at].0[GROUP - 1] != 0 {
            at = self.group_of(at as u64 + 1);
        }
        let free = self.index[at].matching(0, u32::MAX).trailing_zeros() as usize;
        self.index[at].0[free % GROUP] = self.tag(hash) | (slot + 1);
    }

    #[cold]
    fn rebuild_index(&mut self) {
        // Room for half as many again, or a table whose keys come and go would do little but rebuild.
        let cells = (2 * (self.entries.len().max(self.len() + self.len() / 2) + GROUP)).next_power_of_two();
        self.slot_mask = i32::try_from(cells - 1).expect("a shard holds fewer than 700 million keys") as u32;
        if cells / GROUP != self.index.len() {
            self.index = Vec::new();
        }
        self.index.clear();
        self.index.resize(cells / GROUP, Group::default());
        self.used_cells = self.len();
        let mut pending = Vec::with_capacity(256);
        for start in (0..self.slots()).step_by(256) {
            let slots = start..self.slots().min(start + 256);
            pending.extend(slots.filter_map(|slot| Some((slot, self.hasher.hash_one(&self.get(slot)?.0)))));
            pending.iter().for_each(|&(_, hash)| prefetch_index(&self.index, self.group_of(hash)));
            pending.drain(..).for_each(|(slot, hash)| self.occupy(self.group_of(hash), hash, slot));
        }
    }
}

/// Starts to bring the heap data of a key, such as the text of a `String`, into the cache.
#[inline(always)]
fn fetch_contents<K: Hash>(key: &K) {
    /// Hashing is the one way that every key has to show where its bytes are.
    struct Fetcher;

    impl Hasher for Fetcher {
        #[inline(always)]
        fn write(&mut self, bytes: &[u8]) {
            prefetch_index(bytes, 0);
        }

        #[inline(always)]
        fn write_u8(&mut self, _: u8) {}

        fn finish(&self) -> u64 {
            0
        }
    }

    if std::mem::needs_drop::<K>() {
        key.hash(&mut Fetcher);
    }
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
