//! What consumers and producers share: their errors, and asking the brokers something.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};

use crate::connectors::server::{blames_certificate, fault};
use crate::error::{Error, Result};
use crate::runtime::lock;

pub fn classify(error: KafkaError) -> Error {
    match (&error, error.rdkafka_error_code()) {
        // Its other parts hold the value, which may be a secret.
        (KafkaError::ClientConfig(_, _, name, _), _) => Error::invalid(format_args!(
            "librdkafka does not know the setting `{name}`, or that value for it"
        )),
        (_, None) => fault(false, error),
        (_, Some(code)) => fault(!is_for_good(code), error),
    }
}

fn is_for_good(code: Code) -> bool {
    matches!(
        code,
        Code::Authentication
            | Code::SaslAuthenticationFailed
            | Code::UnsupportedSASLMechanism
            | Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::InvalidTopic
            | Code::InvalidRecord
            | Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::UnsupportedVersion
            | Code::UnsupportedFeature
            | Code::NotImplemented
    )
}

/// Hears what librdkafka reports on the side. It retries by itself, even after a wrong password.
#[derive(Default)]
pub struct Listener {
    failure: Mutex<Option<Error>>,
    last_complaint: Mutex<Option<String>>,
}

impl Listener {
    pub fn check(&self) -> Result<()> {
        lock(&self.failure).clone().map_or(Ok(()), Err)
    }

    pub fn silence(&self, timeout: Duration) -> Error {
        let cause =
            lock(&self.last_complaint).as_ref().map_or(String::new(), |complaint| format!(": {complaint}"));
        fault(true, format_args!("the brokers have not answered for {timeout:?}{cause}"))
    }

    /// Asks with ever more patience. `hear` serves the client's events, in which a refusal would be.
    pub fn ask<R>(
        &self,
        timeout: Duration,
        hear: impl Fn() -> Result<()>,
        question: impl Fn(Duration) -> KafkaResult<R>,
    ) -> Result<R> {
        let (deadline, mut patience) = (Instant::now() + timeout, Duration::from_millis(100));
        loop {
            let (asked, answer) = (Instant::now(), question(patience).map_err(classify));
            hear()?;
            self.check()?;
            match answer {
                Err(error) if error.kind().can_be_retried() && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(50).saturating_sub(asked.elapsed()));
                    patience = (patience * 2).min(deadline - asked);
                }
                Err(error) if error.kind().can_be_retried() => {
                    return Err(self.silence(timeout).advice(error));
                }
                answer => return answer,
            }
        }
    }
}

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(Code::PartitionEOF | Code::AllBrokersDown) | None => {}
            Some(Code::Fatal) => _ = lock(&self.failure).get_or_insert(fault(true, reason)),
            Some(code) if is_for_good(code) || (code == Code::SSL && blames_certificate(reason)) => {
                lock(&self.failure).get_or_insert(fault(false, format_args!("{code}: {reason}")));
            }
            Some(_) => *lock(&self.last_complaint) = Some(reason.to_owned()),
        }
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            lock(&self.failure).get_or_insert_with(|| classify(error.clone()));
        }
    }
}

/// How many partitions a topic has. They are numbered from 0.
pub fn count_partitions(
    client: &Client<Listener>,
    topic: &str,
    timeout: Duration,
    hear: impl Fn() -> Result<()>,
) -> Result<i32> {
    let count = client.context().ask(timeout, hear, |patience| {
        let metadata = client.fetch_metadata(Some(topic), patience)?;
        match metadata.topics().first().map(|topic| (topic.error().map(Code::from), topic.partitions().len()))
        {
            Some((None, count @ 1..)) => Ok(Some(count as i32)),
            Some((Some(Code::UnknownTopicOrPartition | Code::UnknownTopic), _)) => Ok(None),
            other => {
                Err(KafkaError::MetadataFetch(other.and_then(|it| it.0).unwrap_or(Code::LeaderNotAvailable)))
            }
        }
    })?;
    count.ok_or_else(|| fault(false, "the topic does not exist"))
}
