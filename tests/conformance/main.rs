//! Replays cases recorded from Apache Flink and Apache Spark through the public API.
//!
//! They come from the folder that `CONFORMANCE_DIR` names, or from `tests/data/conformance`.

mod case;
#[cfg(feature = "cluster")]
mod cluster;
mod dataset;
mod dstream;
mod faults;
mod pairs;
mod stages;

use std::panic::{AssertUnwindSafe, catch_unwind};

use greenwave::prelude::*;
use greenwave::{Ending, ErrorKind};

use crate::case::{Case, Output};
use crate::faults::{Fault, Script};

/// Runs every case, and names each one that differs.
fn replay(run: impl Fn(&Case, &mut fastrand::Rng) -> Result<Output, greenwave::Error>) {
    let cases: Vec<Case> = case::load("datastream");
    assert!(!cases.is_empty(), "there are no cases");
    let check = |(seed, case): (u64, &Case)| {
        let outcome = catch_unwind(AssertUnwindSafe(|| run(case, &mut fastrand::Rng::with_seed(seed))));
        let difference = match outcome {
            Ok(Err(error)) if case.rejected && error.kind() == ErrorKind::Invalid => None,
            Ok(Err(error)) => Some(error.to_string()),
            Ok(Ok(_)) if case.rejected => Some("Flink refuses it".into()),
            Ok(Ok(output)) => case.difference(output),
            Err(_) => Some("the test panicked".into()),
        };
        difference.map(|difference| format!("{}: {difference}", case.name))
    };
    let failures: Vec<String> = (0..).zip(&cases).filter_map(check).collect();
    assert!(
        failures.is_empty(),
        "{} of {} cases differ:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
    println!("{} cases agree with Flink", cases.len());
}

fn straight(parallelism: usize, batch_size: Option<usize>) {
    replay(|case, _| {
        let job = Job::new("conformance").parallelism(parallelism);
        let job = batch_size.into_iter().fold(job, Job::batch_size);
        let sinks = stages::build(case, job.collection(case.events.clone()))?;
        let report = job.run()?;
        let output = sinks.take();
        assert!(case.is_join() || report.counts.late == output.late.len() as u64, "{report}");
        Ok(output)
    });
}

#[test]
fn one_instance_with_default_batches() {
    straight(1, None);
}

#[test]
fn three_instances_with_default_batches() {
    straight(3, None);
}

#[test]
fn one_instance_with_batches_of_one() {
    straight(1, Some(1));
}

#[test]
fn three_instances_with_batches_of_one() {
    straight(3, Some(1));
}

#[test]
fn three_instances_with_batches_of_seven() {
    straight(3, Some(7));
}

#[test]
fn three_instances_with_the_input_in_one_batch() {
    straight(3, Some(4096));
}

#[test]
fn with_checkpoints_failures_and_restores() {
    replay(|case, random| {
        let mut places: Vec<usize> = (0..4).map(|_| random.usize(..=case.events.len())).collect();
        places.sort_unstable();
        let faults = places.into_iter().zip([Fault::Checkpoint, Fault::Fail, Fault::Checkpoint, Fault::Fail]);
        let (script, handle) = Script::new(case.events.clone(), faults.collect());
        let job = Job::new("conformance")
            .parallelism([1, 3][random.usize(..2)])
            .batch_size([1, 7, 4096][random.usize(..3)])
            .restart(Restart::fixed_delay(2, Duration::ZERO));
        let sinks = stages::build(case, job.rewindable_source(script))?;
        let running = job.start()?;
        handle.get_or_init(|| running.handle());
        assert_eq!(running.wait()?.restarts, 2);
        Ok(sinks.take())
    });
}

#[test]
fn with_a_stop_and_a_change_of_parallelism() {
    replay(|case, random| {
        let folder = tempfile::tempdir().unwrap();
        let mut output = Output::default();
        let stop = (random.usize(..=case.events.len()), Fault::Stop);
        for (faults, ending) in [(vec![stop], Ending::Stopped), (vec![], Ending::Finished)] {
            let (script, handle) = Script::new(case.events.clone(), faults);
            let job = Job::new("conformance").parallelism(random.usize(1..=4)).state_dir(folder.path());
            let sinks = stages::build(case, job.rewindable_source(script))?;
            let running = job.start()?;
            handle.get_or_init(|| running.handle());
            assert_eq!(running.wait()?.ending, ending);
            let Output { rows, late } = sinks.take();
            output.rows.extend(rows);
            output.late.extend(late);
        }
        Ok(output)
    });
}
