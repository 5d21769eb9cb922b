//! The one actor type, which hosts an instance of any source, operator or sink.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::time::{Duration, Instant};

use actix::fut::wrap_future;
use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, SpawnHandle};

use super::inbox::{Arrival, Inbox};
use super::link::{Address, Command, Cut, Item, Link, Mail};
use super::outbox::Outbox;
use super::task::{Step, Task};
use super::threads::Presence;
use crate::error::{Error, ErrorKind, Result, contain, contain_drop};
use crate::time::{Clock, END_OF_TIME, Millis};

/// After this much work an actor lets the others on its arbiter, and the timers, have a turn.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// A distant timer is checked this often, in case the system clock has been set.
const LONGEST_SLEEP: Millis = 60_000;

/// Wakes an actor from any thread, with at most one message in its mailbox.
pub struct Doorbell {
    actor: Address,
    is_ringing: AtomicBool,
}

impl Doorbell {
    pub fn new(actor: Address) -> Arc<Self> {
        Arc::new(Self { actor, is_ringing: AtomicBool::new(false) })
    }
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_ringing.swap(true, Ordering::AcqRel) {
            self.actor.send(Mail::Wake);
        }
    }
}

/// An instance's channels and helpers, which are made before its task.
pub struct Wiring {
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub link: Link,
    pub doorbell: Arc<Doorbell>,
    pub clock: Clock,
    /// The instances whose watermarks follow the clock, and so must be asked for.
    pub stampers: Vec<Address>,
}

/// The part of the actor that holds users' values.
struct Instance {
    task: Box<dyn Task>,
    wiring: Wiring,
    has_ended: bool,
    demanded: Option<Millis>,
}

impl Instance {
    fn receive(&mut self, mail: Mail) -> Result<()> {
        let Wiring { inbox, outbox, doorbell, .. } = &mut self.wiring;
        match mail {
            Mail::Item { channel, item } => inbox.push(channel, item.open()),
            Mail::Parcel { channel, decode } => inbox.push(channel, Item::Batch(decode()?)),
            Mail::Credit { channel } => outbox.return_credit(channel),
            Mail::Spent(records) => drop(records.open()),
            Mail::Ask(question) => self.task.operator().map_or((), question.open()),
            Mail::Wake => _ = doorbell.is_ringing.swap(false, Ordering::AcqRel),
            Mail::Abandon(checkpoint) => inbox.abandon(checkpoint),
            Mail::Command(command) => self.task.on_command(command)?,
            Mail::Trigger(_) if self.has_ended => {}
            Mail::Trigger(checkpoint) => {
                inbox.abandon(checkpoint);
                self.handle(Arrival::Cut(Cut::Barrier(checkpoint)), self.wiring.clock.now())?;
            }
        }
        Ok(())
    }

    /// Does one piece of work, and returns whether there was any.
    fn step(&mut self) -> Result<bool> {
        let Wiring { inbox, outbox, clock, link, .. } = &mut self.wiring;
        if self.has_ended || outbox.is_backed_up() {
            return Ok(false);
        }
        let now = clock.now();
        let has_polled = self.task.poll(&mut Step { now, outbox })?;
        link.gauges.polls.add(has_polled.into());
        let can_take_input = self.task.accepts_input() && !outbox.is_backed_up();
        let arrival = match self.task.outcome() {
            Some(outcome) => Some(Arrival::Cut(inbox.end(outcome))),
            None => can_take_input.then(|| inbox.next()).flatten(),
        };
        let has_worked = has_polled || arrival.is_some();
        arrival.map_or(Ok(()), |arrival| self.handle(arrival, now))?;
        if has_worked && !self.has_ended && self.task.accepts_input() {
            self.announce();
        }
        Ok(has_worked)
    }

    fn handle(&mut self, arrival: Arrival, now: Millis) -> Result<()> {
        let Wiring { inbox, outbox, link, .. } = &mut self.wiring;
        // Consumers must hear that this instance is active before they get its records.
        if self.task.is_idle().map_or(
            !inbox.is_idle(),
            |_| matches!(&arrival, Arrival::Batch(batch) if batch.record_count() > 0),
        ) {
            outbox.set_idle(false);
        }
        let step = &mut Step { now, outbox };
        match arrival {
            Arrival::Batch(batch) => self.task.on_batch(batch, step),
            Arrival::Signal(signal) => self.task.on_signal(signal, step),
            Arrival::Cut(cut) => {
                self.has_ended = matches!(cut, Cut::End { .. });
                self.task.cut(cut, link, step)
            }
        }
    }

    /// Publishes its figures at the end of a spell of work.
    fn measure(&self, now: Instant) {
        let Wiring { inbox, outbox, link: Link { gauges, .. }, .. } = &self.wiring;
        if !self.task.has_own_thread() {
            gauges.busy.set_running(false, now);
            gauges.received.set(inbox.received);
            gauges.emitted.set(outbox.emitted);
        }
        gauges.blocked.set_running(outbox.is_backed_up(), now);
        gauges.queued_batches.set(inbox.queued as u64);
        gauges.mailbox_capacity.set(inbox.capacity as u64);
        gauges.watermark.store(outbox.watermark.unwrap_or(inbox.watermark()), Ordering::Relaxed);
        let wake_at = self.task.wake_at().filter(|_| !self.has_ended);
        gauges.wake_at.store(wake_at.unwrap_or(END_OF_TIME), Ordering::Relaxed);
        self.task.measure(gauges);
    }

