//! Output to actors and streams, asynchronous calls, and live queries.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::prelude::*;
use futures_util::StreamExt;
use greenwave::ErrorKind;
use greenwave::prelude::*;
use greenwave::testing::TestRun;

use crate::support::*;

/// Stops when it has had `.1` deliveries.
struct Receiver(Log<(u64, u32)>, usize);

impl Actor for Receiver {
    type Context = Context<Self>;
}

impl Handler<Delivery<u32>> for Receiver {
    type Result = ();

    fn handle(&mut self, Delivery { id, record }: Delivery<u32>, context: &mut Context<Self>) {
        self.0.lock().unwrap().push((id, record));
        self.1 -= 1;
        if self.1 == 0 {
            context.stop();
        }
    }
}

#[test]
fn a_dead_actor_fails_the_job_and_its_successor_can_tell_what_comes_again() {
    let (folder, received) = (Folder::new(), Log::default());
    System::new().block_on(async {
        for lifetime in [700, usize::MAX] {
            let job = folder.job().restart(Restart::Never).batch_size(1000);
            job.collection(0..1000).deliver_to(Receiver(Arc::clone(&received), lifetime).start().recipient());
            let outcome = job.start().unwrap().await;
            assert_eq!(
                outcome.err().map(|error| error.kind()),
                (lifetime == 700).then_some(ErrorKind::Connector)
            );
        }
    });
    let (mut received, mut last_id) = (received.lock().unwrap().clone(), 0);
    assert!(received.len() > 1000);
    received.retain(|&(id, _)| id > last_id && std::mem::replace(&mut last_id, id) < id);
    assert_eq!(received, Vec::from_iter((1..).zip(0..1000)));
}

struct Adder(Arc<AtomicU64>);

impl Actor for Adder {
    type Context = Context<Self>;
}

impl Handler<WindowResult<(), u64>> for Adder {
    type Result = ();

    fn handle(&mut self, count: WindowResult<(), u64>, _: &mut Context<Self>) {
        self.0.fetch_add(count.value, Ordering::SeqCst);
    }
}

#[test]
fn an_actor_that_is_not_running_holds_the_job_back_and_then_gets_everything() {
    let (system, total) = (System::new(), Arc::new(AtomicU64::new(0)));
    let adder = system.block_on(async { Adder(Arc::clone(&total)).start() });
    let job = Job::new("test").parallelism(1).batch_size(10);
    job.generate_endless(|n| n).key_by(|_| ()).count_window(1).count().send_to(adder.recipient());
    let running = job.start().unwrap();
    wait_until(|| running.status().operators[0].shards[0].blocked_time > ms(50));
    assert!(running.counts().records_in < 1000);
    let report = system.block_on(running.stop()).unwrap();
    assert_eq!(total.load(Ordering::SeqCst), report.counts.records_in);
}

#[test]
fn results_can_be_read_as_a_stream_that_ends_with_the_job() {
    let job = restarting();
    let results = fail_once(job.collection(0..5000), |&n| n == 3000).into_results();
    let running = job.start().unwrap();
    let read: Vec<_> = pollster::block_on(results.map(|it| (it.id, it.record)).collect());
    assert!(read == Vec::from_iter((1..).zip(0..5000)));
    running.wait().unwrap();

    let job = Job::new("test");
    drop(job.collection([1]).into_results());
    assert_says(job.run().unwrap_err(), &["has been dropped"]);
}

