//! Sockets, iterators and custom sources.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use greenwave::ErrorKind;
use greenwave::prelude::*;

use crate::support::*;

fn server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn a_socket_waits_for_its_server_and_outlasts_a_restart_of_it() {
    warnings();
    let (_, address) = server();
    let job = Job::new("test");
    let lines =
        job.source(Text::new(Input::socket(&address).retries(u32::MAX, ms(2))).delimiter(";")).collect();
    let running = job.start().unwrap();
    wait_until(|| warnings().iter().any(|line| line.contains(&format!("cannot connect to {address}"))));

    let mut connection = TcpListener::bind(&address).unwrap().accept().unwrap().0;
    connection.write_all(b"one;two;").unwrap();
    connection.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(connection.read(&mut [0]).unwrap(), 0, "the source closes its end");
    let mut connection = TcpListener::bind(&address).unwrap().accept().unwrap().0;
    connection.write_all(b"three;half a rec").unwrap();
    wait_until(|| lines.len() == 3);
    running.stop().wait().unwrap();
    assert_eq!(lines.take(), ["one", "two", "three"]);
    assert!(matches!(connection.read(&mut [0]), Ok(0) | Err(_)));
}

#[test]
fn a_socket_with_no_server_is_an_error_that_names_it() {
    let (_, address) = server();
    for (address, kind) in [(&*address, ErrorKind::Connector), ("no port", ErrorKind::Invalid)] {
        let job = Job::new("test");
        job.source(Text::new(Input::socket(address).retries(1, ms(1)))).collect();
        let error = job.run().unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_says(error, &[address]);
    }
}

#[test]
fn a_restart_replays_what_a_socket_gave_after_the_last_checkpoint() {
    let ((listener, address), job) = (server(), restarting().checkpoint_interval(Duration::from_secs(3600)));
    let count =
        fail_once(job.source(Text::new(Input::socket(address))), |line| line == "d").count().collect();
    let running = job.start().unwrap();
    let mut connection = listener.accept().unwrap().0;
    connection.write_all(b"a\nb\n").unwrap();
    checkpoint_after(&running, 2);
    connection.write_all(b"c\nd\ne\n").unwrap();
    drop(connection);
    assert_eq!(running.wait().unwrap().restarts, 1);
    assert_eq!(count.take(), [5]);
}

#[test]
fn a_socket_that_closes_leaves_durable_windows_open() {
    let (folder, (listener, address)) = (Folder::new(), server());
    let run = |rows: &[u8]| {
        let job = folder.job();
        let counts = rows_of(job.source(Csv::new(Input::socket(&address))));
        let running = job.start().unwrap();
        listener.accept().unwrap().0.write_all(rows).unwrap();
        running.wait().unwrap();
        counts.take()
    };
    fn rows_of(readings: greenwave::Stream<Reading>) -> greenwave::Collected<(String, i64, u64)> {
        rows(by_key(readings, 0).window(Tumbling::of(ms(10))).count())
    }
    assert_eq!(run(b"a,1,1\n"), []);
    assert_eq!(run(b"a,2,1\na,11,1\n"), [row("a", 0, 2)]);
}

#[test]
fn a_restart_replays_an_iterator_without_running_it_twice() {
    let job = restarting().checkpoint_interval(ms(1));
    let numbers = fail_once(job.source(Iter::new(0..50_000)), |&n| n == 30_000).collect();
    assert_eq!(job.run().unwrap().restarts, 1);
    assert!(numbers.take() == Vec::from_iter(0..50_000));
}

#[test]
fn a_new_process_must_be_told_what_an_iterator_is_fed() {
    let folder = Folder::new();
    let run = |numbers: std::ops::Range<u32>, resume: Option<Resume>| {
        let job = folder.job();
        // With no upper bound in its size hint, the input may go on in a later run.
        let source = Iter::new(numbers.clone().flat_map(|n| vec![n]));
        let sums = job
            .source(resume.into_iter().fold(source, Iter::on_resume))
            .key_by(|_| ())
            .sum(|&n| n)
            .map(|it| it.1)
            .collect();
        job.run().map(|_| sums.take())
    };
    assert_eq!(run(1..4, None).unwrap(), [1, 3, 6]);
    assert_says(run(1..5, None).unwrap_err(), &["read 3 records", "on_resume"]);
    assert_says(run(1..3, Some(Resume::SameInput)).unwrap_err(), &["not the same input"]);
    assert_eq!(run(1..5, Some(Resume::SameInput)).unwrap(), [10]);
    assert_eq!(run(5..6, Some(Resume::NewInput)).unwrap(), [15]);
}

#[test]
fn a_job_stops_although_its_iterator_is_blocked() {
    let (job, (sender, receiver)) = (Job::new("test"), std::sync::mpsc::channel());
    let count = job.source(Iter::new(receiver)).count().collect();
    let running = job.start().unwrap();
    sender.send(()).unwrap();
    wait_until(|| running.counts().records_in == 1);
    running.stop().wait().unwrap();
    assert_eq!(count.take(), [1]);
}

#[test]
fn a_custom_source_that_fails_is_closed_and_opened_again() {
    struct Flaky(u32, Log<&'static str>);

    impl Source for Flaky {
        type Record = u32;

        fn open(&mut self) -> Result<(), BoxError> {
            self.1.lock().unwrap().push("open");
            Ok(())
        }

        fn read(&mut self) -> Result<Next<u32>, BoxError> {
            self.0 += 1;
            match self.0 {
                3 => Err("the line is down".into()),
                6 => Ok(Next::End),
                number => Ok(Next::Record(number)),
            }
        }

        fn close(&mut self) -> Result<(), BoxError> {
            self.1.lock().unwrap().push("close");
            Ok(())
        }
    }

    let (job, calls) = (restarting(), Log::default());
    let numbers = job.source(Flaky(0, Arc::clone(&calls))).collect();
    job.run().unwrap();
    assert_eq!(numbers.take(), [1, 2, 4, 5]);
    assert_eq!(*calls.lock().unwrap(), ["open", "close", "open", "close"]);
}

#[test]
fn a_record_that_a_server_breaks_off_before_a_retry_is_bad() {
    let ((listener, address), job) = (server(), Job::new("test"));
    let lines = job.source(Text::new(Input::socket(address).retries(1, ms(1))));
    let (bad, lines) = (lines.bad_records().map(|bad| bad.bytes).collect(), lines.collect());
    let running = job.start().unwrap();
    let mut connection = listener.accept().unwrap().0;
    drop(listener);
    connection.write_all(b"north,5\nnorth,12").unwrap();
    drop(connection);
    running.wait().unwrap();
    assert_eq!((lines.take(), bad.take()), (vec!["north,5".into()], vec![b"north,12".to_vec()]));
}
