//! What differs between SQL servers.

use crate::connectors::server::address::Address;
use crate::connectors::server::pool::Connect;
use crate::connectors::server::value::Value;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Whole,
    DateTime,
    Text,
    Binary,
    /// Sorted in one order, and compared in another.
    #[cfg_attr(not(feature = "mysql"), allow(dead_code))]
    Unordered,
    Other,
}

impl Kind {
    /// The value that a column of this kind should get, where the server would misread the given one.
    #[inline]
    pub fn convert(self, value: &Value) -> Option<Value> {
        match (self, value) {
            (Self::Whole, Value::Time(micros, _)) => Some(Value::Int(micros.div_euclid(1000))),
            (Self::DateTime, Value::Text(text)) => Value::of_instant(text),
            (Self::Text, Value::Time(..)) => Some(Value::Text(value.to_string())),
            (Self::Binary, Value::Nested(list)) => {
                serde::Deserialize::deserialize(&**list).ok().map(Value::Bytes)
            }
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
}

pub struct Description {
    pub columns: Vec<Column>,
    pub parameters: usize,
}

/// A connection. It prepares each statement once, and binds every value.
pub trait Driver: Connect {
    /// The client's own connection type.
    type Client;

    const SCHEMES: &[&str];
    const QUOTE: char;
    /// What follows `CREATE TABLE`, for a table that takes part in transactions.
    const TABLE_OPTIONS: &str;

    fn configure(address: &mut Address) -> Result<Self::Config>;
    fn client(&self) -> &Self::Client;
    fn client_mut(&mut self) -> &mut Self::Client;

    /// Counted from 1.
    fn placeholder(number: usize) -> String;

    /// The words after an `INSERT` that lead in to its assignments for rows that exist, and how to
    /// refer to the new value of a column there. Names are quoted already.
    fn on_conflict(keys: &[String]) -> String;
    fn new_value(column: &str) -> String;

    /// Whether one upsert may name a key twice.
    const UPDATES_TWICE: bool;
    const TEXT_MAY_HAVE_NUL: bool;

    /// An expression for a text column that is equal just where the column's collation says so.
    fn sort_key(column: &str) -> String;

    /// The most bytes of values that one statement may have.
    fn most_bytes(&self) -> usize;

    /// Refuses a table in which a transaction would not be undone.
    fn check_transactional(&mut self, table: &str) -> Result<()>;

    /// Runs a statement with no values, without preparing it.
    fn run(&mut self, sql: &str) -> Result<()>;

    fn describe(&mut self, sql: &str) -> Result<Description>;
    fn execute(&mut self, sql: &str, values: impl Iterator<Item = Value>) -> Result<()>;

    /// Passes on each row as it arrives. If `take` says no more, the connection is of no further use.
    fn query(
        &mut self,
        sql: &str,
        values: Vec<Value>,
        take: impl FnMut(&[Value]) -> Result<bool>,
    ) -> Result<()>;

    fn quote(name: &str) -> String {
        let quote = Self::QUOTE;
        format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
    }

    /// A dot stands between a schema and a table.
    fn quote_table(name: &str) -> String {
        Vec::from_iter(name.splitn(2, '.').map(Self::quote)).join(".")
    }
}

/// Finds a column by its exact name, or else in any letter case.
pub fn find<'a>(columns: &'a [Column], name: &str) -> Option<(usize, &'a Column)> {
    let exact = columns.iter().position(|column| column.name == name);
    let place = exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))?;
    Some((place, &columns[place]))
}

pub fn names(columns: &[Column]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}

/// A user's query in a form that can stand inside another.
pub fn subquery(sql: &str) -> String {
    format!("(\n{}\n)", sql.trim_end_matches(|end: char| end == ';' || end.is_whitespace()))
}
