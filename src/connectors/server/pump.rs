//! A partition that a blocking client reads on a thread of its own, a chunk at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;

use crossbeam_channel::{Receiver, Sender};

use crate::error::{Result, contain};
use crate::record::{BadRecord, Data, Items};
use crate::runtime::Threads;
use crate::runtime::source::{Feed, Opening, Polled};
use crate::state::codec;

const CHUNKS_AHEAD: usize = 4;

/// Records in order, and the position after the last of them.
pub struct Chunk<T, P> {
    pub records: Items<T>,
    pub bad: Vec<BadRecord>,
    pub position: P,
    /// Whether the server had no more, so that the silence that follows is idleness.
    pub has_caught_up: bool,
}

impl<T, P> Chunk<T, P> {
    pub fn at(position: P) -> Self {
        Self { records: Items::default(), bad: Vec::new(), position, has_caught_up: false }
    }

    pub fn add(&mut self, decoded: Result<T, BadRecord>) {
        decoded.map_or_else(|bad| self.bad.push(bad), |record| self.records.push(record));
    }

    /// Leaves an empty chunk at the same position.
    pub fn take(&mut self) -> Self
    where
        P: Clone,
    {
        let records = Vec::with_capacity(self.records.len()).into();
        std::mem::replace(self, Self { records, ..Self::at(self.position.clone()) })
    }

    pub fn len(&self) -> usize {
        self.records.len() + self.bad.len()
    }
}

/// The reading thread's end.
pub struct Intake<T, P> {
    /// `None` is the end of the input.
    chunks: Sender<Result<Option<Chunk<T, P>>>>,
    /// Zero once the feed has gone.
    wanted: Arc<AtomicUsize>,
    waker: Waker,
}

impl<T, P> Intake<T, P> {
    /// How many records the job would like in a chunk, or `None` if it wants no more.
    pub fn wanted(&self) -> Option<usize> {
        Some(self.wanted.load(Ordering::Relaxed)).filter(|&wanted| wanted > 0)
    }

    /// Waits for room.
    pub fn send(&self, chunk: Chunk<T, P>) {
        self.pass(Ok(Some(chunk)));
    }

    fn pass(&self, news: Result<Option<Chunk<T, P>>>) {
        let _attempt_is_over = self.chunks.send(news);
        self.waker.wake_by_ref();
    }
}

pub struct Pump<T, P> {
    /// The thread starts at the first poll, so partitions that wait their turn hold no connection.
    start: Option<Box<dyn FnOnce() + Send>>,
    threads: Threads,
    chunks: Receiver<Result<Option<Chunk<T, P>>>>,
    wanted: Arc<AtomicUsize>,
    position: P,
    has_caught_up: bool,
}

impl<T: Send + 'static, P: Data + Default> Pump<T, P> {
    /// `read` goes on from a position until the input ends or no more is wanted.
    pub fn open(
        opening: &Opening<'_>,
        read: impl FnOnce(P, &Intake<T, P>) -> Result<()> + Send + 'static,
    ) -> Result<Box<dyn Feed<T>>> {
        let position = opening.position.map_or_else(|| Ok(P::default()), codec::decode)?;
        let (sender, chunks) = crossbeam_channel::bounded(CHUNKS_AHEAD);
        let (wanted, from) = (Arc::default(), position.clone());
        let intake = Intake { chunks: sender, wanted: Arc::clone(&wanted), waker: opening.waker.clone() };
        let start = Box::new(move || intake.pass(contain(|| read(from, &intake)).map(|()| None)));
        let threads = opening.threads.clone();
        Ok(Box::new(Self { start: Some(start), threads, chunks, wanted, position, has_caught_up: false }))
    }
}

impl<T, P: Data> Feed<T> for Pump<T, P> {
    fn poll(&mut self, limit: usize) -> Result<Polled<T>> {
        self.wanted.store(limit, Ordering::Relaxed);
        self.start.take().map_or(Ok(()), |start| self.threads.spawn("source", start))?;
        let Ok(news) = self.chunks.try_recv() else {
            return Ok(if self.has_caught_up { Polled::Quiet } else { Polled::Fetching });
        };
        Ok(news?.map_or(Polled::Ended, |chunk| {
            (self.position, self.has_caught_up) = (chunk.position, chunk.has_caught_up);
            Polled::Ready(chunk.records, chunk.bad)
        }))
    }

    fn position(&mut self, _: u64) -> Result<Vec<u8>> {
        codec::encode(&self.position)
    }
}

impl<T, P> Drop for Pump<T, P> {
    fn drop(&mut self) {
        self.wanted.store(0, Ordering::Relaxed);
    }
}
