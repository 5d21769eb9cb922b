//! Steps that keep nothing from one record to the next.

use std::marker::PhantomData;
use std::sync::Arc;

use super::{Operator, Output};
use crate::error::Result;
use crate::record::{Batch, Cursor, Element, Items};
use crate::time::Millis;

/// Replaces a batch's records one for one, so its timestamps and watermarks stay as they are.
pub struct Map<T, F>(Arc<F>, PhantomData<fn(T)>);

impl<T, F> Map<T, F> {
    pub fn new(function: Arc<F>) -> Self {
        Self(function, PhantomData)
    }
}

impl<T: Send + 'static, U: Send + 'static, F> Operator for Map<T, F>
where
    F: Fn(Items<T>) -> Result<Items<U>> + 'static,
{
    type In = T;
    type Out = U;

    fn on_batch(&mut self, mut batch: Batch<Items<T>>, out: &mut Output<U>) -> Result<()> {
        let mapped = (self.0)(std::mem::take(&mut batch.records))?;
        out.forward(batch.map_records(|_| mapped));
        Ok(())
    }
}

/// Calls a function that emits what it likes for each record.
pub struct Each<T, U, F> {
    function: Arc<F>,
    input: Option<Cursor<T>>,
    result: PhantomData<fn() -> U>,
}

impl<T, U, F> Each<T, U, F> {
    pub fn new(function: Arc<F>) -> Self {
        Self { function, input: None, result: PhantomData }
    }
}

impl<T: Send + 'static, U: Send + 'static, F> Operator for Each<T, U, F>
where
    F: Fn(T, Millis, &mut Output<U>) -> Result<()> + 'static,
{
    type In = T;
    type Out = U;

    fn on_batch(&mut self, batch: Batch<Items<T>>, out: &mut Output<U>) -> Result<()> {
        self.input = Some(Cursor::new(batch));
        self.resume(out)
    }

    fn is_paused(&self) -> bool {
        self.input.is_some()
    }

    fn resume(&mut self, out: &mut Output<U>) -> Result<()> {
        let Some(mut input) = self.input.take() else { return Ok(()) };
        out.expect_as_much_as_before();
        while let Some(element) = input.next() {
            match element {
                Element::Record(record, time) => (self.function)(record, time, out)?,
                Element::Watermark(watermark) => out.advance(watermark),
            }
            if out.is_full() && !input.is_on_last_record() {
                self.input = Some(input);
                break;
            }
        }
        Ok(())
    }
}

/// Unfolds each record lazily, so that one record may yield more than fits in memory.
pub struct FlatMap<T, I, F> {
    function: Arc<F>,
    input: Option<Cursor<T>>,
    unfolding: Option<(I, Millis)>,
}

impl<T, I, F> FlatMap<T, I, F> {
    pub fn new(function: Arc<F>) -> Self {
        Self { function, input: None, unfolding: None }
    }
}

impl<T: Send + 'static, I, F> Operator for FlatMap<T, I, F>
where
    I: Iterator<Item: Send + 'static> + 'static,
    F: Fn(T) -> Result<I> + 'static,
{
    type In = T;
    type Out = I::Item;

    fn on_batch(&mut self, batch: Batch<Items<T>>, out: &mut Output<I::Item>) -> Result<()> {
        self.input = Some(Cursor::new(batch));
        self.resume(out)
    }

    fn is_paused(&self) -> bool {
        self.input.is_some()
    }

    fn resume(&mut self, out: &mut Output<I::Item>) -> Result<()> {
        let Some(input) = &mut self.input else { return Ok(()) };
        out.expect_as_much_as_before();
        loop {
            if let Some((items, time)) = &mut self.unfolding {
                for item in items {
                    out.push(item, *time);
                    if out.is_full() {
                        return Ok(());
                    }
                }
                self.unfolding = None;
            }
            match input.next() {
                Some(Element::Record(record, time)) => {
                    self.unfolding = Some(((self.function)(record)?, time))
                }
                Some(Element::Watermark(watermark)) => out.advance(watermark),
                None => break,
            }
        }
        self.input = None;
        Ok(())
    }
}
