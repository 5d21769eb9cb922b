//! Decides what follows a failure.

use std::collections::VecDeque;
use std::time::Duration;

use crate::config::{Restart, RestartHistory, Settings};
use crate::error::{Error, ErrorKind, Result};

/// Without a chosen strategy, the same failure this many times running ends the job.
const MOST_REPEATS: u32 = 3;
const HISTORY_KEPT: usize = 20;

struct Streak {
    failure: String,
    count: u32,
    /// How many records the sources had delivered when it last happened.
    records_in: u64,
}

#[derive(Default)]
pub struct Restarts {
    strategy: RestartHistory,
    streak: Option<Streak>,
    history: VecDeque<String>,
    /// The records that the last checkpoint covers.
    checkpointed: u64,
    pub count: u32,
}

impl Restarts {
    /// A checkpoint that covers the input of a failure shows that the job got past it.
    pub fn checkpointed(&mut self, records_in: u64) {
        self.checkpointed = records_in;
        self.streak.take_if(|streak| records_in > streak.records_in);
    }

    /// The delay before the next attempt, or the error that ends the job.
    pub fn after(
        &mut self,
        error: Error,
        settings: &Settings,
        now: Duration,
        records_in: u64,
    ) -> Result<Duration> {
        if !error.kind().can_be_retried() || settings.restart == Restart::Never {
            return Err(self.final_error(error));
        }
        let failure = error.to_string();
        let count = 1 + self
            .streak
            .take()
            .filter(|streak| streak.failure == failure)
            .map_or(0, |streak| streak.count);
        // A server that is down fails the same way each time, and is worth waiting for.
        if settings.restart_is_default && count >= MOST_REPEATS && error.kind() != ErrorKind::Connector {
            let advice = match error.kind() {
                ErrorKind::Io => "put that right and run the job again, and it resumes".to_owned(),
                _ => format!(
                    "the cause is in input records {} to {records_in}, or in the state before them; change the \
                     function to handle or skip it and run the job again, and it resumes",
                    (self.checkpointed + 1).min(records_in)
                ),
            };
            return Err(
                self.final_error(error.advice(format_args!("this happened {count} times running: {advice}")))
            );
        }
        let Some(delay) =
            self.strategy.delay_after_failure(settings.restart, now, fastrand::f64() * 2.0 - 1.0)
        else {
            let advice =
                format_args!("the restart strategy allows no more than the {} restart(s) made", self.count);
            return Err(self.final_error(error.advice(advice)));
        };
        self.count += 1;
        self.history.push_back(format!("attempt {} after {now:.1?}: {failure}", self.count));
        self.history.drain(..self.history.len().saturating_sub(HISTORY_KEPT));
        self.streak = Some(Streak { failure, count, records_in });
        Ok(delay)
    }

    pub fn final_error(&self, error: Error) -> Error {
        error.with_history(self.history.iter().cloned().collect())
    }
}
