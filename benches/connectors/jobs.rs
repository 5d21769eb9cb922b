//! Each connector in a job with a state directory, so with its full guarantee.

use greenwave::prelude::*;
use greenwave::{IntoSource, Kafka, MySql, Postgres, Redis, ServerSink};

use crate::{Passage, passage, setting};

pub fn mysql() -> greenwave::Result<MySql> {
    MySql::new(&setting("MYSQL_URL"))
}

pub fn postgres() -> greenwave::Result<Postgres> {
    Postgres::new(&setting("POSTGRES_URL"))
}

fn redis() -> greenwave::Result<Redis> {
    Redis::new(&setting("REDIS_URL"))
}

fn kafka() -> greenwave::Result<Kafka> {
    Kafka::new(&format!("kafka://{}", setting("KAFKA_BROKER")))
}

fn run(build: impl FnOnce(&Job)) -> Result<u64, BoxError> {
    let folder = tempfile::tempdir()?;
    let job = Job::new("bench").state_dir(folder.path()).restart(Restart::Never);
    build(&job);
    Ok(job.run()?.counts.records_in)
}

fn write<T: Send + 'static>(
    rows: u64,
    record: fn(u64) -> T,
    sink: impl ServerSink<T>,
) -> Result<u64, BoxError> {
    run(|job| drop(job.generate(rows, record).parallelism(1).write_to(sink)))
}

fn read(source: impl IntoSource<Record = Passage>) -> Result<u64, BoxError> {
    run(|job| drop(job.source(source).filter(|passage| passage.cars < 0).for_each(drop)))
}

pub fn mysql_sink(rows: u64) -> Result<u64, BoxError> {
    write(rows, passage, mysql()?.insert("passages"))
}

pub fn mysql_source(_: u64) -> Result<u64, BoxError> {
    read(mysql()?.query("SELECT * FROM passages").order_by("id"))
}

pub fn postgres_sink(rows: u64) -> Result<u64, BoxError> {
    write(rows, passage, postgres()?.insert("passages"))
}

pub fn postgres_source(_: u64) -> Result<u64, BoxError> {
    read(postgres()?.query("SELECT * FROM passages").order_by("id"))
}

pub fn redis_sink(rows: u64) -> Result<u64, BoxError> {
    write(rows, passage, redis()?.write_stream("passages"))
}

pub fn redis_source(_: u64) -> Result<u64, BoxError> {
    read(redis()?.read_stream("passages").until_end())
}

pub fn redis_increments(rows: u64) -> Result<u64, BoxError> {
    write(rows, |id| (passage(id).sensor, 1), redis()?.increment())
}

pub fn kafka_sink(rows: u64) -> Result<u64, BoxError> {
    write(rows, passage, kafka()?.write_json("passages").key(|passage: &Passage| passage.id.to_be_bytes()))
}

pub fn kafka_source(_: u64) -> Result<u64, BoxError> {
    read(kafka()?.read_json("passages").until_end())
}
