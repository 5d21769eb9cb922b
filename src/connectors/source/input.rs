//! Where bytes come from, whatever their format.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::file::Files;
use super::follow::Follow;
use super::listing::{Listing, Progress};
use super::tap::Resume;
use super::{Plugged, pipe};
use crate::connectors::format::Format;

/// Where a [`Csv`](crate::Csv), [`JsonLines`](crate::JsonLines) or [`Text`](crate::Text) source reads
/// its UTF-8 text.
#[derive(Clone, Debug)]
pub struct Input {
    pub(super) place: Place,
    pub(super) max_line: usize,
    pub(super) is_bounded: bool,
    pub(super) resume: Option<Resume>,
    pub(super) retries: (u32, Duration),
}

#[derive(Clone, Debug)]
pub(super) enum Place {
    Files(Arc<Listing>),
    Followed(PathBuf),
    NamedPipe(PathBuf),
    Stdin,
    Memory(Arc<[u8]>),
    Socket(String),
}

impl Input {
    /// A file, or every file in and under a folder except those whose names start with `.` or `_`.
    ///
    /// Each file is a partition with its own watermark. One whose name ends in `.gz` is unpacked. A named pipe is read as standard input is.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::files([path])
    }

    /// Several files or folders.
    pub fn files(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        Self::at(match &paths[..] {
            [path] if path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) => {
                Place::NamedPipe(path.clone())
            }
            _ => Place::Files(Arc::new(Listing::new(paths))),
        })
    }

    /// A file that grows, or a folder in which files appear and grow. It never ends.
    ///
    /// It is one partition, and new files are read in the order of their names. A last line without its
    /// ending waits for it; in a folder, for two seconds at most, and it is an error if the line then goes
    /// on. So is a file that shrinks or is replaced. One that is renamed is not read again.
    pub fn follow(path: impl Into<PathBuf>) -> Self {
        Self::at(Place::Followed(path.into()))
    }

    /// Standard input. It may never end, unless it is declared [`bounded`](Self::bounded).
    pub fn stdin() -> Self {
        Self::at(Place::Stdin)
    }

    /// A TCP connection to `host:port`. The input ends when the server closes it.
    pub fn socket(address: impl Into<String>) -> Self {
        Self::at(Place::Socket(address.into())).on_resume(Resume::NewInput)
    }

    /// Text that is already in memory, such as that of `include_str!`.
    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self::at(Place::Memory(text.as_ref().into())).bounded().on_resume(Resume::SameInput)
    }

    fn at(place: Place) -> Self {
        Self { place, max_line: 1 << 20, is_bounded: false, resume: None, retries: (0, Duration::ZERO) }
    }

    /// For a socket: how often in a row to try again when it cannot connect or is closed.
    ///
    /// With retries, a record that a connection leaves without its delimiter is a bad record.
    pub fn retries(self, count: u32, delay: Duration) -> Self {
        Self { retries: (count, delay), ..self }
    }

    /// The longest record, in bytes: 1 MiB by default, 1 GiB at most. A longer one is a bad record,
    /// and is never held whole.
    pub fn max_line(self, bytes: usize) -> Self {
        Self { max_line: bytes.min(1 << 30), ..self }
    }

    /// Promises that a pipe or socket ends, as a file does.
    pub fn bounded(self) -> Self {
        Self { is_bounded: true, ..self }
    }

    /// Says what a pipe is fed when a new process resumes from stored state.
    pub fn on_resume(self, resume: Resume) -> Self {
        Self { resume: Some(resume), ..self }
    }

    /// A gauge of how much of the files the job has read. `None` for a pipe or socket.
    pub fn progress(&self) -> Option<Progress> {
        match &self.place {
            Place::Files(listing) => Some(Progress(Arc::clone(listing))),
            _ => None,
        }
    }

    pub(crate) fn is_socket(&self) -> bool {
        matches!(self.place, Place::Socket(_))
    }

    pub(crate) fn read_as<F: Format<Record: Clone>>(self, format: F) -> Plugged<F::Record> {
        match &self.place {
            Place::Files(listing) => Plugged::new(Files::new(Arc::clone(listing), format, self.max_line)),
            Place::Followed(root) => {
                Plugged::new(Follow { root: root.clone(), format: Arc::new(format), max_line: self.max_line })
            }
            _ => Plugged::new(pipe::tap(self, format)),
        }
    }
}
