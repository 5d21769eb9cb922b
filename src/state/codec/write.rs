use rmp::Marker;
use serde::ser::{self, Serialize};

use super::{Fault, MAX_DEPTH, NIL, SOME, WIDE_SIGNED, WIDE_UNSIGNED};

type Result<T = ()> = std::result::Result<T, Fault>;

pub struct Writer<'a> {
    bytes: &'a mut Vec<u8>,
    depth: usize,
    /// Without this, an `IpAddr` inside an untagged enum is written in a form it cannot be read from.
    human_readable: bool,
    /// Whether timestamps are written as text after the marker for `Some`, which no other text has.
    pub marks_times: bool,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, depth: 0, human_readable: true, marks_times: false }
    }

    #[inline]
    fn marked<const N: usize>(&mut self, marker: Marker, payload: [u8; N]) -> Result {
        self.bytes.push(marker.to_u8());
        self.bytes.extend_from_slice(&payload);
        Ok(())
    }

    /// Writes the header of a string, array or map: `small` if the length is below `limit`.
    #[inline]
    fn length(&mut self, length: usize, limit: usize, small: fn(u8) -> Marker, large: Marker) -> Result {
        if length < limit {
            return self.marked(small(length as u8), []);
        }
        self.marked(large, fit(length)?.to_be_bytes())
    }

    fn wide(&mut self, kind: i8, value: [u8; 16]) -> Result {
        self.marked(Marker::FixExt16, kind.to_be_bytes())?;
        self.bytes.extend_from_slice(&value);
        Ok(())
    }

    #[inline]
    fn nested<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        if self.depth == MAX_DEPTH {
            return Err(Fault::new(format_args!("it is nested more than {MAX_DEPTH} levels deep")));
        }
        self.depth += 1;
        value.serialize(&mut *self)?;
        self.depth -= 1;
        Ok(())
    }

    #[inline]
    fn open<'w>(
        &'w mut self,
        length: Option<usize>,
        small: fn(u8) -> Marker,
        large: Marker,
    ) -> Result<Open<'w, 'a>> {
        let length_at = match length {
            Some(length) => self.length(length, 16, small, large).map(|()| None)?,
            None => self.marked(large, [0; 4]).map(|()| Some(self.bytes.len() - 4))?,
        };
        Ok(Open { writer: self, length_at, count: 0 })
    }

    /// A variant with content is a map of one entry.
    #[inline]
    fn variant(&mut self, name: &str) -> Result {
        self.marked(Marker::FixMap(1), [])?;
        ser::Serializer::serialize_str(self, name)
    }
}

fn fit(length: usize) -> Result<u32> {
    u32::try_from(length).map_err(|_| Fault::new("it has more than 4 billion elements"))
}

macro_rules! widen {
    ($($method:ident: $narrow:ty => $wide:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $narrow) -> Result {
            self.$wide(value.into())
        }
    )*};
}

impl<'w, 'a> ser::Serializer for &'w mut Writer<'a> {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Open<'w, 'a>;
    type SerializeTuple = Open<'w, 'a>;
    type SerializeTupleStruct = Open<'w, 'a>;
    type SerializeTupleVariant = Open<'w, 'a>;
    type SerializeMap = Open<'w, 'a>;
    type SerializeStruct = Open<'w, 'a>;
    type SerializeStructVariant = Open<'w, 'a>;

    widen! {
        serialize_i8: i8 => serialize_i64,
        serialize_i16: i16 => serialize_i64,
        serialize_i32: i32 => serialize_i64,
        serialize_u8: u8 => serialize_u64,
        serialize_u16: u16 => serialize_u64,
        serialize_u32: u32 => serialize_u64,
    }

