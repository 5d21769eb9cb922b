//! What sinks write, and that they write it once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use greenwave::prelude::*;

use crate::support::*;

#[derive(Clone, Serialize)]
struct Note {
    text: &'static str,
    number: i32,
}

#[test]
fn each_format_is_written_as_its_readers_expect() {
    let (folder, job) = (Folder::new(), Job::new("test"));
    let notes = job.collection(["a,\"b\"", "=1+1", "-x,\n@y", "-2"].map(|text| Note { text, number: -1 }));
    notes.clone().write_csv(folder.path("safe.csv"));
    notes.clone().write_csv_with(
        folder.path("raw.csv"),
        CsvStyle::default().header([""; 0]).separator(b';').verbatim(),
    );
    notes
        .clone()
        .filter(|_| false)
        .write_csv_with(folder.path("none.csv"), CsvStyle::default().header(["a", "b"]));
    notes.clone().filter(|note| note.text == "-2").write_json_lines(folder.path("out.jsonl"));
    notes.map(|note| note.text.len()).write_text(folder.path("out.txt"));
    job.run().unwrap();
    assert_eq!(
        folder.read("safe.csv"),
        "text,number\n\"a,\"\"b\"\"\",-1\n'=1+1,-1\n\"'-x,\n@y\",-1\n-2,-1\n"
    );
    assert_eq!(folder.read("raw.csv"), "\"a,\"\"b\"\"\";-1\n=1+1;-1\n\"-x,\n@y\";-1\n-2;-1\n");
    assert_eq!(folder.read("none.csv"), "a,b\n");
    assert_eq!(folder.read("out.jsonl"), "{\"text\":\"-2\",\"number\":-1}\n");
    assert_eq!(folder.read("out.txt"), "5\n4\n6\n2\n");
}

#[test]
fn a_file_is_overwritten_only_when_asked_and_only_once_there_is_output() {
    for new_job in [|| Job::new("test"), restarting] {
        let folder = Folder::new();
        let path = folder.write("out", "precious and long\n");
        let run = |destination: Destination, input: &str| {
            let job = new_job();
            job.source(JsonLines::<u8>::new(Input::text(input))).sum(|&n| n).write_text(destination);
            job.run()
        };
        assert_says(run(Destination::file(&path), "1").unwrap_err(), &["already exists"]);
        assert_says(run(Destination::file(&path).overwrite(), "bad").unwrap_err(), &["line 1"]);
        assert_eq!(folder.read("out"), "precious and long\n");
        run(Destination::file(&path).overwrite(), "1").unwrap();
        assert_eq!(folder.read("out"), "1\n");
    }
}

#[test]
fn a_job_may_not_write_over_its_own_input() {
    let folder = Folder::new();
    let input = folder.write("in/a", "a\n");
    for (source, output) in [(input.clone(), input), (folder.path("in"), folder.path("in/new"))] {
        let job = Job::new("test");
        job.source(Text::file(source)).write_text(Destination::file(output).overwrite());
        assert_says(job.run().unwrap_err(), &["also used by source"]);
    }
    assert_eq!(folder.read("in/a"), "a\n");
}

#[test]
fn every_sink_emits_each_result_once_across_restarts() {
    let (folder, job) = (Folder::new(), restarting().checkpoint_interval(ms(2)));
    let numbers = fail_once(fail_once(job.collection(0..40_000), |&n| n == 9000), |&n| n == 31_000);
    let (called, ledger) = (Log::default(), Arc::<Mutex<Ledger>>::default());
    let log = Arc::clone(&called);
    numbers.clone().for_each(move |n| log.lock().unwrap().push(n));
    numbers.clone().transactional_sink(Bank(Arc::clone(&ledger), 0));
    numbers.clone().write_text(folder.path("held"));
    numbers.clone().write_text(folder.path("at once")).at_least_once();
    let collected = numbers.collect();
    assert_eq!(job.run().unwrap().restarts, 2);

    let expected = Vec::from_iter(0..40_000);
    assert!(
        collected.take() == expected
            && *called.lock().unwrap() == expected
            && ledger.lock().unwrap().visible == expected
    );
    let lines: String = expected.iter().map(|n| format!("{n}\n")).collect();
    assert!(folder.read("held") == lines && folder.read("at once") == lines);
}

