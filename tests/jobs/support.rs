//! Small pieces that many tests share.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use greenwave::prelude::*;
use greenwave::{Collected, JobHandle, Phase, Stream};

/// A key, a timestamp in milliseconds, and a value.
pub type Reading = (String, i64, i64);

pub fn at(key: &str, time: i64) -> Reading {
    (key.into(), time, 1)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn by_key(readings: Stream<Reading>, delay: u64) -> KeyedStream<String, Reading> {
    readings.event_time(|it| it.1, MaxDelay(ms(delay))).key_by_ref(|it| &it.0)
}

/// Each result's key, window start and value.
pub fn rows<K: Send + 'static, V: Send + 'static>(
    results: Stream<WindowResult<K, V>>,
) -> Collected<(K, i64, V)> {
    results.map(|result| (result.key, result.start.millis(), result.value)).collect()
}

pub fn row<V>(key: &str, start: i64, value: V) -> (String, i64, V) {
    (key.into(), start, value)
}

pub fn sorted<T: Ord>(collected: &Collected<T>) -> Vec<T> {
    let mut values = collected.take();
    values.sort();
    values
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "the condition never came true");
        std::thread::sleep(ms(1));
    }
}

/// Waits until the job has read this many records and a checkpoint covers them.
#[track_caller]
pub fn checkpoint_after(job: &JobHandle, records: u64) {
    wait_until(|| job.counts().records_in >= records || job.status().phase == Phase::Failed);
    job.checkpoint().wait().unwrap_or_else(|error| panic!("{error}: {}", job.explain()));
}

#[track_caller]
pub fn assert_says(error: impl std::fmt::Display, words: &[&str]) {
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} does not say all of {words:?}");
}

/// A source that the test feeds, and that ends when the sender is dropped.
pub struct Fed<T>(Receiver<T>);

pub fn fed<T: Clone + Send + 'static>(job: &Job) -> (Sender<T>, Stream<T>) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    (sender, job.source(Fed(receiver)))
}

pub fn feed<T>(sender: &Sender<T>, records: impl IntoIterator<Item = T>) {
    records.into_iter().for_each(|record| sender.send(record).unwrap());
}

impl<T: Send + 'static> Source for Fed<T> {
    type Record = T;

    fn read(&mut self) -> Result<Next<T>, BoxError> {
        Ok(match self.0.recv_timeout(ms(2)) {
            Ok(record) => Next::Record(record),
            Err(RecvTimeoutError::Timeout) => Next::Nothing,
            Err(RecvTimeoutError::Disconnected) => Next::End,
        })
    }

    fn on_resume(&self) -> Option<Resume> {
        Some(Resume::NewInput)
    }
}

/// A step that fails the first time it meets a record that passes the test.
pub fn fail_once<T: Send + 'static>(
    stream: Stream<T>,
    when: impl Fn(&T) -> bool + Send + Sync + 'static,
) -> Stream<T> {
    let has_failed = AtomicBool::new(false);
    stream.try_inspect(move |it| {
        if when(it) && !has_failed.swap(true, Ordering::SeqCst) { Err("a fault") } else { Ok(()) }
    })
}

pub fn restarting() -> Job {
    Job::new("test").restart(Restart::fixed_delay(5, Duration::ZERO))
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn job(&self) -> Job {
        Job::new("test").state_dir(self.path("state"))
    }
}

/// The warnings of all the tests since the first call.
pub fn warnings() -> Vec<String> {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    static INSTALL: Once = Once::new();
    struct Recorder;

    impl log::Log for Recorder {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            LINES.lock().unwrap().push(record.args().to_string());
        }

        fn flush(&self) {}
    }

    INSTALL.call_once(|| {
        log::set_logger(&Recorder).map(|()| log::set_max_level(log::LevelFilter::Warn)).unwrap()
    });
    LINES.lock().unwrap().clone()
}

pub type Log<T> = Arc<Mutex<Vec<T>>>;

pub fn record_events(job: Job) -> (Job, Log<JobEvent>) {
    let events = Log::default();
    let log = Arc::clone(&events);
    (job.on_event(move |event| log.lock().unwrap().push(event.clone())), events)
}
