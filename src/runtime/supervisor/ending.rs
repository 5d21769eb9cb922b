//! How a job ends: a stop, the closing of its sinks, and its report.

use std::sync::Arc;

use actix::{ActorContext, AsyncContext, Context, System};

use super::{Legacy, Stage, Supervisor, checkpoints, within_reach};
use crate::error::{Error, ErrorKind, Result};
use crate::record::Counts;
use crate::runtime::attempt::Attempt;
#[cfg(feature = "cluster")]
use crate::runtime::cluster::notes::Reason;
use crate::runtime::events::{Ending, Report};
use crate::runtime::handle::StopMode;
use crate::runtime::link::Command;
use crate::state::Outcome;

impl Supervisor {
    pub(super) fn close_sinks(&mut self, context: &mut Context<Self>) {
        self.stage = Stage::Closing(self.sinks().count());
        self.command(self.sinks(), Command::Close);
        if self.stage == Stage::Closing(0) {
            self.succeed(context);
        }
    }

    pub(super) fn succeed(&mut self, context: &mut Context<Self>) {
        if self.final_savepoint.is_some() {
            let error = match self.store {
                None => checkpoints::are_off().advice("it was drained, and no savepoint was written"),
                Some(_) => Error::invalid("the job had already ended, so no savepoint was written"),
            };
            return self.end(Err(error), context);
        }
        let (outcome, counts) = self.ending.unwrap_or((Outcome::Open, Counts::default()));
        let ending = match (self.charge.initial.outcome, outcome) {
            (Outcome::Finished, _) => Ending::AlreadyFinished,
            (_, Outcome::Finished) => Ending::Finished,
            _ => Ending::Stopped,
        };
        let report = Report {
            ending,
            counts,
            restarts: self.restarts.count,
            checkpoints: self.checkpoints_done,
            resumed_from: self.charge.initial.checkpoint,
            elapsed: self.started.elapsed(),
        };
        self.end(Ok(report), context);
    }

    pub(super) fn stop(&mut self, mode: StopMode, context: &mut Context<Self>) {
        let settings = &self.charge.job.settings;
        let outcome = match mode {
            StopMode::Stop if settings.is_durable() => Outcome::Open,
            StopMode::Stop | StopMode::Drain => Outcome::Finished,
            StopMode::WithSavepoint(path) => {
                self.final_savepoint = Some(path);
                // Without checkpoints there can be no savepoint, and draining at least loses nothing.
                if settings.checkpoints.is_some() { Outcome::Open } else { Outcome::Finished }
            }
        };
        self.expect_stop(outcome, context);
        #[cfg(feature = "cluster")]
        self.ask_to_stop();
        self.stop_sources();
    }

    /// In a cluster, they wait for the leader's word.
    pub(super) fn stop_sources(&mut self) {
        let outcome = self.stop;
        #[cfg(feature = "cluster")]
        let outcome = self.round().map_or(outcome, |round| round.stop);
        if let Some(outcome) = outcome.filter(|_| self.stage == Stage::Running) {
            self.command(self.sources(), Command::Stop(outcome));
        }
    }

    pub(super) fn expect_stop(&mut self, outcome: Outcome, context: &mut Context<Self>) {
        let settings = Arc::clone(&self.charge.job.settings);
        if self.stop.is_some() {
            return;
        }
        self.stop = Some(outcome);
        #[cfg(feature = "cluster")]
        self.stop_waiting_soon(context);
        if let Some(timer) = self.restart_timer.take() {
            // The sources may hold records that only this process can replay.
            context.cancel_future(timer);
            self.reload(context);
        }
        context.run_later(within_reach(settings.stop_timeout), move |supervisor, context| {
            let layout = &supervisor.charge.job.layout;
            let stuck = supervisor.coordinator.unfinished().last().map(|instance| layout.place_of(instance).label.clone());
            let message = format!(
                "the job did not stop within {:?}, waiting for {}; it resumes from its last checkpoint, if it has one",
                settings.stop_timeout,
                stuck.as_deref().unwrap_or("its output to be stored and committed"),
            );
            supervisor.end(Err(Error::new(ErrorKind::Timeout, message)), context);
        });
    }

    pub(super) fn end(&mut self, result: Result<Report>, context: &mut Context<Self>) {
        let stage = std::mem::replace(&mut self.stage, Stage::Ended);
        if stage == Stage::Ended {
            return;
        }
        #[cfg(feature = "cluster")]
        self.leave(matches!(stage, Stage::Closing(_)).then_some(Reason::Finished));
        self.attempt_number += 1;
        self.attempt.iter().for_each(Attempt::halt);
        let arbiters = self.attempt.take().map(|attempt| attempt.arbiters).unwrap_or_default();
        let listeners = std::mem::take(&mut self.charge.listeners);
        let _heir_outlives_us = self.legacy.send(Legacy { result, arbiters, listeners });
        context.stop();
        System::current().stop();
    }
}
