//! Any serde type, as a line per record: the snapshot encoding, in Base64.

use std::marker::PhantomData;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Fault, Format, Head, Runs, decode_lines};
use crate::connectors::source::input::Input;
use crate::connectors::source::{IntoSource, Plugged};
use crate::error::Result;
use crate::record::Data;
use crate::state::codec;

/// A source of the records that [`MicroBatches::save_as_object_files`](crate::MicroBatches::save_as_object_files) wrote.
pub struct Objects<T>(Input, Encoded<T>);

struct Encoded<T>(PhantomData<fn() -> T>);

impl<T> Objects<T> {
    /// The records of any [`Input`].
    pub fn new(input: Input) -> Self {
        Self(input, Encoded(PhantomData))
    }

    /// The records in a batch's folder, or in a folder of those. One may be 1 GiB long.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Input::file(path).max_line(usize::MAX))
    }
}

impl<T: Data> IntoSource for Objects<T> {
    type Record = T;

    fn into_source(self) -> Plugged<T> {
        self.0.read_as(self.1)
    }
}

pub fn write<T: Data>(record: &T, line: &mut Vec<u8>) -> std::io::Result<()> {
    line.extend(BASE64_STANDARD.encode(codec::encode(record).map_err(std::io::Error::other)?).bytes());
    Ok(())
}

impl<T: Data> Format for Encoded<T> {
    type Record = T;
    type Dialect = ();

    fn describe(&self) -> String {
        "objects".into()
    }

    fn begin(&self, _: &Head<'_>) -> Result<Option<((), usize)>> {
        Ok(Some(((), 0)))
    }

    fn decode(&self, (): &(), bytes: &[u8], runs: &mut Runs<'_, T>) {
        decode_lines(bytes, b"\n", runs, |line| {
            let bytes = BASE64_STANDARD
                .decode(line.trim_ascii())
                .map_err(|_| Fault::new("it is not a stored object"))?;
            (!bytes.is_empty())
                .then(|| T::deserialize(&mut codec::Reader::new(&bytes)).map_err(Fault::new))
                .transpose()
        });
    }
}
