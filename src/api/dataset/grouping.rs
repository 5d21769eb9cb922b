//! Steps on each group of a data set.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{Build, DataSet};
use crate::api::stream::Stream;
use crate::operators::aggregate::{self, Aggregate, Count, Reduce, Sum, Summable};
use crate::operators::batch::Sorting;
use crate::operators::batch::groups::{Group, for_each_group};
use crate::operators::batch::reduce::{Partials, Totals};
use crate::operators::key::KeySelector;
use crate::record::{Data, Key};
use crate::state::{Order, Sorter};

/// A data set whose records are grouped by key.
///
/// Its folds are combined before records change threads, so they must not depend on order.
#[must_use = "a grouping needs something to compute, such as `count` or `reduce_group`"]
pub struct Grouping<K: Key, T> {
    data: DataSet<T>,
    selector: Arc<dyn KeySelector<T, K>>,
    order: Option<Order<T>>,
}

pub(super) fn by_first<K: Key, T: Data>(pairs: Stream<(K, T)>) -> Stream<(K, T)> {
    pairs.key_by_ref(|(key, _)| key).into_stream()
}

impl<K: Key + Ord, T: Data> Grouping<K, T> {
    pub(super) fn new(data: DataSet<T>, selector: Arc<dyn KeySelector<T, K>>) -> Self {
        Self { data, selector, order: None }
    }

    /// Each record after its key.
    pub(super) fn pairs(&self) -> DataSet<(K, T)> {
        let selector = Arc::clone(&self.selector);
        self.data.map(move |record| (selector.key(&record).into_owned(), record))
    }

    /// Orders each group for [`reduce_group`](Self::reduce_group) and [`first`](Self::first). A second
    /// call breaks the ties of the first. Use `std::cmp::Reverse` to go down.
    pub fn sort_group<V: Ord>(self, value_of: impl Fn(&T) -> V + Send + Sync + 'static) -> Self {
        let earlier = self.order;
        let order = move |a: &T, b: &T| {
            earlier
                .as_ref()
                .map_or(Ordering::Equal, |it| it(a, b))
                .then_with(|| value_of(a).cmp(&value_of(b)))
        };
        Self { order: Some(Arc::new(order)), ..self }
    }

    /// Turns each group into any number of results. A group need not fit in memory.
    #[track_caller]
    pub fn reduce_group<I: IntoIterator<Item: Data> + 'static>(
        self,
        function: impl Fn(K, Group<T>) -> I + Send + Sync + 'static,
    ) -> DataSet<I::Item> {
        let (function, within) = (Arc::new(function), self.order.clone());
        let order: Order<(K, T)> = Arc::new(move |a, b| {
            a.0.cmp(&b.0).then_with(|| within.as_ref().map_or(Ordering::Equal, |it| it(&a.1, &b.1)))
        });
        self.pairs().then(self.data.settings.parallelism, move |build, pairs| {
            let (function, order) = (Arc::clone(&function), Arc::clone(&order));
            build.gather(by_first(pairs), "reduce_group", false, move |_, allowance| {
                let function = Arc::clone(&function);
                let sorter = Sorter::new(Arc::clone(&order), allowance.halved());
                Sorting(sorter, |pairs| Ok(for_each_group(pairs, move |key, group| function(key, group))))
            })
        })
    }

    /// The first `count` records of each group.
    #[track_caller]
    pub fn first(self, count: usize) -> DataSet<T> {
        self.reduce_group(move |_, group| group.take(count))
    }

    /// An aggregate of your own for each group.
    #[track_caller]
    pub fn aggregate<A: Aggregate<T, Output: Data>>(self, aggregate: A) -> DataSet<(K, A::Output)> {
        let (aggregate, selector, is_sorted) = (Arc::new(aggregate), self.selector, self.order.is_some());
        self.data.then(self.data.settings.parallelism, move |build: &mut Build, records| {
            let rule = "a fold takes its records in any order; after `sort_group`, use `reduce_group`";
            records.graph.check(crate::config::require(!is_sorted, rule));
            let (selector, first, second) =
                (Arc::clone(&selector), Arc::clone(&aggregate), Arc::clone(&aggregate));
            let partials = build.gather(records, "combine", false, move |_, allowance| {
                Partials::new(Arc::clone(&selector), Arc::clone(&first), allowance)
            });
            build.gather(by_first(partials), "aggregate", false, move |_, allowance| {
                Totals::<K, T, A>::new(Arc::clone(&second), allowance)
            })
        })
    }

    /// Each key once.
    #[track_caller]
    pub fn keys(self) -> DataSet<K> {
        self.aggregate(Reduce::<_, _, true> { name: "key", value_of: |_: &T| (), reduce: |(), ()| () })
            .map(|(key, ())| key)
    }

    /// The number of records in each group.
    #[track_caller]
    pub fn count(self) -> DataSet<(K, u64)> {
        self.aggregate(Count)
    }

    /// The sum of a number from each record. One that overflows is an error.
    #[track_caller]
    pub fn sum<N: Summable + Data>(
        self,
        value_of: impl Fn(&T) -> N + Send + Sync + 'static,
    ) -> DataSet<(K, N)> {
        self.aggregate(Sum(value_of))
    }

    /// The least value of each group.
    #[track_caller]
    pub fn min<V: Data + PartialOrd>(
        self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> DataSet<(K, V)> {
        self.aggregate(aggregate::extreme(Ordering::Less, value_of))
    }

    /// The greatest value of each group.
    #[track_caller]
    pub fn max<V: Data + PartialOrd>(
        self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> DataSet<(K, V)> {
        self.aggregate(aggregate::extreme(Ordering::Greater, value_of))
    }

    /// A record with the least value of each group.
    #[track_caller]
    pub fn min_by<V: PartialOrd + 'static>(
        self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> DataSet<T> {
        self.aggregate(aggregate::extreme_by(Ordering::Less, value_of)).map(|(_, record)| record)
    }

    /// A record with the greatest value of each group.
    #[track_caller]
    pub fn max_by<V: PartialOrd + 'static>(
        self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> DataSet<T> {
        self.aggregate(aggregate::extreme_by(Ordering::Greater, value_of)).map(|(_, record)| record)
    }

    /// Combines the records of each group into one.
    #[track_caller]
    pub fn reduce(self, reduce: impl Fn(T, T) -> T + Send + Sync + 'static) -> DataSet<T> {
        self.aggregate(aggregate::reduce(reduce)).map(|(_, record)| record)
    }
}
