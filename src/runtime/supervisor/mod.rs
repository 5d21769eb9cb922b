//! The actor that starts a job's attempts, restarts them after a failure, and ends the job.

mod checkpoints;
mod ending;
#[cfg(feature = "cluster")]
mod joining;
#[cfg(feature = "cluster")]
mod member;
mod watch;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use actix::{Actor, Arbiter, AsyncContext, Context, Handler, SpawnHandle, System};
use crossbeam_channel::Sender;

use self::checkpoints::{Need, Schedule, Waiter};
#[cfg(feature = "cluster")]
pub use self::member::Member;
use super::attempt::{Attempt, Blueprint, Occasion};
#[cfg(feature = "cluster")]
use super::cluster::notes::Reason;
use super::coordinator::Coordinator;
use super::events::{JobEvent, Listener, Report};
use super::handle::Request;
use super::link::{Command, News, Notice};
use super::lock;
use super::restarts::Restarts;
use super::restore::Restored;
use super::store_thread::{Done, Order, Stored};
use super::view::board::Board;
use crate::error::{Error, ErrorKind, Result, contain};
use crate::record::Counts;
use crate::state::Outcome;

/// The failure that the test kit asks for. It spends no restart.
const INJECTED: &str = "a failure was injected";

/// What the supervisor is given.
pub struct Charge {
    pub job: Blueprint,
    /// What the job starts from until it has stored a checkpoint of its own.
    pub initial: Restored,
    /// Why that cannot be used, in a cluster that may not need it.
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    pub misfit: Option<Error>,
    pub origin: Option<u64>,
    pub last_checkpoint: u64,
    pub next_body: u64,
    pub listeners: Vec<Listener>,
    pub board: Arc<Mutex<Board>>,
    #[cfg(feature = "cluster")]
    pub member: Option<Member>,
}

/// What the supervisor leaves for the thread that clears up after it.
pub struct Legacy {
    pub result: Result<Report>,
    pub arbiters: Vec<Arbiter>,
    pub listeners: Vec<Listener>,
}

/// What the current attempt is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// There is no attempt: the restart delay is running, or the snapshot is being loaded.
    Down,
    /// This many instances have yet to restore their state.
    Starting(usize),
    Running,
    /// This many sinks have yet to close.
    Closing(usize),
    Ended,
}

pub struct Supervisor {
    charge: Charge,
    store: Option<Sender<(u32, Order)>>,
    attempt: Option<Attempt>,
    /// Messages from earlier attempts are ignored.
    attempt_number: u32,
    stage: Stage,
    coordinator: Coordinator,
    schedule: Schedule,
    waiters: Vec<Waiter>,
    restarts: Restarts,
    restart_timer: Option<SpawnHandle>,
    restored_from: Option<u64>,
    stop: Option<Outcome>,
    /// Set when the last checkpoint begins: how the whole job has ended, and its counts.
    ending: Option<(Outcome, Counts)>,
    final_savepoint: Option<PathBuf>,
    has_run: bool,
    checkpoints_done: u64,
    is_sabotaged: bool,
    started: Instant,
    legacy: Sender<Legacy>,
}

impl Supervisor {
    pub fn new(charge: Charge, store: Option<Sender<(u32, Order)>>, legacy: Sender<Legacy>) -> Self {
        Self {
            coordinator: Coordinator::new(&charge.job.layout, charge.initial.counts, charge.next_body),
            charge,
            store,
            attempt: None,
            attempt_number: 0,
            stage: Stage::Down,
            schedule: Schedule::default(),
            waiters: Vec::new(),
            restarts: Restarts::default(),
            restart_timer: None,
            restored_from: None,
            stop: None,
            ending: None,
            final_savepoint: None,
            has_run: false,
            checkpoints_done: 0,
            is_sabotaged: false,
            started: Instant::now(),
            legacy,
        }
    }

    fn emit(&mut self, event: JobEvent) {
        announce(&self.charge.job.settings.name, &mut self.charge.listeners, &event);
    }

    fn sources(&self) -> impl Iterator<Item = usize> {
        let layout = &self.charge.job.layout;
        layout
            .plan
            .sources()
            .flat_map(|(node, _)| layout.instances_of(node))
            .filter(|&it| layout.is_local(it))
    }

    fn sinks(&self) -> impl Iterator<Item = usize> {
        let layout = &self.charge.job.layout;
        layout.plan.sinks().flat_map(|(node, _)| layout.instances_of(node)).filter(|&it| layout.is_local(it))
    }

    fn command(&self, instances: impl Iterator<Item = usize>, command: Command) {
        if let Some(attempt) = &self.attempt {
            attempt.command(instances, command);
        }
    }

