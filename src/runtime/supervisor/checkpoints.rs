//! The supervisor's part in a checkpoint: when to start one, and its steps from barrier to release.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{AsyncContext, Context, SpawnHandle};

use super::{Stage, Supervisor, within_reach};
use crate::config::Checkpoints;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::events::JobEvent;
use crate::runtime::handle::Answer;
use crate::runtime::link::{Command, Mail};
use crate::runtime::lock;
use crate::runtime::store_thread::Order;
use crate::state::{Outcome, Snapshot};

/// An early checkpoint waits this many times the cost of the one before, so they take 4% at most.
const EARLY_SPACING: u32 = 25;

/// Someone who has asked for a checkpoint or a savepoint.
pub struct Waiter {
    pub savepoint: Option<PathBuf>,
    pub answer: Answer<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Aligning,
    Storing,
    /// This many sinks have yet to commit.
    Releasing(usize),
}

struct InFlight {
    checkpoint: u64,
    step: Step,
    started: Instant,
    /// Whether every instance had ended before it began.
    is_final: bool,
    records_in: u64,
    waiters: Vec<Waiter>,
}

/// How soon the instances would like the next checkpoint.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Regular,
    Early,
    Urgent,
}

pub struct Schedule {
    /// There is only ever one.
    in_flight: Option<InFlight>,
    last_started: Instant,
    last_ended: Instant,
    pub last_cost: Duration,
    pub need: Need,
    /// Starts the next checkpoint, or ends the one in flight for taking too long.
    timer: Option<(SpawnHandle, Instant)>,
}

impl Default for Schedule {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            in_flight: None,
            last_started: now,
            last_ended: now,
            last_cost: Duration::ZERO,
            need: Need::Regular,
            timer: None,
        }
    }
}

impl Schedule {
    fn next_start(&self, settings: Checkpoints) -> Instant {
        // A job whose checkpoints outlast the interval still gets half its time for records.
        let regular =
            (self.last_started + within_reach(settings.interval)).max(self.last_ended + self.last_cost);
        match self.need {
            Need::Regular => regular,
            Need::Early => regular.min(self.last_ended + self.last_cost * EARLY_SPACING),
            Need::Urgent => self.last_ended,
        }
    }
}

pub fn are_off() -> Error {
    Error::invalid("the job takes no checkpoints; give it a state directory or a checkpoint interval")
}

impl Supervisor {
    /// Does whatever has become possible. It is called after every message.
    pub(super) fn advance(&mut self, context: &mut Context<Self>) {
        if self.stage != Stage::Running {
            return;
        }
        #[cfg(feature = "cluster")]
        self.keep_in_step(context);
        if self.charge.job.settings.membership().is_none() && self.schedule.in_flight.is_none() {
            self.ending = self.coordinator.outcome().map(|outcome| (outcome, self.coordinator.counts()));
            if self.ending.is_some() || !self.waiters.is_empty() || self.is_checkpoint_due(context) {
                self.begin_checkpoint(self.charge.last_checkpoint + 1, context);
            }
        }
        #[cfg(feature = "cluster")]
        let share = self.share();
        #[cfg(not(feature = "cluster"))]
        let share = None;
        let Some(flight) = &mut self.schedule.in_flight else { return };
        let outcome = self.ending.map_or(Outcome::Open, |(outcome, _)| outcome);
        if let Some((snapshot, cost)) =
            self.coordinator.take_complete(&self.charge.job.layout, outcome, self.charge.origin)
        {
            if self.is_sabotaged {
                return self.fail(Error::user(super::INJECTED), context);
            }
            (flight.step, flight.records_in) = (Step::Storing, snapshot.counts.records_in);
            self.schedule.last_cost = cost;
            self.cancel_timer(context);
            self.order(Order::Commit(Snapshot { share, ..snapshot }));
        }
    }

    /// If it is not, a timer is set.
    pub(super) fn is_checkpoint_due(&mut self, context: &mut Context<Self>) -> bool {
        let Some(settings) = self.charge.job.settings.checkpoints else { return false };
        let due = self.schedule.next_start(settings);
        let is_due = due <= Instant::now();
        if !is_due {
            self.set_timer(due, context, Self::advance);
        }
        is_due
    }

    fn set_timer(
        &mut self,
        due: Instant,
        context: &mut Context<Self>,
        then: fn(&mut Self, &mut Context<Self>),
    ) {
        if self.schedule.timer.is_none_or(|(_, set)| set != due) {
            self.cancel_timer(context);
            let timer = context.run_later(
                due.saturating_duration_since(Instant::now()),
                move |supervisor, context| {
                    supervisor.schedule.timer = None;
                    then(supervisor, context);
                },
            );
            self.schedule.timer = Some((timer, due));
        }
    }

    fn cancel_timer(&mut self, context: &mut Context<Self>) {
        self.schedule.timer.take().map(|(timer, _)| context.cancel_future(timer));
    }

