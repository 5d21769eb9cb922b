//! Cases recorded from Spark's DStream API.

use greenwave::Stream;
use greenwave::prelude::*;
use greenwave::testing::TestRun;
use serde_json::Value;

use crate::pairs::{Pair, copies, mapped, row, sorted};

type Case = crate::pairs::Case<Vec<Vec<Pair>>, Vec<Option<Vec<Value>>>>;

const INTERVAL: Duration = Duration::from_secs(1);

fn update(function: &str, values: Vec<i64>, state: Option<i64>) -> Option<i64> {
    let total = state.unwrap_or(0) + values.iter().sum::<i64>();
    match function {
        "total" => Some(total),
        "positive" => Some(total).filter(|&total| total > 0),
        "idle" => Some(if values.is_empty() { total + 1 } else { 0 }).filter(|&idle| idle < 3),
        other => panic!("unknown function {other}"),
    }
}

fn build(case: &Case, tagged: Stream<(usize, Pair)>) -> MicroBatches<String> {
    let input = |side| tagged.clone().filter(move |it| it.0 == side).map(|it| it.1).micro_batches(INTERVAL);
    let (keys, values) = (|| input(0).map(|pair| pair.0), || input(0).map(|pair| pair.1));
    let [length, slide] =
        ["length", "slide"].map(|name| INTERVAL * case.params[name].as_u64().unwrap_or(1) as u32);
    let (add, subtract) = (|a: i64, b: i64| a + b, |a: i64, b: i64| a - b);
    let keeps_zero = case.params["drop_zero"] != true;
    match (case.op.as_str(), case.params["inverse"] == true) {
        ("map", _) => input(0).map(mapped).map(row),
        ("flat_map", _) => input(0).flat_map(copies).map(row),
        ("filter", _) => input(0).filter(|(_, value)| value % 2 == 0).map(row),
        ("union", _) => input(0).union(input(1)).map(row),
        ("count", _) => input(0).count().map(|it| row([it])),
        ("reduce", _) => values().reduce(add).map(|it| row([it])),
        ("count_by_value", _) => keys().count_by_value().map(row),
        ("reduce_by_key", _) => input(0).reduce_by_key(add).map(row),
        ("join", _) => input(0).join(input(1)).map(|(key, (a, b))| row((key, a, b))),
        ("left_outer_join", _) => input(0).left_outer_join(input(1)).map(|(key, (a, b))| row((key, a, b))),
        ("right_outer_join", _) => input(0).right_outer_join(input(1)).map(|(key, (a, b))| row((key, a, b))),
        ("full_outer_join", _) => input(0).full_outer_join(input(1)).map(|(key, (a, b))| row((key, a, b))),
        ("cogroup", _) => input(0).cogroup(input(1)).map(|(key, (a, b))| row((key, sorted(a), sorted(b)))),
        ("update_state_by_key", _) => {
            let function = case.params["fn"].as_str().unwrap().to_owned();
            input(0).update_state_by_key(move |values, state| update(&function, values, state)).map(row)
        }
        ("window", _) => input(0).window(length, slide).map(row),
        ("count_by_window", _) => input(0).count_by_window(length, slide).map(|it| row([it])),
        ("count_by_value_and_window", _) => keys().count_by_value_and_window(length, slide).map(row),
        ("reduce_by_window", false) => values().reduce_by_window(add, length, slide).map(|it| row([it])),
        ("reduce_by_window", true) => {
            values().reduce_by_window_with_inverse(add, subtract, length, slide).map(|it| row([it]))
        }
        ("reduce_by_key_and_window", false) => input(0).reduce_by_key_and_window(add, length, slide).map(row),
        ("reduce_by_key_and_window", true) => input(0)
            .reduce_by_key_and_window_with_inverse(add, subtract, length, slide, move |_, &sum| {
                keeps_zero || sum != 0
            })
            .map(row),
        (other, _) => panic!("{}: unknown operation {other}", case.name),
    }
}

fn replay(parallelism: usize, has_faults: bool) {
    let cases: Vec<Case> = crate::case::load("dstream");
    assert!(!cases.is_empty(), "there are no cases");
    for (seed, case) in (0..).zip(&cases) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut run = TestRun::start(|_, input| build(case, input).into_batches()).unwrap();
        run.restore(parallelism).unwrap();
        let mut maybe_disturb = |run: &mut TestRun<_, _>| match random.usize(..6) {
            0 if has_faults => run.fail_next().unwrap(),
            1 if has_faults => run.restore(random.usize(1..=3)).unwrap(),
            _ => {}
        };
        for (index, expected) in case.expected.iter().enumerate() {
            maybe_disturb(&mut run);
            let sides = case.inputs.iter().enumerate();
            run.feed(sides.flat_map(|(side, it)| it[index].iter().map(move |pair| (side, pair.clone()))))
                .unwrap();
            maybe_disturb(&mut run);
            run.advance(INTERVAL).unwrap();
            let batches = Vec::from_iter(run.output().into_iter().map(|(end, rows)| (end, sorted(rows))));
            let expected =
                Vec::from_iter(expected.iter().map(|rows| (run.now(), sorted(rows.iter().map(row)))));
            assert_eq!(batches, expected, "{}, batch {index}", case.name);
        }
    }
}

#[test]
fn with_one_instance() {
    replay(1, false);
}

#[test]
fn with_three_instances() {
    replay(3, false);
}

#[test]
fn with_failures_and_restores() {
    replay(3, true);
}
