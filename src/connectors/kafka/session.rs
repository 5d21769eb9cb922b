//! One attempt's consumer, and the thread that does whatever blocks: listing partitions, finding
//! offsets and committing them. Each partition's messages go straight to its feed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::Kafka;
use super::client::{Listener, classify, count_partitions};
use crate::connectors::server::{Start, fault};
use crate::error::{Error, Result, contain};
use crate::runtime::lock;
use crate::runtime::source::Opening;

type Consumer = BaseConsumer<Listener>;

/// What the partitions' queues share, in KiB. The client's default would let each take twice this.
const READ_AHEAD: i32 = 32 << 10;
const DEFAULTS: [(&str, &str); 2] = [("fetch.queue.backoff.ms", "2"), ("fetch.wait.max.ms", "100")];
const FIXED: [(&str, &str); 5] = [
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
];

/// The offsets still to be read in a partition.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Span {
    pub next: i64,
    /// Where the partition ended when it was first read.
    pub end: i64,
}

/// A source's settings, and what outlives its attempts.
pub struct Topic {
    kafka: Kafka,
    pub name: String,
    pub start: Start,
    pub is_bounded: bool,
    pub group: Option<String>,
    pub discovery: Duration,
    pub drops_repeats: bool,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// How many partitions the brokers have listed, and how many the job's layout has.
    listed: i32,
    laid_out: Option<i32>,
    /// How many there were when the job first started. Any others are new.
    original: Option<i32>,
    /// Each partition's earliest offset, its start and its end, so that a restart before the first
    /// checkpoint begins at the same place.
    first_offsets: HashMap<i32, [i64; 3]>,
}

impl Topic {
    pub fn new(kafka: Kafka, name: String) -> Self {
        let (start, discovery, known) = (Start::Earliest, Duration::from_secs(10), Mutex::default());
        Self { kafka, name, start, is_bounded: false, group: None, discovery, drops_repeats: true, known }
    }

    pub fn place(&self) -> String {
        self.kafka.place(&self.name)
    }

    pub fn blame(&self, error: Error) -> Error {
        error.context(self.place())
    }

    /// How many partitions the job is to read. Only the first call for a new job asks the brokers.
    pub fn lay_out(&self, stored: i32, patience: Duration) -> Result<i32> {
        let known = &mut *lock(&self.known);
        if known.laid_out.is_none() && stored == 0 {
            let consumer = self.consumer(None, 1)?;
            let patience = patience.min(self.kafka.timeout);
            match count_partitions(consumer.client(), &self.name, patience, || hear(&consumer)) {
                Err(error) if error.kind().can_be_retried() => {}
                listed => known.listed = listed?,
            }
        }
        let count = *known.laid_out.insert(known.listed.max(stored));
        known.original = [known.original.unwrap_or(count), stored].into_iter().filter(|&it| it > 0).min();
        Ok(count)
    }

    pub fn is_new(&self, partition: i32) -> bool {
        lock(&self.known).original.is_some_and(|original| partition >= original)
    }

    fn consumer(&self, group: Option<&str>, partitions: i32) -> Result<Consumer> {
        let share = (READ_AHEAD / partitions.max(1)).clamp(64, 2048);
        let (queue, fetch) = (share.to_string(), (share * 512).to_string());
        let mut defaults =
            vec![("queued.max.messages.kbytes", &*queue), ("max.partition.fetch.bytes", &*fetch)];
        defaults.extend(DEFAULTS.into_iter().chain(group.map(|group| ("group.id", group))));
        self.kafka.config(&defaults, &FIXED)?.create_with_context(Listener::default()).map_err(classify)
    }
}

/// Why a session has ended.
#[derive(Clone)]
pub enum Verdict {
    Failed(Error),
    /// The topic has partitions that the job does not read.
    Outdated,
}

pub struct Assignment {
    pub queue: PartitionQueue<Listener>,
    pub consumer: Arc<Consumer>,
    pub span: Span,
}

pub enum Request {
    /// With no partition, it only asks to hear of the verdict.
    Read {
        partition: Option<i32>,
        span: Option<Span>,
        is_new: bool,
        waker: Waker,
        reply: Sender<Assignment>,
    },
    Commit {
        partition: i32,
        next: i64,
    },
}

/// The thread ends when this is dropped.
pub struct Session {
    pub topic: Arc<Topic>,
    pub requests: Sender<Request>,
    pub verdict: Arc<OnceLock<Verdict>>,
}

impl Session {
    pub fn start(topic: &Arc<Topic>, opening: &Opening<'_>) -> Result<Arc<Self>> {
        let (requests, queue) = crossbeam_channel::unbounded();
        let session = Self { topic: Arc::clone(topic), requests, verdict: Arc::default() };
        let (topic, verdict) = (Arc::clone(topic), Arc::clone(&session.verdict));
        let group = topic.group.clone().unwrap_or_else(|| opening.settings.name.clone());
        let partitions = lock(&topic.known).laid_out.unwrap_or(1);
        opening.threads.spawn("kafka", move || {
            let (consumer, mut wakers) = (topic.consumer(Some(&group), partitions).map(Arc::new), Vec::new());
            let is_over = Arc::downgrade(&verdict);
            let served = contain(|| {
                let is_over = &|| is_over.strong_count() < 2;
                Watcher { topic: &topic, consumer: &consumer.clone()?, is_over }.serve(&queue, &mut wakers)
            });
            verdict.get_or_init(|| {
                served.map_or_else(|error| Verdict::Failed(topic.blame(error)), |()| Verdict::Outdated)
            });
            wakers.into_iter().for_each(Waker::wake);
            // Closing the consumer blocks, so this thread keeps it until the feeds have let go.
            for request in queue {
                if let Request::Read { waker, .. } = request {
                    waker.wake();
                }
            }
        })?;
        Ok(Arc::new(session))
    }
}

