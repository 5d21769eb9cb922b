//! Turns records into Redis commands, and runs them in a script that keeps the ledger.

use std::marker::PhantomData;
use std::sync::Arc;

use redis::Connection;
use serde::Serialize;
use serde_bytes::Bytes;

use super::{Redis, classify};
use crate::connectors::server::fields::{self, Fields};
use crate::connectors::server::ledger::{Server, ServerSink, Tally, overtaken};
use crate::connectors::server::pool::Lease;
use crate::connectors::server::value::Value;
use crate::error::{Error, Result};
use crate::state::codec::{self, Reader};

const LEDGER: &str = "greenwave:ledger";
/// A script holds up every other client, so each is kept to about a millisecond.
const MOST_COMMANDS: u64 = 1024;
/// Lua's stack holds no more.
const MOST_WORDS: usize = 7000;
/// The server's default limit for one value.
const MOST_BYTES: usize = 512 << 20;

const APPLY: &str = include_str!("apply.lua");

type Spell<T> = dyn Fn(&T, &mut Words) -> Result<()> + Send + Sync;

/// Where [`Stream::write_to`](crate::Stream::write_to) puts records of the type `T`. [`Redis`] makes it.
#[must_use = "pass it to `write_to`"]
pub struct RedisSink<T> {
    redis: Redis,
    spell: Arc<Spell<T>>,
    record: PhantomData<fn(T)>,
}

/// The words of one command.
#[derive(Default)]
struct Words {
    bytes: Vec<u8>,
    count: usize,
    scratch: Vec<u8>,
}

impl Words {
    fn word(&mut self, word: &[u8]) -> Result<&mut Self> {
        if word.len() > MOST_BYTES || self.count == MOST_WORDS {
            return Err(Error::data("a record is too large for Redis: it may have 3,000 fields of 512 MB"));
        }
        self.count += 1;
        codec::append(&mut self.bytes, Bytes::new(word)).map(|()| self)
    }

    fn value(&mut self, value: &impl Serialize) -> Result<&mut Self> {
        match fields::whole(value, &mut self.scratch)? {
            Value::Null => {
                Err(Error::data("Redis has no key, field or value for `None`; filter such records out"))
            }
            value => value.with_bytes(|bytes| self.word(bytes)),
        }
    }

    /// The fields that are `None` are left out.
    fn fields(&mut self, record: &impl Serialize) -> Result<()> {
        let (mut scratch, before) = (std::mem::take(&mut self.scratch), self.count);
        let Fields { names, values } = Fields::of(record, &mut scratch)?;
        for (name, value) in names.iter().zip(&values).filter(|(_, value)| **value != Value::Null) {
            self.word(name.as_bytes())?;
            value.with_bytes(|bytes| self.word(bytes))?;
        }
        self.scratch = scratch;
        let rule = "a Redis hash or stream entry needs a struct or a map, with a field that is not `None`";
        if self.count > before { Ok(()) } else { Err(Error::data(rule)) }
    }

    /// Starts the one of two commands that fits the amount.
    fn increment(&mut self, [whole, fractional]: [&str; 2], amount: &impl Serialize) -> Result<&mut Self> {
        match fields::whole(amount, &mut self.scratch)? {
            Value::Int(_) => self.word(whole.as_bytes()),
            Value::Float(amount) if amount.is_finite() => self.word(fractional.as_bytes()),
            other => {
                Err(Error::data(format_args!("Redis cannot add {other}: it takes an i64 or a finite float")))
            }
        }
    }
}

/// Keys and values are written as text: numbers in decimal, times in RFC 3339, structs and lists as JSON.
impl Redis {
    /// A sink that sets each `(key, value)`.
    pub fn set<K: Serialize, V: Serialize>(&self) -> RedisSink<(K, V)> {
        self.sink(|(key, value), words| words.word(b"SET")?.value(key)?.value(value).map(drop))
    }

    /// A sink that, for each `(key, record)`, sets the record's fields in the hash at the key.
    pub fn set_hash<K: Serialize, V: Serialize>(&self) -> RedisSink<(K, V)> {
        self.sink(|(key, record), words| words.word(b"HSET")?.value(key)?.fields(record))
    }

    /// A sink that adds each `(key, amount)` to the number at the key.
    pub fn increment<K: Serialize, N: Serialize>(&self) -> RedisSink<(K, N)> {
        self.sink(|(key, amount), words| {
            words.increment(["INCRBY", "INCRBYFLOAT"], amount)?.value(key)?.value(amount).map(drop)
        })
    }

    /// A sink that adds each `(key, field, amount)` to a field of the hash at the key.
    pub fn increment_hash<K: Serialize, F: Serialize, N: Serialize>(&self) -> RedisSink<(K, F, N)> {
        self.sink(|(key, field, amount), words| {
            words
                .increment(["HINCRBY", "HINCRBYFLOAT"], amount)?
                .value(key)?
                .value(field)?
                .value(amount)
                .map(drop)
        })
    }

