//! Writes a checkpoint's rows and its line in the ledger in one transaction.

use std::sync::Arc;

use serde::Serialize;

use super::driver::{self, Column, Driver, Kind};
use super::insert::Insert;
use crate::config::require;
use crate::connectors::server::fields::{self, Fields};
use crate::connectors::server::ledger::{Server, ServerSink, Tally};
use crate::connectors::server::pool::{Lease, Pool};
use crate::connectors::server::value::Value;
use crate::error::{Error, ErrorKind, Result};
use crate::state::codec::Reader;

const LEDGER: &str = "greenwave_ledger";
/// The most that the protocol adds to a value as checkpoints encode it.
const BYTES_PER_VALUE: usize = 16;

#[derive(Clone)]
pub enum Target {
    Table { name: String, key: Vec<String>, added: Vec<String> },
    Statement(String),
}

/// Where [`Stream::write_to`](crate::Stream::write_to) puts rows. A [`Database`](super::Database) makes it.
#[must_use = "pass it to `write_to`"]
pub struct SqlSink<D: Driver> {
    pool: Arc<Pool<D>>,
    target: Target,
    adds: bool,
}

impl<D: Driver> SqlSink<D> {
    pub(super) fn new(pool: Arc<Pool<D>>, target: Target) -> Self {
        Self { pool, target, adds: false }
    }

    /// Makes an upsert add to this column of a row that exists: `count = count + new`.
    pub fn adding(mut self, column: impl Into<String>) -> Self {
        if let Target::Table { added, .. } = &mut self.target {
            added.push(column.into());
        }
        Self { adds: true, ..self }
    }
}

impl<D: Driver, T: Serialize> ServerSink<T> for SqlSink<D> {
    type Server = Rows<D>;

    fn shape(&self) -> Result<String> {
        let is_upsert = matches!(&self.target, Target::Table { key, .. } if !key.is_empty());
        require(is_upsert || !self.adds, "`adding` belongs after an `upsert` with a key")?;
        // The table and the statement may change, which is one way past a row that the server refuses.
        Ok("rows for an SQL server".into())
    }

    fn server(&self) -> Rows<D> {
        let (pool, target) = (Arc::clone(&self.pool), self.target.clone());
        Rows { pool, target, facts: Facts::default(), insert: None, transaction: None }
    }
}

pub struct Rows<D: Driver> {
    pool: Arc<Pool<D>>,
    target: Target,
    facts: Facts,
    /// For the field names and the number of values of the last record.
    insert: Option<(Vec<String>, usize, Insert)>,
    transaction: Option<Transaction<D>>,
}

#[derive(Default)]
struct Facts {
    columns: Vec<Column>,
    parameters: usize,
    most_bytes: usize,
}

struct Transaction<D: Driver> {
    connection: Lease<D>,
    writer: Option<u64>,
    rows: i64,
}

impl<D: Driver> Transaction<D> {
    /// Adds its rows to the writer's line in the ledger, which stays locked until the commit.
    fn enter(&mut self, writer: u64) -> Result<()> {
        let columns = ["writer", "records"].map(|name| Column { name: name.into(), kind: Kind::Whole });
        let mut entry = Insert::new::<D>(LEDGER, &columns, &["writer".into()], &["records".into()])?;
        entry.add(&mut *self.connection, &mut vec![Value::Int(writer as i64), Value::Int(self.rows)], 0)?;
        entry.send(&mut *self.connection)
    }
}

impl<D: Driver> Rows<D> {
    fn learn(&mut self, keeps_ledger: bool) -> Result<()> {
        // A pooled connection would remember the table as it was.
        let mut connection = self.pool.connect()?;
        let driver::Description { columns, parameters } = match &self.target {
            Target::Statement(sql) => connection.describe(sql)?,
            Target::Table { name, .. } => {
                let description = connection.describe(&format!("SELECT * FROM {}", D::quote_table(name)))?;
                keeps_ledger.then(|| connection.check_transactional(name)).transpose()?;
                description
            }
        };
        self.facts = Facts { columns, parameters, most_bytes: connection.most_bytes() };
        // A user who may not create tables can still use a ledger that is there.
        let probe = format!("SELECT writer, records FROM {LEDGER} WHERE FALSE");
        if keeps_ledger && connection.run(&probe).is_err() {
            let columns = "writer BIGINT PRIMARY KEY, records BIGINT NOT NULL";
            let create = format!("CREATE TABLE {LEDGER} ({columns}){}", D::TABLE_OPTIONS);
            let made_by_another =
                |error: Error| error.advice(format_args!("exactly-once output needs `{create}`"));
            connection
                .run(&create)
                .or_else(|error| connection.run(&probe).map_err(|_| made_by_another(error)))?;
        }
        Ok(())
    }

