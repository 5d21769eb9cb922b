//! A queue of timers in buckets of time.
//!
//! Setting a timer appends to its bucket, and a bucket is sorted only when its time comes. Timers are
//! never removed: the state of the key says whether one that comes due still stands.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use foldhash::HashMap;

use super::Slot;
use crate::time::Millis;

/// A bucket spans 256 ms, so that one counting pass sorts it.
const BUCKET_BITS: u32 = 8;

/// A wish to be called for the key in `slot`. `token` says which of its timers this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer<T> {
    pub time: Millis,
    pub slot: Slot,
    pub token: T,
}

struct Bucket<T> {
    earliest: Millis,
    timers: Vec<Timer<T>>,
}

pub struct TimerQueue<T> {
    /// The bucket whose time has come, latest timer first.
    current: Vec<Timer<T>>,
    current_number: Millis,
    /// Timers that were set in or before the current bucket after it had been sorted.
    stragglers: BTreeMap<(Millis, u64), Timer<T>>,
    stragglers_set: u64,
    buckets: HashMap<Millis, Bucket<T>>,
    bucket_numbers: BinaryHeap<Reverse<Millis>>,
    /// No timer is earlier than this.
    not_before: Millis,
    len: usize,
}

impl<T> Default for TimerQueue<T> {
    fn default() -> Self {
        Self {
            current: Vec::new(),
            current_number: Millis::MIN,
            stragglers: BTreeMap::new(),
            stragglers_set: 0,
            buckets: HashMap::default(),
            bucket_numbers: BinaryHeap::new(),
            not_before: Millis::MAX,
            len: 0,
        }
    }
}

impl<T: Copy> TimerQueue<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn push(&mut self, timer: Timer<T>) {
        self.len += 1;
        self.not_before = self.not_before.min(timer.time);
        let number = timer.time >> BUCKET_BITS;
        if number <= self.current_number {
            self.stragglers_set += 1;
            self.stragglers.insert((timer.time, self.stragglers_set), timer);
            return;
        }
        let bucket = self.buckets.entry(number).or_insert_with(|| {
            self.bucket_numbers.push(Reverse(number));
            Bucket { earliest: timer.time, timers: Vec::new() }
        });
        bucket.earliest = bucket.earliest.min(timer.time);
        bucket.timers.push(timer);
    }

    pub fn next_time(&self) -> Option<Millis> {
        let straggler = self.stragglers.first_key_value().map(|(_, timer)| timer);
        let near = self.current.last().into_iter().chain(straggler).map(|timer| timer.time).min();
        near.or_else(|| self.bucket_numbers.peek().map(|Reverse(number)| self.buckets[number].earliest))
    }

    /// A quick test that may say yes too often.
    #[inline]
    pub fn may_be_due(&self, now: Millis) -> bool {
        self.not_before <= now
    }

    /// Takes the earliest timer at or before `now`. Equal times come in the order they were set.
    #[inline]
    pub fn pop_due(&mut self, now: Millis) -> Option<Timer<T>> {
        if self.stragglers.is_empty()
            && let Some(timer) = self.current.pop_if(|timer| timer.time <= now)
        {
            self.len -= 1;
            return Some(timer);
        }
        self.pop_slowly(now)
    }

    fn pop_slowly(&mut self, now: Millis) -> Option<Timer<T>> {
        let next = self.next_time();
        self.not_before = next.unwrap_or(Millis::MAX);
        let time = next.filter(|&time| time <= now)?;
        if self.current.is_empty() && self.stragglers.is_empty() {
            self.current_number = self.bucket_numbers.pop()?.0;
            self.current = latest_first(self.buckets.remove(&self.current_number)?.timers);
        }
        self.len -= 1;
        self.current.pop_if(|timer| timer.time == time).or_else(|| Some(self.stragglers.pop_first()?.1))
    }

    /// The slots of up to `count` timers that come next, as far as they are sorted yet.
    pub fn upcoming(&self, count: usize) -> impl Iterator<Item = Slot> {
        self.current.iter().rev().take(count).map(|timer| timer.slot)
    }
}

fn latest_first<T: Copy>(mut timers: Vec<Timer<T>>) -> Vec<Timer<T>> {
    if timers.len() < 64 || timers.is_sorted_by_key(|timer| timer.time) {
        timers.sort_by_key(|timer| timer.time);
        timers.reverse();
        return timers;
    }
    let mut ends = [0; 1 << BUCKET_BITS];
    timers.iter().for_each(|timer| ends[timer.time as u8 as usize] += 1);
    let mut left = timers.len();
    for end in &mut ends {
        (*end, left) = (left, left - *end);
    }
    let mut sorted = timers.clone();
    for timer in timers {
        let end = &mut ends[timer.time as u8 as usize];
        *end -= 1;
        sorted[*end] = timer;
    }
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_come_by_time_and_then_in_the_order_they_were_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut queue, mut model) = (TimerQueue::default(), std::collections::BTreeSet::new());
        let mut now = -5000;
        for slot in 0..50_000 {
            let time = now + random.i64(-300..2000);
            queue.push(Timer { time, slot, token: () });
            model.insert((time, slot));
            if random.u8(..100) == 0 {
                now += random.i64(0..60);
                assert!(queue.may_be_due(now) || model.first().is_none_or(|first| first.0 > now));
                while let Some(timer) = queue.pop_due(now) {
                    assert_eq!(model.pop_first(), Some((timer.time, timer.slot)));
                }
                assert_eq!(queue.next_time(), model.first().map(|first| first.0));
                assert!(queue.next_time().is_none_or(|next| next > now));
                assert_eq!(queue.len(), model.len());
            }
        }
    }
}
