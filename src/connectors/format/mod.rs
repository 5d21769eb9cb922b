//! Turns bytes into records, for files, pipes and sockets alike.

mod chunker;
pub mod csv;
pub mod json;
pub mod objects;
mod runs;
pub mod text;

pub use chunker::{Chunk, Chunker, Place};
pub use runs::{Fault, Run, Runs};

use crate::error::Result;

/// The start of an input, without its byte order mark.
pub struct Head<'a> {
    pub bytes: &'a [u8],
    /// Whether the format must decide on this much.
    pub is_all: bool,
    pub origin: &'a str,
}

pub trait Format: Send + Sync + 'static {
    type Record: Send + 'static;
    /// What the start of an input has shown about the rest.
    type Dialect: Send + Sync;

    /// Stored with the position: a snapshot written under another description is refused.
    fn describe(&self) -> String;

    /// The dialect and the length of the header, or `None` if it takes more input to tell.
    fn begin(&self, head: &Head<'_>) -> Result<Option<(Self::Dialect, usize)>>;

    fn terminator<'a>(&'a self, _dialect: &'a Self::Dialect) -> &'a [u8] {
        b"\n"
    }

    /// How many of these bytes are whole records.
    fn whole(&self, dialect: &Self::Dialect, bytes: &[u8]) -> usize {
        whole_lines(bytes, self.terminator(dialect))
    }

    /// Decodes whole records. The last may lack its terminator.
    fn decode(&self, dialect: &Self::Dialect, bytes: &[u8], runs: &mut Runs<'_, Self::Record>);
}

fn whole_lines(bytes: &[u8], terminator: &[u8]) -> usize {
    let last = match terminator {
        [byte] => memchr::memrchr(*byte, bytes),
        _ => memchr::memmem::find_iter(bytes, terminator).last(),
    };
    last.map_or(0, |at| at + terminator.len())
}

/// Decodes each line by itself. `decode` gives `None` for one that holds no record.
#[inline]
fn decode_lines<T>(
    bytes: &[u8],
    terminator: &[u8],
    runs: &mut Runs<'_, T>,
    decode: impl Fn(&str) -> Result<Option<T>, Fault>,
) {
    let mut start = 0;
    for end in memchr::memmem::find_iter(bytes, terminator).chain([bytes.len()]) {
        if start < bytes.len() {
            runs.add(start..end, end + terminator.len(), || decode(as_text(&bytes[start..end])?));
        }
        start = end + terminator.len();
    }
}

fn as_text(bytes: &[u8]) -> Result<&str, Fault> {
    std::str::from_utf8(bytes).map_err(|_| Fault::new("it is not UTF-8 text; save the file as UTF-8"))
}
