//! An actor that stands for an inlet, so that it can be a `Recipient`.

use std::marker::PhantomData;
use std::sync::Arc;

use actix::dev::channel::channel;
use actix::dev::{MessageResponse, OneshotSender};
use actix::prelude::SendError as MailboxSendError;
use actix::{Actor, ActorContext, Addr, Context, Handler, Message, Recipient, System, WeakAddr};

use super::queue::CAPACITY;
use super::{Inlet, SendError};
use crate::connectors::sink::courier::Letter;
use crate::error::{Error, Result};
use crate::record::Data;
use crate::runtime::{Threads, lock};

/// How many records may wait in the inlet, and how many in the actor's mailbox.
const MOST_WAITING: usize = 500_000;
/// The length of the mailbox is checked once in this many records.
const CHECK_EVERY: u32 = 4096;

struct Mailbox<T: Data + Letter> {
    inlet: Inlet<T>,
    address: WeakAddr<Self>,
    unchecked: u32,
}

/// Stands apart from the user's own message type.
enum Probe<T> {
    Length,
    /// What was sent before the inlet closed comes before this.
    Last(PhantomData<fn(T)>),
}

impl<T: 'static> Message for Probe<T> {
    type Result = ();
}

/// The actor has a thread of its own, so it works before the job starts and from outside any System.
pub fn spawn<T: Data + Letter>(inlet: Inlet<T>) -> Result<Recipient<T>> {
    let (sender, receiver) = channel::<Mailbox<T>>(MOST_WAITING);
    let address = Addr::new(sender);
    lock(&inlet.shared().queue).mailboxes += 1;
    let actor = Mailbox { inlet, address: address.downgrade(), unchecked: 0 };
    Threads::spawn_detached("inlet", move || {
        let system = System::new();
        system.block_on(async { drop(Context::with_receiver(receiver).run(actor)) });
        let _ends_with_its_actor = system.run();
    })?;
    Ok(address.recipient())
}

impl<T: Data + Letter> Actor for Mailbox<T> {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        // A task of the actor's own would keep it alive after its last address is gone.
        let (shared, address) = (Arc::clone(self.inlet.shared()), self.address.clone());
        actix_rt::spawn(async move {
            shared.until(|_| false).await;
            address.upgrade().iter().for_each(|address| address.do_send(Probe::Last(PhantomData)));
        });
    }
}

impl<T: Data + Letter> Drop for Mailbox<T> {
    fn drop(&mut self) {
        let mut queue = lock(&self.inlet.shared().queue);
        queue.mailboxes -= 1;
        queue.waker.take().into_iter().for_each(std::task::Waker::wake);
        drop(queue);
        System::try_current().iter().for_each(System::stop);
    }
}

impl<T: Data + Letter> Mailbox<T> {
    /// actix does not tell the length of a mailbox, but refuses a sender's second try when it is full.
    fn is_flooded(&self) -> bool {
        let is_refused =
            |address: &Addr<Self>| matches!(address.try_send(Probe::Length), Err(MailboxSendError::Full(_)));
        self.address.upgrade().is_some_and(|address| is_refused(&address) || is_refused(&address))
    }
}

impl<T: Data + Letter> Handler<Probe<T>> for Mailbox<T> {
    type Result = ();

    fn handle(&mut self, probe: Probe<T>, context: &mut Context<Self>) {
        if matches!(probe, Probe::Last(_)) {
            context.stop();
        }
    }
}

/// The reply to a record, which a sender that waits for it gets once there is room for more.
pub enum Admission<T> {
    Now,
    WhenThereIsRoom(Inlet<T>),
    /// The sender sees the mailbox as closed.
    Never,
}

impl<T: Data + Letter> MessageResponse<Mailbox<T>, T> for Admission<T> {
    fn handle(self, _: &mut Context<Mailbox<T>>, reply: Option<OneshotSender<()>>) {
        match (self, reply) {
            (Self::Now, Some(reply)) => _ = reply.send(()),
            (Self::WhenThereIsRoom(inlet), Some(reply)) => drop(actix_rt::spawn(async move {
                inlet.shared().until(|queue| queue.waiting() < CAPACITY).await;
                let _no_longer_waiting = reply.send(());
            })),
            _ => {}
        }
    }
}

impl<T: Data + Letter> Handler<T> for Mailbox<T> {
    type Result = Admission<T>;

    fn handle(&mut self, record: T, context: &mut Context<Self>) -> Admission<T> {
        self.unchecked = (self.unchecked + 1) % CHECK_EVERY;
        let limit = if self.unchecked == 0 && self.is_flooded() { 0 } else { MOST_WAITING };
        let added = self.inlet.shared().try_add_below((limit, true), record, |queue, record, time| {
            queue.push(record, time, None);
            queue.waiting()
        });
        match added {
            Ok(..CAPACITY) => return Admission::Now,
            Ok(_) => return Admission::WhenThereIsRoom(self.inlet.clone()),
            Err(SendError::Closed(_)) => {}
            Err(SendError::Full(_)) => self.inlet.shared().fail(Error::permanent(format!(
                "more than {MOST_WAITING} records sent with `do_send` are waiting; await `send`, which goes at the job's pace"
            ))),
        }
        context.stop();
        Admission::Never
    }
}
