//! An ordered map for the windows, slices and buffered records of one key.
//!
//! Most keys hold one entry, which is kept inline. Unsorted input can give a key millions, so a long
//! map becomes a tree.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::{fmt, mem, slice};

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::record::{Either, Items};

const MOST_IN_A_LIST: usize = 32;

#[derive(Clone, Default)]
pub enum SortedMap<K, V> {
    #[default]
    Empty,
    One((K, V)),
    List(Items<(K, V)>),
    Tree(Tree<K, V>),
}

#[derive(Clone)]
pub struct Tree<K, V>(BTreeMap<K, V>);

impl<K: Ord, V> Tree<K, V> {
    #[inline(never)]
    fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.0.get_mut(&key)
    }
}

impl<K, V> Drop for Tree<K, V> {
    fn drop(&mut self) {
        if mem::needs_drop::<V>() {
            drop(Items::from(Vec::from_iter(mem::take(&mut self.0).into_values())));
        }
    }
}

impl<K: Ord + Copy, V> SortedMap<K, V> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    #[inline(always)]
    fn view(&self) -> Either<&[(K, V)], &BTreeMap<K, V>> {
        match self {
            Self::Empty => Either::Left(&[]),
            Self::One(entry) => Either::Left(slice::from_ref(entry)),
            Self::List(entries) => Either::Left(entries),
            Self::Tree(tree) => Either::Right(&tree.0),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        match self {
            Self::Empty => None,
            Self::One((only, value)) => (*only == key).then_some(value),
            Self::List(entries) => {
                entries.iter_mut().rev().find(|entry| entry.0 == key).map(|entry| &mut entry.1)
            }
            Self::Tree(tree) => tree.get_mut(key),
        }
    }

    #[inline(always)]
    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        if self.get_mut(key).is_none() {
            self.insert(key, V::default());
        }
        self.get_mut(key).expect("the key has just been inserted")
    }

    /// Adds an entry, or replaces the value of its key.
    #[inline(always)]
    pub fn insert(&mut self, key: K, value: V) {
        match self {
            Self::Empty => *self = Self::One((key, value)),
            _ => self.insert_beside_others(key, value),
        }
    }

    fn insert_beside_others(&mut self, key: K, value: V) {
        if let Some(old) = self.get_mut(key) {
            *old = value;
            return;
        }
        match self {
            Self::Tree(tree) => drop(tree.0.insert(key, value)),
            Self::List(entries) if entries.len() < MOST_IN_A_LIST => {
                let at = entries.iter().rposition(|entry| entry.0 < key).map_or(0, |before| before + 1);
                entries.insert(at, (key, value));
            }
            _ => {
                *self = match mem::take(self) {
                    Self::One(only) if only.0 < key => Self::List(vec![only, (key, value)].into()),
                    Self::One(only) => Self::List(vec![(key, value), only].into()),
                    Self::List(entries) => {
                        Self::Tree(Tree(entries.into_iter().chain([(key, value)]).collect()))
                    }
                    Self::Empty | Self::Tree(_) => Self::One((key, value)),
                }
            }
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: K) -> Option<V> {
        match self {
            Self::One((only, _)) if *only == key => match mem::take(self) {
                Self::One((_, value)) => Some(value),
                _ => None,
            },
            Self::Empty | Self::One(_) => None,
            _ => self.remove_from_several(key),
        }
    }

    /// As `remove`, without the cost of moving the value out.
    #[inline(always)]
    pub fn delete(&mut self, key: K) {
        match self {
            Self::One((only, _)) if *only == key => *self = Self::Empty,
            _ => drop(self.remove_from_several(key)),
        }
    }

    fn remove_from_several(&mut self, key: K) -> Option<V> {
        let (value, left) = match self {
            Self::List(entries) => {
                let at = entries.iter().position(|entry| entry.0 == key)?;
                (entries.remove(at).1, entries.len())
            }
            Self::Tree(tree) => (tree.0.remove(&key)?, tree.0.len()),
            Self::Empty | Self::One(_) => return None,
        };
        if let Self::List(entries) = self
            && left == 1
        {
            *self = entries.pop().map_or(Self::Empty, Self::One);
        } else if left == 0 {
            *self = Self::Empty;
        }
        Some(value)
    }

    /// The last entry of a short map, and whether it is the only one. Its key must stay the last.
    #[inline(always)]
    pub fn last_mut(&mut self) -> Option<(&mut K, &mut V, bool)> {
        match self {
            Self::One((key, value)) => Some((key, value, true)),
            Self::List(entries) => entries.last_mut().map(|(key, value)| (key, value, false)),
            Self::Empty | Self::Tree(_) => None,
        }
    }

    #[inline(always)]
    pub fn first(&self) -> Option<(K, &V)> {
        match self.view() {
            Either::Left(entries) => entries.first().map(|(key, value)| (*key, value)),
            Either::Right(tree) => tree.first_key_value().map(|(key, value)| (*key, value)),
        }
    }

    /// Removes the first entry if its key passes the test.
    #[inline]
    pub fn pop_first_if(&mut self, test: impl FnOnce(K) -> bool) -> Option<(K, V)> {
        let key = self.first().map(|first| first.0).filter(|&key| test(key))?;
        Some((key, self.remove(key)?))
    }

    /// The first key at or after `from`.
    #[inline]
    pub fn first_from(&self, from: K) -> Option<K> {
        match self.view() {
            Either::Left(entries) => entries.iter().map(|entry| entry.0).find(|&key| key >= from),
            Either::Right(tree) => tree.range(from..).next().map(|entry| *entry.0),
        }
    }

    /// The last entry at or before `until`.
    #[inline(always)]
    pub fn last_until(&self, until: K) -> Option<(K, &V)> {
        match self {
            Self::One((only, value)) => (*only <= until).then_some((*only, value)),
            _ => self.search_until(until),
        }
    }

    fn search_until(&self, until: K) -> Option<(K, &V)> {
        match self.view() {
            Either::Left(entries) => {
                entries.iter().rfind(|entry| entry.0 <= until).map(|(key, value)| (*key, value))
            }
            Either::Right(tree) => tree.range(..=until).next_back().map(|(key, value)| (*key, value)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        let (list, tree) = match self.view() {
            Either::Left(entries) => (entries, None),
            Either::Right(tree) => (&[][..], Some(tree)),
        };
        list.iter()
            .map(|(key, value)| (*key, value))
            .chain(tree.into_iter().flatten().map(|(key, value)| (*key, value)))
    }

    #[inline(always)]
    pub fn visit(&mut self, range: RangeInclusive<K>, mut visit: impl FnMut(K, &mut V)) {
        let Ok(()) = self.try_visit(range, |key, value| {
            visit(key, value);
            Ok::<(), std::convert::Infallible>(())
        });
    }

    /// Visits the entries in a range, in order, until `visit` fails.
    #[inline(always)]
    pub fn try_visit<E>(
        &mut self,
        range: RangeInclusive<K>,
        mut visit: impl FnMut(K, &mut V) -> Result<(), E>,
    ) -> Result<(), E> {
        let entries = match self {
            Self::Empty => return Ok(()),
            Self::One(entry) => slice::from_mut(entry),
            Self::List(entries) => &mut entries[..],
            Self::Tree(_) if range.is_empty() => return Ok(()),
            Self::Tree(tree) => {
                return tree.0.range_mut(range).try_for_each(|(key, value)| visit(*key, value));
            }
        };
        entries
            .iter_mut()
            .filter(|entry| range.contains(&entry.0))
            .try_for_each(|(key, value)| visit(*key, value))
    }
}

impl<K: Ord + Copy + Serialize, V: Serialize> Serialize for SortedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.view() {
            Either::Left(entries) => serializer.collect_seq(entries),
            Either::Right(tree) => serializer.collect_seq(tree),
        }
    }
}

