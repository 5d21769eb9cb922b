//! A restart changes nothing, and a snapshot that does not fit is refused.

use std::sync::Arc;

use greenwave::prelude::*;
use greenwave::{Collected, Data, ErrorKind, Stream};

use crate::support::*;

/// Runs a durable job on some more input, and leaves its state open.
fn resume<T: Clone + Send + 'static, U: Send + 'static>(
    job: Job,
    records: impl IntoIterator<Item = T>,
    build: impl FnOnce(&Job, Stream<T>) -> Collected<U>,
) -> greenwave::Result<Vec<U>> {
    let (input, stream) = fed(&job);
    let results = build(&job, stream.name("input"));
    feed(&input, records);
    drop(input);
    job.run().map(|_| results.take())
}

fn count_per(size: u64) -> impl Fn(&Job, Stream<Reading>) -> Collected<(String, i64, u64)> {
    move |_, readings| rows(by_key(readings, 0).window(Tumbling::of(ms(size))).count().name("cars"))
}

#[test]
fn a_window_whose_key_never_returns_fires_once_and_stays_closed() {
    let folder = Folder::new();
    let run = |readings: &[Reading]| resume(folder.job(), readings.to_vec(), count_per(10)).unwrap();
    assert_eq!(run(&[at("gone", 1)]), []);
    assert_eq!(run(&[at("other", 15)]), [row("gone", 0, 1)]);
    // This one comes before any new watermark, and is late all the same.
    assert_eq!(run(&[at("gone", 2), at("other", 25)]), [row("other", 10, 1)]);
}

#[test]
fn a_crash_inside_the_first_checkpoint_skips_no_input() {
    let folder = Folder::new();
    let (release, gate) = crossbeam_channel::bounded::<()>(0);
    let start = |gate: crossbeam_channel::Receiver<()>| {
        let (job, events) =
            record_events(folder.job().parallelism(2).checkpoint_interval(ms(1)).checkpoint_timeout(ms(20)));
        let count =
            job.generate(100, |n| n).inspect(move |&n| _ = (n == 1).then(|| gate.recv())).count().collect();
        (job.start().unwrap(), count, events)
    };
    let (running, _, events) = start(gate.clone());
    wait_until(|| {
        events.lock().unwrap().iter().any(|event| matches!(event, JobEvent::CheckpointTimedOut { .. }))
    });
    let cancelled = running.cancel();
    drop(release);
    cancelled.wait().unwrap_err();
    let (running, count, _) = start(gate);
    running.wait().unwrap();
    assert_eq!(count.take(), [100]);
}

/// Keeps what it has flushed, unless it is broken.
struct Shelf(Vec<(u64, u64)>, Log<(u64, u64)>, bool);

impl Sink<(u64, u64)> for Shelf {
    fn write(&mut self, record: (u64, u64)) -> Result<(), BoxError> {
        self.0.push(record);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), BoxError> {
        if self.2 {
            return Err("broken".into());
        }
        self.1.lock().unwrap().append(&mut self.0);
        Ok(())
    }
}

#[test]
fn keys_partitions_and_pending_commits_each_have_one_owner_at_any_parallelism() {
    let (folder, shelved) = (Folder::new(), Log::default());
    (0..5).for_each(|file| {
        drop(folder.write(&format!("in/{file}"), String::from_iter((0..400).map(|n| format!("{n}\n")))))
    });
    // The broken sinks end each run just after a checkpoint, with its output still to be committed.
    for (parallelism, is_broken) in [(1, false), (4, true), (2, false), (4, true), (3, false)] {
        let (job, log) =
            (folder.job().parallelism(parallelism).restart(Restart::Never), Arc::clone(&shelved));
        let numbers = job.source(JsonLines::<u64>::file(folder.path("in"))).max_rate(if parallelism == 3 {
            1e9
        } else {
            500.0
        });
        numbers
            .key_by(|n| n % 50)
            .count()
            .parallel_sink(move |_| Shelf(Vec::new(), Arc::clone(&log), is_broken));
        let (running, before) = (job.start().unwrap(), shelved.lock().unwrap().len());
        if !is_broken && parallelism != 3 {
            wait_until(|| shelved.lock().unwrap().len() > before + 30);
            running.request_stop();
        }
        assert_eq!(running.wait().is_err(), is_broken);
    }
    shelved.lock().unwrap().sort_unstable();
    assert_eq!(
        *shelved.lock().unwrap(),
        Vec::from_iter((0..50).flat_map(|key| (1..=40).map(move |count| (key, count))))
    );
}

