//! The encoding of state: MessagePack with named fields, plus a marker for `Some`.
//!
//! Plain MessagePack writes `None`, `Some(None)` and `Some(())` alike. Here a `Some` whose content
//! would read as nil is preceded by the byte that MessagePack leaves unused. That takes control of
//! both directions, which is why this sits on `rmp` and not on a ready-made serde format.

mod read;
mod write;

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use read::Reader;

use crate::error::{Error, Result};

const NIL: u8 = 0xc0;
const SOME: u8 = 0xc1;
/// The extension types of integers wider than 64 bits.
const WIDE_UNSIGNED: i8 = 1;
const WIDE_SIGNED: i8 = 2;
/// Deeper values are refused, where they would otherwise overflow the stack.
const MAX_DEPTH: usize = 256;

#[derive(Debug)]
pub struct Fault(Box<str>);

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

impl Fault {
    #[cold]
    fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string().into())
    }
}

impl serde::ser::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

/// Appends a value to `bytes`.
#[inline]
pub fn append<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) -> Result<()> {
    value.serialize(&mut write::Writer::new(bytes)).map_err(unwritable)
}

/// As [`append`], for a reader that does not know the type and must still tell a timestamp.
#[cfg(any(feature = "mysql", feature = "postgres", feature = "redis", feature = "kafka"))]
pub fn append_marking_times(bytes: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    let mut writer = write::Writer::new(bytes);
    writer.marks_times = true;
    value.serialize(&mut writer).map_err(unwritable)
}

fn unwritable(fault: Fault) -> Error {
    Error::snapshot(format_args!("a value cannot be serialized: {fault}"))
}

/// Encodes one value, and makes sure that it can be read back.
pub fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    append(&mut bytes, value)?;
    check_readable::<T>(&bytes)?;
    Ok(bytes)
}

/// Decodes one stored value, refusing a type that does not fit it.
pub fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Reader::new(bytes).next_whole()
}

/// Makes sure that a run of values just written can be read back.
pub fn check_readable<T: DeserializeOwned>(bytes: &[u8]) -> Result<()> {
    let mut reader = Reader::new(bytes);
    while !reader.is_empty() {
        T::deserialize(&mut reader).map_err(unreadable)?;
    }
    Ok(())
}

pub fn unreadable(fault: impl fmt::Display) -> Error {
    Error::snapshot(format_args!(
        "a value could not be read back after it was serialized: {fault}; \
         make its Serialize and Deserialize agree"
    ))
}

fn misfit(cause: impl fmt::Display) -> Error {
    Error::snapshot(format_args!(
        "the stored state does not fit its type: {cause}; \
         mark a new field `#[serde(default)]`, change the type back, or give up this state with `Job::discard_state_of`"
    ))
}

impl Reader<'_> {
    /// Reads the next value.
    #[inline]
    pub fn next_value<T: DeserializeOwned>(&mut self) -> Result<T> {
        T::deserialize(self).map_err(misfit)
    }

    /// Reads the next value, and refuses a type that drops a stored field.
    ///
    /// `flatten` and untagged enums hide such fields from a deserializer, so the value is written
    /// again and the names compared.
    #[inline]
    pub fn next_whole<T: Serialize + DeserializeOwned>(&mut self) -> Result<T> {
        let before = self.rest();
        self.saw_fields = false;
        self.skipped = false;
        let value = self.next_value()?;
        if self.saw_fields {
            let mut again = std::mem::take(&mut self.scratch);
            again.clear();
            append(&mut again, &value)?;
            let stored = &before[..before.len() - self.rest().len()];
            if stored != again {
                check_no_field_is_lost(stored, &again, self.skipped)?;
            }
            self.scratch = again;
        }
        Ok(value)
    }
}