impl<'de, K: Ord + Copy + Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for SortedMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fill<K, V>(SortedMap<K, V>);

        impl<'de, K: Ord + Copy + Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for Fill<K, V> {
            type Value = SortedMap<K, V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of entries")
            }

            fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self::Value, A::Error> {
                while let Some((key, value)) = entries.next_element()? {
                    self.0.insert(key, value);
                }
                Ok(self.0)
            }
        }

        deserializer.deserialize_seq(Fill(Self::Empty))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behaves_like_a_tree_at_every_size() {
        let mut random = fastrand::Rng::with_seed(1);
        for keys in [2, 10, 200] {
            let (mut map, mut model) = (SortedMap::default(), BTreeMap::new());
            for step in 0..3000 {
                let (key, other) = (random.u8(..keys), random.u8(..keys));
                if random.u8(..10) < if step % 1000 < 500 { 8 } else { 1 } {
                    map.insert(key, step);
                    model.insert(key, step);
                } else {
                    assert_eq!(map.remove(key), model.remove(&key));
                    assert_eq!(map.pop_first_if(|_| true), model.pop_first());
                }
                assert_eq!(map.is_empty(), model.is_empty());
                assert_eq!(map.first_from(other), model.range(other..).next().map(|entry| *entry.0));
                assert_eq!(map.last_until(other), model.range(..=other).next_back().map(|(k, v)| (*k, v)));
                let mut visited = Vec::new();
                map.visit(key..=other, |key, _| visited.push(key));
                assert_eq!(
                    visited,
                    model.keys().copied().filter(|k| (key..=other).contains(k)).collect::<Vec<_>>()
                );
            }
        }
    }
}
