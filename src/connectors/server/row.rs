//! Reads a row of values into a user's type: a struct by name, a tuple by place, or a lone value.

use serde::de::value::{Error as Fault, SeqDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, Visitor,
};
use serde::forward_to_deserialize_any;

use super::bad_record;
use super::value::Value;
use crate::record::BadRecord;

type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub names: &'a [String],
    pub values: &'a [Value],
}

impl Row<'_> {
    /// `origin` says where the row is.
    #[inline]
    pub fn decode<T: DeserializeOwned>(self, origin: impl FnOnce() -> String) -> Result<T, BadRecord> {
        T::deserialize(self).map_err(|cause| {
            let fields =
                self.names.iter().cloned().zip(self.values.iter().map(|value| value.to_string().into()));
            bad_record(origin(), cause, serde_json::Value::Object(fields.collect()).to_string().into())
        })
    }
}

fn in_column<T>(name: &str, read: Result<T>) -> Result<T> {
    read.map_err(|cause| Fault::custom(format_args!("`{name}`: {cause}")))
}

macro_rules! of_only_column {
    ($($method:ident($($argument:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $kind,)* visitor: V) -> Result<V::Value> {
            let ([name], [value]) = (self.names, self.values) else {
                return Err(de::Error::invalid_length(self.values.len(), &"one column, since the type is no struct or tuple"));
            };
            in_column(name, Cell(value).$method($($argument,)* visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for Row<'_> {
    type Error = Fault;

    forward_to_deserialize_any! { unit unit_struct map identifier ignored_any }

    of_only_column! {
        deserialize_bool() deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_i128() deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
        deserialize_u128() deserialize_f32() deserialize_f64() deserialize_char() deserialize_str()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_option()
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_struct("", &[], visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_map(Columns { row: self, fields, next: 0 })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut columns = Columns { row: self, fields: &[], next: 0 };
        let (value, count) = (visitor.visit_seq(&mut columns)?, self.values.len());
        let surplus =
            || Fault::custom(format_args!("there are {count} columns, and the type takes {}", columns.next));
        if columns.next == count { Ok(value) } else { Err(surplus()) }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        match self.values {
            [value] if name == crate::time::SERDE_NAME => {
                Cell(value).deserialize_newtype_struct(name, visitor)
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }
}

struct Columns<'a> {
    row: Row<'a>,
    fields: &'static [&'static str],
    next: usize,
}

impl<'de> de::MapAccess<'de> for Columns<'_> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(name) = self.row.names.get(self.next).map(String::as_str) else { return Ok(None) };
        // Servers change the case of names, and an optional field would miss its column in silence.
        let in_other_case = || self.fields.iter().copied().find(|field| field.eq_ignore_ascii_case(name));
        let is_exact = self.fields.get(self.next) == Some(&name) || self.fields.contains(&name);
        let field = if is_exact { name } else { in_other_case().unwrap_or(name) };
        seed.deserialize(field.into_deserializer()).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.next += 1;
        in_column(&self.row.names[self.next - 1], seed.deserialize(Cell(&self.row.values[self.next - 1])))
    }
}

impl<'de> de::SeqAccess<'de> for Columns<'_> {
    type Error = Fault;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        (self.next < self.row.values.len()).then(|| de::MapAccess::next_value_seed(self, seed)).transpose()
    }
}

/// One value. Text gives way to the type that is asked for, since decimals and all of Redis are text.
pub struct Cell<'a>(pub &'a Value);

impl Cell<'_> {
    fn json(&self) -> Option<Result<serde_json::Value>> {
        let Value::Text(text) = self.0 else { return None };
        Some(
            serde_json::from_str(text)
                .map_err(|cause| Fault::custom(format_args!("it is not JSON: {cause}"))),
        )
    }
}

macro_rules! parsed {
    ($($method:ident => $visit:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            if let Value::Text(text) = self.0 && let Ok(number) = without_zero_fraction(text).parse() {
                return visitor.$visit(number);
            }
            self.deserialize_any(visitor)
        }
    )*};
}

macro_rules! from_json {
    ($($method:ident($($argument:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $kind,)* visitor: V) -> Result<V::Value> {
            match (self.0, self.json()) {
                (Value::Bytes(bytes), _) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
                (_, Some(json)) => json?.$method($($argument,)* visitor).map_err(Fault::custom),
                (_, None) => self.deserialize_any(visitor),
            }
        }
    )*};
}

/// A sum of whole numbers may come as a decimal such as `12.00`.
fn without_zero_fraction(number: &str) -> &str {
    let whole = number.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    whole.map_or(number, |(whole, _)| whole)
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Fault;

    forward_to_deserialize_any! { bytes byte_buf unit unit_struct identifier ignored_any }

    parsed! {
        deserialize_i8 => visit_i64, deserialize_i16 => visit_i64, deserialize_i32 => visit_i64,
        deserialize_i64 => visit_i64, deserialize_i128 => visit_i128, deserialize_u8 => visit_u64,
        deserialize_u16 => visit_u64, deserialize_u32 => visit_u64, deserialize_u64 => visit_u64,
        deserialize_u128 => visit_u128, deserialize_f32 => visit_f32, deserialize_f64 => visit_f64,
    }

    from_json! {
        deserialize_seq() deserialize_map() deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            Value::Null => visitor
                .visit_unit()
                .map_err(|_: Fault| Fault::custom("it is NULL; make the field an `Option`")),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Int(value) => visitor.visit_i64(*value),
            Value::Unsigned(value) => visitor.visit_u64(*value),
            Value::Float(value) => visitor.visit_f64(*value),
            Value::Text(text) => visitor.visit_str(text),
            Value::Bytes(bytes) => visitor.visit_bytes(bytes),
            Value::Time(..) | Value::Nested(_) => visitor.visit_string(self.0.to_string()),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            Value::Int(bit @ (0 | 1)) => visitor.visit_bool(*bit == 1),
            Value::Text(text) if matches!(text.as_str(), "1" | "true") => visitor.visit_bool(true),
            Value::Text(text) if matches!(text.as_str(), "0" | "false") => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_any(visitor)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_any(visitor)
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_any(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if matches!(self.0, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        match self.0 {
            Value::Time(micros, _) if name == crate::time::SERDE_NAME => {
                visitor.visit_i64(micros.div_euclid(1000))
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match (self.0, self.json()) {
            (_, Some(Ok(json))) if json.is_object() => {
                json.deserialize_enum(name, variants, visitor).map_err(Fault::custom)
            }
            (Value::Text(variant), _) => visitor.visit_enum(variant.as_str().into_deserializer()),
            _ => self.deserialize_any(visitor),
        }
    }
}
