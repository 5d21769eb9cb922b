//! Gathers the records of a chunk into batches, and notes where each one ends.

use std::fmt;
use std::ops::Range;

use crate::record::{BadRecord, Items};

/// How much of a line past the size limit is reported.
const EXCERPT: usize = 200;

/// Why one record cannot be decoded.
#[derive(Debug)]
pub struct Fault(Box<(Option<String>, String)>);

impl Fault {
    #[cold]
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new((None, cause.to_string())))
    }

    #[cold]
    pub fn in_column(mut self, column: impl fmt::Display) -> Self {
        self.0.0 = Some(column.to_string());
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Fault {}

/// Good records, and the bad one that follows them if there is one.
pub struct Run<T> {
    pub records: Items<T>,
    pub bad: Option<BadRecord>,
    /// Where in the chunk each record ends, the bad one included.
    ends: Vec<u32>,
}

impl<T> Default for Run<T> {
    fn default() -> Self {
        Self { records: Items::default(), bad: None, ends: Vec::new() }
    }
}

impl<T> Run<T> {
    pub fn end(&self) -> usize {
        self.ends.last().map_or(0, |&end| end as usize)
    }

    pub fn split_first(&mut self, count: usize) -> Self {
        let records = Vec::from_iter(self.records.drain(..count)).into();
        Self { records, bad: None, ends: self.ends.drain(..count).collect() }
    }
}

pub struct Runs<'a, T> {
    pub(super) bytes: &'a [u8],
    pub(super) origin: &'a str,
    pub(super) max_line: usize,
    pub(super) batch_size: usize,
    pub(super) newline: u8,
    /// A place in the chunk, and the number of lines in the input before it.
    pub(super) counted: (usize, u64),
    pub(super) open: Run<T>,
    pub(super) done: Vec<Run<T>>,
}

impl<T> Runs<'_, T> {
    /// Adds the record that `span` holds. The next one starts at `next`.
    #[inline(always)]
    pub fn add(
        &mut self,
        span: Range<usize>,
        next: usize,
        decode: impl FnOnce() -> Result<Option<T>, Fault>,
    ) {
        if !self.allows(span.len()) {
            return self.refuse_overlong(span, next);
        }
        match decode() {
            Ok(Some(record)) => self.push(record, next),
            Ok(None) => {}
            Err(fault) => self.refuse(span, next, fault),
        }
    }

    #[inline(always)]
    pub fn allows(&self, length: usize) -> bool {
        length <= self.max_line
    }

    #[inline(always)]
    pub fn push(&mut self, record: T, next: usize) {
        self.open.records.push(record);
        self.open.ends.push(next as u32);
        if self.open.ends.len() == self.batch_size {
            self.close_run(next);
        }
    }

    #[cold]
    pub(super) fn refuse_overlong(&mut self, span: Range<usize>, next: usize) {
        let cause = format_args!(
            "it is longer than the limit of {} bytes, or has a quote that never closes",
            self.max_line
        );
        self.refuse(span.start..span.end.min(span.start + EXCERPT), next, Fault::new(cause));
    }

    #[cold]
    fn refuse(&mut self, span: Range<usize>, next: usize, fault: Fault) {
        let (from, before) = self.counted;
        let lines = before + memchr::memchr_iter(self.newline, &self.bytes[from..span.start]).count() as u64;
        self.counted = (span.start, lines);
        let (origin, (column, cause)) = (self.origin.to_owned(), *fault.0);
        self.open.bad =
            Some(BadRecord { origin, line: lines + 1, column, cause, bytes: self.bytes[span].to_vec() });
        self.open.ends.push(next as u32);
        self.done.push(std::mem::take(&mut self.open));
    }

    fn close_run(&mut self, next: usize) {
        self.done.push(std::mem::take(&mut self.open));
        // The rest of the chunk probably has records of the same length.
        let so_far = self.done.len() * self.batch_size;
        self.reserve((self.bytes.len().saturating_sub(next) * so_far / next + 16).next_power_of_two());
    }

    pub(super) fn reserve(&mut self, records: usize) {
        self.open.records.reserve_exact(records.min(self.batch_size));
        self.open.ends.reserve_exact(records.min(self.batch_size));
    }

    pub(super) fn finish(mut self) -> Vec<Run<T>> {
        self.done.extend(Some(self.open).filter(|open| !open.ends.is_empty()));
        self.done
    }
}
