//! Reads one cell into a field.

use std::str::FromStr;

use serde::de::value::StrDeserializer;
use serde::de::{Deserializer, Visitor};

use super::header::{Dialect, same_name};
use crate::connectors::format::Fault;
use crate::time::SERDE_NAME;

pub struct Cell<'a> {
    pub text: &'a str,
    pub dialect: &'a Dialect,
}

impl Cell<'_> {
    #[cold]
    fn is_not(&self, what: impl std::fmt::Display) -> Fault {
        match self.text.chars().take(60).collect::<String>() {
            start if start.is_empty() => Fault::new(format_args!("it is empty, and must be {what}")),
            start => Fault::new(format_args!("{start:?} is not {what}")),
        }
    }

    #[inline(always)]
    fn digits(&self) -> Option<u64> {
        match self.text.as_bytes() {
            [digit @ b'0'..=b'9'] => Some((digit - b'0').into()),
            bytes => atoi_simd::parse_pos::<u64, false>(bytes).ok(),
        }
    }

    /// Signs, exponents, and the `3.0` that data frames write once a column has a gap.
    #[inline(never)]
    fn other_integer<N: FromStr>(&self) -> Option<N> {
        let text = self.text.trim();
        if let Some((digits, exponent)) = text.split_once(['E', 'e']) {
            // A spreadsheet rounds long numbers to `1.23E+11`, so every digit must be there.
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            let (kept, rest) = fraction.split_at_checked(exponent.parse().ok()?)?;
            return rest.bytes().all(|digit| digit == b'0').then(|| format!("{whole}{kept}").parse().ok())?;
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        // `1.000` is a thousand in much of the world.
        (fraction.len() != 3 && fraction.bytes().all(|digit| digit == b'0')).then(|| whole.parse().ok())?
    }

    fn float<N: FromStr>(&self) -> Result<N, Fault> {
        let text = self.text.trim();
        text.parse().or_else(|_| match text.split_once(',') {
            Some((whole, fraction)) if self.dialect.syntax.separator == b';' || fraction.len() != 3 => {
                format!("{whole}.{fraction}").parse().map_err(|_| self.is_not("a number"))
            }
            Some(_) => Err(self.is_not("a clear number: its comma may mark thousands or decimals")),
            None => Err(self.is_not("a number")),
        })
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $number:ty),*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            match self.digits().and_then(|number| number.try_into().ok()).or_else(|| self.other_integer()) {
                Some(number) => visitor.$visit(number),
                None => Err(self.is_not(format_args!("a whole number from {} to {}", <$number>::MIN, <$number>::MAX))),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Fault;

    /// For a field that does not say what it wants, as under `flatten`. Text stays text unless it is
    /// exactly how a number prints, so `007` keeps its zeros.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        fn exactly<N: FromStr + ToString>(text: &str) -> Option<N> {
            text.parse().ok().filter(|number: &N| number.to_string() == text)
        }
        let is_decimal = self.text.contains('.') && !self.text.starts_with("00");
        match (
            exactly(self.text),
            exactly(self.text),
            exactly(self.text),
            self.text.parse().ok().filter(|_| is_decimal),
        ) {
            (Some(flag), ..) => visitor.visit_bool(flag),
            (_, Some(number), ..) => visitor.visit_u64(number),
            (_, _, Some(number), _) => visitor.visit_i64(number),
            (.., Some(number)) => visitor.visit_f64(number),
            _ => visitor.visit_str(self.text),
        }
    }

    integers!(
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128, deserialize_i8 visit_i8 i8,
        deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64,
        deserialize_i128 visit_i128 i128
    );

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_f32(self.float()?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_f64(self.float()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let is = |words: [&str; 3]| words.iter().any(|word| self.text.eq_ignore_ascii_case(word));
        match (is(["true", "yes", "1"]), is(["false", "no", "0"])) {
            (false, false) => Err(self.is_not("true or false")),
            (flag, _) => visitor.visit_bool(flag),
        }
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_str(self.text)
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_str(self.text)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_str(self.text)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.text.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if name != SERDE_NAME {
            return visitor.visit_newtype_struct(self);
        }
        match self.digits().and_then(|millis| millis.try_into().ok()) {
            Some(millis) => visitor.visit_i64(millis),
            None => {
                visitor.visit_i64(self.dialect.time_format.parse(self.text).map_err(Fault::new)?.millis())
            }
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let similar =
            variants.iter().find(|variant| !variants.contains(&self.text) && same_name(variant, self.text));
        visitor.visit_enum(StrDeserializer::new(similar.unwrap_or(&self.text)))
    }

    serde::forward_to_deserialize_any! {
        bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
