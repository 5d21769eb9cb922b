//! Values as bare fixed-width fields, which is several times as fast as the encoding of snapshots.
//!
//! Like any format without names, it cannot hold every serde type. Unlike the ready-made ones it notices
//! a skipped field, so a value either fails here or reads back as it was.

use std::fmt;

use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};
use serde::ser::{self, Serialize};

/// Deeper values go in the other encoding, whose own limit protects the stack.
const MAX_DEPTH: u8 = 64;

/// The value is not one for this format, or the bytes are not of this type.
#[derive(Debug)]
pub struct Unfit;

type Result<T = ()> = std::result::Result<T, Unfit>;

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a message does not fit its type")
    }
}

impl std::error::Error for Unfit {}

impl ser::Error for Unfit {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

impl de::Error for Unfit {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

#[inline]
pub fn pack<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) -> Result {
    let mut packer = Packer { bytes: std::mem::take(bytes), depth: 0 };
    let packed = value.serialize(&mut packer);
    *bytes = packer.bytes;
    packed
}

/// After a skipped variant, serde writes other numbers than it reads. This shows that.
#[inline]
fn name_check(name: &str) -> [u8; 2] {
    name.bytes().fold(0_u16, |sum, byte| sum.wrapping_mul(251).wrapping_add(byte.into())).to_le_bytes()
}

struct Packer {
    bytes: Vec<u8>,
    depth: u8,
}

impl Packer {
    #[inline]
    fn put<const N: usize>(&mut self, bytes: [u8; N]) -> Result {
        self.bytes.extend_from_slice(&bytes);
        Ok(())
    }

    #[inline]
    fn variant(&mut self, number: u32, name: &str) -> Result<&mut Self> {
        self.small(number)?.put(name_check(name)).map(|()| self)
    }

    #[inline]
    fn small(&mut self, number: impl TryInto<u8>) -> Result<&mut Self> {
        self.put([number.try_into().map_err(|_| Unfit)?]).map(|()| self)
    }

    #[inline]
    fn length(&mut self, length: Option<usize>) -> Result<&mut Self> {
        let length = length.and_then(|length| u32::try_from(length).ok()).ok_or(Unfit)?;
        self.put(length.to_le_bytes()).map(|()| self)
    }

    #[inline]
    fn nested<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < MAX_DEPTH).ok_or(Unfit)?;
        value.serialize(&mut *self).map(|()| self.depth -= 1)
    }
}

macro_rules! put {
    ($($method:ident($($argument:tt: $kind:ty),*) -> $out:ty: |$packer:ident| $body:expr;)*) => {$(
        #[inline]
        fn $method(self, $($argument: $kind),*) -> Result<$out> {
            let $packer = self;
            $body
        }
    )*};
}

macro_rules! put_numbers {
    ($($method:ident: $kind:ty),*) => {
        put! { $($method(value: $kind) -> (): |it| it.put(value.to_le_bytes());)* }
    };
}

impl ser::Serializer for &mut Packer {
    type Ok = ();
    type Error = Unfit;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    put_numbers! {
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128,
        serialize_f32: f32, serialize_f64: f64
    }

