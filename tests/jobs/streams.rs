//! Stateless steps, the shapes a job can have, and mistakes in building one.

use std::collections::HashSet;

use greenwave::prelude::*;
use greenwave::{Ending, ErrorKind};

use crate::support::*;

#[test]
fn stateless_steps_keep_the_order_of_their_records() {
    let job = Job::new("test").parallelism(3);
    let results = job
        .collection(0..10_000)
        .map(|n| n + 1)
        .filter(|n| n % 2 == 0)
        .flat_map(|n| [n, -n])
        .filter_map(|n| (n % 3 == 0).then(|| n.to_string()))
        .try_map(|text| text.parse::<i32>())
        .inspect(|n| assert_ne!(*n, 0))
        .collect();
    let report = job.run().unwrap();
    let expected = Vec::from_iter((1..=10_000).filter(|n| n % 6 == 0).flat_map(|n| [n, -n]));
    assert_eq!((report.counts.records_in, report.counts.records_out), (10_000, expected.len() as u64));
    assert_eq!(results.take(), expected);
}

#[test]
fn one_stream_feeds_several_consumers_that_meet_again() {
    let job = Job::new("test").parallelism(3);
    let numbers = job.generate(100, |n| n);
    let (even, odd) = numbers.clone().partition(|n| n % 2 == 0);
    let all = even.union(odd.map(|n| n + 1000)).union(numbers.clone().map(|n| n + 2000)).collect();
    let total = numbers.sum(|&n| n).collect();
    job.run().unwrap();
    let expected = (0..100).step_by(2).chain((1001..1100).step_by(2)).chain(2000..2100);
    assert_eq!(sorted(&all), Vec::from_iter(expected));
    assert_eq!(total.take(), [4950]);
}

#[test]
fn rebalance_shares_records_out_and_broadcast_copies_them() {
    let job = Job::new("test").parallelism(3);
    let thread = |n: u32| (format!("{:?}", std::thread::current().id()), n);
    let numbers = job.collection(0..30);
    let shared = numbers.clone().rebalance().map(thread).collect();
    let wide = numbers.clone().map(thread).parallelism(2).collect();
    let copied = numbers.broadcast().map(thread).collect();
    job.run().unwrap();
    for (results, threads, copies) in [(shared, 3, 1), (wide, 2, 1), (copied, 3, 3)] {
        let (places, mut numbers): (HashSet<String>, Vec<u32>) = results.take().into_iter().unzip();
        numbers.sort_unstable();
        assert_eq!((places.len(), numbers), (threads, (0..30).flat_map(|n| vec![n; copies]).collect()));
    }
}

#[test]
fn an_empty_input_has_a_count_of_zero() {
    let job = Job::new("test");
    let count = job.generate(0, |n| n).count().collect();
    assert_eq!(job.run().unwrap().ending, Ending::Finished);
    assert_eq!(count.take(), [0]);
}

#[test]
fn an_error_names_its_step_and_keeps_its_cause() {
    let job = Job::new("test");
    job.collection(["1", "two"]).try_map(str::parse::<u8>).name("parse").collect();
    let error = job.run().unwrap_err();
    assert_eq!((error.kind(), error.operator()), (ErrorKind::User, Some("map \"parse\"")));
    assert!(std::error::Error::source(&error).unwrap().is::<std::num::ParseIntError>());
}

#[test]
fn a_panic_names_the_line_that_added_its_step() {
    let job = Job::new("test");
    let (line, _) = (line!(), job.collection([1]).map(|_| -> u8 { panic!("no good") }).collect());
    assert_says(job.run().unwrap_err(), &[&format!("map at {}:{line}", file!()), "panicked: no good"]);
}

#[test]
fn mistakes_are_refused_before_any_record_moves() {
    let readings = |job: &Job| job.collection([at("a", 1)]).inspect(|_| panic!("a record moved"));
    let windows = |job: &Job| by_key(readings(job), 0).window(Tumbling::of(ms(5))).count();
    type Build<'a> = &'a dyn Fn(&Job);
    let mistakes: [(Build<'_>, &str); 11] = [
        (&|_| {}, "the job is empty"),
        (&|job| drop(readings(job)), "goes nowhere"),
        (
            &|job| drop(readings(job).key_by(|it| it.1).window(Tumbling::of(ms(5))).count().collect()),
            "no timestamps",
        ),
        (
            &|job| drop(job.generate_endless(|n| n).event_time(|&n| n, AnyOrder).collect()),
            "declare a `MaxDelay`",
        ),
        (&|job| drop(readings(job).parallelism(0).collect()), "from 1 to 256"),
        (&|job| drop(readings(job).max_rate(5.0).collect()), "straight after a source"),
        (&|job| drop(job.collection([1]).max_rate(f64::NAN).collect()), "above zero"),
        (&|job| drop(windows(job).late_records::<u8>().collect()), "are of the type"),
        (&|job| drop(readings(job).union(readings(&Job::new("other"))).collect()), "two jobs"),
        (&|job| drop(windows(job).name("x").union(windows(job).name("x")).collect()), "has this name"),
        (&|job| drop(readings(job).print().parallelism(2)), "more than one"),
    ];
    for (build, words) in mistakes {
        let job = Job::new("test");
        build(&job);
        let error = job.run().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert_says(error, &[words]);
    }
}

#[test]
fn a_keyed_stream_feeds_several_steps_also_after_it_is_connected() {
    let job = Job::new("test");
    let (numbers, words) =
        (job.collection([1, 2, 3]).key_by(|_| ()), job.collection(["a".to_owned()]).key_by(|_| ()));
    let both = numbers.clone().connect(words.clone()).connect(words);
    let (sums, counts) = (numbers.sum(|n| *n).collect(), [both.clone(), both].map(|it| it.count().collect()));
    job.run().unwrap();
    assert_eq!((sums.take().pop(), counts.map(|it| it.take().pop())), (Some(((), 6)), [Some(((), 5)); 2]));
}
