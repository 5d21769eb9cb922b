//! MySQL, MariaDB and PostgreSQL. All but the drivers is shared.

mod driver;
mod insert;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
pub mod sink;
pub mod source;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::driver::Driver;
use self::sink::{SqlSink, Target};
use self::source::SqlSource;
use super::server::address::Address;
use super::server::fields::Fields;
use super::server::lookup::Lookup;
use super::server::pool::{Lease, Pool};
use super::server::row::Row;
use crate::error::{Error, Result};
use crate::record::Key;

/// A MySQL or MariaDB server. See its [page](crate::manual::sql).
#[cfg(feature = "mysql")]
pub type MySql = Database<mysql::Session>;

/// A PostgreSQL server. See its [page](crate::manual::sql).
#[cfg(feature = "postgres")]
pub type Postgres = Database<postgres::Session>;

/// An SQL server, and a pool of up to 16 connections to it that all clones share.
///
/// Use it as `MySql` or `Postgres`. Write placeholders as the server does: `?`, or `$1`, `$2`.
pub struct Database<D: Driver>(Arc<Pool<D>>);

impl<D: Driver> Clone for Database<D> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<D: Driver> fmt::Debug for Database<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.address, f)
    }
}

impl<D: Driver> Database<D> {
    /// Checks the URL. It connects only when a connection is needed.
    pub fn new(url: &str) -> Result<Self> {
        let mut address = Address::parse(url, D::SCHEMES)?;
        let config = D::configure(&mut address)?;
        Ok(Self(Pool::new(address, config)))
    }

    /// A source of a query's rows, read into a struct by name or a tuple by place.
    pub fn query<T: DeserializeOwned>(&self, sql: impl Into<String>) -> SqlSource<D, T> {
        SqlSource::new(Arc::clone(&self.0), sql.into())
    }

    /// A sink that inserts a row per record: a struct's fields into the columns of their names, or a
    /// tuple's parts into the table's first columns.
    pub fn insert(&self, table: impl Into<String>) -> SqlSink<D> {
        self.upsert(table, [""; 0])
    }

    /// As [`insert`](Self::insert), but a row with the same `key`, which must be a unique index, is updated.
    pub fn upsert(&self, table: impl Into<String>, key: impl IntoIterator<Item: Into<String>>) -> SqlSink<D> {
        let key = key.into_iter().map(Into::into).collect();
        SqlSink::new(Arc::clone(&self.0), Target::Table { name: table.into(), key, added: Vec::new() })
    }

    /// A sink that runs a statement per record, with the record's fields bound in their order.
    pub fn statement(&self, sql: impl Into<String>) -> SqlSink<D> {
        SqlSink::new(Arc::clone(&self.0), Target::Statement(sql.into()))
    }

    /// For a lookup join: the rows of a query, with the key or its parts bound.
    pub fn lookup<K: Key, V: DeserializeOwned + Clone + Send + 'static>(
        &self,
        sql: impl Into<String>,
    ) -> Lookup<K, V> {
        let (pool, sql) = (Arc::clone(&self.0), sql.into());
        Lookup::new(move |key| {
            let (key, mut matches) = (Fields::of(key, &mut Vec::new())?.values, Vec::new());
            let asked = pool.ask(|connection| {
                let names = driver::names(&connection.describe(&sql)?.columns);
                connection.query(&sql, key, |values| {
                    matches
                        .push(Row { names: &names, values }.decode(|| "a row".into()).map_err(Error::data)?);
                    Ok(true)
                })
            });
            asked.map(|()| matches).map_err(|error| pool.address.blame(error))
        })
    }

    /// Runs one statement now, with `values` bound: a tuple, a lone value, or `()` for none. It blocks.
    pub fn execute(&self, sql: &str, values: impl Serialize) -> Result<()> {
        let values = Fields::of(&values, &mut Vec::new())?.values;
        let mut connection = self.connection()?.0;
        let done = connection.describe(sql).and_then(|statement| match statement.parameters {
            0 => connection.execute(sql, std::iter::empty()),
            _ => connection.execute(sql, values.into_iter()),
        });
        done.map_err(|error| self.0.address.blame(error))
    }

    /// Borrows a connection from the pool, for `foreach_partition` or a sink of your own.
    ///
    /// It blocks, so call it and use the connection outside async tasks.
    pub fn connection(&self) -> Result<SqlConnection<D>> {
        self.0.get().map(SqlConnection).map_err(|error| self.0.address.blame(error))
    }
}

/// A pooled `mysql::Conn` or `postgres::Client`. Dropping it gives it back.
pub struct SqlConnection<D: Driver>(Lease<D>);

impl<D: Driver> Deref for SqlConnection<D> {
    type Target = D::Client;

    fn deref(&self) -> &D::Client {
        self.0.client()
    }
}

impl<D: Driver> DerefMut for SqlConnection<D> {
    fn deref_mut(&mut self) -> &mut D::Client {
        self.0.client_mut()
    }
}
