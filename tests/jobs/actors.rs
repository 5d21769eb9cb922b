//! Living in someone else's process.

use std::sync::Arc;

use actix::prelude::*;
use greenwave::prelude::*;
use greenwave::{Ending, ErrorKind};

use crate::support::*;

struct Watcher(Log<String>);

impl Actor for Watcher {
    type Context = Context<Self>;
}

impl Handler<JobEvent> for Watcher {
    type Result = ();

    fn handle(&mut self, event: JobEvent, _: &mut Context<Self>) {
        let kind: String = format!("{event:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        self.0.lock().unwrap().push(kind);
    }
}

#[test]
fn a_host_actor_outlives_a_panic_and_hears_that_the_stop_caused_no_restart() {
    System::new().block_on(async {
        let heard = Log::default();
        let watcher = Watcher(Arc::clone(&heard)).start();
        let job = restarting()
            .checkpoint_interval(Duration::from_secs(3600))
            .subscribe(watcher.clone().recipient());
        let (input, numbers) = fed(&job);
        let first_time = std::sync::Once::new();
        let count = numbers
            .inspect(move |_: &u8| first_time.call_once_force(|state| assert!(state.is_poisoned())))
            .count()
            .collect();
        let running = job.start().unwrap();
        feed(&input, [1]);
        while !heard.lock().unwrap().contains(&"Restored".into()) {
            actix_rt::time::sleep(ms(1)).await;
        }
        assert_eq!(running.stop().await.unwrap().restarts, 1);
        watcher.send(JobEvent::Started).await.unwrap();
        heard.lock().unwrap().dedup();
        let expected =
            ["Started", "Failed", "RestartingIn", "Restored", "CheckpointDone", "Finished", "Started"];
        assert_eq!(
            (heard.lock().unwrap().clone(), count.take()),
            (expected.map(String::from).to_vec(), vec![1])
        );
    });
}

#[test]
fn a_job_can_be_started_and_awaited_inside_tokio() {
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let task = runtime.spawn(async {
        let job = Job::new("test");
        let count = job.generate(1000, |n| n).count().collect();
        job.start()?.await.map(|report| (report.ending, count.take()))
    });
    assert_eq!(runtime.block_on(task).unwrap().unwrap(), (Ending::Finished, vec![1000]));
}

#[test]
fn timers_checkpoints_and_stop_run_although_no_mailbox_is_ever_empty() {
    let (job, events) = record_events(restarting().parallelism(2).checkpoint_interval(ms(5)));
    let counts = job
        .generate_endless(|n| n)
        .processing_time()
        .key_by(|n| n % 3)
        .window(Session::with_gap(ms(60_000)))
        .count();
    let early = job
        .generate_endless(|n| n)
        .key_by(|_| ())
        .window(Global)
        .trigger(Continuous::processing_time(ms(5)))
        .count()
        .collect();
    let total = counts.sum(|it| it.value).collect();
    let running = job.start().unwrap();
    wait_until(|| early.len() >= 3 && events.lock().unwrap().len() >= 4);
    let report = running.stop().wait().unwrap();
    assert_eq!(total.take()[0] + early.take().last().unwrap().value, report.counts.records_in);
}

/// A value that panics in the place that its number picks.
#[derive(Clone, PartialEq, Eq, Deserialize)]
struct Bomb(u8);

impl Serialize for Bomb {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        assert_ne!(self.0, 2, "in serialize");
        self.0.serialize(serializer)
    }
}

impl std::hash::Hash for Bomb {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {
        assert_ne!(self.0, 3, "in hash");
    }
}

impl Drop for Bomb {
    fn drop(&mut self) {
        assert!(self.0 != 4 || std::thread::panicking(), "in drop");
    }
}

#[test]
fn a_panic_anywhere_in_user_code_is_an_error() {
    for (number, place) in ["in the function", "in the key selector", "in serialize", "in hash", "in drop"]
        .into_iter()
        .enumerate()
    {
        let job =
            Job::new("test").parallelism(2).batch_size(50).restart(Restart::fixed_delay(1, Duration::ZERO));
        job.generate(500, move |_| Bomb(number as u8))
            .inspect(|bomb| assert_ne!(bomb.0, 0, "in the function"))
            .key_by_ref(|bomb| {
                assert_ne!(bomb.0, 1, "in the key selector");
                bomb
            })
            .map_with_state(|kept: &mut Vec<Bomb>, bomb| kept.extend((kept.len() < 3).then_some(bomb)))
            .collect();
        let error = job.run().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Panic);
        assert_says(error, &[place]);
    }
}

#[test]
fn records_that_all_panic_in_drop_do_not_abort_the_process() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Always(u64);

    impl Drop for Always {
        fn drop(&mut self) {
            // A panic that prints nothing, of which there are hundreds.
            std::panic::resume_unwind(Box::new("in drop"));
        }
    }

    let job = Job::new("test").parallelism(2).batch_size(50);
    job.generate(500, Always)
        .event_time(|it| it.0, MaxDelay(ms(0)))
        .key_by(|it| it.0 % 3)
        .window(Tumbling::of(ms(10)))
        .count()
        .collect();
    assert_says(job.run().unwrap_err(), &["in drop"]);
}

#[test]
fn each_of_many_askers_gets_its_own_answer_through_a_restart_and_an_error_after_the_end() {
    let job = restarting().parallelism(3);
    let (inlet, requests) = job.inlet::<(greenwave::Ticket, u8)>("requests");
    let counted = requests.key_by(|it| it.1 % 3).map_with_state(|seen: &mut u32, (ticket, number)| {
        *seen += 1;
        (ticket, (number, *seen <= 5))
    });
    let answers = fail_once(counted, |it| it.1.0 == 40).into_answers();
    let running = job.start().unwrap();
    let asked = futures_util::future::try_join_all((0..90).map(|number| answers.ask(&inlet, number)));
    assert!(pollster::block_on(asked).unwrap().into_iter().eq((0..90).map(|number| (number, number < 15))));
    assert_eq!(running.stop().wait().unwrap().restarts, 1);
    assert_eq!(
        pollster::block_on(answers.ask(&inlet, 0)).unwrap_err().kind(),
        greenwave::ErrorKind::Cancelled
    );
}

#[test]
fn run_is_refused_where_it_would_block_the_actor_that_the_job_waits_for() {
    actix::System::new().block_on(async {
        struct Deaf;

        impl actix::Actor for Deaf {
            type Context = actix::Context<Self>;
        }

        impl actix::Handler<Delivery<u8>> for Deaf {
            type Result = ();

            fn handle(&mut self, _: Delivery<u8>, _: &mut Self::Context) {}
        }

        let job = Job::new("test");
        job.collection([1]).deliver_to(actix::Actor::start(Deaf).recipient());
        assert_says(job.run().unwrap_err(), &["job.start()?.await"]);
    });
}
