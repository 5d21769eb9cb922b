//! What travels through a job.

mod batch;
mod counts;
mod items;
pub(crate) mod scatter;
mod spent;

use std::fmt;
use std::hash::Hash;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use batch::{AnyBatch, Batch, Cursor, Element, Mark, PartitionId, Signal};
pub use counts::Counts;
pub(crate) use counts::{Counter, Counters};
pub(crate) use items::{Drain, Items};
pub(crate) use spent::{Home, Spent};

/// A type that can be kept in a snapshot and cross a `key_by`.
///
/// `#[derive(Clone, Serialize, Deserialize)]` is all it takes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be kept in a snapshot or cross a `key_by`",
    note = "add `#[derive(Clone, Serialize, Deserialize)]`, and own the data: `String`, not `&str`"
)]
pub trait Data: Clone + Send + Serialize + DeserializeOwned + 'static {}

impl<T: Clone + Send + Serialize + DeserializeOwned + 'static> Data for T {}

/// A type that records can be grouped by: [`Data`] with `Hash` and `Eq`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a key",
    note = "add `#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]`; use `key_by_ref` to borrow a field"
)]
pub trait Key: Data + Hash + Eq {}

impl<T: Data + Hash + Eq> Key for T {}

/// A record from one of two streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Either<L, R> {
    /// From the stream that the method was called on.
    Left(L),
    /// From the stream that was passed to it.
    Right(R),
}

impl<L, R> Either<L, R> {
    pub(crate) fn separate(records: impl IntoIterator<Item = Self>) -> (Vec<L>, Vec<R>) {
        let (mut lefts, mut rights) = (Vec::new(), Vec::new());
        for record in records {
            match record {
                Self::Left(left) => lefts.push(left),
                Self::Right(right) => rights.push(right),
            }
        }
        (lefts, rights)
    }

    /// Borrows the record.
    #[inline]
    pub fn as_ref(&self) -> Either<&L, &R> {
        match self {
            Self::Left(left) => Either::Left(left),
            Self::Right(right) => Either::Right(right),
        }
    }

    /// The record, if it is from the left.
    #[inline]
    pub fn left(self) -> Option<L> {
        if let Self::Left(left) = self { Some(left) } else { None }
    }

    /// The record, if it is from the right.
    #[inline]
    pub fn right(self) -> Option<R> {
        if let Self::Right(right) = self { Some(right) } else { None }
    }
}

/// A piece of input that could not be decoded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BadRecord {
    /// The file, socket or other place that it came from.
    pub origin: String,
    /// The line on which it starts, counted from 1. It is 0 for a server's record, whose place is in `origin`.
    pub line: u64,
    /// The column at fault, if one is: its number, and its name where it has one.
    pub column: Option<String>,
    /// What is wrong with it.
    pub cause: String,
    /// The input as it was read. Of a line past the size limit, only the start.
    pub bytes: Vec<u8>,
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)?;
        if self.line > 0 {
            write!(f, " line {}", self.line)?;
        }
        if let Some(column) = &self.column {
            write!(f, ", column {column}")?;
        }
        write!(f, ": {}", self.cause)
    }
}
