//! Files and folders. A pool of threads reads and decodes chunks, and each file's are handed on in order.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;
use std::time::SystemTime;

use crossbeam_channel::{Receiver, Sender};
use serde::{Deserialize, Serialize};

use super::cursor::{Cursor, Serving, has_changed, is_gzip, still_begins_with};
use super::listing::{Listed, Listing};
use crate::connectors::format::{Format, Place};
use crate::error::{Error, Result, contain};
use crate::record::Home;
use crate::runtime::lock;
use crate::runtime::source::{Connector, Feed, Opening, Origin, Polled, SavedPartition};
use crate::state::codec;

/// The size of a chunk. With many files it shrinks, so that their read-ahead fits a budget.
const CHUNK: usize = 128 << 10;
const SMALLEST_CHUNK: usize = 4 << 10;
const CHUNK_BUDGET: usize = 4 << 20;
/// With more files than this, each is closed between chunks.
const MOST_OPEN_FILES: usize = 64;
/// How many batches may wait for their reader to free them. Further ones are freed where they are.
const MOST_SPENT_BATCHES: usize = 16;
/// Up to this position, a resumed file is checked even if its size and time are the same.
const ALWAYS_CHECKED: u64 = 8 << 20;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Position {
    place: Place,
    size: u64,
    modified: Option<SystemTime>,
}

pub struct Files<F: Format> {
    listing: Arc<Listing>,
    format: Arc<F>,
    max_line: usize,
    /// The pool's queue. Its threads end when the last feed is gone.
    pool: Mutex<Weak<Sender<Arc<Reading<F>>>>>,
}

impl<F: Format> Files<F> {
    pub fn new(listing: Arc<Listing>, format: F, max_line: usize) -> Self {
        Self { listing, format: Arc::new(format), max_line, pool: Mutex::default() }
    }

    fn pool(&self, size: usize, opening: &Opening<'_>) -> Result<Arc<Sender<Arc<Reading<F>>>>> {
        let mut known = lock(&self.pool);
        if let Some(pool) = known.upgrade() {
            return Ok(pool);
        }
        // Each feed limits its own requests.
        let (requests, queue) = crossbeam_channel::unbounded::<Arc<Reading<F>>>();
        for queue in std::iter::repeat_n(queue, size) {
            opening.threads.spawn("reader", move || {
                let (sender, spent) = crossbeam_channel::bounded(MOST_SPENT_BATCHES);
                let home: Home = Arc::new(move |records| _ = sender.try_send(records));
                queue.iter().for_each(|reading| reading.read_chunk(&home, &spent));
            })?;
        }
        let pool = Arc::new(requests);
        *known = Arc::downgrade(&pool);
        Ok(pool)
    }
}

