//! Reads one file a chunk at a time, and hands out a chunk's records while keeping their place.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;

use crate::connectors::format::{Chunk, Chunker, Format, Place, Run};
use crate::error::{Error, Result};
use crate::runtime::source::Polled;

pub fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

/// In a `.gz` file, places count the bytes after decompression.
fn open_at(path: &Path, offset: u64) -> io::Result<Box<dyn Read + Send>> {
    let mut file = File::open(path)?;
    if !is_gzip(path) {
        return file.seek(SeekFrom::Start(offset)).map(|_| Box::new(file) as _);
    }
    let mut unpacked = MultiGzDecoder::new(file);
    io::copy(&mut unpacked.by_ref().take(offset), &mut io::sink()).map(|_| Box::new(unpacked) as _)
}

/// Whether a file still begins with the bytes that came before `place`.
pub fn still_begins_with(path: &Path, place: Place) -> io::Result<bool> {
    let (mut reader, mut hasher) =
        (BufReader::with_capacity(128 << 10, open_at(path, 0)?.take(place.offset)), crc32fast::Hasher::new());
    while let piece @ [_, ..] = reader.fill_buf()? {
        let length = piece.len();
        hasher.update(piece);
        reader.consume(length);
    }
    Ok(reader.get_ref().limit() == 0 && hasher.finalize() == place.checksum)
}

pub fn has_changed(path: &Path, place: Place) -> Error {
    Error::snapshot(format_args!(
        "{} has changed since its first {} line(s) were read; put it back as it was, or use a new state directory",
        path.display(),
        place.lines
    ))
}

pub struct Cursor<F: Format> {
    path: PathBuf,
    file: Option<Box<dyn Read + Send>>,
    pub offset: u64,
    chunker: Chunker<F>,
    /// Where to go on, once the header has been read.
    resume_at: Option<Place>,
}

impl<F: Format> Cursor<F> {
    pub fn new(path: &Path, format: &Arc<F>, max_line: usize, start: Place) -> Self {
        let chunker = Chunker::new(Arc::clone(format), path.display().to_string().into(), max_line);
        Self {
            path: path.to_owned(),
            file: None,
            offset: 0,
            chunker,
            resume_at: Some(start).filter(|it| it.offset > 0),
        }
    }

    /// `None` at the end of the file. If the file `may_grow`, a last line without its ending waits for it.
    pub fn next_chunk(&mut self, size: usize, may_grow: bool) -> Result<Option<Chunk<F>>> {
        loop {
            let chunk = self.chunker.cut()?;
            if let Some(place) = self.resume_at.take_if(|_| self.chunker.has_begun()) {
                self.chunker.skip_to(place);
                (self.file, self.offset) = (None, place.offset);
            } else if chunk.is_some() || self.chunker.has_ended() {
                self.file.take_if(|_| chunk.is_none());
                return Ok(chunk);
            }
            let file = self.file.take().map_or_else(|| open_at(&self.path, self.offset), Ok);
            let file =
                file.map_err(|cause| Error::io(format_args!("cannot read {}", self.path.display()), cause))?;
            self.offset += self.chunker.fill(self.file.insert(file), size)? as u64;
            if may_grow && self.chunker.has_ended() {
                self.expect_more();
                return Ok(None);
            }
        }
    }

    /// Lets a file whose end has been met be read further.
    pub fn expect_more(&mut self) {
        self.file = None;
        self.chunker.expect_more();
    }

    /// Frees the descriptor until the next chunk, unless that would mean unpacking the file again.
    pub fn close(&mut self) {
        self.file.take_if(|_| !is_gzip(&self.path));
    }
}

/// A decoded chunk that is being delivered.
pub struct Serving<F: Format> {
    chunk: Chunk<F>,
    runs: VecDeque<Run<F::Record>>,
    /// How many of its bytes are dealt with.
    delivered: usize,
}

impl<F: Format> Serving<F> {
    pub fn decode(chunk: Chunk<F>, batch_size: usize) -> Self {
        Self { runs: chunk.decode(batch_size).into(), chunk, delivered: 0 }
    }

    /// `None` once all is delivered.
    pub fn take(&mut self, limit: usize) -> Option<Polled<F::Record>> {
        let first = self.runs.front_mut()?;
        let run =
            if first.records.len() > limit { first.split_first(limit) } else { self.runs.pop_front()? };
        self.delivered = run.end();
        Some(Polled::Ready(run.records, Vec::from_iter(run.bad)))
    }

    /// The place after what has been delivered.
    pub fn place(&self) -> Place {
        if self.runs.is_empty() { self.chunk.end } else { self.chunk.place_after(self.delivered) }
    }
}
