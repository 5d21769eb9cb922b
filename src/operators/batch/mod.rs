//! Steps over a whole bounded input. They emit when it ends, and spill what does not fit in memory.

pub mod groups;
pub mod join;
pub mod ranges;
pub mod reduce;

use super::{Operator, Output};
use crate::error::Result;
use crate::record::{Batch, Data, Items};
use crate::state::{Records, Sorter};
use crate::time::{END_OF_TIME, START_OF_TIME};

/// What a batch step does with its input, and what it makes of it at the end.
pub trait Gatherer: 'static {
    type In: Send + 'static;
    type Out: Send + 'static;
    /// Whether what it keeps grows with its input, so that it needs a share of the memory budget.
    const GROWS: bool = true;

    /// It may give results early.
    fn add(&mut self, records: Items<Self::In>) -> Result<Option<Records<Self::Out>>>;
    fn finish(self) -> Result<Records<Self::Out>>;
}

/// Runs a [`Gatherer`], and draws its results as there is room for them.
pub struct Whole<G: Gatherer> {
    gatherer: Option<G>,
    results: Option<Records<G::Out>>,
    has_ended: bool,
}

impl<G: Gatherer> Whole<G> {
    pub fn new(gatherer: G) -> Self {
        Self { gatherer: Some(gatherer), results: None, has_ended: false }
    }
}

impl<G: Gatherer> Operator for Whole<G> {
    type In = G::In;
    type Out = G::Out;

    fn on_batch(&mut self, batch: Batch<Items<G::In>>, out: &mut Output<G::Out>) -> Result<()> {
        self.has_ended = batch.marks.last().is_some_and(|mark| mark.watermark == END_OF_TIME);
        self.results = self.gatherer.as_mut().map_or(Ok(None), |gatherer| gatherer.add(batch.records))?;
        self.resume(out)
    }

    fn is_paused(&self) -> bool {
        self.results.is_some()
    }

    fn resume(&mut self, out: &mut Output<G::Out>) -> Result<()> {
        while let Some(results) = &mut self.results {
            out.expect_as_much_as_before();
            for result in results {
                out.push(result?, START_OF_TIME);
                if out.is_full() {
                    return Ok(());
                }
            }
            self.results = None;
        }
        match self.gatherer.take_if(|_| self.has_ended) {
            Some(gatherer) => self.results = Some(gatherer.finish()?),
            None if self.has_ended => out.advance(END_OF_TIME),
            None => {}
        }
        Ok(())
    }
}

/// Sorts its input, and hands it to a function.
pub struct Sorting<T, F>(pub Sorter<T>, pub F);

impl<T: Data, U: Send + 'static, F: FnOnce(Records<T>) -> Result<Records<U>> + 'static> Gatherer
    for Sorting<T, F>
{
    type In = T;
    type Out = U;

    fn add(&mut self, records: Items<T>) -> Result<Option<Records<U>>> {
        records.into_iter().try_for_each(|record| self.0.push(record)).map(|()| None)
    }

    fn finish(self) -> Result<Records<U>> {
        (self.1)(self.0.into_sorted()?)
    }
}

/// Passes records through a function with state of its own, and keeps none.
pub struct Scanning<T, F>(pub F, pub std::marker::PhantomData<fn(T)>);

impl<T: Send + 'static, U: Send + 'static, F: FnMut(T) -> Option<U> + 'static> Gatherer for Scanning<T, F> {
    type In = T;
    type Out = U;

    fn add(&mut self, records: Items<T>) -> Result<Option<Records<U>>> {
        let results = Items::from(Vec::from_iter(records.into_iter().filter_map(&mut self.0)));
        Ok(Some(Box::new(results.into_iter().map(Ok))))
    }

    fn finish(self) -> Result<Records<U>> {
        Ok(Box::new(std::iter::empty()))
    }
}
