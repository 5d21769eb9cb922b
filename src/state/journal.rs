//! Writes a key table into snapshots, a change at a time, and reads it back at any parallelism.
//!
//! A body lists the keys that were removed and the entries that changed since the one before. It also
//! rewrites a stretch of unchanged entries, in step with the changes. Once those stretches have gone
//! round the table, older bodies are no longer needed. So no checkpoint pauses for the whole table
//! unless most of it has changed.

use std::collections::VecDeque;

use super::codec::{self, Reader};
use super::{Blob, InstanceState, KeyTable, Part, Shard, Slot};
use crate::error::Result;
use crate::record::{Data, Items, Key};

/// A lap of the table takes at most this many bodies, which bounds the length of a manifest.
pub const MOST_BODIES: usize = 256;

#[derive(Default)]
struct Bits(Vec<u64>);

impl Bits {
    #[inline]
    fn set(&mut self, slot: Slot) {
        let word = slot as usize / 64;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (slot % 64);
    }

    /// Clears a bit and returns what it was.
    #[inline]
    fn take(&mut self, slot: Slot) -> bool {
        let bit = 1 << (slot % 64);
        self.0
            .get_mut(slot as usize / 64)
            .is_some_and(|word| std::mem::replace(word, *word & !bit) & bit != 0)
    }

    fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    fn iter(&self) -> impl Iterator<Item = Slot> {
        (0..).step_by(64).zip(&self.0).flat_map(|(base, &word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| base + rest.trailing_zeros())
        })
    }
}

/// What has happened to a table since its last snapshot.
pub struct Journal<K> {
    changed: Bits,
    /// The slots whose keys are in an earlier body.
    stored: Bits,
    removed: Items<K>,
    /// The next slot to rewrite.
    cursor: Slot,
    /// For each body still needed, oldest first, how many slots its stretch covered.
    stretches: VecDeque<usize>,
}

impl<K> Default for Journal<K> {
    fn default() -> Self {
        let (changed, stored, removed, stretches) = Default::default();
        Self { changed, stored, removed, cursor: 0, stretches }
    }
}

impl<K: Key> Journal<K> {
    #[inline]
    pub fn changed(&mut self, slot: Slot) {
        // Before the first body, everything is written anyway.
        if !self.stretches.is_empty() {
            self.changed.set(slot);
        }
    }

    #[inline]
    pub fn removed(&mut self, slot: Slot, key: K) {
        self.changed.take(slot);
        if self.stored.take(slot) {
            self.removed.push(key);
        }
    }

    pub fn snapshot<S: Data + Default>(&mut self, table: &KeyTable<K, S>, header: Vec<u8>) -> Result<Part> {
        let slots = table.slots() as usize;
        let changes = self.changed.count() + self.removed.len();
        if changes == 0 && !self.stretches.is_empty() {
            return Ok(Part { earlier_bodies: self.stretches.len(), ..Part::of_header(header) });
        }
        let mut stretch = changes.max(slots.div_ceil(MOST_BODIES));
        if self.stretches.is_empty() || changes >= table.len() / 2 {
            *self = Self::default();
            stretch = slots;
        }
        for _ in 0..stretch {
            self.changed.set(self.cursor);
            self.cursor = if self.cursor as usize + 1 < slots { self.cursor + 1 } else { 0 };
        }

        let mut bytes = Vec::new();
        codec::append(&mut bytes, &std::mem::take(&mut self.removed))?;
        let mut to_write = self.changed.iter().peekable();
        let mut chunk = Vec::new();
        while to_write.peek().is_some() {
            chunk.extend(to_write.by_ref().take(256));
            chunk.iter().for_each(|&slot| table.fetch(slot));
            for (slot, entry) in chunk.drain(..).filter_map(|slot| Some((slot, table.get(slot)?))) {
                codec::append(&mut bytes, entry)?;
                self.stored.set(slot);
            }
        }
        drop(to_write);
        self.changed.0.fill(0);

        // The table only grows between compactions, so stretches that add up to its size now have
        // passed every slot.
        self.stretches.push_back(stretch);
        let mut covered: usize = self.stretches.iter().sum();
        while self.stretches.len() > 1 && covered - self.stretches[0] >= slots {
            covered -= self.stretches.pop_front().unwrap_or(0);
        }
        let (body, check) = (Some(Blob::Memory(bytes).into()), Some(check_body::<K, S> as _));
        Ok(Part { header, body, earlier_bodies: self.stretches.len() - 1, check, pending: None })
    }

    /// Builds the table of one shard from the bodies of all the instances that wrote a snapshot.
    pub fn restore<S: Data + Default>(instances: &[InstanceState], shard: &Shard) -> Result<KeyTable<K, S>> {
        let mut table = KeyTable::default();
        let (mut keys, mut states, mut slots) = (Items::<K>::default(), Items::<S>::default(), Vec::new());
        for body in instances.iter().flat_map(|instance| &instance.bodies) {
            let bytes = body.blob.bytes()?;
            let mut reader = Reader::new(&bytes);
            for key in reader.next_value::<Items<K>>()? {
                table.find(&key).map(|slot| table.remove(slot));
            }
            while !reader.is_empty() {
                while keys.len() < 1024 && !reader.is_empty() {
                    let (key, state) = reader.next_whole::<(K, S)>()?;
                    if shard.takes_stored(&key)? {
                        keys.push(key);
                        states.push(state);
                    }
                }
                table.resolve(&std::mem::take(&mut keys), &mut slots);
                for (&slot, state) in slots.iter().zip(std::mem::take(&mut states)) {
                    *table.get_mut(slot).expect("the slot was just resolved").1 = state;
                }
            }
        }
        Ok(table)
    }
}

fn check_body<K: Data, S: Data>(bytes: &[u8]) -> Result<()> {
    let mut reader = Reader::new(bytes);
    <Items<K> as serde::Deserialize>::deserialize(&mut reader).map_err(codec::unreadable)?;
    codec::check_readable::<(K, S)>(reader.rest())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn small_changes_write_little_and_every_snapshot_restores_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, mut journal) = (KeyTable::<u32, u64>::default(), Journal::default());
        let (mut model, mut instance, mut slots) = (HashMap::new(), InstanceState::default(), Vec::new());
        for round in 0..400 {
            let count = if round == 0 { 2000 } else { random.usize(..40) };
            let keys: Vec<u32> = (0..count).map(|_| random.u32(..2000 + 5 * round)).collect();
            table.resolve(&keys, &mut slots);
            for (&key, &slot) in keys.iter().zip(&slots) {
                *table.get_mut(slot).unwrap().1 = round.into();
                journal.changed(slot);
                model.insert(key, u64::from(round));
            }
            for slot in (0..random.u8(..12)).map(|_| random.u32(..1200)) {
                if let Some((key, _)) = table.remove(slot) {
                    model.remove(&key);
                    journal.removed(slot, key);
                }
            }
            let part = journal.snapshot(&table, Vec::new()).unwrap();
            assert!(round == 0 || part.body.as_ref().is_none_or(|body| body.len() < 1000));
            instance.apply(part, round.into());
            assert!(instance.bodies.len() < 200);

            let mut restored = HashMap::new();
            for index in 0..3 {
                let shard = Shard { index, count: 3, holders: 1, hasher: crate::state::routing_hasher(1) };
                let part = Journal::<u32>::restore::<u64>(std::slice::from_ref(&instance), &shard).unwrap();
                restored.extend((0..part.slots()).filter_map(|slot| part.get(slot).copied()));
            }
            assert_eq!(restored, model, "round {round}");
        }
    }
}
