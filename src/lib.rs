#![doc = include_str!("../README.md")]

mod api;
mod config;
mod connectors;
#[cfg(feature = "dashboard")]
pub mod dashboard;
mod error;
pub mod manual;
mod operators;
mod record;
mod runtime;
mod state;
pub mod testing;
mod time;
mod window;

pub use api::dataset::{BatchJob, DataSet, DataSetJoin, Grouping, JoinHint};
pub use api::job::Job;
pub use api::join::{IntervalJoin, TemporalJoin};
pub use api::keyed::KeyedStream;
pub use api::micro_batch::MicroBatches;
pub use api::sinks::SinkStep;
pub use api::stream::Stream;
pub use api::time::{AnyOrder, MaxDelay, WatermarkStrategy};
pub use api::transform::Emitter;
pub use api::windowed::WindowedStream;
#[cfg(feature = "cluster")]
pub use config::Cluster;
pub use config::{CheckpointMode, ExponentialDelay, FlinkConfig, Restart};
pub use connectors::format::csv::Csv;
pub use connectors::format::json::JsonLines;
pub use connectors::format::objects::Objects;
pub use connectors::format::text::Text;
pub use connectors::inlet::{Inlet, Receipt, SendError};
#[cfg(feature = "kafka")]
pub use connectors::kafka::{Kafka, message::KafkaMessage, sink::KafkaSink, source::KafkaSource};
#[cfg(feature = "redis")]
pub use connectors::redis::{Redis, sink::RedisSink, source::RedisSource};
#[cfg(any(feature = "redis", feature = "kafka"))]
pub use connectors::server::Start;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "redis", feature = "kafka"))]
pub use connectors::server::ledger::ServerSink;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "redis"))]
pub use connectors::server::lookup::Lookup;
pub use connectors::sink::answers::{Answers, Ticket};
pub use connectors::sink::collect::Collected;
pub use connectors::sink::courier::{Delivery, Letter, Results};
pub use connectors::sink::custom::Sink;
pub use connectors::sink::destination::Destination;
pub use connectors::sink::encode::CsvStyle;
pub use connectors::sink::parts::Parts;
pub use connectors::sink::transactional::TransactionalSink;
pub use connectors::source::IntoSource;
pub use connectors::source::custom::{Next, Source};
pub use connectors::source::input::Input;
pub use connectors::source::iterator::Iter;
pub use connectors::source::listing::Progress;
pub use connectors::source::rewindable::Rewind;
pub use connectors::source::tap::Resume;
#[cfg(feature = "mysql")]
pub use connectors::sql::MySql;
#[cfg(feature = "postgres")]
pub use connectors::sql::Postgres;
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub use connectors::sql::{Database, SqlConnection, sink::SqlSink, source::SqlSource};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use operators::aggregate::{Aggregate, Summable};
pub use operators::batch::groups::Group;
pub use operators::keyed::TimeDomain;
pub use operators::process::{BroadcastFunction, ProcessContext, ProcessFunction, SideOutput, Timer};
pub use record::{BadRecord, Counts, Data, Either, Key};
pub use runtime::query::Query;
pub use runtime::retry::AsyncCalls;
pub use runtime::view::explain::{Diagnosis, Explanation, Finding};
pub use runtime::view::outline::{Outline, Step};
pub use runtime::view::status::{
    OperatorStatus, PastCheckpoint, PastFailure, Phase, ShardStatus, Status, TrendPoint,
};
pub use runtime::{Ending, JobEvent, JobHandle, Reply, Report, Running};
pub use time::{DateOrder, IntoTimestamp, Offset, TimeFormat, TimeZone, Timestamp, parse_duration};
pub use window::assigner::{Global, Session, Sliding, Tumbling, WindowAssigner};
pub use window::calendar::Calendar;
pub use window::contents::{Evictor, KeepLast, KeepRecent};
pub use window::trigger::{Action, Continuous, EveryCount, OnTime, Purging, Trigger, TriggerContext};
pub use window::{Window, WindowResult};

/// The clients of pooled connections, in the versions that this crate uses.
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub mod clients {
    #[cfg(feature = "mysql")]
    pub use mysql;
    #[cfg(feature = "postgres")]
    pub use postgres;
}

/// What most jobs need. No name in it clashes with `actix::prelude`.
pub mod prelude {
    pub use std::time::Duration;

    pub use serde::{Deserialize, Serialize};

    pub use crate::{
        Aggregate, AnyOrder, AsyncCalls, BatchJob, BoxError, BroadcastFunction, Calendar, Continuous, Csv,
        CsvStyle, DataSet, Delivery, Destination, Either, EveryCount, Global, Inlet, Input, Iter, Job,
        JobEvent, JoinHint, JsonLines, KeepLast, KeepRecent, KeyedStream, MaxDelay, MicroBatches, Next,
        Offset, OnTime, Parts, ProcessContext, ProcessFunction, Purging, Query, Restart, Resume, Rewind,
        Session, SideOutput, Sink, Sliding, Source, Text, TimeDomain, TimeZone, Timer, Timestamp,
        TransactionalSink, Tumbling, Window, WindowResult,
    };
}