#[test]
fn named_steps_keep_their_state_when_a_source_and_stateless_steps_are_added() {
    let folder = Folder::new();
    resume(folder.job(), [at("a", 1)], count_per(10)).unwrap();
    let edited = |job: &Job, readings: Stream<Reading>| {
        count_per(10)(job, job.collection([at("a", 2)]).union(readings.filter(|_| true)))
    };
    assert_eq!(resume(folder.job(), [at("a", 11)], edited).unwrap(), [row("a", 0, 2)]);
}

#[test]
fn state_with_no_owner_or_another_window_size_is_refused_until_it_is_given_up() {
    let folder = Folder::new();
    resume(folder.job(), [at("a", 1)], count_per(10)).unwrap();
    let without_window =
        |_: &Job, readings: Stream<Reading>| readings.event_time(|it| it.1, MaxDelay(ms(0))).collect();
    assert_says(
        resume(folder.job(), [], without_window).unwrap_err(),
        &["window \"cars\"", "no operator", "discard_state_of(\"cars\")"],
    );
    assert_says(
        resume(folder.job(), [], count_per(20)).unwrap_err(),
        &["window \"cars\"", "windows of 10ms", "windows of 20ms"],
    );

    assert_eq!(resume(folder.job(), [at("a", 11)], count_per(10)).unwrap(), [row("a", 0, 1)]);
    assert_eq!(
        resume(folder.job().discard_state_of("cars"), [at("a", 12), at("a", 21)], count_per(20)).unwrap(),
        [row("a", 0, 1)]
    );
}

#[test]
fn unnamed_steps_that_could_be_mixed_up_are_refused() {
    let folder = Folder::new();
    let counted = |numbers: Stream<u8>| numbers.key_by(|&n| n).count();
    resume(folder.job(), [1], |_, numbers| counted(numbers).collect()).unwrap();
    let error =
        resume(folder.job(), [1], |_, numbers| counted(numbers.clone()).union(counted(numbers)).collect())
            .unwrap_err();
    assert_says(error, &["no clear owner", "give them names"]);
}

#[test]
fn a_state_type_may_gain_a_default_field_but_not_change_or_lose_one() {
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct First {
        cars: u32,
    }

    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Second {
        cars: u32,
        #[serde(default)]
        buses: u32,
    }

    fn run<S: Data + Default>(folder: &Folder, step: fn(&mut S) -> u32) -> greenwave::Result<Vec<u32>> {
        resume(folder.job(), [()], |_, ticks| {
            ticks.key_by(|()| 0).map_with_state(move |state, ()| step(state)).name("tally").collect()
        })
    }

    let folder = Folder::new();
    let add_car = |state: &mut First| std::mem::replace(&mut state.cars, 7);
    assert_eq!(run(&folder, add_car).unwrap(), [0]);
    let error = run(&folder, |_: &mut String| 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Snapshot);
    assert_says(error, &["\"tally\"", "does not fit its type"]);
    assert_eq!(run(&folder, |state: &mut Second| state.cars + state.buses).unwrap(), [7]);
    assert_says(run(&folder, add_car).unwrap_err(), &["\"tally\"", "buses"]);
}

#[test]
fn a_changed_input_file_is_refused_but_a_bad_row_may_be_mended() {
    let folder = Folder::new();
    let run = |contents: &str| {
        let job = folder.job().checkpoint_interval(ms(1));
        let numbers = job.source(JsonLines::<u32>::file(folder.write("in", contents)));
        let numbers = if contents.contains("x") { numbers.max_rate(1000.0) } else { numbers };
        let sum = numbers.sum(|&n| n).collect();
        job.run().map(|_| sum.take())
    };
    let ones = "1\n".repeat(400);
    assert_says(run(&format!("{ones}x\n")).unwrap_err(), &["line 401"]);
    assert_says(run(&format!("2{}5\n", &ones[1..])).unwrap_err(), &["in has changed", "put it back"]);
    assert_says(run("").unwrap_err(), &["in has changed"]);
    assert_eq!(run(&format!("{ones}5\n")).unwrap(), [405]);
    assert_says(run(&format!("{ones}5\n6\n")).unwrap_err(), &["in has changed"]);
}

#[test]
fn a_changed_collection_is_refused() {
    let folder = Folder::new();
    let run = |numbers: [u8; 2]| {
        let job = folder.job();
        job.collection(numbers).collect();
        job.run()
    };
    run([1, 2]).unwrap();
    assert_says(run([1, 3]).unwrap_err(), &["not the ones that the snapshot has read"]);
}
