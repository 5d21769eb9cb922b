//! A job with every kind of step that keeps state. The kept snapshots are of it, so it may only grow.

use std::fmt::Debug;
use std::path::Path;

use futures_util::StreamExt;
use greenwave::Stream;
use greenwave::prelude::*;

/// A key and a timestamp.
pub type Reading = (String, i64);

/// How many records come from the sources other than the inlet.
#[allow(dead_code)]
pub const FROM_OTHER_SOURCES: u64 = 9;
#[allow(dead_code)]
pub const STEPS: [&str; 23] = [
    "slices", "sessions", "counted", "panes", "evicted", "days", "top", "sorted", "zeros", "sums",
    "expiring", "seen", "alarm", "shared", "pairs", "versions", "together", "calls", "total", "clock",
    "batches", "others", "part",
];

/// Keeps a timer for each key, and the highest update.
struct Alarm;

impl ProcessFunction for Alarm {
    type Key = String;
    type In = Reading;
    type State = u32;
    type Out = (String, i64, Option<u32>);

    fn on_record(
        &self,
        _: Reading,
        seen: &mut Option<u32>,
        context: &mut ProcessContext<'_, String, Self::Out>,
    ) -> Result<(), BoxError> {
        *seen = Some(seen.unwrap_or(0).saturating_add(1));
        context.set_timer(Timer::event_time(context.timestamp() + Duration::from_secs(1)));
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer,
        seen: &mut Option<u32>,
        context: &mut ProcessContext<'_, String, Self::Out>,
    ) -> Result<(), BoxError> {
        context.emit((context.key().clone(), timer.time.millis(), *seen));
        Ok(())
    }
}

impl BroadcastFunction for Alarm {
    type Key = String;
    type In = Reading;
    type Update = i64;
    type Shared = i64;
    type State = ();
    type Out = i64;

    fn on_update(&self, update: i64, highest: &mut i64) -> Result<(), BoxError> {
        *highest = update.max(*highest);
        Ok(())
    }

    fn on_record(
        &self,
        _: Reading,
        _: &i64,
        _: &mut Option<()>,
        context: &mut ProcessContext<'_, String, i64>,
    ) -> Result<(), BoxError> {
        context.set_timer(Timer::event_time(Timestamp::from_millis(1000)));
        Ok(())
    }

    fn on_timer(
        &self,
        _: Timer,
        highest: &i64,
        _: &mut Option<()>,
        context: &mut ProcessContext<'_, String, i64>,
    ) -> Result<(), BoxError> {
        context.emit(*highest);
        Ok(())
    }
}

fn lines<T: Debug + Send + 'static>(name: &'static str, results: Stream<T>) -> Stream<String> {
    results.map(move |result| format!("{name} {result:?}"))
}

/// Its output goes to `out` in the folder.
pub fn build(job: &Job, folder: &Path) -> Inlet<Reading> {
    let (ms, years) = (Duration::from_millis, Duration::from_secs(1000 * 365 * 86_400));
    std::fs::create_dir_all(folder.join("out")).unwrap();
    std::fs::write(folder.join("in.txt"), "1\n2\n3\n").unwrap();
    let (inlet, readings) = job.inlet::<Reading>("readings");
    let timed = readings.clone().set_aside_outliers(|it| it.1, ms(500)).name("outliers");
    let timed = timed.event_time(|it| it.1, MaxDelay(ms(10))).name("time");
    let keyed = || timed.clone().key_by_ref(|it| &it.0);
    let tens = |name| keyed().window(Tumbling::of(ms(10))).count().name(name);
    let numbers = job.source(JsonLines::<i64>::file(folder.join("in.txt"))).name("file");
    let numbers = numbers.union(job.collection([4, 5, 6]).name("collection"));
    let numbers = numbers.union(job.generate(3, |n| n as i64 + 7).name("generator"));
    let panes =
        keyed().window(Tumbling::of(ms(20))).allowed_lateness(ms(40)).trigger(Continuous::event_time(ms(10)));
    let evicted = keyed().window(Tumbling::of(ms(50))).evictor(KeepLast(2));
    let call = |it: Reading| async move { Ok::<_, BoxError>(it.1) };
    let by_the_clock =
        readings.clone().processing_time().name("arrival").key_by(|_| ()).window(Tumbling::of(years));
    let batches = readings.clone().micro_batches(years).name("batcher").into_batches();
    let all = [
        lines("slices", keyed().window(Sliding::of(ms(20), ms(10))).sum(|it| it.1).name("slices")),
        lines("sessions", keyed().window(Session::with_gap(ms(15))).count().name("sessions")),
        lines("counted", keyed().count_window(3).sum(|it| it.1).name("counted")),
        lines("panes", panes.count().name("panes")),
        lines("evicted", evicted.sum(|it| it.1).name("evicted")),
        lines("days", keyed().window(Calendar::day(TimeZone::default())).count().name("days")),
        lines("top", tens("for top").top_n(1).name("top")),
        lines("sorted", tens("for sorted").sorted().name("sorted")),
        lines("zeros", tens("for zeros").zero_rows(2).name("zeros")),
        lines("sums", keyed().sum(|it| it.1).name("sums")),
        lines("expiring", keyed().time_to_live(ms(25), TimeDomain::Event).count().name("expiring")),
        lines("seen", keyed().deduplicate().name("seen")),
        lines("alarm", keyed().process(Alarm).name("alarm")),
        lines("shared", keyed().process_with_broadcast(numbers.clone(), Alarm).name("shared")),
        lines("pairs", keyed().interval_join(keyed(), ms(1)..=ms(5)).full_outer().name("pairs")),
        lines("versions", keyed().temporal_join(keyed()).inner().name("versions")),
        lines("together", keyed().connect(keyed()).window(Tumbling::of(ms(10))).join().name("together")),
        lines("calls", readings.clone().map_async(AsyncCalls::ordered(2), call).name("calls")),
        lines("total", readings.clone().sum(|it| it.1).name("total")),
        lines("clock", by_the_clock.count().name("clock").map(|it| it.value)),
        lines("batches", batches.map(|(_, records)| records.len())),
        lines("others", numbers.sum(|n| *n).name("others")),
    ];
    all.into_iter().reduce(Stream::union).unwrap().write_text(folder.join("out/all.txt")).name("text");
    lines("part", readings.clone()).write_parts(Parts::text(folder.join("out/parts"))).name("parts");
    let mut results = readings.into_results();
    std::thread::spawn(move || while pollster::block_on(results.next()).is_some() {});
    inlet
}
