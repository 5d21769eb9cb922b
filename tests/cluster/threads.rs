//! Members that are jobs in this process, where a test can watch each of them.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use greenwave::prelude::*;
use greenwave::{Cluster, Collected, Diagnosis, Ending, ErrorKind, Phase, Running};

use crate::addresses::addresses;
use crate::support::*;

fn member(addresses: &[String], process: usize) -> Job {
    Job::new("test").parallelism(1).cluster(Cluster::new(addresses, process, "secret"))
}

fn durable(addresses: &[String], process: usize, folder: &Folder) -> Job {
    let job = member(addresses, process).state_dir(folder.path(&process.to_string()));
    job.restart(Restart::fixed_delay(1000, ms(10)))
}

/// Counts the numbers below `records` by their last digit, slowly.
fn counting<K: greenwave::Key + From<u8>>(job: Job, records: u64) -> (Running, Collected<u64>) {
    let numbers = job.generate(records, |n| n).max_rate(2000.0);
    let counts = numbers.key_by(|n| K::from((n % 10) as u8)).count().name("counts").map(|it| it.1).collect();
    (job.start().unwrap(), counts)
}

fn endless(job: Job) -> Running {
    counting::<u8>(job, u64::MAX).0
}

/// Runs two members on their state directories until they have a checkpoint, and stops them.
fn run_and_stop(list: &[String], folder: &Folder) {
    let [first, second] = [0, 1].map(|process| endless(durable(list, process, folder)));
    checkpoint_after(&second, second.counts().records_in + 100);
    assert_eq!([second.stop().wait().unwrap().ending, first.wait().unwrap().ending], [Ending::Stopped; 2]);
}

#[test]
fn a_slow_sink_in_one_process_slows_the_source_in_another_and_both_see_why() {
    let (list, taken) = (addresses(2), Arc::new(AtomicU64::new(0)));
    let (release, gate) = crossbeam_channel::bounded::<()>(0);
    let [first, second] = [0, 1].map(|process| {
        let (job, taken, gate) = (member(&list, process).batch_size(100), Arc::clone(&taken), gate.clone());
        let numbers = job.generate_endless(|n| n).parallelism(1);
        numbers.key_by(|n| n % 1000).count().for_each(move |_| {
            (process == 1).then(|| (taken.fetch_add(1, Ordering::SeqCst), gate.recv()));
        });
        job.start().unwrap()
    });
    let is_stuck = |job: &Running| job.explain().findings.iter().any(|it| it.diagnosis == Diagnosis::Stuck);
    wait_until(|| is_stuck(&first) && is_stuck(&second) && first.counts() == second.counts());
    // 128 credits of batches that are split in two, and a few batches in the sink's process.
    assert!((1000..20_000).contains(&first.counts().records_in) && taken.load(Ordering::SeqCst) == 1);
    let shards = &first.status().operators[1].shards;
    assert!(
        shards.iter().map(|shard| shard.process).eq([0, 1]) && shards[1].records_in > 0 && shards[1].keys > 0
    );
    drop(release);
    let reports = [first.stop().wait().unwrap(), second.wait().unwrap()];
    assert!(
        reports
            .iter()
            .all(|it| it.counts.records_in == it.counts.records_out && it.counts == reports[0].counts)
    );
}

#[test]
fn totals_broadcasts_and_the_clock_work_across_processes() {
    let list = addresses(3);
    let members = [0, 1, 2].map(|process| {
        let job = member(&list, process);
        let total = job.generate(1000, |n| n).sum(|n| *n).collect();
        let copies = job.collection([7]).broadcast().map(|n| n).collect();
        let (inlet, words) = job.inlet::<u32>("words");
        let timed = words.processing_time().key_by(|n| *n).window(Tumbling::of(ms(20))).count().collect();
        (job.start().unwrap(), total, copies, inlet, timed)
    });
    assert!(members[1].3.try_send(1).is_err(), "only the first process reads an inlet");
    (0..50).for_each(|n| members[0].3.blocking_send(n).unwrap());
    wait_until(|| members.iter().map(|it| it.4.len()).sum::<usize>() == 50);
    members[2].0.request_drain();
    wait_until(|| members.iter().all(|it| it.0.status().phase == Phase::Ended));
    assert!(members.iter().all(|it| it.2.take() == [7]));
    assert_eq!(members.map(|it| it.1.take()).concat(), [499_500]);
}

