//! The log that makes a send durable before a checkpoint does.
//!
//! It is a folder of segments, each named after the number of its first record. A segment is a run of
//! frames: the length and the CRC-32 of a group, a CRC-32 of those two, and the group. A group is a run
//! of encoded values: for each record its time of arrival, its id and itself.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::producers::MessageId;
use crate::error::{Error, Result};
use crate::record::Data;
use crate::state::codec::{self, Reader};
use crate::state::sync_folder_of;
use crate::time::Millis;

pub const LONGEST_RECORD: usize = 64 << 20;
/// A segment this long is closed, so that it can be deleted once a checkpoint covers it.
const SEGMENT: u64 = 4 << 20;
const FRAME_HEADER: usize = 16;

/// Records that go to disk together.
#[derive(Default)]
pub struct Group {
    bytes: Vec<u8>,
    count: u64,
}

impl Group {
    pub fn add(&mut self, arrived: Millis, id: Option<&MessageId>, record: &[u8]) -> Result<()> {
        codec::append(&mut self.bytes, &(arrived, id.map(|id| (&id.producer, id.sequence))))?;
        self.bytes.extend_from_slice(record);
        self.count += 1;
        Ok(())
    }
}

pub struct Log {
    folder: PathBuf,
    /// The number of each segment's first record.
    segments: VecDeque<u64>,
    /// The last segment, and its length.
    file: Option<(File, u64)>,
    pub last: u64,
}

impl Log {
    /// Opens the log, and passes on each record after number `consumed`, with its number.
    ///
    /// `may_be_new` says that the job's state comes from elsewhere, so that it has no log here yet.
    pub fn open<T: Data>(
        folder: PathBuf,
        consumed: u64,
        may_be_new: bool,
        mut replay: impl FnMut(u64, Millis, Option<MessageId>, T),
    ) -> Result<Self> {
        let mut log = Self { folder, segments: VecDeque::new(), file: None, last: consumed };
        let entries = if log.folder.exists() {
            fs::read_dir(&log.folder).and_then(Iterator::collect)
        } else {
            Ok(Vec::new())
        };
        let names = entries
            .map_err(|cause| log.fail(cause))?
            .into_iter()
            .map(|entry: fs::DirEntry| entry.file_name());
        log.segments = names.filter_map(|name| name.to_str()?.strip_suffix(".log")?.parse().ok()).collect();
        log.segments.make_contiguous().sort_unstable();
        match log.segments.front() {
            None if consumed == 0 => return Ok(log),
            None if may_be_new => {
                // The next run must find the count here.
                log.file = Some((log.new_segment().map_err(|cause| log.fail(cause))?, 0));
                return Ok(log);
            }
            Some(&first) if (1..=consumed + 1).contains(&first) => log.last = first - 1,
            _ => return Err(log.damaged("it lacks the records that follow the checkpoint")),
        }
        for first in log.segments.clone() {
            let bytes = fs::read(log.path(first)).map_err(|cause| log.fail(cause))?;
            let (groups, length) = frames(&bytes)
                .filter(|_| first == log.last + 1)
                .ok_or_else(|| log.damaged("a segment is corrupt or missing"))?;
            for mut reader in groups.into_iter().map(Reader::new) {
                while !reader.is_empty() {
                    let (arrived, id): (Millis, Option<(String, u64)>) = reader.next_value()?;
                    log.last += 1;
                    if log.last <= consumed {
                        reader.next_value::<serde::de::IgnoredAny>()?;
                    } else {
                        replay(
                            log.last,
                            arrived,
                            id.map(|(producer, sequence)| MessageId { producer, sequence }),
                            reader.next_whole()?,
                        );
                    }
                }
            }
            let file = File::options().append(true).open(log.path(first));
            // What a killed process wrote may not be on disk yet, and is about to be acknowledged as a duplicate.
            let file =
                file.and_then(|file| file.set_len(length).and_then(|()| file.sync_data()).map(|()| file));
            log.file = Some((file.map_err(|cause| log.fail(cause))?, length));
        }
        if log.last < consumed { Err(log.damaged("it ends before the checkpoint")) } else { Ok(log) }
    }

    /// Returns once the group is on disk.
    pub fn append(&mut self, group: &Group) -> Result<()> {
        if group.count > 0 {
            self.write(&group.bytes).map_err(|cause| self.fail(cause))?;
            self.last += group.count;
        }
        Ok(())
    }

    fn new_segment(&mut self) -> io::Result<File> {
        let path = self.path(self.last + 1);
        fs::create_dir_all(&self.folder)?;
        let file = File::options().append(true).create_new(true).open(&path)?;
        path.ancestors().take(3).try_for_each(sync_folder_of)?;
        self.segments.push_back(self.last + 1);
        Ok(file)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (mut file, length) = match self.file.take().filter(|(_, length)| *length < SEGMENT) {
            Some(open) => open,
            None => (self.new_segment()?, 0),
        };
        let header =
            [&(bytes.len() as u64).to_be_bytes()[..], &crc32fast::hash(bytes).to_be_bytes()].concat();
        file.write_all(&[&header[..], &crc32fast::hash(&header).to_be_bytes(), bytes].concat())?;
        file.sync_data()?;
        self.file = Some((file, length + (FRAME_HEADER + bytes.len()) as u64));
        Ok(())
    }

    /// Deletes the segments that hold nothing after record `released`. The last stays, to keep the count.
    pub fn trim(&mut self, released: u64) -> Result<()> {
        while self.segments.get(1).is_some_and(|&next| next <= released + 1)
            && let Some(first) = self.segments.pop_front()
        {
            fs::remove_file(self.path(first)).map_err(|cause| self.fail(cause))?;
        }
        Ok(())
    }

    fn path(&self, first: u64) -> PathBuf {
        self.folder.join(format!("{first:020}.log"))
    }

    fn fail(&self, cause: io::Error) -> Error {
        Error::io(format_args!("the log {}", self.folder.display()), cause)
    }

    fn damaged(&self, fault: &str) -> Error {
        Error::snapshot(format_args!(
            "the log {} is damaged: {fault}; put back a copy of the state directory",
            self.folder.display()
        ))
    }
}

/// The groups of a segment and their whole length, or `None` if it is corrupt.
///
/// A crash can leave a last frame that is cut short, or zeros in its place. It was never acknowledged.
fn frames(bytes: &[u8]) -> Option<(Vec<&[u8]>, u64)> {
    let (mut groups, mut rest) = (Vec::new(), bytes);
    while let Some((header, after)) = rest.split_first_chunk::<FRAME_HEADER>()
        && rest.iter().any(|&byte| byte != 0)
    {
        let (length, checksums) = header.split_first_chunk::<8>()?;
        if crc32fast::hash(&header[..12]).to_be_bytes() != checksums[4..] {
            return None;
        }
        let Some((group, after)) = after.split_at_checked(usize::try_from(u64::from_be_bytes(*length)).ok()?)
        else {
            break;
        };
        if crc32fast::hash(group).to_be_bytes() != checksums[..4] {
            return None;
        }
        groups.push(group);
        rest = after;
    }
    Some((groups, (bytes.len() - rest.len()) as u64))
}

/// The folder for an inlet's log. Any name gives a plain folder name of its own.
pub fn folder(state_dir: &Path, inlet: &str) -> PathBuf {
    state_dir.join("inlets").join(crate::config::folder_name("inlet", inlet))
}