    /// Makes sure that records with these fields have a statement, after sending those with others.
    fn adapt(&mut self, Fields { names, values }: &Fields<'_>) -> Result<()> {
        let (Facts { columns, parameters, .. }, count) = (&self.facts, values.len());
        let Target::Table { name: table, key, added } = &self.target else {
            let message = || format!("the statement takes {parameters} value(s), and a record has {count}");
            return if count == *parameters { Ok(()) } else { Err(Error::permanent(message())) };
        };
        if self.insert.as_ref().is_some_and(|(known, width, _)| *width == count && known == names) {
            return Ok(());
        }
        if let (Some((.., insert)), Some(transaction)) = (&mut self.insert, &mut self.transaction) {
            insert.send(&mut *transaction.connection)?;
        }
        let misfit = |what: String| {
            Error::permanent(format!("{what}; the table {table:?} has {:?}", driver::names(columns)))
        };
        let column = |name: &&str| {
            Ok(driver::find(columns, name)
                .ok_or_else(|| misfit(format!("the field {name:?} has no column")))?
                .1
                .clone())
        };
        let chosen = match columns.get(..count) {
            _ if !names.is_empty() => names.iter().map(column).collect::<Result<_>>()?,
            Some(first) if count > 0 => first.to_vec(),
            _ => return Err(misfit(format!("a record has {count} values"))),
        };
        let names = names.iter().map(|&name| name.to_owned()).collect();
        self.insert = Some((names, count, Insert::new::<D>(table, &chosen, key, added)?));
        Ok(())
    }

    /// Passes on each encoded record, and about how many bytes it has in a statement.
    fn for_each(
        &mut self,
        bytes: &[u8],
        mut take: impl FnMut(&mut Self, &mut Vec<Value>, usize) -> Result<()>,
    ) -> Result<()> {
        let (mut reader, mut fields) = (Reader::new(bytes), Fields::default());
        while !reader.is_empty() {
            let before = reader.rest().len();
            fields.read(&mut reader)?;
            self.adapt(&fields)?;
            let size =
                |value: &Value| if let Value::Nested(json) = value { json.to_string().len() } else { 0 };
            let extra: usize = fields.values.iter().map(|value| BYTES_PER_VALUE + size(value)).sum();
            take(self, &mut fields.values, before - reader.rest().len() + extra)?;
        }
        Ok(())
    }

    fn start(&mut self, writer: Option<u64>) -> Result<Option<u64>> {
        let transaction =
            self.transaction.insert(Transaction { connection: self.pool.get()?, writer, rows: 0 });
        transaction.connection.run("START TRANSACTION")?;
        let (Some(writer), mut written) = (writer, None) else { return Ok(None) };
        // This waits for a commit that a killed process has left under way.
        transaction.enter(writer)?;
        let sql = format!("SELECT records FROM {LEDGER} WHERE writer = {} FOR UPDATE", D::placeholder(1));
        transaction.connection.query(&sql, vec![Value::Int(writer as i64)], |row| {
            written = if let [Value::Int(records)] = row { u64::try_from(*records).ok() } else { None };
            Ok(true)
        })?;
        Ok(Some(written.unwrap_or(0)))
    }

    fn finish(&mut self) -> Result<()> {
        let Some(transaction) = &mut self.transaction else { return Ok(()) };
        self.insert.iter_mut().try_for_each(|(.., insert)| insert.send(&mut *transaction.connection))?;
        transaction.writer.map_or(Ok(()), |writer| transaction.enter(writer))?;
        transaction.connection.run("COMMIT")?;
        self.transaction = None;
        Ok(())
    }

    fn blame(&self, error: Error) -> Error {
        let is_held = self.transaction.as_ref().is_some_and(|transaction| transaction.writer.is_some());
        let error = self.pool.address.blame(error);
        match error.kind() {
            ErrorKind::Permanent if is_held => error.advice(
                "none of this checkpoint's rows is written; with a state directory, put the table or the sink right \
                 and run the job again",
            ),
            _ => error,
        }
    }
}

impl<D: Driver, T: Serialize> Server<T> for Rows<D> {
    fn open(&mut self, keeps_ledger: bool) -> Result<()> {
        self.learn(keeps_ledger).map_err(|error| self.blame(error))
    }

    fn encode(&mut self, records: &[T], bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        records.iter().try_for_each(|record| fields::encode(bytes, record))?;
        let has_nul = |value: &Value| match value {
            Value::Text(text) => text.contains('\0'),
            Value::Nested(json) => json.to_string().replace("\\\\", "").contains("\\u0000"),
            _ => false,
        };
        let checked = self.for_each(&bytes[start..], |rows, values, size| match rows.facts.most_bytes {
            _ if !D::TEXT_MAY_HAVE_NUL && values.iter().any(has_nul) => {
                Err(Error::data("a record has a NUL character in its text, which the server cannot store; remove it, or write bytes"))
            }
            most if size > most => Err(Error::data(format_args!(
                "a record has about {size} bytes, and the server takes {most} in one statement"
            ))),
            _ => Ok(()),
        });
        checked.map_err(|error| self.blame(error))
    }

    fn begin(&mut self, writer: Option<u64>) -> Result<Option<u64>> {
        self.start(writer).map_err(|error| self.blame(error))
    }

    fn write(&mut self, bytes: &[u8], _: Tally, mut skipped: usize) -> Result<()> {
        let written = self.for_each(bytes, |rows, values, size| {
            let Some(transaction) = rows.transaction.as_mut().filter(|_| skipped == 0) else {
                skipped = skipped.saturating_sub(1);
                return Ok(());
            };
            transaction.rows += 1;
            match (&rows.target, &mut rows.insert) {
                (Target::Statement(sql), _) => transaction.connection.execute(sql, values.drain(..)),
                (_, insert) => {
                    insert.iter_mut().try_for_each(|it| it.2.add(&mut *transaction.connection, values, size))
                }
            }
        });
        written.map_err(|error| self.blame(error))
    }

    fn commit(&mut self) -> Result<()> {
        self.finish().map_err(|error| self.blame(error))
    }

    fn close(&mut self) {
        self.insert = None;
        self.transaction.take().into_iter().for_each(|transaction| transaction.connection.discard());
    }
}
