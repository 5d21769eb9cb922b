//! Redis: streams, keys and hashes.

pub mod sink;
pub mod source;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::{Client, Connection, ConnectionLike, RedisError};
use serde::de::DeserializeOwned;

use self::source::RedisSource;
use super::server::address::Address;
use super::server::lookup::Lookup;
use super::server::pool::{Connect, Pool};
use super::server::row::{Cell, Row};
use super::server::value::Value;
use super::server::{CONNECT_TIMEOUT, blames_certificate, fault, fields};
use crate::error::{Error, Result};
use crate::record::Key;

/// No request of ours takes long, so a server that is silent for this long has hung.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// The errors of a server that is starting, busy, full or failing over.
const PASSING: [&str; 8] =
    ["BUSY", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "OOM", "READONLY", "TRYAGAIN"];

/// A Redis server, and a pool of up to 16 connections to it that all clones share. See its
/// [page](crate::manual::redis).
#[derive(Clone)]
pub struct Redis(Arc<Pool<Connection>>);

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.address, f)
    }
}

fn classify(error: RedisError) -> Error {
    let (message, is_link) = (error.to_string(), error.is_io_error());
    // A transaction has an error for each of its commands.
    let refusals = error.into_server_errors().unwrap_or_default();
    let is_passing = refusals.iter().any(|(_, refusal)| PASSING.contains(&refusal.code()));
    fault(
        (is_link && !blames_certificate(&message)) || is_passing || message.contains("max number of clients"),
        message,
    )
}

impl Connect for Connection {
    type Config = Client;

    fn connect(client: &Client) -> Result<Self> {
        let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT).map_err(classify)?;
        connection.set_read_timeout(Some(REPLY_TIMEOUT)).map_err(classify)?;
        connection.set_write_timeout(Some(REPLY_TIMEOUT)).map_err(classify)?;
        Ok(connection)
    }

    fn is_alive(&mut self) -> bool {
        self.check_connection()
    }
}

impl Redis {
    /// Checks the URL, which begins with `redis://` or, for TLS, `rediss://`. It connects only when a
    /// connection is needed.
    pub fn new(url: &str) -> Result<Self> {
        let mut address = Address::parse(url, &["redis", "rediss"])?;
        // Replies are read in the shapes that every server gives by default.
        address.take("protocol");
        let client =
            Client::open(address.url().as_str()).map_err(|cause| address.blame(Error::invalid(cause)))?;
        Ok(Self(Pool::new(address, client)))
    }

    /// A source of a stream's entries, each read into a struct by the names of its fields.
    pub fn read_stream<T: DeserializeOwned>(&self, key: impl Into<String>) -> RedisSource<T> {
        RedisSource::new(self.clone(), key.into())
    }

    /// For a lookup join: the value at a key, as [`set`](Self::set) writes it.
    pub fn lookup<K: Key, V: DeserializeOwned + Clone + Send + 'static>(&self) -> Lookup<K, V> {
        self.lookup_with("GET", |key, value: Option<Vec<u8>>| {
            let unfit = |cause| Error::data(format_args!("the key {key}: {cause}"));
            value
                .map(|bytes| V::deserialize(Cell(&Value::of_text_or_bytes(bytes))).map_err(unfit))
                .transpose()
        })
    }

    /// For a lookup join: the hash at a key, read into a struct.
    pub fn lookup_hash<K: Key, V: DeserializeOwned + Clone + Send + 'static>(&self) -> Lookup<K, V> {
        self.lookup_with("HGETALL", |key, pairs: Vec<(String, Vec<u8>)>| {
            let (names, values): (Vec<_>, Vec<_>) =
                pairs.into_iter().map(|(name, bytes)| (name, Value::of_text_or_bytes(bytes))).unzip();
            let row = (!names.is_empty()).then_some(Row { names: &names, values: &values });
            row.map(|row| row.decode(|| format!("the key {key}")).map_err(Error::data)).transpose()
        })
    }

    fn lookup_with<K: Key, R: redis::FromRedisValue, V: Clone + Send + 'static>(
        &self,
        command: &'static str,
        decode: impl Fn(&Value, R) -> Result<Option<V>> + Send + Sync + 'static,
    ) -> Lookup<K, V> {
        let pool = Arc::clone(&self.0);
        Lookup::new(move |key| {
            let key = fields::whole(key, &mut Vec::new())?;
            let reply =
                pool.ask(|it| key.with_bytes(|key| redis::cmd(command).arg(key).query(it).map_err(classify)));
            reply
                .and_then(|reply| decode(&key, reply))
                .map(Vec::from_iter)
                .map_err(|error| pool.address.blame(error))
        })
    }
}
