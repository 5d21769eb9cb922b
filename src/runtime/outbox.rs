//! The sending ends of an instance's channels: routing, and the credits that bound each mailbox.

use std::collections::VecDeque;
use std::ops::Range;

use super::link::{Address, Cut, Distance, Item, Mail, Sealed};
use super::plan::{Duplicate, Input, Route};
use crate::record::{AnyBatch, Signal};
use crate::state::Shard;
use crate::time::Millis;

struct Channel {
    receiver: Address,
    /// The receiver's number for this channel.
    number: usize,
    credits: usize,
    waiting: VecDeque<Item>,
}

/// The channels to the instances of one consumer.
struct Edge {
    input: Input,
    channels: Range<usize>,
    shard: Shard,
    duplicate: Option<Duplicate>,
    /// Whether the consumer needs to hear about source partitions.
    carries_partitions: bool,
    next_in_turn: usize,
}

#[derive(Default)]
pub struct Outbox {
    channels: Vec<Channel>,
    edges: Vec<Edge>,
    waiting: usize,
    is_idle: bool,
    pub emitted: u64,
    pub watermark: Option<Millis>,
}

impl Outbox {
    /// Adds a channel to the next edge, and returns its number.
    pub fn add_channel(&mut self, receiver: Address, number: usize, distance: Distance) -> usize {
        let credits = distance.credits();
        self.channels.push(Channel { receiver, number, credits, waiting: VecDeque::new() });
        self.channels.len() - 1
    }

    /// Makes an edge of the channels added since the last one.
    pub fn add_edge(
        &mut self,
        input: Input,
        shard: Shard,
        duplicate: Option<Duplicate>,
        carries_partitions: bool,
    ) {
        let channels = self.edges.last().map_or(0, |last| last.channels.end)..self.channels.len();
        self.edges.push(Edge {
            input,
            channels,
            next_in_turn: shard.index,
            shard,
            duplicate,
            carries_partitions,
        });
    }

    /// While this holds, the actor produces nothing more.
    pub fn is_backed_up(&self) -> bool {
        self.waiting > 0
    }

    pub fn send(&mut self, port: usize, batch: AnyBatch) {
        self.emitted += batch.record_count() as u64;
        self.watermark = self.watermark.max(batch.marks.last().map(|mark| mark.watermark));
        let mut rest = Some(batch);
        for edge in 0..self.edges.len() {
            if self.edges[edge].input.port == port {
                let is_last = self.edges[edge + 1..].iter().all(|later| later.input.port != port);
                let batch = share(&mut rest, is_last, self.edges[edge].duplicate);
                self.route(edge, batch);
            }
        }
    }

    fn route(&mut self, edge: usize, batch: AnyBatch) {
        let edge = &mut self.edges[edge];
        let (channels, duplicate) = (edge.channels.clone(), edge.duplicate);
        let count = channels.len();
        let parts = match &edge.input.route {
            _ if count == 1 => return self.push(channels.start, Item::Batch(batch)),
            _ if batch.record_count() == 0 => (0..count)
                .map(|_| AnyBatch::of_marks(batch.marks.iter().map(|mark| mark.watermark)))
                .collect(),
            Route::Keyed(owners) => {
                let owners = owners(&batch, &edge.shard);
                (edge.input.scatter)(batch, &owners, count)
            }
            Route::Broadcast => {
                let mut rest = Some(batch);
                (1..=count).map(|number| share(&mut rest, number == count, duplicate)).collect()
            }
            Route::Forward | Route::Rebalance => {
                let turns = (0..count).cycle().skip(edge.next_in_turn).take(batch.record_count());
                edge.next_in_turn = (edge.next_in_turn + batch.record_count()) % count;
                (edge.input.scatter)(batch, &Vec::from_iter(turns.map(|turn| turn as u8)), count)
            }
        };
        for (channel, part) in channels.zip(parts).filter(|(_, part): &(_, AnyBatch)| !part.is_empty()) {
            self.push(channel, Item::Batch(part));
        }
    }

    pub fn send_signal(&mut self, signal: Signal) {
        for edge in 0..self.edges.len() {
            if self.edges[edge].carries_partitions {
                self.push(self.edges[edge].channels.start, Item::Signal(signal));
            }
        }
    }

    pub fn set_idle(&mut self, is_idle: bool) {
        if std::mem::replace(&mut self.is_idle, is_idle) != is_idle {
            (0..self.channels.len())
                .for_each(|channel| self.push(channel, Item::Signal(Signal::Idle(is_idle))));
        }
    }

    /// Joins every channel's queue at once, so that no consumer waits for another to make room.
    pub fn send_cut(&mut self, cut: Cut) {
        let item = || if let Cut::Barrier(checkpoint) = cut { Item::Barrier(checkpoint) } else { Item::End };
        (0..self.channels.len()).for_each(|channel| self.push(channel, item()));
    }

    pub fn return_credit(&mut self, channel: usize) {
        self.channels[channel].credits += 1;
        self.deliver(channel);
    }

    fn push(&mut self, channel: usize, item: Item) {
        self.channels[channel].waiting.push_back(item);
        self.waiting += 1;
        self.deliver(channel);
    }

    fn deliver(&mut self, channel: usize) {
        let Channel { receiver, number, credits, waiting } = &mut self.channels[channel];
        while let Some(cost) = waiting.front().map(|item| usize::from(matches!(item, Item::Batch(_))))
            && cost <= *credits
            && let Some(item) = waiting.pop_front()
        {
            *credits -= cost;
            self.waiting -= 1;
            receiver.send(Mail::Item { channel: *number, item: Sealed::new(item) });
        }
    }
}

/// The batch itself for its last taker, and a copy for the others.
fn share(rest: &mut Option<AnyBatch>, is_last: bool, duplicate: Option<Duplicate>) -> AnyBatch {
    let batch = rest.take().expect("only the last taker empties it");
    if is_last {
        return batch;
    }
    let (copy, batch) = duplicate.expect("a stream gets a second consumer only by being cloned")(batch);
    *rest = Some(batch);
    copy
}
