//! Makes an asynchronous call for each record, several at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::StreamExt;
use futures_util::future::{FutureExt, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;

use super::{Operator, Output, Setup};
use crate::error::Result;
use crate::record::{Batch, Cursor, Data, Element, Items};
use crate::state::Part;
use crate::time::{END_OF_TIME, Millis, START_OF_TIME};

/// The whole call for one record, with its timeouts and retries.
pub type Call<T, U> = Arc<dyn Fn(T) -> LocalBoxFuture<'static, Result<U>> + Send + Sync>;

/// A record stays until its result is emitted, so a checkpoint can store it and a restore can call again.
struct Entry<T, U> {
    record: T,
    time: Millis,
    /// The watermark before it.
    watermark: Millis,
    result: Option<U>,
}

pub struct Calls<T, U> {
    call: Call<T, U>,
    concurrency: usize,
    is_ordered: bool,
    /// By order of arrival.
    entries: BTreeMap<u64, Entry<T, U>>,
    arrived: u64,
    /// The entries from this one on have not been called yet.
    called: u64,
    futures: FuturesUnordered<LocalBoxFuture<'static, (u64, Result<U>)>>,
    watermark: Millis,
    waker: Waker,
}

impl<T: Data, U: Send + 'static> Calls<T, U> {
    pub fn new(call: Call<T, U>, concurrency: usize, is_ordered: bool, setup: &Setup) -> Result<Self> {
        let (entries, futures, waker) = (BTreeMap::new(), FuturesUnordered::new(), setup.waker.clone());
        let mut calls = Self {
            call,
            concurrency,
            is_ordered,
            entries,
            arrived: 0,
            called: 0,
            futures,
            watermark: START_OF_TIME,
            waker,
        };
        let mut saved = Vec::new();
        for instance in setup.saved_share() {
            saved.extend(instance.header::<Items<(Millis, Millis, T)>>()?);
        }
        saved.sort_by_key(|(watermark, ..)| *watermark);
        for (watermark, time, record) in saved {
            calls.watermark = watermark;
            calls.enqueue(record, time);
        }
        Ok(calls)
    }

    fn enqueue(&mut self, record: T, time: Millis) {
        self.entries.insert(self.arrived, Entry { record, time, watermark: self.watermark, result: None });
        self.arrived += 1;
    }

    /// Results that wait for an earlier one count against the limit, or they could pile up without end.
    fn start_calls(&mut self) -> bool {
        let (before, waiting) = (self.called, (self.arrived - self.called) as usize);
        let room = self.concurrency.saturating_sub(self.entries.len() - waiting);
        for (&number, entry) in self.entries.range(self.called..).take(room) {
            self.futures
                .push((self.call)(entry.record.clone()).map(move |result| (number, result)).boxed_local());
            self.called = number + 1;
        }
        self.called > before
    }

    fn emit_in_order(&mut self, out: &mut Output<U>) {
        while let Some(first) = self.entries.first_entry() {
            out.advance(first.get().watermark);
            if first.get().result.is_none() {
                return;
            }
            let Entry { result, time, .. } = first.remove();
            result.into_iter().for_each(|result| out.push(result, time));
        }
        out.advance(self.watermark);
    }
}

impl<T, U> Drop for Calls<T, U> {
    fn drop(&mut self) {
        drop(Items::from(Vec::from_iter(std::mem::take(&mut self.entries).into_values())));
    }
}

impl<T: Data, U: Send + 'static> Operator for Calls<T, U> {
    type In = T;
    type Out = U;

    fn on_batch(&mut self, batch: Batch<Items<T>>, out: &mut Output<U>) -> Result<()> {
        for element in Cursor::new(batch) {
            match element {
                Element::Record(record, time) => self.enqueue(record, time),
                Element::Watermark(watermark) => self.watermark = self.watermark.max(watermark),
            }
        }
        self.poll(out).map(drop)
    }

    fn is_paused(&self) -> bool {
        self.called < self.arrived || (self.watermark == END_OF_TIME && !self.entries.is_empty())
    }

    fn poll(&mut self, out: &mut Output<U>) -> Result<bool> {
        let mut has_worked = self.start_calls();
        while let Poll::Ready(Some((number, result))) =
            self.futures.poll_next_unpin(&mut Context::from_waker(&self.waker))
        {
            has_worked = true;
            match self.entries.get_mut(&number) {
                // A late record keeps its place behind the watermark, so that it stays late.
                Some(entry)
                    if self.is_ordered
                        || entry.time < entry.watermark.saturating_add(1)
                            && entry.watermark > out.watermark() =>
                {
                    entry.result = Some(result?);
                }
                _ => {
                    out.push(result?, self.entries.remove(&number).map_or(START_OF_TIME, |entry| entry.time))
                }
            }
        }
        self.emit_in_order(out);
        Ok(has_worked)
    }

    fn is_idle(&self) -> Option<bool> {
        (!self.entries.is_empty()).then_some(false)
    }

    fn snapshot(&mut self) -> Result<Part> {
        let entries = self.entries.values().map(|entry| (entry.watermark, entry.time, entry.record.clone()));
        Part::of(&Items::from(Vec::from_iter(entries)))
    }

    fn calls_in_flight(&self) -> usize {
        self.entries.len()
    }
}
