//! What joins do beyond the cases recorded from Flink.

use std::sync::atomic::{AtomicI64, Ordering};

use greenwave::prelude::*;

use crate::support::*;

#[test]
fn outer_interval_joins_agree_with_a_nested_loop() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let lower = random.i64(-20..20);
        let upper = lower + random.i64(0..20);
        let mut side =
            || Vec::from_iter((0..60).map(|id| (random.u8(..3).to_string(), id * 6 - random.i64(0..9), id)));
        let (lefts, rights): (Vec<Reading>, Vec<Reading>) = (side(), side());

        let job = restarting().parallelism(2).batch_size(3).checkpoint_interval(ms(1));
        let (left, right) =
            (fail_once(job.collection(lefts.clone()), |it| it.2 == 40), job.collection(rights.clone()));
        let bounds = Offset::from_millis(lower)..=Offset::from_millis(upper);
        let join = || by_key(left.clone(), 9).interval_join(by_key(right.clone(), 9), bounds.clone());
        let full = join().full_outer().collect();
        let left_outer = join().left_outer().map(|(left, right)| (Some(left), right)).collect();
        let right_outer = join().right_outer().map(|(left, right)| (left, Some(right))).collect();
        assert_eq!(job.run().unwrap().counts.late, 0);

        let matches = |left: &Reading, right: &Reading| {
            left.0 == right.0 && (lower..=upper).contains(&(right.1 - left.1))
        };
        let mut expected = Vec::new();
        for left in &lefts {
            let partners =
                Vec::from_iter(rights.iter().filter(|right| matches(left, right)).cloned().map(Some));
            expected.extend(
                (if partners.is_empty() { vec![None] } else { partners })
                    .into_iter()
                    .map(|it| (Some(left.clone()), it)),
            );
        }
        expected.extend(
            rights
                .iter()
                .filter(|right| !lefts.iter().any(|left| matches(left, right)))
                .map(|it| (None, Some(it.clone()))),
        );
        expected.sort();
        assert_eq!(sorted(&full), expected, "seed {seed}");
        assert_eq!(sorted(&left_outer), Vec::from_iter(expected.iter().filter(|it| it.0.is_some()).cloned()));
        assert_eq!(sorted(&right_outer), Vec::from_iter(expected.into_iter().filter(|it| it.1.is_some())));
    }
}

#[test]
fn a_left_record_whose_match_expires_first_is_not_reported_unmatched() {
    let job = Job::new("test");
    let (left, right) = (
        job.collection([at("a", 10), at("b", 14), at("b", 99)]),
        job.collection([at("a", 0), at("c", 14), at("c", 99)]),
    );
    let pairs =
        by_key(left, 0).interval_join(by_key(right, 0), Offset::minus(ms(10))..=ms(10).into()).left_outer();
    let pairs = pairs.filter(|(left, _)| left.0 == "a").collect();
    job.run().unwrap();
    assert_eq!(pairs.take(), [(at("a", 10), Some(at("a", 0)))]);
}

#[test]
fn a_late_record_of_a_join_is_counted_and_passed_on() {
    let job = restarting();
    let ((lefts, left), (rights, right)) = (fed(&job), fed(&job));
    let pairs = by_key(left, 0).interval_join(by_key(right, 0), ms(0)..=ms(5)).inner();
    let (late, pairs) = (pairs.late_records::<Either<Reading, Reading>>().collect(), pairs.collect());
    let running = job.start().unwrap();
    feed(&lefts, [at("a", 50)]);
    feed(&rights, [at("a", 51)]);
    checkpoint_after(&running, 2);
    feed(&rights, [at("a", 1)]);
    drop((lefts, rights));
    assert_eq!(running.wait().unwrap().counts.late, 1);
    assert_eq!(
        (pairs.take(), late.take()),
        (vec![(at("a", 50), at("a", 51))], vec![Either::Right(at("a", 1))])
    );
}

static ALIVE: AtomicI64 = AtomicI64::new(0);
static MOST_ALIVE: AtomicI64 = AtomicI64::new(0);

/// A record that counts how many of its kind exist.
#[derive(Serialize, Deserialize)]
struct Counted(u64);

impl Counted {
    fn new(id: u64) -> Self {
        MOST_ALIVE.fetch_max(ALIVE.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        Self(id)
    }
}

impl Clone for Counted {
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        ALIVE.fetch_sub(1, Ordering::Relaxed);
    }
}

#[test]
fn ids_that_grow_for_ever_and_never_match_do_not_fill_memory() {
    let job = Job::new("test").parallelism(2).batch_size(100);
    let side = |step: u64| {
        let records =
            job.generate(200_000, Counted::new).event_time(|it| it.0, MaxDelay(ms(0)).align(ms(500)));
        records.key_by(move |it| it.0 * step)
    };
    let count = side(1).interval_join(side(1000), ms(0)..=ms(100)).inner().count().collect();
    job.run().unwrap();
    assert_eq!(count.take(), [1]);
    assert_eq!(ALIVE.load(Ordering::Relaxed), 0);
    assert!(MOST_ALIVE.load(Ordering::Relaxed) < 40_000, "{MOST_ALIVE:?}");
}
