//! One accumulator per key: first where the records are, and then where the key belongs.

use std::marker::PhantomData;
use std::sync::Arc;

use super::Gatherer;
use super::groups::for_each_group;
use crate::error::{Error, Result};
use crate::operators::aggregate::{Aggregate, absorb};
use crate::operators::key::KeySelector;
use crate::record::{Items, Key};
use crate::state::{Allowance, KeyTable, Records, Slot, Sorter, weigh};

/// A table's index, and the room that it keeps for growth, for each key.
const OVERHEAD: usize = 24;

struct Accumulators<K, P> {
    table: KeyTable<K, Option<P>>,
    slots: Vec<Slot>,
    bytes: usize,
}

impl<K: Key, P: crate::record::Data> Accumulators<K, P> {
    fn new(bytes: usize) -> Self {
        Self { table: KeyTable::default(), slots: Vec::new(), bytes }
    }

    /// Empties the table if it is over its allowance, going by the entry used last.
    fn take_if_full(&mut self) -> Result<Option<Records<(K, P)>>> {
        let typical = self.slots.last().and_then(|&slot| self.table.get(slot)).map_or(Ok(0), weigh)?;
        Ok((self.table.len() * (typical + OVERHEAD) > self.bytes).then(|| self.take()))
    }

    fn take(&mut self) -> Records<(K, P)> {
        Box::new(
            std::mem::take(&mut self.table)
                .into_entries()
                .filter_map(|(key, partial)| Some(Ok((key, partial?)))),
        )
    }
}

pub struct Partials<K: Key, T, A: Aggregate<T>> {
    selector: Arc<dyn KeySelector<T, K>>,
    aggregate: Arc<A>,
    accumulators: Accumulators<K, A::Accumulator>,
}

impl<K: Key, T, A: Aggregate<T>> Partials<K, T, A> {
    pub fn new(selector: Arc<dyn KeySelector<T, K>>, aggregate: Arc<A>, allowance: &Allowance) -> Self {
        Self { selector, aggregate, accumulators: Accumulators::new(allowance.bytes) }
    }
}

impl<K: Key, T: Send + 'static, A: Aggregate<T>> Gatherer for Partials<K, T, A> {
    type In = T;
    type Out = (K, A::Accumulator);
    const GROWS: bool = size_of::<K>() > 0;

    fn add(&mut self, records: Items<T>) -> Result<Option<Records<Self::Out>>> {
        let (Accumulators { table, slots, .. }, aggregate) = (&mut self.accumulators, &*self.aggregate);
        self.selector.keys(&records).resolve(table, slots);
        for (&slot, record) in slots.iter().zip(records) {
            if let Some((_, accumulator)) = table.get_mut(slot) {
                aggregate
                    .add_owned(accumulator.get_or_insert_with(|| aggregate.create()), record)
                    .map_err(Error::user)?;
            }
        }
        self.accumulators.take_if_full()
    }

    fn finish(mut self) -> Result<Records<Self::Out>> {
        Ok(self.accumulators.take())
    }
}

pub struct Totals<K, T, A: Aggregate<T>> {
    aggregate: Arc<A>,
    accumulators: Accumulators<K, A::Accumulator>,
    spilled: Sorter<(K, A::Accumulator)>,
    record: PhantomData<fn(T)>,
}

impl<K: Key + Ord, T, A: Aggregate<T>> Totals<K, T, A> {
    pub fn new(aggregate: Arc<A>, allowance: &Allowance) -> Self {
        let spilled = Sorter::new(super::join::by_key(), allowance.halved());
        Self { aggregate, accumulators: Accumulators::new(allowance.bytes / 2), spilled, record: PhantomData }
    }
}

impl<K: Key + Ord, T: 'static, A: Aggregate<T>> Gatherer for Totals<K, T, A> {
    type In = (K, A::Accumulator);
    type Out = (K, A::Output);
    const GROWS: bool = size_of::<K>() > 0;

    fn add(&mut self, partials: Items<Self::In>) -> Result<Option<Records<Self::Out>>> {
        let Accumulators { table, slots, .. } = &mut self.accumulators;
        table.resolve(&Vec::from_iter(partials.iter().map(|(key, _)| key)), slots);
        for (&slot, (_, partial)) in slots.iter().zip(partials) {
            table.get_mut(slot).map_or(Ok(()), |(_, total)| absorb(&*self.aggregate, total, partial))?;
        }
        self.accumulators
            .take_if_full()?
            .into_iter()
            .flatten()
            .try_for_each(|entry| self.spilled.push(entry?))?;
        Ok(None)
    }

    fn finish(mut self) -> Result<Records<Self::Out>> {
        let (mut totals, aggregate) = (self.accumulators.take(), Arc::clone(&self.aggregate));
        if self.spilled.len > 0 {
            totals.try_for_each(|entry| self.spilled.push(entry?))?;
            let merged = for_each_group(self.spilled.into_sorted()?, move |key, mut partials| {
                let mut total = None;
                let merged = partials.try_for_each(|partial| absorb(&*self.aggregate, &mut total, partial));
                total.map(|total| merged.map(|()| (key, total)))
            });
            totals = Box::new(merged.map(|entry| entry?));
        }
        Ok(Box::new(totals.map(move |entry| {
            entry.and_then(|(key, total)| Ok((key, aggregate.finish(total).map_err(Error::user)?)))
        })))
    }
}
