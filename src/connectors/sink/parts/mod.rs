//! Output split into part files, by key and by time.

mod steps;
mod writer;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use sha2::{Digest, Sha256};
pub use writer::PartWriter;

use super::encode::{CsvStyle, Encoder, Lines};
use crate::config::folder_name;
use crate::time::{IntoTimestamp, Millis, Timestamp};

/// A longer folder name is cut short, and told apart from others by a hash of its key.
const LONGEST_NAME: usize = 200;

type KeyOf<T> = dyn Fn(&T) -> String + Send;
type TimeOf<T> = dyn Fn(&T) -> Millis + Send;

/// A folder of part files, for `write_parts`. See the [page on connectors](crate::manual::connectors#part-files).
///
/// A part is hidden until it is complete: when it is rolled, or when the job ends or stops.
pub struct Parts<T> {
    pub(crate) folder: PathBuf,
    encoder: Box<dyn Encoder<T>>,
    extension: &'static str,
    key_of: Option<Box<KeyOf<T>>>,
    time_of: Option<(Box<TimeOf<T>>, Millis)>,
    writes_keys: bool,
    most_bytes: u64,
    pub(crate) most_age: Option<Duration>,
    is_gzip: bool,
}

impl<T: 'static> Parts<T> {
    /// A line per record, in its `Display` form.
    pub fn text(folder: impl Into<PathBuf>) -> Self
    where
        T: Display,
    {
        Self::new(folder.into(), Lines::display(), "txt")
    }

    /// A line of JSON per record.
    pub fn json_lines(folder: impl Into<PathBuf>) -> Self
    where
        T: Serialize,
    {
        Self::new(folder.into(), Lines::json(), "jsonl")
    }

    /// A CSV row per record, and a header in each part.
    pub fn csv(folder: impl Into<PathBuf>, style: CsvStyle) -> Self
    where
        T: Serialize,
    {
        Self::new(folder.into(), style, "csv")
    }

    fn new(folder: PathBuf, encoder: impl Encoder<T>, extension: &'static str) -> Self {
        let (key_of, time_of, writes_keys, most_age, is_gzip) = Default::default();
        Self {
            folder,
            encoder: Box::new(encoder),
            extension,
            key_of,
            time_of,
            writes_keys,
            most_bytes: 128 << 20,
            most_age,
            is_gzip,
        }
    }

    /// Gives each key a folder, such as `key-north`. Any key is safe.
    pub fn by_key<K: Display>(self, key_of: impl Fn(&T) -> K + Send + 'static) -> Self {
        Self { key_of: Some(Box::new(move |record| key_of(record).to_string())), ..self }
    }

    /// Gives each span of time a folder, such as `2024-04-15T12-00-00Z`, inside that of the key.
    pub fn by_time<S: IntoTimestamp>(
        self,
        time_of: impl Fn(&T) -> S + Send + 'static,
        span: Duration,
    ) -> Self {
        let span = Millis::try_from(span.as_millis()).unwrap_or(Millis::MAX).max(1);
        Self {
            time_of: Some((Box::new(move |record| time_of(record).into_timestamp().millis()), span)),
            ..self
        }
    }

    /// Starts each line with its key and a tab, as Hadoop's text output does.
    pub fn with_keys(self) -> Self {
        Self { writes_keys: true, ..self }
    }

    /// Begins a new part once one has this many bytes before compression: 128 MiB by default.
    pub fn roll_at(self, bytes: u64) -> Self {
        Self { most_bytes: bytes, ..self }
    }

    /// Completes a part at the first checkpoint after it has been open this long. This turns checkpoints on.
    pub fn roll_after(self, age: Duration) -> Self {
        Self { most_age: Some(age), ..self }
    }

    /// Compresses each part.
    pub fn gzip(self) -> Self {
        Self { is_gzip: true, ..self }
    }

    pub(crate) fn describe(&self) -> String {
        format!("parts ending in {}", self.suffix())
    }

    fn suffix(&self) -> String {
        format!(".{}{}", self.extension, if self.is_gzip { ".gz" } else { "" })
    }

    /// The folder of a record, relative to the sink's.
    fn bucket(&self, key: Option<&str>, record: &T) -> String {
        let of_key = key.map(|key| match folder_name("key", key) {
            name if name.len() <= LONGEST_NAME => name,
            name => format!(
                "{}~{}",
                &name[..LONGEST_NAME / 2],
                String::from_iter(Sha256::digest(key).iter().map(|byte| format!("{byte:02x}")))
            ),
        });
        let start = self
            .time_of
            .as_ref()
            .map(|(time_of, span)| (time_of(record), *span))
            .map(|(time, span)| time.saturating_sub(time.rem_euclid(span)));
        let of_time = start.map(|start| Timestamp::from_millis(start).to_string().replace(':', "-"));
        Vec::from_iter(of_key.into_iter().chain(of_time)).join("/")
    }
}
