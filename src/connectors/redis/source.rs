//! Reads a Redis stream from the last entry that a checkpoint covers.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use redis::{Connection, Value as Reply};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Redis, classify};
use crate::connectors::server::pump::{Chunk, Intake, Pump};
use crate::connectors::server::row::Row;
use crate::connectors::server::value::Value;
use crate::connectors::server::{Start, fault};
use crate::connectors::source::{IntoSource, Plugged};
use crate::error::{Error, Result};
use crate::runtime::source::{Connector, Feed, Opening, Origin};

/// How long one wait for an entry lasts, and so how soon the thread notices a stop.
const WAIT_MILLIS: u64 = 250;
const LEAST_ENTRIES: usize = 16;

/// The entries of a stream, from [`Redis::read_stream`]. For several streams, `union` their sources.
#[must_use = "pass it to `Job::source`"]
pub struct RedisSource<T> {
    stream: Entries,
    entry: PhantomData<fn() -> T>,
}

#[derive(Clone)]
struct Entries {
    redis: Redis,
    key: String,
    start: Start,
    is_bounded: bool,
    /// Where this process first began, for a restart before the first checkpoint.
    first: Arc<OnceLock<Position>>,
}

impl<T> RedisSource<T> {
    pub(super) fn new(redis: Redis, key: String) -> Self {
        let stream = Entries { redis, key, start: Start::Earliest, is_bounded: false, first: Arc::default() };
        Self { stream, entry: PhantomData }
    }

    /// Where a job with no stored position begins: by default, at the earliest entry.
    pub fn start(mut self, start: Start) -> Self {
        self.stream.start = start;
        self
    }

    /// Ends at the entry that is last when the job first starts. By default it waits for more.
    pub fn until_end(mut self) -> Self {
        self.stream.is_bounded = true;
        self
    }
}

impl<T: DeserializeOwned + Send + 'static> IntoSource for RedisSource<T> {
    type Record = T;

    fn into_source(self) -> Plugged<T> {
        Plugged::new(self.stream)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    /// The id of the last entry read. Empty until the start is known.
    after: String,
    end: Option<String>,
    /// How many entries had ever been added up to that one, where that is known.
    passed: Option<u64>,
}

/// What `XINFO STREAM` says. Before Redis 7 it has no count of the entries added.
struct Info {
    length: u64,
    added: Option<u64>,
    last_id: String,
}

impl Info {
    fn of(mut fields: std::collections::HashMap<String, Reply>) -> Result<Self> {
        let mut field = |name| fields.remove(name).unwrap_or_default();
        let parts = Reply::Array(vec![field("length"), field("entries-added"), field("last-generated-id")]);
        let (length, added, last_id) = redis::from_redis_value(parts).map_err(|cause| fault(false, cause))?;
        Ok(Self { length, added, last_id })
    }

    fn removed(&self) -> Option<u64> {
        Some(self.added?.saturating_sub(self.length))
    }
}

impl Origin for Entries {
    fn shape(&self) -> String {
        format!("the Redis stream {:?} as input", self.key)
    }

    fn is_bounded(&self) -> bool {
        self.is_bounded
    }
}

impl<T: DeserializeOwned + Send + 'static> Connector<T> for Entries {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<T>>> {
        let stream = self.clone();
        Pump::open(&opening, move |position, intake| {
            let blame = |error: Error| error.context(stream.place());
            stream.redis.0.connect().and_then(|mut it| stream.read(&mut it, position, intake)).map_err(blame)
        })
    }
}

impl Entries {
    fn place(&self) -> String {
        format!("{}, stream {:?}", self.redis.0.address, self.key)
    }

    /// The stream's figures and its next entries, as of one moment.
    fn fetch(&self, connection: &mut Connection, at: &Position, count: usize) -> Result<(Info, Vec<Reply>)> {
        let mut request = redis::pipe();
        request.atomic().cmd("XINFO").arg("STREAM").arg(&self.key);
        let end = at.end.as_deref().unwrap_or("+");
        request.cmd("XRANGE").arg(&self.key).arg(format!("({}", at.after)).arg(end).arg("COUNT").arg(count);
        match request.query(connection) {
            Ok((info, entries)) => Ok((Info::of(info)?, entries)),
            Err(error) if error.to_string().contains("no such key") => {
                Ok((Info { length: 0, added: Some(0), last_id: "0-0".into() }, Vec::new()))
            }
            Err(error) => Err(classify(error)),
        }
    }

