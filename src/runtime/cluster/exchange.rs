//! One attempt's timely worker, whose channels carry the mail between processes.

use std::io;
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use timely::bytes::arc::Bytes;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{Allocator, Hooks, Push};
use timely::worker::{Config, ProgressMode, Worker};

use super::frames::{Bundle, Envelope, frame};
use super::mirror::Mirror;
use super::notes::Note;
use super::packed::Unpacker;
use super::socket::Socket;
use super::tracker::Tracker;
use super::wire::Wire;
use crate::error::{Error, Result, contain};
use crate::record::Signal;
use crate::runtime::attempt::Network;
use crate::runtime::layout::Layout;
use crate::runtime::link::{Address, Command, Item, Link, Mail, Sealed};
use crate::runtime::plan::NodeId;
use crate::runtime::view::board::Meters;
use crate::runtime::{Threads, lock};
use crate::time::END_OF_TIME;

/// The figures go out this often, and are the heartbeat.
const PULSE: Duration = Duration::from_millis(200);
/// After a send, the next waits this long and takes all that has gathered. Each wakes four threads.
const SPACING: Duration = Duration::from_micros(500);

pub enum Event {
    Heard(usize, Note),
    /// Every process has stored the checkpoint that this one stored last.
    AllStored,
    Lost(usize, io::Error),
    Broke(Error),
}

enum Order {
    Send(usize, Vec<u8>),
    /// Sends the figures that bear on time to one process now.
    SendTimes(usize),
    Stored(u64),
    /// The actors are there. Until then, their mail waits.
    Attach(Box<Local>),
    Close,
}

struct Local {
    mirror: Mirror,
    /// By node and input.
    wires: Vec<Vec<Option<Wire>>>,
}

struct Shared {
    orders: Sender<Order>,
    worker: OnceLock<Thread>,
    holds_have_moved: AtomicBool,
    /// Set while the worker has no send coming, and so must be woken for one.
    is_idle: AtomicBool,
    losses: Mutex<Vec<(usize, io::Error)>>,
}

impl Shared {
    fn order(&self, order: Order) {
        let _attempt_is_over = self.orders.send(order);
        self.wake_if_idle();
    }

    fn wake_if_idle(&self) {
        if self.is_idle.swap(false, Ordering::SeqCst) {
            self.wake();
        }
    }

    fn wake(&self) {
        self.worker.get().into_iter().for_each(Thread::unpark);
    }
}

/// Dropping it hangs up, once what has been sent is on its way.
pub struct Exchange {
    shared: Arc<Shared>,
    process: usize,
}

impl Exchange {
    /// `streams` are by process, and this one has none.
    pub fn start(
        streams: Vec<Option<TcpStream>>,
        process: usize,
        threads: &Threads,
        report: impl Fn(Event) + Send + 'static,
    ) -> Result<Self> {
        let ((orders, queue), (worker, holds_have_moved, is_idle, losses)) =
            (crossbeam_channel::unbounded(), Default::default());
        let shared = Arc::new(Shared { orders, worker, holds_have_moved, is_idle, losses });
        let own = Arc::clone(&shared);
        threads.spawn("exchange", move || {
            own.worker.get_or_init(std::thread::current);
            contain(|| run(streams, process, &own, &queue, &report))
                .unwrap_or_else(|error| report(Event::Broke(error)));
        })?;
        Ok(Self { shared, process })
    }

    pub fn say(&self, to: usize, note: Note) {
        self.shared.order(Order::Send(to, frame(&Envelope::Note(self.process, note))));
    }

    pub fn has_stored(&self, checkpoint: u64) {
        self.shared.order(Order::Stored(checkpoint));
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.shared.order(Order::Close);
    }
}

