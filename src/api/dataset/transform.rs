//! Steps on a whole data set.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Build, DataSet, Grouping};
use crate::api::stream::Stream;
use crate::operators::aggregate::{Aggregate, Summable};
use crate::operators::batch::groups::{Group, for_each_group};
use crate::operators::batch::join::by_key;
use crate::operators::batch::ranges::Ranges;
use crate::operators::batch::{Scanning, Sorting, Whole};
use crate::operators::key::{Computed, Field};
use crate::record::{Data, Key};
use crate::runtime::plan::{Node, Role, Route};
use crate::state::{Shard, Sorter};

impl<T: Data> DataSet<T> {
    /// Turns each record into another.
    #[track_caller]
    pub fn map<U: Data>(&self, function: impl Fn(T) -> U + Send + Sync + 'static) -> DataSet<U> {
        self.with_function(function, |stream, function| stream.map(move |record| function(record)))
    }

    /// Turns each record into any number of others.
    #[track_caller]
    pub fn flat_map<I: IntoIterator<Item: Data> + 'static>(
        &self,
        function: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> DataSet<I::Item> {
        self.with_function(function, |stream, function| stream.flat_map(move |record| function(record)))
    }

    /// As [`flat_map`](Self::flat_map), for results that borrow from the record as they are made.
    #[track_caller]
    pub fn flat_map_into<U: Data>(
        &self,
        function: impl Fn(T, &mut crate::Emitter<'_, U>) + Send + Sync + 'static,
    ) -> DataSet<U> {
        self.with_function(function, |stream, function| {
            stream.flat_map_into(move |record, out| function(record, out))
        })
    }

    /// Keeps the records that pass a test.
    #[track_caller]
    pub fn filter(&self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.with_function(test, |stream, test| stream.filter(move |record| test(record)))
    }

    #[track_caller]
    fn with_function<F: Send + Sync + 'static, U: Data>(
        &self,
        function: F,
        step: fn(Stream<T>, Arc<F>) -> Stream<U>,
    ) -> DataSet<U> {
        let function = Arc::new(function);
        self.then(self.parallelism, move |_, stream| step(stream, Arc::clone(&function)))
    }

