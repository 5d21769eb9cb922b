//! Steps on two data sets.

use super::grouping::by_first;
use super::{DataSet, Grouping};
use crate::operators::batch::join::{Build, Join};
use crate::operators::join_kind::{FullOuter, Inner, JoinKind, LeftOuter, RightOuter};
use crate::record::{Data, Either, Key};

/// How a join is carried out. It never changes the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JoinHint {
    /// Both sides go by key, and each instance builds its hash table from the side that is smaller there.
    #[default]
    OptimizerChooses,
    /// Every instance gets all of the left side, and the right side stays where it is.
    BroadcastHashFirst,
    /// Every instance gets all of the right side, and the left side stays where it is.
    BroadcastHashSecond,
    /// Both sides go by key, and the left is the hash table.
    RepartitionHashFirst,
    /// Both sides go by key, and the right is the hash table.
    RepartitionHashSecond,
    /// Both sides go by key, and are sorted and merged. Any join does this if its table would not fit.
    RepartitionSortMerge,
}

/// A join of two data sets whose kind is still to be chosen.
#[must_use = "choose a kind of join, such as `inner`"]
pub struct DataSetJoin<K, L, R> {
    left: DataSet<(K, L)>,
    right: DataSet<(K, R)>,
    hint: JoinHint,
}

impl<K: Key + Ord, L: Data> Grouping<K, L> {
    /// Pairs the records of two groupings whose keys are equal.
    pub fn join<R: Data>(self, right: Grouping<K, R>) -> DataSetJoin<K, L, R> {
        DataSetJoin { left: self.pairs(), right: right.pairs(), hint: JoinHint::default() }
    }

    /// Turns the records of both sides for each key into any number of results. One side may be empty.
    #[track_caller]
    pub fn cogroup<R: Data, I: IntoIterator<Item: Data> + 'static>(
        self,
        right: Grouping<K, R>,
        function: impl Fn(K, Vec<L>, Vec<R>) -> I + Send + Sync + 'static,
    ) -> DataSet<I::Item> {
        let lefts = self.pairs().map(|(key, left)| (key, Either::Left(left)));
        let both = lefts.union(&right.pairs().map(|(key, right)| (key, Either::Right(right))));
        both.group_by_ref(|(key, _)| key).reduce_group(move |key, group| {
            let (lefts, rights) = Either::separate(group.map(|(_, record)| record));
            function(key, lefts, rights)
        })
    }
}

impl<K: Key + Ord, L: Data, R: Data> DataSetJoin<K, L, R> {
    /// Chooses the strategy.
    pub fn hint(self, hint: JoinHint) -> Self {
        Self { hint, ..self }
    }

    /// Only the pairs.
    #[track_caller]
    pub fn inner(self) -> DataSet<(L, R)> {
        self.of_kind::<Inner>()
    }

    /// The pairs, and the left records that have no match.
    #[track_caller]
    pub fn left_outer(self) -> DataSet<(L, Option<R>)> {
        self.of_kind::<LeftOuter>()
    }

    /// The pairs, and the right records that have no match.
    #[track_caller]
    pub fn right_outer(self) -> DataSet<(Option<L>, R)> {
        self.of_kind::<RightOuter>()
    }

    /// The pairs, and all the records that have no match.
    #[track_caller]
    pub fn full_outer(self) -> DataSet<(Option<L>, Option<R>)> {
        self.of_kind::<FullOuter>()
    }

    #[track_caller]
    fn of_kind<J: JoinKind<L, R, Out: Data>>(self) -> DataSet<J::Out> {
        let Self { left, right, hint } = self;
        // Only an instance that has seen all of the other side knows that a broadcast record has no match.
        let (kind, side, is_single) = match hint {
            JoinHint::OptimizerChooses => ("hash join", Build::Smaller, false),
            JoinHint::BroadcastHashFirst => ("hash join, holding the left side,", Build::Left, J::OUTER.0),
            JoinHint::BroadcastHashSecond => ("hash join, holding the right side,", Build::Right, J::OUTER.1),
            JoinHint::RepartitionHashFirst => ("hash join, holding the left side,", Build::Left, false),
            JoinHint::RepartitionHashSecond => ("hash join, holding the right side,", Build::Right, false),
            JoinHint::RepartitionSortMerge => ("merge join", Build::Smaller, false),
        };
        let parallelism = if is_single { 1 } else { left.settings.parallelism };
        left.then(parallelism, move |build, lefts| {
            let rights = right.stream(build);
            let (lefts, rights) = match hint {
                JoinHint::BroadcastHashFirst => (lefts.broadcast(), rights),
                JoinHint::BroadcastHashSecond => (lefts, rights.broadcast()),
                _ => (by_first(lefts), by_first(rights)),
            };
            let always_sorts = hint == JoinHint::RepartitionSortMerge;
            let join = move |_: &_, allowance: &_| Join::<K, L, R, J>::new(side, always_sorts, allowance);
            build.gather(lefts.tagged_with(rights), kind, is_single, join).parallelism(parallelism)
        })
    }
}

impl<L: Data> DataSet<L> {
    /// Every pair of a record of this data set and one of the other, which should be the smaller.
    #[track_caller]
    pub fn cross<R: Data>(&self, other: &DataSet<R>) -> DataSet<(L, R)> {
        self.cross_with_tiny(other)
    }

    /// As [`cross`](Self::cross): every instance holds all of the other data set.
    #[track_caller]
    pub fn cross_with_tiny<R: Data>(&self, other: &DataSet<R>) -> DataSet<(L, R)> {
        self.group_by(|_| ()).join(other.group_by(|_| ())).hint(JoinHint::BroadcastHashSecond).inner()
    }

    /// As [`cross`](Self::cross), but every instance holds all of this data set.
    #[track_caller]
    pub fn cross_with_huge<R: Data>(&self, other: &DataSet<R>) -> DataSet<(L, R)> {
        self.group_by(|_| ()).join(other.group_by(|_| ())).hint(JoinHint::BroadcastHashFirst).inner()
    }
}
