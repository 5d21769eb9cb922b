//! Data sets beyond the recorded cases: spilling, plans, ids and output.

use std::collections::BTreeSet;

use greenwave::prelude::*;

use crate::support::{Folder, assert_says};

const COUNT: u64 = 100_000;
const HINTS: [JoinHint; 6] = [
    JoinHint::OptimizerChooses,
    JoinHint::BroadcastHashFirst,
    JoinHint::BroadcastHashSecond,
    JoinHint::RepartitionHashFirst,
    JoinHint::RepartitionHashSecond,
    JoinHint::RepartitionSortMerge,
];

fn tight() -> BatchJob {
    BatchJob::new("tight").parallelism(3).memory_budget(128 << 10)
}

/// Each number below `COUNT` once, out of order.
fn shuffled(job: &BatchJob) -> DataSet<u64> {
    job.generate(COUNT, |index| index * 7919 % COUNT)
}

#[test]
fn a_sort_past_the_budget_is_in_order() {
    assert!(shuffled(&tight()).sort_by_key(|&n| n).collect().unwrap().into_iter().eq(0..COUNT));
}

#[test]
fn groups_past_the_budget_are_whole() {
    let groups = || shuffled(&tight()).group_by(|n| n / 2);
    let sums = groups().sum(|&n| n).sort_by_key(|it| it.0).collect().unwrap();
    assert!(sums.into_iter().eq((0..COUNT / 2).map(|key| (key, 4 * key + 1))));
    let firsts = groups().sort_group(|&n| n).first(1).sort_by_key(|&n| n).collect().unwrap();
    assert!(firsts.into_iter().eq((0..COUNT).step_by(2)));
}

#[test]
fn joins_past_the_budget_agree_under_each_hint() {
    let job = tight();
    for hint in HINTS {
        let rights = shuffled(&job).map(|n| n + COUNT / 2);
        let rows = shuffled(&job).group_by(|&n| n).join(rights.group_by(|&n| n)).hint(hint).full_outer();
        let mut rows = rows.collect().unwrap();
        rows.sort_by_key(|&(left, right)| left.or(right));
        let expected = (0..COUNT * 3 / 2).map(|n| ((n < COUNT).then_some(n), (n >= COUNT / 2).then_some(n)));
        assert!(rows.into_iter().eq(expected), "{hint:?}");
    }
}

#[test]
fn a_missing_spill_folder_is_named_only_when_it_is_needed() {
    let job = tight().spill_dir(Folder::new().path("gone"));
    assert_eq!(job.collection([2, 1]).sort_by_key(|&n| n).collect().unwrap(), [1, 2]);
    assert_says(shuffled(&job).sort_by_key(|&n| n).collect().unwrap_err(), &["gone"]);
}

#[test]
fn each_hint_has_its_own_plan() {
    let side = || shuffled(&tight()).group_by(|&n| n);
    let plans =
        BTreeSet::from(HINTS.map(|hint| side().join(side()).hint(hint).inner().outline().to_string()));
    assert_eq!(plans.len(), HINTS.len());
}

#[test]
fn ids_are_unique() {
    let ids = shuffled(&tight()).zip_with_unique_id().map(|(id, _)| id);
    assert_eq!(ids.distinct().count().unwrap(), COUNT);
}

#[test]
fn partitions_hold_whole_keys_or_ranges() {
    let numbers = shuffled(&tight());
    let by_hash =
        numbers.partition_by_hash(|n| n % 50).map_partition(|all| BTreeSet::from_iter(all.map(|n| n % 50)));
    assert_eq!(by_hash.count().unwrap(), 50);
    let ranges =
        numbers.partition_by_range(|&n| n).map_partition(|all| [BTreeSet::from_iter(all)]).collect().unwrap();
    assert_eq!(ranges.len(), 3);
    assert!(BTreeSet::from_iter(ranges).into_iter().flatten().eq(0..COUNT));
}

#[test]
fn a_data_set_describes_itself_and_runs_twice() {
    let numbers = tight().generate(4, |n| n as u8).rebalance();
    assert_eq!((numbers.type_name(), numbers.parallelism()), ("u8", 3));
    assert_eq!([numbers.count().unwrap(), numbers.first(3).count().unwrap()], [4, 3]);
    assert_eq!(numbers.filter(|_| false).count().unwrap(), 0);
}

#[test]
fn csv_takes_delimiters_and_overwrites_only_when_told() {
    let folder = Folder::new();
    let rows = tight().collection([(2, 3), (0, 1)]).sort_by_key(|&row| row);
    let style = || CsvStyle::default().separator(b'|').row_delimiter(b';');
    let path = folder.write("out.csv", "old");
    assert_says(rows.write_csv_with(&path, style()).unwrap_err(), &["out.csv"]);
    rows.write_csv_with(Destination::file(path).overwrite(), style()).unwrap();
    assert_eq!(folder.read("out.csv"), "0|1;2|3;");
}
