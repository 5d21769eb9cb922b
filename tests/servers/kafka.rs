//! On librdkafka's mock cluster, which cannot add partitions: a second cluster stands in for a topic that has grown.

use greenwave::prelude::*;
use greenwave::{Collected, ErrorKind, Kafka, KafkaMessage, KafkaSource, Running, Start};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr as Code};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::servers::*;
use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(30);

struct Broker {
    address: String,
    topic: String,
    producer: BaseProducer,
    mock: Option<MockCluster<'static, DefaultProducerContext>>,
}

impl Broker {
    fn mock(partitions: i32) -> Self {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic("events", partitions, 1).unwrap();
        Self::at(mock.bootstrap_servers(), "events".into(), Some(mock))
    }

    fn at(
        address: String,
        topic: String,
        mock: Option<MockCluster<'static, DefaultProducerContext>>,
    ) -> Self {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &address)
            .set("partitioner", "murmur2")
            .set("enable.idempotence", "true");
        Self { address, topic, producer: config.create().unwrap(), mock }
    }

    fn faults(&self) -> &MockCluster<'static, DefaultProducerContext> {
        self.mock.as_ref().unwrap()
    }

    fn kafka(&self) -> Kafka {
        Kafka::new(&format!("kafka://{}", self.address)).unwrap()
    }

    fn numbers(&self) -> KafkaSource<i64> {
        self.kafka().read_json(&self.topic)
    }

    fn send(&self, partition: i32, values: impl IntoIterator<Item: ToString>) {
        for value in values.into_iter().map(|value| value.to_string()) {
            self.producer
                .send(BaseRecord::<(), _>::to(&self.topic).partition(partition).payload(&value))
                .unwrap();
        }
        self.producer.flush(PATIENCE).unwrap();
    }

    fn committed(&self, group: &str) -> Offset {
        let mut config = ClientConfig::new();
        let consumer: BaseConsumer =
            config.set("bootstrap.servers", &self.address).set("group.id", group).create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(&self.topic, 0);
        consumer.committed_offsets(partitions, PATIENCE).unwrap().elements()[0].offset()
    }
}

fn start(job: Job, source: KafkaSource<i64>) -> (Running, Collected<i64>) {
    let numbers = job.source(source).collect();
    (job.start().unwrap(), numbers)
}

/// Runs until the job has read this many records in all its runs, and gives those of this run.
fn read_until(job: Job, source: KafkaSource<i64>, total: u64) -> Vec<i64> {
    let (running, numbers) = start(job, source);
    checkpoint_after(&running, total);
    running.stop().wait().unwrap();
    sorted(&numbers)
}

fn resumes_and_commits_offsets(broker: &Broker) {
    let folder = Folder::new();
    broker.send(0, 0..5);
    broker.send(1, 5..8);
    assert_eq!(read_until(folder.job(), broker.numbers(), 8), Vec::from_iter(0..8));
    broker.send(0, 8..10);
    let (running, numbers) = start(folder.job().parallelism(1), broker.numbers().group("monitored"));
    wait_until(|| broker.committed("monitored") == Offset::Offset(7));
    running.stop().wait().unwrap();
    assert_eq!(numbers.take(), [8, 9]);
}

#[test]
fn a_source_resumes_at_its_checkpoint_and_commits_offsets_for_monitors() {
    resumes_and_commits_offsets(&Broker::mock(3));
}

#[test]
fn a_partition_that_is_added_while_the_job_is_down_is_read_from_its_beginning() {
    let (before, after, folder) = (Broker::mock(1), Broker::mock(3), Folder::new());
    [&before, &after].iter().for_each(|broker| broker.send(0, [1, 2]));
    let (running, _) = start(folder.job(), before.numbers().start(Start::Latest));
    wait_until(|| before.committed("test") == Offset::Offset(2));
    running.stop().wait().unwrap();
    after.send(0, [3]);
    after.send(2, [4, 5]);
    assert_eq!(read_until(folder.job(), after.numbers().start(Start::Latest), 3), [3, 4, 5]);
}

