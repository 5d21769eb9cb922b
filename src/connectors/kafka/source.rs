//! A topic as a source: its settings, and what it knows of its partitions through all attempts.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::Kafka;
use super::feed::PartitionFeed;
use super::message::KafkaMessage;
use super::session::{Session, Topic};
use crate::connectors::server::Start;
use crate::connectors::source::{IntoSource, Plugged};
use crate::error::{BoxError, Result};
use crate::runtime::lock;
use crate::runtime::source::{Connector, Feed, Opening, Origin};

/// How long the start of a job waits for the brokers. After that, they are the supervisor's business.
const FIRST_LOOK: Duration = Duration::from_secs(2);

pub type Decode<T> = dyn Fn(&KafkaMessage<'_>) -> Result<T, BoxError> + Send + Sync;

/// The messages of a topic, from [`Kafka::read`]. It turns checkpoints on, since they hold its offsets.
#[must_use = "pass it to `Job::source`"]
pub struct KafkaSource<T> {
    topic: Topic,
    decode: Arc<Decode<T>>,
}

impl<T> KafkaSource<T> {
    pub(super) fn new(
        kafka: Kafka,
        name: String,
        decode: impl Fn(&KafkaMessage<'_>) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { topic: Topic::new(kafka, name), decode: Arc::new(decode) }
    }

    /// Where a job with no stored offsets begins: by default, at the earliest message. A partition
    /// that is added later is always read from its beginning.
    pub fn start(mut self, start: Start) -> Self {
        self.topic.start = start;
        self
    }

    /// Ends at the offsets that are last when the job first starts. By default it waits for more.
    pub fn until_end(mut self) -> Self {
        self.topic.is_bounded = true;
        self
    }

    /// The consumer group under which each checkpoint's offsets are committed, for lag monitors: by
    /// default, the job's name. They are never read back.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.topic.group = Some(group.into());
        self
    }

    /// How often to look for new partitions: every 10 s by default.
    pub fn discovery_interval(mut self, interval: Duration) -> Self {
        self.topic.discovery = interval.clamp(Duration::from_millis(10), Duration::from_secs(86_400));
        self
    }

    /// Passes on the messages that a greenwave sink has sent again after a crash. By default they are
    /// known by their ids, and dropped.
    pub fn keep_repeats(mut self) -> Self {
        self.topic.drops_repeats = false;
        self
    }
}

impl<T: Send + 'static> IntoSource for KafkaSource<T> {
    type Record = T;

    fn into_source(self) -> Plugged<T> {
        Plugged::new(Reading { topic: Arc::new(self.topic), decode: self.decode, session: Mutex::default() })
    }
}

struct Reading<T> {
    topic: Arc<Topic>,
    decode: Arc<Decode<T>>,
    /// With the number of the attempt whose partitions share it.
    session: Mutex<(u32, Weak<Session>)>,
}

impl<T: 'static> Origin for Reading<T> {
    fn shape(&self) -> String {
        format!("the Kafka topic {:?} as input", self.topic.name)
    }

    fn is_bounded(&self) -> bool {
        self.topic.is_bounded
    }

    fn discovers_partitions(&self) -> bool {
        true
    }

    /// They are named by their numbers. Until those are known, one with no name holds time back.
    fn partitions(&self, _: usize, stored: &[String]) -> Result<Vec<String>> {
        let stored = stored.iter().filter(|name| !name.is_empty()).count() as i32;
        let count = self.topic.lay_out(stored, FIRST_LOOK).map_err(|error| self.topic.blame(error))?;
        Ok(if count == 0 {
            vec![String::new()]
        } else {
            (0..count).map(|number| number.to_string()).collect()
        })
    }
}

impl<T: Send + 'static> Connector<T> for Reading<T> {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<T>>> {
        let mut latest = lock(&self.session);
        let shared = latest.1.upgrade().filter(|_| latest.0 == opening.attempt);
        let session = shared.map_or_else(|| Session::start(&self.topic, &opening), Ok)?;
        *latest = (opening.attempt, Arc::downgrade(&session));
        Ok(Box::new(PartitionFeed::open(session, Arc::clone(&self.decode), &opening)?))
    }
}
