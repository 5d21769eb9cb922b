//! CSV as people and spreadsheets save it.

mod cell;
mod header;
mod row;
mod split;

use std::marker::PhantomData;
use std::path::PathBuf;

use serde::de::DeserializeOwned;

use self::header::{Dialect, Options};
use self::split::Syntax;
use super::{Format, Head, Runs, as_text, whole_lines};
use crate::connectors::source::input::Input;
use crate::connectors::source::{IntoSource, Plugged};
use crate::error::Result;
use crate::time::TimeFormat;

/// A source of CSV rows, read into a type that derives `Deserialize`.
///
/// Columns are matched to fields by name, ignoring case, spaces and punctuation. They may come in any
/// order, and extra ones are ignored. The separator may be a comma, a semicolon, a tab or a bar. A
/// byte order mark, any line ending, blank rows, title rows above the header and spaces around
/// unquoted cells make no difference. A tuple is read by position, from a file with no header.
///
/// ```
/// use greenwave::prelude::*;
///
/// #[derive(Clone, Debug, PartialEq, Deserialize)]
/// struct Passage { sensor: String, cars: u32 }
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("export.csv");
/// std::fs::write(&path, "Monday's counts\r\nCars;Note;Sensor\r\n3;wet;north\r\n")?;
/// let job = Job::new("read");
/// let rows = job.source(Csv::<Passage>::file(&path)).collect();
/// job.run()?;
/// assert_eq!(rows.take(), [Passage { sensor: "north".into(), cars: 3 }]);
/// # Ok::<(), BoxError>(())
/// ```
pub struct Csv<T> {
    input: Input,
    rows: Rows<T>,
}

struct Rows<T> {
    options: Options,
    record: PhantomData<fn() -> T>,
}

impl<T> Csv<T> {
    /// The rows of any [`Input`]. On a socket, a quoted cell cannot span lines.
    pub fn new(input: Input) -> Self {
        let options = Options { is_live: input.is_socket(), ..Options::default() };
        Self { input, rows: Rows { options, record: PhantomData } }
    }

    /// The rows of a file or folder.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Input::file(path))
    }

    /// Names the columns of input that does not start with a header.
    ///
    /// Call it again to allow rows with another number of columns too.
    pub fn or_columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.rows.options.headerless.push(names.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the separator, where it is none of the usual four or must not be guessed.
    pub fn separator(mut self, separator: u8) -> Self {
        self.rows.options.separator = Some(separator);
        self
    }

    /// Sets the time zone and date order of [`Timestamp`](crate::Timestamp) fields.
    pub fn time_format(mut self, format: TimeFormat) -> Self {
        self.rows.options.time_format = format;
        self
    }
}

impl<T: DeserializeOwned + Clone + Send + 'static> IntoSource for Csv<T> {
    type Record = T;

    fn into_source(self) -> Plugged<T> {
        self.input.read_as(self.rows)
    }
}

impl<T: DeserializeOwned + Send + 'static> Format for Rows<T> {
    type Record = T;
    type Dialect = Dialect;

    fn describe(&self) -> String {
        // The date order may be added after an ambiguous date has stopped the job, so it is left out.
        format!("CSV with times in {}", self.options.time_format.zone)
    }

    fn begin(&self, head: &Head<'_>) -> Result<Option<(Dialect, usize)>> {
        header::find::<T>(head, &self.options)
    }

    fn terminator<'a>(&'a self, dialect: &'a Dialect) -> &'a [u8] {
        std::slice::from_ref(&dialect.syntax.newline)
    }

    fn whole(&self, dialect: &Dialect, bytes: &[u8]) -> usize {
        if self.options.is_live || memchr::memchr(b'"', bytes).is_none() {
            return whole_lines(bytes, self.terminator(dialect));
        }
        dialect.syntax.rows(bytes).filter(|row| row.end < bytes.len()).last().map_or(0, |row| row.end + 1)
    }

    fn decode(&self, dialect: &Dialect, bytes: &[u8], runs: &mut Runs<'_, T>) {
        match as_text(bytes) {
            Ok(text) if memchr::memchr(b'"', bytes).is_none() => decode_unquoted(dialect, text, runs),
            _ => {
                let mut cells = Vec::new();
                for span in dialect.syntax.rows(bytes) {
                    runs.add(span.clone(), span.end + 1, || {
                        dialect.syntax.cells(as_text(&bytes[span])?, &mut cells)?;
                        row::decode(dialect, &cells)
                    });
                }
            }
        }
    }
}

/// Without quotes, every separator and line break means what it says, so all are found in one sweep.
fn decode_unquoted<T: DeserializeOwned>(dialect: &Dialect, text: &str, runs: &mut Runs<'_, T>) {
    let (Syntax { separator, newline, .. }, bytes) = (dialect.syntax, text.as_bytes());
    let (mut cells, mut cell_start, mut row_start) = (Vec::new(), 0, 0);
    split::for_each_break(bytes, separator, newline, |at| {
        let cell = &text[cell_start..at];
        let is_trim = matches!(cell.as_bytes(), [b'!'..=255] | [b'!'..=255, .., b'!'..=255]);
        cells.push(if is_trim { cell } else { cell.trim_ascii() });
        cell_start = at + 1;
        if bytes.get(at) != Some(&separator) {
            match row::decode_regular(dialect, &cells) {
                Some(record) if runs.allows(at - row_start) => runs.push(record, at + 1),
                _ => runs.add(row_start..at, at + 1, || row::decode_by_name(dialect, &cells)),
            }
            cells.clear();
            row_start = at + 1;
        }
    });
}
