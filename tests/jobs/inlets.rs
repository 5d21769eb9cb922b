//! Sending into a job, and the log behind a durable send.

use futures_util::future::join_all;
use greenwave::prelude::*;
use greenwave::{Collected, ErrorKind, Receipt, Running, SendError};
use pollster::block_on;

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, actix::Message)]
#[rtype("()")]
struct Car(u32);

#[test]
fn every_way_of_sending_keeps_its_order_across_a_restart() {
    let job = restarting();
    let (inlet, cars) = job.inlet::<Car>("cars");
    let cars = fail_once(cars, |car| car.0 == 40_000).map(|car| car.0).collect();
    inlet.try_send(Car(0)).unwrap();
    let running = job.start().unwrap();
    inlet.blocking_send(Car(1)).unwrap();
    block_on(async {
        inlet.send_batch((2..30_000).map(Car).collect()).await.unwrap();
        inlet.send_all(futures_util::stream::iter((30_000..60_000).map(Car))).await.unwrap();
        inlet.recipient().unwrap().send(Car(60_000)).await.unwrap();
    });
    drop(inlet);
    assert_eq!(running.wait().unwrap().restarts, 1);
    assert!(cars.take() == Vec::from_iter(0..=60_000));
}

fn stalled() -> (Inlet<Car>, Running, crossbeam_channel::Sender<()>) {
    let (job, (release, gate)) = (Job::new("test").batch_size(10), crossbeam_channel::bounded(0));
    let (inlet, cars) = job.inlet("cars");
    cars.for_each(move |_| _ = gate.recv());
    (inlet, job.start().unwrap(), release)
}

#[test]
fn a_full_inlet_hands_records_back_and_a_stop_loses_none_that_it_took() {
    let (inlet, running, release) = stalled();
    let taken =
        (0..).take_while(|&number| inlet.try_send(Car(number)) != Err(SendError::Full(Car(number)))).count();
    assert!((16_384..17_000).contains(&taken), "{taken}");
    let stopped = running.stop();
    drop(release);
    assert_eq!(stopped.wait().unwrap().counts.records_out, taken as u64);
    assert_eq!(inlet.blocking_send(Car(7)), Err(SendError::Closed(Car(7))));
}

#[test]
fn a_flood_of_do_send_fails_the_job_and_does_not_fill_memory() {
    let (inlet, running, release) = stalled();
    let recipient = inlet.recipient().unwrap();
    let sent =
        (0..).take_while(|_| recipient.connected()).map(|number| recipient.do_send(Car(number))).count();
    drop(release);
    assert!(sent < 3_000_000, "{sent}");
    assert_says(running.wait().unwrap_err(), &["source \"cars\"", "do_send"]);
}

/// A durable count of cars whose checkpoints are all asked for.
fn counting(folder: &Folder) -> greenwave::Result<(Inlet<Car>, Running, Collected<u64>)> {
    let job = folder.job().checkpoint_interval(Duration::MAX);
    let (inlet, cars) = job.inlet("../cars");
    let count = cars.count().collect();
    Ok((inlet, job.start()?, count))
}

#[test]
fn an_acknowledged_record_survives_a_crash_and_a_resend_counts_once() {
    let folder = Folder::new();
    for round in 0..4u64 {
        let (inlet, running, _) = counting(&folder).unwrap();
        // Each round sends again what the one before sent, in another order.
        let numbers = Vec::from_iter((round.saturating_sub(1) * 50..(round + 1) * 50).rev());
        let receipts =
            block_on(join_all(numbers.iter().map(|&number| inlet.send_durable_as("sensor", number, Car(0)))));
        for (number, receipt) in numbers.into_iter().zip(receipts) {
            assert_eq!(
                receipt.unwrap(),
                if number < round * 50 { Receipt::Duplicate } else { Receipt::Stored }
            );
        }
        block_on(inlet.send_durable(Car(0))).unwrap();
        if round == 1 {
            checkpoint_after(&running, 60);
        }
        running.cancel().wait().unwrap_err();
    }
    let (_inlet, running, count) = counting(&folder).unwrap();
    running.drain().wait().unwrap();
    assert_eq!(count.take(), [204]);
}

