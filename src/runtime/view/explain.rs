//! Says in plain words why output is slow or not coming.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::board::Board;
use super::status::{OperatorStatus, Phase, ShardStatus, Status};
use crate::operators::Newest;
use crate::runtime::plan::NodeId;
use crate::time::{END_OF_TIME, Millis, START_OF_TIME, Timestamp, describe};

/// Nothing is called silent, slow or stuck on less evidence than this.
const PATIENCE: Duration = Duration::from_secs(1);
/// A step that works this share of the time has none to spare.
const SATURATED: f64 = 0.85;
/// A stamp this far ahead of the clock, or of the records that it made late, is taken to be wrong.
const AHEAD_OF_CLOCK: Millis = 60_000;
const AHEAD_OF_RECORDS: Millis = 6 * 3_600_000;

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub enum Diagnosis {
    /// The job has failed, and is waiting to restart or has given up.
    Failing,
    /// One partition is silent and holds time back while others have moved on.
    SilentPartition,
    /// No records are coming, so event time stands still and windows stay open.
    QuietInput,
    /// With `AnyOrder`, windows close only when the input ends.
    WaitingForEnd,
    /// A step has no time to spare, and sets the pace.
    Bottleneck,
    /// A step has been inside one call for a long time.
    Stuck,
    /// A timestamp from the future has made other records late.
    FutureTimestamp,
    /// Records are further out of order than their delay allows.
    LateRecords,
    /// One shard of a keyed step has most of the records.
    Skew,
    /// Output waits for a checkpoint that is taking long.
    SlowCheckpoint,
    /// A cluster waits for some of its processes.
    MissingProcess,
}

impl Diagnosis {
    pub(crate) fn is_stall(self) -> bool {
        matches!(self, Self::SilentPartition | Self::QuietInput | Self::Stuck | Self::SlowCheckpoint)
    }
}

/// One reason why output is slow or not coming.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its kind.
    pub diagnosis: Diagnosis,
    /// The step that it is about, by its place in the [`Outline`](crate::Outline).
    pub step: Option<usize>,
    /// What is happening.
    pub problem: String,
    /// What to do about it.
    pub advice: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}.", self.problem, self.advice)
    }
}

/// What is holding a job back. It prints as a line for each finding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// Empty if nothing is.
    pub findings: Vec<Finding>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.findings.is_empty() {
            return f.write_str("Nothing is holding the job back.");
        }
        f.write_str(&Vec::from_iter(self.findings.iter().map(Finding::to_string)).join("\n"))
    }
}

fn finding(
    diagnosis: Diagnosis,
    step: Option<usize>,
    problem: String,
    advice: impl Into<String>,
) -> Option<Finding> {
    Some(Finding { diagnosis, step, problem, advice: advice.into() })
}

pub fn explain(board: &Board) -> Explanation {
    let status = board.status();
    let examiner = Examiner { board, status: &status };
    let mut findings = match status.phase {
        Phase::Running => {
            let checks = [Examiner::pace, Examiner::held_time, Examiner::lateness, Examiner::skew];
            let of_steps = checks
                .into_iter()
                .flat_map(|check| (0..status.operators.len()).map(move |node| (check, node)));
            of_steps
                .filter_map(|(check, node)| check(&examiner, node))
                .chain(examiner.slow_checkpoint())
                .collect()
        }
        Phase::Restarting | Phase::Failed => Vec::from_iter(examiner.failure()),
        Phase::Starting | Phase::Ended => Vec::new(),
    };
    findings.extend(board.missing.as_ref().and_then(|missing| {
        let advice = "Start it, with the same build, addresses and secret";
        finding(Diagnosis::MissingProcess, None, format!("The job waits for {missing}"), advice)
    }));
    Explanation { findings }
}

struct Examiner<'a> {
    board: &'a Board,
    status: &'a Status,
}

