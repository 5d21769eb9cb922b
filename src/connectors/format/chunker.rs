//! Cuts a stream of bytes into chunks of whole records, which any thread can decode.

use std::io::{ErrorKind, Read};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Format, Head, Run, Runs};
use crate::error::{Error, Result};
use crate::record::BadRecord;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A place in an input.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    pub offset: u64,
    /// Both cover the bytes before it.
    pub lines: u64,
    pub checksum: u32,
    /// Whether it is inside a line that has been refused for its length.
    is_in_overlong: bool,
}

impl Place {
    fn after(self, bytes: &[u8], newline: u8) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(bytes);
        let lines = self.lines + memchr::memchr_iter(newline, bytes).count() as u64;
        Self { offset: self.offset + bytes.len() as u64, lines, checksum: hasher.finalize(), ..self }
    }
}

/// What all the chunks of an input have in common.
struct Reader<F: Format> {
    format: Arc<F>,
    dialect: F::Dialect,
    origin: Arc<str>,
    max_line: usize,
}

impl<F: Format> Reader<F> {
    fn terminator(&self) -> &[u8] {
        self.format.terminator(&self.dialect)
    }

    fn newline(&self) -> u8 {
        if let [byte] = self.terminator() { *byte } else { b'\n' }
    }
}

pub struct Chunk<F: Format> {
    reader: Arc<Reader<F>>,
    bytes: Vec<u8>,
    start: Place,
    pub end: Place,
}

impl<F: Format> Chunk<F> {
    pub fn decode(&self, batch_size: usize) -> Vec<Run<F::Record>> {
        let (Reader { format, dialect, origin, max_line }, bytes) = (&*self.reader, &self.bytes[..]);
        let (newline, counted, (open, done)) =
            (self.reader.newline(), (0, self.start.lines), Default::default());
        let mut runs = Runs { bytes, origin, max_line: *max_line, batch_size, newline, counted, open, done };
        runs.reserve((bytes.len() / 32).next_power_of_two());
        if self.end.is_in_overlong {
            runs.refuse_overlong(0..bytes.len(), bytes.len());
        } else {
            format.decode(dialect, bytes, &mut runs);
        }
        runs.finish()
    }

    pub fn end(&self) -> Place {
        self.place_after(self.bytes.len())
    }

    pub fn place_after(&self, length: usize) -> Place {
        if length >= self.bytes.len() {
            self.end
        } else {
            self.start.after(&self.bytes[..length], self.reader.newline())
        }
    }
}

pub struct Chunker<F: Format> {
    format: Arc<F>,
    origin: Arc<str>,
    max_line: usize,
    /// Known once the header has been read.
    reader: Option<Arc<Reader<F>>>,
    buffer: Vec<u8>,
    /// Where the buffer starts.
    at: Place,
    has_ended: bool,
}

impl<F: Format> Chunker<F> {
    pub fn new(format: Arc<F>, origin: Arc<str>, max_line: usize) -> Self {
        Self {
            format,
            origin,
            max_line,
            reader: None,
            buffer: Vec::new(),
            at: Place::default(),
            has_ended: false,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.reader.is_some()
    }

    pub fn has_had_input(&self) -> bool {
        self.at.offset > 0 || !self.buffer.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn expect_more(&mut self) {
        self.has_ended = false;
    }

    /// The next bytes will come from `place`.
    pub fn skip_to(&mut self, place: Place) {
        (self.buffer, self.at, self.has_ended) = (Vec::new(), place, false);
    }

    /// Reads once, and returns how many bytes that gave.
    pub fn fill(&mut self, input: &mut impl Read, most: usize) -> Result<usize> {
        let known = self.buffer.len();
        self.buffer.resize(known + most, 0);
        let read = loop {
            match input.read(&mut self.buffer[known..]) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                read => break read,
            }
        };
        self.buffer.truncate(known + *read.as_ref().unwrap_or(&0));
        self.has_ended = matches!(read, Ok(0));
        read.map_err(|cause| Error::io(format_args!("cannot read {}", self.origin), cause))
    }

    /// The whole records that have been read and not yet cut off.
    pub fn cut(&mut self) -> Result<Option<Chunk<F>>> {
        let Some(reader) = self.reader.clone().map_or_else(|| self.begin(), |known| Ok(Some(known)))? else {
            return Ok(None);
        };
        let terminator = reader.terminator();
        // The buffer may end in the first part of a terminator.
        let certain = |buffer: &[u8]| buffer.len().saturating_sub(terminator.len() - 1);
        if self.at.is_in_overlong {
            let end = memchr::memmem::find(&self.buffer, terminator).map(|at| at + terminator.len());
            self.take(end.unwrap_or(certain(&self.buffer)), &reader);
            self.at.is_in_overlong = end.is_none();
            if end.is_none() {
                return Ok(None);
            }
        }
        let whole =
            if self.has_ended { self.buffer.len() } else { self.format.whole(&reader.dialect, &self.buffer) };
        let is_overlong = whole == 0 && certain(&self.buffer) > self.max_line;
        if whole == 0 && !is_overlong {
            return Ok(None);
        }
        let start = self.at;
        let bytes = self.take(if is_overlong { certain(&self.buffer) } else { whole }, &reader);
        self.at.is_in_overlong = is_overlong;
        Ok(Some(Chunk { reader, bytes, start, end: self.at }))
    }

    /// What has been read of a record that has not ended.
    pub fn take_fragment(&mut self) -> Option<BadRecord> {
        let bytes = Some(std::mem::take(&mut self.buffer)).filter(|bytes| !bytes.is_empty())?;
        let (origin, cause) = (self.origin.to_string(), "the connection closed in the middle of it".into());
        Some(BadRecord { origin, line: self.at.lines + 1, column: None, cause, bytes })
    }

    fn begin(&mut self) -> Result<Option<Arc<Reader<F>>>> {
        if BYTE_ORDER_MARK.starts_with(&self.buffer) && !self.has_ended {
            return Ok(None);
        }
        let bytes = self.buffer.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.buffer);
        let head = Head {
            bytes,
            is_all: self.has_ended || bytes.len() > self.max_line.max(64 << 10),
            origin: &self.origin,
        };
        let Some((dialect, header)) = self.format.begin(&head)? else { return Ok(None) };
        let (format, origin) = (Arc::clone(&self.format), Arc::clone(&self.origin));
        let reader = Arc::new(Reader { format, dialect, origin, max_line: self.max_line });
        self.take(self.buffer.len() - bytes.len() + header, &reader);
        self.reader = Some(reader);
        Ok(self.reader.clone())
    }

    fn take(&mut self, length: usize, reader: &Reader<F>) -> Vec<u8> {
        let rest = self.buffer.split_off(length);
        self.at = self.at.after(&self.buffer, reader.newline());
        std::mem::replace(&mut self.buffer, rest)
    }
}
