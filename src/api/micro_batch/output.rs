//! Where micro-batches go.

use std::fmt::{Debug, Display};
use std::path::PathBuf;
use std::sync::Arc;

use super::{MicroBatches, Ticks, span};
use crate::api::sinks::SinkStep;
use crate::api::stream::Stream;
use crate::connectors::sink::batch_folders::BatchFolders;
use crate::connectors::sink::custom::Sink;
use crate::connectors::sink::destination::Destination;
use crate::connectors::sink::encode::Lines;
use crate::error::BoxError;
use crate::record::{Data, Key};
use crate::time::Timestamp;

/// How many records of each batch `print` shows.
const PRINTED: usize = 10;

impl<T: Data> MicroBatches<T> {
    /// A stream with one record per batch, empty ones too: the time at which it ended, and its records.
    #[track_caller]
    pub fn into_batches(self) -> Stream<(Timestamp, Vec<T>)> {
        let Ticks { ticks, interval, every } = self.series;
        let all = self.records.map(Some).union(ticks.map(|()| None));
        all.window_all(span(1, every)).process(move |(), window, all| {
            // The end of the input closes windows whose time never came. Those have no tick.
            let time = Timestamp::from_millis(window.end.millis().saturating_mul(interval));
            all.iter().any(Option::is_none).then(|| (time, all.into_iter().flatten().collect()))
        })
    }

    /// Prints the time and the first ten records of each batch.
    #[track_caller]
    pub fn print(self) -> SinkStep
    where
        T: Debug,
    {
        let describe = |(time, records): (Timestamp, Vec<T>)| {
            let shown = records.iter().take(PRINTED).map(|record| format!("\n{record:?}"));
            let more =
                (records.len() > PRINTED).then(|| format!("\n... and {} more", records.len() - PRINTED));
            format!("--- {time}{}", shown.chain(more).collect::<String>())
        };
        self.into_batches().map(describe).write_text(Destination::stdout())
    }

    /// Calls a function with the time and the records of each batch, on a thread of its own.
    #[track_caller]
    pub fn foreach_batch(
        self,
        function: impl Fn(Timestamp, Vec<T>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> SinkStep {
        self.into_batches().sink(Calls(Arc::new(function)))
    }

    /// Splits each batch into this many parts, and calls a function for each, on as many threads.
    #[track_caller]
    pub fn foreach_partition(
        self,
        partitions: usize,
        function: impl Fn(Timestamp, Vec<T>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> SinkStep {
        let function = Arc::new(function);
        let split = move |(time, mut records): (Timestamp, Vec<T>)| {
            let total = records.len();
            (0..partitions).rev().map(move |part| (time, records.split_off(total * part / partitions)))
        };
        self.into_batches()
            .flat_map(split)
            .rebalance()
            .parallel_sink(move |_| Calls(Arc::clone(&function)))
            .parallelism(partitions)
    }

    /// Writes each batch as lines of text, in a folder `PREFIX-MILLISECONDS` with `part-00000` and `_SUCCESS`.
    #[track_caller]
    pub fn save_as_text_files(self, prefix: impl Into<PathBuf>) -> SinkStep
    where
        T: Display,
    {
        self.into_batches().sink(BatchFolders::new(prefix.into(), Lines::display()))
    }

    /// As [`save_as_text_files`](Self::save_as_text_files), in a form that [`Objects`](crate::Objects) reads back.
    #[track_caller]
    pub fn save_as_object_files(self, prefix: impl Into<PathBuf>) -> SinkStep {
        self.into_batches().sink(BatchFolders::new(prefix.into(), Lines::objects()))
    }
}

impl<K: Key + Display, V: Data + Display> MicroBatches<(K, V)> {
    /// As [`save_as_text_files`](Self::save_as_text_files), with a tab between each key and its value.
    #[track_caller]
    pub fn save_as_hadoop_files(self, prefix: impl Into<PathBuf>) -> SinkStep {
        self.map(|(key, value)| format!("{key}\t{value}")).save_as_text_files(prefix)
    }
}

struct Calls<F>(Arc<F>);

impl<T, F: Fn(Timestamp, Vec<T>) -> Result<(), BoxError> + Send + Sync + 'static> Sink<(Timestamp, Vec<T>)>
    for Calls<F>
{
    fn write(&mut self, (time, records): (Timestamp, Vec<T>)) -> Result<(), BoxError> {
        (self.0)(time, records)
    }
}
