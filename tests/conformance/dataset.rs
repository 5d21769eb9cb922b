//! Cases recorded from Flink's DataSet API.

use greenwave::prelude::*;
use serde_json::Value;

use crate::pairs::{Pair, copies, mapped, row, sorted};

type Case = crate::pairs::Case<Vec<Pair>, Vec<Value>>;

fn values(pairs: impl IntoIterator<Item = Pair>) -> Vec<i64> {
    sorted(pairs.into_iter().map(|pair| pair.1))
}

fn joined(left: Option<Pair>, right: Option<Pair>) -> String {
    let key = left.as_ref().or(right.as_ref()).map(|pair| pair.0.clone());
    row((key, left.map(|pair| pair.1), right.map(|pair| pair.1)))
}

fn build(case: &Case, job: &BatchJob, hint: JoinHint) -> DataSet<String> {
    let input = |index: usize| job.collection(case.inputs[index].clone());
    let by_key = |index| input(index).group_by_ref(|pair| &pair.0);
    let join = || by_key(0).join(by_key(1)).hint(hint);
    let (value, value_then_key) = (|pair: &Pair| pair.1, |pair: &Pair| (pair.1, pair.0.clone()));
    let add = |a: Pair, b: Pair| (a.0, a.1 + b.1);
    let (all, groups) = (input(0), by_key(0));
    match (case.op.as_str(), case.params["grouped"] == true) {
        ("map", _) => all.map(mapped).map(row),
        ("flat_map", _) => all.flat_map(copies).map(row),
        ("filter", _) => all.filter(|(_, value)| value % 2 == 0).map(row),
        ("map_partition", _) => {
            all.map_partition(|all| all.filter(|it| it.1 > 0).map(|it| row((it.0, -it.1))))
        }
        ("distinct", _) => all.distinct().map(row),
        ("distinct_by_key", _) => all.distinct_by(|pair| pair.0.clone()).map(|pair| row([pair.0])),
        ("sort_group_first", _) => {
            let sign = if case.params["descending"] == true { -1 } else { 1 };
            let count = case.params["n"].as_u64().unwrap() as usize;
            groups.sort_group(move |pair| sign * i128::from(pair.1)).first(count).map(row)
        }
        ("zip_with_index", _) => all.zip_with_index().flat_map(|(index, pair)| [row([index]), row(pair)]),
        ("union", _) => all.union(&input(1)).map(row),
        ("cross", _) => match hint {
            JoinHint::BroadcastHashFirst => all.cross_with_huge(&input(1)),
            JoinHint::BroadcastHashSecond => all.cross_with_tiny(&input(1)),
            _ => all.cross(&input(1)),
        }
        .map(|(left, right)| row((left.0, left.1, right.0, right.1))),
        ("join", _) => join().inner().map(|(left, right)| joined(Some(left), Some(right))),
        ("left_outer_join", _) => join().left_outer().map(|(left, right)| joined(Some(left), right)),
        ("right_outer_join", _) => join().right_outer().map(|(left, right)| joined(left, Some(right))),
        ("full_outer_join", _) => join().full_outer().map(|(left, right)| joined(left, right)),
        ("co_group", _) => {
            groups.cogroup(by_key(1), |key, left, right| [row((key, values(left), values(right)))])
        }
        ("reduce", false) => all.reduce(add).map(|pair| row([pair.1])),
        ("reduce", true) => groups.reduce(add).map(row),
        ("reduce_group", false) => all.reduce_group(|all| [row([values(all)])]),
        ("reduce_group", true) => groups.reduce_group(|key, group| [row((key, values(group)))]),
        ("sum", false) => all.sum(value).map(|it| row([it])),
        ("sum", true) => groups.sum(value).map(row),
        ("min", false) => all.min(value).map(|it| row([it])),
        ("min", true) => groups.min(value).map(row),
        ("max", false) => all.max(value).map(|it| row([it])),
        ("max", true) => groups.max(value).map(row),
        ("min_by", false) => all.min_by(value_then_key).map(row),
        ("min_by", true) => groups.min_by(value_then_key).map(row),
        ("max_by", false) => all.max_by(value_then_key).map(row),
        ("max_by", true) => groups.max_by(value_then_key).map(row),
        (other, _) => panic!("{}: unknown operation {other}", case.name),
    }
}

#[test]
fn with_one_and_three_instances_and_every_hint() {
    use JoinHint::*;
    let hints = [
        OptimizerChooses,
        BroadcastHashFirst,
        BroadcastHashSecond,
        RepartitionHashFirst,
        RepartitionHashSecond,
        RepartitionSortMerge,
    ];
    let cases: Vec<Case> = crate::case::load("dataset");
    assert!(!cases.is_empty(), "there are no cases");
    for case in &cases {
        let has_hints = case.op.ends_with("join") || case.op == "cross";
        for &hint in if has_hints { &hints[..] } else { &hints[..1] } {
            for parallelism in [1, 3] {
                let rows =
                    build(case, &BatchJob::new("conformance").parallelism(parallelism), hint).collect();
                let expected = sorted(case.expected.iter().map(row));
                assert_eq!(sorted(rows.unwrap()), expected, "{} at {parallelism} with {hint:?}", case.name);
            }
        }
    }
}
