//! The `CURRENT` file of a state directory: its lock, its format version and its latest checkpoint.
//!
//! sled reads a truncated file as an older or an empty database, without a word. So a checkpoint
//! counts only once this file names it, and a database that lacks it is known to be damaged.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::FORMAT_VERSION;
use crate::error::{Error, Result};

pub const FILE_NAME: &str = "CURRENT";

pub struct Pointer {
    file: File,
    path: PathBuf,
}

impl Pointer {
    pub fn lock(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let fail = |cause| Error::io(format_args!("cannot use the state directory {}", dir.display()), cause);
        std::fs::create_dir_all(dir).map_err(fail)?;
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path).map_err(fail)?;
        match patiently(|| file.try_lock(), |error| matches!(error, TryLockError::WouldBlock)) {
            Ok(()) => Ok(Self { file, path }),
            Err(TryLockError::Error(cause)) => Err(fail(cause)),
            Err(TryLockError::WouldBlock) => Err(Error::snapshot(format_args!(
                "the state directory {} is in use by another job; stop that job, or use another directory",
                dir.display()
            ))),
        }
    }

    /// The latest checkpoint, which is 0 before the first. `None` if the file has no valid content.
    pub fn read(&mut self) -> Result<Option<u64>> {
        let mut bytes = Vec::new();
        self.file
            .rewind()
            .and_then(|()| (&self.file).take(200).read_to_end(&mut bytes))
            .map_err(|e| self.fail(e))?;
        let text = String::from_utf8_lossy(&bytes);
        let ["greenwave", "format", version, "checkpoint", checkpoint, ..] =
            text.split(' ').collect::<Vec<_>>()[..]
        else {
            return Ok(None);
        };
        let (Ok(version), Ok(checkpoint)) = (version.parse(), checkpoint.parse()) else { return Ok(None) };
        if text != line(version, checkpoint) {
            return Ok(None);
        }
        super::check_version(version).map_err(|error| error.context(self.path.display()))?;
        Ok(Some(checkpoint))
    }

    /// Whether it holds anything but what a first write that was cut short may leave.
    pub fn is_foreign(&mut self) -> Result<bool> {
        let mut start = Vec::new();
        self.file
            .rewind()
            .and_then(|()| (&self.file).take(9).read_to_end(&mut start))
            .map_err(|e| self.fail(e))?;
        Ok(!b"greenwave".starts_with(&start) && start.iter().any(|&byte| byte != 0))
    }

    /// The line has a fixed length and fits a disk sector, so it is replaced whole and needs no new space.
    pub fn write(&mut self, checkpoint: u64, sync: bool) -> Result<()> {
        let written = self
            .file
            .rewind()
            .and_then(|()| self.file.write_all(line(FORMAT_VERSION, checkpoint).as_bytes()));
        written
            .and_then(|()| if sync { self.file.sync_data() } else { Ok(()) })
            .map_err(|cause| self.fail(cause))
    }

    fn fail(&self, cause: io::Error) -> Error {
        Error::io(self.path.display(), cause)
    }
}

fn line(version: u32, checkpoint: u64) -> String {
    let text = format!("greenwave format {version} checkpoint {checkpoint:020}");
    format!("{text} crc {:08x}\n", crc32fast::hash(text.as_bytes()))
}

/// A lock can outlive its owner for a moment: in a child that is being spawned, or in sled's threads.
pub fn patiently<T, E>(
    mut attempt: impl FnMut() -> Result<T, E>,
    is_locked: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(error) if is_locked(&error) && started.elapsed() < Duration::from_millis(500) => {
                std::thread::sleep(Duration::from_millis(1));
            }
            outcome => return outcome,
        }
    }
}
