//! Keyed state, timers and process functions.

use std::collections::BTreeSet;

use greenwave::prelude::*;

use crate::support::*;

#[test]
fn rolling_aggregates_give_a_result_for_each_record() {
    let job = Job::new("test");
    let numbers = job.collection([3, 1, 4]);
    let keyed = || numbers.clone().key_by(|_| ());
    let results = [keyed().sum(|&n| n), keyed().min(|&n| n), keyed().max(|&n| n)]
        .map(|it| it.map(|((), n)| n).collect());
    let counts = keyed().count().map(|((), count)| count).collect();
    job.run().unwrap();
    assert_eq!(results.map(|it| it.take()), [[3, 4, 8], [3, 1, 1], [3, 3, 4]]);
    assert_eq!(counts.take(), [1, 2, 3]);
}

#[test]
fn a_key_counts_as_new_once_its_state_has_expired() {
    let job = restarting().parallelism(1).batch_size(1).checkpoint_interval(ms(1));
    let readings = fail_once(job.collection([0, 9, 18, 28, 30].map(|time| at("a", time))), |it| it.1 == 18);
    let for_ever = by_key(readings.clone(), 0).deduplicate().map(|it| it.1).collect();
    let expiring =
        by_key(readings, 0).time_to_live(ms(10), TimeDomain::Event).deduplicate().map(|it| it.1).collect();
    job.run().unwrap();
    assert_eq!((for_ever.take(), expiring.take()), (vec![0], vec![0, 28]));
}

#[test]
fn state_expires_by_the_clock_too() {
    let job = Job::new("test");
    let (input, numbers) = fed(&job);
    let firsts =
        numbers.key_by(|&n: &u8| n).time_to_live(ms(1), TimeDomain::Processing).deduplicate().collect();
    let running = job.start().unwrap();
    let mut checks = 0;
    wait_until(|| {
        checks += 1;
        feed(&input, (checks % 8 == 0).then_some(7));
        firsts.len() >= 2
    });
    running.stop().wait().unwrap();
}

const ODD: SideOutput<u32> = SideOutput::new("odd");

/// Emits the sum of a key's even numbers a moment after the first.
struct Gatherer;

impl ProcessFunction for Gatherer {
    type Key = ();
    type In = u32;
    type State = u32;
    type Out = u32;

    fn on_record(
        &self,
        number: u32,
        sum: &mut Option<u32>,
        context: &mut ProcessContext<'_, (), u32>,
    ) -> Result<(), BoxError> {
        if number % 2 == 1 {
            context.emit_to(&ODD, number);
        } else {
            *sum.get_or_insert(0) += number;
            context.set_timer(Timer::processing_time(context.now() + ms(5)));
        }
        Ok(())
    }

    fn on_timer(
        &self,
        _: Timer,
        sum: &mut Option<u32>,
        context: &mut ProcessContext<'_, (), u32>,
    ) -> Result<(), BoxError> {
        sum.take().into_iter().for_each(|sum| context.emit(sum));
        Ok(())
    }
}

#[test]
fn a_process_function_has_side_outputs_and_timers_on_the_clock() {
    let job = Job::new("test");
    let (input, numbers) = fed(&job);
    let sums = numbers.key_by(|_| ()).process(Gatherer);
    let (odd, sums) = (sums.side_output(&ODD).collect(), sums.collect());
    let running = job.start().unwrap();
    feed(&input, [1, 2, 3]);
    wait_until(|| !sums.is_empty());
    feed(&input, [4]);
    drop(input);
    running.wait().unwrap();
    assert_eq!((sums.take(), odd.take()), (vec![2, 4], vec![1, 3]));
}

#[test]
fn a_side_output_that_nobody_takes_is_an_error() {
    let job = Job::new("test");
    job.collection([1]).key_by(|_| ()).process(Gatherer).collect();
    assert_says(job.run().unwrap_err(), &["\"odd\"", "side_output"]);
}

#[test]
fn connected_streams_share_the_state_of_a_key() {
    let job = restarting();
    let ((deposits, left), (withdrawals, right)) = (fed::<i32>(&job), fed::<String>(&job));
    let balances =
        left.key_by(|_| 0).connect(right.key_by(|_| 0)).map_with_state(|balance: &mut i32, change| {
            *balance += match change {
                Either::Left(amount) => amount,
                Either::Right(word) => -(word.len() as i32),
            };
            *balance
        });
    let (balances, running) = (balances.collect(), job.start().unwrap());
    feed(&deposits, [10]);
    checkpoint_after(&running, 1);
    feed(&withdrawals, ["four".into()]);
    drop((deposits, withdrawals));
    running.wait().unwrap();
    assert_eq!(balances.take(), [10, 6]);
}

struct Blocklist;

impl BroadcastFunction for Blocklist {
    type Key = u32;
    type In = u32;
    type Update = u32;
    type Shared = BTreeSet<u32>;
    type State = ();
    type Out = u32;

    fn on_update(&self, number: u32, blocked: &mut BTreeSet<u32>) -> Result<(), BoxError> {
        blocked.insert(number);
        Ok(())
    }

    fn on_record(
        &self,
        number: u32,
        blocked: &BTreeSet<u32>,
        _: &mut Option<()>,
        context: &mut ProcessContext<'_, u32, u32>,
    ) -> Result<(), BoxError> {
        if !blocked.contains(&number) {
            context.emit(number);
        }
        Ok(())
    }
}

#[test]
fn broadcast_state_reaches_every_key_at_any_later_parallelism() {
    let folder = Folder::new();
    let run = |parallelism, blocked: Vec<u32>, numbers: Vec<u32>| {
        let job = folder.job().parallelism(parallelism);
        let ((input, records), (rules, updates)) = (fed(&job), fed(&job));
        let passed = records.key_by(|&n| n).process_with_broadcast(updates, Blocklist).collect();
        feed(&rules, blocked);
        feed(&input, numbers);
        drop((input, rules));
        job.run().unwrap();
        sorted(&passed)
    };
    assert_eq!(run(2, (1..39).collect(), vec![]), [0; 0]);
    assert_eq!(run(5, vec![], (0..40).collect()), [0, 39]);
}