    /// Tells consumers whether it is idle, and the clock which watermark it waits for.
    fn announce(&mut self) {
        let Wiring { inbox, outbox, stampers, .. } = &mut self.wiring;
        outbox.set_idle(self.task.is_idle().unwrap_or_else(|| inbox.is_idle()));
        if stampers.is_empty() {
            return;
        }
        self.demanded.take_if(|demanded| *demanded <= inbox.watermark());
        if let Some(due) =
            self.task.watermark_due().filter(|&due| self.demanded.is_none_or(|demanded| due < demanded))
        {
            self.demanded = Some(due);
            stampers.iter().for_each(|stamper| stamper.send(Mail::Command(Command::Demand(due))));
        }
    }
}

pub struct OperatorActor {
    /// Gone after a failure.
    instance: Option<Instance>,
    link: Link,
    worked_for: Duration,
    is_yielding: bool,
    timer: Option<(SpawnHandle, Millis)>,
    _presence: Presence,
}

impl OperatorActor {
    /// Builds the task, which restores its state, on the arbiter that will run it.
    pub fn new(
        mut wiring: Wiring,
        presence: Presence,
        build: impl FnOnce() -> Result<Box<dyn Task>>,
    ) -> Self {
        let link = wiring.link.clone();
        let instance = contain(|| {
            let mut task = build()?;
            task.open(&link, &mut Step { now: wiring.clock.now(), outbox: &mut wiring.outbox })?;
            let mut instance = Instance { task, wiring, has_ended: false, demanded: None };
            instance.announce();
            Ok(instance)
        });
        let instance = instance.map_err(|error| link.fail(error)).ok();
        Self {
            instance,
            link,
            worked_for: Duration::ZERO,
            is_yielding: false,
            timer: None,
            _presence: presence,
        }
    }

    fn guarded<T>(
        &mut self,
        context: &mut Context<Self>,
        work: impl FnOnce(&mut Instance) -> Result<T>,
    ) -> Option<T> {
        let instance = self.instance.as_mut()?;
        let outcome = contain(|| work(instance));
        let failed = |error| {
            self.link.fail(error);
            let _already_failed = contain_drop(self.instance.take());
            context.stop();
        };
        outcome.map_err(failed).ok()
    }

    fn work(&mut self, context: &mut Context<Self>) {
        let Some(instance) = self.instance.as_ref().filter(|_| !self.is_yielding) else { return };
        let mut since = Instant::now();
        if !instance.task.has_own_thread() {
            self.link.gauges.busy.set_running(true, since);
            self.link.gauges.blocked.set_running(false, since);
        }
        while !self.is_yielding
            && !self.link.is_halted()
            && self.guarded(context, Instance::step) == Some(true)
        {
            let before = std::mem::replace(&mut since, Instant::now());
            self.worked_for += since - before;
            self.is_yielding = self.worked_for >= TIME_SLICE;
        }
        self.instance.iter().for_each(|instance| instance.measure(since));
        if !self.is_yielding {
            return self.set_timer(context);
        }
        // Messaging itself would keep the arbiter from its timers and from other threads' mail.
        context.spawn(wrap_future(actix_rt::task::yield_now()).map(|(), actor: &mut Self, context| {
            (actor.is_yielding, actor.worked_for) = (false, Duration::ZERO);
            actor.work(context);
        }));
    }

    fn set_timer(&mut self, context: &mut Context<Self>) {
        // One that is backed up is woken by its next credit.
        let is_waiting = |instance: &&Instance| !instance.has_ended && !instance.wiring.outbox.is_backed_up();
        let Some(instance) = self.instance.as_ref().filter(is_waiting) else { return };
        let Some(due) = instance.task.wake_at().filter(|&due| self.timer.is_none_or(|(_, set)| due < set))
        else {
            return;
        };
        let wait = due.saturating_sub(instance.wiring.clock.now()).clamp(0, LONGEST_SLEEP);
        let handle = context.run_later(Duration::from_millis(wait as u64), |actor, context| {
            actor.timer = None;
            actor.work(context);
        });
        if let Some((later, _)) = self.timer.replace((handle, due)) {
            context.cancel_future(later);
        }
    }
}

impl Actor for OperatorActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.work(context);
    }
}

impl Handler<Mail> for OperatorActor {
    type Result = ();

    fn handle(&mut self, mail: Mail, context: &mut Context<Self>) {
        self.guarded(context, |instance| instance.receive(mail));
        self.work(context);
    }
}

impl Drop for OperatorActor {
    fn drop(&mut self) {
        if self.instance.is_some() && !self.link.is_halted() {
            self.link.fail(Error::new(ErrorKind::Panic, "its actor stopped unexpectedly"));
        }
        if let Err(error) = contain_drop(self.instance.take()) {
            log::error!("{}: while dropping its state: {error}", self.link.label);
        }
    }
}