/// Serves the client's own queue. What matters there goes to the [`Listener`].
fn hear(consumer: &Consumer) -> Result<()> {
    // With no time at all, a poll gives up at the first event that it handles by itself.
    while let Some(event) = consumer.poll(Duration::from_millis(1)) {
        event.map_or(Ok(()), |_| Err(fault(true, "a message came outside its partition's queue")))?;
    }
    Ok(())
}

struct Watcher<'a> {
    topic: &'a Topic,
    consumer: &'a Arc<Consumer>,
    is_over: &'a dyn Fn() -> bool,
}

impl Watcher<'_> {
    /// Returns when the attempt is over, or must make way for one with more partitions.
    fn serve(&self, queue: &Receiver<Request>, wakers: &mut Vec<Waker>) -> Result<()> {
        let mut offsets = HashMap::new();
        // No partition is read before the listing, or time would move on without those that are new.
        while self.is_up_to_date()? {
            let next_listing = Instant::now() + self.topic.discovery;
            loop {
                if queue.is_empty() && !offsets.is_empty() {
                    let list = TopicPartitionList::from_topic_map(&std::mem::take(&mut offsets))
                        .map_err(classify)?;
                    let _only_for_monitors = self.consumer.commit(&list, CommitMode::Async);
                    // Each commit leaves an event, which would pile up.
                    self.hear()?;
                }
                match queue.recv_deadline(next_listing) {
                    Ok(Request::Read { partition, span, is_new, waker, reply }) => {
                        wakers.push(waker.clone());
                        if let Some(partition) = partition {
                            let span = span.map_or_else(|| self.first_span(partition, is_new), Ok)?;
                            let _attempt_is_over = reply.send(self.assign(partition, span, waker.clone())?);
                            waker.wake();
                        }
                    }
                    Ok(Request::Commit { partition, next }) => {
                        _ = offsets.insert((self.topic.name.clone(), partition), Offset::Offset(next))
                    }
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        }
        Ok(())
    }

    fn hear(&self) -> Result<()> {
        if (self.is_over)() { Err(fault(true, "the attempt is over")) } else { hear(self.consumer) }
    }

    fn is_up_to_date(&self) -> Result<bool> {
        let Topic { kafka, name, is_bounded, known, .. } = self.topic;
        let listed = count_partitions(self.consumer.client(), name, kafka.timeout, || self.hear())?;
        let known = &mut *lock(known);
        let laid_out = known.laid_out.unwrap_or(0);
        if listed < laid_out {
            let message =
                format_args!("it has {listed} partition(s) and had {laid_out}, so it is not the same topic");
            return Err(
                fault(false, message).advice("give up this source's state with `Job::discard_state_of`")
            );
        }
        known.listed = if *is_bounded && laid_out > 0 { laid_out } else { listed };
        Ok(known.listed == laid_out)
    }

    fn list(&self, partition: i32, offset: Offset) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic.name, partition, offset).map_err(classify).map(|()| list)
    }

    /// Finds those of all partitions at once, since each request may wait behind a fetch.
    fn first_span(&self, partition: i32, is_new: bool) -> Result<Span> {
        if !lock(&self.topic.known).first_offsets.contains_key(&partition) {
            let (earliest, ends) = (self.offsets_at(Offset::Beginning)?, self.offsets_at(Offset::End)?);
            let starts = match self.topic.start {
                Start::Latest => ends.clone(),
                Start::At(time) if time.millis() > 0 => self.offsets_at(Offset::Offset(time.millis()))?,
                _ => earliest.clone(),
            };
            let known = &mut lock(&self.topic.known).first_offsets;
            for (number, end) in ends {
                let [earliest, start] =
                    [&earliest, &starts].map(|found| found.get(&number).copied().unwrap_or(end));
                known.entry(number).or_insert([earliest, start, end]);
            }
        }
        let offsets = lock(&self.topic.known).first_offsets.get(&partition).copied();
        let [earliest, start, end] =
            offsets.ok_or_else(|| fault(true, format_args!("partition {partition} has no offsets")))?;
        Ok(Span { next: if is_new { earliest } else { start }, end })
    }

    /// By partition: the first offset, the one after the last, or the first at a time if there is one.
    fn offsets_at(&self, place: Offset) -> Result<HashMap<i32, i64>> {
        let (count, mut places) = (lock(&self.topic.known).laid_out.unwrap_or(0), TopicPartitionList::new());
        (0..count).for_each(|partition| _ = places.add_partition(&self.topic.name, partition));
        places.set_all_offsets(place).map_err(classify)?;
        self.consumer.context().ask(
            self.topic.kafka.timeout,
            || self.hear(),
            |patience| {
                let (found, mut offsets) =
                    (self.consumer.offsets_for_times(places.clone(), patience)?, HashMap::new());
                for entry in found.elements() {
                    entry.error()?;
                    if let Offset::Offset(offset) = entry.offset() {
                        offsets.insert(entry.partition(), offset);
                    }
                }
                Ok(offsets)
            },
        )
    }

    fn assign(&self, partition: i32, span: Span, waker: Waker) -> Result<Assignment> {
        // Split off first, so that no message lands in the common queue.
        let queue = self.consumer.split_partition_queue(&self.topic.name, partition);
        let mut queue =
            queue.ok_or_else(|| fault(true, format_args!("partition {partition} has no queue")))?;
        queue.set_nonempty_callback(move || waker.wake_by_ref());
        self.consumer
            .incremental_assign(&self.list(partition, Offset::Offset(span.next))?)
            .map_err(classify)?;
        Ok(Assignment { queue, consumer: Arc::clone(self.consumer), span })
    }
}
