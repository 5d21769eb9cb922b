//! Records in the order they came, each linked to the one before it with the same hash.
//!
//! It suits state that is written once and expires in about that order, as a join's is. Dropping the
//! oldest record touches nothing else: a link to a number that is gone ends its chain.

use std::collections::VecDeque;

use prefetch_index::prefetch_index;

use crate::record::Items;
use crate::time::Millis;

const FEWEST_HEADS: usize = 256;

pub struct Link<V> {
    pub value: V,
    pub time: Millis,
    /// The bits of `HASH`, `HAS_KIN` and `MARK`.
    tag: u32,
    earlier: u32,
}

const HASH: u32 = (1 << 30) - 1;
/// Whether an earlier link may have the same hash.
const HAS_KIN: u32 = 1 << 30;
const MARK: u32 = 1 << 31;

impl<V> Link<V> {
    #[inline(always)]
    pub fn is_marked(&self) -> bool {
        self.tag & MARK != 0
    }

    #[inline(always)]
    pub fn mark(&mut self) {
        self.tag |= MARK;
    }
}

#[derive(Clone, Copy, Default)]
struct Head {
    newest: u32,
    /// Has the `fingerprint` of every link in the chain, so most searches in vain read no link.
    filter: u32,
}

#[inline(always)]
fn fingerprint(hash: u32) -> u32 {
    let bits = (hash & HASH).wrapping_mul(0x9E37_79B1);
    1 << (bits >> 27) | 1 << (bits >> 22 & 31)
}

impl Head {
    #[inline(always)]
    fn may_hold(self, hash: u32, first: u32) -> bool {
        (self.newest >= first) & (!self.filter & fingerprint(hash) == 0)
    }

    /// Makes a link the newest of its chain.
    #[inline(always)]
    fn attach<V>(&mut self, link: &mut Link<V>, number: u32, first: u32) {
        link.tag = (link.tag & !HAS_KIN) | (u32::from(self.may_hold(link.tag, first)) * HAS_KIN);
        self.filter = (self.filter * u32::from(self.newest >= first)) | fingerprint(link.tag);
        link.earlier = std::mem::replace(&mut self.newest, number);
    }
}

pub struct Chains<V> {
    links: VecDeque<Link<V>>,
    /// The number of the oldest link. Numbers start at 1.
    first: u32,
    /// By hash.
    heads: Vec<Head>,
}

impl<V> Default for Chains<V> {
    fn default() -> Self {
        Self { links: VecDeque::new(), first: 1, heads: vec![Head::default(); FEWEST_HEADS] }
    }
}

impl<V> Drop for Chains<V> {
    fn drop(&mut self) {
        drop(Items::from(Vec::from(std::mem::take(&mut self.links))));
    }
}

impl<V> Chains<V> {
    pub fn numbers(&self) -> std::ops::Range<u32> {
        self.first..self.first + self.links.len() as u32
    }

    #[inline(always)]
    pub fn get_mut(&mut self, number: u32) -> Option<&mut Link<V>> {
        self.links.get_mut(number.wrapping_sub(self.first) as usize)
    }

    #[inline(always)]
    fn place(&self, hash: u32) -> usize {
        (hash & HASH) as usize & (self.heads.len() - 1)
    }

    /// Returns the link's number.
    #[inline(always)]
    pub fn push(&mut self, hash: u32, time: Millis, value: V, is_marked: bool) -> u32 {
        let (number, place) = (self.numbers().end, self.place(hash));
        let mut link = Link { value, time, tag: (hash & HASH) | (u32::from(is_marked) * MARK), earlier: 0 };
        self.heads[place].attach(&mut link, number, self.first);
        self.links.push_back(link);
        number
    }

    /// The newest link in the chain for a hash, and whether any in that chain may have the hash.
    #[inline(always)]
    pub fn head(&self, hash: u32) -> (u32, bool) {
        let head = self.heads[self.place(hash)];
        (head.newest, head.may_hold(hash, self.first))
    }

    /// Takes one step down a chain if this link has another hash. It does so without a branch.
    #[inline(always)]
    pub fn skip_stranger(&self, number: u32, hash: u32) -> u32 {
        let link = self.links.get(number.wrapping_sub(self.first) as usize);
        link.map_or(number, |link| {
            std::hint::select_unpredictable((link.tag ^ hash) & HASH == 0, number, link.earlier)
        })
    }

    /// Visits the links with this hash, from `number` to the oldest.
    #[inline(always)]
    pub fn visit(&mut self, mut number: u32, hash: u32, mut visit: impl FnMut(u32, &mut Link<V>)) {
        while let Some(link) = self.get_mut(number) {
            if (link.tag ^ hash) & HASH == 0 {
                visit(number, link);
                if link.tag & HAS_KIN == 0 {
                    return;
                }
            }
            number = link.earlier;
        }
    }

    /// Starts to bring the head of a chain into the cache.
    #[inline(always)]
    pub fn fetch_head(&self, hash: u32) {
        prefetch_index(&self.heads, self.place(hash));
    }

    /// Likewise a link.
    #[inline(always)]
    pub fn fetch_link(&self, number: u32) {
        let at = number.saturating_sub(self.first) as usize;
        let (older, newer) = self.links.as_slices();
        let (part, at) = std::hint::select_unpredictable(
            at < older.len(),
            (older, at),
            (newer, at.wrapping_sub(older.len())),
        );
        prefetch_index(part, at);
    }

    /// Drops the oldest links as long as they are stamped at or before `time`.
    #[inline]
    pub fn drop_until(&mut self, time: Millis) {
        while self.links.front().is_some_and(|link| link.time <= time) {
            self.first += 1;
            self.links.pop_front();
        }
    }

    /// Fits the heads to the links and `more` to come, dropping what need not be kept if that means a
    /// rebuild. Returns whether it did, which renumbers the links.
    pub fn make_room(&mut self, more: usize, keep: impl Fn(&Link<V>) -> bool) -> bool {
        let wanted = (self.links.len() + more) * 3 / 2;
        let fits = wanted <= self.heads.len() && self.heads.len() <= (wanted * 16).max(1 << 16);
        if fits && self.first < MARK {
            return false;
        }
        self.links.retain(keep);
        self.links.shrink_to((self.links.len() + more) * 2);
        self.heads = Vec::new();
        self.heads =
            vec![Head::default(); ((self.links.len() + more) * 2).next_power_of_two().max(FEWEST_HEADS)];
        self.first = 1;
        let mask = self.heads.len() - 1;
        for (number, link) in (1..).zip(&mut self.links) {
            self.heads[(link.tag & HASH) as usize & mask].attach(link, number, 1);
        }
        true
    }
}