#[test]
fn calls_keep_their_order_or_not_and_never_pass_their_limit() {
    for calls in [AsyncCalls::ordered(8), AsyncCalls::unordered(8)] {
        let (job, active, most) =
            (Job::new("test").batch_size(100), Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
        let peak = Arc::clone(&most);
        let call = move |time: i64| {
            let (active, peak) = (Arc::clone(&active), Arc::clone(&peak));
            async move {
                peak.fetch_max(active.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
                actix_rt::time::sleep(ms(if time % 8 == 0 { 15 } else { 1 })).await;
                active.fetch_sub(1, Ordering::SeqCst);
                Ok::<_, BoxError>(time)
            }
        };
        let is_ordered = format!("{calls:?}").contains("is_ordered: true");
        let results = job.collection(0..64).event_time(|&time| time, MaxDelay(ms(0))).map_async(calls, call);
        let (order, counts) =
            (results.clone().collect(), rows(results.window_all(Tumbling::of(ms(4))).count()));
        assert_eq!(job.run().unwrap().counts.late, 0);
        assert_eq!((order.take().is_sorted(), most.load(Ordering::SeqCst)), (is_ordered, 8));
        assert_eq!(counts.take(), Vec::from_iter((0..16).map(|window| ((), window * 4, 4))));
    }
}

#[test]
fn a_call_is_tried_again_after_an_error_or_a_timeout() {
    let run = |retries| {
        let (job, tries) = (Job::new("test"), AtomicU64::new(0));
        let call = move |()| {
            let number = tries.fetch_add(1, Ordering::SeqCst);
            async move {
                match number {
                    0 => Err("busy"),
                    1 => std::future::pending().await,
                    _ => Ok(number),
                }
            }
        };
        let results = job
            .collection([()])
            .map_async(AsyncCalls::ordered(1).timeout(ms(20)).retries(retries, ms(1)), call)
            .collect();
        job.run().map(|_| results.take())
    };
    assert_eq!(run(2).unwrap(), [2]);
    assert_says(run(1).unwrap_err(), &["map_async at", "longer than 20ms", "tried again 1"]);
}

#[test]
fn calls_in_flight_are_stored_and_made_again_by_the_next_process() {
    let folder = Folder::new();
    let start = |hangs: bool| {
        let job = folder.job();
        let (inlet, numbers) = job.inlet::<u32>("numbers");
        let call = move |n| async move {
            if hangs && n == 2 { std::future::pending().await } else { Ok::<_, BoxError>(n * 10) }
        };
        let results = numbers.map_async(AsyncCalls::ordered(4), call).collect();
        (inlet, job.start().unwrap(), results)
    };
    let (inlet, running, results) = start(true);
    pollster::block_on(inlet.send_batch(vec![1, 2, 3])).unwrap();
    wait_until(|| !results.is_empty());
    running.stop().wait().unwrap();
    assert_eq!(results.take(), [10]);
    let (_inlet, running, results) = start(false);
    running.drain().wait().unwrap();
    assert_eq!(results.take(), [20, 30]);
}

#[test]
fn queries_show_state_latest_results_and_open_windows() {
    let queries = std::cell::OnceCell::new();
    let mut run = TestRun::start(|_, readings: greenwave::Stream<Reading>| {
        let keyed = || by_key(readings.clone(), 0);
        let windows = [
            keyed().window(Sliding::of(ms(10), ms(5))).sum(|it| it.2),
            keyed().window(Sliding::of(ms(10), ms(5))).trigger(Purging(OnTime)).sum(|it| it.2),
            keyed().window(Session::with_gap(ms(9))).sum(|it| it.2),
            keyed().count_window(2).sum(|it| it.2),
        ];
        let last_seen =
            keyed().time_to_live(ms(99), TimeDomain::Event).map_with_state(|last: &mut i64, it| *last = it.1);
        let latest = keyed().sum(|it| it.2).query_latest();
        queries.get_or_init(|| {
            (windows.map(|it| it.query_open_windows()), latest, last_seen.query_state::<String, i64>())
        });
        last_seen
    })
    .unwrap();
    run.feed([at("a", 1), at("a", 7), at("a", 8)]).unwrap();
    let (windows, latest, last_seen) = queries.get().unwrap();
    let open = |query: &Query<String, Vec<WindowResult<String, i64>>>, key: &str| {
        Vec::from_iter(query.get(key.into()).wait().unwrap().iter().map(|it| (it.start.millis(), it.value)))
    };
    let sliding = vec![(0, 3), (5, 2)];
    assert_eq!(
        windows.each_ref().map(|it| open(it, "a")),
        [sliding.clone(), sliding, vec![(1, 3)], vec![(i64::MIN, 1)]]
    );
    assert!(windows.iter().all(|it| open(it, "unknown").is_empty()));
    assert_eq!(
        (latest.get("a".into()).wait().unwrap(), latest.get("b".into()).wait().unwrap()),
        (Some(3), None)
    );
    assert_eq!(last_seen.get("a".into()).wait().unwrap(), Some(8));
    run.finish().unwrap();
    assert_eq!(latest.get("a".into()).wait().unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn a_query_of_the_wrong_type_is_refused_at_the_start() {
    let job = Job::new("test");
    job.collection([1u8]).key_by(|&n| n).map_with_state(|_: &mut u32, n| n).query_state::<u8, String>();
    assert_says(job.run().unwrap_err(), &["u8", "Option<u32>"]);
}

#[test]
fn two_jobs_run_at_once_and_one_can_feed_the_other() {
    let (first, second) = (Job::new("first"), restarting());
    let (inlet, numbers) = second.inlet::<u64>("numbers");
    let total = numbers.sum(|&n| n).collect();
    first.generate(100_000, |n| n).for_each(move |n| inlet.blocking_send(n).unwrap());
    let running = [first.start().unwrap(), second.start().unwrap()];
    assert!(running.into_iter().all(|job| job.wait().is_ok()));
    assert_eq!(total.take(), [99_999 * 50_000]);
}