    fn first_position(&self, connection: &mut Connection) -> Result<Position> {
        let beginning = Position { after: "0-0".into(), ..Position::default() };
        let (info, _) = self.fetch(connection, &beginning, 1)?;
        let (after, passed) = match self.start {
            Start::At(time) if time.millis() > 0 => {
                let after = format!("{}-{}", time.millis() - 1, u64::MAX);
                let passed = self.count_until(connection, &after)?;
                (after, passed)
            }
            Start::Latest => (info.last_id.clone(), info.added),
            _ => (beginning.after, info.removed()),
        };
        Ok(self
            .first
            .get_or_init(|| Position { after, end: self.is_bounded.then_some(info.last_id), passed })
            .clone())
    }

    /// How many entries have ever been added up to this id. Only those that are there can be counted.
    fn count_until(&self, connection: &mut Connection, last: &str) -> Result<Option<u64>> {
        let mut at = Position { after: "0-0".into(), end: Some(last.into()), passed: None };
        loop {
            let (info, entries) = self.fetch(connection, &at, 4096)?;
            let Some(removed) = info.removed() else { return Ok(None) };
            let passed = at.passed.unwrap_or(0).max(removed) + entries.len() as u64;
            match entries
                .into_iter()
                .next_back()
                .and_then(|entry| unpack(entry, &mut Vec::new(), &mut Vec::new()))
            {
                Some(after) => (at.after, at.passed) = (after, Some(passed)),
                None => return Ok(Some(passed)),
            }
        }
    }

    fn read<T: DeserializeOwned>(
        &self,
        connection: &mut Connection,
        stored: Position,
        intake: &Intake<T, Position>,
    ) -> Result<()> {
        let mut chunk =
            Chunk::at(if stored.after.is_empty() { self.first_position(connection)? } else { stored });
        let (mut names, mut values) = (Vec::new(), Vec::new());
        while let Some(count) = intake.wanted().map(|wanted| wanted.max(LEAST_ENTRIES)) {
            let (info, entries) = self.fetch(connection, &chunk.position, count)?;
            check_none_is_lost(&info, chunk.position.passed)?;
            let has_caught_up = entries.len() < count;
            let passed = chunk.position.passed.map(|passed| passed + entries.len() as u64);
            chunk.position.passed = if has_caught_up && !self.is_bounded { info.added } else { passed };
            for entry in entries {
                let id = unpack(entry, &mut names, &mut values)
                    .ok_or_else(|| fault(false, "an entry has a strange shape"))?;
                chunk.add(
                    Row { names: &names, values: &values }.decode(|| format!("{}, entry {id}", self.place())),
                );
                chunk.position.after = id;
            }
            intake.send(Chunk { has_caught_up, ..chunk.take() });
            if has_caught_up && self.is_bounded {
                break;
            }
            let mut wait = redis::cmd("XREAD");
            wait.arg(("COUNT", 1, "BLOCK", WAIT_MILLIS, "STREAMS", &self.key, &chunk.position.after));
            while has_caught_up
                && intake.wanted().is_some()
                && wait.query::<Reply>(connection).map_err(classify)? == Reply::Nil
            {}
        }
        Ok(())
    }
}

fn check_none_is_lost(info: &Info, passed: Option<u64>) -> Result<()> {
    let fault = match (passed, info.added, info.removed()) {
        (Some(passed), Some(added), _) if added < passed => {
            "it has been deleted, or has lost entries that were read".into()
        }
        (Some(passed), _, Some(removed)) if removed > passed => {
            format!("{} of its entries were removed before they were read", removed - passed)
        }
        _ => return Ok(()),
    };
    Err(Error::permanent(format!(
        "{fault}; to read what is there now, give up this source's state with `Job::discard_state_of`"
    )))
}

/// Gives an entry's id. Its fields take the place of the last one's, whose names are mostly the same.
fn unpack(entry: Reply, names: &mut Vec<String>, values: &mut Vec<Value>) -> Option<String> {
    let [Reply::BulkString(id), Reply::Array(fields)] =
        <[Reply; 2]>::try_from(entry.into_sequence().ok()?).ok()?
    else {
        return None;
    };
    values.clear();
    let mut fields = fields.into_iter();
    while let (Some(Reply::BulkString(name)), Some(Reply::BulkString(value))) = (fields.next(), fields.next())
    {
        if names.get(values.len()).is_none_or(|known| known.as_bytes() != name) {
            names.truncate(values.len());
            names.push(String::from_utf8_lossy(&name).into_owned());
        }
        values.push(Value::of_text_or_bytes(value));
    }
    names.truncate(values.len());
    String::from_utf8(id).ok()
}
