//! What windows do beyond the cases recorded from Flink.

use greenwave::prelude::*;
use greenwave::{Action, ErrorKind, Trigger, TriggerContext, WindowAssigner};

use crate::support::*;

#[test]
fn the_real_signal_log_gives_the_published_actuations() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Event {
        timestamp: Timestamp,
        device_id: u32,
        event_id: u32,
        parameter: i32,
    }

    let job = Job::new("test").parallelism(3);
    let totals = job
        .source(Csv::<Event>::file(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/data/events.csv")))
        .filter(|event| event.event_id == 82)
        .event_time(|event| event.timestamp, MaxDelay(Duration::ZERO))
        .key_by(|event| (event.device_id, event.parameter))
        .window(Tumbling::of(Duration::from_secs(15 * 60)))
        .count()
        .sorted()
        .map(|it| {
            format!(
                "{},{},{},{}",
                it.start.to_string().replace('T', " ").replace('Z', ""),
                it.key.0,
                it.key.1,
                it.value
            )
        })
        .collect();
    job.run().unwrap();
    assert_eq!(
        totals.take(),
        Vec::from_iter(include_str!("../data/traffic/actuations_15min.csv").lines().skip(1))
    );
}

#[test]
fn calendar_windows_start_at_local_midnight_across_daylight_saving() {
    let zone = || TimeZone::named("America/New_York").unwrap();
    let first: Timestamp = "2026-03-07T05:00:00Z".parse().unwrap();
    let hours_per = |calendar: Calendar| {
        let job = Job::new("test");
        let hours = job.collection((0..119).map(|hour| first + Duration::from_secs(3600 * hour)));
        let counts =
            hours.event_time(|&time| time, MaxDelay(Duration::ZERO)).window_all(calendar).count().collect();
        job.run().unwrap();
        Vec::from_iter(
            counts.take().into_iter().map(|it| format!("{} {}", &it.start.to_string()[5..13], it.value)),
        )
    };
    assert_eq!(
        hours_per(Calendar::day(zone())),
        ["03-07T05 24", "03-08T05 23", "03-09T04 24", "03-10T04 24", "03-11T04 24"]
    );
    assert_eq!(hours_per(Calendar::week(zone())), ["03-02T05 47", "03-09T04 72"]);
    assert_eq!(hours_per(Calendar::month(zone())), ["03-01T05 119"]);
}

#[test]
fn only_the_late_record_of_a_batch_is_left_out() {
    let job = Job::new("test").batch_size(100);
    let counts = by_key(job.collection([1, 12, 3, 13].map(|time| at("a", time))), 0)
        .window(Tumbling::of(ms(10)))
        .count();
    let (late, counts) = (counts.late_records::<Reading>().collect(), rows(counts));
    assert_eq!(job.run().unwrap().counts.late, 1);
    assert_eq!((late.take(), counts.take()), (vec![at("a", 3)], vec![row("a", 0, 1), row("a", 10, 2)]));
}

#[test]
fn a_count_window_fires_without_waiting_for_another_record() {
    let job = Job::new("test");
    let (input, numbers) = fed(&job);
    let sums = numbers.key_by(|_| ()).count_window(3).sum(|&n: &u32| n).map(|it| it.value).collect();
    let running = job.start().unwrap();
    feed(&input, [1, 2, 3]);
    wait_until(|| !sums.is_empty());
    feed(&input, [4, 5]);
    drop(input);
    assert_eq!(running.wait().unwrap().counts.unfilled, 2);
    assert_eq!(sums.take(), [6]);
}

#[test]
fn a_partial_count_window_is_emitted_on_request() {
    let job = Job::new("test");
    let sums = job
        .collection(1..=5)
        .key_by(|_| ())
        .count_window(3)
        .emit_partial()
        .sum(|&n: &u32| n)
        .map(|it| it.value)
        .collect();
    assert_eq!(job.run().unwrap().counts.unfilled, 0);
    assert_eq!(sums.take(), [6, 9]);
}

#[test]
fn quiet_keys_get_zero_rows_up_to_the_limit() {
    let job = Job::new("test").parallelism(2);
    let readings = job.collection([at("a", 1), at("b", 2), at("a", 21), at("a", 61), at("a", 75)]);
    let counts = rows(by_key(readings, 0).window(Tumbling::of(ms(10))).count().zero_rows(2));
    job.run().unwrap();
    let of_a = [(0, 1), (10, 0), (20, 1), (30, 0), (40, 0), (60, 1), (70, 1)]
        .map(|(start, count)| row("a", start, count));
    assert_eq!(sorted(&counts), [&of_a[..], &[row("b", 0, 1), row("b", 10, 0), row("b", 20, 0)]].concat());
}

#[test]
fn top_n_ranks_the_keys_of_each_window() {
    let job = Job::new("test").parallelism(3);
    let readings = job
        .collection((0..2).flat_map(|window| {
            (0..200).map(move |key| (key.to_string(), window * 10, (key + window) % 100))
        }));
    let best = rows(by_key(readings, 0).window(Tumbling::of(ms(10))).max(|it| it.2).top_n(3));
    job.run().unwrap();
    let expected =
        [("199", 0, 99), ("99", 0, 99), ("198", 0, 98), ("198", 10, 99), ("98", 10, 99), ("197", 10, 98)];
    assert_eq!(best.take(), expected.map(|(key, start, value)| row(key, start, value)));
}

#[test]
fn a_custom_assigner_and_trigger_work_with_incremental_aggregation() {
    /// Windows from 0 to 10, 10 to 100, and so on.
    struct Magnitudes;

    impl WindowAssigner<Reading> for Magnitudes {
        fn assign(&self, _: &Reading, time: Timestamp, windows: &mut Vec<Window>) -> Result<(), BoxError> {
            let end = 10i64.pow(time.millis().ilog10() + 1);
            windows.push(Window {
                start: Timestamp::from_millis(end / 100 * 10),
                end: Timestamp::from_millis(end),
            });
            Ok(())
        }
    }

    struct OnNegative;

    impl Trigger<Reading> for OnNegative {
        type State = ();

        fn on_record(&self, reading: &Reading, (): &mut (), _: &TriggerContext) -> Action {
            if reading.2 < 0 { Action::FireAndPurge } else { Action::Continue }
        }

        fn on_merge(&self, (): &mut (), (): ()) {}
    }

    let job = Job::new("test");
    let readings =
        [(1, 5), (2, -1), (3, -2), (50, 7), (60, -3)].map(|(time, value)| ("a".into(), time, value));
    let sums =
        rows(by_key(job.collection(readings), 0).window(Magnitudes).trigger(OnNegative).sum(|it| it.2));
    job.run().unwrap();
    assert_eq!(sums.take(), [row("a", 0, 4), row("a", 0, -2), row("a", 10, 4)]);
}

#[test]
fn a_processing_time_trigger_gives_early_results() {
    let job = Job::new("test");
    let (input, readings) = fed(&job);
    let early = rows(
        by_key(readings, 0).window(Tumbling::of(ms(10))).trigger(Continuous::processing_time(ms(5))).count(),
    );
    let running = job.start().unwrap();
    feed(&input, [at("a", 1)]);
    wait_until(|| early.len() >= 2);
    running.stop().wait().unwrap();
    assert!(early.take().iter().all(|result| *result == row("a", 0, 1)));
}

#[test]
fn a_sum_that_overflows_is_an_error_unless_it_comes_back_into_range() {
    let sum = |values: &[i8]| {
        let job = restarting();
        let windows =
            job.collection(values.to_vec()).event_time(|_| 0, AnyOrder).window_all(Tumbling::of(ms(1)));
        let sums = windows.sum(|&n| n).map(|it| it.value).collect();
        job.run().map(|_| sums.take())
    };
    assert_eq!(sum(&[100, 100, -100]).unwrap(), [100]);
    assert_says(sum(&[100, 100]).unwrap_err(), &["window at", "overflows i8"]);
}

#[test]
fn timestamps_at_the_limits_give_an_answer_or_a_clear_refusal() {
    type Build = fn(KeyedStream<String, Reading>) -> greenwave::Stream<u64>;
    let builds: [Build; 8] = [
        |it| it.window(Tumbling::of(ms(10))).count().zero_rows(2).map(|it| it.value),
        |it| it.window(Tumbling::of(ms(1))).count().map(|it| it.value),
        |it| {
            it.window(Sliding::of(ms(10), ms(3)))
                .allowed_lateness(ms(i64::MAX as u64))
                .count()
                .map(|it| it.value)
        },
        |it| {
            it.window(Sliding::of(ms(10), ms(3)))
                .trigger(Continuous::event_time(ms(4)))
                .count()
                .map(|it| it.value)
        },
        |it| it.window(Session::with_gap(ms(10))).count().map(|it| it.value),
        |it| it.window(Calendar::month(TimeZone::UTC)).count().map(|it| it.value),
        |it| it.count_window(1).count().map(|it| it.value),
        |it| it.time_to_live(ms(5), TimeDomain::Event).count().map(|it| it.1),
    ];
    let limits = [i64::MIN, i64::MIN + 1, i64::MIN + 40, 0, i64::MAX - 40, i64::MAX - 1, i64::MAX];
    for (build, times) in
        builds.iter().flat_map(|build| limits.map(|a| limits.map(|b| (build, [a, b])))).flatten()
    {
        let job = Job::new("test").parallelism(1);
        let results = build(by_key(job.collection(times.map(|time| at("a", time))), 5)).collect();
        match job.run() {
            Ok(_) => assert!(!results.is_empty(), "{times:?}"),
            Err(error) => assert_says(format_args!("{times:?}: {error}"), &["too far from 1970"]),
        }
    }
}

#[test]
fn impossible_windows_are_refused_at_the_start() {
    let day = Duration::from_secs(86_400);
    for (windows, words) in [
        (Sliding::of(ms(0), ms(1)), "size must be more than zero"),
        (Sliding::of(day, ms(1)), "puts each record in 86400000 windows"),
        (Sliding::of(Duration::MAX, day), "whole milliseconds"),
        (Sliding::of(Duration::from_secs(u64::MAX), day), "too long"),
    ] {
        let job = Job::new("test");
        by_key(job.collection([at("a", 1)]), 0).window(windows).count().collect();
        let error = job.run().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_says(error, &[file!(), words]);
    }
}
