//! An actor that stands for an inlet, so that it can be a `Recipient`.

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
use crate::runtime::Threads;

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
struct Probe<T>(std::marker::PhantomData<fn(T)>);

impl<T: 'static> Message for Probe<T> {
    type Result = ();
}

/// The actor has a thread of its own, so it works before the job starts and from outside any System.
pub fn spawn<T: Data + Letter>(inlet: Inlet<T>) -> Result<Recipient<T>> {
    let (sender, receiver) = channel::<Mailbox<T>>(MOST_WAITING);
    let address = Addr::new(sender);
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
        let (shared, system) = (Arc::clone(self.inlet.shared()), System::current());
        actix_rt::spawn(async move {
            shared.until(|_| false).await;
            system.stop();
        });
    }
}

impl<T: Data + Letter> Drop for Mailbox<T> {
    fn drop(&mut self) {
        System::try_current().iter().for_each(System::stop);
    }
}

impl<T: Data + Letter> Mailbox<T> {
    /// actix does not tell the length of a mailbox, but refuses a sender's second try when it is full.
    fn is_flooded(&self) -> bool {
        let is_refused = |address: &Addr<Self>| {
            matches!(address.try_send(Probe(std::marker::PhantomData)), Err(MailboxSendError::Full(_)))
        };
        self.address.upgrade().is_some_and(|address| is_refused(&address) || is_refused(&address))
    }
}

impl<T: Data + Letter> Handler<Probe<T>> for Mailbox<T> {
    type Result = ();

    fn handle(&mut self, _: Probe<T>, _: &mut Context<Self>) {}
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
        let added = self.inlet.shared().try_add_below(limit, record, |queue, record, time| {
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
