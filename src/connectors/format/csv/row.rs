//! Reads the cells of one row into a record.

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::cell::Cell;
use super::header::{Dialect, Layout, same_name};
use crate::connectors::format::Fault;

impl de::Error for Fault {
    fn custom<T: std::fmt::Display>(cause: T) -> Self {
        Self::new(cause)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format_args!("there is no column {field:?}"))
    }
}

/// The record in a row, or `None` for a blank row or a repeat of the header.
pub fn decode<T: DeserializeOwned, C: AsRef<str>>(
    dialect: &Dialect,
    cells: &[C],
) -> Result<Option<T>, Fault> {
    decode_regular(dialect, cells).map_or_else(|| decode_by_name(dialect, cells), |record| Ok(Some(record)))
}

/// The record in a row that has nothing unusual about it.
#[inline(always)]
pub fn decode_regular<T: DeserializeOwned, C: AsRef<str>>(dialect: &Dialect, cells: &[C]) -> Option<T> {
    let [layout] = &dialect.layouts[..] else { return None };
    if !layout.is_complete || layout.names.len() != cells.len() || cells[0].as_ref().is_empty() {
        return None;
    }
    if layout.names.last().is_some_and(|name| name == cells[cells.len() - 1].as_ref()) {
        return None;
    }
    T::deserialize(InFieldOrder(Row { dialect, layout: Some(layout), cells, taken: 0 })).ok()
}

#[inline(never)]
pub fn decode_by_name<T: DeserializeOwned, C: AsRef<str>>(
    dialect: &Dialect,
    cells: &[C],
) -> Result<Option<T>, Fault> {
    let Some(last_used) = cells.iter().rposition(|cell| !cell.as_ref().is_empty()) else { return Ok(None) };
    let is_long_enough = |layout: &Layout| layout.keys.iter().all(|(_, column)| *column < cells.len());
    let exact = dialect.layouts.iter().find(|layout| layout.names.len() == cells.len());
    let layout = exact
        .or(dialect.layouts.iter().find(|layout| last_used < layout.names.len() && is_long_enough(layout)));
    if layout.is_none() && !dialect.layouts.is_empty() {
        let wanted = Vec::from_iter(dialect.layouts.iter().map(|layout| layout.names.join(","))).join(" or ");
        return Err(Fault::new(format_args!("it has {} cell(s), but the columns are {wanted}", cells.len())));
    }
    let is_header = |layout: &Layout| layout.keys.iter().all(|(key, at)| same_name(cells[*at].as_ref(), key));
    match T::deserialize(Row { dialect, layout, cells, taken: 0 }) {
        // Text fields would take a header for a record. With one column, it may well be one.
        Ok(_) if dialect.has_header && layout.is_some_and(|it| it.keys.len() > 1 && is_header(it)) => {
            Ok(None)
        }
        Ok(record) => Ok(Some(record)),
        // Files that were joined end to end have their headers in the middle.
        Err(_) if dialect.has_header && layout.is_some_and(is_header) => Ok(None),
        Err(fault) => Err(fault),
    }
}

struct Row<'a, C> {
    dialect: &'a Dialect,
    /// `None` for a row that is read by position.
    layout: Option<&'a Layout>,
    cells: &'a [C],
    taken: usize,
}

impl<'a, C: AsRef<str>> Row<'a, C> {
    #[inline(always)]
    fn cell(&self, column: usize) -> Cell<'a> {
        Cell { text: self.cells[column].as_ref(), dialect: self.dialect }
    }

    fn read<'de, S: DeserializeSeed<'de>>(&mut self, column: usize, seed: S) -> Result<S::Value, Fault> {
        self.taken += 1;
        seed.deserialize(self.cell(column)).map_err(|fault| match self.layout {
            Some(layout) => fault.in_column(format_args!("{} ({})", column + 1, layout.names[column])),
            None => fault.in_column(column + 1),
        })
    }

    fn keys(&self) -> &'a [(std::borrow::Cow<'static, str>, usize)] {
        self.layout.map_or(&[], |layout| &layout.keys)
    }
}

impl<'de, C: AsRef<str>> Deserializer<'de> for Row<'_, C> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        if self.layout.is_some() {
            return visitor.visit_map(self);
        }
        let record = visitor.visit_seq(&mut self)?;
        match self.cells[self.taken..].iter().all(|cell| cell.as_ref().is_empty()) {
            true => Ok(record),
            false => Err(Fault::new(format_args!(
                "it has {} cells, but {} are expected",
                self.cells.len(),
                self.taken
            ))),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, C: AsRef<str>> SeqAccess<'de> for Row<'_, C> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        (self.taken < self.cells.len()).then(|| self.read(self.taken, seed)).transpose()
    }
}

impl<'de, C: AsRef<str>> MapAccess<'de> for Row<'_, C> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        self.keys().get(self.taken).map(|(key, _)| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        let (_, column) =
            self.keys().get(self.taken).ok_or_else(|| Fault::new("a value was asked for with no key"))?;
        self.read(*column, seed)
    }
}

/// Gives a struct its fields in their order, which saves matching names in every row.
struct InFieldOrder<'a, C>(Row<'a, C>);

impl<'de, C: AsRef<str>> Deserializer<'de> for InFieldOrder<'_, C> {
    type Error = Fault;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        let record = visitor.visit_seq(&mut self)?;
        // Aliases are listed as fields too, and would shift the others.
        if self.0.taken == self.0.keys().len() {
            Ok(record)
        } else {
            Err(Fault::new("a field has two columns"))
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, C: AsRef<str>> SeqAccess<'de> for InFieldOrder<'_, C> {
    type Error = Fault;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        let Some(&(_, column)) = self.0.keys().get(self.0.taken) else { return Ok(None) };
        self.0.taken += 1;
        seed.deserialize(self.0.cell(column)).map(Some)
    }
}