    fn order(&self, order: Order) {
        if let Some(store) = &self.store {
            let _store_outlives_us = store.send((self.attempt_number, order));
        }
    }

    /// Finds the snapshot for the next attempt, and then launches it.
    #[cfg_attr(not(feature = "cluster"), allow(unused_variables))]
    fn reload(&mut self, context: &mut Context<Self>) {
        #[cfg(feature = "cluster")]
        if self.charge.member.is_some() {
            return self.join(context);
        }
        // Output held at the end of a failed attempt may bear the number after its last checkpoint.
        self.charge.last_checkpoint += 1;
        self.order(Order::Load);
    }

    fn launch(&mut self, restored: &Restored, context: &mut Context<Self>) {
        let (job, notices) = (&self.charge.job, context.address().recipient());
        let (number, settled) = (self.attempt_number, self.charge.last_checkpoint);
        let occasion = Occasion { number, settled, seed: fastrand::u64(..), network: None };
        #[cfg(feature = "cluster")]
        let occasion = match self.charge.member.as_ref().and_then(|member| member.round.as_ref()) {
            Some(round) => Occasion { seed: round.line, network: Some(&round.exchange), ..occasion },
            None => occasion,
        };
        let launch = || Ok(Attempt::launch(job, restored, occasion, notices));
        match contain(launch) {
            Ok(attempt) => {
                lock(&self.charge.board).begin_attempt(&job.layout, attempt.meters.clone());
                self.coordinator = Coordinator::new(&job.layout, restored.counts, self.coordinator.next_body);
                let instances = self.coordinator.unfinished().count();
                (self.attempt, self.stage, self.ending) = (Some(attempt), Stage::Starting(instances), None);
                self.restored_from = restored.checkpoint;
                self.restarts.checkpointed(restored.counts.records_in);
            }
            Err(error) => {
                self.fail(error.context("cannot start the job's threads").of_kind(ErrorKind::Io), context)
            }
        }
    }

    fn start_sources(&mut self, context: &mut Context<Self>) {
        self.stage = Stage::Running;
        let is_first = !std::mem::replace(&mut self.has_run, true);
        if is_first {
            self.emit(JobEvent::Started);
        }
        if !is_first || self.restarts.count > 0 || self.restored_from.is_some() {
            self.emit(JobEvent::Restored { checkpoint: self.restored_from });
        }
        self.stop_sources();
        self.command(self.sources(), Command::Start);
        self.schedule = Schedule::default();
        self.advance(context);
    }

    fn abandon_attempt(&mut self, context: &mut Context<Self>) {
        self.attempt.iter().for_each(Attempt::halt);
        self.attempt_number += 1;
        self.stage = Stage::Down;
        self.forget_checkpoint(context);
    }

    /// Starts over with the partitions that a source has found. It spends no restart.
    fn lay_out_again(&mut self, context: &mut Context<Self>) {
        self.abandon_attempt(context);
        #[cfg(feature = "cluster")]
        self.leave(Some(Reason::Outdated));
        self.reload(context);
    }

    fn fail(&mut self, error: Error, context: &mut Context<Self>) {
        self.emit(JobEvent::Failed(error.clone()));
        // The others have finished, so there is nobody to restart with.
        let is_left_alone =
            self.charge.job.settings.membership().is_some() && matches!(self.stage, Stage::Closing(_));
        self.abandon_attempt(context);
        let records_in = lock(&self.charge.board).meters.counts().records_in;
        let decision = match self.stop {
            stop if stop.is_some() || is_left_alone => Err(self.restarts.final_error(error.clone())),
            _ if std::mem::take(&mut self.is_sabotaged) && error.to_string() == INJECTED => {
                Ok(Duration::ZERO)
            }
            _ => self.restarts.after(
                error.clone(),
                &self.charge.job.settings,
                self.started.elapsed(),
                records_in,
            ),
        };
        #[cfg(feature = "cluster")]
        self.leave_after(&error, decision.is_err());
        match decision {
            Ok(delay) => {
                self.emit(JobEvent::RestartingIn(delay));
                self.restart_timer = Some(context.run_later(within_reach(delay), |supervisor, context| {
                    supervisor.restart_timer = None;
                    supervisor.reload(context);
                }));
            }
            Err(error) => self.end(Err(error), context),
        }
    }
}

/// Logs an event and passes it to the listeners. One that panics is dropped.
pub fn announce(job: &str, listeners: &mut Vec<Listener>, event: &JobEvent) {
    let level = match event {
        JobEvent::RestartingIn(_) | JobEvent::CheckpointTimedOut { .. } => log::Level::Warn,
        JobEvent::Failed(error) if error.kind().can_be_retried() => log::Level::Warn,
        JobEvent::CheckpointDone { .. } => log::Level::Debug,
        _ => log::Level::Info,
    };
    log::log!(level, "job {job:?}: {event}");
    listeners.retain_mut(|listener| {
        let told = contain(|| {
            listener(event);
            Ok(())
        });
        told.map_err(|error| log::error!("job {job:?}: a listener {error}")).is_ok()
    });
}