#[test]
fn a_failure_in_one_restarts_all_and_one_that_gives_up_ends_all() {
    let list = addresses(3);
    let run = |fails: fn(u64) -> Result<(), greenwave::Error>| {
        let members = [0, 1, 2].map(|process| {
            let job = member(&list, process).restart(Restart::fixed_delay(5, ms(0)));
            let numbers =
                fail_once(job.generate(3000, |n| n), |&n| n == 1501).try_inspect(move |&n| fails(n));
            let counts = numbers.key_by(|n| n % 10).count().collect();
            (job.start().unwrap(), counts)
        });
        members.map(|(running, counts)| running.wait().map(|report| (report.restarts, counts.len())))
    };
    let outcomes = run(|_| Ok(())).map(Result::unwrap);
    assert!(
        outcomes.iter().all(|it| it.0 == 1) && outcomes.iter().map(|it| it.1).sum::<usize>() == 3000,
        "{outcomes:?}"
    );
    let [first, second, third] =
        run(|n| if n == 2 { Err(greenwave::Error::permanent("no two")) } else { Ok(()) });
    [first, second]
        .into_iter()
        .for_each(|it| assert_says(it.unwrap_err(), &["process 2", "has given up", "no two"]));
    assert_says(third.unwrap_err(), &["no two"]);
}

#[test]
fn strangers_do_not_disturb_the_job_and_misfits_are_told_why() {
    let list = addresses(2);
    let first = endless(member(&list, 0));
    wait_until(|| first.explain().to_string().contains(&format!("waits for process 1 ({})", list[1])));
    let intrude = |with_plans: bool| {
        let silent = Vec::from_iter((0..20).map(|_| TcpStream::connect(&list[0]).unwrap()));
        let _may_be_closed =
            TcpStream::connect(&list[0]).unwrap().write_all(&b"GET / HTTP/1.1\r\n".repeat(9000));
        let elsewhere = [list[0].clone(), addresses(1).remove(0)];
        let refusal = |job: Job| endless(job).wait().unwrap_err();
        let error = refusal(member(&list, 1).cluster(Cluster::new(&elsewhere, 1, "hunter2")));
        assert!(
            error.to_string().contains("another secret") && !error.to_string().contains("hunter2"),
            "{error}"
        );
        if with_plans {
            assert_says(
                refusal(member(&elsewhere, 1).parallelism(3)),
                &["a parallelism of 1", "has a parallelism of 3"],
            );
            assert_says(
                counting::<u8>(member(&elsewhere, 1), 5).0.wait().unwrap_err(),
                &["a generator of 5 records"],
            );
        }
        silent
    };
    let _silent = intrude(false);
    let second = endless(member(&list, 1));
    wait_until(|| first.counts().records_out > 0);
    let (_silent, before) = (intrude(true), first.counts().records_out);
    wait_until(|| first.counts().records_out > before + 100);
    assert_eq!([first.stop().wait().unwrap().restarts, second.wait().unwrap().restarts], [0, 0]);
}

#[test]
fn a_member_with_an_empty_or_old_store_is_refused_until_its_own_is_back() {
    let (list, folder) = (addresses(2), Folder::new());
    let copy = |from: &str, to: &str| {
        let _was_not_there = std::fs::remove_dir_all(folder.path(to));
        assert!(
            std::process::Command::new("cp")
                .arg("-r")
                .args([folder.path(from), folder.path(to)])
                .status()
                .unwrap()
                .success()
        );
    };
    run_and_stop(&list, &folder);
    copy("1", "old");
    let [first, second] = [0, 1].map(|process| endless(durable(&list, process, &folder)));
    first.checkpoint().wait().unwrap();
    second.cancel().wait().unwrap_err();
    copy("1", "own");
    std::fs::create_dir(folder.path("empty")).unwrap();
    for stand_in in ["empty", "old"] {
        copy(stand_in, "1");
        let error = endless(durable(&list, 1, &folder)).wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Snapshot);
        assert_says(error, &["process 1", "empty, old or another job's", "savepoint"]);
    }
    copy("own", "1");
    let second = endless(durable(&list, 1, &folder));
    first.checkpoint().wait().unwrap();
    assert!(second.stop().wait().unwrap().resumed_from.is_some() && first.wait().is_ok());
}

#[test]
fn state_that_would_be_lost_in_another_layout_is_refused() {
    let (list, folder) = (addresses(2), Folder::new());
    run_and_stop(&list, &folder);
    let lone = Job::new("test").state_dir(folder.path("0"));
    lone.collection([1]).print();
    assert_says(lone.run().unwrap_err(), &["process 0 of 2", "a lone process", "savepoint"]);
    let swapped = endless(durable(&list, 0, &folder).state_dir(folder.path("1")));
    assert_says(swapped.wait().unwrap_err(), &["process 1 of 2", "process 0 of 2"]);
    let wider = [0, 1].map(|process| endless(durable(&list, process, &folder).parallelism(2)));
    wider
        .into_iter()
        .for_each(|it| assert_says(it.wait().unwrap_err(), &["counts", "spread over 2", "savepoint"]));

    #[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
    struct Rehashed(u8);

    impl From<u8> for Rehashed {
        fn from(digit: u8) -> Self {
            Self(digit)
        }
    }

    impl std::hash::Hash for Rehashed {
        fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
            hasher.write_u8(0);
        }
    }

    let rehashed = [0, 1].map(|process| counting::<Rehashed>(durable(&list, process, &folder), u64::MAX).0);
    rehashed.into_iter().for_each(|it| assert_says(it.wait().unwrap_err(), &["hashes its keys differently"]));
    run_and_stop(&list, &folder);
}

