//! The supervisor's part in a running cluster: checkpoints that count when all have stored them, and
//! ending or failing together.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use actix::{Addr, AsyncContext, Context, Handler, Message};

use super::checkpoints::Need;
use super::{Stage, Supervisor};
use crate::config::{Cluster, Settings};
use crate::error::{Error, ErrorKind, Result, contain};
use crate::record::Counts;
use crate::runtime::Threads;
use crate::runtime::cluster::agreement;
use crate::runtime::cluster::door::Door;
use crate::runtime::cluster::exchange::{Event, Exchange};
use crate::runtime::cluster::notes::{LEADER, Note, Reason};
use crate::runtime::layout::Layout;
use crate::runtime::link::{News, Notice};
use crate::runtime::store_thread::Order;
use crate::state::{Outcome, Share, Store, savepoint};

const PIECE: usize = 1 << 20;

pub struct Member {
    pub cluster: Cluster,
    pub door: Door,
    /// As in its [`Hello`](agreement::Hello).
    pub began_from: Option<Option<u64>>,
    pub round: Option<Round>,
}

impl Member {
    /// For a job in a cluster, opens the port.
    pub fn new(
        layout: &Layout,
        settings: &Settings,
        origin: Option<u64>,
        threads: &Threads,
    ) -> Result<Option<Self>> {
        let Some(cluster) = settings.cluster.clone() else { return Ok(None) };
        let door = Door::open(&cluster, agreement::describe(layout, settings, origin)?, threads)?;
        Ok(Some(Self { cluster, door, began_from: None, round: None }))
    }
}

/// What a process keeps for one attempt.
pub struct Round {
    pub exchange: Exchange,
    /// Tells this job's checkpoints from another's, and seeds the routing of keys.
    pub line: u64,
    /// What its instances have said since a barrier came ahead of the leader's word.
    early: Vec<Notice>,
    /// What it has told the leader since the last checkpoint began.
    wished: Option<bool>,
    has_said_ended: bool,
    /// How the leader has said to stop.
    pub stop: Option<Outcome>,
    gatherers: Vec<usize>,
    /// For a gatherer: the shares by process, how many are whole, and where to write them.
    shares: (Vec<Vec<u8>>, usize),
    paths: Option<Vec<PathBuf>>,
    savepoints: Vec<Result<()>>,
    /// The peers that have finished, and so may hang up.
    finished: Vec<usize>,
    /// What to tell the others, where the cause came from one of them.
    passed_on: Option<Reason>,
    lead: Lead,
}

/// What the leader has heard.
#[derive(Default)]
struct Lead {
    ready: usize,
    ended: Vec<(Outcome, Counts)>,
    is_asked: bool,
    gatherers: Vec<usize>,
    final_gatherers: Vec<usize>,
    /// Set while a checkpoint is in flight: how many are done with it.
    done: Option<usize>,
}

impl Round {
    pub fn new(exchange: Exchange, line: u64, processes: usize) -> Self {
        let (early, wished, has_said_ended, gatherers, paths, savepoints, finished, passed_on, lead) =
            Default::default();
        let shares = (vec![Vec::new(); processes], 0);
        Self {
            exchange,
            line,
            early,
            wished,
            has_said_ended,
            stop: None,
            gatherers,
            shares,
            paths,
            savepoints,
            finished,
            passed_on,
            lead,
        }
    }

    fn processes(&self) -> usize {
        self.shares.0.len()
    }

    /// To itself too.
    fn say_to_all(&self, note: &Note) {
        (0..self.processes()).for_each(|process| self.exchange.say(process, note.clone()));
    }
}

type Step = dyn FnOnce(&mut Supervisor, &mut Context<Supervisor>) -> Result<()> + Send;

/// The next step of an attempt, after work on another thread.
struct Resumption(u32, Box<Step>);

impl Message for Resumption {
    type Result = ();
}

pub fn resume(
    supervisor: &Addr<Supervisor>,
    attempt: u32,
    step: impl FnOnce(&mut Supervisor, &mut Context<Supervisor>) -> Result<()> + Send + 'static,
) {
    supervisor.do_send(Resumption(attempt, Box::new(step)));
}