fn check_no_field_is_lost(stored: &[u8], again: &[u8], skipped: bool) -> Result<()> {
    let (stored, again) =
        (read::field_names(stored).map_err(misfit)?, read::field_names(again).map_err(misfit)?);
    let mut kept = HashMap::<&str, usize>::new();
    again.iter().for_each(|name| *kept.entry(name).or_default() += 1);
    let mut is_lost = |name| kept.get_mut(name).filter(|left| **left > 0).map(|left| *left -= 1).is_none();
    match stored.iter().find(|&&name| is_lost(name)) {
        // A field that was read under an alias is written under another name, and is not lost.
        Some(name) if skipped || again.len() < stored.len() => {
            Err(misfit(format_args!("the type ignores the stored field `{name}`")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::net::IpAddr;

    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;
    use crate::time::Timestamp;

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(i64),
        Address(IpAddr),
        Pair { nested: Option<Option<u8>>, at: Timestamp },
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Plain,
        Holding { unit: Option<()> },
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Usual {
        Unit,
        Newtype(Option<Option<Option<char>>>),
        Tuple(f32, f64),
        Struct { json: Option<Value> },
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Inner {
        untagged: Vec<Untagged>,
        tagged: Tagged,
        usual: Usual,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sometimes: Option<String>,
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Outer {
        #[serde(flatten)]
        flat: Inner,
        plain: Inner,
        wide: (i128, u128),
        by_pair: BTreeMap<(u8, i8), Value>,
    }

    fn json_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        match random.u8(..if depth == 0 { 5 } else { 7 }) {
            0 => Value::Null,
            1 => json!(random.bool()),
            2 => json!(random.i64(..) >> random.u8(..64)),
            3 => json!(random.f64()),
            4 => json!("é".repeat(random.usize(..200))),
            5 => (0..random.u8(..20)).map(|_| json_value(random, depth - 1)).collect(),
            _ => (0..random.u8(..20)).map(|i| (i.to_string(), json_value(random, depth - 1))).collect(),
        }
    }

    fn inner(random: &mut fastrand::Rng) -> Inner {
        let nested = [None, Some(None), Some(Some(7))][random.usize(..3)];
        let at = Timestamp::from_millis(random.i64(..));
        let usual = match random.u8(..4) {
            0 => Usual::Unit,
            1 => {
                Usual::Newtype([None, Some(None), Some(Some(None)), Some(Some(Some('é')))][random.usize(..4)])
            }
            2 => Usual::Tuple(random.f32(), random.f64()),
            _ => Usual::Struct { json: random.bool().then(|| json_value(random, 2)) },
        };
        Inner {
            untagged: vec![
                Untagged::Number(random.i64(..)),
                Untagged::Address(random.u32(..).to_be_bytes().into()),
                Untagged::Pair { nested, at },
            ],
            tagged: if random.bool() {
                Tagged::Plain
            } else {
                Tagged::Holding { unit: random.bool().then_some(()) }
            },
            usual,
            sometimes: random.bool().then(String::new),
        }
    }

    fn outer(random: &mut fastrand::Rng) -> Outer {
        Outer {
            flat: inner(random),
            plain: inner(random),
            wide: (random.i128(..) >> random.u8(..128), random.u128(..) >> random.u8(..128)),
            by_pair: (0..3).map(|_| ((random.u8(..), random.i8(..)), json_value(random, 1))).collect(),
        }
    }

    #[test]
    fn awkward_types_come_back_equal() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let value = outer(&mut random);
            assert_eq!(decode::<Outer>(&encode(&value).unwrap()).unwrap(), value);
        }
    }

    #[test]
    fn damaged_bytes_never_panic() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let mut bytes = encode(&outer(&mut random)).unwrap();
            let at = random.usize(..bytes.len());
            assert!(decode::<Outer>(&bytes[..at]).is_err());
            bytes[at] = random.u8(..);
            let _either_way = decode::<Outer>(&bytes);
        }
        assert!(decode::<Value>(&[0x91; 100_000]).is_err());
        assert!(decode::<Value>(&[SOME; 100_000]).is_err());
    }

    #[derive(Debug, Serialize, Deserialize)]
    struct Narrow {
        a: u8,
    }

    #[test]
    fn a_dropped_field_is_refused_even_behind_flatten() {
        #[derive(Debug, Serialize, Deserialize)]
        struct Flat {
            #[serde(flatten)]
            inner: Narrow,
        }
        let bytes = encode(&json!({"a": 1, "b": 2})).unwrap();
        assert!(decode::<Narrow>(&bytes).unwrap_err().to_string().contains("stored field `b`"));
        assert!(decode::<Flat>(&bytes).unwrap_err().to_string().contains("stored field `b`"));
    }

    #[test]
    fn an_added_or_aliased_field_is_accepted() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Wider {
            #[serde(default)]
            added: u8,
            #[serde(alias = "a")]
            renamed: u8,
        }
        assert_eq!(
            decode::<Wider>(&encode(&Narrow { a: 5 }).unwrap()).unwrap(),
            Wider { added: 0, renamed: 5 }
        );
    }

    #[test]
    fn another_type_is_refused() {
        assert!(decode::<f64>(&encode(&1u64).unwrap()).is_err());
        assert!(decode::<f32>(&encode(&0.1f64).unwrap()).is_err());
        assert!(decode::<Narrow>(&encode(&(1u8,)).unwrap()).is_err());
        assert!(decode::<(u8,)>(&encode(&(1u8, 2u8)).unwrap()).is_err());
    }

    #[test]
    fn what_cannot_be_read_back_is_not_written() {
        #[derive(Debug, Serialize, Deserialize)]
        struct Lopsided {
            #[serde(skip_serializing)]
            _needed: u8,
        }
        assert!(encode(&Lopsided { _needed: 1 }).unwrap_err().to_string().contains("could not be read back"));
    }
}
