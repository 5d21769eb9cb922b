//! Turns the times at which records arrived into batch numbers, and ticks once for each batch.

use super::{Operator, Output, Setup};
use crate::error::Result;
use crate::record::{Batch, Cursor, Element, Items};
use crate::state::Part;
use crate::time::{END_OF_TIME, Millis, START_OF_TIME};

/// The side output that has one record for each batch, stamped with its number.
pub const TICKS: &str = "greenwave::ticks";
/// After a long time down, this many empty batches are made up for in each step.
const TICKS_PER_STEP: usize = 256;

pub struct Batcher<T> {
    interval: Millis,
    /// The first batch that has not ended, once the clock has been heard from, and the last with a record.
    next: Option<Millis>,
    last_used: Millis,
    /// The batches before this one have ended.
    due: Millis,
    has_ended: bool,
    input: Option<Cursor<T>>,
}

impl<T: Send + 'static> Batcher<T> {
    pub fn new(interval: Millis, setup: &Setup) -> Result<Self> {
        let (next, last_used) =
            setup.saved.first().map_or(Ok((None, START_OF_TIME)), |saved| saved.header())?;
        Ok(Self { interval, next, last_used, due: START_OF_TIME, has_ended: false, input: None })
    }

    /// Returns whether it has caught up.
    fn tick(&mut self, out: &mut Output<T>) -> bool {
        for batch in (self.next.unwrap_or(self.due)..self.due).take(TICKS_PER_STEP) {
            let _taken_if_needed = out.push_side(TICKS, (), batch);
            out.advance(batch);
            self.next = Some(batch + 1);
        }
        self.next.is_none_or(|next| next >= self.due)
    }
}

impl<T: Send + 'static> Operator for Batcher<T> {
    type In = T;
    type Out = T;

    fn on_batch(&mut self, batch: Batch<Items<T>>, out: &mut Output<T>) -> Result<()> {
        self.input = Some(Cursor::new(batch));
        self.resume(out)
    }

    fn is_paused(&self) -> bool {
        self.input.is_some()
    }

    fn resume(&mut self, out: &mut Output<T>) -> Result<()> {
        while self.tick(out) {
            let Some(input) = &mut self.input else { break };
            for element in input.by_ref() {
                match element {
                    Element::Record(record, time) => {
                        let batch = time.div_euclid(self.interval);
                        let batch = batch.max(*self.next.get_or_insert(batch));
                        self.last_used = self.last_used.max(batch);
                        out.push(record, batch);
                    }
                    // A batch that is cut short is emitted only if it has a record.
                    Element::Watermark(END_OF_TIME) => {
                        (self.due, self.has_ended) = (self.due.max(self.last_used + 1), true)
                    }
                    Element::Watermark(watermark) => {
                        self.due = self.due.max((watermark + 1).div_euclid(self.interval));
                        self.next.get_or_insert(self.due);
                    }
                }
                if self.next.is_some_and(|next| next < self.due) {
                    break;
                }
            }
            if self.next.is_none_or(|next| next >= self.due) {
                self.input = None;
                out.advance(if self.has_ended { END_OF_TIME } else { START_OF_TIME });
            }
        }
        Ok(())
    }

    fn watermark_due(&self) -> Option<Millis> {
        Some(self.next.map_or(START_OF_TIME + 1, |next| (next + 1).saturating_mul(self.interval) - 1))
    }

    fn snapshot(&mut self) -> Result<Part> {
        Part::of(&(self.next, self.last_used))
    }
}
