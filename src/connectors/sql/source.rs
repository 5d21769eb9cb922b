//! Streams the rows of a query, and goes on after the last one that a checkpoint covers.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::driver::{self, Column, Driver, Kind, subquery};
use crate::config::{MAX_PARALLELISM, require};
use crate::connectors::server::fields;
use crate::connectors::server::pool::Pool;
use crate::connectors::server::pump::{Chunk, Intake, Pump};
use crate::connectors::server::row::Row;
use crate::connectors::server::value::Value;
use crate::connectors::source::{IntoSource, Plugged};
use crate::error::{Error, Result};
use crate::runtime::source::{Connector, Feed, Opening, Origin};
use crate::state::codec;

/// The rows of a query, from [`Database::query`](super::Database::query). They are streamed, not held.
#[must_use = "pass it to `Job::source`"]
pub struct SqlSource<D: Driver, T> {
    query: Query<D>,
    row: PhantomData<fn() -> T>,
}

struct Query<D: Driver> {
    pool: Arc<Pool<D>>,
    sql: String,
    values: Result<Vec<Value>>,
    key: Option<String>,
    split: Option<(Range<i64>, usize)>,
}

impl<D: Driver, T> SqlSource<D, T> {
    pub(super) fn new(pool: Arc<Pool<D>>, sql: String) -> Self {
        Self { query: Query { pool, sql, values: Ok(Vec::new()), key: None, split: None }, row: PhantomData }
    }

    /// Binds a value to the query's next placeholder.
    pub fn bind(mut self, value: impl Serialize) -> Self {
        let value = fields::whole(&value, &mut Vec::new());
        self.query.values = self.query.values.and_then(|values| Ok([values, vec![value?]].concat()));
        self
    }

    /// Reads in the order of this column, and after a restart asks only for the rows past the last.
    /// It should be indexed, must not be NULL, and need not be unique.
    ///
    /// Without it, a restart runs the whole query again and passes over the rows it has had. If those
    /// are not the same rows in the same order, the job fails.
    pub fn order_by(mut self, column: impl Into<String>) -> Self {
        self.query.key = Some(column.into());
        self
    }

    /// Reads this many ranges of the [`order_by`](Self::order_by) column, a whole number, as partitions.
    /// `keys` only places the cuts: rows outside it are read too.
    pub fn split(mut self, keys: Range<i64>, partitions: usize) -> Self {
        self.query.split = Some((keys, partitions));
        self
    }
}

impl<D: Driver, T: DeserializeOwned + Send + 'static> IntoSource for SqlSource<D, T> {
    type Record = T;

    fn into_source(self) -> Plugged<T> {
        Plugged::new(Rows(Arc::new(self.query)))
    }
}

struct Rows<D: Driver>(Arc<Query<D>>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    rows: u64,
    last_key: Option<Value>,
    /// Without a key: of all the rows so far.
    checksum: u32,
}

impl<D: Driver> Origin for Rows<D> {
    fn shape(&self) -> String {
        // A position means nothing in another query, whose text may hold secrets.
        let words = Vec::from_iter(self.0.sql.split_whitespace()).join(" ");
        let mut bytes = words.into_bytes();
        let _plain_data = codec::append(&mut bytes, &self.0.values.as_ref().ok());
        let order = self.0.key.as_ref().map_or(String::new(), |key| format!(" by {key}"));
        format!("the query with the checksum {:08x}{order} as input", crc32fast::hash(&bytes))
    }

    fn is_bounded(&self) -> bool {
        true
    }

    /// Each is named by its range, such as `100..200`. The first and the last are open.
    fn partitions(&self, _: usize, stored: &[String]) -> Result<Vec<String>> {
        self.0.values.as_ref().map_err(Error::clone)?;
        let (keys, count) = self.0.split.clone().unwrap_or((0..1, 1));
        require(
            self.0.split.is_none() || self.0.key.is_some(),
            "`split` needs the column named with `order_by`",
        )?;
        let rule =
            format_args!("`split` needs a range that is not empty, and 1 to {MAX_PARALLELISM} partitions");
        require(!keys.is_empty() && (1..=MAX_PARALLELISM).contains(&count), rule)?;
        let width = i128::from(keys.end) - i128::from(keys.start);
        let inner = (1..count as i128)
            .map(|part| (i128::from(keys.start) + width * part / count as i128).to_string());
        let mut cuts = Vec::from_iter([String::new()].into_iter().chain(inner));
        cuts.dedup();
        cuts.push(String::new());
        Ok(if stored.is_empty() {
            cuts.windows(2).map(|ends| ends.join("..")).collect()
        } else {
            stored.to_vec()
        })
    }
}

impl<D: Driver, T: DeserializeOwned + Send + 'static> Connector<T> for Rows<D> {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<T>>> {
        let (from, to) = opening.partition.split_once("..").unwrap_or_default();
        let (query, range) = (Arc::clone(&self.0), [from.parse().ok(), to.parse().ok()]);
        let is_checked = opening.settings.checkpoints.is_some();
        Pump::open(&opening, move |position, intake| {
            let read = query.pool.connect().and_then(|mut connection| match &query.key {
                Some(key) => query.read_by_key(&mut connection, key, range, position, intake),
                None => query.read_by_count(&mut connection, is_checked, position, intake),
            });
            read.map_err(|error| query.pool.address.blame(error))
        })
    }
}

