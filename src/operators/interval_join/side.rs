//! The records that one input of an interval join keeps, and how they expire and are stored.

use std::sync::Arc;

use crate::error::Result;
use crate::operators::key::KeySelector;
use crate::operators::{Output, Setup};
use crate::record::{Data, Items, Key};
use crate::state::codec::{self, Reader};
use crate::state::{Chains, Link, Timer, TimerQueue};
use crate::time::{END_OF_TIME, Millis, START_OF_TIME};

/// A record as it is stored: its number, its timestamp, whether it is settled, and itself.
pub type Stored<T> = (u32, Millis, bool, T);

/// The records of one input. One is marked once it is settled: matched, or reported as unmatched.
pub struct Side<K, T> {
    pub records: Chains<T>,
    pub selector: Arc<dyn KeySelector<T, K>>,
    /// The inclusive bounds of `partner's time - own time`.
    pub reach: (Millis, Millis),
    /// How far past its timestamp the watermark must be for a record to expire.
    lifetime: Millis,
    /// For an outer side: when each record that is not settled expires.
    pub timers: Option<TimerQueue<()>>,
    /// The records before this number are in a snapshot, and these of them have been settled since.
    pub stored_until: u32,
    settled: Vec<u32>,
}

impl<K: Key, T: Data> Side<K, T> {
    pub fn new(selector: Arc<dyn KeySelector<T, K>>, reach: (Millis, Millis), is_outer: bool) -> Self {
        // A record at the watermark is not late, so its partners are kept one instant longer.
        let (lifetime, timers) = (reach.1.max(0).saturating_add(1), is_outer.then(TimerQueue::default));
        Self {
            records: Chains::default(),
            selector,
            reach,
            lifetime,
            timers,
            stored_until: 0,
            settled: Vec::new(),
        }
    }

    /// Records stamped at or before this have expired.
    fn horizon(&self, watermark: Millis) -> Option<Millis> {
        if watermark == END_OF_TIME { Some(watermark) } else { watermark.checked_sub(self.lifetime) }
    }

    #[inline(always)]
    pub fn add(&mut self, hash: u32, time: Millis, record: T, is_settled: bool) {
        let slot = self.records.push(hash, time, record, is_settled);
        if let Some(timers) = self.timers.as_mut().filter(|_| !is_settled) {
            timers.push(Timer { time: time.saturating_add(self.lifetime), slot, token: () });
        }
    }

    /// Settles a record. Returns it, and whether it was settled before.
    #[inline(always)]
    pub fn settle(&mut self, number: u32) -> Option<(&Link<T>, bool)> {
        let link = self.records.get_mut(number)?;
        let was_settled = link.is_marked();
        if self.timers.is_some() && !was_settled {
            link.mark();
            self.settled.extend((number < self.stored_until).then_some(number));
        }
        Some((link, was_settled))
    }

    /// Returns whether the records were renumbered.
    pub fn make_room(&mut self, more: usize, watermark: Millis) -> bool {
        let (horizon, is_outer) = (self.horizon(watermark), self.timers.is_some());
        let is_renumbered =
            self.records.make_room(more, |link| Some(link.time) > horizon || (is_outer && !link.is_marked()));
        if let Some(timers) = self.timers.as_mut().filter(|_| is_renumbered) {
            *timers = TimerQueue::default();
            for slot in self.records.numbers() {
                if let Some(link) = self.records.get_mut(slot).filter(|link| !link.is_marked()) {
                    timers.push(Timer { time: link.time.saturating_add(self.lifetime), slot, token: () });
                }
            }
        }
        is_renumbered
    }

    /// Reports and drops what has expired. Returns whether that is done, or must go on later.
    pub fn expire<O: Send + 'static>(
        &mut self,
        watermark: Millis,
        out: &mut Output<O>,
        unmatched: impl Fn(T) -> Option<O>,
    ) -> bool {
        while let Some(timer) = self.timers.as_mut().and_then(|timers| timers.pop_due(watermark)) {
            if let Some((link, false)) = self.settle(timer.slot) {
                unmatched(link.value.clone()).into_iter().for_each(|row| out.push(row, timer.time));
                if out.is_full() {
                    return false;
                }
            }
        }
        self.horizon(watermark).into_iter().for_each(|horizon| self.records.drop_until(horizon));
        true
    }

    /// Appends the numbers that have been settled, how many records follow, and the new records.
    pub fn write_changes(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let numbers = self.records.numbers();
        let news = numbers.start.max(std::mem::replace(&mut self.stored_until, numbers.end))..numbers.end;
        codec::append(bytes, &(std::mem::take(&mut self.settled), news.len()))?;
        for number in news {
            let link =
                self.records.get_mut(number).map(|link| (number, link.time, link.is_marked(), &link.value));
            link.map_or(Ok(()), |stored| codec::append(bytes, &stored))?;
        }
        Ok(())
    }

    /// Makes the next `write_changes` write everything.
    pub fn forget_stored(&mut self) {
        (self.stored_until, self.settled) = (0, Vec::new());
    }

    pub fn has_changed(&self) -> bool {
        self.stored_until != self.records.numbers().end || !self.settled.is_empty()
    }

    pub fn restore(
        &mut self,
        records: Items<Stored<T>>,
        setup: &Setup,
        hash: impl Fn(&K, Millis) -> u32,
    ) -> Result<()> {
        self.make_room(records.len() / setup.shard.count, START_OF_TIME);
        for (_, time, is_settled, record) in records {
            let key = self.selector.key(&record);
            if setup.shard.takes_stored(&*key)? {
                let hash = hash(&key, time);
                drop(key);
                self.add(hash, time, record, is_settled);
            }
        }
        Ok(())
    }
}

pub fn read_changes<T: Data>(reader: &mut Reader<'_>, records: &mut Items<Stored<T>>) -> Result<()> {
    let (settled, count): (Vec<u32>, usize) = reader.next_value()?;
    for number in settled {
        records
            .binary_search_by_key(&number, |stored| stored.0)
            .into_iter()
            .for_each(|at| records[at].2 = true);
    }
    (0..count).try_for_each(|_| reader.next_whole().map(|stored| records.push(stored)))
}
