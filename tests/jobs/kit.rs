//! The test kit, and what it shows about the engine's use of the clock.

use std::sync::atomic::{AtomicU32, Ordering};

use greenwave::Stream;
use greenwave::prelude::*;
use greenwave::testing::{Stimulus, TestRun, check_recovery};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

fn per_hour(_: &Job, cars: Stream<u32>) -> Stream<(i64, u32)> {
    cars.processing_time()
        .key_by(|_| ())
        .window(Tumbling::of(HOUR))
        .sum(|&cars| cars)
        .map(|it| (it.start.millis() / 3_600_000, it.value))
}

#[test]
fn a_window_on_the_clock_fires_at_its_end_and_not_an_instant_before() {
    let mut run = TestRun::start(per_hour).unwrap();
    run.feed([1, 2]).unwrap();
    run.advance(HOUR - ms(1)).unwrap();
    run.feed([4]).unwrap();
    assert_eq!(run.output(), []);
    run.advance(ms(1)).unwrap();
    assert_eq!(run.output(), [(0, 7)]);
    run.advance(24 * HOUR).unwrap();
    run.feed([5]).unwrap();
    assert_eq!(run.finish().unwrap(), [(25, 5)]);
}

#[test]
fn a_quiet_stream_advances_with_the_manual_clock() {
    let mut run = TestRun::start(|_, readings: Stream<Reading>| {
        let timed = readings.event_time(|it| it.1, MaxDelay(ms(0)).advance_when_quiet(HOUR));
        timed.window_all(Tumbling::of(2 * HOUR)).count().map(|it| it.value)
    })
    .unwrap();
    run.feed([at("a", 0)]).unwrap();
    run.advance(HOUR + HOUR / 2).unwrap();
    assert_eq!(run.output(), [0; 0]);
    run.advance(HOUR).unwrap();
    assert_eq!(run.output(), [1]);
}

#[test]
fn a_failing_job_gives_its_error_to_the_test() {
    let mut run =
        TestRun::start(|_, texts: Stream<String>| texts.try_map(|text| text.parse::<u8>())).unwrap();
    assert_says(run.feed(["x".into()]).unwrap_err(), &["map at", "invalid digit"]);
}

#[test]
fn windows_on_the_clock_expiry_and_calls_all_recover_at_every_point() {
    use Stimulus::{Advance, Feed};
    let input =
        [Feed(1), Advance(HOUR / 2), Feed(1), Feed(2), Advance(HOUR), Feed(1), Advance(2 * HOUR), Feed(2)];
    check_recovery(input, |job, cars: Stream<u32>| {
        let fresh =
            cars.clone().key_by(|&n| n).time_to_live(HOUR + ms(1), TimeDomain::Processing).deduplicate();
        let called = fresh.map_async(AsyncCalls::unordered(2), |n| async move { Ok::<_, BoxError>((-1, n)) });
        // After a repartition the records are stamped by a step of their own, and not by the inlet.
        per_hour(job, cars.clone().key_by(|&n| n).reduce(|_, last| last))
            .union(per_hour(job, cars))
            .union(called)
    })
    .unwrap();
}

#[test]
fn outer_and_temporal_joins_zero_rows_and_rankings_recover_at_every_point() {
    let input = [("a", 1, 0), ("a", 2, 1), ("b", 3, 0), ("b", 20, 1), ("a", 21, 0), ("c", 45, 1)];
    check_recovery(
        input.map(|(key, time, side)| Stimulus::Feed((key.to_owned(), time, side))),
        |_, readings: Stream<Reading>| {
            let timed =
                readings.set_aside_outliers(|it| it.1, ms(999)).event_time(|it| it.1, MaxDelay(ms(0)));
            let side = |wanted| timed.clone().filter(move |it| it.2 == wanted).key_by_ref(|it| &it.0);
            let pairs =
                side(0).interval_join(side(1), ms(0)..=ms(5)).full_outer().map(|it| format!("{it:?}"));
            let versions = side(0).temporal_join(side(1)).left_outer().map(|it| format!("{it:?}"));
            let best = side(0)
                .window(Tumbling::of(ms(10)))
                .count()
                .zero_rows(3)
                .top_n(1)
                .map(|it| format!("{it:?}"));
            pairs.union(versions).union(best)
        },
    )
    .unwrap();
}

#[test]
fn state_outside_the_job_is_found_with_the_smallest_input_that_shows_it() {
    let difference = check_recovery((1..=5).map(Stimulus::Feed), |_, numbers: Stream<u32>| {
        let seen = AtomicU32::new(0);
        numbers.filter(|&n| n == 4).map(move |_| seen.fetch_add(1, Ordering::SeqCst))
    })
    .unwrap_err();
    assert_eq!(difference.input, [Stimulus::Feed(4)]);
    assert_says(difference, &["a failure after 0 step(s)", "gives Ok([1])", "unbroken Ok([0])"]);
}
