//! Steps that keep nothing from one record to the next.

use std::sync::Arc;

use super::stream::Stream;
use crate::error::{BoxError, Error, Result};
use crate::operators::stateless::{Each, FlatMap, Map};
use crate::operators::{Operator, Output};
use crate::record::Items;
use crate::runtime::plan::{Node, Role};
use crate::time::{Millis, Timestamp};

/// The side output of `partition`.
const REST: &str = "greenwave::rest";

/// Takes the results of [`Stream::flat_map_into`]: Flink's `Collector`.
pub struct Emitter<'a, T> {
    out: &'a mut Output<T>,
    time: Millis,
}

impl<T: Send + 'static> Emitter<'_, T> {
    /// Emits a result.
    #[inline]
    pub fn emit(&mut self, result: T) {
        self.out.push(result, self.time);
    }

    /// Emits several results.
    #[inline]
    pub fn extend(&mut self, results: impl IntoIterator<Item = T>) {
        results.into_iter().for_each(|result| self.emit(result));
    }
}

/// Functions are shared by all instances and run again after a restart, so they are `Fn`. State
/// belongs in a [`KeyedStream`](crate::KeyedStream). The `try_` forms fail the job with the error
/// that their function returns.
impl<T: Send + 'static> Stream<T> {
    /// Turns each record into another.
    #[track_caller]
    pub fn map<U: Send + 'static>(self, function: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.each_batch("map", move |records| Ok(records.map(&function)))
    }

    /// As [`map`](Self::map), with a function that can fail.
    #[track_caller]
    pub fn try_map<U: Send + 'static, E: Into<BoxError>>(
        self,
        function: impl Fn(T) -> Result<U, E> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.try_keep("map", move |record| function(record).map(Some))
    }

    /// Keeps the records that pass a test.
    #[track_caller]
    pub fn filter(self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.try_filter(move |record| Ok::<_, Error>(test(record)))
    }

    /// As [`filter`](Self::filter), with a test that can fail.
    #[track_caller]
    pub fn try_filter<E: Into<BoxError>>(
        self,
        test: impl Fn(&T) -> Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        self.try_keep("filter", move |record| test(&record).map(|passes| passes.then_some(record)))
    }

    /// Turns each record into another, or into none.
    #[track_caller]
    pub fn filter_map<U: Send + 'static>(
        self,
        function: impl Fn(T) -> Option<U> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.try_filter_map(move |record| Ok::<_, Error>(function(record)))
    }

    /// As [`filter_map`](Self::filter_map), with a function that can fail.
    #[track_caller]
    pub fn try_filter_map<U: Send + 'static, E: Into<BoxError>>(
        self,
        function: impl Fn(T) -> Result<Option<U>, E> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.try_keep("filter_map", function)
    }

    /// Turns each record into any number of others. They are drawn as there is room for them.
    #[track_caller]
    pub fn flat_map<I>(self, function: impl Fn(T) -> I + Send + Sync + 'static) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send> + 'static,
    {
        self.try_flat_map(move |record| Ok::<_, Error>(function(record)))
    }

    /// As [`flat_map`](Self::flat_map), with a function that can fail.
    #[track_caller]
    pub fn try_flat_map<I, E: Into<BoxError>>(
        self,
        function: impl Fn(T) -> Result<I, E> + Send + Sync + 'static,
    ) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send> + 'static,
    {
        let unfold = Arc::new(move |record| function(record).map(I::into_iter).map_err(Error::user));
        self.stateless("flat_map", move || FlatMap::new(Arc::clone(&unfold)))
    }

    /// As [`flat_map`](Self::flat_map), for results that borrow from the record as they are made.
    ///
    /// The results of one record are all held at once.
    ///
    /// ```
    /// # let job = greenwave::Job::new("words");
    /// let lines = job.collection(["to be".to_owned()]);
    /// let words = lines.flat_map_into(|line, words| words.extend(line.split(' ').map(str::to_owned))).collect();
    /// # job.run()?;
    /// assert_eq!(words.take(), ["to", "be"]);
    /// # Ok::<(), greenwave::Error>(())
    /// ```
    #[track_caller]
    pub fn flat_map_into<U: Send + 'static>(
        self,
        function: impl Fn(T, &mut Emitter<'_, U>) + Send + Sync + 'static,
    ) -> Stream<U> {
        self.each_record("flat_map", move |record, time, out| {
            function(record, &mut Emitter { out, time });
            Ok(())
        })
    }

    /// Shows each record to a function. After a restart it sees some of them again.
    #[track_caller]
    pub fn inspect(self, function: impl Fn(&T) + Send + Sync + 'static) -> Self {
        self.try_inspect(move |record| {
            function(record);
            Ok::<_, Error>(())
        })
    }

    /// As [`inspect`](Self::inspect), with a function that can fail.
    #[track_caller]
    pub fn try_inspect<E: Into<BoxError>>(
        self,
        function: impl Fn(&T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.each_batch("inspect", move |records| {
            records.iter().try_for_each(&function).map(|()| records).map_err(Error::user)
        })
    }

    /// Splits the stream into the records that pass a test and those that do not.
    #[track_caller]
    pub fn partition(self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> (Self, Self) {
        let passed = self.each_record("partition", move |record, time, out| {
            match test(&record) {
                true => out.push(record, time),
                false => _ = out.push_side(REST, record, time),
            }
            Ok(())
        });
        let rest = passed.side(REST, |_| Ok(()));
        (passed, rest)
    }

    /// Pairs each record with its timestamp.
    #[track_caller]
    pub fn with_timestamp(self) -> Stream<(T, Timestamp)> {
        let paired = self.each_record("with_timestamp", |record, time, out| {
            out.push((record, Timestamp::from_millis(time)), time);
            Ok(())
        });
        paired.step.map(|step| paired.graph.edit(step, |node| node.time.needs_timestamps = true));
        paired
    }

    #[track_caller]
    fn try_keep<U: Send + 'static, E: Into<BoxError>>(
        self,
        kind: &'static str,
        function: impl Fn(T) -> Result<Option<U>, E> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.each_record(kind, move |record, time, out| {
            function(record).map_err(Error::user)?.into_iter().for_each(|kept| out.push(kept, time));
            Ok(())
        })
    }

    #[track_caller]
    fn each_record<U: Send + 'static>(
        self,
        kind: &'static str,
        function: impl Fn(T, Millis, &mut Output<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        let function = Arc::new(function);
        self.stateless(kind, move || Each::new(Arc::clone(&function)))
    }

    #[track_caller]
    pub(super) fn each_batch<U: Send + 'static>(
        self,
        kind: &'static str,
        function: impl Fn(Items<T>) -> Result<Items<U>> + Send + Sync + 'static,
    ) -> Stream<U> {
        let function = Arc::new(function);
        self.stateless(kind, move || Map::new(Arc::clone(&function)))
    }

    #[track_caller]
    fn stateless<O: Operator<In = T>>(
        self,
        kind: &'static str,
        build: impl Fn() -> O + Send + Sync + 'static,
    ) -> Stream<O::Out> {
        let mut node = Node::new(kind, Role::operator(move |_| Ok(build())));
        node.time.keeps_partitions = true;
        self.into_node(node)
    }
}