impl Examiner<'_> {
    fn label(&self, node: NodeId) -> &str {
        &self.status.operators[node].step.label
    }

    fn total(&self, node: NodeId, figure: fn(&ShardStatus) -> u64) -> u64 {
        self.status.operators[node].shards.iter().map(figure).sum()
    }

    fn failure(&self) -> Option<Finding> {
        let error = &self.status.recent_failures.last()?.error;
        let (state, advice) = match self.status.phase {
            Phase::Failed => ("has given up", "Mend the cause and start it again"),
            _ => ("is restarting", "It goes on from its last checkpoint; if this repeats, mend the cause"),
        };
        finding(Diagnosis::Failing, None, format!("The job {state} after this failure: {error}"), advice)
    }

    fn slow_checkpoint(&self) -> Option<Finding> {
        let running_for =
            self.board.checkpoint_started.map(|started| started.elapsed()).filter(|&it| it > 2 * PATIENCE)?;
        let problem = format!("Output waits for a checkpoint that began {} s ago", running_for.as_secs());
        finding(
            Diagnosis::SlowCheckpoint,
            None,
            problem,
            "Look for a step that is slow or stuck, or for a slow disk",
        )
    }

    fn pace(&self, node: NodeId) -> Option<Finding> {
        let OperatorStatus { step, shards } = &self.status.operators[node];
        let busiest = shards.iter().max_by(|a, b| a.busy.total_cmp(&b.busy))?;
        if busiest.busy < SATURATED || self.board.observed_for() < PATIENCE {
            return None;
        }
        if busiest.rate_in == 0.0 && busiest.rate_out == 0.0 {
            let problem = format!(
                "The {} has taken no record for over a second, and is still inside one call",
                step.label
            );
            return finding(
                Diagnosis::Stuck,
                Some(node),
                problem,
                "Give the call a timeout, or make it with `map_async`",
            );
        }
        let rate: f64 =
            shards
                .iter()
                .map(|shard| {
                    if step.inputs.is_empty() || shard.rate_in == 0.0 {
                        shard.rate_out
                    } else {
                        shard.rate_in
                    }
                })
                .sum();
        let problem = format!(
            "The {} is the bottleneck: it is busy {:.0}% of the time, at {rate:.0} records a second",
            step.label,
            busiest.busy * 100.0
        );
        let advice = match step.is_sink {
            true => "Make its writes faster or fewer, or use `parallel_sink`",
            false => "Make its function faster, raise its parallelism, or move waiting to `map_async`",
        };
        finding(Diagnosis::Bottleneck, Some(node), problem, advice)
    }

    /// For a step that keeps state until time moves on: what keeps time from moving.
    fn held_time(&self, node: NodeId) -> Option<Finding> {
        let Board { facts, partitions, meters, .. } = self.board;
        let own = &facts[node];
        // Combining may hold all that there is, so the step itself need not have keys yet.
        let has_had_input = self.status.operators[node]
            .step
            .inputs
            .iter()
            .any(|&(from, _)| self.total(from, |it| it.records_in) > 0);
        let is_first =
            facts[..node].iter().all(|other| !other.waits_for_time || other.stampers != own.stampers);
        let is_empty = self.total(node, |it| it.keys) == 0
            && !(has_had_input && self.total(node, |it| it.records_out) == 0);
        let holds_partials = self.status.operators[node]
            .step
            .inputs
            .iter()
            .any(|&(from, _)| self.total(from, |it| it.keys) > 0);
        if !own.waits_for_time || !is_first || (is_empty && !holds_partials) {
            return None;
        }
        let label = self.label(node);
        if let Some(&stamper) = own.stampers.iter().find(|&&stamper| facts[stamper].has_delay == Some(false))
        {
            let problem = format!(
                "The {label} emits only when the input ends, because {} allows any order",
                self.label(stamper)
            );
            return finding(
                Diagnosis::WaitingForEnd,
                Some(node),
                problem,
                "For results as it goes, declare a `MaxDelay`",
            );
        }
        let is_upstream = |source: NodeId| {
            facts[source].paced_by.is_some_and(|it| own.stampers.contains(&it) && !facts[it].follows_clock)
        };
        let upstream = (0..).zip(partitions).filter(|(_, (source, _))| is_upstream(*source));
        let holds = Vec::from_iter(
            upstream.map(|(id, name)| (meters.holds.get(id), id, name)).filter(|it| it.0 < END_OF_TIME),
        );
        let (&(held_at, slowest, (source, name)), furthest) = (holds.iter().min()?, holds.iter().max()?.0);
        let is_held_up = self.status.operators[*source].shards.iter().any(|shard| shard.blocked > 0.5);
        let silence = Some(meters.holds.silence(slowest))
            .filter(|&silence| silence >= PATIENCE && !is_held_up)?
            .as_secs();

        let partition = if name.is_empty() {
            self.label(*source).to_owned()
        } else {
            format!("partition {name:?} of {}", self.label(*source))
        };
        let time = if held_at == START_OF_TIME {
            "its start".into()
        } else {
            Timestamp::from_millis(held_at).to_string()
        };
        let problem = format!(
            "The {partition} has been silent for {silence} s and holds time at {time}, so the {label} cannot emit"
        );
        match furthest > held_at {
            true => finding(
                Diagnosis::SilentPartition,
                Some(*source),
                problem,
                "Check that it is fed, or let time pass it by with `idle_after`",
            ),
            false => finding(
                Diagnosis::QuietInput,
                Some(*source),
                problem,
                "A newer record will move it on; to go by the clock, use `advance_when_quiet`",
            ),
        }
    }

    fn lateness(&self, node: NodeId) -> Option<Finding> {
        let (Board { facts, meters, .. }, label) = (self.board, self.label(node));
        let late = Some(self.total(node, |it| it.late)).filter(|&late| late > 0)?;
        let newest =
            Newest::of(&Vec::from_iter(facts[node].stampers.iter().map(|&it| meters.newest[it].clone())));
        let counters =
            meters.counters[facts[node].instances.clone()].iter().filter(|counters| counters.late.get() > 0);
        let (stamp, passed) = counters
            .map(|it| (it.last_late.get() as Millis, it.newest_at_last_late.get() as Millis))
            .max()?;
        let is_wrong = newest > Timestamp::now().millis().saturating_add(AHEAD_OF_CLOCK)
            || (late >= 5 && passed.saturating_sub(stamp) > AHEAD_OF_RECORDS);
        if is_wrong {
            let problem = format!(
                "A record stamped {} from the future has made {late} record(s) late at the {label}",
                Timestamp::from_millis(newest)
            );
            return finding(
                Diagnosis::FutureTimestamp,
                Some(node),
                problem,
                "Mend the clock that stamped it, and guard with `set_aside_outliers`",
            );
        }
        let problem = format!(
            "{late} record(s) came too late for the {label}, the last one about {} behind",
            describe(passed.saturating_sub(stamp))
        );
        finding(
            Diagnosis::LateRecords,
            Some(node),
            problem,
            "Allow a longer `MaxDelay` or some `allowed_lateness`, or take them with `late_records`",
        )
    }

    fn skew(&self, node: NodeId) -> Option<Finding> {
        let OperatorStatus { step, shards } = &self.status.operators[node];
        let (index, busiest) = shards.iter().enumerate().max_by_key(|(_, shard)| shard.records_in)?;
        let share = busiest.records_in as f64 / self.total(node, |it| it.records_in) as f64;
        // An uneven share matters only once that shard has real work.
        if shards.len() < 2
            || !step.inputs.iter().any(|input| input.1 == "by key")
            || busiest.rate_in < 10_000.0 && busiest.busy < 0.2
        {
            return None;
        }
        let problem = format!("Shard {index} of the {} has {:.0}% of its records", step.label, share * 100.0);
        let advice = "A few keys carry the load; split them with a finer key, or use an aggregate that is `COMMUTATIVE`";
        finding(Diagnosis::Skew, Some(node), problem, advice)
            .filter(|_| share > 0.5 + 0.6 / shards.len() as f64)
    }
}
