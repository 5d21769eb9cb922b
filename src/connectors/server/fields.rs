//! Takes a user's record apart into values, by way of the encoding that checkpoints hold it in.

use std::fmt;

use rmp::Marker;
use serde::Serialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::value::Value;
use crate::error::{Error, ErrorKind, Result};
use crate::state::codec::{self, Reader};

/// The fields of a struct or a map, or with no names the parts of a tuple or a lone value.
#[derive(Default)]
pub struct Fields<'a> {
    pub names: Vec<&'a str>,
    pub values: Vec<Value>,
}

impl<'a> Fields<'a> {
    /// Takes the next record that [`encode`] has written, in place of the last.
    pub fn read(&mut self, reader: &mut Reader<'a>) -> Result<()> {
        self.names.clear();
        self.values.clear();
        let read = match reader.rest().first().copied().map(Marker::from_u8) {
            Some(Marker::FixArray(_) | Marker::Array32 | Marker::FixMap(_) | Marker::Map32) => {
                reader.deserialize_any(self)
            }
            _ => Whole.deserialize(reader).map(|value| self.values.push(value)),
        };
        read.map_err(unfit)
    }

    /// `bytes` is space to work in.
    pub fn of(record: &impl Serialize, bytes: &'a mut Vec<u8>) -> Result<Self> {
        bytes.clear();
        encode(bytes, record)?;
        let mut fields = Self::default();
        fields.read(&mut Reader::new(bytes)).map(|()| fields)
    }
}

pub fn encode(bytes: &mut Vec<u8>, record: &impl Serialize) -> Result<()> {
    codec::append_marking_times(bytes, record).map_err(|error| error.of_kind(ErrorKind::Data))
}

/// Anything as one value. `bytes` is space to work in.
pub fn whole(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<Value> {
    bytes.clear();
    encode(bytes, value)?;
    Whole.deserialize(&mut Reader::new(bytes)).map_err(unfit)
}

fn unfit(cause: impl fmt::Display) -> Error {
    Error::data(format_args!("a record cannot be written to a server: {cause}"))
}

impl<'de> Visitor<'de> for &mut Fields<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a struct or a tuple")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<(), A::Error> {
        while let Some(value) = parts.next_element_seed(Whole)? {
            self.values.push(value);
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key()? {
            self.names.push(name);
            self.values.push(fields.next_value_seed(Whole)?);
        }
        Ok(())
    }
}

struct Whole;

impl<'de> DeserializeSeed<'de> for Whole {
    type Value = Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! plain {
    ($($method:ident($kind:ty) => $make:expr,)*) => {$(
        #[inline]
        fn $method<E: de::Error>(self, value: $kind) -> Result<Value, E> {
            Ok($make(value))
        }
    )*};
}

impl<'de> Visitor<'de> for Whole {
    type Value = Value;

    plain! {
        visit_bool(bool) => Value::Bool,
        visit_i64(i64) => Value::Int,
        visit_u64(u64) => Value::of_unsigned,
        visit_i128(i128) => |wide: i128| Value::Text(wide.to_string()),
        visit_u128(u128) => |wide: u128| Value::Text(wide.to_string()),
        // Widening would turn 0.1 into 0.10000000149.
        visit_f32(f32) => |narrow: f32| Value::Float(narrow.to_string().parse().unwrap_or(narrow.into())),
        visit_f64(f64) => Value::Float,
        visit_str(&str) => |text: &str| Value::Text(text.to_owned()),
        visit_bytes(&[u8]) => |bytes: &[u8]| Value::Bytes(bytes.to_owned()),
    }

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    /// Text is only ever marked like this if it is a timestamp's.
    fn visit_some<D: Deserializer<'de>>(self, content: D) -> Result<Value, D::Error> {
        match self.deserialize(content)? {
            Value::Text(text) => Value::of_instant(&text).ok_or_else(|| {
                de::Error::custom(format_args!("the timestamp {text} is outside the years 0 to 9999"))
            }),
            other => Ok(other),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Value, A::Error> {
        Box::deserialize(SeqAccessDeserializer::new(list)).map(Value::Nested)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Value, A::Error> {
        Box::deserialize(MapAccessDeserializer::new(map)).map(Value::Nested)
    }
}
