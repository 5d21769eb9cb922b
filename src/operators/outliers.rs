//! Sets aside records stamped far in the future, before they can make every other record late.
//!
//! A jump in time may be an outlier or the first record after a gap, and only the records that follow
//! can tell. So a record that jumps waits for a few of them.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{OUTLIERS, Operator, Output, Setup};
use crate::error::Result;
use crate::record::{Batch, Cursor, Data, Element, Items, PartitionId, Signal};
use crate::state::Part;
use crate::time::{END_OF_TIME, Millis, Timestamp};

/// How many later records vote on a jump.
const WITNESSES: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
struct Watch<T> {
    partition: String,
    newest: Option<Millis>,
    /// A record that jumped, and those after it.
    waiting: VecDeque<(Millis, T)>,
    #[serde(skip)]
    heard_since_tick: bool,
}

pub struct Outliers<T, F> {
    time_of: Arc<F>,
    limit: Millis,
    watches: Vec<Watch<T>>,
    place_of: Box<dyn Fn(PartitionId) -> usize>,
}

impl<T: Data, F> Outliers<T, F> {
    pub fn new(time_of: Arc<F>, limit: Millis, setup: &Setup) -> Result<Self> {
        let (partitions, place_of) = setup.partitions();
        let watch =
            |partition| Watch { partition, newest: None, waiting: VecDeque::new(), heard_since_tick: false };
        let mut watches: Vec<Watch<T>> =
            partitions.into_iter().map(|partition| watch(partition.key)).collect();
        for (number, instance) in setup.saved.iter().enumerate() {
            let is_own = number % setup.shard.count == setup.shard.index;
            for saved in instance.header::<Vec<Watch<T>>>()? {
                // A repartition may have been added or removed, and what waits must still have a place.
                let goes_by_name = setup.partitions.is_some() && !saved.partition.is_empty();
                let watch = watches
                    .iter_mut()
                    .find(|it| if goes_by_name { it.partition == saved.partition } else { is_own });
                if let Some(watch) = watch {
                    watch.newest = watch.newest.max(saved.newest);
                    watch.waiting.extend(saved.waiting);
                } else if !goes_by_name && is_own && !saved.waiting.is_empty() {
                    return Err(crate::error::Error::snapshot(
                        "records wait in it that no partition takes; put the repartition before it back",
                    ));
                }
            }
        }
        Ok(Self { time_of, limit, watches, place_of: Box::new(place_of) })
    }

    /// Judges the waiting records in order, as long as a jump has at least `witnesses`.
    fn release(&mut self, place: usize, witnesses: usize, out: &mut Output<T>) {
        let watch = &mut self.watches[place];
        while let Some((time, record)) = watch.waiting.pop_front() {
            let is_far_behind = |other: Millis| time.saturating_sub(other) > self.limit;
            let jumps = watch.newest.is_none_or(is_far_behind);
            if jumps && watch.waiting.len() < witnesses {
                return watch.waiting.push_front((time, record));
            }
            if jumps
                && watch.waiting.iter().filter(|later| is_far_behind(later.0)).count() * 2
                    > watch.waiting.len()
            {
                let stamp = Timestamp::from_millis(time);
                out.warn(out.counters.outliers.add(1), format_args!("a record stamped {stamp} is set aside"));
                let _not_taken = out.push_side(OUTLIERS, record, time);
            } else {
                watch.newest = watch.newest.max(Some(time));
                out.push(record, time);
            }
        }
    }
}

impl<T: Data, F: Fn(&T) -> Millis + 'static> Operator for Outliers<T, F> {
    type In = T;
    type Out = T;

    fn on_batch(&mut self, batch: Batch<Items<T>>, out: &mut Output<T>) -> Result<()> {
        let place = (self.place_of)(batch.partition);
        for element in Cursor::new(batch) {
            match element {
                Element::Record(record, _) => {
                    self.watches[place].heard_since_tick = true;
                    self.watches[place].waiting.push_back(((self.time_of)(&record), record));
                    self.release(place, WITNESSES, out);
                }
                Element::Watermark(END_OF_TIME) => {
                    (0..self.watches.len()).for_each(|place| self.release(place, 0, out));
                    out.advance(END_OF_TIME);
                }
                Element::Watermark(_) => {}
            }
        }
        Ok(())
    }

    fn on_signal(&mut self, signal: Signal, out: &mut Output<T>) -> Result<()> {
        let (Signal::PartitionEnded(id) | Signal::PartitionTick(id, _)) = signal else { return Ok(()) };
        let place = (self.place_of)(id);
        let was_heard = std::mem::take(&mut self.watches[place].heard_since_tick);
        if !was_heard || signal == Signal::PartitionEnded(id) {
            out.partition = id;
            self.release(place, 0, out);
        }
        Ok(())
    }

    fn snapshot(&mut self) -> Result<Part> {
        Part::of(&self.watches)
    }
}