    fn is_human_readable(&self) -> bool {
        self.human_readable
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result {
        self.marked(if value { Marker::True } else { Marker::False }, [])
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Result {
        match value {
            0.. => self.serialize_u64(value as u64),
            -32..0 => self.marked(Marker::FixNeg(value as i8), []),
            _ => self.marked(Marker::I64, value.to_be_bytes()),
        }
    }

    #[inline]
    fn serialize_u64(self, value: u64) -> Result {
        match value {
            0..0x80 => self.marked(Marker::FixPos(value as u8), []),
            0x80..0x1_0000 => self.marked(Marker::U16, (value as u16).to_be_bytes()),
            0x1_0000..0x1_0000_0000 => self.marked(Marker::U32, (value as u32).to_be_bytes()),
            _ => self.marked(Marker::U64, value.to_be_bytes()),
        }
    }

    fn serialize_i128(self, value: i128) -> Result {
        match i64::try_from(value) {
            Ok(narrow) => self.serialize_i64(narrow),
            Err(_) => self.wide(WIDE_SIGNED, value.to_be_bytes()),
        }
    }

    fn serialize_u128(self, value: u128) -> Result {
        match u64::try_from(value) {
            Ok(narrow) => self.serialize_u64(narrow),
            Err(_) => self.wide(WIDE_UNSIGNED, value.to_be_bytes()),
        }
    }

    #[inline]
    fn serialize_f32(self, value: f32) -> Result {
        self.marked(Marker::F32, value.to_be_bytes())
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Result {
        self.marked(Marker::F64, value.to_be_bytes())
    }

    fn serialize_char(self, value: char) -> Result {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result {
        self.length(value.len(), 32, Marker::FixStr, Marker::Str32)?;
        self.bytes.extend_from_slice(value.as_bytes());
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        self.marked(Marker::Bin32, fit(value.len())?.to_be_bytes())?;
        self.bytes.extend_from_slice(value);
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Result {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        let start = self.bytes.len();
        self.nested(value)?;
        if matches!(self.bytes.get(start), Some(&(NIL | SOME))) {
            self.bytes.insert(start, SOME);
        }
        Ok(())
    }

    #[inline]
    fn serialize_unit(self) -> Result {
        self.marked(Marker::Null, [])
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Result {
        match name {
            crate::time::SERDE_NAME if self.marks_times => self.bytes.push(SOME),
            // A timestamp reads from either form, so it may take the short one.
            _ => self.human_readable = name != crate::time::SERDE_NAME,
        }
        self.nested(value)?;
        self.human_readable = true;
        Ok(())
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        self.variant(variant)?;
        self.nested(value)
    }

    #[inline]
    fn serialize_seq(self, length: Option<usize>) -> Result<Open<'w, 'a>> {
        self.open(length, Marker::FixArray, Marker::Array32)
    }

    #[inline]
    fn serialize_tuple(self, length: usize) -> Result<Open<'w, 'a>> {
        self.serialize_seq(Some(length))
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, length: usize) -> Result<Open<'w, 'a>> {
        self.serialize_seq(Some(length))
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        length: usize,
    ) -> Result<Open<'w, 'a>> {
        self.variant(name)?;
        self.serialize_seq(Some(length))
    }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Result<Open<'w, 'a>> {
        self.open(length, Marker::FixMap, Marker::Map32)
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, length: usize) -> Result<Open<'w, 'a>> {
        self.serialize_map(Some(length))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        length: usize,
    ) -> Result<Open<'w, 'a>> {
        self.variant(name)?;
        self.serialize_map(Some(length))
    }
}

/// An array or map that is being written.
pub struct Open<'w, 'a> {
    writer: &'w mut Writer<'a>,
    /// Where to put the length, if it was not known at the start.
    length_at: Option<usize>,
    count: usize,
}

impl Open<'_, '_> {
    #[inline]
    fn close(self) -> Result {
        if let Some(at) = self.length_at {
            self.writer.bytes[at..at + 4].copy_from_slice(&fit(self.count)?.to_be_bytes());
        }
        Ok(())
    }
}

macro_rules! compound {
    ($($kind:ident::$method:ident($($name:ident)?),)*) => {$(
        impl ser::$kind for Open<'_, '_> {
            type Ok = ();
            type Error = Fault;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result {
                self.count += 1;
                $(ser::Serializer::serialize_str(&mut *self.writer, $name)?;)?
                self.writer.nested(value)
            }

            #[inline]
            fn end(self) -> Result {
                self.close()
            }
        }
    )*};
}

compound! {
    SerializeSeq::serialize_element(),
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(name),
    SerializeStructVariant::serialize_field(name),
}

impl ser::SerializeMap for Open<'_, '_> {
    type Ok = ();
    type Error = Fault;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        self.count += 1;
        self.writer.nested(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.writer.nested(value)
    }

    fn end(self) -> Result {
        self.close()
    }
}
