//! Turns records into lines of text.

use std::fmt;
use std::io::Write;

use serde::Serialize;

use crate::error::{Error, Result};

pub trait Encoder<T>: Send + 'static {
    /// Appends what comes before the first record. There may be no record.
    fn begin(&self, _first: Option<&T>, _bytes: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    fn encode(&self, records: &[T], bytes: &mut Vec<u8>) -> Result<()>;
}

fn unwritable(cause: impl fmt::Display) -> Error {
    Error::data(format_args!("a record cannot be written: {cause}"))
}

/// One line per record, written by a function.
pub struct Lines<T>(fn(&T, &mut Vec<u8>) -> std::io::Result<()>);

impl<T> Lines<T> {
    pub fn debug() -> Self
    where
        T: fmt::Debug,
    {
        Self(|record, bytes| write!(bytes, "{record:?}"))
    }

    pub fn display() -> Self
    where
        T: fmt::Display,
    {
        Self(|record, bytes| write!(bytes, "{record}"))
    }

    pub fn objects() -> Self
    where
        T: crate::record::Data,
    {
        Self(crate::connectors::format::objects::write)
    }

    pub fn json() -> Self
    where
        T: Serialize,
    {
        Self(|record, bytes| Ok(serde_json::to_writer(bytes, record)?))
    }
}

impl<T: 'static> Encoder<T> for Lines<T> {
    fn encode(&self, records: &[T], bytes: &mut Vec<u8>) -> Result<()> {
        records
            .iter()
            .try_for_each(|record| (self.0)(record, bytes).map(|()| bytes.push(b'\n')))
            .map_err(unwritable)
    }
}

/// How [`Stream::write_csv_with`](crate::Stream::write_csv_with) lays out its rows.
///
/// By default the header is a struct's field names, and the separator is a comma. Text that a
/// spreadsheet would run as a formula, such as `=1+1`, gets an apostrophe in front.
#[derive(Clone, Debug)]
pub struct CsvStyle {
    header: Option<Vec<String>>,
    separator: u8,
    terminator: csv::Terminator,
    defuses_formulas: bool,
}

impl Default for CsvStyle {
    fn default() -> Self {
        Self {
            header: None,
            separator: b',',
            terminator: csv::Terminator::Any(b'\n'),
            defuses_formulas: true,
        }
    }
}

impl CsvStyle {
    /// Sets the header, which is then written even if no row follows. With no names there is none.
    pub fn header(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { header: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets the separator.
    pub fn separator(self, separator: u8) -> Self {
        Self { separator, ..self }
    }

    /// Ends each row with this byte, and not with a line feed.
    pub fn row_delimiter(self, delimiter: u8) -> Self {
        Self { terminator: csv::Terminator::Any(delimiter), ..self }
    }

    /// Ends each row with a carriage return and a line feed.
    pub fn crlf(self) -> Self {
        Self { terminator: csv::Terminator::CRLF, ..self }
    }

    fn ends_cell(&self, byte: u8) -> bool {
        byte == self.separator
            || if let csv::Terminator::Any(end) = self.terminator {
                byte == end
            } else {
                b"\r\n".contains(&byte)
            }
    }

    /// Writes all text as it is, for files that only programs read.
    pub fn verbatim(self) -> Self {
        Self { defuses_formulas: false, ..self }
    }

    fn rows<R: Serialize>(&self, rows: &[R], with_names: bool) -> Result<Vec<u8>> {
        let mut writer = csv::WriterBuilder::new()
            .delimiter(self.separator)
            .terminator(self.terminator)
            .has_headers(with_names)
            .from_writer(Vec::new());
        rows.iter().try_for_each(|row| writer.serialize(row)).map_err(unwritable)?;
        writer.into_inner().map_err(unwritable)
    }

    fn append(&self, rows: &[u8], bytes: &mut Vec<u8>) {
        let (mut is_quoted, mut starts_cell, mut copied) = (false, true, 0);
        for (at, &byte) in rows.iter().enumerate().take_while(|_| self.defuses_formulas) {
            if starts_cell && self.is_formula(&rows[at..]) {
                bytes.extend_from_slice(&rows[copied..at]);
                bytes.push(b'\'');
                copied = at;
            }
            is_quoted ^= byte == b'"';
            starts_cell = if is_quoted { starts_cell && byte == b'"' } else { self.ends_cell(byte) };
        }
        bytes.extend_from_slice(&rows[copied..]);
    }

    fn is_formula(&self, rest: &[u8]) -> bool {
        let cell = || rest.split(|&byte| self.ends_cell(byte)).next().unwrap_or_default();
        match rest[0] {
            b'+' | b'-' => {
                std::str::from_utf8(cell()).ok().and_then(|text| text.parse::<f64>().ok()).is_none()
            }
            first => matches!(first, b'=' | b'@' | b'\t' | b'\r') && !self.ends_cell(first),
        }
    }
}

impl<T: Serialize> Encoder<T> for CsvStyle {
    fn begin(&self, first: Option<&T>, bytes: &mut Vec<u8>) -> Result<()> {
        match (&self.header, first) {
            (Some(names), _) if !names.is_empty() => self.append(&self.rows(&[names], false)?, bytes),
            (None, Some(first)) => {
                let (named, plain) = (self.rows(&[first], true)?, self.rows(&[first], false)?);
                self.append(&named[..named.len().saturating_sub(plain.len())], bytes);
            }
            _ => {}
        }
        Ok(())
    }

    fn encode(&self, records: &[T], bytes: &mut Vec<u8>) -> Result<()> {
        self.rows(records, false).map(|rows| self.append(&rows, bytes))
    }
}
