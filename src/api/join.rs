//! Joins of two keyed streams.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::keyed::KeyedStream;
use super::stream::Stream;
use super::windowed::WindowedStream;
use crate::config::require;
use crate::error::{Error, Result};
use crate::operators::join_kind::{FullOuter, Inner, JoinKind, LeftOuter, RightOuter};
use crate::operators::key::KeySelector;
use crate::operators::{LATE, MarkDetail, SidePort, interval_join, temporal_join};
use crate::record::{Data, Either, Key};
use crate::runtime::plan::{Node, Role};
use crate::time::{Millis, Offset};
use crate::window::Window;
use crate::window::trigger::Trigger;

/// The [page on joins](crate::manual::joins) compares the kinds.
impl<K: Key, L: Data> KeyedStream<K, L> {
    /// Pairs records with equal keys whose `right time - left time` is within bounds.
    ///
    /// The bounds are a range of [`Duration`](std::time::Duration)s or of [`Offset`]s. To exclude the
    /// lower one, pass a pair of [`Bound`]s.
    #[track_caller]
    pub fn interval_join<R: Data, O: Into<Offset> + Copy>(
        self,
        right: KeyedStream<K, R>,
        bounds: impl RangeBounds<O>,
    ) -> IntervalJoin<K, L, R> {
        let bounds = self.graph.check(inclusive(bounds)).unwrap_or_default();
        let (left_key, right_key) = (Arc::clone(&self.selector), Arc::clone(&right.selector));
        IntervalJoin { both: self.connect(right), left_key, right_key, bounds }
    }

    /// Pairs each record with the version of its key that held at its timestamp. Each record of
    /// `versions` holds from its own timestamp until the next one's.
    #[track_caller]
    pub fn temporal_join<R: Data>(self, versions: KeyedStream<K, R>) -> TemporalJoin<K, L, R> {
        TemporalJoin(self.connect(versions))
    }
}

fn inclusive<O: Into<Offset> + Copy>(bounds: impl RangeBounds<O>) -> Result<(Millis, Millis)> {
    let read = |bound: Bound<&O>| match bound {
        Bound::Included(&offset) => Ok((offset.into().millis("a bound of the join")?, 0)),
        Bound::Excluded(&offset) => Ok((offset.into().millis("a bound of the join")?, 1)),
        Bound::Unbounded => {
            Err(Error::invalid("an interval join needs both bounds, or it could never free its state"))
        }
    };
    let ((lower, raise), (upper, drop)) = (read(bounds.start_bound())?, read(bounds.end_bound())?);
    require(lower <= upper, "the lower bound of the join is above its upper bound")?;
    Ok((lower.saturating_add(raise), upper.saturating_sub(drop)))
}

impl<K: Key, L: Data, R: Data> KeyedStream<K, Either<L, R>> {
    #[track_caller]
    fn joined<U: Send + 'static>(self, mut node: Node) -> Stream<U> {
        self.refuse_time_to_live();
        node.offers.push(SidePort::of::<Either<L, R>>(LATE));
        (node.time.needs_timestamps, node.time.marks) = (true, MarkDetail::Lateness);
        self.add(node)
    }
}

/// An interval join whose kind is still to be chosen.
///
/// A pair is stamped with the later of its two timestamps. An unmatched record is emitted once time
/// has passed its last chance.
#[must_use = "choose a kind of join, such as `inner`"]
pub struct IntervalJoin<K: Key, L, R> {
    both: KeyedStream<K, Either<L, R>>,
    left_key: Arc<dyn KeySelector<L, K>>,
    right_key: Arc<dyn KeySelector<R, K>>,
    bounds: (Millis, Millis),
}

impl<K: Key, L: Data, R: Data> IntervalJoin<K, L, R> {
    /// Only the pairs.
    #[track_caller]
    pub fn inner(self) -> Stream<(L, R)> {
        self.of_kind::<Inner>()
    }

    /// The pairs, and the left records that found no match.
    #[track_caller]
    pub fn left_outer(self) -> Stream<(L, Option<R>)> {
        self.of_kind::<LeftOuter>()
    }

    /// The pairs, and the right records that found no match.
    #[track_caller]
    pub fn right_outer(self) -> Stream<(Option<L>, R)> {
        self.of_kind::<RightOuter>()
    }

    /// The pairs, and all the records that found no match.
    #[track_caller]
    pub fn full_outer(self) -> Stream<(Option<L>, Option<R>)> {
        self.of_kind::<FullOuter>()
    }

    #[track_caller]
    fn of_kind<J: JoinKind<L, R>>(self) -> Stream<J::Out> {
        let Self { both, left_key, right_key, bounds } = self;
        let role = Role::operator(move |setup| {
            interval_join::IntervalJoin::<K, L, R, J>::new(
                Arc::clone(&left_key),
                Arc::clone(&right_key),
                bounds,
                setup,
            )
        });
        let node = both.node_with(
            "interval_join",
            format!("{} matches from {} ms to {} ms", J::NAME, bounds.0, bounds.1),
            role,
        );
        both.joined(node)
    }
}

/// A temporal join whose kind is still to be chosen. A record waits until time has passed it.
#[must_use = "choose a kind of join, such as `inner`"]
pub struct TemporalJoin<K: Key, L, R>(KeyedStream<K, Either<L, R>>);

impl<K: Key, L: Data, R: Data> TemporalJoin<K, L, R> {
    /// Only the records that have a version.
    #[track_caller]
    pub fn inner(self) -> Stream<(L, R)> {
        self.of_kind::<Inner>()
    }

    /// Every record, with its version if it has one.
    #[track_caller]
    pub fn left_outer(self) -> Stream<(L, Option<R>)> {
        self.of_kind::<LeftOuter>()
    }

    #[track_caller]
    fn of_kind<J: JoinKind<L, R>>(self) -> Stream<J::Out> {
        let logic = || temporal_join::TemporalJoin::<K, L, R, J>(PhantomData);
        let node = self.0.node("temporal_join", format!("{} matches", J::NAME), logic);
        self.0.joined(node)
    }
}

/// Windows over two [connected](KeyedStream::connect) streams.
impl<K: Key, L: Data, R: Data, W: Trigger<Either<L, R>>> WindowedStream<K, Either<L, R>, W> {
    /// Every pair of a left and a right record in a window.
    #[track_caller]
    pub fn join(self) -> Stream<(L, R)> {
        self.cogroup(|_, _, lefts, rights| {
            let places = 0..lefts.len().saturating_mul(rights.len());
            places
                .map(move |place| (lefts[place / rights.len()].clone(), rights[place % rights.len()].clone()))
        })
    }

    /// Turns the records of both sides of a window into any number of results. One side may be empty.
    #[track_caller]
    pub fn cogroup<I>(
        self,
        function: impl Fn(K, Window, Vec<L>, Vec<R>) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send> + 'static,
    {
        self.process(move |key, window, records| {
            let (lefts, rights) = Either::separate(records);
            function(key, window, lefts, rights)
        })
    }
}
