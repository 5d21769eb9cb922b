//! The status, the outline, and each diagnosis.

use greenwave::prelude::*;
use greenwave::testing::TestRun;
use greenwave::{Diagnosis, JobHandle, Phase, Stream, WatermarkStrategy};

use crate::support::*;

fn count(
    readings: Stream<Reading>,
    strategy: impl Into<WatermarkStrategy>,
) -> Stream<WindowResult<String, u64>> {
    readings
        .event_time(|it| it.1, strategy)
        .key_by_ref(|it| &it.0)
        .window(Tumbling::of(ms(10)))
        .count()
        .name("cars")
}

#[track_caller]
fn diagnosed(job: &JobHandle, diagnosis: Diagnosis, words: &[&str]) {
    let mut found = None;
    wait_until(|| {
        found = job.explain().findings.into_iter().find(|finding| finding.diagnosis == diagnosis);
        found.is_some()
    });
    assert_says(found.unwrap(), words);
}

#[test]
fn the_status_has_the_figures_of_each_shard() {
    let mut run = TestRun::start(|_, readings| count(readings, MaxDelay(ms(0)))).unwrap();
    run.fail_next().unwrap();
    run.feed([at("a", 1), at("b", 25), at("c", 26), at("a", 2)]).unwrap();
    let status = run.job().unwrap().status();
    let window = status.operators.iter().find(|it| it.step.label == "window \"cars\"").unwrap();
    let total = |figure: fn(&greenwave::ShardStatus) -> u64| window.shards.iter().map(figure).sum::<u64>();
    assert_eq!(
        [total(|it| it.records_in), total(|it| it.records_out), total(|it| it.keys), total(|it| it.late)],
        [4, 1, 2, 1]
    );
    assert!(
        window.shards.len() == 2
            && window.shards.iter().all(|it| it.watermark == Some(Timestamp::from_millis(25)))
    );
    assert_eq!((status.phase, status.restarts, status.recent_failures.len()), (Phase::Running, 1, 1));
    assert!(
        status.checkpoints > 0
            && window.shards.iter().all(|it| it.busy_time > Duration::ZERO && it.mailbox_fill == 0.0)
    );
    let metric = "greenwave_emitted_records_total{dataflow=\"test\",step=\"0\",operator=\"source \\\"test input\\\"\",shard=\"0\"} 4\n";
    assert_says(status.prometheus(), &[metric, "# TYPE greenwave_keys gauge"]);
}

#[test]
fn the_outline_prints_as_text_and_as_mermaid_in_which_names_stay_text() {
    let job = Job::new("test");
    job.collection([1]).name("a\"]-->b<i>").key_by(|&n| n).count().name("tally").print().name("out");
    assert_says(
        job.outline(),
        &["1. rolling aggregate \"tally\", from 0 (by key): count\n2. sink \"out\", from 1 (forward)"],
    );
    assert_says(
        job.outline().mermaid(),
        &["s0[\"source #34;a#92;#34;#93;--#62;b#60;i#62;#34;\"]\n", "s0 -->|by key| s1\n"],
    );
}

#[test]
fn a_silent_partition_is_named_and_logged_once() {
    warnings();
    let job = Job::new("with a silent partition").stall_warning(Duration::ZERO);
    let ((north, first), (south, second)) = (job.inlet("north"), job.inlet("south"));
    count(first.union(second), MaxDelay(ms(0))).collect();
    let running = job.start().unwrap();
    south.try_send(at("s", 5001)).unwrap();
    north.try_send(at("n", 9000)).unwrap();
    diagnosed(
        &running,
        Diagnosis::SilentPartition,
        &["source \"south\" has been silent", "at 1970-01-01T00:00:05Z", "idle_after"],
    );
    let logged = || warnings().iter().filter(|line| line.contains("with a silent partition")).count();
    wait_until(|| logged() > 0);
    let seconds = running.status().trend.len();
    wait_until(|| running.status().trend.len() > seconds + 1);
    assert_eq!(logged(), 1);
    running.stop().wait().unwrap();
}

