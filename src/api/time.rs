//! Gives a stream its timestamps and watermarks.

use std::sync::Arc;
use std::time::Duration;

use super::stream::Stream;
use crate::config::require;
use crate::operators::event_time::{EventTime, Watermarks};
use crate::operators::outliers::Outliers;
use crate::operators::processing_time::ProcessingTime;
use crate::operators::{OUTLIERS, SidePort};
use crate::record::Data;
use crate::runtime::plan::{EventStamps, Node, Role, Stamps};
use crate::time::{IntoTimestamp, whole_millis};

/// Records come at most this far behind the newest of their partition. Later ones may be late.
#[derive(Clone, Copy, Debug)]
pub struct MaxDelay(pub Duration);

/// Records of a bounded input come in any order. Time advances when it ends, so none is late.
#[derive(Clone, Copy, Debug)]
pub struct AnyOrder;

/// How event time advances: Flink's `WatermarkStrategy`. [`MaxDelay`] and [`AnyOrder`] convert to one.
#[derive(Clone, Copy, Debug, Default)]
pub struct WatermarkStrategy {
    delay: Option<Duration>,
    stamps: EventStamps,
}

impl From<AnyOrder> for WatermarkStrategy {
    fn from(AnyOrder: AnyOrder) -> Self {
        Self::default()
    }
}

impl From<MaxDelay> for WatermarkStrategy {
    fn from(MaxDelay(delay): MaxDelay) -> Self {
        Self { delay: Some(delay), stamps: EventStamps { has_delay: true, ..EventStamps::default() } }
    }
}

impl MaxDelay {
    /// See [`WatermarkStrategy::idle_after`].
    pub fn idle_after(self, silence: Duration) -> WatermarkStrategy {
        WatermarkStrategy::from(self).idle_after(silence)
    }

    /// See [`WatermarkStrategy::advance_when_quiet`].
    pub fn advance_when_quiet(self, silence: Duration) -> WatermarkStrategy {
        WatermarkStrategy::from(self).advance_when_quiet(silence)
    }

    /// See [`WatermarkStrategy::align`].
    pub fn align(self, max_drift: Duration) -> WatermarkStrategy {
        WatermarkStrategy::from(self).align(max_drift)
    }
}

impl WatermarkStrategy {
    /// A partition that has nothing to deliver for this long stops holding time back, until it has.
    /// Time in which the job was backed up does not count.
    pub fn idle_after(mut self, silence: Duration) -> Self {
        self.stamps.idle_after = Some(silence);
        self
    }

    /// After this long without a record, a partition's time runs on with the clock, so that the last
    /// windows close. Records that were only held up will then be late.
    pub fn advance_when_quiet(mut self, silence: Duration) -> Self {
        self.stamps.advance_after = Some(silence);
        self
    }

    /// A partition that is more than this ahead of the slowest waits, so that it does not fill memory.
    /// Bounded partitions keep in step with each other without it.
    pub fn align(mut self, max_drift: Duration) -> Self {
        self.stamps.max_drift = Some(max_drift);
        self
    }
}

impl<T: Send + 'static> Stream<T> {
    /// Takes each record's timestamp from the record. See the [page on time](crate::manual::time).
    ///
    /// Before the first `key_by` or `rebalance`, each source partition has its own watermark, and
    /// time is the least of them.
    #[track_caller]
    pub fn event_time<S: IntoTimestamp>(
        self,
        time_of: impl Fn(&T) -> S + Send + Sync + 'static,
        strategy: impl Into<WatermarkStrategy>,
    ) -> Self {
        let WatermarkStrategy { delay, stamps } = strategy.into();
        let EventStamps { idle_after, advance_after, .. } = stamps;
        let delay =
            self.graph.check(delay.map(|delay| whole_millis(delay, "the delay")).transpose()).flatten();
        let are_positive = idle_after.into_iter().chain(advance_after).all(|silence| !silence.is_zero());
        self.graph.check(require(are_positive, "a time of silence must be more than zero"));
        let rule = Watermarks { delay, idle_after, advance_after };
        let time_of = Arc::new(move |record: &T| time_of(record).into_timestamp().millis());
        let role = Role::operator(move |setup| EventTime::new(Arc::clone(&time_of), rule, setup));
        self.stamping(Node::new("event_time", role), Stamps::Event(stamps))
    }

    /// Stamps each record with the time at which it passes, so that windows follow the clock.
    ///
    /// A record from an [`Inlet`](crate::Inlet) gets the time at which it was sent, also in a replay.
    #[track_caller]
    pub fn processing_time(self) -> Self {
        if self.graph.stamp_at_source(&self.inputs) {
            return self.each_batch("processing_time", Ok);
        }
        self.stamping(Node::new("processing_time", Role::operator(ProcessingTime::<T>::new)), Stamps::Clock)
    }

    /// Before [`event_time`](Self::event_time): takes out records stamped more than `max_skew` ahead
    /// of their partition, which would make all the others late.
    ///
    /// A record that jumps ahead waits for the next five. If most of them jump too, it was the end of a
    /// gap and is kept. Otherwise it is counted, logged and passed to [`outliers`](Self::outliers).
    #[track_caller]
    pub fn set_aside_outliers<S: IntoTimestamp>(
        self,
        time_of: impl Fn(&T) -> S + Send + Sync + 'static,
        max_skew: Duration,
    ) -> Self
    where
        T: Data,
    {
        let limit = self.graph.check(whole_millis(max_skew, "the skew")).unwrap_or(0);
        let time_of = Arc::new(move |record: &T| time_of(record).into_timestamp().millis());
        let node = Node::new(
            "outliers",
            Role::operator(move |setup| Outliers::new(Arc::clone(&time_of), limit, setup)),
        );
        self.stamping(Node { offers: vec![SidePort::of::<T>(OUTLIERS)], ..node }, Stamps::Erased)
    }

    fn stamping(self, mut node: Node, stamps: Stamps) -> Self {
        (node.time.stamps, node.time.keeps_partitions) = (Some(stamps), true);
        self.into_node(Node { shape: Some("the time of each partition".into()), ..node })
    }
}
