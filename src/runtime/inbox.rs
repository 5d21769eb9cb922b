//! The receiving ends of an instance's channels: merged watermarks and aligned barriers.

use std::collections::VecDeque;
use std::sync::Arc;

use super::link::{Address, Cut, Distance, Item, Mail, Sealed};
use super::plan::Input;
use crate::config::CheckpointMode;
use crate::record::{AnyBatch, Home, Signal};
use crate::state::Outcome;
use crate::time::{END_OF_TIME, Frontier, Millis, START_OF_TIME};

struct Channel {
    sender: Address,
    /// The sender's number for this channel.
    number: usize,
    convert: Option<fn(AnyBatch) -> AnyBatch>,
    holds_time: bool,
    /// Set if the sender is on another thread.
    home: Option<Home>,
    queue: VecDeque<Item>,
    /// The last barrier taken from it.
    barrier: u64,
    has_ended: bool,
}

pub enum Arrival {
    Batch(AnyBatch),
    Signal(Signal),
    Cut(Cut),
}

pub struct Inbox {
    channels: Vec<Channel>,
    frontier: Frontier,
    watermark: Millis,
    mode: CheckpointMode,
    /// The checkpoint whose barrier has come through some channels and not all.
    aligning: Option<u64>,
    /// Barriers up to this one have been passed on or abandoned.
    settled: u64,
    next_in_turn: usize,
    open_channels: usize,
    /// A channel has ended, which may complete an alignment or the whole input.
    needs_review: bool,
    /// The batches in the queues, and how many the credits allow.
    pub queued: usize,
    pub capacity: usize,
    pub received: u64,
}

impl Inbox {
    /// `settled` is the number of the last checkpoint that was started before this attempt.
    pub fn new(mode: CheckpointMode, settled: u64) -> Self {
        Self {
            channels: Vec::new(),
            frontier: Frontier::new(0),
            watermark: START_OF_TIME,
            mode,
            aligning: None,
            settled,
            next_in_turn: 0,
            open_channels: 0,
            needs_review: false,
            queued: 0,
            capacity: 0,
            received: 0,
        }
    }

    pub fn next_channel(&self) -> usize {
        self.channels.len()
    }

    pub fn add_channel(&mut self, sender: Address, number: usize, input: &Input, distance: Distance) {
        let maker = sender.clone();
        let home = (distance == Distance::OtherThread)
            .then(|| Arc::new(move |spent| maker.send(Mail::Spent(Sealed::new(spent)))) as Home);
        let (convert, holds_time, queue) = (input.convert, input.holds_time, VecDeque::new());
        self.channels.push(Channel {
            sender,
            number,
            convert,
            holds_time,
            home,
            queue,
            barrier: 0,
            has_ended: false,
        });
        self.open_channels += 1;
        self.capacity += distance.credits();
        self.frontier.add_input(holds_time);
    }

    /// For an instance whose senders are all in other processes, and keep their records there.
    pub fn end_if_unconnected(&mut self) {
        if self.channels.is_empty() {
            self.add_channel(
                Address::Remote(Arc::new(drop)),
                0,
                &Input::new::<()>(0, 0),
                Distance::SameThread,
            );
            self.push(0, Item::Batch(AnyBatch::of_marks([END_OF_TIME])));
            self.push(0, Item::End);
        }
    }

    pub fn push(&mut self, channel: usize, item: Item) {
        self.queued += usize::from(matches!(item, Item::Batch(_)));
        self.channels[channel].queue.push_back(item);
    }

    pub fn abandon(&mut self, checkpoint: u64) {
        self.settled = self.settled.max(checkpoint);
        self.aligning.take_if(|aligning| *aligning <= checkpoint);
    }

    /// The cut at which a source, which has no channels, ends.
    pub fn end(&self, outcome: Outcome) -> Cut {
        Cut::End { checkpoint: self.settled + 1, outcome }
    }

