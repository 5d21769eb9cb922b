//! Watermarks, idleness and the clock.

use greenwave::prelude::*;
use greenwave::{Collected, Stream, WatermarkStrategy};

use crate::support::*;

fn counts(
    readings: Stream<Reading>,
    strategy: impl Into<WatermarkStrategy>,
) -> Collected<(String, i64, u64)> {
    rows(readings.event_time(|it| it.1, strategy).key_by_ref(|it| &it.0).window(Tumbling::of(ms(10))).count())
}

#[test]
fn bounded_input_in_any_order_has_no_late_records() {
    let job = Job::new("test");
    let counts = counts(job.collection([at("a", 95), at("a", -3), at("a", 91)]), AnyOrder);
    assert_eq!(job.run().unwrap().counts.late, 0);
    assert_eq!(counts.take(), [row("a", -10, 1), row("a", 90, 2)]);
}

#[test]
fn a_silent_partition_holds_time_back_only_until_it_is_idle() {
    let job = Job::new("test");
    let ((busy, first), (silent, second)) = (fed(&job), fed(&job));
    let counts = counts(first.union(second), MaxDelay(ms(0)).idle_after(ms(20)));
    let running = job.start().unwrap();
    feed(&busy, [at("a", 1), at("a", 15)]);
    wait_until(|| !counts.is_empty());
    assert_eq!(counts.take(), [row("a", 0, 1)]);
    feed(&silent, [at("b", 16)]);
    drop((busy, silent));
    running.wait().unwrap();
    assert_eq!(sorted(&counts), [row("a", 10, 1), row("b", 10, 1)]);
}

#[test]
fn an_instance_with_no_partition_never_holds_time_back() {
    let job = Job::new("test");
    let (input, readings) = fed(&job);
    let counts = counts(readings.parallelism(3), MaxDelay(ms(0)));
    let running = job.start().unwrap();
    feed(&input, [at("a", 1), at("a", 15)]);
    wait_until(|| !counts.is_empty());
    running.stop().wait().unwrap();
    assert_eq!(counts.take(), [row("a", 0, 1), row("a", 10, 1)]);
}

#[test]
fn a_lone_record_is_emitted_by_the_clock_and_kept_by_plain_event_time() {
    let job = Job::new("test").parallelism(2);
    let (input, readings) = fed(&job);
    let plain = counts(readings.clone(), MaxDelay(ms(0)));
    let advancing = counts(readings.clone(), MaxDelay(ms(0)).advance_when_quiet(ms(10)));
    let by_clock = || readings.clone().processing_time().key_by(|it: &Reading| it.0.clone());
    let tumbling = rows(by_clock().window(Tumbling::of(ms(20))).count());
    let sliding = rows(by_clock().window(Sliding::of(ms(20), ms(10))).count());
    let session = rows(by_clock().window(Session::with_gap(ms(20))).count());
    let running = job.start().unwrap();
    feed(&input, [at("a", 1)]);
    wait_until(|| advancing.len() == 1 && tumbling.len() == 1 && sliding.len() == 2 && session.len() == 1);
    assert_eq!((advancing.take(), plain.take()), (vec![row("a", 0, 1)], vec![]));
    running.stop().wait().unwrap();
    assert_eq!(plain.take(), [row("a", 0, 1)]);
}

#[test]
fn time_in_which_the_sink_was_blocked_is_not_idle_time() {
    let job = Job::new("test").parallelism(2).batch_size(4);
    let partition = |key: &'static str| job.collection((0..2000).map(move |time| at(key, time)));
    let readings =
        partition("a").union(partition("b")).event_time(|it| it.1, MaxDelay(ms(0)).idle_after(ms(5)));
    let mut pauses = 5;
    readings.key_by_ref(|it| &it.0).window(Tumbling::of(ms(1))).count().for_each(move |count| {
        if count.start.millis() % 300 == 1 && pauses > 0 {
            pauses -= 1;
            std::thread::sleep(ms(40));
        }
    });
    let counts = job.run().unwrap().counts;
    assert_eq!((counts.late, counts.records_out), (0, 4000));
}

#[test]
fn an_outlier_is_set_aside_or_else_named_in_the_warning() {
    warnings();
    const DAY: i64 = 86_400_000;
    let readings = || [at("a", 0), at("a", DAY)].into_iter().chain((0..10).map(|time| at("a", time)));

    let job = Job::new("test");
    let checked = job.collection(readings()).set_aside_outliers(|it| it.1, Duration::from_secs(3600));
    let (outliers, guarded) = (checked.outliers().collect(), counts(checked, MaxDelay(ms(0))));
    assert_eq!(job.run().unwrap().counts.outliers, 1);
    assert_eq!((outliers.take(), guarded.take()), (vec![at("a", DAY)], vec![row("a", 0, 11)]));

    let job = Job::new("test");
    counts(job.collection(readings()), MaxDelay(ms(0)));
    assert_eq!(job.run().unwrap().counts.late, 10);
    assert!(warnings().iter().any(|line| line.contains("the newest record is stamped 1970-01-02T00:00:00Z")));
}

#[test]
fn a_real_gap_in_time_is_not_taken_for_an_outlier() {
    let job = Job::new("test");
    let readings = job.collection((0..8).chain(5000..5008).map(|time| at("a", time)));
    let counts = counts(readings.set_aside_outliers(|it| it.1, ms(100)), MaxDelay(ms(0)));
    job.run().unwrap();
    assert_eq!(counts.take(), [row("a", 0, 8), row("a", 5000, 8)]);
}

#[test]
fn time_waits_for_a_partition_that_has_not_delivered_even_across_a_restart() {
    let job = restarting();
    let ((early, first), (tardy, second)) = (fed(&job), fed(&job));
    let counts = counts(fail_once(first, |it: &Reading| it.1 == 200).union(second), MaxDelay(ms(0)));
    let running = job.start().unwrap();
    feed(&early, [at("a", 100)]);
    checkpoint_after(&running, 1);
    feed(&early, [at("a", 200), at("a", 300)]);
    checkpoint_after(&running, 3);
    feed(&tardy, [at("b", 1)]);
    drop((early, tardy));
    let report = running.wait().unwrap();
    assert_eq!((report.restarts, report.counts.late), (1, 0));
    assert_eq!(sorted(&counts), [row("a", 100, 1), row("a", 200, 1), row("a", 300, 1), row("b", 0, 1)]);
}

#[test]
fn an_aligned_partition_waits_for_the_slowest() {
    let job = restarting().batch_size(10).parallelism(1);
    let (slow, readings) = fed(&job);
    let endless = job.generate_endless(|time| at("fast", time as i64));
    let counts = counts(readings.union(endless), MaxDelay(ms(0)).align(ms(100)));
    let running = job.start().unwrap();
    feed(&slow, [at("slow", 1000)]);
    wait_until(|| counts.len() >= 99);
    // Checkpoints give a source that is not held back every chance to run on.
    (0..20).for_each(|_| checkpoint_after(&running, 1100));
    assert!(running.counts().records_in < 1300, "{:?}", running.counts());
    assert_eq!(running.stop().wait().unwrap().counts.late, 0);
}