impl<F: Format> Origin for Files<F> {
    fn shape(&self) -> String {
        format!("files of {} as input", self.format.describe())
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn partitions(&self, _: usize, _: &[String]) -> Result<Vec<String>> {
        Ok(self.listing.files()?.keys().cloned().collect())
    }

    fn verify(&self, saved: &SavedPartition) -> Result<()> {
        let Position { place, size, modified } = codec::decode(&saved.position)?;
        let listed = &self.listing.files()?[&saved.name];
        listed.read.store(place.offset, Ordering::Relaxed);
        let is_unchanged = || {
            let now = listed.path.metadata()?;
            if place.offset > ALWAYS_CHECKED && (now.len(), now.modified().ok()) == (size, modified) {
                return Ok(true);
            }
            let has_unread_rows = saved.has_ended
                && now.len() > if is_gzip(&listed.path) { size } else { size.max(place.offset) };
            Ok(!has_unread_rows && still_begins_with(&listed.path, place)?)
        };
        let is_unchanged =
            is_unchanged().map_err(|cause: io::Error| Error::io(listed.path.display(), cause))?;
        if is_unchanged { Ok(()) } else { Err(has_changed(&listed.path, place)) }
    }

    fn files(&self) -> Vec<PathBuf> {
        let files = self.listing.files().into_iter().flat_map(BTreeMap::values).map(|file| &file.path);
        files.chain(&self.listing.roots).cloned().collect()
    }
}

impl<F: Format> Connector<F::Record> for Files<F> {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<F::Record>>> {
        let files = self.listing.files()?;
        let listed = Arc::clone(&files[opening.partition]);
        let chunk_size = (CHUNK_BUDGET / files.len()).clamp(SMALLEST_CHUNK, CHUNK);
        let is_small = files.len() == 1 && listed.size < CHUNK as u64;
        let threads = if is_small { 1 } else { opening.settings.parallelism };
        let place = opening.position.map_or(Ok(Position::default()), codec::decode)?.place;
        let cursor = (Cursor::new(&listed.path, &self.format, self.max_line, place), 0);
        let modified = listed.path.metadata().and_then(|metadata| metadata.modified()).ok();
        Ok(Box::new(FileFeed {
            pool: self.pool(threads, &opening)?,
            position: Position { place, size: listed.size, modified },
            reading: Arc::new(Reading {
                listed,
                chunk_size,
                batch_size: opening.settings.max_batch::<F::Record>(),
                stays_open: files.len() <= MOST_OPEN_FILES,
                cursor: Mutex::new(cursor),
                done: Mutex::default(),
                waker: opening.waker,
            }),
            read_ahead: (3 * threads / files.len()).max(1) as u64,
            requested: 0,
            taken: 0,
            serving: None,
            home: None,
        }))
    }
}

/// A chunk and the thread that decoded it, or `None` past the end of the file.
type Decoded<F> = Result<Option<(Serving<F>, Home)>>;

/// One pass through one file, shared between its feed and the pool.
struct Reading<F: Format> {
    listed: Arc<Listed>,
    chunk_size: usize,
    batch_size: usize,
    stays_open: bool,
    /// With the number of chunks that have been asked of it.
    cursor: Mutex<(Cursor<F>, u64)>,
    /// By the chunk's number.
    done: Mutex<BTreeMap<u64, Decoded<F>>>,
    waker: Waker,
}

impl<F: Format> Reading<F> {
    fn read_chunk(&self, home: &Home, spent: &Receiver<Box<dyn Send>>) {
        let mut guard = lock(&self.cursor);
        let (cursor, chunks) = &mut *guard;
        let (chunk, number) = (contain(|| cursor.next_chunk(self.chunk_size, false)), *chunks);
        *chunks += 1;
        if !self.stays_open {
            cursor.close();
        }
        drop(guard);
        let decoded = contain(|| {
            spent.try_iter().for_each(drop);
            Ok(chunk?.map(|chunk| (Serving::decode(chunk, self.batch_size), Arc::clone(home))))
        });
        lock(&self.done).insert(number, decoded);
        self.waker.wake_by_ref();
    }
}

struct FileFeed<F: Format> {
    pool: Arc<Sender<Arc<Reading<F>>>>,
    reading: Arc<Reading<F>>,
    read_ahead: u64,
    requested: u64,
    taken: u64,
    serving: Option<Serving<F>>,
    home: Option<Home>,
    /// Its place counts while there is no chunk.
    position: Position,
}

impl<F: Format> Feed<F::Record> for FileFeed<F> {
    fn poll(&mut self, limit: usize) -> Result<Polled<F::Record>> {
        loop {
            if let Some(polled) = self.serving.as_mut().and_then(|serving| serving.take(limit)) {
                return Ok(polled);
            }
            if let Some(served) = self.serving.take() {
                self.position.place = served.place();
                self.reading.listed.read.store(served.place().offset, Ordering::Relaxed);
            }
            let next = lock(&self.reading.done).remove(&self.taken).transpose()?;
            self.taken += u64::from(next.is_some());
            if matches!(next, Some(None)) {
                return Ok(Polled::Ended);
            }
            while self.requested < self.taken + self.read_ahead {
                self.requested += 1;
                let _threads_outlive_the_queue = self.pool.send(Arc::clone(&self.reading));
            }
            let Some((serving, home)) = next.flatten() else { return Ok(Polled::Fetching) };
            (self.serving, self.home) = (Some(serving), Some(home));
        }
    }

    fn home(&self) -> Option<Home> {
        self.home.clone()
    }

    fn position(&mut self, _: u64) -> Result<Vec<u8>> {
        let place = self.serving.as_ref().map_or(self.position.place, Serving::place);
        codec::encode(&Position { place, ..self.position })
    }
}
