//! Databases and brokers as the ends of a stream, and as tables to look things up in.

use super::sinks::SinkStep;
use super::stream::Stream;
use crate::connectors::server::ledger::{Ledgered, ServerSink};
use crate::runtime::sink::{Traits, Writers};

impl<T: Send + 'static> Stream<T> {
    /// Writes the records to a table, to Redis or to a Kafka topic.
    ///
    /// It has one instance, which keeps their order, unless [`SinkStep::parallelism`] says otherwise.
    #[track_caller]
    pub fn write_to(self, sink: impl ServerSink<T>) -> SinkStep {
        let shape = self.graph.check(sink.shape()).unwrap_or_default();
        self.end(shape, Writers::new(Traits::default(), move |_| Ledgered::new(|| sink.server())), false)
            .parallelism(1)
    }
}

#[cfg(any(feature = "mysql", feature = "postgres", feature = "redis"))]
mod lookups {
    use std::time::Duration;

    use super::Stream;
    use crate::connectors::server::lookup::Lookup;
    use crate::error::Error;
    use crate::record::{Data, Key};
    use crate::runtime::retry::AsyncCalls;

    /// How many records of one instance wait for the server at once.
    const CONCURRENCY: usize = 8;
    const TIMEOUT: Duration = Duration::from_secs(300);

    /// A lookup sees the server as it is when the record passes, so after a restart it may see newer rows.
    impl<T: Data> Stream<T> {
        /// Pairs each record with each row that a server has for its key, and drops those with none.
        /// The order of the records is kept.
        #[track_caller]
        pub fn lookup_join<K: Key, V: Clone + Send + 'static>(
            self,
            lookup: Lookup<K, V>,
            key_of: impl Fn(&T) -> K + Send + Sync + 'static,
        ) -> Stream<(T, V)> {
            let found = self.look_up(lookup, key_of);
            found.flat_map(|(record, matches)| std::iter::repeat_n(record, matches.len()).zip(matches))
        }

        /// As [`lookup_join`](Self::lookup_join), but a record with no match is paired with `None`.
        #[track_caller]
        pub fn left_outer_lookup_join<K: Key, V: Clone + Send + 'static>(
            self,
            lookup: Lookup<K, V>,
            key_of: impl Fn(&T) -> K + Send + Sync + 'static,
        ) -> Stream<(T, Option<V>)> {
            self.look_up(lookup, key_of).flat_map(|(record, matches)| {
                std::iter::repeat_n(record, matches.len().max(1))
                    .zip(matches.into_iter().map(Some).chain([None]))
            })
        }

        #[track_caller]
        fn look_up<K: Key, V: Clone + Send + 'static>(
            self,
            lookup: Lookup<K, V>,
            key_of: impl Fn(&T) -> K + Send + Sync + 'static,
        ) -> Stream<(T, Vec<V>)> {
            self.map_async(AsyncCalls::ordered(CONCURRENCY).timeout(TIMEOUT), move |record| {
                let matches = lookup.clone().get(key_of(&record));
                async { Ok::<_, Error>((record, matches.await?)) }
            })
        }
    }
}
