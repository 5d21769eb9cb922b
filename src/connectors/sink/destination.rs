//! Writes lines of text to a file or to standard output.
//!
//! A snapshot holds the length of the output and the bytes still to be written, with the place where
//! they belong. A restore checks the file, writes those bytes, and cuts off anything after them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::encode::Encoder;
use super::file::{Extent, OutputFile, TAIL};
use crate::error::{Error, ErrorKind, Result};
use crate::record::Items;
use crate::runtime::sink::{Opening, Writer};
use crate::state::{Blob, Spool, codec};

/// The size of the [`Extent`] at the start of held output.
const PREFIX: usize = 12;

/// Where a text, CSV or JSON Lines sink writes. A path converts to one.
#[derive(Clone, Debug)]
pub struct Destination {
    /// `None` for standard output.
    path: Option<PathBuf>,
    may_overwrite: bool,
}

impl Destination {
    /// A file. One that already has content is refused, unless the job's own snapshot accounts for it.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { path: Some(path.into()), may_overwrite: false }
    }

    /// Standard output.
    pub fn stdout() -> Self {
        Self { path: None, may_overwrite: false }
    }

    /// Allows a job that starts afresh to replace the file. It stays as it is until there is output.
    pub fn overwrite(self) -> Self {
        Self { may_overwrite: true, ..self }
    }

    /// The path, unless it is that of a pipe or a device, which cannot be rewound.
    pub(crate) fn regular_file(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| path.metadata().map_or(true, |it| it.is_file() || it.is_dir()))
    }
}

impl<P: AsRef<Path>> From<P> for Destination {
    fn from(path: P) -> Self {
        Self::file(path.as_ref())
    }
}

enum Target {
    Closed,
    File(OutputFile),
    Stream(Box<dyn Write + Send>),
}

pub struct TextWriter<E> {
    destination: Destination,
    encoder: E,
    target: Target,
    /// `None` if output is written at once.
    spool: Option<Spool>,
    takes_snapshots: bool,
    /// Of all the output so far, held or not.
    length: u64,
    tail: Vec<u8>,
    /// What the snapshot says the output has come to.
    restored: Extent,
    /// Whether the file is known to hold only this job's output.
    is_ours: bool,
    /// Whether the job was started from a savepoint on a new file, which gets only new output.
    ignores_snapshot: bool,
    /// Whether the job itself may have written past the snapshot.
    may_be_ahead: bool,
}

impl<E> TextWriter<E> {
    pub fn new(destination: Destination, encoder: E) -> Self {
        let (spool, takes_snapshots, length, tail, restored, is_ours, ignores_snapshot) = Default::default();
        let target = Target::Closed;
        Self {
            destination,
            encoder,
            target,
            spool,
            takes_snapshots,
            length,
            tail,
            restored,
            is_ours,
            ignores_snapshot,
            may_be_ahead: false,
        }
    }

    fn extent(&self) -> Extent {
        Extent { length: self.length, tail: crc32fast::hash(&self.tail) }
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let extent = self.extent();
        match &mut self.spool {
            Some(_) if bytes.is_empty() => {}
            Some(spool) if spool.is_empty() => {
                spool
                    .write(&[&extent.length.to_be_bytes()[..], &extent.tail.to_be_bytes(), bytes].concat())?;
            }
            Some(spool) => spool.write(bytes)?,
            None if bytes.is_empty() => {}
            None => self.claim().and_then(|()| self.put(bytes))?,
        }
        self.length += bytes.len() as u64;
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        Ok(())
    }

    /// Empties a file that is being overwritten.
    fn claim(&mut self) -> Result<()> {
        match (&mut self.target, std::mem::replace(&mut self.is_ours, true)) {
            (Target::File(file), false) => file.truncate(),
            _ => Ok(()),
        }
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.target {
            Target::File(file) => file.write(bytes),
            // What a failed write has let through is unknown, so it is not tried again.
            Target::Stream(stream) => (stream.write_all(bytes).and_then(|()| stream.flush()))
                .map_err(|cause| Error::io("cannot write the output", cause).of_kind(ErrorKind::Permanent)),
            Target::Closed => Ok(()),
        }
    }

