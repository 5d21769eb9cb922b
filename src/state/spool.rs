//! Bytes on their way into a snapshot, in memory or, past a budget, in a temporary file.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::error::{Error, Result};

/// How much a [`Spool`] keeps in memory.
const MEMORY_BUDGET: usize = 4 << 20;

#[derive(Debug)]
pub enum Blob {
    Memory(Vec<u8>),
    /// The file has no name, so it vanishes with the process.
    File(Mutex<File>, u64),
}

impl Blob {
    pub fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, length) => *length,
        }
    }

    pub fn reader(&self) -> impl Read {
        BlobReader { blob: self, offset: 0 }
    }

    pub fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        if let Self::Memory(bytes) = self {
            return Ok(Cow::Borrowed(bytes));
        }
        let mut bytes = Vec::new();
        self.reader().read_to_end(&mut bytes).map_err(Self::unreadable)?;
        Ok(Cow::Owned(bytes))
    }

    /// Passes on the bytes in pieces of `size`; the last may be shorter.
    pub fn for_each_piece(&self, size: usize, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if let Self::Memory(bytes) = self {
            return bytes.chunks(size).try_for_each(take);
        }
        let (mut reader, mut piece) = (self.reader(), Vec::with_capacity(size));
        while reader.by_ref().take(size as u64).read_to_end(&mut piece).map_err(Self::unreadable)? > 0 {
            take(&piece)?;
            piece.clear();
        }
        Ok(())
    }

    /// Passes on what each call of [`Spool::write_frame`] wrote.
    pub fn for_each_frame(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (mut frames, mut left) = (self.reader(), self.len());
        while left > 0 {
            let (mut length, mut frame) = ([0; 8], Vec::new());
            frames.read_exact(&mut length).map_err(Self::unreadable)?;
            frames
                .by_ref()
                .take(u64::from_be_bytes(length))
                .read_to_end(&mut frame)
                .map_err(Self::unreadable)?;
            left -= 8 + frame.len() as u64;
            take(&frame)?;
        }
        Ok(())
    }

    pub fn unreadable(cause: io::Error) -> Error {
        Error::io("cannot read held output back", cause)
    }
}

struct BlobReader<'a> {
    blob: &'a Blob,
    offset: u64,
}

impl Read for BlobReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = match self.blob {
            Blob::Memory(bytes) => (&bytes[self.offset as usize..]).read(into)?,
            Blob::File(file, _) => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.seek(SeekFrom::Start(self.offset))?;
                file.read(into)?
            }
        };
        self.offset += count as u64;
        Ok(count)
    }
}

/// Gathers the bytes of a [`Blob`].
#[derive(Debug, Default)]
pub struct Spool {
    folder: PathBuf,
    memory: Vec<u8>,
    file: Option<File>,
    spilled: u64,
}

impl Spool {
    /// What passes the budget goes to a file in `folder`.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.memory.is_empty() && self.file.is_none()
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.memory.extend_from_slice(bytes);
        if self.memory.len() >= MEMORY_BUDGET { self.spill() } else { Ok(()) }
    }

    pub fn write_frame(&mut self, bytes: &[u8]) -> Result<()> {
        self.write(&(bytes.len() as u64).to_be_bytes()).and_then(|()| self.write(bytes))
    }

    /// Hands over everything written so far, if there is anything.
    pub fn take(&mut self) -> Result<Option<Blob>> {
        if self.file.is_some() {
            self.spill()?;
        }
        Ok(match self.file.take() {
            Some(file) => Some(Blob::File(Mutex::new(file), std::mem::take(&mut self.spilled))),
            None => (!self.memory.is_empty()).then(|| Blob::Memory(std::mem::take(&mut self.memory))),
        })
    }

    fn spill(&mut self) -> Result<()> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.folder), Ok);
        let file = file.and_then(|mut file| file.write_all(&self.memory).map(|()| file));
        let place = format_args!("cannot spill to {}", self.folder.display());
        self.file = Some(file.map_err(|cause| Error::io(place, cause))?);
        self.spilled += self.memory.len() as u64;
        self.memory.clear();
        Ok(())
    }
}