impl Network for Exchange {
    fn address(
        &self,
        process: usize,
        instance: usize,
        records: Option<((NodeId, usize), Wire, Link)>,
    ) -> Address {
        let (shared, needs_names) = (Arc::clone(&self.shared), AtomicBool::new(false));
        Address::Remote(Arc::new(move |mail| {
            let envelope = match mail {
                Mail::Credit { channel } => Envelope::Credit(instance, channel),
                Mail::Command(Command::Demand(watermark)) => Envelope::Demand(instance, watermark),
                Mail::Item { channel, item } => match (item.open(), &records) {
                    (Item::Barrier(checkpoint), _) => Envelope::Barrier(instance, channel, checkpoint),
                    (Item::End, _) => Envelope::End(instance, channel),
                    (Item::Signal(Signal::Idle(is_idle)), _) => Envelope::Idle(instance, channel, is_idle),
                    (Item::Batch(batch), Some((input, wire, sender))) => {
                        let mut bytes = frame(&Envelope::Batch(instance, channel, *input));
                        // What is emitted at the end of time may depend on the newest timestamp anywhere.
                        if batch.marks.last().is_some_and(|mark| mark.watermark == END_OF_TIME) {
                            shared.order(Order::SendTimes(process));
                        }
                        return match (wire.encode)(&batch, &needs_names, &mut bytes) {
                            Ok(()) => shared.order(Order::Send(process, bytes)),
                            Err(error) => sender.fail(error),
                        };
                    }
                    _ => return,
                },
                // The rest is between a supervisor and its own actors.
                _ => return,
            };
            shared.order(Order::Send(process, frame(&envelope)));
        }))
    }

    fn on_progress(&self) -> Arc<dyn Fn() + Send + Sync> {
        let shared = Arc::clone(&self.shared);
        Arc::new(move || {
            if !shared.holds_have_moved.swap(true, Ordering::SeqCst) {
                shared.wake_if_idle();
            }
        })
    }

    fn attach(&self, layout: &Layout, meters: &Meters) {
        let own_instances = (0..layout.instances()).filter(|&instance| layout.is_local(instance)).collect();
        let own_partitions =
            layout.plan.sources().flat_map(|(node, _)| layout.local_partitions(node)).collect();
        let wires = layout.plan.nodes.iter().map(|node| node.inputs.iter().map(|input| input.wire).collect());
        let mirror = Mirror { meters: meters.clone(), own_instances, own_partitions };
        self.shared.order(Order::Attach(Box::new(Local { mirror, wires: wires.collect() })));
    }
}

fn run(
    streams: Vec<Option<TcpStream>>,
    process: usize,
    shared: &Arc<Shared>,
    orders: &Receiver<Order>,
    report: &dyn Fn(Event),
) -> Result<()> {
    let wrap = |(peer, stream): (usize, Option<TcpStream>)| {
        let shared = Arc::clone(shared);
        let on_loss = move |cause| {
            lock(&shared.losses).push((peer, cause));
            shared.wake();
        };
        Some(Socket::new(Arc::new(stream?), Arc::new(on_loss)))
    };
    let (sockets, hooks) = (streams.into_iter().enumerate().map(wrap).collect(), Hooks::default());
    let within = ProcessBuilder::new_typed_vector(1, hooks.refill.clone(), None);
    let started = initialize_networking_from_sockets(within, sockets, process, 1, hooks);
    // The guard waits for timely's threads, which end once the worker is gone.
    let (mut builders, _guard) = started.map_err(|cause| Error::io("cannot start the exchange", cause))?;
    let config = Config::default().progress_mode(ProgressMode::Eager).idle_spin(Duration::ZERO);
    // Without a clock, a worker never parks.
    let mut worker = Worker::new(config, Allocator::Tcp(builders.remove(0).build()), Some(Instant::now()));
    let mut tracker = Tracker::new(&mut worker);
    // No dataflow has this address. The loop below reads the channel itself.
    let (pushers, mut puller) =
        worker.allocate(worker.new_identifier(), Rc::from([worker.next_dataflow_index()]));
    let (mut next_send, mut next_pulse, unsent) =
        (Instant::now(), Instant::now(), vec![Vec::new(); pushers.len()]);
    let mut post = Post { process, pushers, unsent, local: None, early: Vec::new(), report };
    loop {
        // Everything from a peer that has gone is in timely's queues by now, and is delivered first.
        let (losses, now) = (std::mem::take(&mut *lock(&shared.losses)), Instant::now());
        if now >= next_send {
            // An order that comes from here on wakes the loop again.
            shared.is_idle.swap(true, Ordering::SeqCst);
            let mut is_closing = false;
            for order in orders.try_iter().take(orders.len()) {
                match order {
                    Order::Send(to, frame) => post.unsent[to].push(frame),
                    Order::SendTimes(to) => post.add_figures(to..to + 1, false),
                    Order::Stored(checkpoint) => tracker.advance_past(checkpoint),
                    Order::Attach(local) => post.attach(local)?,
                    Order::Close => is_closing = true,
                }
            }
            if shared.holds_have_moved.swap(false, Ordering::SeqCst) || now >= next_pulse {
                post.add_figures(0..post.unsent.len(), now >= next_pulse);
                next_pulse = if now >= next_pulse { now + PULSE } else { next_pulse };
            }
            if post.send_all() {
                shared.is_idle.store(false, Ordering::SeqCst);
                next_send = now + SPACING;
            }
            if is_closing {
                worker.step();
                return Ok(());
            }
        }
        worker.step();
        let mut deliver_all = |tracker: &mut Tracker| {
            std::iter::from_fn(|| puller.recv())
                .flat_map(Bundle::frames)
                .try_for_each(|frame| post.deliver(frame))?;
            tracker.have_all_stored().then(|| report(Event::AllStored));
            Ok::<_, Error>(())
        };
        deliver_all(&mut tracker)?;
        losses.into_iter().for_each(|(peer, cause)| report(Event::Lost(peer, cause)));
        worker.step_or_park(Some(
            if next_send > now { next_send } else { next_pulse }.saturating_duration_since(now),
        ));
        deliver_all(&mut tracker)?;
    }
}

