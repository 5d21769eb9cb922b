//! The other examples give what they promise.

use std::io::Write;
use std::net::TcpListener;

use crate::support::*;

fn printed(line: &str) -> String {
    run(".".as_ref(), line, "").ok().out
}

#[test]
fn arrival_on_green_reproduces_the_published_table() {
    let table = |text: &str| -> Vec<(String, f32)> {
        let rows = text.lines().skip(1).map(|line| line.rsplit_once(',').unwrap());
        rows.map(|(labels, share)| (labels.replace('T', " ").replace('Z', ""), share.parse().unwrap()))
            .collect()
    };
    let (found, expected) = (
        table(&printed("arrival_on_green")),
        table(include_str!("../data/traffic/arrival_on_green_15min.csv")),
    );
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!(
            found.0 == expected.0 && (found.1 - expected.1).abs() < 1e-6,
            "{found:?} against {expected:?}"
        );
    }
}

#[test]
fn the_workloads_give_the_checksums_of_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    let rows = "timestamp,sensor,cars\n1700000001070,sensor-1,3\n1700000000793,sensor-1,9\n1700000001962,sensor-1,3\n1700000001861,sensor-0,7\n";
    std::fs::write(folder.path().join("in.csv"), rows).unwrap();
    for (workload, results, checksum) in [
        ("traffic-tumbling --events 4", 2, 2652647203717101365u64),
        ("traffic-sliding --events 4", 24, 16459573472931142948),
        ("sessions --events 4", 2, 4616296555881778392),
        ("count-window --events 4", 3, 6902608673433798297),
        ("interval-join --events 40", 4, 7615415928360541004),
        ("keyed-state --events 4", 4, 11240860204191336801),
        ("traffic-csv --input in.csv", 2, 16348722348617906667),
    ] {
        let out = run(folder.path(), &format!("workloads {workload} --seed 1 --keys 2 --parallelism 2"), "")
            .ok()
            .out;
        assert!(
            out.starts_with(&format!("{{\"results\": {results}, \"checksum\": \"{checksum}\"")),
            "{workload}: {out}"
        );
    }
}

#[test]
fn socket_word_count_puts_each_word_in_five_windows() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let child = command(".".as_ref(), &format!("socket_word_count {}", server.local_addr().unwrap()))
        .spawn()
        .unwrap();
    server.accept().unwrap().0.write_all(b"To be or not to be\n").unwrap();
    drop(server);
    let out = Ran::from(child.wait_with_output().unwrap()).ok().out;
    assert_eq!(
        (out.matches("to: 2").count(), out.matches("not: 1").count(), out.lines().count()),
        (5, 5, 20)
    );
}

#[test]
fn the_small_examples_tell_their_stories() {
    let visits: u32 = printed("click_stream")
        .lines()
        .map(|line| line.rsplit(' ').nth(1).unwrap().parse::<u32>().unwrap())
        .sum();
    assert_eq!(visits, 115);
    assert!(printed("shopping_sessions").contains("ana  spent  89  home > boots > cart > checkout"));
    assert_eq!(printed("order_payments").matches("was not paid").count(), 2);
    let timeline = printed("supervision");
    assert_eq!((timeline.matches("restarting in").count(), timeline.matches("gave up").count()), (8, 1));
    assert!(printed("backpressure").contains("slower"));
}

#[test]
fn the_batch_report_accounts_for_every_passage() {
    let report = printed("batch_report");
    let cars = report.lines().skip(1).map(|line| line.rsplit_once(',').unwrap().1.parse::<usize>().unwrap());
    assert_eq!(cars.sum::<usize>(), include_str!("../../examples/data/passages.csv").lines().count() - 1);
    assert!(report.starts_with("phase,function,cars\n") && report.contains("\n2,Advance,"), "{report}");
}

#[test]
fn the_stateful_word_count_keeps_totals() {
    let out = run(".".as_ref(), "stateful_word_count", "a b\nA\n").ok().out;
    assert!(out.ends_with("[(\"a\", 2), (\"b\", 1)]\n"), "{out}");
}