fn segments(folder: &Folder) -> Vec<std::path::PathBuf> {
    let log = folder.path("state/inlets").read_dir().unwrap().next().unwrap().unwrap().path();
    log.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_torn_end_of_the_log_is_dropped_and_other_damage_is_refused() {
    let folder = Folder::new();
    let (inlet, running, _) = counting(&folder).unwrap();
    (0..3).for_each(|number| block_on(inlet.send_durable(Car(number))).unwrap());
    running.cancel().wait().unwrap_err();
    let (segment, whole) = (&segments(&folder)[0], std::fs::read(&segments(&folder)[0]).unwrap());
    for place in [3, 20] {
        std::fs::write(segment, [&whole[..place], &[!whole[place]], &whole[place + 1..]].concat()).unwrap();
        assert_says(counting(&folder).unwrap().1.wait().unwrap_err(), &["is damaged"]);
    }
    std::fs::write(segment, [&whole[..], &whole[..20]].concat()).unwrap();
    let (inlet, running, count) = counting(&folder).unwrap();
    block_on(inlet.send_durable(Car(3))).unwrap();
    running.drain().wait().unwrap();
    assert_eq!(count.take(), [4]);
}

#[test]
fn checkpoints_trim_the_log() {
    let (folder, line) = (Folder::new(), "x".repeat(1 << 20));
    let job = folder.job();
    let (inlet, lines) = job.inlet("lines");
    lines.count().collect();
    let running = job.start().unwrap();
    (0..14).for_each(|_| block_on(inlet.send_durable(line.clone())).unwrap());
    checkpoint_after(&running, 14);
    wait_until(|| segments(&folder).len() == 1);
    running.stop().wait().unwrap();
}

#[test]
fn a_replay_gives_records_the_times_at_which_they_were_sent() {
    let folder = Folder::new();
    let start = |seen: std::sync::mpsc::Sender<Timestamp>| {
        let job = folder.job().checkpoint_interval(Duration::MAX);
        let (inlet, cars) = job.inlet::<Car>("cars");
        let stamped = cars.processing_time().with_timestamp().inspect(move |(_, time)| _ = seen.send(*time));
        let total = stamped.window_all(Tumbling::of(ms(1))).count().sum(|count| count.value).collect();
        (inlet, job.start().unwrap(), total)
    };
    let (sender, times) = std::sync::mpsc::channel();
    let (inlet, running, _) = start(sender.clone());
    block_on(inlet.send_durable(Car(0))).unwrap();
    let sent = times.recv().unwrap();
    running.cancel().wait().unwrap_err();
    wait_until(|| Timestamp::now() > sent + ms(5));
    let (_inlet, running, total) = start(sender);
    assert_eq!(times.recv().unwrap(), sent);
    assert_eq!((running.drain().wait().unwrap().counts.late, total.take()), (0, vec![1]));
}

#[test]
fn a_durable_send_that_cannot_be_kept_is_refused() {
    let (inlet, running, release) = stalled();
    assert_says(block_on(inlet.send_durable(Car(0))).unwrap_err(), &["needs a job with a state directory"]);
    drop(release);
    running.stop().wait().unwrap();
    assert_eq!(block_on(inlet.send_durable(Car(0))).unwrap_err().kind(), ErrorKind::Cancelled);

    let folder = Folder::new();
    let (inlet, running, _) = counting(&folder).unwrap();
    assert!(
        block_on(join_all((1..1100).map(|number| inlet.send_durable_as("gaps", number * 2, Car(0)))))
            .iter()
            .any(Result::is_ok)
    );
    assert_says(block_on(inlet.send_durable_as("gaps", 1, Car(0))).unwrap_err(), &["too old to tell"]);
    running.stop().wait().unwrap();
}

#[test]
fn senders_do_not_hang_on_a_job_that_never_starts() {
    let job = Job::new("test");
    let (inlet, _goes_nowhere) = job.inlet::<Car>("cars");
    assert!(job.run().is_err());
    assert!(block_on(inlet.send_durable(Car(0))).is_err());
}

#[test]
fn a_stop_processes_what_a_recipient_was_sent_before_it() {
    let job = Job::new("test");
    let (inlet, cars) = job.inlet("cars");
    let (count, running, recipient) =
        (cars.count().collect(), job.start().unwrap(), inlet.recipient().unwrap());
    (0..50_000).for_each(|number| recipient.do_send(Car(number)));
    running.stop().wait().unwrap();
    assert_eq!(count.take(), [50_000]);
}

#[test]
fn a_job_from_a_savepoint_resumes_although_nothing_was_sent_to_it() {
    let (old, new) = (Folder::new(), Folder::new());
    let (inlet, running, _) = counting(&old).unwrap();
    block_on(inlet.send_durable_as("sensor", 1, Car(0))).unwrap();
    running.stop_with_savepoint(old.path("saved")).wait().unwrap();
    let job = new.job().start_from_savepoint(old.path("saved"));
    let (_inlet, cars) = job.inlet::<Car>("../cars");
    cars.count().collect();
    job.start().unwrap().stop().wait().unwrap();

    let (inlet, running, count) = counting(&new).unwrap();
    assert_eq!(block_on(inlet.send_durable_as("sensor", 1, Car(0))).unwrap(), Receipt::Duplicate);
    block_on(inlet.send_durable(Car(0))).unwrap();
    running.drain().wait().unwrap();
    assert_eq!(count.take(), [2]);
}