struct Post<'a> {
    process: usize,
    /// These two are by process.
    pushers: Vec<Box<dyn Push<Bundle>>>,
    unsent: Vec<Vec<Vec<u8>>>,
    local: Option<Box<Local>>,
    /// Frames from processes whose actors were there before ours.
    early: Vec<Bytes>,
    report: &'a dyn Fn(Event),
}

impl Post<'_> {
    /// Returns whether there was anything.
    fn send_all(&mut self) -> bool {
        let waiting = self.pushers.iter_mut().zip(&mut self.unsent).filter(|(_, frames)| !frames.is_empty());
        waiting.fold(false, |_, (pusher, frames)| {
            pusher.send(Bundle::Outgoing(std::mem::take(frames)));
            pusher.done();
            true
        })
    }

    fn add_figures(&mut self, to: std::ops::Range<usize>, with_instances: bool) {
        let figures = self.local.as_ref().map(|local| local.mirror.read(with_instances));
        let bytes = frame(&Envelope::Figures(figures.unwrap_or_default()));
        to.filter(|&to| to != self.process).for_each(|to| self.unsent[to].push(bytes.clone()));
    }

    fn attach(&mut self, local: Box<Local>) -> Result<()> {
        self.local = Some(local);
        std::mem::take(&mut self.early).into_iter().try_for_each(|frame| self.deliver(frame))
    }

    fn deliver(&mut self, frame: Bytes) -> Result<()> {
        let mut contents = Unpacker::new(&frame);
        let (envelope, length) = (contents.next()?, contents.rest.len());
        let item = |channel, item| Mail::Item { channel, item: Sealed::new(item) };
        let (instance, mail, local) = match (envelope, &self.local) {
            (Envelope::Note(from, note), _) => {
                (self.report)(Event::Heard(from, note));
                return Ok(());
            }
            (_, None) => {
                self.early.push(frame);
                return Ok(());
            }
            (Envelope::Figures(figures), Some(local)) => {
                local.mirror.apply(figures);
                return Ok(());
            }
            (Envelope::Batch(to, channel, (node, input)), Some(local)) => {
                let wire = local.wires[node][input].ok_or(super::packed::Unfit)?;
                // The actor decodes it, so that this thread never runs users' code.
                let decode = move || (wire.decode)(&frame[frame.len() - length..]);
                (to, Mail::Parcel { channel, decode: Box::new(decode) }, local)
            }
            (Envelope::Idle(to, channel, is_idle), Some(local)) => {
                (to, item(channel, Item::Signal(Signal::Idle(is_idle))), local)
            }
            (Envelope::Barrier(to, channel, checkpoint), Some(local)) => {
                (to, item(channel, Item::Barrier(checkpoint)), local)
            }
            (Envelope::End(to, channel), Some(local)) => (to, item(channel, Item::End), local),
            (Envelope::Credit(to, channel), Some(local)) => (to, Mail::Credit { channel }, local),
            (Envelope::Demand(to, watermark), Some(local)) => {
                (to, Mail::Command(Command::Demand(watermark)), local)
            }
        };
        local.mirror.meters.actors[instance].send(mail);
        Ok(())
    }
}
