//! Gathers more records than fit in memory, and gives them back in order.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;

use super::codec::{self, Reader};
use crate::error::{Error, Result};
use crate::record::{Data, Drain, Items};

/// How many runs are merged at once. More are first merged into longer ones.
const FAN_IN: usize = 32;
/// One record in this many is encoded to learn how much it holds on the heap.
const SAMPLE_EVERY: usize = 32;

pub type Order<T> = Arc<dyn Fn(&T, &T) -> Ordering + Send + Sync>;
pub type Records<T> = Box<dyn Iterator<Item = Result<T>>>;

/// How much memory one instance may use, and where the rest goes.
#[derive(Clone)]
pub struct Allowance {
    pub bytes: usize,
    pub folder: PathBuf,
}

impl Allowance {
    /// For one of two users, or for a buffer that grows by doubling.
    pub fn halved(&self) -> Self {
        Self { bytes: self.bytes / 2, folder: self.folder.clone() }
    }

    fn fail(&self, cause: io::Error) -> Error {
        Error::io(format_args!("cannot spill to {}", self.folder.display()), cause)
    }
}

/// An estimate of the memory that a value takes, with what it points to.
pub fn weigh<T: Data>(value: &T) -> Result<usize> {
    let mut bytes = Vec::new();
    if std::mem::needs_drop::<T>() {
        codec::append(&mut bytes, value)?;
        bytes.extend([0; 16]);
    }
    Ok(size_of::<T>().max(1) + bytes.len())
}

pub struct Sorter<T> {
    order: Order<T>,
    allowance: Allowance,
    buffer: Items<T>,
    /// Of the buffer, and of its latest sample.
    weight: usize,
    typical: usize,
    next_sample: usize,
    /// Sorted runs, oldest first, each with how many merges have gone into it.
    runs: Vec<(File, u32)>,
    pub len: usize,
}

impl<T: Data> Sorter<T> {
    pub fn new(order: Order<T>, allowance: Allowance) -> Self {
        Self {
            order,
            allowance,
            buffer: Items::default(),
            weight: 0,
            typical: 0,
            next_sample: 0,
            runs: Vec::new(),
            len: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, record: T) -> Result<()> {
        if self.len == self.next_sample {
            // Sorting takes room for half the records again.
            self.typical = weigh(&record)? + size_of::<T>() / 2;
            // A fixed step could keep missing the large ones.
            self.next_sample += fastrand::usize(1..2 * SAMPLE_EVERY);
        }
        self.buffer.push(record);
        (self.len, self.weight) = (self.len + 1, self.weight + self.typical);
        if self.weight > self.allowance.bytes { self.spill() } else { Ok(()) }
    }

    pub fn has_spilled(&self) -> bool {
        !self.runs.is_empty()
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    #[cold]
    fn spill(&mut self) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.sort_by(&*self.order);
        self.weight = 0;
        let run = self.write(buffer.drain(..).map(Ok))?;
        // Growing it anew for each run would leave the allocator holding the smaller sizes.
        self.buffer = buffer;
        self.runs.push((run, 0));
        while let Some(first) = self.runs.len().checked_sub(FAN_IN)
            && let level = self.runs[first].1
            && self.runs.last().is_some_and(|last| last.1 == level)
        {
            let runs = self.runs.split_off(first);
            let merged = self.write(self.merge(runs)?)?;
            self.runs.push((merged, level + 1));
        }
        Ok(())
    }

    /// A run is blocks of encoded records, each after its length. Its file has no name.
    fn write(&self, records: impl Iterator<Item = Result<T>>) -> Result<File> {
        let fail = |cause| self.allowance.fail(cause);
        let block_size = (self.allowance.bytes / (16 * FAN_IN)).clamp(1 << 10, 64 << 10);
        let (mut file, mut block, mut records) =
            (tempfile::tempfile_in(&self.allowance.folder).map_err(fail)?, vec![0; 8], records.peekable());
        while let Some(record) = records.next() {
            codec::append(&mut block, &record?)?;
            if block.len() >= block_size || records.peek().is_none() {
                let length = block.len() as u64 - 8;
                block[..8].copy_from_slice(&length.to_be_bytes());
                file.write_all(&block).map_err(fail)?;
                block.truncate(8);
            }
        }
        file.rewind().map(|()| file).map_err(fail)
    }

    fn merge(&self, runs: Vec<(File, u32)>) -> Result<Merge<T>> {
        let runs = runs.into_iter().map(|(file, _)| Run { file, block: Drain::default() }).collect();
        let mut merge = Merge { order: Arc::clone(&self.order), runs, heads: Items::default() };
        (0..merge.runs.len()).try_for_each(|run| merge.refill(run)).map(|()| merge)
    }

    /// Equal records keep the order in which they came.
    pub fn into_sorted(mut self) -> Result<Records<T>> {
        if !self.has_spilled() {
            self.buffer.sort_by(&*self.order);
            return Ok(Box::new(self.buffer.into_iter().map(Ok)));
        }
        self.spill()?;
        self.buffer = Items::default();
        let runs = std::mem::take(&mut self.runs);
        Ok(Box::new(self.merge(runs)?))
    }

    /// In no particular order, which saves the sort if nothing has spilled.
    pub fn into_any_order(self) -> Result<Records<T>> {
        if self.has_spilled() { self.into_sorted() } else { Ok(Box::new(self.buffer.into_iter().map(Ok))) }
    }

    /// The records of a sorter that has not spilled.
    pub fn into_memory(self) -> Items<T> {
        self.buffer
    }
}

struct Run<T> {
    file: File,
    block: Drain<T>,
}

impl<T: Data> Run<T> {
    fn next(&mut self) -> Result<Option<T>> {
        if self.block.len() == 0 {
            let read = |length: u64| {
                let mut bytes = Vec::with_capacity(length as usize);
                let read = (&self.file).take(length).read_to_end(&mut bytes);
                read.map(|_| bytes).map_err(|cause| Error::io("cannot read spilled records back", cause))
            };
            let Ok(length) = read(8)?.try_into() else { return Ok(None) };
            let (bytes, mut records) = (read(u64::from_be_bytes(length))?, Items::default());
            let mut reader = Reader::new(&bytes);
            while !reader.is_empty() {
                records.push(T::deserialize(&mut reader).map_err(codec::unreadable)?);
            }
            self.block = records.into_iter();
        }
        Ok(self.block.next())
    }
}

struct Merge<T> {
    order: Order<T>,
    runs: Vec<Run<T>>,
    /// The next record of each run, and the run, with the least one last.
    heads: Items<(T, usize)>,
}

impl<T: Data> Merge<T> {
    fn refill(&mut self, run: usize) -> Result<()> {
        if let Some(record) = self.runs[run].next()? {
            let at = self.heads.partition_point(|(other, its_run)| {
                (self.order)(other, &record).then(its_run.cmp(&run)).is_gt()
            });
            self.heads.insert(at, (record, run));
        }
        Ok(())
    }
}

impl<T: Data> Iterator for Merge<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let (record, run) = self.heads.pop()?;
        Some(self.refill(run).map(|()| record))
    }
}
