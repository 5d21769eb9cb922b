//! Files and folders as input.

use greenwave::ErrorKind;
use greenwave::prelude::*;

use crate::support::*;

#[test]
fn text_and_json_lines_ignore_a_byte_order_mark_and_carriage_returns() {
    let (folder, job) = (Folder::new(), Job::new("test"));
    let path = folder.write("in", "\u{feff}[1, \"a\"]\r\n\r\n[2, \"b\"]");
    let lines = job.source(Text::file(&path)).collect();
    let values = job.source(JsonLines::<(u8, String)>::file(&path)).collect();
    let pieces = job.source(Text::new(Input::text("a--b----c")).delimiter("--")).collect();
    job.run().unwrap();
    assert_eq!(lines.take(), ["[1, \"a\"]", "", "[2, \"b\"]"]);
    assert_eq!(values.take(), [(1, "a".into()), (2, "b".into())]);
    assert_eq!(pieces.take(), ["a", "b", "", "c"]);
}

#[test]
fn an_undecodable_row_fails_the_job_or_joins_the_bad_records() {
    let folder = Folder::new();
    let path = folder.write("in.jsonl", "1\n".repeat(100_000) + "  two\n3\n");
    let job = restarting();
    job.source(JsonLines::<u8>::file(&path)).collect();
    let error = job.run().unwrap_err();
    assert!(error.history().is_empty(), "a retry cannot cure a bad row");
    assert_says(error, &["in.jsonl line 100001, column 4: expected ident"]);

    let job = Job::new("test");
    let numbers = job.source(JsonLines::<u32>::file(&path));
    let (bad, sum) = (numbers.bad_records().collect(), numbers.sum(|&n| n).collect());
    assert_eq!(job.run().unwrap().counts.bad, 1);
    assert_eq!(
        Vec::from_iter(bad.take().into_iter().map(|bad| (bad.line, bad.bytes))),
        [(100_001, b"  two".to_vec())]
    );
    assert_eq!(sum.take(), [100_003]);
}

#[test]
fn a_line_past_the_limit_is_a_bad_record_and_the_next_one_counts() {
    let folder = Folder::new();
    let contents = format!("a\n{}\nb\n{}\nc", "x".repeat(3 << 20), "y".repeat((1 << 20) + 1));
    for input in [Input::file(folder.write("in", &contents)), Input::text(&contents)] {
        let job = Job::new("test");
        let lines = job.source(Text::new(input));
        let (bad, good) =
            (lines.bad_records().map(|bad| (bad.line, bad.bytes.len())).collect(), lines.collect());
        job.run().unwrap();
        assert_eq!(
            (good.take(), bad.take()),
            (vec!["a".into(), "b".into(), "c".to_owned()], vec![(2, 200), (4, 200)])
        );
    }
}

#[cfg(unix)]
#[test]
fn a_line_that_never_ends_is_refused() {
    let job = Job::new("test");
    job.source(Text::file("/dev/zero")).collect();
    assert_says(job.run().unwrap_err(), &["/dev/zero line 1: it is longer than the limit of 1048576 bytes"]);
}

#[test]
fn a_folder_with_a_file_per_sensor_for_the_same_day_counts_every_row() {
    let folder = Folder::new();
    for sensor in 0..70 {
        let rows: String =
            (0..if sensor < 3 { 40_000 } else { 100 }).map(|time| format!("s{sensor},{time},1\n")).collect();
        folder.write(&format!("day/{}/{sensor}.csv", sensor % 2), rows);
    }
    folder.write("day/.hidden", "not a row");
    for parallelism in [1, 3] {
        let job = Job::new("test").parallelism(parallelism);
        let counts =
            by_key(job.source(Csv::file(folder.path("day"))), 0).window(Tumbling::of(ms(100))).count();
        let total = counts.sum(|count| count.value).collect();
        assert_eq!(job.run().unwrap().counts.late, 0);
        assert_eq!(total.take(), [3 * 40_000 + 67 * 100]);
    }
}

#[test]
fn missing_empty_and_repeated_inputs_are_named() {
    let folder = Folder::new();
    let file = folder.write("in", "a\n");
    std::fs::create_dir(folder.path("empty")).unwrap();
    for (input, kind, words) in [
        (Input::file(folder.path("absent")), ErrorKind::Io, "absent"),
        (Input::file(folder.path("empty")), ErrorKind::Invalid, "holds no files"),
        (Input::files([&file, &file]), ErrorKind::Invalid, "count twice"),
    ] {
        let job = Job::new("test");
        job.source(Text::new(input)).collect();
        let error = job.run().unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_says(error, &[words]);
    }
}

#[test]
fn a_restart_resumes_each_file_at_its_position() {
    let folder = Folder::new();
    for file in 0..3 {
        let rows: String = (0..30_000).map(|row| format!("{},\"a\nb\"\n", file * 30_000 + row)).collect();
        folder.write(&format!("in/{file}.csv"), format!("\u{feff}number,note\n{rows}"));
    }

    #[derive(Clone, Deserialize)]
    struct Row {
        number: u32,
    }

    let job = restarting().parallelism(2).checkpoint_interval(ms(1));
    let numbers = job.source(Csv::<Row>::file(folder.path("in"))).map(|row| row.number);
    let numbers = [20_000, 45_000, 89_000]
        .into_iter()
        .fold(numbers, |it, fault| fail_once(it, move |&n| n == fault))
        .collect();
    let report = job.run().unwrap();
    assert!(report.restarts >= 2 && report.counts.records_in == 90_000, "{report}");
    assert!(sorted(&numbers) == Vec::from_iter(0..90_000));
}
