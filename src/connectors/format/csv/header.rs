//! Works out a file's separator, line ending and columns from its first rows.

use std::borrow::Cow;

use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor, value};

use super::row;
use super::split::Syntax;
use crate::config::require;
use crate::connectors::format::{Head, as_text};
use crate::error::{Error, Result};
use crate::time::TimeFormat;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The header must be among this many rows that are not blank.
const ROWS_SEARCHED: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub separator: Option<u8>,
    pub headerless: Vec<Vec<String>>,
    pub time_format: TimeFormat,
    /// Whether rows may be typed one by one, so that none can wait for the next.
    pub is_live: bool,
}

pub struct Dialect {
    pub syntax: Syntax,
    /// One with a header. Without, one for each number of columns. Empty for a type read by position.
    pub layouts: Vec<Layout>,
    pub has_header: bool,
    pub time_format: TimeFormat,
}

pub struct Layout {
    pub names: Vec<String>,
    /// The key that the type knows each column by, and the column.
    pub keys: Vec<(Cow<'static, str>, usize)>,
    /// Whether `keys` are all the fields of a struct, in their order.
    pub is_complete: bool,
}

/// What a type asks of a row.
#[derive(Clone, Copy)]
enum Shape {
    Fields(&'static [&'static str]),
    AnyNames,
    Positions,
}

impl Shape {
    fn of<T: DeserializeOwned>() -> Self {
        let mut shape = Self::Positions;
        let _always_fails = T::deserialize(Probe(&mut shape));
        shape
    }
}

struct Probe<'a>(&'a mut Shape);

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, value::Error> {
        Err(value::Error::custom("only a probe"))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, value::Error> {
        *self.0 = Shape::AnyNames;
        self.deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, value::Error> {
        *self.0 = Shape::Fields(fields);
        self.deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, value::Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct enum identifier ignored_any
    }
}

pub fn same_name(a: &str, b: &str) -> bool {
    let letters = |name| str::chars(name).filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase);
    a == b || (letters(a).next().is_some() && letters(a).eq(letters(b)))
}

impl Layout {
    fn new(names: Vec<String>, shape: Shape) -> Self {
        let Shape::Fields(fields) = shape else {
            let named = names.iter().enumerate().filter(|(_, name)| !name.is_empty());
            return Self {
                keys: named.map(|(column, name)| (name.clone().into(), column)).collect(),
                names,
                is_complete: false,
            };
        };
        let field_of = |name: &String| {
            let exact = fields.iter().position(|field| field == name);
            exact.or_else(|| fields.iter().position(|field| same_name(field, name)))
        };
        let mut pairs: Vec<_> =
            names.iter().enumerate().filter_map(|(column, name)| Some((field_of(name)?, column))).collect();
        pairs.sort_unstable();
        let is_complete = pairs.iter().map(|pair| pair.0).eq(0..fields.len());
        Self {
            keys: pairs.into_iter().map(|(field, column)| (fields[field].into(), column)).collect(),
            names,
            is_complete,
        }
    }
}

/// One way to read one of the first rows.
struct Candidate {
    syntax: Syntax,
    layout: Layout,
    start: usize,
    end: usize,
}

pub fn find<T: DeserializeOwned>(head: &Head<'_>, options: &Options) -> Result<Option<(Dialect, usize)>> {
    let is_usable = |byte: u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(&byte);
    require(
        options.separator.is_none_or(is_usable),
        "the separator must be ASCII, and no letter, digit, quote or line break",
    )?;
    let Some(newline) = newline(head) else { return Ok(None) };
    let shape = Shape::of::<T>();
    let separators = options.separator.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
    let syntax = |separator| Syntax { separator, newline, quotes_span_lines: !options.is_live };
    let dialect = |syntax, layouts, has_header| Dialect {
        syntax,
        layouts,
        has_header,
        time_format: options.time_format.clone(),
    };

    let by_separator = separators.iter().map(|&separator| first_rows(head, syntax(separator), shape));
    let mut candidates: Vec<Vec<Candidate>> = by_separator.collect();
    let has_seen_enough = head.is_all || candidates.iter().any(|rows| rows.len() == ROWS_SEARCHED);
    let needs_header = matches!(shape, Shape::Fields(_)) && options.headerless.is_empty();
    if !needs_header {
        candidates.iter_mut().for_each(|rows| rows.truncate(1));
    }
    let matched = |it: &Candidate| if let Shape::Fields(_) = shape { it.layout.keys.len() } else { 0 };
    let rank = |it: &Candidate| (matched(it), std::cmp::Reverse(it.start), it.layout.names.len());
    let Some(best) = candidates.into_iter().flatten().rev().max_by_key(rank) else {
        let is_blank = head.bytes.iter().all(|byte| byte.is_ascii_whitespace() || separators.contains(byte));
        return match (head.is_all, is_blank || !needs_header) {
            (true, false) => Err(no_header(head, shape, newline)),
            (is_all, _) => {
                Ok(is_all.then(|| (dialect(syntax(separators[0]), headerless(options, shape), false), 0)))
            }
        };
    };

    let is_header = match shape {
        Shape::Fields(fields) if matched(&best) * 2 > fields.len() => true,
        Shape::Fields(_) if needs_header && !has_seen_enough => return Ok(None),
        Shape::Fields(_) if needs_header && matched(&best) == 0 => {
            return Err(no_header(head, shape, newline));
        }
        Shape::Fields(_) if needs_header => true,
        Shape::Fields(_) => matched(&best) == best.layout.names.len(),
        Shape::AnyNames => options.headerless.is_empty(),
        Shape::Positions => false,
    };
    if !is_header {
        return Ok(Some((dialect(best.syntax, headerless(options, shape), false), 0)));
    }
    let dialect = dialect(best.syntax, vec![best.layout], true);
    check_header::<T>(head, &dialect, best.start)?;
    Ok(Some((dialect, head.bytes.len().min(best.end + 1))))
}

