//! Cuts a data set into ranges of about one size.

use std::sync::Arc;

use super::{Gatherer, Sorting};
use crate::error::Result;
use crate::record::{Data, Items};
use crate::state::Records;

type KeepAll<T> = fn(Records<T>) -> Result<Records<T>>;

/// Sorts records, and pairs each with the instance that its range goes to.
pub struct Ranges<T, F>(pub Sorting<T, KeepAll<T>>, pub usize, pub Arc<F>);

impl<T: Data, K: Ord + 'static, F: Fn(&T) -> K + 'static> Gatherer for Ranges<T, F> {
    type In = T;
    type Out = (u8, T);

    fn add(&mut self, records: Items<T>) -> Result<Option<Records<(u8, T)>>> {
        self.0.add(records).map(|_| None)
    }

    fn finish(self) -> Result<Records<(u8, T)>> {
        let (Self(sorting, count, key_of), mut range) = (self, (None, 0));
        let total = sorting.0.len;
        Ok(Box::new(sorting.finish()?.enumerate().map(move |(rank, record)| {
            let record = record?;
            let key = Some(key_of(&record));
            if key != range.0 {
                range = (key, (rank * count / total) as u8);
            }
            Ok((range.1, record))
        })))
    }
}
