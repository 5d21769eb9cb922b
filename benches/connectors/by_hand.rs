//! The same work as plain loops on the clients, with no checkpoints and no ledger.

use std::hint::black_box;
use std::time::Duration;

use greenwave::BoxError;
use mysql::prelude::Queryable;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::ToSql;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::{Passage, passage, setting};

const PER_STATEMENT: u64 = 1024;
const PER_TRANSACTION: u64 = 1 << 16;
const PATIENCE: Duration = Duration::from_secs(60);

/// The rows in batches, each with whether a transaction ends after it.
fn batches(rows: u64) -> impl Iterator<Item = (Vec<Passage>, bool)> {
    (0..rows).step_by(PER_STATEMENT as usize).map(move |first| {
        let end = rows.min(first + PER_STATEMENT);
        ((first..end).map(passage).collect(), end == rows || end.is_multiple_of(PER_TRANSACTION))
    })
}

fn insert(rows: usize, placeholder: fn(usize) -> String) -> String {
    let row = |row| Vec::from_iter((1..=4).map(|column| placeholder(row * 4 + column))).join(",");
    format!("INSERT INTO passages VALUES ({})", Vec::from_iter((0..rows).map(row)).join("),("))
}

fn mysql() -> Result<mysql::Conn, BoxError> {
    Ok(mysql::Conn::new(&*format!("{}?prefer_socket=false", setting("MYSQL_URL")))?)
}

pub fn mysql_sink(rows: u64) -> Result<u64, BoxError> {
    let mut connection = mysql()?;
    let full = connection.prep(insert(PER_STATEMENT as usize, |_| "?".into()))?;
    connection.query_drop("BEGIN")?;
    for (batch, commits) in batches(rows) {
        let is_full = batch.len() == PER_STATEMENT as usize;
        let statement =
            if is_full { full.clone() } else { connection.prep(insert(batch.len(), |_| "?".into()))? };
        let values = batch
            .into_iter()
            .flat_map(|it| [it.id.into(), it.sensor.into(), it.cars.into(), it.speed.into()]);
        connection.exec_drop(statement, values.collect::<Vec<mysql::Value>>())?;
        commits.then(|| connection.query_drop("COMMIT AND CHAIN")).transpose()?;
    }
    Ok(rows)
}

pub fn mysql_source(_: u64) -> Result<u64, BoxError> {
    Ok(mysql()?.exec_fold(
        "SELECT * FROM passages ORDER BY id",
        (),
        0,
        |count, (id, sensor, cars, speed)| {
            black_box(Passage { id, sensor, cars, speed });
            count + 1
        },
    )?)
}

fn postgres() -> Result<postgres::Client, BoxError> {
    Ok(postgres::Client::connect(&setting("POSTGRES_URL"), postgres::NoTls)?)
}

pub fn postgres_sink(rows: u64) -> Result<u64, BoxError> {
    let (mut client, sql) = (postgres()?, |rows| insert(rows, |number| format!("${number}")));
    let full = client.prepare(&sql(PER_STATEMENT as usize))?;
    client.batch_execute("BEGIN")?;
    for (batch, commits) in batches(rows) {
        let is_full = batch.len() == PER_STATEMENT as usize;
        let statement = if is_full { full.clone() } else { client.prepare(&sql(batch.len()))? };
        let values =
            batch.iter().flat_map(|it| [&it.id as &(dyn ToSql + Sync), &it.sensor, &it.cars, &it.speed]);
        client.execute(&statement, &Vec::from_iter(values))?;
        commits.then(|| client.batch_execute("COMMIT AND CHAIN")).transpose()?;
    }
    Ok(rows)
}

pub fn postgres_source(_: u64) -> Result<u64, BoxError> {
    let mut client = postgres()?;
    let rows = client.query_raw("SELECT * FROM passages ORDER BY id", [0; 0])?;
    let decode = |row: postgres::Row| Passage {
        id: row.get(0),
        sensor: row.get(1),
        cars: row.get(2),
        speed: row.get(3),
    };
    Ok(rows.map(|row| Ok(black_box(decode(row)))).count()? as u64)
}

