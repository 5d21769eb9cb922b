//! Gathers rows into inserts and upserts of many rows each, within the server's limits.

use foldhash::HashMap;

use super::driver::{self, Column, Driver, Kind};
use crate::connectors::server::value::Value;
use crate::error::{Error, Result};
use crate::state::codec;

const MOST_ROWS: usize = 1024;
/// PostgreSQL's limit. MySQL's is twice this.
const MOST_PARAMETERS: usize = i16::MAX as usize;

/// The statements for one set of columns, and the rows that wait for the next.
pub struct Insert {
    head: String,
    tail: String,
    kinds: Vec<Kind>,
    /// The places of the key's columns, if a statement must not name a key twice.
    unique: Vec<usize>,
    /// By number of rows. Only powers of two are used, so the server prepares few statements.
    statements: HashMap<usize, String>,
    values: Vec<Value>,
    bytes: usize,
}

impl Insert {
    /// With a `key` it is an upsert, which adds to the `added` columns and replaces the others.
    pub fn new<D: Driver>(table: &str, columns: &[Column], key: &[String], added: &[String]) -> Result<Self> {
        let places = |names: &[String]| {
            let lacks = |name| Error::permanent(format!("the records have no field for the column {name:?}"));
            let place = |name| Ok(driver::find(columns, name).ok_or_else(|| lacks(name))?.0);
            names.iter().map(String::as_str).map(place).collect::<Result<Vec<usize>>>()
        };
        let (key, added, table) = (places(key)?, places(added)?, D::quote_table(table));
        let names = Vec::from_iter(columns.iter().map(|column| D::quote(&column.name)));
        let assign = |place: usize| match (&names[place], D::new_value(&names[place])) {
            (name, new) if added.contains(&place) => format!("{name} = {table}.{name} + {new}"),
            (name, new) => format!("{name} = {new}"),
        };
        let updated = (0..names.len()).filter(|place| !key.contains(place) || key.len() >= names.len());
        let conflict = D::on_conflict(&Vec::from_iter(key.iter().map(|&place| names[place].clone())));
        let tail = format!(" {conflict} {}", Vec::from_iter(updated.map(assign)).join(", "));
        Ok(Self {
            head: format!("INSERT INTO {table} ({}) VALUES ", names.join(", ")),
            tail: if key.is_empty() { String::new() } else { tail },
            kinds: columns.iter().map(|column| column.kind).collect(),
            unique: if D::UPDATES_TWICE { Vec::new() } else { key },
            statements: HashMap::default(),
            values: Vec::new(),
            bytes: 0,
        })
    }

    /// Takes a row whose values have about this many bytes.
    pub fn add<D: Driver>(&mut self, connection: &mut D, row: &mut Vec<Value>, bytes: usize) -> Result<()> {
        if self.bytes + bytes > connection.most_bytes().min(16 << 20) {
            self.send(connection)?;
        }
        self.bytes += bytes;
        let converted =
            row.drain(..).zip(&self.kinds).map(|(value, kind)| kind.convert(&value).unwrap_or(value));
        self.values.extend(converted);
        let most_rows = 1 << (MOST_PARAMETERS / self.kinds.len()).clamp(1, MOST_ROWS).ilog2();
        if self.values.len() == most_rows * self.kinds.len() { self.send(connection) } else { Ok(()) }
    }

    /// Sends the rows that wait.
    pub fn send<D: Driver>(&mut self, connection: &mut D) -> Result<()> {
        let (width, mut rounds) = (self.kinds.len(), self.rounds()?);
        for values in &mut rounds {
            let mut values = values.drain(..);
            while values.len() > 0 {
                let rows = 1 << (values.len() / width).ilog2();
                let sql = self.statements.entry(rows).or_insert_with(|| {
                    let row = |row| {
                        Vec::from_iter((1..=width).map(|it| D::placeholder(row * width + it))).join(",")
                    };
                    format!("{}({}){}", self.head, Vec::from_iter((0..rows).map(row)).join("),("), self.tail)
                });
                connection.execute(sql, values.by_ref().take(rows * width))?;
            }
        }
        (self.values, self.bytes) = (rounds.swap_remove(0), 0);
        Ok(())
    }

    /// Deals the rows out so that each key's first is in the first round, its second in the next, and so on.
    fn rounds(&mut self) -> Result<Vec<Vec<Value>>> {
        if self.unique.is_empty() {
            return Ok(vec![std::mem::take(&mut self.values)]);
        }
        let (mut rounds, mut seen) = (vec![Vec::new()], HashMap::<Vec<u8>, usize>::default());
        let mut values = self.values.drain(..);
        while values.len() > 0 {
            let mut key = Vec::new();
            self.unique.iter().try_for_each(|&place| codec::append(&mut key, &values.as_slice()[place]))?;
            let round = *seen.entry(key).and_modify(|round| *round += 1).or_default();
            rounds.resize_with(rounds.len().max(round + 1), Vec::new);
            rounds[round].extend(values.by_ref().take(self.kinds.len()));
        }
        Ok(rounds)
    }
}