#[derive(Default)]
struct Ledger {
    current: Vec<u32>,
    prepared: BTreeMap<u64, Vec<u32>>,
    transactions: u64,
    visible: Vec<u32>,
}

/// With the number of commits that fail before one succeeds.
struct Bank(Arc<Mutex<Ledger>>, u32);

impl TransactionalSink<u32> for Bank {
    type Transaction = u64;

    fn write(&mut self, record: u32) -> Result<(), BoxError> {
        self.0.lock().unwrap().current.push(record);
        Ok(())
    }

    fn prepare(&mut self) -> Result<u64, BoxError> {
        let ledger = &mut *self.0.lock().unwrap();
        ledger.transactions += 1;
        ledger.prepared.insert(ledger.transactions, std::mem::take(&mut ledger.current));
        Ok(ledger.transactions)
    }

    fn commit(&mut self, transaction: u64) -> Result<(), BoxError> {
        if let Some(left) = self.1.checked_sub(1) {
            self.1 = left;
            return Err("the bank is closed".into());
        }
        let ledger = &mut *self.0.lock().unwrap();
        ledger.visible.extend(ledger.prepared.remove(&transaction).unwrap_or_default());
        Ok(())
    }

    fn abort(&mut self) -> Result<(), BoxError> {
        let ledger = &mut *self.0.lock().unwrap();
        (ledger.current, ledger.prepared) = Default::default();
        Ok(())
    }
}

#[test]
fn a_commit_that_a_failure_cut_off_is_made_by_the_next_process() {
    let (folder, ledger) = (Folder::new(), Arc::<Mutex<Ledger>>::default());
    let run = |failures| {
        let job = folder.job().restart(Restart::Never);
        job.collection(0..10).transactional_sink(Bank(Arc::clone(&ledger), failures));
        job.run()
    };
    assert_says(run(1).unwrap_err(), &["the bank is closed"]);
    assert_eq!(ledger.lock().unwrap().visible, [0; 0]);
    run(0).unwrap();
    assert_eq!(ledger.lock().unwrap().visible, Vec::from_iter(0..10));
}

#[test]
fn a_function_that_panics_half_way_through_a_commit_sees_no_record_twice() {
    let (job, seen, mut has_panicked) = (restarting(), Log::default(), false);
    let log = Arc::clone(&seen);
    job.collection(0..100).for_each(move |n| {
        assert!(n != 50 || std::mem::replace(&mut has_panicked, true));
        log.lock().unwrap().push(n);
    });
    assert_eq!(job.run().unwrap().restarts, 1);
    assert_eq!(*seen.lock().unwrap(), Vec::from_iter(0..100));
}

#[test]
fn held_output_past_the_memory_budget_spills_and_comes_back_whole() {
    let (folder, job, total) = (Folder::new(), restarting().batch_size(64), Log::default());
    let lines = job.collection([()]).flat_map(|()| (0..12_000).map(|n| format!("{n:01000}")));
    let log = Arc::clone(&total);
    lines.clone().for_each(move |line| log.lock().unwrap().push(line.parse::<u32>().unwrap()));
    lines.write_text(folder.path("out"));
    job.run().unwrap();
    assert!(*total.lock().unwrap() == Vec::from_iter(0..12_000));
    assert!(folder.read("out").lines().map(|line| line.parse::<u32>().unwrap()).eq(0..12_000));
}

#[test]
fn an_output_file_that_has_changed_is_refused() {
    let folder = Folder::new();
    let run = || {
        let job = folder.job();
        job.collection(0..3).write_text(folder.path("out"));
        job.run()
    };
    run().unwrap();
    for changed in ["0\n7\n2\n", "0\n1\n", "0\n1\n2\na note\n"] {
        folder.write("out", changed);
        assert_says(run().unwrap_err(), &["is not the output of 6 bytes"]);
        assert_eq!(folder.read("out"), changed);
    }
}