#[test]
fn a_lone_record_in_event_time_is_explained() {
    let mut run = TestRun::start(|_, readings| count(readings, MaxDelay(ms(0)))).unwrap();
    assert_eq!(run.job().unwrap().explain().to_string(), "Nothing is holding the job back.");
    run.feed([at("a", 1)]).unwrap();
    diagnosed(
        &run.job().unwrap(),
        Diagnosis::QuietInput,
        &["window \"cars\" cannot emit", "advance_when_quiet"],
    );
}

#[test]
fn input_in_any_order_is_explained() {
    let job = Job::new("test");
    count(job.generate(1 << 40, |_| at("a", 1)).max_rate(100.0), AnyOrder).collect();
    let running = job.start().unwrap();
    diagnosed(&running, Diagnosis::WaitingForEnd, &["only when the input ends", "MaxDelay"]);
    running.stop().wait().unwrap();
}

#[test]
fn late_records_are_put_down_to_their_delay_or_to_a_stamp_from_the_future() {
    let mut run = TestRun::start(|_, readings| count(readings, MaxDelay(ms(0)))).unwrap();
    run.feed([at("a", 3001), at("a", 1)]).unwrap();
    diagnosed(&run.job().unwrap(), Diagnosis::LateRecords, &["1 record(s) came too late", "3s behind"]);
    run.feed([at("a", 86_400_000)].into_iter().chain((4000..4009).map(|time| at("a", time)))).unwrap();
    diagnosed(
        &run.job().unwrap(),
        Diagnosis::FutureTimestamp,
        &["1970-01-02T00:00:00Z", "10 record(s) late", "set_aside_outliers"],
    );
}

#[test]
fn a_slow_sink_is_the_bottleneck() {
    let job = Job::new("test").batch_size(10);
    job.generate_endless(|n| n).for_each(|_| std::thread::sleep(ms(1))).name("slow");
    let running = job.start().unwrap();
    diagnosed(&running, Diagnosis::Bottleneck, &["sink \"slow\" is the bottleneck", "parallel_sink"]);
    let status = running.status();
    assert!(status.operators[0].shards[0].blocked > 0.0 && status.operators[1].shards[0].mailbox_fill > 0.0);
    running.cancel().wait().unwrap_err();
}

#[test]
fn a_call_that_never_returns_is_stuck_and_so_is_the_checkpoint_behind_it() {
    let (job, (release, gate)) =
        (restarting().checkpoint_interval(ms(1)), crossbeam_channel::bounded::<()>(0));
    job.collection([1]).inspect(move |_| _ = gate.recv()).name("lookup").collect();
    let running = job.start().unwrap();
    diagnosed(&running, Diagnosis::Stuck, &["inspect \"lookup\"", "map_async"]);
    diagnosed(&running, Diagnosis::SlowCheckpoint, &["waits for a checkpoint"]);
    drop(release);
    running.wait().unwrap();
}

#[test]
fn a_shard_with_most_of_the_load_is_named() {
    let job = Job::new("test").parallelism(2);
    job.generate_endless(|n| if n % 10 == 0 { n % 1000 } else { 1 })
        .max_rate(1e5)
        .key_by(|&n| n)
        .count()
        .name("tally")
        .count()
        .collect();
    let running = job.start().unwrap();
    diagnosed(&running, Diagnosis::Skew, &["of the rolling aggregate \"tally\" has", "finer key"]);
    running.stop().wait().unwrap();
}

#[test]
fn a_job_that_is_restarting_says_why() {
    let job = Job::new("test").restart(Restart::fixed_delay(1, Duration::from_secs(3600)));
    fail_once(job.collection([1]), |_| true).collect();
    let running = job.start().unwrap();
    diagnosed(&running, Diagnosis::Failing, &["is restarting", "a fault"]);
    running.cancel().wait().unwrap_err();
}