pub fn redis() -> Result<redis::Connection, BoxError> {
    Ok(redis::Client::open(setting("REDIS_URL"))?.get_connection()?)
}

fn redis_transactions(rows: u64, add: fn(&mut redis::Pipeline, Passage)) -> Result<u64, BoxError> {
    let mut connection = redis()?;
    for (batch, _) in batches(rows) {
        let mut transaction = redis::pipe();
        batch.into_iter().for_each(|passage| add(transaction.atomic(), passage));
        transaction.exec(&mut connection)?;
    }
    Ok(rows)
}

pub fn redis_sink(rows: u64) -> Result<u64, BoxError> {
    redis_transactions(rows, |commands, it| {
        commands
            .cmd("XADD")
            .arg(("passages", "*", "id", it.id, "sensor", it.sensor, "cars", it.cars, "speed", it.speed));
    })
}

pub fn redis_increments(rows: u64) -> Result<u64, BoxError> {
    redis_transactions(rows, |commands, it| _ = commands.cmd("INCRBY").arg((it.sensor, 1)))
}

pub fn redis_source(_: u64) -> Result<u64, BoxError> {
    type Entry = (String, Vec<redis::Value>);
    let (mut connection, mut after, mut count) = (redis()?, "0-0".to_owned(), 0);
    loop {
        let request = ("passages", format!("({after}"), "+", "COUNT", PER_STATEMENT);
        let entries: Vec<Entry> = redis::cmd("XRANGE").arg(request).query(&mut connection)?;
        if entries.is_empty() {
            return Ok(count);
        }
        for (entry, fields) in entries {
            let ((), id, (), sensor, (), cars, (), speed) =
                redis::from_redis_value(redis::Value::Array(fields))?;
            black_box(Passage { id, sensor, cars, speed });
            (after, count) = (entry, count + 1);
        }
    }
}

fn kafka(settings: &[(&str, &str)]) -> ClientConfig {
    let mut config =
        ClientConfig::from_iter(settings.iter().map(|&(name, value)| (name.into(), value.into())));
    config.set("bootstrap.servers", setting("KAFKA_BROKER"));
    config
}

pub fn kafka_sink(rows: u64) -> Result<u64, BoxError> {
    let producer: BaseProducer =
        kafka(&[("enable.idempotence", "true"), ("partitioner", "murmur2")]).create()?;
    for (batch, commits) in batches(rows) {
        for passage in batch {
            let (key, value, id) = (
                passage.id.to_be_bytes(),
                serde_json::to_vec(&passage)?,
                format!("{:016x}-{}", 0, passage.id),
            );
            let headers =
                OwnedHeaders::new_with_capacity(1).insert(Header { key: "greenwave-id", value: Some(&id) });
            producer
                .send(BaseRecord::to("passages").key(&key).payload(&value).headers(headers))
                .map_err(|it| it.0)?;
        }
        producer.poll(Duration::ZERO);
        while commits && producer.in_flight_count() > 0 {
            producer.poll(Duration::from_millis(1));
        }
    }
    Ok(rows)
}

pub fn kafka_source(rows: u64) -> Result<u64, BoxError> {
    let settings = [("group.id", "bench"), ("enable.auto.commit", "false"), ("fetch.queue.backoff.ms", "2")];
    let (consumer, mut all): (BaseConsumer, _) = (kafka(&settings).create()?, TopicPartitionList::new());
    for partition in consumer.fetch_metadata(Some("passages"), PATIENCE)?.topics()[0].partitions() {
        all.add_partition_offset("passages", partition.id(), Offset::Offset(0))?;
    }
    consumer.assign(&all)?;
    for _ in 0..rows {
        let message = consumer.poll(PATIENCE).ok_or("the topic has too few messages")??;
        black_box(serde_json::from_slice::<Passage>(message.payload().unwrap_or_default())?);
    }
    Ok(rows)
}
