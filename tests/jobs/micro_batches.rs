//! Micro-batches beyond the recorded cases: where Spark is wrong, and the outputs.

use std::sync::mpsc;

use greenwave::Objects;
use greenwave::prelude::*;
use greenwave::testing::TestRun;

use crate::support::{Folder, assert_says};

const SECOND: Duration = Duration::from_secs(1);

fn emitted<T: greenwave::Data>(
    batches: &[&[i64]],
    steps: impl Fn(MicroBatches<i64>) -> MicroBatches<T>,
) -> Vec<Vec<T>> {
    let mut run = TestRun::start(|_, input| steps(input.micro_batches(SECOND)).into_batches()).unwrap();
    for batch in batches {
        run.feed(batch.to_vec()).unwrap();
        run.advance(SECOND).unwrap();
    }
    run.output().into_iter().map(|(_, records)| records).collect()
}

#[test]
fn a_window_counts_zero_before_the_first_record() {
    assert_eq!(
        emitted(&[&[], &[7], &[], &[]], |it| it.count_by_window(SECOND * 2, SECOND)),
        [[0], [1], [1], [0]]
    );
}

#[test]
fn skipped_batches_stay_out_of_an_incremental_window() {
    let sums = emitted(&[&[1], &[2], &[4], &[8]], |it| {
        it.reduce_by_window_with_inverse(|a, b| a + b, |a, b| a - b, SECOND, SECOND * 2)
    });
    assert_eq!(sums, [[2], [8]]);
}

#[test]
fn a_filtered_key_returns_while_it_has_values_in_the_window() {
    let sums = emitted(&[&[1], &[-1], &[], &[]], |it| {
        let pairs = it.map(|n| ((), n));
        pairs
            .reduce_by_key_and_window_with_inverse(
                |a, b| a + b,
                |a, b| a - b,
                SECOND * 2,
                SECOND,
                |_, &sum| sum != 0,
            )
            .map(|it| it.1)
    });
    assert_eq!(sums, [vec![1], vec![], vec![-1], vec![]]);
}

#[test]
fn transform_sees_each_whole_batch() {
    assert_eq!(
        emitted(&[&[1, 2, 3], &[]], |it| it.repartition(3).transform(|_, all| [all.len()])),
        [[3], [0]]
    );
}

#[test]
fn a_window_must_be_whole_batches() {
    let job = Job::new("odd");
    job.collection([1]).micro_batches(SECOND).window(SECOND * 3 / 2, SECOND).print();
    assert_says(job.run().unwrap_err(), &["length", "multiple of 1"]);
}

#[test]
fn each_batch_is_saved_once_despite_a_failure() {
    let folder = Folder::new();
    let (sender, seen) = mpsc::channel();
    let mut run = TestRun::start(|_, input: greenwave::Stream<(String, u32)>| {
        let (batches, sender) = (input.micro_batches(SECOND), sender.clone());
        batches.clone().map(|it| it.1).save_as_text_files(folder.path("text"));
        batches.clone().save_as_object_files(folder.path("objects/of"));
        batches.clone().save_as_hadoop_files(folder.path("hadoop"));
        batches
            .clone()
            .foreach_partition(2, move |_, all| Ok(all.into_iter().try_for_each(|it| sender.send(it.1))?));
        batches.into_batches()
    })
    .unwrap();
    let records = [("a".to_owned(), 1), ("b\nc".to_owned(), 2)];
    run.feed([records[0].clone()]).unwrap();
    run.fail_next().unwrap();
    run.advance(SECOND).unwrap();
    let end = run.now().millis();
    run.feed([records[1].clone()]).unwrap();
    run.advance(SECOND).unwrap();
    run.finish().unwrap();

    assert_eq!(Vec::from_iter(seen.try_iter()), [1, 2]);
    assert_eq!(folder.read(&format!("text-{end}/part-00000")), "1\n");
    assert_eq!(folder.read(&format!("hadoop-{end}/part-00000")), "a\t1\n");
    assert_eq!(folder.read(&format!("hadoop-{end}/_SUCCESS")), "");
    let job = Job::new("read");
    let read = job.source(Objects::<(String, u32)>::file(folder.path("objects"))).collect();
    job.run().unwrap();
    assert_eq!(crate::support::sorted(&read), records);
}

#[test]
fn a_count_of_windows_has_no_zeros_between_their_slides() {
    let least = |it: MicroBatches<i64>| {
        it.window(SECOND * 2, SECOND * 2).count().reduce_by_window(u64::min, SECOND * 4, SECOND * 4)
    };
    assert_eq!(emitted(&[&[1], &[1, 1], &[1], &[1]], least), [[2]]);
}