#[test]
fn a_partition_that_is_added_while_the_job_runs_is_found_and_spends_no_restart() {
    let (before, after) = (Broker::mock(1), Broker::mock(2));
    [&before, &after].iter().for_each(|broker| broker.send(0, [1, 2]));
    after.send(1, [3, 4]);
    after.faults().broker_down(1).unwrap();
    let url = format!(
        "kafka://{0}?bootstrap.servers={0},{1}&reconnect.backoff.max.ms=100",
        before.address, after.address
    );
    let source = Kafka::new(&url).unwrap().read_json("events").discovery_interval(ms(50));
    let (running, numbers) = start(Job::new("never restarts"), source);
    checkpoint_after(&running, 2);
    after.faults().broker_up(1).unwrap();
    drop(before);
    wait_until(|| numbers.len() == 4);
    assert_eq!(running.stop().wait().unwrap().restarts, 0);
    assert_eq!(sorted(&numbers), [1, 2, 3, 4]);
}

#[test]
fn time_waits_for_each_partition_until_it_is_idle() {
    let broker = Broker::mock(3);
    broker.send(0, (0..3000).map(|n| 100_000 + n));
    broker.send(1, [10, 20, 200_000]);
    broker.send(0, [200_000]);
    let job = Job::new("windows").parallelism(1);
    let timed = job.source(broker.numbers()).event_time(|&n| n, MaxDelay(ms(0)).idle_after(ms(300)));
    let counts = rows(timed.key_by(|_| ()).window(Tumbling::of(ms(100_000))).count());
    let running = job.start().unwrap();
    wait_until(|| counts.len() == 2);
    assert_eq!(counts.take(), [((), 0, 2), ((), 100_000, 3000)]);
    assert_eq!(running.stop().wait().unwrap().counts.late, 0);
}

#[test]
fn records_that_retention_has_removed_unread_are_an_error() {
    let (broker, folder) = (Broker::mock(1), Folder::new());
    broker.send(0, [1]);
    read_until(folder.job(), broker.numbers(), 1);
    // The mock keeps 5 MiB.
    (0..12).for_each(|_| broker.send(0, [format!("2{}", " ".repeat(600_000))]));
    assert_fails_at_once(
        start(folder.job(), broker.numbers()).0.wait(),
        &["partition 0", "offset 1", "retention"],
    );
}

#[test]
fn a_source_waits_out_errors_and_outages_even_at_its_start() {
    let broker = Broker::mock(2);
    broker.send(0, 0..100);
    broker.faults().broker_down(1).unwrap();
    let (job, events) = record_events(patient());
    let failures = || events.lock().unwrap().iter().filter(|it| matches!(it, JobEvent::Failed(_))).count();
    let source = broker.kafka().timeout(ms(1000)).read_json("events").discovery_interval(ms(50));
    let (running, numbers) = start(job, source);
    wait_until(|| failures() > 0);
    let errors = [Code::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, Code::RD_KAFKA_RESP_ERR__TRANSPORT];
    broker.faults().request_errors(RDKafkaApiKey::Fetch, &errors);
    broker.faults().broker_up(1).unwrap();
    wait_until(|| numbers.len() == 100);
    let before = failures();
    broker.faults().broker_down(1).unwrap();
    wait_until(|| failures() > before);
    broker.faults().broker_up(1).unwrap();
    broker.send(1, 100..200);
    wait_until(|| numbers.len() >= 200);
    running.cancel().wait().unwrap_err();
    assert!(sorted(&numbers).into_iter().eq(0..200));
}

fn writes_keys_and_headers(broker: &Broker) {
    let sink = broker
        .kafka()
        .write_json(&broker.topic)
        .key(|n: &i64| format!("key {n}"))
        .header("half", |n| (n / 2).to_string());
    try_write(0..40, sink).unwrap();
    for key in (0..40).map(|n| format!("key {n}")) {
        broker.producer.send(BaseRecord::to(&broker.topic).key(&key).payload("-1")).unwrap();
    }
    broker.producer.flush(PATIENCE).unwrap();
    let decode = |it: &KafkaMessage<'_>| {
        let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or_default().to_vec()).unwrap();
        it.json().map(|n: i64| (n, text(it.key()), text(it.header("half")), it.partition()))
    };
    let messages = read(broker.kafka().read(&broker.topic, decode).until_end());
    assert_eq!(messages.len(), 80);
    for n in 0..40 {
        let reference = messages.iter().find(|it| it.0 == -1 && it.1 == format!("key {n}")).unwrap();
        assert!(messages.contains(&(n, format!("key {n}"), (n / 2).to_string(), reference.3)));
    }
}

