//! Stamps records with the time they pass, so that every kind of window works on the clock too.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Newest, Operator, Output, Setup};
use crate::error::Result;
use crate::record::{Batch, Items, Mark};
use crate::state::Part;
use crate::time::{END_OF_TIME, Millis, START_OF_TIME};

pub struct ProcessingTime<T> {
    /// The clock's latest reading. It never moves back, even if the clock does.
    time: Millis,
    /// The watermarks that operators downstream are waiting for. With none, there is no need to wake.
    demands: BTreeSet<Millis>,
    newest: Vec<Arc<Newest>>,
    record: PhantomData<fn(T)>,
}

impl<T: Send + 'static> ProcessingTime<T> {
    pub fn new(setup: &Setup) -> Result<Self> {
        let time = setup
            .saved
            .iter()
            .try_fold(START_OF_TIME + 1, |time, saved| saved.header().map(|it| time.max(it)))?;
        Ok(Self { time, demands: BTreeSet::new(), newest: setup.newest.clone(), record: PhantomData })
    }

    /// Returns the watermark.
    fn read_clock(&mut self, now: Millis) -> Millis {
        self.time = self.time.max(now);
        self.newest.iter().for_each(|shared| shared.raise(self.time));
        while self.demands.first().is_some_and(|&demand| demand < self.time) {
            self.demands.pop_first();
        }
        self.time - 1
    }
}

impl<T: Send + 'static> Operator for ProcessingTime<T> {
    type In = T;
    type Out = T;

    fn open(&mut self, out: &mut Output<T>) {
        out.advance(self.read_clock(out.now));
    }

    fn on_batch(&mut self, mut batch: Batch<Items<T>>, out: &mut Output<T>) -> Result<()> {
        batch.marks.retain(|mark| mark.watermark == END_OF_TIME);
        batch.marks.insert(0, Mark { position: 0, watermark: self.read_clock(out.now) });
        batch.times = vec![self.time; batch.records.len()];
        out.forward(batch);
        Ok(())
    }

    fn is_idle(&self) -> Option<bool> {
        Some(false)
    }

    fn clock_due(&self) -> Option<Millis> {
        self.demands.first().map(|demand| demand.saturating_add(1))
    }

    fn on_clock(&mut self, out: &mut Output<T>) -> Result<()> {
        self.open(out);
        Ok(())
    }

    fn on_demand(&mut self, watermark: Millis) {
        self.demands.insert(watermark);
    }

    fn flush(&mut self, out: &mut Output<T>) -> Result<()> {
        self.on_clock(out)
    }

    fn snapshot(&mut self) -> Result<Part> {
        Part::of(&self.time)
    }
}
