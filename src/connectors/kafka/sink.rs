//! Writes records to a topic with the idempotent producer, each with an id by which a repeat is known.
//!
//! A record's partition is chosen before its checkpoint, so that a repeat goes where the first went
//! even if the topic has grown.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde::Deserialize;
use serde_bytes::Bytes;

use super::Kafka;
use super::client::{Listener, classify, count_partitions};
use super::message::{ID_HEADER, write_id};
use crate::connectors::server::fault;
use crate::connectors::server::ledger::{Server, ServerSink, Tally};
use crate::error::{BoxError, Error, Result};
use crate::state::codec::{self, Reader};

const DEFAULTS: [(&str, &str); 3] = [
    ("queue.buffering.max.kbytes", "32768"),
    ("allow.auto.create.topics", "false"),
    ("message.max.bytes", "1000000"),
];
/// A message that failed while later ones arrived would be taken for a repeat when it is sent again.
/// So none times out by itself, and any other gap stops the producer.
const FIXED: [(&str, &str); 4] = [
    ("enable.idempotence", "true"),
    ("enable.gapless.guarantee", "true"),
    ("message.timeout.ms", "0"),
    ("delivery.timeout.ms", "0"),
];
/// The most that the id and the format add to a message.
const OVERHEAD: usize = 200;
const RECOUNT_AFTER: Duration = Duration::from_secs(30);

type Encode<T> = dyn Fn(&T, &mut Vec<u8>) -> Result<(), BoxError> + Send + Sync;
type Extract<T> = Arc<dyn Fn(&T, &mut Vec<u8>) + Send + Sync>;
/// A message as checkpoints hold it: its partition, key, value and headers.
type Held<'a> = (i32, Option<&'a Bytes>, &'a Bytes, Vec<(&'a str, &'a Bytes)>);

/// Where [`Stream::write_to`](crate::Stream::write_to) puts records of the type `T`. [`Kafka`] makes it.
#[must_use = "pass it to `write_to`"]
pub struct KafkaSink<T> {
    kafka: Kafka,
    topic: String,
    value: Arc<Encode<T>>,
    key: Option<Extract<T>>,
    headers: Vec<(String, Extract<T>)>,
}

fn extract<T, B: AsRef<[u8]>>(part_of: impl Fn(&T) -> B + Send + Sync + 'static) -> Extract<T> {
    Arc::new(move |record, bytes| {
        bytes.clear();
        bytes.extend_from_slice(part_of(record).as_ref());
    })
}

impl<T> KafkaSink<T> {
    pub(super) fn new(
        kafka: Kafka,
        topic: String,
        value: impl Fn(&T, &mut Vec<u8>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { kafka, topic, value: Arc::new(value), key: None, headers: Vec::new() }
    }

    /// Gives each message a key, such as a `String`. It goes to the partition that Kafka's Java client
    /// would choose. Without keys, batches go to the partitions in turn.
    pub fn key<B: AsRef<[u8]>>(self, key_of: impl Fn(&T) -> B + Send + Sync + 'static) -> Self {
        Self { key: Some(extract(key_of)), ..self }
    }

    /// Gives each message a header.
    pub fn header<B: AsRef<[u8]>>(
        mut self,
        name: impl Into<String>,
        value_of: impl Fn(&T) -> B + Send + Sync + 'static,
    ) -> Self {
        self.headers.push((name.into(), extract(value_of)));
        self
    }
}

impl<T: 'static> ServerSink<T> for KafkaSink<T> {
    type Server = Messages<T>;

    fn shape(&self) -> Result<String> {
        self.kafka.config(&DEFAULTS, &FIXED)?;
        Ok(format!("messages for the Kafka topic {:?}", self.topic))
    }

    fn server(&self) -> Messages<T> {
        let (kafka, topic, value) = (self.kafka.clone(), self.topic.clone(), Arc::clone(&self.value));
        let sink = Self { kafka, topic, value, key: self.key.clone(), headers: self.headers.clone() };
        Messages { sink, line: None, turn: fastrand::i32(0..1 << 20) }
    }
}

pub struct Messages<T> {
    sink: KafkaSink<T>,
    line: Option<Line>,
    turn: i32,
}

struct Line {
    producer: BaseProducer<Listener>,
    timeout: Duration,
    most_bytes: usize,
    partitions: i32,
    counted: Instant,
}

