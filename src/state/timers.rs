//! A queue of timers in buckets of time.
//!
//! Setting a timer appends to its bucket, and a bucket is sorted only when its time comes. Timers are
//! never removed: the state of the key says whether one that comes due still stands.

use std::collections::BTreeMap;

use super::Slot;
use crate::time::Millis;

/// A bucket spans 256 ms, so that one counting pass sorts it.
const BUCKET_BITS: u32 = 8;
/// No time falls in a bucket of this number.
const VACANT: Millis = Millis::MAX;

/// A wish to be called for the key in `slot`. `token` says which of its timers this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer<T> {
    pub time: Millis,
    pub slot: Slot,
    pub token: T,
}

struct Bucket<T> {
    /// `VACANT` once its time has come.
    number: Millis,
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
    buckets: Vec<Bucket<T>>,
    vacant: Vec<usize>,
    /// Where each bucket is, by number, and a guess at the same by the number's last byte.
    places: BTreeMap<Millis, usize>,
    recent: Box<[u32; 256]>,
    /// The storage of the last bucket to come due, for the next new one.
    spare: Vec<Timer<T>>,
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
            buckets: Vec::new(),
            vacant: Vec::new(),
            places: BTreeMap::new(),
            recent: Box::new([0; 256]),
            spare: Vec::new(),
            not_before: Millis::MAX,
            len: 0,
        }
    }
}

impl<T: Copy> TimerQueue<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn push(&mut self, timer: Timer<T>) {
        self.len += 1;
        self.not_before = self.not_before.min(timer.time);
        let number = timer.time >> BUCKET_BITS;
        let at = self.recent[number as u8 as usize] as usize;
        match self.buckets.get_mut(at).filter(|bucket| bucket.number == number) {
            Some(bucket) => {
                bucket.earliest = bucket.earliest.min(timer.time);
                bucket.timers.push(timer);
            }
            None => self.push_slowly(timer.time, timer.slot, timer.token),
        }
    }

    #[inline(never)]
    fn push_slowly(&mut self, time: Millis, slot: Slot, token: T) {
        let (timer, number) = (Timer { time, slot, token }, time >> BUCKET_BITS);
        if number <= self.current_number {
            self.stragglers_set += 1;
            self.stragglers.insert((time, self.stragglers_set), timer);
            return;
        }
        let at = *self.places.entry(number).or_insert_with(|| {
            let at = self.vacant.pop().unwrap_or(self.buckets.len());
            let bucket = Bucket { number, earliest: time, timers: std::mem::take(&mut self.spare) };
            if at < self.buckets.len() {
                self.buckets[at] = bucket
            } else {
                self.buckets.push(bucket)
            }
            at
        });
        self.recent[number as u8 as usize] = at as u32;
        self.buckets[at].earliest = self.buckets[at].earliest.min(time);
        self.buckets[at].timers.push(timer);
    }

    pub fn next_time(&self) -> Option<Millis> {
        let straggler = self.stragglers.first_key_value().map(|(_, timer)| timer);
        let near = self.current.last().into_iter().chain(straggler).map(|timer| timer.time).min();
        near.or_else(|| self.places.first_key_value().map(|(_, &at)| self.buckets[at].earliest))
    }

    /// A quick test that may say yes too often.
    #[inline]
    pub fn may_be_due(&self, now: Millis) -> bool {
        self.not_before <= now
    }

    /// Takes the earliest timer at or before `now`. Equal times come in the order they were set.
    #[inline(always)]
    pub fn pop_due(&mut self, now: Millis) -> Option<Timer<T>> {
        if self.stragglers.is_empty()
            && let Some(timer) = self.current.pop_if(|timer| timer.time <= now)
        {
            self.len -= 1;
            return Some(timer);
        }
        self.pop_slowly(now)
    }

    #[inline(never)]
    fn pop_slowly(&mut self, now: Millis) -> Option<Timer<T>> {
        let next = self.next_time();
        self.not_before = next.unwrap_or(Millis::MAX);
        let time = next.filter(|&time| time <= now)?;
        if self.current.is_empty() && self.stragglers.is_empty() {
            let (number, at) = self.places.pop_first()?;
            (self.current_number, self.buckets[at].number) = (number, VACANT);
            self.spare = std::mem::take(&mut self.buckets[at].timers);
            self.vacant.push(at);
            move_latest_first(&mut self.spare, &mut self.current);
        }
        self.len -= 1;
        self.current.pop_if(|timer| timer.time == time).or_else(|| Some(self.stragglers.pop_first()?.1))
    }

    /// The slot of the timer that comes this many after the next, if it is sorted yet.
    #[inline(always)]
    pub fn upcoming(&self, distance: usize) -> Option<Slot> {
        self.current.iter().nth_back(distance).map(|timer| timer.slot)
    }
}

fn move_latest_first<T: Copy>(timers: &mut Vec<Timer<T>>, sorted: &mut Vec<Timer<T>>) {
    sorted.shrink_to(2 * timers.len());
    timers.shrink_to(2 * timers.len());
    if timers.len() < 64 || timers.is_sorted_by_key(|timer| timer.time) {
        timers.sort_by_key(|timer| timer.time);
        return sorted.extend(timers.drain(..).rev());
    }
    let mut ends = [0; 1 << BUCKET_BITS];
    timers.iter().for_each(|timer| ends[timer.time as u8 as usize] += 1);
    let mut left = timers.len();
    for end in &mut ends {
        (*end, left) = (left, left - *end);
    }
    sorted.extend_from_slice(timers);
    for timer in timers.drain(..) {
        let end = &mut ends[timer.time as u8 as usize];
        *end -= 1;
        sorted[*end] = timer;
    }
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