    /// With an `ending`, it is the last. A job that takes none then just closes.
    pub(super) fn begin_checkpoint(&mut self, checkpoint: u64, context: &mut Context<Self>) {
        let Some(Checkpoints { timeout, .. }) = self.charge.job.settings.checkpoints else {
            return self.close_sinks(context);
        };
        self.charge.last_checkpoint = checkpoint;
        let (started, is_final) = (Instant::now(), self.ending.is_some());
        let waiters = std::mem::take(&mut self.waiters);
        self.schedule.in_flight =
            Some(InFlight { checkpoint, step: Step::Aligning, started, is_final, records_in: 0, waiters });
        (self.schedule.last_started, self.schedule.need) = (started, Need::Regular);
        lock(&self.charge.board).checkpoint_started.get_or_insert(started);
        self.coordinator.begin(checkpoint);
        self.attempt.iter().for_each(|attempt| attempt.send(self.sources(), || Mail::Trigger(checkpoint)));
        self.set_timer(started + within_reach(timeout), context, Self::time_out);
    }

    fn time_out(&mut self, context: &mut Context<Self>) {
        if self.charge.job.settings.membership().is_some() {
            // Other processes may have stored it, and only a new attempt settles which checkpoint counts.
            return self.fail(Error::new(ErrorKind::Timeout, "a checkpoint has timed out"), context);
        }
        let Some(InFlight { checkpoint, waiters, started, .. }) = self.schedule.in_flight.take() else {
            return;
        };
        self.coordinator.abandon();
        let everyone = 0..self.charge.job.layout.instances();
        self.attempt.iter().for_each(|attempt| attempt.send(everyone.clone(), || Mail::Abandon(checkpoint)));
        (self.schedule.last_ended, self.schedule.need) = (Instant::now(), Need::Early);
        let message = format!("checkpoint {checkpoint} did not complete within {:.1?}", started.elapsed());
        waiters
            .into_iter()
            .for_each(|waiter| _ = waiter.answer.send(Err(Error::new(ErrorKind::Timeout, &message))));
        self.emit(JobEvent::CheckpointTimedOut { checkpoint });
        self.advance(context);
    }

    /// After a failure, those who waited for the checkpoint get the next attempt's first.
    pub(super) fn forget_checkpoint(&mut self, context: &mut Context<Self>) {
        self.cancel_timer(context);
        self.waiters.extend(self.schedule.in_flight.take().into_iter().flat_map(|flight| flight.waiters));
    }

    pub(super) fn release_output(&mut self, store_cost: Duration, context: &mut Context<Self>) {
        let sinks = self.sinks().count();
        let Some(flight) = &mut self.schedule.in_flight else { return };
        let (checkpoint, records_in) = (flight.checkpoint, flight.records_in);
        // The supervisor counts as one more, so that a job without sinks takes the same path.
        flight.step = Step::Releasing(sinks + 1);
        self.schedule.last_cost += store_cost;
        self.restarts.checkpointed(records_in);
        // No restart goes back to the first snapshot now.
        self.charge.initial.states.fill(Arc::from([]));
        self.command(self.sources().chain(self.sinks()), Command::Commit(checkpoint));
        self.sink_has_released(context);
    }

    #[cfg_attr(not(feature = "cluster"), allow(unused_variables))]
    pub(super) fn sink_has_released(&mut self, context: &mut Context<Self>) {
        let Some(InFlight { checkpoint, step: Step::Releasing(left), waiters, is_final, .. }) =
            &mut self.schedule.in_flight
        else {
            return;
        };
        *left -= 1;
        if *left == 0 {
            let asked = waiters.iter().filter_map(|waiter| waiter.savepoint.clone());
            let savepoints = asked.chain(self.final_savepoint.clone().filter(|_| *is_final)).collect();
            let checkpoint = *checkpoint;
            self.coordinator.release(checkpoint);
            #[cfg(feature = "cluster")]
            if self.round().is_some() {
                return self.release_share(checkpoint, savepoints, context);
            }
            self.order(Order::Release(checkpoint, savepoints));
        }
    }

    pub(super) fn complete_checkpoint(
        &mut self,
        savepoints: Vec<Result<()>>,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let Some(InFlight { checkpoint, started, is_final, waiters, .. }) = self.schedule.in_flight.take()
        else {
            return Ok(());
        };
        self.schedule.last_ended = Instant::now();
        self.checkpoints_done += 1;
        self.emit(JobEvent::CheckpointDone { checkpoint, took: started.elapsed() });
        let mut savepoints = savepoints.into_iter();
        for Waiter { savepoint, answer } in waiters {
            let written = savepoint.and_then(|_| savepoints.next()).unwrap_or(Ok(()));
            let _no_longer_waiting = answer.send(written.map(|()| checkpoint));
        }
        if is_final {
            savepoints.next().transpose()?.inspect(|()| self.final_savepoint = None);
            self.close_sinks(context);
        }
        Ok(())
    }
}
