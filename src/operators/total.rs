//! Aggregates a whole stream, and emits when the input ends.

use std::marker::PhantomData;
use std::sync::Arc;

use super::aggregate::{Aggregate, absorb};
use super::{Operator, Output, Setup};
use crate::error::{BoxError, Error, Result};
use crate::record::{Batch, Items};
use crate::state::Part;
use crate::time::END_OF_TIME;

pub struct Total<T, A: Aggregate<T>> {
    aggregate: Arc<A>,
    accumulator: Option<A::Accumulator>,
    /// Whether an empty input still owes a result.
    owes_result: bool,
    record: PhantomData<fn(T)>,
}

impl<T, A: Aggregate<T>> Total<T, A> {
    pub fn new(aggregate: Arc<A>, mut owes_result: bool, setup: &Setup) -> Result<Self> {
        let mut accumulator = None;
        for instance in setup.saved_share() {
            let saved: Option<A::Accumulator>;
            (saved, owes_result) = instance.header()?;
            saved.map_or(Ok(()), |saved| absorb(&*aggregate, &mut accumulator, saved))?;
        }
        Ok(Self { aggregate, accumulator, owes_result, record: PhantomData })
    }
}

impl<T: Send + 'static, A: Aggregate<T>> Operator for Total<T, A> {
    type In = T;
    type Out = A::Output;

    fn on_batch(&mut self, batch: Batch<Items<T>>, out: &mut Output<A::Output>) -> Result<()> {
        let aggregate = &*self.aggregate;
        let has_ended = batch.marks.last().is_some_and(|mark| mark.watermark == END_OF_TIME);
        if !batch.records.is_empty() || (has_ended && std::mem::take(&mut self.owes_result)) {
            let mut accumulator = self.accumulator.take().unwrap_or_else(|| aggregate.create());
            for record in batch.records {
                aggregate.add_owned(&mut accumulator, record).map_err(Error::user)?;
            }
            (self.accumulator, self.owes_result) = (Some(accumulator), false);
        }
        if has_ended {
            if let Some(accumulator) = self.accumulator.take() {
                out.push(aggregate.finish(accumulator).map_err(Error::user)?, END_OF_TIME);
            }
            out.advance(END_OF_TIME);
        }
        Ok(())
    }

    fn snapshot(&mut self) -> Result<Part> {
        Part::of(&(self.accumulator.clone(), self.owes_result))
    }
}

/// The first of two stages: each instance yields its accumulator.
pub struct Partial<A>(pub Arc<A>);

/// The second of two stages: merges those accumulators.
pub struct Merged<T, A>(pub Arc<A>, pub PhantomData<fn(T)>);

impl<T, A: Aggregate<T>> Aggregate<T> for Partial<A> {
    type Accumulator = A::Accumulator;
    type Output = A::Accumulator;

    fn create(&self) -> A::Accumulator {
        self.0.create()
    }

    #[inline]
    fn add(&self, accumulator: &mut A::Accumulator, record: &T) -> Result<(), BoxError> {
        self.0.add(accumulator, record)
    }

    fn merge(&self, accumulator: &mut A::Accumulator, other: A::Accumulator) -> Result<(), BoxError> {
        self.0.merge(accumulator, other)
    }

    fn finish(&self, accumulator: A::Accumulator) -> Result<A::Accumulator, BoxError> {
        Ok(accumulator)
    }
}

impl<T: 'static, A: Aggregate<T>> Aggregate<A::Accumulator> for Merged<T, A> {
    type Accumulator = A::Accumulator;
    type Output = A::Output;

    fn create(&self) -> A::Accumulator {
        self.0.create()
    }

    fn add(&self, accumulator: &mut A::Accumulator, partial: &A::Accumulator) -> Result<(), BoxError> {
        self.0.merge(accumulator, partial.clone())
    }

    fn merge(&self, accumulator: &mut A::Accumulator, other: A::Accumulator) -> Result<(), BoxError> {
        self.0.merge(accumulator, other)
    }

    fn finish(&self, accumulator: A::Accumulator) -> Result<A::Output, BoxError> {
        self.0.finish(accumulator)
    }
}