    /// Turns all the records of each instance into any number of others. An instance with none is skipped.
    #[track_caller]
    pub fn map_partition<I: IntoIterator<Item: Data> + 'static>(
        &self,
        function: impl Fn(Group<T>) -> I + Send + Sync + 'static,
    ) -> DataSet<I::Item> {
        let function = Arc::new(function);
        self.then(self.parallelism, move |build, stream| {
            let function = Arc::clone(&function);
            build.gather(stream.map(|record| ((), record)), "map_partition", false, move |_, allowance| {
                let function = Arc::clone(&function);
                Sorting(Sorter::new(by_key(), allowance.halved()), |all| {
                    Ok(for_each_group(all, move |(), all| function(all)))
                })
            })
        })
    }

    /// The records of both, duplicates included.
    #[track_caller]
    pub fn union(&self, other: &Self) -> Self {
        let other = other.clone();
        self.then(self.parallelism.max(other.parallelism), move |build, stream| {
            stream.union(other.stream(build))
        })
    }

    /// Groups records by a key computed from each.
    pub fn group_by<K: Key + Ord>(&self, key_of: impl Fn(&T) -> K + Send + Sync + 'static) -> Grouping<K, T> {
        Grouping::new(self.clone(), Arc::new(Computed(key_of)))
    }

    /// As [`group_by`](Self::group_by), for a key that is part of the record.
    pub fn group_by_ref<K: Key + Ord>(
        &self,
        key_of: impl Fn(&T) -> &K + Send + Sync + 'static,
    ) -> Grouping<K, T> {
        Grouping::new(self.clone(), Arc::new(Field(key_of)))
    }

    fn whole(&self) -> Grouping<(), T> {
        self.group_by(|_| ())
    }

    /// An aggregate of your own over all the records. Like the folds below, it gives nothing for none.
    #[track_caller]
    pub fn aggregate<A: Aggregate<T, Output: Data>>(&self, aggregate: A) -> DataSet<A::Output> {
        self.whole().aggregate(aggregate).map(|((), result)| result)
    }

    /// Combines all the records into one. The function must not depend on their order.
    #[track_caller]
    pub fn reduce(&self, reduce: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        self.whole().reduce(reduce)
    }

    /// Turns all the records into any number of results.
    #[track_caller]
    pub fn reduce_group<I: IntoIterator<Item: Data> + 'static>(
        &self,
        function: impl Fn(Group<T>) -> I + Send + Sync + 'static,
    ) -> DataSet<I::Item> {
        self.whole().reduce_group(move |(), all| function(all))
    }

    /// The sum of a number from each record.
    #[track_caller]
    pub fn sum<N: Summable + Data>(&self, value_of: impl Fn(&T) -> N + Send + Sync + 'static) -> DataSet<N> {
        self.whole().sum(value_of).map(|((), sum)| sum)
    }

    /// The least value.
    #[track_caller]
    pub fn min<V: Data + PartialOrd>(
        &self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> DataSet<V> {
        self.whole().min(value_of).map(|((), least)| least)
    }

    /// The greatest value.
    #[track_caller]
    pub fn max<V: Data + PartialOrd>(
        &self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> DataSet<V> {
        self.whole().max(value_of).map(|((), greatest)| greatest)
    }

    /// A record with the least value.
    #[track_caller]
    pub fn min_by<V: PartialOrd + 'static>(
        &self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.whole().min_by(value_of)
    }

    /// A record with the greatest value.
    #[track_caller]
    pub fn max_by<V: PartialOrd + 'static>(
        &self,
        value_of: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.whole().max_by(value_of)
    }

    /// Each different record once.
    #[track_caller]
    pub fn distinct(&self) -> Self
    where
        T: Key + Ord,
    {
        self.group_by_ref(|record| record).keys()
    }

    /// One record for each key.
    #[track_caller]
    pub fn distinct_by<K: Key + Ord>(&self, key_of: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.group_by(key_of).reduce(|first, _| first)
    }

    /// All the records in one order, in one instance. Steps such as `map` and `first` keep that order.
    #[track_caller]
    pub fn sort_by(&self, order: impl Fn(&T, &T) -> Ordering + Send + Sync + 'static) -> Self {
        let order = Arc::new(order);
        self.then(1, move |build, stream| {
            let order = Arc::clone(&order);
            build.gather(stream, "sort", true, move |_, allowance| {
                Sorting(Sorter::new(order.clone(), allowance.halved()), Ok)
            })
        })
    }

    /// As [`sort_by`](Self::sort_by), by a key. Use `std::cmp::Reverse` to go down.
    #[track_caller]
    pub fn sort_by_key<K: Ord>(&self, key_of: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.sort_by(move |a, b| key_of(a).cmp(&key_of(b)))
    }

    /// The first `count` records after a sort, and otherwise any.
    #[track_caller]
    pub fn first(&self, count: u64) -> Self {
        self.numbered("first", true, move |record, number, _| (number < count).then_some(record))
    }

    /// Numbers the records from 0 without gaps, in one instance.
    #[track_caller]
    pub fn zip_with_index(&self) -> DataSet<(u64, T)> {
        self.numbered("zip_with_index", true, |record, number, _| Some((number, record)))
    }

    /// Gives each record a number of its own, in parallel, with gaps.
    #[track_caller]
    pub fn zip_with_unique_id(&self) -> DataSet<(u64, T)> {
        self.numbered("zip_with_unique_id", false, |record, number, shard| {
            Some((number * shard.count as u64 + shard.index as u64, record))
        })
    }

    /// `function` gets each record with its number in its instance.
    #[track_caller]
    fn numbered<U: Data>(
        &self,
        kind: &'static str,
        is_single: bool,
        function: impl Fn(T, u64, &Shard) -> Option<U> + Copy + Send + Sync + 'static,
    ) -> DataSet<U> {
        self.then(if is_single { 1 } else { self.parallelism }, move |_, stream| {
            let role = Role::operator(move |setup| {
                let (shard, mut numbers) = (setup.shard.clone(), 0..);
                Ok(Whole::new(Scanning(move |record| function(record, numbers.next()?, &shard), PhantomData)))
            });
            stream.into_node(Node { is_single, ..Node::new(kind, role) })
        })
    }

    /// Deals the records out to all the instances in turn.
    #[track_caller]
    pub fn rebalance(&self) -> Self {
        self.then(self.settings.parallelism, |_, stream| stream.rebalance().each_batch("rebalance", Ok))
    }

    /// Puts the records of each key in one instance.
    #[track_caller]
    pub fn partition_by_hash<K: Key>(&self, key_of: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        let key_of = Arc::new(key_of);
        self.then(self.settings.parallelism, move |_, stream| {
            let key_of = Arc::clone(&key_of);
            stream.key_by(move |record| key_of(record)).into_stream().each_batch("partition_by_hash", Ok)
        })
    }

    /// Gives each instance a range of keys, in order, with about as many records as the others.
    #[track_caller]
    pub fn partition_by_range<K: Ord + 'static>(
        &self,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        let (key_of, count) = (Arc::new(key_of), self.settings.parallelism);
        self.then(count, move |build: &mut Build, stream| {
            let key_of = Arc::clone(&key_of);
            let ranked = build.gather(stream, "ranges", true, move |_, allowance| {
                let (of_order, key_of) = (Arc::clone(&key_of), Arc::clone(&key_of));
                let sorter =
                    Sorter::new(Arc::new(move |a, b| of_order(a).cmp(&of_order(b))), allowance.halved());
                Ranges(Sorting(sorter, Ok), count, key_of)
            });
            let owners = Route::Keyed(Arc::new(|batch, _| {
                batch.records::<(u8, T)>().iter().map(|(owner, _)| *owner).collect()
            }));
            ranked.routed(&owners).map(|(_, record)| record)
        })
    }
}
