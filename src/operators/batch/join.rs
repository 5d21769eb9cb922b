//! Joins two bounded inputs: by a hash table if one side fits in memory, and otherwise by sorting both.

use std::marker::PhantomData;
use std::sync::Arc;

use super::Gatherer;
use super::groups::for_each_group;
use crate::error::Result;
use crate::operators::join_kind::JoinKind;
use crate::record::{Data, Either, Items, Key};
use crate::state::{Allowance, KeyTable, Order, Records, Slot, Sorter};

/// How many records are looked up at once.
const CHUNK: usize = 512;
const NONE: u32 = u32::MAX;

pub fn by_key<K: Ord, T>() -> Order<(K, T)> {
    Arc::new(|a, b| a.0.cmp(&b.0))
}

/// The side that is held while the other streams past it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    Left,
    Right,
    Smaller,
}

pub struct Join<K, L, R, J> {
    lefts: Sorter<(K, L)>,
    rights: Sorter<(K, R)>,
    build: Build,
    always_sorts: bool,
    kind: PhantomData<J>,
}

impl<K: Key + Ord, L: Data, R: Data, J: JoinKind<L, R>> Join<K, L, R, J> {
    pub fn new(build: Build, always_sorts: bool, allowance: &Allowance) -> Self {
        // A third is left for the hash table.
        let share = || Allowance { bytes: allowance.bytes / 3, ..allowance.clone() };
        Self {
            lefts: Sorter::new(by_key(), share()),
            rights: Sorter::new(by_key(), share()),
            build,
            always_sorts,
            kind: PhantomData,
        }
    }
}

impl<K: Key + Ord, L: Data, R: Data, J: JoinKind<L, R>> Gatherer for Join<K, L, R, J> {
    type In = Either<(K, L), (K, R)>;
    type Out = J::Out;

    fn add(&mut self, records: Items<Self::In>) -> Result<Option<Records<J::Out>>> {
        for record in records {
            match record {
                Either::Left(left) => self.lefts.push(left)?,
                Either::Right(right) => self.rights.push(right)?,
            }
        }
        Ok(None)
    }

    fn finish(self) -> Result<Records<J::Out>> {
        fn size<T: Data>(side: &Sorter<T>) -> (bool, usize) {
            (side.has_spilled(), if side.has_spilled() { side.len } else { side.weight() })
        }
        let row = |left, right| match (left, right) {
            (Some(left), Some(right)) => Some(J::pair(left, right)),
            (left, right) => J::unmatched(left.map(Either::Left).or(right.map(Either::Right))?),
        };
        let Self { lefts, rights, build, always_sorts, .. } = self;
        match build == Build::Left || (build == Build::Smaller && size(&lefts) < size(&rights)) {
            true => join(lefts, rights, always_sorts, row),
            false => join(rights, lefts, always_sorts, move |right, left| row(left, right)),
        }
    }
}

/// `row` gets each pair, and each record that has no partner.
fn join<K: Key + Ord, B: Data, P: Data, O: 'static>(
    build: Sorter<(K, B)>,
    probe: Sorter<(K, P)>,
    always_sorts: bool,
    row: impl Fn(Option<B>, Option<P>) -> Option<O> + Copy + 'static,
) -> Result<Records<O>> {
    if !always_sorts && !build.has_spilled() {
        return Ok(Box::new(HashJoin::new(build.into_memory(), probe.into_any_order()?, row)));
    }
    Ok(for_each_group(interleave(build.into_sorted()?, probe.into_sorted()?), move |_, group| {
        let mut group = group.peekable();
        let held = Items::from(Vec::from_iter(std::iter::from_fn(|| {
            group.next_if(|it| matches!(it, Either::Left(_)))?.left()
        })));
        let (held, is_unmatched) = (std::rc::Rc::new(held), group.peek().is_none());
        let alone = Vec::from_iter(
            held.iter().take_while(|_| is_unmatched).filter_map(|built| row(Some(built.clone()), None)),
        );
        let pairs = group.filter_map(Either::right).flat_map(move |probed| {
            let held = std::rc::Rc::clone(&held);
            (0..held.len().max(1)).filter_map(move |at| row(held.get(at).cloned(), Some(probed.clone())))
        });
        alone.into_iter().chain(pairs)
    }))
}