    fn sync(&mut self) -> Result<()> {
        match &mut self.target {
            Target::File(file) if self.takes_snapshots => file.sync(),
            _ => Ok(()),
        }
    }
}

impl<T, E: Encoder<T>> Writer<T> for TextWriter<E> {
    fn open(&mut self, opening: &Opening<'_>) -> Result<()> {
        self.spool = opening.hold_in.map(|folder| Spool::new(folder.to_owned()));
        self.may_be_ahead = opening.goes_back || self.spool.is_none();
        self.takes_snapshots = opening.takes_snapshots;
        let stored = opening.header.map_or(Ok(Extent::default()), codec::decode)?;
        let is_expected = stored.length > 0 && !opening.from_savepoint;
        if let Some(path) = self.destination.regular_file().filter(|path| is_expected && !path.exists()) {
            return Err(Error::snapshot(format_args!(
                "{} is missing, and should hold the job's output so far; put that back, or use a new state directory",
                path.display()
            )));
        }
        self.target = match (self.destination.regular_file(), &self.destination.path) {
            (Some(path), _) => Target::File(OutputFile::open(path)?),
            (None, Some(path)) => {
                let device = File::options()
                    .write(true)
                    .open(path)
                    .map_err(|cause| Error::io(path.display(), cause))?;
                Target::Stream(Box::new(device))
            }
            (None, None) => Target::Stream(Box::new(io::stdout())),
        };
        let is_new = if let Target::File(file) = &self.target { file.len()? == 0 } else { true };
        self.ignores_snapshot = opening.from_savepoint && (is_new || self.ignores_snapshot);
        self.restored = if self.ignores_snapshot { Extent::default() } else { stored };
        Ok(())
    }

    fn recovered(&mut self) -> Result<()> {
        (self.length, self.tail) = (self.restored.length, Vec::new());
        let Target::File(file) = &mut self.target else { return Ok(()) };
        self.tail = file.resume_at(self.restored)?;
        if self.length > 0 && !self.may_be_ahead && file.len()? > self.length {
            return Err(file.has_changed(self.length));
        }
        self.is_ours |= self.length > 0 || file.len()? == 0;
        match (self.is_ours, self.destination.may_overwrite) {
            (true, _) => file.truncate(),
            (false, true) => Ok(()),
            (false, false) => Err(file.already_exists()),
        }
    }

    fn write(&mut self, records: Items<T>) -> Result<()> {
        let mut bytes = Vec::new();
        if self.length == 0 {
            self.encoder.begin(records.first(), &mut bytes)?;
        }
        self.encoder.encode(&records, &mut bytes)?;
        self.append(&bytes)
    }

    fn prepare(&mut self) -> Result<(Vec<u8>, Option<Blob>)> {
        if self.length == 0 {
            self.write(Items::default())?;
        }
        let held = match &mut self.spool {
            Some(spool) => spool.take()?,
            None => self.sync().map(|()| None)?,
        };
        Ok((codec::encode(&self.extent())?, held))
    }

    fn commit(&mut self, output: &Blob) -> Result<()> {
        let (mut bytes, mut length, mut tail) = (output.reader(), [0; 8], [0; 4]);
        bytes.read_exact(&mut length).and_then(|()| bytes.read_exact(&mut tail)).map_err(Blob::unreadable)?;
        let start = Extent { length: u64::from_be_bytes(length), tail: u32::from_be_bytes(tail) };
        if let Target::File(file) = &mut self.target {
            let is_allowed = start.length > 0 || self.is_ours || self.destination.may_overwrite;
            if !is_allowed && !file.is_start_of(bytes, output.len() - PREFIX as u64)? {
                return Err(file.already_exists());
            }
            file.resume_at(start)?;
        }
        self.is_ours |= start.length > 0;
        self.claim()?;
        let mut skipped = PREFIX;
        output.for_each_piece(1 << 20, |piece| self.put(&piece[std::mem::take(&mut skipped)..]))?;
        self.sync()
    }

    fn close(&mut self, is_complete: bool) -> Result<()> {
        let claimed = if is_complete { self.claim() } else { Ok(()) };
        self.target = Target::Closed;
        claimed
    }
}
