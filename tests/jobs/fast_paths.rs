//! Slices and combining give what one pane per window gives.

use greenwave::prelude::*;

use crate::support::*;

/// The same sum on either path: only a commutative aggregate is sliced and combined.
struct Total<const IS_FAST: bool>;

impl<const IS_FAST: bool> Aggregate<Reading> for Total<IS_FAST> {
    type Accumulator = i64;
    type Output = i64;
    const COMMUTATIVE: bool = IS_FAST;

    fn create(&self) -> i64 {
        0
    }

    fn add(&self, sum: &mut i64, reading: &Reading) -> Result<(), BoxError> {
        self.merge(sum, reading.2)
    }

    fn merge(&self, sum: &mut i64, other: i64) -> Result<(), BoxError> {
        *sum += other;
        Ok(())
    }

    fn finish(&self, sum: i64) -> Result<i64, BoxError> {
        Ok(sum)
    }
}

fn compare(seed: u64, records: usize, keys: u32) -> u64 {
    let mut random = fastrand::Rng::with_seed(seed);
    let (size, slide, delay, disorder) =
        (random.u64(1..60), random.u64(1..30), random.u64(..20), random.i64(1..90));
    let windows = Sliding::of(ms(size), ms(slide)).offset(ms(random.u64(..slide)));
    let (lateness, parallelism, batch) =
        (ms(random.u64(..3) * 17), random.usize(1..4), [1, 13, 2048][random.usize(..3)]);
    let mut clock = -500;
    let mut reading = |_| {
        clock += if random.u32(..keys.max(100)) == 0 {
            random.i64(..2000).rem_euclid(2000)
        } else {
            i64::from(random.u32(..keys) < 2)
        };
        (random.u32(..keys).to_string(), clock - random.i64(0..disorder), random.i64(-9..1000))
    };
    let readings: Vec<Reading> = (0..records).map(&mut reading).collect();

    let [fast, plain] = [true, false].map(|is_fast| {
        let job =
            Job::new("test").parallelism(parallelism).batch_size(if records > 1000 { 2048 } else { batch });
        let windows =
            by_key(job.collection(readings.clone()), delay).window(windows).allowed_lateness(lateness);
        let results =
            if is_fast { windows.aggregate(Total::<true>) } else { windows.aggregate(Total::<false>) };
        let (late, results) = (results.late_records::<Reading>().collect(), rows(results));
        let (counts, mut results) = (job.run().unwrap().counts, results.take());
        results.sort_by(|a, b| a.0.cmp(&b.0));
        (results, sorted(&late), counts)
    });
    assert!(fast == plain, "seed {seed}: {:?} against {:?}", fast.2, plain.2);
    fast.2.late
}

#[test]
fn on_random_windows_with_late_records() {
    let late: u64 = (0..300).map(|seed| compare(seed, 400, 4)).sum();
    assert!(late > 1000, "the input should exercise lateness");
}

#[test]
fn when_keys_hardly_repeat_and_combining_stops() {
    for seed in [2, 3] {
        compare(seed, 80_000, 100_000);
    }
}

/// With another trigger or an evictor that changes nothing, the engine must use one pane per window.
#[test]
fn plain_sessions_and_count_windows_give_what_panes_give() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (gap, disorder) = (ms(random.u64(1..12)), random.i64(1..400));
        let reading =
            |time: i64| (random.u8(..2).to_string(), time * 3 - random.i64(0..disorder), random.i64(0..99));
        let job = Job::new("test").parallelism(2);
        let readings = job.collection((0..400).map(reading));
        let keyed = || by_key(readings.clone(), if seed % 2 == 0 { 5 } else { 2000 });
        let sessions = || keyed().window(Session::with_gap(gap));
        let results = [
            sessions().sum(|it| it.2),
            sessions().trigger(Purging(OnTime)).sum(|it| it.2),
            keyed().count_window(7).emit_partial().sum(|it| it.2),
            keyed().count_window(7).emit_partial().evictor(KeepLast(7)).sum(|it| it.2),
        ]
        .map(rows);
        job.run().unwrap();
        assert_eq!(sorted(&results[0]), sorted(&results[1]), "seed {seed}");
        assert_eq!(sorted(&results[2]), sorted(&results[3]), "seed {seed}");
    }
}