/// Old Macs end their lines in a carriage return alone.
fn newline(head: &Head<'_>) -> Option<u8> {
    let lone_returns = memchr::memchr_iter(b'\r', head.bytes).take(2).count();
    match memchr::memchr(b'\n', head.bytes) {
        None if lone_returns > usize::from(!head.is_all) => Some(b'\r'),
        None if !head.is_all => None,
        _ => Some(b'\n'),
    }
}

fn first_rows(head: &Head<'_>, syntax: Syntax, shape: Shape) -> Vec<Candidate> {
    let candidate = |span: std::ops::Range<usize>| {
        let mut cells = Vec::new();
        syntax.cells(as_text(&head.bytes[span.clone()]).ok()?, &mut cells).ok()?;
        let names: Vec<String> = cells.into_iter().map(Cow::into_owned).collect();
        let is_blank = names.iter().all(|name| name.bytes().all(|byte| SEPARATORS.contains(&byte)));
        (!is_blank).then(|| Candidate {
            syntax,
            layout: Layout::new(names, shape),
            start: span.start,
            end: span.end,
        })
    };
    let whole = syntax.rows(head.bytes).filter(|span| head.is_all || span.end < head.bytes.len());
    whole.filter_map(candidate).take(ROWS_SEARCHED).collect()
}

fn headerless(options: &Options, shape: Shape) -> Vec<Layout> {
    let named = options.headerless.iter().filter(|_| !matches!(shape, Shape::Positions));
    named.map(|names| Layout::new(names.clone(), shape)).collect()
}

/// Refuses a header that names a field twice, or that has data above it.
fn check_header<T: DeserializeOwned>(head: &Head<'_>, dialect: &Dialect, start: usize) -> Result<()> {
    let line_at = |at| 1 + memchr::memchr_iter(dialect.syntax.newline, &head.bytes[..at]).count();
    let refuse =
        |at, cause: String| Err(Error::data(format_args!("{} line {}: {cause}", head.origin, line_at(at))));
    if let Some([(name, a), (_, b)]) = dialect.layouts[0].keys.windows(2).find(|pair| pair[0].0 == pair[1].0)
    {
        return refuse(
            start,
            format!("columns {} and {} are both called {name:?}; rename one", a + 1, b + 1),
        );
    }
    let mut cells = Vec::new();
    for span in dialect.syntax.rows(&head.bytes[..start]) {
        let is_split = as_text(&head.bytes[span.clone()])
            .and_then(|text| dialect.syntax.cells(text, &mut cells))
            .is_ok();
        let is_full = is_split && cells.len() > 1 && cells.iter().all(|cell| !cell.is_empty());
        if is_full && matches!(row::decode::<T, _>(dialect, &cells), Ok(Some(_))) {
            return refuse(
                span.start,
                format!("this row is above the header, which is on line {}", line_at(start)),
            );
        }
    }
    Ok(())
}

fn no_header(head: &Head<'_>, shape: Shape, newline: u8) -> Error {
    let wanted = if let Shape::Fields(fields) = shape { fields.join(", ") } else { String::new() };
    let first = head.bytes.trim_ascii_start().split(|&byte| byte == newline).next().unwrap_or_default();
    let found = match as_text(first) {
        Ok(line) => {
            format!("its first row starts {:?}", line.trim_end().chars().take(80).collect::<String>())
        }
        Err(fault) => fault.to_string(),
    };
    Error::data(format_args!("{} line 1: there is no header with the columns {wanted}; {found}", head.origin))
}
