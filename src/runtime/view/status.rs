//! A job's figures at one moment.

use std::time::Duration;

use serde::Serialize;

use super::outline::Step;
use crate::record::Counts;
use crate::time::Timestamp;

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Its actors are restoring their state for the first time.
    #[default]
    Starting,
    /// Records are flowing, or would be if there were any.
    Running,
    /// It has failed, and is waiting out the delay or restoring.
    Restarting,
    /// It has ended well.
    Ended,
    /// It has ended with an error.
    Failed,
}

/// A job's figures at one moment. Rates and shares cover the last second or two.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The job's name.
    pub name: String,
    /// Where it is in its life.
    pub phase: Phase,
    /// Records in, out, late and bad.
    pub counts: Counts,
    /// How many checkpoints this run has completed.
    pub checkpoints: u64,
    /// How often the supervisor has restarted it.
    pub restarts: u64,
    /// In the order of the [`Outline`](crate::Outline).
    pub operators: Vec<OperatorStatus>,
    /// The last 50 checkpoints, oldest first.
    pub recent_checkpoints: Vec<PastCheckpoint>,
    /// The last 50 failures, oldest first.
    pub recent_failures: Vec<PastFailure>,
    /// A point for each of the last 120 seconds, oldest first.
    pub trend: Vec<TrendPoint>,
}

/// The figures of one step.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OperatorStatus {
    /// Which step it is.
    pub step: Step,
    /// One for each instance.
    pub shards: Vec<ShardStatus>,
}

/// The figures of one instance of a step. Totals count from the last restart.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ShardStatus {
    /// Records received.
    pub records_in: u64,
    /// Records emitted.
    pub records_out: u64,
    /// Records received per second.
    pub rate_in: f64,
    /// Records emitted per second.
    pub rate_out: f64,
    /// Time spent working.
    pub busy_time: Duration,
    /// Time spent waiting for the next step to make room.
    pub blocked_time: Duration,
    /// The share of recent time spent working, from 0 to 1.
    pub busy: f64,
    /// The share of recent time spent waiting for room.
    pub blocked: f64,
    /// How full its mailbox is, from 0 to 1.
    pub mailbox_fill: f64,
    /// How far its event time has advanced, if it has begun to.
    pub watermark: Option<Timestamp>,
    /// How many keys have state. For an interval join, how many records it keeps.
    pub keys: u64,
    /// Records that came too late.
    pub late: u64,
    /// The process of a cluster that runs it, or 0.
    pub process: usize,
}

/// A checkpoint that was completed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PastCheckpoint {
    /// When it was done.
    pub at: Timestamp,
    /// Its number.
    pub checkpoint: u64,
    /// How long it took.
    pub took: Duration,
}

/// A failure of an attempt.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PastFailure {
    /// When it happened.
    pub at: Timestamp,
    /// The step and the cause.
    pub error: String,
}

/// The whole job in one second.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TrendPoint {
    /// The end of the second.
    pub at: Timestamp,
    /// Records per second from the sources.
    pub rate_in: f64,
    /// Records per second into the sinks.
    pub rate_out: f64,
    /// The least watermark at a sink.
    pub watermark: Option<Timestamp>,
}

impl Status {
    /// The figures in Prometheus's text format.
    pub fn prometheus(&self) -> String {
        type Reading = fn(&ShardStatus) -> Option<f64>;
        const OF_SHARDS: [(&str, &str, Reading); 8] = [
            ("received_records_total", "Records received", |it| Some(it.records_in as f64)),
            ("emitted_records_total", "Records emitted", |it| Some(it.records_out as f64)),
            ("late_records_total", "Records that came too late", |it| Some(it.late as f64)),
            ("busy_seconds_total", "Time spent working", |it| Some(it.busy_time.as_secs_f64())),
            ("blocked_seconds_total", "Time spent waiting for room", |it| {
                Some(it.blocked_time.as_secs_f64())
            }),
            ("mailbox_fill_ratio", "How full the mailbox is", |it| Some(it.mailbox_fill)),
            ("watermark_timestamp_seconds", "Event time", |it| Some(it.watermark?.millis() as f64 / 1000.0)),
            ("keys", "Keys with state", |it| Some(it.keys as f64)),
        ];
        let quote = |text: &str| {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        let heading = |name: &str, help: &str| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            format!("# HELP greenwave_{name} {help}\n# TYPE greenwave_{name} {kind}\n")
        };
        // Prometheus keeps the label `job` for itself.
        let (mut text, job) = (String::new(), format!("dataflow={}", quote(&self.name)));
        for (name, help, value) in [
            ("running", "Whether the job is running", u64::from(self.phase == Phase::Running)),
            ("checkpoints_total", "Checkpoints completed", self.checkpoints),
            ("restarts_total", "Restarts", self.restarts),
            ("bad_records_total", "Input that could not be decoded", self.counts.bad),
        ] {
            text += &format!("{}greenwave_{name}{{{job}}} {value}\n", heading(name, help));
        }
        for (name, help, read) in OF_SHARDS {
            text += &heading(name, help);
            for (step, operator) in self.operators.iter().enumerate() {
                let labels = format!("{job},step=\"{step}\",operator={}", quote(&operator.step.label));
                for (shard, value) in
                    operator.shards.iter().enumerate().filter_map(|(shard, it)| Some((shard, read(it)?)))
                {
                    text += &format!("greenwave_{name}{{{labels},shard=\"{shard}\"}} {value}\n");
                }
            }
        }
        text
    }
}
