//! Users' own sinks that take part in checkpoints.

use crate::error::{BoxError, Error, Result};
use crate::record::{Data, Items};
use crate::runtime::sink::{Opening, Writer};
use crate::state::{Blob, codec};

/// A sink that commits in two phases, so that each record appears once even across `kill -9`.
///
/// Each attempt calls `open`, then `commit` for the transactions in the snapshot, then `abort`, and
/// only then writes. The [fault tolerance page](crate::manual::fault_tolerance) has an example.
pub trait TransactionalSink<T>: Send + 'static {
    /// What it takes to commit a prepared transaction, in this process or a later one.
    type Transaction: Data;

    /// Called first, and again after each restart.
    fn open(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Adds a record to the current transaction, where readers cannot see it.
    fn write(&mut self, record: T) -> Result<(), BoxError>;

    /// Makes the current transaction durable, and begins the next. It is not called for an empty one.
    fn prepare(&mut self) -> Result<Self::Transaction, BoxError>;

    /// Makes a transaction visible. After a crash it may come again, and must then change nothing.
    fn commit(&mut self, transaction: Self::Transaction) -> Result<(), BoxError>;

    /// Discards whatever is written or prepared and not committed, also by earlier processes.
    fn abort(&mut self) -> Result<(), BoxError>;

    /// Called once for each `open` that succeeded. Prepared transactions must survive it.
    fn close(&mut self) -> Result<(), BoxError> {
        Ok(())
    }
}

pub struct TwoPhase<S> {
    sink: S,
    is_open: bool,
    has_written: bool,
}

impl<S> TwoPhase<S> {
    pub fn new(sink: S) -> Self {
        Self { sink, is_open: false, has_written: false }
    }
}

impl<T, S: TransactionalSink<T>> Writer<T> for TwoPhase<S> {
    fn open(&mut self, _: &Opening<'_>) -> Result<()> {
        self.sink.open().map_err(Error::connector)?;
        (self.is_open, self.has_written) = (true, false);
        Ok(())
    }

    fn recovered(&mut self) -> Result<()> {
        self.sink.abort().map_err(Error::connector)
    }

    fn write(&mut self, records: Items<T>) -> Result<()> {
        self.has_written = true;
        records.into_iter().try_for_each(|record| self.sink.write(record)).map_err(Error::connector)
    }

    fn prepare(&mut self) -> Result<(Vec<u8>, Option<Blob>)> {
        let transaction =
            std::mem::take(&mut self.has_written).then(|| self.sink.prepare().map_err(Error::connector));
        Ok((Vec::new(), transaction.map(|it| codec::encode(&it?).map(Blob::Memory)).transpose()?))
    }

    fn commit(&mut self, transaction: &Blob) -> Result<()> {
        self.sink.commit(codec::decode(&transaction.bytes()?)?).map_err(Error::connector)
    }

    fn close(&mut self, _: bool) -> Result<()> {
        if std::mem::take(&mut self.is_open) { self.sink.close().map_err(Error::connector) } else { Ok(()) }
    }
}