    put! {
        serialize_bool(value: bool) -> (): |it| it.put([value.into()]);
        serialize_char(value: char) -> (): |it| it.serialize_u32(value.into());
        serialize_str(value: &str) -> (): |it| it.serialize_bytes(value.as_bytes());
        serialize_bytes(value: &[u8]) -> (): |it| it.length(Some(value.len())).map(|it| it.bytes.extend_from_slice(value));
        serialize_none() -> (): |it| it.put([0]);
        serialize_unit() -> (): |it| it.put([]);
        serialize_unit_struct(_: &'static str) -> (): |it| it.put([]);
        serialize_unit_variant(_: &'static str, number: u32, name: &'static str) -> (): |it| it.variant(number, name).map(drop);
        serialize_seq(length: Option<usize>) -> Self: |it| it.length(length);
        serialize_map(length: Option<usize>) -> Self: |it| it.length(length);
        serialize_tuple(_: usize) -> Self: |it| Ok(it);
        serialize_tuple_struct(_: &'static str, fields: usize) -> Self: |it| it.small(fields);
        serialize_struct(_: &'static str, fields: usize) -> Self: |it| it.small(fields);
        serialize_tuple_variant(_: &'static str, number: u32, name: &'static str, fields: usize) -> Self:
            |it| it.variant(number, name)?.small(fields);
        serialize_struct_variant(_: &'static str, number: u32, name: &'static str, fields: usize) -> Self:
            |it| it.variant(number, name)?.small(fields);
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.small(1)?.nested(value)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result {
        self.nested(value)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        number: u32,
        name: &str,
        value: &T,
    ) -> Result {
        self.variant(number, name)?.nested(value)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! compound {
    ($($kind:ident: $($method:ident($($name:ty)?))+,)*) => {$(
        impl ser::$kind for &mut Packer {
            type Ok = ();
            type Error = Unfit;

            $(
                #[inline]
                fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result {
                    self.nested(value)
                }

                $(fn skip_field(&mut self, _: $name) -> Result {
                    Err(Unfit)
                })?
            )+

            #[inline]
            fn end(self) -> Result {
                Ok(())
            }
        }
    )*};
}

compound! {
    SerializeSeq: serialize_element(),
    SerializeTuple: serialize_element(),
    SerializeTupleStruct: serialize_field(),
    SerializeTupleVariant: serialize_field(),
    SerializeMap: serialize_key() serialize_value(),
    SerializeStruct: serialize_field(&'static str),
    SerializeStructVariant: serialize_field(&'static str),
}

pub struct Unpacker<'de> {
    pub rest: &'de [u8],
    /// While this is set, it sums up the names and kinds that the type asks for.
    pub trace: Option<u32>,
    /// Whether the type has had no length, `Option` or enum so far, so that all its values are laid out alike.
    pub is_rigid: bool,
}

impl<'de> Unpacker<'de> {
    pub fn new(rest: &'de [u8]) -> Self {
        Self { rest, trace: None, is_rigid: true }
    }

    #[inline]
    pub fn next<T: de::Deserialize<'de>>(&mut self) -> Result<T> {
        T::deserialize(self)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(Unfit)?;
        self.rest = rest;
        Ok(*taken)
    }

    #[inline]
    fn length(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.choice()?) as usize)
    }

    /// Takes bytes that say what follows.
    #[inline]
    fn choice<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.is_rigid = false;
        self.take()
    }

    #[inline]
    fn bytes(&mut self) -> Result<&'de [u8]> {
        self.length().and_then(|length| self.rest.split_off(..length).ok_or(Unfit))
    }

    #[inline]
    fn note(&mut self, names: &[&str]) -> &mut Self {
        #[cold]
        fn extend(trace: u32, names: &[&str]) -> u32 {
            crc32fast::hash(format!("{trace}{names:?}").as_bytes())
        }
        if let Some(trace) = self.trace {
            self.trace = Some(extend(trace, names));
        }
        self
    }

    /// A type that writes other fields than it reads has another number of them.
    #[inline]
    fn fields<V: Visitor<'de>>(&mut self, count: usize, visitor: V) -> Result<V::Value> {
        if usize::from(self.take::<1>()?[0]) == count { self.elements(count, visitor) } else { Err(Unfit) }
    }

    #[inline]
    fn elements<V: Visitor<'de>>(&mut self, left: usize, visitor: V) -> Result<V::Value> {
        let mut elements = Elements { unpacker: self, left };
        visitor
            .visit_seq(&mut elements)
            .and_then(|value| if elements.left == 0 { Ok(value) } else { Err(Unfit) })
    }
}

macro_rules! get {
    ($($($method:ident)|+ => $arguments:tt: |$unpacker:ident, $visitor:ident| $body:expr;)*) => {
        $($(get! { @one $method $arguments $unpacker $visitor $body })+)*
    };
    (@one $method:ident ($($argument:tt: $kind:ty),*) $unpacker:ident $visitor:ident $body:expr) => {
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $kind,)* $visitor: V) -> Result<V::Value> {
            let $unpacker = self;
            $body
        }
    };
}