    /// A sink that adds an entry to a stream for each record, with the record's fields.
    pub fn write_stream<T: Serialize>(&self, key: impl Into<String>) -> RedisSink<T> {
        let key = key.into();
        self.sink(move |record, words| words.word(b"XADD")?.word(key.as_bytes())?.word(b"*")?.fields(record))
    }

    fn sink<T>(&self, spell: impl Fn(&T, &mut Words) -> Result<()> + Send + Sync + 'static) -> RedisSink<T> {
        RedisSink { redis: self.clone(), spell: Arc::new(spell), record: PhantomData }
    }
}

impl<T: 'static> ServerSink<T> for RedisSink<T> {
    type Server = Commands<T>;

    fn shape(&self) -> Result<String> {
        Ok("commands for Redis".into())
    }

    fn server(&self) -> Commands<T> {
        Commands { redis: self.redis.clone(), spell: Arc::clone(&self.spell), run: None }
    }
}

pub struct Commands<T> {
    redis: Redis,
    spell: Arc<Spell<T>>,
    run: Option<Run>,
}

/// The calls of the script from a `begin` to its `commit`.
struct Run {
    connection: Lease<Connection>,
    /// Empty without a ledger.
    writer: String,
    written: u64,
    call: redis::Cmd,
    waiting: u64,
    is_owed_a_reply: bool,
}

impl Run {
    fn add(&mut self, records: &mut Reader<'_>, is_skipped: bool) -> Result<()> {
        if self.waiting == 0 && !is_skipped {
            self.call.arg(("EVAL", APPLY, 1, LEDGER, &self.writer, self.written));
        }
        let count: usize = records.next_value()?;
        (!is_skipped).then(|| self.call.arg(count));
        for _ in 0..count {
            let word: &[u8] = serde::Deserialize::deserialize(&mut *records).map_err(codec::unreadable)?;
            (!is_skipped).then(|| self.call.arg(word));
        }
        self.waiting += u64::from(!is_skipped);
        if self.waiting == MOST_COMMANDS { self.send() } else { Ok(()) }
    }

    /// The server runs this call while the next is put together.
    fn send(&mut self) -> Result<()> {
        let call = self.call.get_packed_command();
        self.call.clear();
        self.await_reply()?;
        self.is_owed_a_reply = self.waiting > 0;
        self.written += std::mem::take(&mut self.waiting);
        if self.is_owed_a_reply {
            self.connection.send_packed_command(&call).map_err(classify)
        } else {
            Ok(())
        }
    }

    fn await_reply(&mut self) -> Result<()> {
        let reply = std::mem::take(&mut self.is_owed_a_reply)
            .then(|| self.connection.recv_response()?.extract_error());
        match reply {
            Some(Err(error)) if error.code() == Some("OVERTAKEN") => Err(overtaken()),
            Some(Err(error)) => Err(classify(error)),
            _ => Ok(()),
        }
    }
}

impl<T: 'static> Server<T> for Commands<T> {
    fn open(&mut self, _: bool) -> Result<()> {
        let pool = &self.redis.0;
        let load =
            |it: &mut Connection| redis::cmd("SCRIPT").arg("LOAD").arg(APPLY).exec(it).map_err(classify);
        pool.get().and_then(|mut it| load(&mut it)).map_err(|error| pool.address.blame(error))
    }

    fn encode(&mut self, records: &[T], bytes: &mut Vec<u8>) -> Result<()> {
        let mut words = Words::default();
        for record in records {
            (self.spell)(record, &mut words)?;
            codec::append(bytes, &std::mem::take(&mut words.count))?;
            bytes.append(&mut words.bytes);
        }
        Ok(())
    }

    fn begin(&mut self, writer: Option<u64>) -> Result<Option<u64>> {
        let pool = &self.redis.0;
        let mut connection = pool.get().map_err(|error| pool.address.blame(error))?;
        let (writer, mut written) = (writer.map_or(String::new(), |writer| format!("{writer:016x}")), None);
        if !writer.is_empty() {
            let count: redis::RedisResult<Option<u64>> =
                redis::cmd("HGET").arg(LEDGER).arg(&writer).query(&mut *connection);
            written = Some(count.map_err(|error| pool.address.blame(classify(error)))?.unwrap_or(0));
        }
        self.run = Some(Run {
            connection,
            writer,
            written: written.unwrap_or(0),
            call: redis::Cmd::new(),
            waiting: 0,
            is_owed_a_reply: false,
        });
        Ok(written)
    }

    fn write(&mut self, bytes: &[u8], _: Tally, skipped: usize) -> Result<()> {
        let (mut records, mut number) = (Reader::new(bytes), 0);
        while let Some(run) = self.run.as_mut().filter(|_| !records.is_empty()) {
            run.add(&mut records, number < skipped).map_err(|error| self.redis.0.address.blame(error))?;
            number += 1;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.run
            .iter_mut()
            .try_for_each(|run| run.send().and_then(|()| run.await_reply()))
            .map_err(|error| self.redis.0.address.blame(error))?;
        self.run = None;
        Ok(())
    }

    fn close(&mut self) {
        self.run.take().into_iter().for_each(|run| run.connection.discard());
    }
}
