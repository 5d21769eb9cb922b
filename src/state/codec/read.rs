use rmp::Marker;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::{Fault, MAX_DEPTH, NIL, SOME, WIDE_SIGNED};

type Result<T> = std::result::Result<T, Fault>;

/// Reads a run of encoded values.
pub struct Reader<'de> {
    rest: &'de [u8],
    depth: usize,
    /// Whether a map has been read, and whether the type passed over a value.
    pub(super) saw_fields: bool,
    pub(super) skipped: bool,
    pub(super) scratch: Vec<u8>,
}

enum Token<'de> {
    Nil,
    Some,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Wide(i8, [u8; 16]),
    F32(f32),
    F64(f64),
    Text(&'de str),
    Bytes(&'de [u8]),
    Array(usize),
    Map(usize),
}

impl<'de> Reader<'de> {
    pub fn new(bytes: &'de [u8]) -> Self {
        Self { rest: bytes, depth: 0, saw_fields: false, skipped: false, scratch: Vec::new() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn rest(&self) -> &'de [u8] {
        self.rest
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'de [u8]> {
        self.rest.split_off(..length).ok_or_else(|| Fault::new("the data ends too early"))
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("`take` returns the length asked for"))
    }

    #[inline]
    fn length(&mut self) -> Result<usize> {
        Ok(u32::from_be_bytes(self.array()?) as usize)
    }

    #[inline]
    fn text(&mut self, length: usize) -> Result<Token<'de>> {
        str::from_utf8(self.take(length)?).map(Token::Text).map_err(Fault::new)
    }

    #[inline(always)]
    fn token(&mut self) -> Result<Token<'de>> {
        let [first] = self.array()?;
        Ok(match Marker::from_u8(first) {
            Marker::FixPos(value) => Token::Unsigned(value.into()),
            Marker::U16 => Token::Unsigned(u16::from_be_bytes(self.array()?).into()),
            Marker::U32 => Token::Unsigned(u32::from_be_bytes(self.array()?).into()),
            Marker::U64 => Token::Unsigned(u64::from_be_bytes(self.array()?)),
            Marker::FixNeg(value) => Token::Signed(value.into()),
            Marker::I64 => Token::Signed(i64::from_be_bytes(self.array()?)),
            Marker::FixExt16 => Token::Wide(i8::from_be_bytes(self.array()?), self.array()?),
            Marker::F32 => Token::F32(f32::from_be_bytes(self.array()?)),
            Marker::F64 => Token::F64(f64::from_be_bytes(self.array()?)),
            Marker::Null => Token::Nil,
            Marker::Reserved => Token::Some,
            Marker::True => Token::Bool(true),
            Marker::False => Token::Bool(false),
            Marker::FixStr(length) => self.text(length.into())?,
            Marker::Str32 => self.length().and_then(|length| self.text(length))?,
            Marker::Bin32 => Token::Bytes(self.length().and_then(|length| self.take(length))?),
            Marker::FixArray(length) => Token::Array(length.into()),
            Marker::Array32 => Token::Array(self.length()?),
            Marker::FixMap(length) => Token::Map(length.into()),
            Marker::Map32 => Token::Map(self.length()?),
            _ => return Err(Fault::new(format_args!("the byte {first:#04x} starts no value"))),
        })
    }

    #[inline]
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth > MAX_DEPTH {
            return Err(Fault::new("it is nested too deeply"));
        }
        self.depth += 1;
        let value = read(self)?;
        self.depth -= 1;
        Ok(value)
    }

    #[inline]
    fn elements<T>(
        &mut self,
        count: usize,
        read: impl FnOnce(&mut Elements<'_, 'de>) -> Result<T>,
    ) -> Result<T> {
        self.nested(|reader| {
            let mut elements = Elements { reader, left: count };
            let value = read(&mut elements)?;
            match elements.left {
                0 => Ok(value),
                left => Err(Fault::new(format_args!("{left} of {count} stored elements are left over"))),
            }
        })
    }

    #[inline(always)]
    fn visit<V: Visitor<'de>>(&mut self, token: Token<'de>, visitor: V) -> Result<V::Value> {
        match token {
            Token::Nil => visitor.visit_unit(),
            Token::Some => self.nested(|reader| visitor.visit_some(reader)),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::Wide(WIDE_SIGNED, bytes) => visitor.visit_i128(i128::from_be_bytes(bytes)),
            Token::Wide(_, bytes) => visitor.visit_u128(u128::from_be_bytes(bytes)),
            Token::F32(value) => visitor.visit_f32(value),
            Token::F64(value) => visitor.visit_f64(value),
            Token::Text(text) => visitor.visit_borrowed_str(text),
            Token::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Token::Array(count) => self.elements(count, |elements| visitor.visit_seq(elements)),
            Token::Map(count) => {
                self.saw_fields = true;
                self.elements(count, |entries| visitor.visit_map(entries))
            }
        }
    }

    fn collect_field_names(&mut self, names: &mut Vec<&'de str>, is_key: bool) -> Result<()> {
        let (count, is_map) = match self.token()? {
            Token::Text(name) if is_key => {
                names.push(name);
                (0, false)
            }
            Token::Some => (1, false),
            Token::Array(count) => (count, false),
            Token::Map(count) => (count.saturating_mul(2), true),
            _ => (0, false),
        };
        (0..count)
            .try_for_each(|i| self.nested(|reader| reader.collect_field_names(names, is_map && i % 2 == 0)))
    }
}

/// The text keys of every map within one value.
pub(super) fn field_names(bytes: &[u8]) -> Result<Vec<&str>> {
    let mut names = Vec::new();
    Reader::new(bytes).collect_field_names(&mut names, false)?;
    Ok(names)
}

fn another_type<T>(expected: &dyn de::Expected) -> Result<T> {
    Err(Fault::new(format_args!("expected {expected}, found a value of another type")))
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Fault;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map identifier
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let token = self.token()?;
        self.visit(token, visitor)
    }

    // Serde would convert other numbers to these two, and lose digits.
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let Token::F32(value) = self.token()? else { return another_type(&visitor) };
        visitor.visit_f32(value)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.token()? {
            token @ (Token::F32(_) | Token::F64(_)) => self.visit(token, visitor),
            _ => another_type(&visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.rest.first() {
            Some(&NIL) => self.take(1).and_then(|_| visitor.visit_none()),
            Some(&SOME) => self.deserialize_any(visitor),
            _ => self.nested(|reader| visitor.visit_some(reader)),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        self.nested(|reader| visitor.visit_newtype_struct(reader))
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        let token @ Token::Map(_) = self.token()? else { return another_type(&visitor) };
        self.visit(token, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Text(variant) => visitor.visit_enum(variant.into_deserializer()),
            Token::Map(1) => {
                self.saw_fields = true;
                self.elements(1, |entry| visitor.visit_enum(MapAccessDeserializer::new(entry)))
            }
            _ => another_type(&visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.skipped = true;
        self.deserialize_any(visitor)
    }
}

struct Elements<'r, 'de> {
    reader: &'r mut Reader<'de>,
    left: usize,
}

impl<'de> de::SeqAccess<'de> for Elements<'_, 'de> {
    type Error = Fault;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left.min(self.reader.rest.len()))
    }
}

impl<'de> de::MapAccess<'de> for Elements<'_, 'de> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.reader)
    }

    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}