macro_rules! get_numbers {
    ($($method:ident: $kind:ident $visit:ident),*) => {
        get! { $($method => (): |it, visitor| visitor.$visit($kind::from_le_bytes(it.note(&[stringify!($kind)]).take()?));)* }
    };
}

impl<'de> de::Deserializer<'de> for &mut Unpacker<'de> {
    type Error = Unfit;

    get_numbers! {
        deserialize_i8: i8 visit_i8, deserialize_i16: i16 visit_i16, deserialize_i32: i32 visit_i32,
        deserialize_i64: i64 visit_i64, deserialize_i128: i128 visit_i128, deserialize_u8: u8 visit_u8,
        deserialize_u16: u16 visit_u16, deserialize_u32: u32 visit_u32, deserialize_u64: u64 visit_u64,
        deserialize_u128: u128 visit_u128, deserialize_f32: f32 visit_f32, deserialize_f64: f64 visit_f64
    }

    get! {
        deserialize_any | deserialize_identifier | deserialize_ignored_any => (): |_it, _visitor| Err(Unfit);
        deserialize_bool => (): |it, visitor| visitor.visit_bool(it.take()? != [0]);
        deserialize_char => (): |it, visitor| visitor.visit_char(char::from_u32(it.next()?).ok_or(Unfit)?);
        deserialize_str | deserialize_string => ():
            |it, visitor| visitor.visit_borrowed_str(str::from_utf8(it.bytes()?).map_err(|_| Unfit)?);
        deserialize_bytes | deserialize_byte_buf => (): |it, visitor| visitor.visit_borrowed_bytes(it.bytes()?);
        deserialize_option => (): |it, visitor| if it.choice()? == [0] { visitor.visit_none() } else { visitor.visit_some(it) };
        deserialize_unit => (): |_it, visitor| visitor.visit_unit();
        deserialize_unit_struct => (_: &'static str): |_it, visitor| visitor.visit_unit();
        deserialize_newtype_struct => (_: &'static str): |it, visitor| visitor.visit_newtype_struct(it);
        deserialize_seq => (): |it, visitor| it.length().and_then(|length| it.elements(length, visitor));
        deserialize_map => (): |it, visitor| visitor.visit_map(Elements { left: it.length()?, unpacker: it });
        deserialize_tuple => (length: usize): |it, visitor| it.elements(length, visitor);
        deserialize_tuple_struct => (_: &'static str, length: usize): |it, visitor| it.fields(length, visitor);
        deserialize_struct => (_: &'static str, names: &'static [&'static str]):
            |it, visitor| it.note(names).fields(names.len(), visitor);
        deserialize_enum => (_: &'static str, names: &'static [&'static str]): |it, visitor| {
            let [number, check @ ..] = it.note(names).choice::<3>()?;
            names.get(usize::from(number)).filter(|name| name_check(name) == check).ok_or(Unfit)?;
            visitor.visit_enum(Variant(it, number))
        };
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Variant<'a, 'de>(&'a mut Unpacker<'de>, u8);

impl<'a, 'de> de::EnumAccess<'de> for Variant<'a, 'de> {
    type Error = Unfit;
    type Variant = &'a mut Unpacker<'de>;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant)> {
        Ok((seed.deserialize(u32::from(self.1).into_deserializer())?, self.0))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Unpacker<'de> {
    type Error = Unfit;

    get! {
        tuple_variant => (length: usize): |it, visitor| it.fields(length, visitor);
        struct_variant => (names: &'static [&'static str]): |it, visitor| it.note(names).fields(names.len(), visitor);
    }

    fn unit_variant(self) -> Result {
        Ok(())
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }
}

struct Elements<'a, 'de> {
    unpacker: &'a mut Unpacker<'de>,
    left: usize,
}

impl<'de> de::SeqAccess<'de> for Elements<'_, 'de> {
    type Error = Unfit;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.unpacker).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for Elements<'_, 'de> {
    type Error = Unfit;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.unpacker)
    }
}
