//! Exactly-once output to a server, with no two-phase commit.
//!
//! Records wait in the checkpoint. Once that is stored they are written, and the same transaction
//! notes in a ledger on the server how many records this writer has written by then. After a crash,
//! the ledger says which of the checkpoint's records are still due.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::connectors::source::replay::new_run;
use crate::error::{Error, Result};
use crate::record::Items;
use crate::runtime::lock;
use crate::runtime::sink::{Committer, Opening, Writer};
use crate::state::codec::{self, Reader};
use crate::state::{Blob, Spool};

/// With this many records held, a checkpoint is urgent: a stop must wait until they are all written.
const MOST_PER_TRANSACTION: u64 = 1 << 16;

/// A place in the output of one writer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tally {
    pub writer: u64,
    /// How many records came before.
    pub records: u64,
}

impl Tally {
    fn of_new_writer() -> Self {
        Self { writer: new_run(), records: 0 }
    }
}

/// One sink instance's line to its server.
pub trait Server<T>: Send + 'static {
    /// Connects, and fails now for whatever would fail each write.
    fn open(&mut self, keeps_ledger: bool) -> Result<()>;

    /// Refuses here what can never be written, since a checkpoint would hold on to it.
    fn encode(&mut self, records: &[T], bytes: &mut Vec<u8>) -> Result<()>;

    /// Begins a transaction. For a writer, returns its count in the ledger, if the server has a ledger.
    fn begin(&mut self, writer: Option<u64>) -> Result<Option<u64>>;

    /// Writes encoded records, the first of which is at `place`, but for the first `skipped`.
    fn write(&mut self, bytes: &[u8], place: Tally, skipped: usize) -> Result<()>;

    /// Makes the records last, and the ledger with them.
    fn commit(&mut self) -> Result<()>;

    /// Gives up whatever is not committed.
    fn close(&mut self);
}

/// Where [`Stream::write_to`](crate::Stream::write_to) can write: a table, Redis keys or a Kafka topic.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot take records of the type `{T}`",
    note = "records must be `Serialize`, and Redis takes tuples such as `(key, value)`"
)]
pub trait ServerSink<T>: Send + Sync + 'static {
    #[doc(hidden)]
    type Server: Server<T>;

    /// What gives the records that a checkpoint holds their meaning, or why the sink is not valid.
    #[doc(hidden)]
    fn shape(&self) -> Result<String>;

    #[doc(hidden)]
    fn server(&self) -> Self::Server;
}

/// It has two lines to the server, so that one can encode records while the other commits.
pub struct Ledgered<S> {
    encoder: S,
    server: Arc<Mutex<S>>,
    /// `None` if records go straight to the server.
    spool: Option<Spool>,
    next: Tally,
    /// The records in the spool or, without one, in the open transaction.
    unfinished: u64,
}

impl<S> Ledgered<S> {
    pub fn new(line: impl Fn() -> S) -> Self {
        let (encoder, server) = (line(), Arc::new(Mutex::new(line())));
        Self { encoder, server, spool: None, next: Tally::of_new_writer(), unfinished: 0 }
    }
}

impl<T, S: Server<T>> Writer<T> for Ledgered<S> {
    fn open(&mut self, opening: &Opening<'_>) -> Result<()> {
        self.spool = opening.hold_in.map(|folder| Spool::new(folder.to_owned()));
        // Several jobs may start from one savepoint, and each needs its own line in the ledger.
        let stored = opening.header.filter(|header| !header.is_empty() && !opening.from_savepoint);
        (self.next, self.unfinished) = (stored.map_or_else(|| Ok(Tally::of_new_writer()), codec::decode)?, 0);
        self.encoder.open(false)?;
        lock(&self.server).open(self.spool.is_some())
    }

    fn recovered(&mut self) -> Result<()> {
        let (mut server, mut written) = (lock(&self.server), None);
        if self.next.records > 0 {
            written = server.begin(Some(self.next.writer))?;
            server.commit()?;
        }
        match written {
            Some(written) if written < self.next.records => return Err(lost(self.next.records - written)),
            Some(written) if written == self.next.records => {}
            // The job may have gone back, and numbers that have been used must not stand for new records.
            _ => self.next = Tally::of_new_writer(),
        }
        Ok(())
    }

    fn write(&mut self, records: Items<T>) -> Result<()> {
        let (mut frame, place, count) = (Vec::new(), self.next, records.len() as u64);
        codec::append(&mut frame, &(place, count))?;
        let start = frame.len();
        self.encoder.encode(&records, &mut frame)?;
        let is_first = self.unfinished == 0;
        (self.next.records, self.unfinished) = (place.records + count, self.unfinished + count);
        if let Some(spool) = &mut self.spool {
            return spool.write_frame(&frame);
        }
        if is_first {
            lock(&self.server).begin(None)?;
        }
        lock(&self.server).write(&frame[start..], place, 0)?;
        if self.unfinished >= MOST_PER_TRANSACTION { self.flush() } else { Ok(()) }
    }

    fn is_overflowing(&self) -> bool {
        self.unfinished >= MOST_PER_TRANSACTION
    }

    fn flush(&mut self) -> Result<()> {
        let is_open = self.spool.is_none() && std::mem::take(&mut self.unfinished) > 0;
        if is_open { lock(&self.server).commit() } else { Ok(()) }
    }

    fn prepare(&mut self) -> Result<(Vec<u8>, Option<Blob>)> {
        self.flush()?;
        self.unfinished = 0;
        let Some(spool) = &mut self.spool else { return Ok((Vec::new(), None)) };
        Ok((codec::encode(&self.next)?, spool.take()?))
    }

    /// This is for a restored checkpoint. The others go to the committer.
    fn commit(&mut self, output: &Blob) -> Result<()> {
        commit(&mut *lock(&self.server), output, true)
    }

    fn committer(&self) -> Option<Committer> {
        let server = Arc::clone(&self.server);
        Some(Box::new(move |output| commit(&mut *lock(&server), output, false)))
    }

    fn close(&mut self, _: bool) -> Result<()> {
        self.encoder.close();
        lock(&self.server).close();
        Ok(())
    }
}

fn commit<T>(server: &mut impl Server<T>, output: &Blob, may_be_written: bool) -> Result<()> {
    let mut written = None;
    output.for_each_frame(|frame| {
        let mut frame = Reader::new(frame);
        let (place, count): (Tally, u64) = frame.next_value()?;
        let written = match written {
            Some(written) => written,
            None => *written.insert(match server.begin(Some(place.writer))? {
                Some(written) if written < place.records => return Err(lost(place.records - written)),
                Some(written) if written > place.records && !may_be_written => return Err(overtaken()),
                written => written.unwrap_or(0),
            }),
        };
        server.write(frame.rest(), place, written.saturating_sub(place.records).min(count) as usize)
    })?;
    server.commit()
}

fn lost(records: u64) -> Error {
    Error::permanent(format!(
        "the server lacks {records} record(s) that it had confirmed, so it has lost data or is another server; \
         restore it, start from a savepoint, or accept the gap by giving up this sink's state with \
         `Job::discard_state_of`"
    ))
}

pub fn overtaken() -> Error {
    Error::permanent(
        "another process is writing the same output, from a copy of this state directory; stop one",
    )
}
