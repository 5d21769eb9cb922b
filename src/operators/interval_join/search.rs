//! Finds the partners of a run of records from one input.
//!
//! Records are hashed by key and by a stretch of time wider than the bounds. Each looks in the one or
//! two stretches where its partners can be, so its cost follows the number of matches. The work is
//! done in short passes, each of which asks for the cache lines that the next one needs.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use super::side::Side;
use crate::operators::Output;
use crate::record::{Cursor, Data, Key};
use crate::time::Millis;

/// The most records in a run. What they touch must fit the nearest cache.
pub const RUN: usize = 128;

/// A chain that may hold partners of the record at `place` in the run.
#[derive(Clone, Copy, Default)]
struct Lead {
    place: usize,
    hash: u32,
    link: u32,
}

pub struct Search {
    hasher: RandomState,
    /// A stretch is two to this power long.
    stretch_bits: u32,
    partners: Vec<u32>,
}

impl Search {
    pub fn new(span: u64) -> Self {
        Self {
            hasher: RandomState::default(),
            stretch_bits: (span.max(1).ilog2() + 3).min(63),
            partners: Vec::new(),
        }
    }

    pub fn hash<K: Key>(&self, key: &K, time: Millis) -> u32 {
        self.in_stretch(self.hasher.hash_one(key), time)
    }

    /// Neighbouring stretches of a key never share a hash.
    #[inline(always)]
    fn in_stretch(&self, key_hash: u64, time: Millis) -> u32 {
        (key_hash as u32).wrapping_add(((time >> self.stretch_bits) as u32).wrapping_mul(0x9E37_79B1))
    }

    /// Joins up to `count` records, which are all on time and of one side, and stops early if `out` fills.
    #[inline(never)]
    pub fn run<K: Key, I, T: Data, U: Data, O: Send + 'static>(
        &mut self,
        input: &mut Cursor<I>,
        mut count: usize,
        (own, other): (&mut Side<K, T>, &mut Side<K, U>),
        (view, unwrap): (impl Fn(&I) -> Option<&T>, impl Fn(I) -> Option<T>),
        out: &mut Output<O>,
        pair: impl Fn(T, U) -> O,
    ) {
        let (records, times) = input.run();
        let reach = |time: Millis| time.saturating_add(own.reach.0)..=time.saturating_add(own.reach.1);
        let mut hashes = [[0; 3]; RUN];
        for ((record, &time), hashes) in records[..count].iter().zip(times).zip(&mut hashes) {
            let key_hash = view(record).map_or(0, |record| own.selector.hash(record, &self.hasher));
            *hashes =
                [time, *reach(time).start(), *reach(time).end()].map(|time| self.in_stretch(key_hash, time));
            own.records.fetch_head(hashes[0]);
            other.records.fetch_head(hashes[1]);
            other.records.fetch_head(hashes[2]);
        }

        let (mut leads, mut found) = ([Lead::default(); 2 * RUN], 0);
        for (place, &[_, earliest, latest]) in hashes[..count].iter().enumerate() {
            let mut follow = |hash| {
                let (link, may_hold) = other.records.head(hash);
                leads[found % (2 * RUN)] = Lead { place, hash, link };
                found += usize::from(may_hold);
            };
            follow(earliest);
            if latest != earliest {
                follow(latest);
            }
        }
        let leads = &mut leads[..found];
        leads.iter().for_each(|lead| other.records.fetch_link(lead.link));
        for lead in leads.iter_mut() {
            lead.link = other.records.skip_stranger(lead.link, lead.hash);
            other.records.fetch_link(lead.link);
        }

        let mut has_matched = [false; RUN];
        for &mut Lead { place, hash, link } in leads {
            let (Some(record), time) = (view(&records[place]).filter(|_| place < count), times[place]) else {
                break;
            };
            other.records.visit(link, hash, |number, link| {
                if reach(time).contains(&link.time)
                    && other.selector.key(&link.value) == own.selector.key(record)
                {
                    self.partners.push(number);
                }
            });
            has_matched[place % RUN] |= !self.partners.is_empty();
            while let Some((partner, _)) = self.partners.pop().and_then(|number| other.settle(number)) {
                out.push(pair(record.clone(), partner.value.clone()), time.max(partner.time));
            }
            if out.is_full() {
                count = place + 1;
            }
        }

        for (((record, time), hashes), has_matched) in input.take_run(count).zip(&hashes).zip(has_matched) {
            unwrap(record).into_iter().for_each(|record| own.add(hashes[0], time, record, has_matched));
        }
    }
}
