//! Kafka, on librdkafka.

mod client;
mod feed;
pub mod message;
mod session;
pub mod sink;
pub mod source;

use std::fmt;
use std::time::Duration;

use rdkafka::ClientConfig;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::message::KafkaMessage;
use self::sink::KafkaSink;
use self::source::KafkaSource;
use super::server::CONNECT_TIMEOUT;
use super::server::address::Address;
use crate::config::require;
use crate::error::{BoxError, Error, Result};

/// A Kafka cluster. See its [page](crate::manual::kafka).
#[derive(Clone)]
pub struct Kafka {
    address: Address,
    /// What the user has set for librdkafka. It may hold secrets.
    settings: Vec<(String, String)>,
    timeout: Duration,
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.address, f)
    }
}

impl Kafka {
    /// Checks the URL: `kafka://HOST:PORT`, or `kafka+tls://`, with `USER:PASSWORD@` for SASL.
    /// Its parameters are librdkafka's settings, such as `?sasl.mechanism=SCRAM-SHA-512`.
    pub fn new(url: &str) -> Result<Self> {
        let address = Address::parse(url, &["kafka", "kafka+tls"])?;
        let url = address.url();
        let host = url.host_str().ok_or_else(|| Error::invalid("the URL names no broker"))?;
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (transport, has_user) =
            (if url.scheme() == "kafka" { "plaintext" } else { "ssl" }, !url.username().is_empty());
        let mut settings = vec![
            ("bootstrap.servers", format!("{host}:{}", url.port().unwrap_or(9092))),
            ("security.protocol", format!("{}{transport}", if has_user { "sasl_" } else { "" })),
        ];
        settings.extend(has_user.then(|| ("sasl.mechanism", "PLAIN".into())));
        settings.extend(has_user.then(|| ("sasl.username", decoded(url.username()))));
        settings.extend(url.password().map(|password| ("sasl.password", decoded(password))));
        let settings = settings.into_iter().map(|(name, value)| (name.into(), value));
        let settings = settings.chain(url.query_pairs().into_owned()).collect();
        let kafka = Self { address: address.clone(), settings, timeout: CONNECT_TIMEOUT * 3 };
        kafka
            .config(&[], &[])?
            .create_native_config()
            .map_err(|error| address.blame(client::classify(error)))?;
        Ok(kafka)
    }

    /// How long the brokers may fail to answer before the attempt fails: 30 s by default, and 1 s at least.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.clamp(Duration::from_secs(1), Duration::from_secs(86_400)), ..self }
    }

    /// A source of a topic whose values are JSON.
    pub fn read_json<T: DeserializeOwned>(&self, topic: impl Into<String>) -> KafkaSource<T> {
        self.read(topic, |message| message.json())
    }

    /// A source of a topic. A message that `decode` refuses is a [bad record](crate::Stream::bad_records).
    pub fn read<T, E: Into<BoxError>>(
        &self,
        topic: impl Into<String>,
        decode: impl Fn(&KafkaMessage<'_>) -> Result<T, E> + Send + Sync + 'static,
    ) -> KafkaSource<T> {
        KafkaSource::new(self.clone(), topic.into(), move |message| decode(message).map_err(Into::into))
    }

    /// A sink that writes each record to a topic as JSON.
    pub fn write_json<T: Serialize>(&self, topic: impl Into<String>) -> KafkaSink<T> {
        self.write(topic, |record, value| serde_json::to_writer(value, record))
    }

    /// A sink that writes each record to a topic as the bytes that `encode` puts in the empty buffer.
    pub fn write<T, E: Into<BoxError>>(
        &self,
        topic: impl Into<String>,
        encode: impl Fn(&T, &mut Vec<u8>) -> Result<(), E> + Send + Sync + 'static,
    ) -> KafkaSink<T> {
        KafkaSink::new(self.clone(), topic.into(), move |record, value| {
            encode(record, value).map_err(Into::into)
        })
    }

    /// The user's settings go over the `defaults`. The guarantees rest on those that are `fixed`.
    fn config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> Result<ClientConfig> {
        let mut config = ClientConfig::new();
        for (name, value) in defaults.iter().chain(fixed) {
            config.set(*name, *value);
        }
        for (name, value) in &self.settings {
            let is_free = fixed.iter().all(|(other, needed)| other != name || needed == value);
            require(
                is_free,
                format_args!("`{name}` cannot be changed, since records could be lost or doubled"),
            )?;
            config.set(name.replace("sasl.mechanisms", "sasl.mechanism"), value);
        }
        Ok(config)
    }

    fn place(&self, topic: &str) -> String {
        format!("{}, topic {topic:?}", self.address)
    }
}
