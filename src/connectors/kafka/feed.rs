//! Reads one partition from the queue that librdkafka fills, and drops repeats by their ids.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crossbeam_channel::Receiver;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use serde::{Deserialize, Serialize};

use super::client::classify;
use super::message::KafkaMessage;
use super::session::{Assignment, Request, Session, Span, Verdict};
use super::source::Decode;
use crate::connectors::server::ledger::Tally;
use crate::connectors::server::{bad_record, fault};
use crate::error::{Error, Result};
use crate::record::Items;
use crate::runtime::source::{Feed, Opening, Polled};
use crate::state::codec;

/// A sink has a new writer at each restart, and repeats only the records of its last.
const MOST_WRITERS: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Position {
    /// `None` until the start is known.
    span: Option<Span>,
    is_new: bool,
    /// The highest id of each writer, the one last heard from at the end.
    seen: Vec<Tally>,
}

impl Position {
    /// A writer's records reach a partition in order and without gaps, so one number tells them all.
    fn is_repeat(&mut self, id: Tally) -> bool {
        let known =
            self.seen.iter().rposition(|seen| seen.writer == id.writer).map(|place| self.seen.remove(place));
        let higher = known.filter(|known| known.records >= id.records);
        self.seen.push(higher.unwrap_or(id));
        if self.seen.len() > MOST_WRITERS {
            self.seen.remove(0);
        }
        higher.is_some()
    }
}

pub struct PartitionFeed<T> {
    /// These two are dropped before the session, whose thread must be the last to hold the consumer.
    assignment: Option<Assignment>,
    reply: Receiver<Assignment>,
    session: Arc<Session>,
    /// -1 for the one that stands in until the partitions are known.
    partition: i32,
    decode: Arc<Decode<T>>,
    position: Position,
    has_caught_up: bool,
    /// The offsets at the checkpoints that are not stored yet, and the last one committed.
    cuts: Vec<(u64, i64)>,
    committed: Option<i64>,
}

impl<T> PartitionFeed<T> {
    pub fn open(session: Arc<Session>, decode: Arc<Decode<T>>, opening: &Opening<'_>) -> Result<Self> {
        let number: Option<i32> = opening.partition.parse().ok();
        let partition = number.unwrap_or(-1);
        let fresh = || Ok(Position { span: None, is_new: session.topic.is_new(partition), seen: Vec::new() });
        let position = opening.position.map_or_else(fresh, codec::decode)?;
        let ((sender, reply), waker) = (crossbeam_channel::bounded(1), Waker::clone(&opening.waker));
        let request = Request::Read {
            partition: number,
            span: position.span,
            is_new: position.is_new,
            waker,
            reply: sender,
        };
        let _the_verdict_says_why = session.requests.send(request);
        let (assignment, has_caught_up, cuts, committed) = Default::default();
        Ok(Self { assignment, reply, session, partition, decode, position, has_caught_up, cuts, committed })
    }

    fn read(&mut self, limit: usize) -> Result<Polled<T>> {
        let (Some(Assignment { queue, span, .. }), topic) = (&mut self.assignment, &self.session.topic)
        else {
            return Ok(Polled::Fetching);
        };
        let (mut records, mut bad, before) = (Items::default(), Vec::new(), span.next);
        let is_done = |span: &Span| topic.is_bounded && span.next >= span.end;
        // Only a message counts. The queue wakes nobody while it still holds anything.
        let mut taken = 0;
        while taken < limit {
            let message = match (!is_done(span)).then(|| queue.poll(Duration::ZERO)).flatten() {
                None => break,
                Some(Ok(message)) => KafkaMessage(message),
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    // What is left before the end are the markers of transactions, or has been compacted.
                    (self.has_caught_up, span.next) =
                        (true, if topic.is_bounded { span.end } else { span.next });
                    continue;
                }
                Some(Err(error)) if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                    return Err(gone(span.next));
                }
                Some(Err(error)) => return Err(classify(error)),
            };
            taken += 1;
            let is_past_end = topic.is_bounded && message.offset() >= span.end;
            (span.next, self.has_caught_up) = (message.offset() + 1, false);
            if is_past_end
                || topic.drops_repeats && message.id().is_some_and(|id| self.position.is_repeat(id))
            {
                continue;
            }
            match (self.decode)(&message) {
                Ok(record) => records.push(record),
                Err(cause) => {
                    let origin = format!(
                        "{}, partition {}, offset {}",
                        topic.place(),
                        self.partition,
                        message.offset()
                    );
                    bad.push(bad_record(origin, cause, message.value().unwrap_or_default().to_vec()));
                }
            }
        }
        Ok(match span.next != before {
            true => Polled::Ready(records, bad),
            false if is_done(span) => Polled::Ended,
            false if self.has_caught_up => Polled::Quiet,
            false => Polled::Fetching,
        })
    }
}

fn gone(offset: i64) -> Error {
    fault(false, format_args!("offset {offset} is next and is not there: retention has removed unread records, or the topic is a new one"))
        .advice("to read what is there now, give up this source's state with `Job::discard_state_of`")
}

impl<T> Feed<T> for PartitionFeed<T> {
    fn poll(&mut self, limit: usize) -> Result<Polled<T>> {
        match self.session.verdict.get() {
            Some(Verdict::Failed(error)) => return Err(error.clone()),
            Some(Verdict::Outdated) => return Ok(Polled::Outdated),
            None => self.assignment = self.assignment.take().or_else(|| self.reply.try_recv().ok()),
        }
        let read = self.read(limit);
        read.map_err(|error| {
            self.session.topic.blame(error.context(format_args!("partition {}", self.partition)))
        })
    }

    fn position(&mut self, checkpoint: u64) -> Result<Vec<u8>> {
        if let Some(Assignment { span, consumer, .. }) = &mut self.assignment {
            // The client has also passed the markers after the last message, which retention may remove.
            if self.has_caught_up
                && self.committed != Some(span.next)
                && let Ok(positions) = consumer.position()
                && let Some(own) = positions.find_partition(&self.session.topic.name, self.partition)
                && let Offset::Offset(next) = own.offset()
            {
                span.next = span.next.max(next);
            }
            self.position.span = Some(*span);
            self.cuts.push((checkpoint, span.next));
        }
        codec::encode(&self.position)
    }

    fn commit(&mut self, checkpoint: u64) {
        let stored = self.cuts.partition_point(|cut| cut.0 <= checkpoint);
        if let Some((_, next)) = self.cuts.drain(..stored).next_back()
            && self.committed.replace(next) != Some(next)
        {
            let _only_for_monitors =
                self.session.requests.send(Request::Commit { partition: self.partition, next });
        }
    }
}
