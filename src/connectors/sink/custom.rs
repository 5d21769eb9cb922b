//! The trait for users' own sinks, and the holding of their records until a checkpoint.

use std::sync::Arc;

use crate::error::{BoxError, Error, Result};
use crate::record::{Data, Items};
use crate::runtime::sink::{Opening, Writer};
use crate::runtime::view::gauges::Gauges;
use crate::state::codec::{self, Reader};
use crate::state::{Blob, Spool};

/// A sink of your own. It runs on a thread of its own, so it may block.
///
/// In a job with checkpoints it gets each record once its checkpoint is stored, so a restart repeats
/// none. If the sink itself fails, or the process is killed while it writes, it gets that checkpoint's
/// records again; a [`TransactionalSink`](crate::TransactionalSink) closes that gap.
pub trait Sink<T>: Send + 'static {
    /// Called before the first write, and again after each restart.
    fn open(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Takes a record.
    fn write(&mut self, record: T) -> Result<(), BoxError>;

    /// Makes what has been written last. Once this returns, those records never come again.
    fn flush(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Called once for each `open` that succeeded.
    fn close(&mut self) -> Result<(), BoxError> {
        Ok(())
    }
}

pub struct Calling<F>(pub F);

impl<T, F: FnMut(T) + Send + 'static> Sink<T> for Calling<F> {
    fn write(&mut self, record: T) -> Result<(), BoxError> {
        (self.0)(record);
        Ok(())
    }
}

/// Holds encoded records until their checkpoint is stored.
pub struct Holding<S> {
    sink: S,
    is_open: bool,
    /// `None` if records go straight to the sink.
    spool: Option<Spool>,
    /// Whether a record that has been written needs no flush.
    is_unbuffered: bool,
    /// How many records of the output being committed need not be written again.
    done: usize,
    gauges: Arc<Gauges>,
}

impl<S> Holding<S> {
    pub fn new(sink: S, is_unbuffered: bool) -> Self {
        Self { sink, is_open: false, spool: None, is_unbuffered, done: 0, gauges: Arc::default() }
    }

    #[inline]
    fn pass_on<T>(&mut self, record: T) -> Result<()>
    where
        S: Sink<T>,
    {
        self.gauges.emitted.add(1);
        self.sink.write(record).map_err(Error::connector)
    }
}

impl<T: Data, S: Sink<T>> Writer<T> for Holding<S> {
    fn open(&mut self, opening: &Opening<'_>) -> Result<()> {
        self.spool = opening.hold_in.map(|folder| Spool::new(folder.to_owned()));
        self.gauges = Arc::clone(opening.gauges);
        self.sink.open().map_err(Error::connector)?;
        self.is_open = true;
        Ok(())
    }

    fn write(&mut self, records: Items<T>) -> Result<()> {
        let Some(spool) = &mut self.spool else {
            return records.into_iter().try_for_each(|record| self.pass_on(record));
        };
        let mut frame = Vec::new();
        records.iter().try_for_each(|record| codec::append(&mut frame, record))?;
        // Output that could not be read back would be stuck in its checkpoint for good.
        codec::check_readable::<T>(&frame)?;
        spool.write_frame(&frame)
    }

    fn flush(&mut self) -> Result<()> {
        if self.spool.is_some() { Ok(()) } else { self.sink.flush().map_err(Error::connector) }
    }

    fn prepare(&mut self) -> Result<(Vec<u8>, Option<Blob>)> {
        Writer::<T>::flush(self)?;
        Ok((Vec::new(), self.spool.as_mut().map_or(Ok(None), Spool::take)?))
    }

    fn commit(&mut self, output: &Blob) -> Result<()> {
        let mut number = 0;
        output.for_each_frame(|frame| {
            let mut records = Reader::new(frame);
            while !records.is_empty() {
                let record = records.next_value()?;
                number += 1;
                if number > self.done {
                    self.pass_on(record)?;
                    self.done += usize::from(self.is_unbuffered);
                }
            }
            Ok(())
        })?;
        self.done = 0;
        self.sink.flush().map_err(Error::connector)
    }

    fn close(&mut self, _: bool) -> Result<()> {
        if std::mem::take(&mut self.is_open) { self.sink.close().map_err(Error::connector) } else { Ok(()) }
    }
}