impl<D: Driver> Query<D> {
    fn read_by_count<T: DeserializeOwned>(
        &self,
        connection: &mut D,
        is_checked: bool,
        stored: Position,
        intake: &Intake<T, Position>,
    ) -> Result<()> {
        let names = driver::names(&connection.describe(&self.sql)?.columns);
        let (mut chunk, mut bytes) = (Chunk::at(Position::default()), Vec::new());
        let changed = || {
            Error::snapshot(format_args!(
                "the query's first {} rows are not those read before, so it cannot go on after them; give it an \
                 ORDER BY or, for a table that changes, use `order_by`",
                stored.rows
            ))
        };
        connection.query(&self.sql, self.values.clone()?, |values| {
            let Some(wanted) = intake.wanted() else { return Ok(false) };
            chunk.position.rows += 1;
            if is_checked {
                bytes.clear();
                codec::append(&mut bytes, &(chunk.position.checksum, values))?;
                chunk.position.checksum = crc32fast::hash(&bytes);
            }
            let Position { rows, checksum, .. } = chunk.position;
            if rows <= stored.rows {
                return if rows == stored.rows && checksum != stored.checksum {
                    Err(changed())
                } else {
                    Ok(true)
                };
            }
            chunk.add(Row { names: &names, values }.decode(|| format!("{}, row {rows}", self.pool.address)));
            if chunk.len() >= wanted {
                intake.send(chunk.take());
            }
            Ok(true)
        })?;
        if chunk.position.rows < stored.rows {
            return Err(changed());
        }
        intake.send(chunk);
        Ok(())
    }

    /// A chunk ends only where the key changes, so no position falls among rows that the server may
    /// give in another order.
    fn read_by_key<T: DeserializeOwned>(
        &self,
        connection: &mut D,
        key: &str,
        range: [Option<i64>; 2],
        stored: Position,
        intake: &Intake<T, Position>,
    ) -> Result<()> {
        let columns = connection.describe(&self.sql)?.columns;
        let names = driver::names(&columns);
        let missing = || Error::permanent(format!("the query has no column {key:?}; it has {names:?}"));
        let (place, column) = driver::find(&columns, key).ok_or_else(missing)?;
        self.check_key(connection, column)?;
        let (sql, values) = self.ordered(column, range, &stored)?;
        let (mut chunk, mut sort_key) = (Chunk::at(stored), Value::Null);
        connection.query(&sql, values, |values| {
            let Some(wanted) = intake.wanted() else { return Ok(false) };
            let (values, extra) = values.split_at(names.len());
            let (key, new_sort_key) = (&values[place], extra.first().unwrap_or(&values[place]));
            if chunk.len() >= wanted && *new_sort_key != sort_key {
                intake.send(chunk.take());
            }
            sort_key.clone_from(new_sort_key);
            chunk.position.last_key = Some(key.clone());
            let origin = || format!("{}, the row with {} {key}", self.pool.address, column.name);
            chunk.add(Row { names: &names, values }.decode(origin));
            Ok(true)
        })?;
        intake.send(chunk);
        Ok(())
    }

    /// No comparison finds a NULL, so such rows would be left out.
    fn check_key(&self, connection: &mut D, Column { name, kind }: &Column) -> Result<()> {
        let rule = format_args!("`split` needs a column of whole numbers, and {name:?} is not one");
        require(self.split.is_none() || *kind == Kind::Whole, rule)?;
        require(
            *kind != Kind::Unordered,
            format_args!("{name:?} is an ENUM or a SET, which cannot be an ordered key"),
        )?;
        let sql =
            format!("SELECT 1 FROM {} AS q WHERE {} IS NULL LIMIT 1", subquery(&self.sql), D::quote(name));
        connection.query(&sql, self.values.clone()?, |_| {
            Err(Error::data(format_args!(
                "the rows cannot be read in the order of {name:?}, which is NULL in some"
            )))
        })
    }

    fn ordered(
        &self,
        column: &Column,
        [from, to]: [Option<i64>; 2],
        stored: &Position,
    ) -> Result<(String, Vec<Value>)> {
        let (key, mut values) = (D::quote(&column.name), self.values.clone()?);
        let mut sql = match column.kind {
            Kind::Text => format!("SELECT q.*, {} AS greenwave_sort_key", D::sort_key(&key)),
            _ => "SELECT q.*".into(),
        };
        sql += &format!(" FROM {} AS q WHERE TRUE", subquery(&self.sql));
        // A cut may be too large for the column's own type, which PostgreSQL would give to a placeholder.
        for (comparison, cut) in [(">=", from), ("<", to)] {
            sql.extend(cut.map(|cut| format!(" AND {key} {comparison} {cut}")));
        }
        if let Some(last) = &stored.last_key {
            values.push(last.clone());
            sql += &format!(" AND {key} > {}", D::placeholder(values.len()));
        }
        Ok((format!("{sql} ORDER BY {key}"), values))
    }
}
