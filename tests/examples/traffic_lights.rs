//! The traffic-light tool, as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::*;

const HEADER: &str = "window_start,window_end,sensor,cars\n";
const ROWS: &str = "timestamp,sensor,cars\n1000,9,3\n12000,9,1\n4000,9,2\n2000,=A1,7\n";

/// The output with its header and the date left out.
fn times(ran: Ran) -> Vec<String> {
    let out = ran.ok().out;
    out.strip_prefix(HEADER)
        .unwrap()
        .lines()
        .map(|line| line.replace("1970-01-01T00:00:", "").replace('Z', ""))
        .collect()
}

#[test]
fn with_no_arguments_it_shows_the_sample_on_one_screen() {
    let ran = run(".".as_ref(), "traffic_lights", "").ok();
    assert!(
        ran.err.lines().count() <= 24 && ran.err.lines().all(|line| line.chars().count() <= 80),
        "{}",
        ran.err
    );
    let cars: u32 =
        ran.out.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse::<u32>().unwrap()).sum();
    assert_eq!(cars as usize, include_str!("../../examples/data/passages.csv").lines().count() - 1);
}

#[test]
fn each_kind_of_window_gives_its_counts() {
    let counts = |options: &str| {
        times(run(".".as_ref(), &format!("traffic_lights - --parallelism 1 {options}"), ROWS))
    };
    assert_eq!(counts(""), ["00,05,9,5", "00,05,'=A1,7", "10,15,9,1"]);
    assert_eq!(counts("--max-delay 1s"), ["00,05,9,3", "10,15,9,1"]);
    assert_eq!(
        counts("--window 10s --slide 5s")[2..],
        ["00,10,9,5", "00,10,'=A1,7", "05,15,9,1", "10,20,9,1"]
    );
    assert_eq!(counts("--session 3s"), ["02,05,'=A1,7", "01,07,9,5", "12,15,9,1"]);
    assert_eq!(counts("--count 2"), ["01,12,9,4"]);
    assert_eq!(counts("--count 2 --slide 1"), ["01,01,9,3", "01,12,9,4", "04,12,9,3", "02,02,'=A1,7"]);
}

#[test]
fn days_start_at_local_midnight() {
    let rows = "timestamp,sensor,cars\n2026-03-08 00:30,1,1\n2026-03-08 23:30,1,1\n";
    let ran = run(".".as_ref(), "traffic_lights - --window 1d --time-zone America/New_York", rows);
    assert_eq!(times(ran), ["2026-03-08T05:00:00,2026-03-09T04:00:00,1,2"]);
}

#[test]
fn bad_input_and_an_existing_output_stop_it_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let place = folder.path();
    fs::write(place.join("good.csv"), ROWS).unwrap();
    fs::write(place.join("bad.csv"), format!("{ROWS}5000,9,lots\n")).unwrap();
    fs::write(place.join("out.csv"), "precious").unwrap();
    run(place, "traffic_lights bad.csv", "").fails_with("bad.csv line 6, column 3 (cars): \"lots\"");
    run(place, "traffic_lights good.csv --output out.csv", "").fails_with("--overwrite");
    run(place, "traffic_lights good.csv --window 0s", "").fails_with("more than zero");
    run(place, "traffic_lights good.csv --config bad.yaml", "").fails_with("bad.yaml");
    assert_eq!(fs::read_to_string(place.join("out.csv")).unwrap(), "precious");
    run(place, "traffic_lights good.csv --output out.csv --overwrite", "").ok();
    assert_eq!(
        fs::read_to_string(place.join("out.csv")).unwrap(),
        run(place, "traffic_lights good.csv", "").out
    );
}

#[test]
fn a_socket_gives_live_results_and_goes_on_after_a_bad_row() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("traffic_lights --socket {} --window 100ms", server.local_addr().unwrap());
    let mut child = command(".".as_ref(), &line).spawn().unwrap();
    let mut results = BufReader::new(child.stdout.take().unwrap()).lines().skip(1).map(Result::unwrap);
    let mut connection = server.accept().unwrap().0;
    connection.write_all(b"9,3\n").unwrap();
    assert!(results.next().unwrap().ends_with(",9,3"));
    connection.write_all(b"oops\n\"9,3\n1000,7,2\n9000,7,1\n").unwrap();
    assert_eq!(results.next().unwrap(), "1970-01-01T00:00:01Z,1970-01-01T00:00:01.100Z,7,2");
    drop(connection);
    assert_eq!(results.count(), 1);
    let ran = Ran::from(child.wait_with_output().unwrap()).ok();
    assert!(ran.err.contains("line 2") && ran.err.contains("2 bad"), "{}", ran.err);
}

#[test]
fn standard_input_resumes_as_it_is_told() {
    let folder = tempfile::tempdir().unwrap();
    let line = "traffic_lights - --max-delay 0s --state-dir state";
    assert_eq!(run(folder.path(), line, "timestamp,sensor,cars\n1000,9,3\n").ok().out, HEADER);
    let more = "timestamp,sensor,cars\n1000,9,3\n2000,9,1\n7000,9,1\n";
    run(folder.path(), line, more).fails_with("--resume-stdin");
    assert!(run(folder.path(), &format!("{line} --resume-stdin same"), more).ok().out.ends_with(",9,4\n"));
}

#[test]
fn a_rerun_that_would_give_wrong_counts_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let rerun =
        |options: &str| run(folder.path(), &format!("traffic_lights - --state-dir state {options}"), ROWS);
    rerun("").ok();
    rerun("--time-zone Europe/Paris").fails_with("times in UTC");
    rerun("--resume-stdin new").fails_with("takes no new input");
    rerun("--window 5").fails_with("add a unit");
}