/// Keeps a wait within what an `Instant` can add.
fn within_reach(wait: Duration) -> Duration {
    wait.min(Duration::from_secs(1 << 30))
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        match self.charge.job.settings.membership() {
            Some(_) => self.reload(context),
            None => self.launch(&self.charge.initial.clone(), context),
        }
        let mut watch = watch::Watch::default();
        context.run_interval(watch::PERIOD, move |supervisor, _| {
            let Charge { board, job, .. } = &supervisor.charge;
            let stalls = watch.look(&mut lock(board), job.settings.stall_warning);
            stalls.iter().for_each(|stall| log::warn!("{stall}"));
        });
    }
}

/// Whatever has ended the supervisor, the job's threads and its caller must not wait for it.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.attempt.iter().for_each(Attempt::halt);
        System::try_current().iter().for_each(System::stop);
    }
}

impl Handler<Notice> for Supervisor {
    type Result = ();

    fn handle(&mut self, notice: Notice, context: &mut Context<Self>) {
        if notice.attempt != self.attempt_number {
            return;
        }
        #[cfg(feature = "cluster")]
        let Some(notice) = self.intercept(notice) else { return };
        let Notice { instance, news, .. } = notice;
        match (news, self.stage) {
            (News::Failed(error), _) => return self.fail(error, context),
            (News::Ready, Stage::Starting(1)) => return self.start_sources(context),
            (News::Ready, Stage::Starting(left)) => self.stage = Stage::Starting(left - 1),
            (News::Closed, Stage::Closing(1)) => return self.succeed(context),
            (News::Closed, Stage::Closing(left)) => self.stage = Stage::Closing(left - 1),
            (News::Barrier(checkpoint, ack), _) => {
                self.coordinator.record(instance, Some(checkpoint), None, ack)
            }
            (News::Ended(outcome, ack), _) => self.coordinator.record(instance, None, Some(outcome), ack),
            (News::Holding, _) => self.schedule.need = self.schedule.need.max(Need::Early),
            (News::Overflowing, _) => self.schedule.need = Need::Urgent,
            (News::Outdated, _) if self.stop.is_none() => self.lay_out_again(context),
            (News::Released, _) => self.sink_has_released(context),
            (News::Ready | News::Closed | News::Outdated, _) => {}
        }
        self.advance(context);
    }
}

impl Handler<Stored> for Supervisor {
    type Result = ();

    fn handle(&mut self, Stored { attempt, result }: Stored, context: &mut Context<Self>) {
        if attempt != self.attempt_number {
            return;
        }
        let handled = result.and_then(|done| match done {
            Done::Loaded(snapshot) => {
                let Blueprint { layout, settings, .. } = &mut self.charge.job;
                layout.take_in_new_partitions(settings)?;
                let stored =
                    snapshot.map(|snapshot| Restored::deal(Some(snapshot), &layout.plan, &[])).transpose()?;
                let restored = stored.unwrap_or_else(|| self.charge.initial.clone());
                restored.verify_sources(layout).map(|()| self.launch(&restored, context))
            }
            Done::Committed(cost) => {
                #[cfg(feature = "cluster")]
                if let Some(round) = self.charge.member.as_ref().and_then(|member| member.round.as_ref()) {
                    self.schedule.last_cost += cost;
                    round.exchange.has_stored(self.charge.last_checkpoint);
                    return Ok(());
                }
                self.release_output(cost, context);
                Ok(())
            }
            Done::Released(savepoints) => self.complete_checkpoint(savepoints, context),
        });
        match handled {
            Ok(()) => self.advance(context),
            Err(error) => self.fail(error, context),
        }
    }
}

impl Handler<Request> for Supervisor {
    type Result = ();

    fn handle(&mut self, request: Request, context: &mut Context<Self>) {
        match request {
            Request::Sabotage => self.is_sabotaged = true,
            Request::Stop(mode) => self.stop(mode, context),
            Request::Cancel => {
                self.end(Err(Error::new(ErrorKind::Cancelled, "the job was cancelled")), context)
            }
            Request::Checkpoint(_, answer) if self.store.is_none() => {
                _ = answer.send(Err(checkpoints::are_off()))
            }
            Request::Checkpoint(savepoint, answer) => self.waiters.push(Waiter { savepoint, answer }),
        }
        self.advance(context);
    }
}