/// Merges two inputs that are sorted by key. Within a key, the left records come first.
fn interleave<K: Ord + 'static, L: 'static, R: 'static>(
    lefts: Records<(K, L)>,
    rights: Records<(K, R)>,
) -> Records<(K, Either<L, R>)> {
    let (mut lefts, mut rights) = (lefts.peekable(), rights.peekable());
    Box::new(std::iter::from_fn(move || {
        let takes_left = match (lefts.peek(), rights.peek()) {
            (Some(Ok(left)), Some(Ok(right))) => left.0 <= right.0,
            (left, right) => left.is_some() && !matches!(right, Some(Err(_))),
        };
        match takes_left {
            true => Some(lefts.next()?.map(|(key, left)| (key, Either::Left(left)))),
            false => Some(rights.next()?.map(|(key, right)| (key, Either::Right(right)))),
        }
    }))
}

struct HashJoin<K, B, P, F> {
    /// For each key, one more than the place of its last record.
    table: KeyTable<K, u32>,
    /// Each record, the place of the one before it with its key, and whether it has been matched.
    built: Items<(B, u32, bool)>,
    probes: Records<(K, P)>,
    /// Probes that have been looked up, last first, each with the place of its next partner.
    chunk: Items<(P, u32)>,
    slots: Vec<Slot>,
    row: F,
}

impl<K: Key, B: Data, P: Data, F> HashJoin<K, B, P, F> {
    fn new(records: Items<(K, B)>, probes: Records<(K, P)>, row: F) -> Self {
        let (mut table, mut slots) = (KeyTable::<K, u32>::default(), Vec::new());
        let (mut built, mut records) = (Items::from(Vec::with_capacity(records.len())), records.into_iter());
        while let chunk @ [_, ..] = &records.as_slice()[..records.len().min(CHUNK)] {
            table.resolve(&Vec::from_iter(chunk.iter().map(|(key, _)| key)), &mut slots);
            for (&slot, (_, record)) in slots.iter().zip(&mut records) {
                let earlier = table
                    .get_mut(slot)
                    .map_or(0, |(_, last)| std::mem::replace(last, built.len() as u32 + 1));
                built.push((record, earlier.wrapping_sub(1), false));
            }
        }
        Self { table, built, probes, chunk: Items::default(), slots, row }
    }

    fn look_up_more(&mut self) -> Result<()> {
        let probes = Items::from(self.probes.by_ref().take(CHUNK).collect::<Result<Vec<_>>>()?);
        self.table.find_all(&Vec::from_iter(probes.iter().map(|(key, _)| key)), &mut self.slots);
        for (&slot, (_, probed)) in self.slots.iter().zip(probes) {
            let place = self.table.get(slot).map_or(NONE, |(_, last)| last - 1);
            prefetch_index::prefetch_index(&*self.built, place as usize);
            self.chunk.push((probed, place));
        }
        self.chunk.reverse();
        Ok(())
    }
}

impl<K: Key, B: Data, P: Data, O, F: Fn(Option<B>, Option<P>) -> Option<O>> Iterator
    for HashJoin<K, B, P, F>
{
    type Item = Result<O>;

    fn next(&mut self) -> Option<Result<O>> {
        loop {
            if self.chunk.is_empty()
                && let Err(error) = self.look_up_more()
            {
                return Some(Err(error));
            }
            let row = match self.chunk.pop() {
                Some((probed, place)) => match self.built.get_mut(place as usize) {
                    Some((built, earlier, is_matched)) => {
                        *is_matched = true;
                        self.chunk.extend((*earlier != NONE).then(|| (probed.clone(), *earlier)));
                        (self.row)(Some(built.clone()), Some(probed))
                    }
                    None => (self.row)(None, Some(probed)),
                },
                None => {
                    let mut unmatched =
                        std::iter::from_fn(|| self.built.pop()).filter(|(.., is_matched)| !is_matched);
                    return unmatched.find_map(|(built, ..)| (self.row)(Some(built), None)).map(Ok);
                }
            };
            if let Some(row) = row {
                return Some(Ok(row));
            }
        }
    }
}