impl Handler<Resumption> for Supervisor {
    type Result = ();

    fn handle(&mut self, Resumption(attempt, step): Resumption, context: &mut Context<Self>) {
        if attempt == self.attempt_number {
            match contain(|| step(self, context)) {
                Ok(()) => self.advance(context),
                Err(error) => self.fail(error, context),
            }
        }
    }
}

impl Supervisor {
    pub(super) fn round(&mut self) -> Option<&mut Round> {
        self.charge.member.as_mut()?.round.as_mut()
    }

    /// Does `work` on the store's thread, and then goes on. Without a store, it goes on with the default.
    pub(super) fn with_store<R: Default + Send + 'static>(
        &self,
        context: &mut Context<Self>,
        work: impl FnOnce(&mut Store) -> Result<R> + Send + 'static,
        then: impl FnOnce(&mut Self, R, &mut Context<Self>) -> Result<()> + Send + 'static,
    ) {
        let (address, attempt) = (context.address(), self.attempt_number);
        let go_on =
            move |result: Result<R>| resume(&address, attempt, |it, context| then(it, result?, context));
        match self.store {
            Some(_) => self.order(Order::Errand(Box::new(move |store| go_on(contain(|| work(store)))))),
            None => go_on(Ok(R::default())),
        }
    }

    /// Passes a stop that has been asked for on to the leader.
    pub(super) fn ask_to_stop(&mut self) {
        let savepoint = self.final_savepoint.is_some();
        if let Some((outcome, round)) = self.stop.zip(self.round()) {
            round.exchange.say(LEADER, Note::AskToStop { outcome, savepoint });
        }
    }

    pub(super) fn share(&mut self) -> Option<Share> {
        let Member { cluster, round, .. } = self.charge.member.as_ref()?;
        let (line, processes) = (round.as_ref()?.line, cluster.addresses.len());
        Some(Share { line, process: cluster.process, processes, is_complete: false })
    }

    /// Takes the notices that are the cluster's business, and gives back the others.
    pub(super) fn intercept(&mut self, notice: Notice) -> Option<Notice> {
        let (begun, is_starting) = (self.charge.last_checkpoint, self.stage == Stage::Starting(1));
        let Some(round) = self.round() else { return Some(notice) };
        match notice.news {
            News::Ready if is_starting => {
                round.exchange.say(LEADER, Note::Ready);
                self.stage = Stage::Starting(0);
            }
            News::Holding => round.exchange.say(LEADER, Note::Holding),
            News::Overflowing => round.exchange.say(LEADER, Note::Overflowing),
            News::Barrier(checkpoint, _) if checkpoint > begun => round.early.push(notice),
            News::Ended(..) if !round.early.is_empty() => round.early.push(notice),
            _ => return Some(notice),
        }
        None
    }

    /// Tells the leader what it needs to know, and as the leader begins a checkpoint that is due.
    pub(super) fn keep_in_step(&mut self, context: &mut Context<Self>) {
        let ended = self.coordinator.outcome().map(|outcome| (outcome, self.coordinator.counts()));
        let wish = self.waiters.iter().map(|waiter| waiter.savepoint.is_some()).max();
        let checkpoint = self.charge.last_checkpoint + 1;
        let is_leader = self.charge.job.layout.process == LEADER;
        let Some(round) = self.round() else { return };
        if let Some(savepoint) = wish.filter(|_| wish > round.wished) {
            round.wished = wish;
            round.exchange.say(LEADER, Note::Wish { savepoint });
        }
        if let Some((outcome, counts)) = ended.filter(|_| !round.has_said_ended) {
            round.has_said_ended = true;
            round.exchange.say(LEADER, Note::Ended { outcome, counts });
        }
        let is_final = round.lead.ended.len() == round.processes();
        let is_wanted = is_final || round.lead.is_asked;
        if !is_leader || round.lead.done.is_some() || !(is_wanted || self.is_checkpoint_due(context)) {
            return;
        }
        let Some(round) = self.round() else { return };
        let Lead { ended, gatherers, final_gatherers, .. } = &mut round.lead;
        let add = |(all, mut total): (Outcome, Counts), &(outcome, counts): &(Outcome, Counts)| {
            total += counts;
            (if outcome == Outcome::Open { outcome } else { all }, total)
        };
        let ending = is_final.then(|| ended.iter().fold((Outcome::Finished, Counts::default()), add));
        gatherers.extend(final_gatherers.iter().filter(|_| is_final));
        gatherers.sort_unstable();
        gatherers.dedup();
        let gatherers = std::mem::take(gatherers);
        (round.lead.is_asked, round.lead.done) = (false, Some(0));
        round.say_to_all(&Note::Begin { checkpoint, ending, gatherers });
    }

    pub(super) fn on_event(&mut self, event: Event, context: &mut Context<Self>) -> Result<()> {
        let Some(Member { cluster, round: Some(round), .. }) = &mut self.charge.member else { return Ok(()) };
        match event {
            // The last checkpoint is complete everywhere, so nothing more is needed of the others.
            _ if matches!(self.stage, Stage::Closing(_)) => {}
            Event::Heard(from, note) => return self.hear(from, note, context),
            Event::AllStored => {
                // From now on no restore may go back past it, even if a peer loses its state.
                let (checkpoint, started) = (self.charge.last_checkpoint, Instant::now());
                let confirm = move |store: &mut Store| store.mark_complete(checkpoint);
                self.with_store(context, confirm, move |supervisor, (), context| {
                    supervisor.release_output(started.elapsed(), context);
                    Ok(())
                });
            }
            Event::Lost(peer, _) if round.finished.contains(&peer) => {}
            Event::Lost(peer, cause) => {
                let fate = match cause.kind() {
                    io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                        format!("has been silent for {:?}", cluster.peer_timeout)
                    }
                    io::ErrorKind::UnexpectedEof => "has hung up".into(),
                    _ => format!("is cut off: {cause}"),
                };
                return Err(Error::connector(format!("{} {fate}", cluster.name(peer))));
            }
            Event::Broke(error) => return Err(error),
        }
        Ok(())
    }

    fn hear(&mut self, from: usize, note: Note, context: &mut Context<Self>) -> Result<()> {
        let Some(Member { cluster, round: Some(round), .. }) = &mut self.charge.member else { return Ok(()) };
        let (processes, lead) = (round.processes(), &mut round.lead);
        match note {
            Note::Ready => {
                lead.ready += 1;
                (lead.ready == processes).then(|| round.say_to_all(&Note::Start));
            }
            Note::Holding => self.schedule.need = self.schedule.need.max(Need::Early),
            Note::Overflowing => self.schedule.need = Need::Urgent,
            Note::Wish { savepoint } => {
                lead.is_asked = true;
                lead.gatherers.extend(savepoint.then_some(from));
            }
            Note::AskToStop { outcome, savepoint } => {
                lead.final_gatherers.extend(savepoint.then_some(from));
                round.say_to_all(&Note::Stop(outcome));
            }
            Note::Ended { outcome, counts } => lead.ended.push((outcome, counts)),
            Note::Done { cost } => {
                self.schedule.last_cost = self.schedule.last_cost.max(cost);
                lead.done = lead.done.map(|done| done + 1);
                (lead.done == Some(processes)).then(|| round.say_to_all(&Note::Complete));
            }
            Note::Start => self.start_sources(context),
            Note::Begin { checkpoint, ending, gatherers } => {
                let gathers = gatherers.contains(&cluster.process);
                (round.gatherers, round.wished) = (gatherers, None);
                let early = std::mem::take(&mut round.early);
                // Savepoints that the leader had not heard of wait for the next.
                let later = Vec::from_iter(
                    self.waiters.extract_if(.., |waiter| waiter.savepoint.is_some() && !gathers),
                );
                self.ending = ending;
                self.begin_checkpoint(checkpoint, context);
                self.waiters = later;
                early.into_iter().for_each(|notice| self.handle(notice, context));
            }
            Note::Complete => {
                lead.done = None;
                let savepoints = std::mem::take(&mut round.savepoints);
                self.complete_checkpoint(savepoints, context)?;
            }
            Note::Share(piece) => {
                round.shares.1 += usize::from(piece.is_empty());
                round.shares.0[from].extend(piece);
                self.write_savepoints(context);
            }
            Note::Stop(outcome) if round.stop.is_none() => {
                round.stop = Some(outcome);
                self.expect_stop(outcome, context);
                self.stop_sources();
            }
            Note::Stop(_) => {}
            Note::Leave(Reason::Finished) => round.finished.push(from),
            Note::Leave(Reason::Outdated) => self.lay_out_again(context),
            Note::Leave(Reason::Failed { process, message, is_final }) => {
                let (kind, verb) = if is_final {
                    (ErrorKind::Permanent, "given up")
                } else {
                    (ErrorKind::Connector, "failed")
                };
                let error = Error::new(kind, format_args!("{} has {verb}: {message}", cluster.name(process)));
                round.passed_on = Some(Reason::Failed { process, message, is_final });
                return Err(error);
            }
        }
        Ok(())
    }

    /// The checkpoint's output is released here. What is left is to write savepoints at `paths`, and
    /// to help the others that write some.
    pub(super) fn release_share(
        &mut self,
        checkpoint: u64,
        paths: Vec<PathBuf>,
        context: &mut Context<Self>,
    ) {
        let is_wanted = self.round().is_some_and(|round| !round.gatherers.is_empty());
        let release = move |store: &mut Store| {
            store.release(checkpoint)?;
            let mut bytes = Vec::new();
            let put = |piece: &[u8]| {
                bytes.extend_from_slice(piece);
                Ok(())
            };
            is_wanted.then(|| savepoint::encode(&store.load(checkpoint)?, put)).transpose()?;
            Ok(bytes)
        };
        self.with_store(context, release, move |supervisor, bytes, context| {
            let (own, cost) = (supervisor.charge.job.layout.process, supervisor.schedule.last_cost);
            let Some(round) = supervisor.round() else { return Ok(()) };
            for &gatherer in &round.gatherers {
                bytes
                    .chunks(PIECE)
                    .chain([&[][..]])
                    .for_each(|piece| round.exchange.say(gatherer, Note::Share(piece.to_vec())));
            }
            if round.gatherers.contains(&own) {
                round.paths = Some(paths);
                supervisor.write_savepoints(context);
            } else {
                round.exchange.say(LEADER, Note::Done { cost });
            }
            Ok(())
        });
    }

    fn write_savepoints(&mut self, context: &mut Context<Self>) {
        let Some(round) = self.round().filter(|round| round.shares.1 == round.processes()) else { return };
        let Some(paths) = round.paths.take() else { return };
        let empty = (vec![Vec::new(); round.processes()], 0);
        let (shares, _) = std::mem::replace(&mut round.shares, empty);
        let write = move |_: &mut Store| {
            let whole = agreement::merge(
                shares.into_iter().map(|bytes| savepoint::parse(&bytes)).collect::<Result<_>>()?,
            );
            Ok(Vec::from_iter(paths.iter().map(|path| savepoint::write(&whole, path))))
        };
        self.with_store(context, write, |supervisor, savepoints, _| {
            if let Some(round) = supervisor.round() {
                round.savepoints = savepoints;
                round.exchange.say(LEADER, Note::Done { cost: Duration::ZERO });
            }
            Ok(())
        });
    }

    /// Hangs up. Each process passes on why, so none takes another's leaving for a death.
    pub(super) fn leave(&mut self, reason: Option<Reason>) {
        if let Some(mut round) = self.charge.member.as_mut().and_then(|member| member.round.take()) {
            round
                .passed_on
                .take()
                .or(reason)
                .into_iter()
                .for_each(|reason| round.say_to_all(&Note::Leave(reason)));
        }
    }

    pub(super) fn leave_after(&mut self, error: &Error, is_final: bool) {
        let (process, message) = (self.charge.job.layout.process, error.to_string());
        if let Some(round) = self.round().filter(|_| is_final) {
            round.passed_on.take_if(|reason| matches!(reason, Reason::Failed { is_final: false, .. }));
        }
        self.leave(Some(Reason::Failed { process, message, is_final }));
    }
}