#[test]
fn any_member_takes_a_savepoint_while_the_job_runs_and_a_finished_job_repeats_nothing() {
    let (list, folder) = (addresses(2), Folder::new());
    let start = || [0, 1].map(|process| counting::<u8>(durable(&list, process, &folder), 3000));
    let members = start();
    wait_until(|| members[1].0.counts().records_in > 0);
    for reply in [0, 1].map(|it| members[it].0.savepoint(folder.path(&format!("savepoint{it}")))) {
        reply.wait().unwrap();
    }
    members.into_iter().for_each(|(running, _)| assert_eq!(running.wait().unwrap().ending, Ending::Finished));
    for (running, counts) in start() {
        assert_eq!((running.wait().unwrap().ending, counts.len()), (Ending::AlreadyFinished, 0));
    }
    for savepoint in ["savepoint0", "savepoint1"] {
        let (running, counts) =
            counting::<u8>(Job::new("test").start_from_savepoint(folder.path(savepoint)), 3000);
        assert_eq!(running.wait().unwrap().counts.records_out, 3000);
        assert_eq!(counts.take().into_iter().filter(|&count| count == 300).count(), 10);
    }
}

#[test]
fn a_wait_for_peers_ends_with_a_timeout_or_a_stop_and_bad_settings_are_refused() {
    let list = addresses(2);
    let brief = Cluster::new(&list, 1, "secret").join_timeout(ms(100));
    assert_says(
        endless(Job::new("test").cluster(brief)).wait().unwrap_err(),
        &["waited", "process 0", "refused"],
    );
    assert_says(
        endless(member(&list, 0)).stop().wait().unwrap_err(),
        &["stopped while it waited for process 1"],
    );
    for (cluster, words) in [
        (Cluster::new(&list, 2, "secret"), "counted from 0"),
        (Cluster::new(["host"], 0, "secret"), "HOST:PORT"),
        (Cluster::new([&list[0], &list[0]], 0, "secret"), "twice"),
        (Cluster::new(&list, 0, ""), "secret is empty"),
    ] {
        let job = Job::new("test").cluster(cluster);
        job.collection([1]).print();
        assert_says(job.run().unwrap_err(), &[words]);
    }
}

#[test]
fn a_member_with_nothing_to_do_can_stop_the_job_with_a_savepoint() {
    let (list, folder) = (addresses(2), Folder::new());
    let [(first, _input), (second, _unread)] = [0, 1].map(|process| {
        let job = durable(&list, process, &folder);
        let (input, numbers) = fed::<u8>(&job);
        numbers.for_each(drop);
        (job.start().unwrap(), input)
    });
    second.checkpoint().wait().unwrap();
    second.stop_with_savepoint(folder.path("savepoint")).wait().unwrap();
    assert!(first.wait().is_ok() && folder.path("savepoint").exists());
}

#[test]
fn a_stop_in_one_member_and_a_drain_in_another_end_all_the_input_or_none() {
    let (list, folder) = (addresses(2), Folder::new());
    let start = |process| counting::<u8>(durable(&list, process, &folder), 1000).0;
    let (stopped, drained) = (start(0).stop(), start(1).drain());
    let ending = stopped.wait().unwrap().ending;
    assert_eq!(drained.wait().unwrap().ending, ending);
    let [report, _] = [0, 1].map(start).map(|running| running.wait().unwrap());
    assert!(if ending == Ending::Stopped {
        report.counts.records_in == 1000
    } else {
        report.ending == Ending::AlreadyFinished
    });
}

#[test]
fn a_member_that_comes_back_does_not_give_up_state_that_the_others_keep() {
    let (list, folder) = (addresses(2), Folder::new());
    let start = |process| counting::<u8>(durable(&list, process, &folder).discard_state_of("counts"), 3000);
    let [(first, at_first), (second, before)] = [0, 1].map(start);
    checkpoint_after(&second, 500);
    second.cancel().wait().unwrap_err();
    let (second, after) = start(1);
    assert!(first.wait().is_ok() && second.wait().is_ok());
    assert_eq!(
        [at_first.take(), before.take(), after.take()].concat().iter().filter(|&&count| count == 300).count(),
        10
    );
}
