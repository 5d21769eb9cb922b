//! Lines of text.

use std::path::PathBuf;

use super::{Format, Head, Runs, decode_lines};
use crate::config::require;
use crate::connectors::source::input::Input;
use crate::connectors::source::{IntoSource, Plugged};
use crate::error::Result;

/// A source of lines, each a `String` without its line ending.
#[derive(Clone, Debug)]
pub struct Text {
    input: Input,
    lines: Lines,
}

#[derive(Clone, Debug)]
struct Lines {
    delimiter: String,
}

impl Text {
    /// The lines of any [`Input`].
    pub fn new(input: Input) -> Self {
        Self { input, lines: Lines { delimiter: "\n".into() } }
    }

    /// The lines of a file or folder.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Input::file(path))
    }

    /// Ends each record at this text, and not at a line break.
    pub fn delimiter(self, delimiter: impl Into<String>) -> Self {
        Self { lines: Lines { delimiter: delimiter.into() }, ..self }
    }
}

impl IntoSource for Text {
    type Record = String;

    fn into_source(self) -> Plugged<String> {
        self.input.read_as(self.lines)
    }
}

impl Format for Lines {
    type Record = String;
    type Dialect = ();

    fn describe(&self) -> String {
        format!("text split at {:?}", self.delimiter)
    }

    fn begin(&self, _: &Head<'_>) -> Result<Option<((), usize)>> {
        require(!self.delimiter.is_empty(), "the delimiter is empty").map(|()| Some(((), 0)))
    }

    fn terminator<'a>(&'a self, (): &()) -> &'a [u8] {
        self.delimiter.as_bytes()
    }

    fn decode(&self, (): &(), bytes: &[u8], runs: &mut Runs<'_, String>) {
        let ending = if self.delimiter == "\n" { "\r" } else { "" };
        decode_lines(bytes, self.delimiter.as_bytes(), runs, |line| {
            Ok(Some(line.strip_suffix(ending).unwrap_or(line).into()))
        });
    }
}