#[test]
fn a_sink_writes_keys_and_headers_to_the_partitions_that_java_would_choose() {
    writes_keys_and_headers(&Broker::mock(3));
}

#[test]
fn repeats_are_dropped_by_id_also_across_runs() {
    let (broker, folder) = (Broker::mock(1), Folder::new());
    let send = |ids: &[(u8, i64)]| {
        for (id, value) in ids.iter().map(|(writer, n)| (format!("{writer:016x}-{n}"), n.to_string())) {
            let headers = OwnedHeaders::new().insert(Header { key: "greenwave-id", value: Some(&id) });
            broker.producer.send(BaseRecord::<(), _>::to("events").payload(&value).headers(headers)).unwrap();
        }
        broker.producer.flush(PATIENCE).unwrap();
    };
    send(&[(1, 0), (1, 4), (2, 1), (1, 0)]);
    assert_eq!(read_until(folder.job(), broker.numbers(), 3), [0, 1, 4]);
    send(&[(1, 4), (2, 2), (1, 5)]);
    assert_eq!(read_until(folder.job(), broker.numbers(), 5), [2, 5]);
    assert_eq!(read(broker.numbers().keep_repeats().until_end()).len(), 7);
}

#[test]
fn mistakes_fail_at_once_and_name_the_cause() {
    let broker = Broker::mock(1);
    broker.send(0, ["1", "one"]);
    assert_fails_at_once(try_read(broker.numbers()), &["\"events\", partition 0, offset 1", "expected"]);
    broker.faults().topic_error("absent", Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    assert_fails_at_once(
        try_read(broker.kafka().read_json::<i64>("absent")),
        &["\"absent\"", "does not exist"],
    );
    assert_fails_at_once(
        try_write([1], broker.kafka().write_json("absent")),
        &["\"absent\"", "does not exist"],
    );
    assert_fails_at_once(
        try_write(["x".repeat(1 << 20)], broker.kafka().write_json("events")),
        &["message.max.bytes"],
    );
    broker
        .faults()
        .request_errors(RDKafkaApiKey::Produce, &[Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    assert_fails_at_once(try_write([1], broker.kafka().write_json("events")), &["authorization"]);
    let with = |url: String| {
        Kafka::new(&url).and_then(|kafka| try_read(kafka.timeout(ms(1500)).read_json::<i64>("events")))
    };
    assert_fails_at_once(with(format!("kafka://me:w0rd@{}", broker.address)), &["SASL"]);
    assert_fails_at_once(with(format!("kafka://{}?sasl.pasword=w0rd", broker.address)), &["sasl.pasword"]);
    assert_fails_at_once(
        with(format!("kafka://{}?isolation.level=read_uncommitted", broker.address)),
        &["isolation.level"],
    );
    // The mock has no TLS, but any server that has will do for a certificate.
    let _turn = REDIS.share();
    assert_fails_at_once(
        with(format!("kafka+tls://localhost:{}", setting("REDIS_TLS_PORT"))),
        &["certificate"],
    );
}

#[test]
fn a_sink_whose_brokers_stay_down_fails_for_the_supervisor_to_retry() {
    let broker = Broker::mock(1);
    broker.faults().broker_down(1).unwrap();
    let job = Job::new("down");
    job.collection([1]).write_to(broker.kafka().timeout(ms(1000)).write_json("events"));
    assert_eq!(job.run().unwrap_err().kind(), ErrorKind::Connector);
}

/// The mock cannot find an offset by time.
#[test]
#[ignore = "needs a real broker: see docs/kafka.md"]
fn on_a_real_broker() {
    let broker = |topic: &str| Broker::at(setting("KAFKA_BROKER"), topic.into(), None);
    resumes_and_commits_offsets(&broker("resumed"));
    writes_keys_and_headers(&broker("keyed"));
    let timed = broker("timed");
    for time in [1000, 2000, 3000].map(|step| Timestamp::now().millis() / 10_000 * 10_000 + step) {
        let value = time.to_string();
        timed
            .producer
            .send(BaseRecord::<(), _>::to("timed").partition(0).payload(&value).timestamp(time))
            .unwrap();
        timed.producer.flush(PATIENCE).unwrap();
    }
    let all = read(timed.numbers().until_end());
    assert_eq!(read(timed.numbers().start(Start::At(Timestamp::from_millis(all[1]))).until_end()), all[1..]);
}