    pub fn is_idle(&self) -> bool {
        self.frontier.is_idle()
    }

    pub fn watermark(&self) -> Millis {
        self.watermark
    }

    /// The next thing for the task to handle. Channels take turns.
    pub fn next(&mut self) -> Option<Arrival> {
        loop {
            if std::mem::take(&mut self.needs_review)
                && let Some(cut) = self.review()
            {
                return Some(Arrival::Cut(cut));
            }
            let count = self.channels.len();
            let index =
                (self.next_in_turn..count).chain(0..self.next_in_turn).find(|&index| self.has_work(index))?;
            self.next_in_turn = (index + 1) % count;
            let channel = &mut self.channels[index];
            match channel.queue.pop_front()? {
                Item::Batch(batch) => {
                    (self.queued, self.received) =
                        (self.queued - 1, self.received + batch.record_count() as u64);
                    channel.sender.send(Mail::Credit { channel: channel.number });
                    let mut batch = channel.convert.into_iter().fold(batch, |batch, convert| convert(batch));
                    batch.home = batch.home.or_else(|| channel.home.clone());
                    self.merge_marks(index, &mut batch);
                    if !batch.is_empty() {
                        return Some(Arrival::Batch(batch));
                    }
                }
                Item::Signal(Signal::Idle(is_idle)) => {
                    self.frontier.set_idle(index, is_idle);
                    let advanced = self.advance_to(self.frontier.watermark());
                    return Some(Arrival::Batch(AnyBatch::of_marks(advanced)));
                }
                Item::Signal(signal) => return Some(Arrival::Signal(signal)),
                Item::Barrier(checkpoint) => {
                    channel.barrier = checkpoint;
                    if checkpoint > self.settled {
                        // A later barrier means that the one being aligned has timed out.
                        self.abandon(checkpoint - 1);
                        (self.aligning, self.needs_review) = (Some(checkpoint), true);
                    }
                }
                Item::End => {
                    (channel.has_ended, self.needs_review) = (true, true);
                    self.open_channels -= 1;
                }
            }
        }
    }

    /// To align, a channel's batches stay in its queue, which also withholds its credits.
    fn has_work(&self, index: usize) -> bool {
        let channel = &self.channels[index];
        let is_held = self.mode == CheckpointMode::ExactlyOnce && self.aligning == Some(channel.barrier);
        !is_held && !channel.queue.is_empty()
    }

    fn review(&mut self) -> Option<Cut> {
        let is_aligned =
            |id: &mut u64| self.channels.iter().all(|channel| channel.has_ended || channel.barrier == *id);
        if let Some(checkpoint) = self.aligning.take_if(is_aligned) {
            (self.settled, self.needs_review) = (checkpoint, self.open_channels == 0);
            return Some(Cut::Barrier(checkpoint));
        }
        let outcome = if self.watermark == END_OF_TIME { Outcome::Finished } else { Outcome::Open };
        (self.open_channels == 0).then(|| self.end(outcome))
    }

    /// Turns the watermarks of one channel into those of all together.
    fn merge_marks(&mut self, index: usize, batch: &mut AnyBatch) {
        if batch.marks.is_empty() || !self.channels[index].holds_time {
            return batch.marks.clear();
        }
        let limit = self.frontier.limit_for(index);
        let is_active = self.frontier.hold(index) < END_OF_TIME;
        batch.marks.retain_mut(|mark| {
            self.frontier.advance(index, mark.watermark);
            let is_usual = is_active && mark.watermark < END_OF_TIME;
            mark.watermark = if is_usual { mark.watermark.min(limit) } else { self.frontier.watermark() };
            self.advance_to(mark.watermark).is_some()
        });
    }

    fn advance_to(&mut self, watermark: Millis) -> Option<Millis> {
        (watermark > self.watermark).then(|| {
            self.watermark = watermark;
            watermark
        })
    }
}
