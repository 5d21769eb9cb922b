//! An output file whose every write says where it belongs, so that repeating one changes nothing.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::state::sync_folder_of;

/// How many bytes before a place are compared, to tell the job's own file from another.
pub const TAIL: usize = 1024;

/// A place in the output, and the checksum of the bytes just before it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    pub length: u64,
    pub tail: u32,
}

pub struct OutputFile {
    file: File,
    path: PathBuf,
    /// Whether its folder has been synced since it was opened.
    is_synced: bool,
}

impl OutputFile {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file =
            opened.map_err(|cause| Error::io(format_args!("cannot write {}", path.display()), cause))?;
        Ok(Self { file, path: path.to_owned(), is_synced: false })
    }

    pub fn len(&self) -> Result<u64> {
        self.file.metadata().map(|metadata| metadata.len()).map_err(|cause| self.fail(cause))
    }

    /// Whether the file holds nothing but a beginning of `bytes`.
    pub fn is_start_of(&mut self, bytes: impl Read, length: u64) -> Result<bool> {
        let (found, mut expected) = (self.read(0, TAIL)?, Vec::new());
        bytes.take(found.len() as u64).read_to_end(&mut expected).map_err(|cause| self.fail(cause))?;
        Ok(self.len()? <= length && found == expected)
    }

    /// Goes to a place, and returns the bytes before it. Refuses a file that does not have them.
    pub fn resume_at(&mut self, extent: Extent) -> Result<Vec<u8>> {
        let wanted = extent.length.min(TAIL as u64);
        let tail = self.read(extent.length - wanted, wanted as usize)?;
        if tail.len() as u64 == wanted && crc32fast::hash(&tail) == extent.tail {
            return Ok(tail);
        }
        Err(self.has_changed(extent.length))
    }

    pub fn has_changed(&self, length: u64) -> Error {
        Error::snapshot(format_args!(
            "{} is not the output of {length} bytes that the job has written so far; put that back, or use a new state directory",
            self.path.display(),
        ))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|cause| self.fail(cause))
    }

    /// Drops whatever follows the current place.
    pub fn truncate(&mut self) -> Result<()> {
        let place = self.file.stream_position().map_err(|cause| self.fail(cause))?;
        if self.len()? > place { self.file.set_len(place).map_err(|cause| self.fail(cause)) } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_synced, true) {
            sync_folder_of(&self.path).map_err(|cause| self.fail(cause))?;
        }
        self.file.sync_data().map_err(|cause| self.fail(cause))
    }

    pub fn already_exists(&self) -> Error {
        Error::invalid(format_args!(
            "{} already exists; remove it, or allow it to be overwritten with `Destination::overwrite`",
            self.path.display()
        ))
    }

    fn read(&mut self, from: u64, most: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self
            .file
            .seek(SeekFrom::Start(from))
            .and_then(|_| (&self.file).take(most as u64).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|cause| self.fail(cause))
    }

    fn fail(&self, cause: io::Error) -> Error {
        Error::io(format_args!("cannot write {}", self.path.display()), cause)
    }
}
