//! One JSON value per line.

use std::marker::PhantomData;
use std::path::PathBuf;

use serde::de::DeserializeOwned;

use super::{Fault, Format, Head, Runs, decode_lines};
use crate::connectors::source::input::Input;
use crate::connectors::source::{IntoSource, Plugged};
use crate::error::Result;

/// A source of JSON Lines. Blank lines are skipped.
pub struct JsonLines<T> {
    input: Input,
    values: Values<T>,
}

struct Values<T>(PhantomData<fn() -> T>);

impl<T> JsonLines<T> {
    /// The values of any [`Input`].
    pub fn new(input: Input) -> Self {
        Self { input, values: Values(PhantomData) }
    }

    /// The values of a file or folder.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Input::file(path))
    }
}

impl<T: DeserializeOwned + Clone + Send + 'static> IntoSource for JsonLines<T> {
    type Record = T;

    fn into_source(self) -> Plugged<T> {
        self.input.read_as(self.values)
    }
}

impl<T: DeserializeOwned + Send + 'static> Format for Values<T> {
    type Record = T;
    type Dialect = ();

    fn describe(&self) -> String {
        "JSON Lines".into()
    }

    fn begin(&self, _: &Head<'_>) -> Result<Option<((), usize)>> {
        Ok(Some(((), 0)))
    }

    fn decode(&self, (): &(), bytes: &[u8], runs: &mut Runs<'_, T>) {
        decode_lines(bytes, b"\n", runs, |line| {
            (!line.trim_ascii().is_empty()).then(|| serde_json::from_str(line).map_err(describe)).transpose()
        });
    }
}

fn describe(error: serde_json::Error) -> Fault {
    let message = error.to_string();
    // The parser's own line number is always 1.
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let hint = if error.is_eof() { "; each line must hold one whole JSON value" } else { "" };
    Fault::new(format_args!("{cause}{hint}")).in_column(error.column().max(1))
}