impl Line {
    fn open(kafka: &Kafka, topic: &str) -> Result<Self> {
        let config = kafka.config(&DEFAULTS, &FIXED)?;
        let producer = config.create_with_context(Listener::default()).map_err(classify)?;
        let most_bytes =
            config.get("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(usize::MAX);
        let mut line =
            Self { producer, timeout: kafka.timeout, most_bytes, partitions: 0, counted: Instant::now() };
        line.count(topic).map(|()| line)
    }

    fn count(&mut self, topic: &str) -> Result<()> {
        self.partitions = count_partitions(self.producer.client(), topic, self.timeout, || {
            self.hear(Duration::from_millis(1))
        })?;
        self.counted = Instant::now();
        Ok(())
    }

    fn hear(&self, wait: Duration) -> Result<()> {
        self.producer.poll(wait);
        self.producer.context().check()
    }

    /// Waits until no more than this many messages are unconfirmed, for as long as any get through.
    fn drain_to(&self, most: i32) -> Result<()> {
        let (mut least, mut since) = (i32::MAX, Instant::now());
        while let left = self.producer.in_flight_count()
            && left > most
        {
            if left < least {
                (least, since) = (left, Instant::now());
            } else if since.elapsed() > self.timeout {
                return Err(self.producer.context().silence(self.timeout));
            }
            self.hear(Duration::from_millis(1))?;
        }
        self.producer.context().check()
    }

    fn send(&self, mut message: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        loop {
            match self.producer.send(message) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => {
                    self.drain_to(self.producer.in_flight_count() * 3 / 4)?;
                    message = unsent;
                }
                Err((error, _)) => return self.hear(Duration::from_millis(10)).and(Err(classify(error))),
            }
        }
    }
}

impl<T> Messages<T> {
    fn with_line(&mut self, work: impl FnOnce(&KafkaSink<T>, &mut Line) -> Result<()>) -> Result<()> {
        let line = self.line.as_mut().ok_or_else(|| fault(true, "the producer is closed"));
        line.and_then(|line| work(&self.sink, line))
            .map_err(|error| error.context(self.sink.kafka.place(&self.sink.topic)))
    }
}

impl<T: 'static> Server<T> for Messages<T> {
    fn open(&mut self, _: bool) -> Result<()> {
        let KafkaSink { kafka, topic, .. } = &self.sink;
        self.line = Some(Line::open(kafka, topic).map_err(|error| error.context(kafka.place(topic)))?);
        Ok(())
    }

    fn encode(&mut self, records: &[T], bytes: &mut Vec<u8>) -> Result<()> {
        self.turn = (self.turn + 1) % i32::MAX;
        let turn = self.turn;
        self.with_line(|sink, line| {
            (line.counted.elapsed() > RECOUNT_AFTER).then(|| line.count(&sink.topic)).transpose()?;
            let (mut key, mut value, mut headers) =
                (Vec::new(), Vec::new(), vec![Vec::new(); sink.headers.len()]);
            for record in records {
                value.clear();
                (sink.value)(record, &mut value)
                    .map_err(|cause| Error::caused_by(crate::ErrorKind::Data, cause))?;
                let key = sink.key.as_ref().map(|key_of| key_of(record, &mut key)).map(|()| Bytes::new(&key));
                sink.headers
                    .iter()
                    .zip(&mut headers)
                    .for_each(|((_, value_of), bytes)| value_of(record, bytes));
                let headers = sink
                    .headers
                    .iter()
                    .zip(&headers)
                    .map(|((name, _), bytes)| (&name[..], Bytes::new(bytes)));
                let hash =
                    key.map_or(turn, |key| murmur2::murmur2(key, murmur2::KAFKA_SEED) as i32 & i32::MAX);
                let (held, start): (Held<'_>, _) =
                    ((hash % line.partitions, key, Bytes::new(&value), headers.collect()), bytes.len());
                codec::append(bytes, &held)?;
                if bytes.len() - start + OVERHEAD > line.most_bytes {
                    let (size, most) = (bytes.len() - start, line.most_bytes);
                    return Err(Error::data(format_args!(
                        "a message has {size} bytes, and `message.max.bytes` is {most}"
                    )));
                }
            }
            Ok(())
        })
    }

    fn begin(&mut self, _: Option<u64>) -> Result<Option<u64>> {
        Ok(None)
    }

    fn write(&mut self, bytes: &[u8], mut place: Tally, _: usize) -> Result<()> {
        self.with_line(|sink, line| {
            let (mut messages, mut id) = (Reader::new(bytes), Vec::new());
            while !messages.is_empty() {
                let (partition, key, value, own) =
                    Held::deserialize(&mut messages).map_err(codec::unreadable)?;
                write_id(&mut id, place);
                place.records += 1;
                let all = own.into_iter().chain([(ID_HEADER, Bytes::new(&id))]);
                let headers = all.fold(OwnedHeaders::new_with_capacity(1), |headers, (key, value)| {
                    headers.insert(Header { key, value: Some(&value[..]) })
                });
                let message =
                    BaseRecord::to(&sink.topic).partition(partition).payload(&value[..]).headers(headers);
                line.send(BaseRecord { key: key.map(|key| &key[..]), ..message })?;
            }
            line.hear(Duration::ZERO)
        })
    }

    fn commit(&mut self) -> Result<()> {
        self.with_line(|_, line| line.drain_to(0))
    }

    fn close(&mut self) {
        self.line = None;
    }
}
