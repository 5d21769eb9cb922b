//! Checks that failures and restores change nothing in a job's output.

use std::fmt;
use std::time::Duration;

use super::TestRun;
use crate::error::Result;
use crate::{Data, Job, Stream};

/// One step of the input to [`check_recovery`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stimulus<In> {
    /// A record.
    Feed(In),
    /// Time on the clock.
    Advance(Duration),
}

/// The smallest case found in which a job does not recover. It prints as a report.
#[derive(Clone)]
#[non_exhaustive]
pub struct Difference<In, Out> {
    /// No step can be left out of it.
    pub input: Vec<Stimulus<In>>,
    /// What was done to the job, and where.
    pub disturbance: String,
    /// What the unbroken run gave.
    pub expected: Result<Vec<Out>>,
    /// What the disturbed run gave.
    pub found: Result<Vec<Out>>,
}

impl<In: fmt::Debug, Out: fmt::Debug> fmt::Display for Difference<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input, disturbance, expected, found } = self;
        write!(f, "with {disturbance} of {input:?}\n  the job gives {found:?}\n  and unbroken {expected:?}")
    }
}

impl<In: fmt::Debug, Out: fmt::Debug> fmt::Debug for Difference<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<In: fmt::Debug, Out: fmt::Debug> std::error::Error for Difference<In, Out> {}

#[derive(Clone, Copy)]
enum Disturbance {
    None,
    FailureDuring(usize),
    RestoreBefore(usize, usize),
}

impl fmt::Display for Disturbance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("nothing done to the job"),
            Self::FailureDuring(step) => write!(f, "a failure after {step} step(s), during the next,"),
            Self::RestoreBefore(step, parallelism) => {
                write!(f, "a restore at parallelism {parallelism} after {step} step(s)")
            }
        }
    }
}

/// Runs a job once unbroken, and again with a failure and with a restore at another parallelism at each
/// point of its input. All must give the same results, in any order.
///
/// It finds state that is kept outside the job, or that serde does not store. If a run differs or
/// fails, the input is cut down to the smallest that still shows it.
pub fn check_recovery<In: Data, Out: PartialEq + Send + 'static>(
    input: impl IntoIterator<Item = Stimulus<In>>,
    build: impl Fn(&Job, Stream<In>) -> Stream<Out>,
) -> Result<(), Box<Difference<In, Out>>> {
    let Some(mut smallest) = first_difference(Vec::from_iter(input), &build) else { return Ok(()) };
    let mut left_out = smallest.input.len();
    while let Some(step) = left_out.checked_sub(1) {
        let mut shorter = smallest.input.clone();
        shorter.remove(step);
        left_out = step;
        if let Some(difference) = first_difference(shorter, &build) {
            (left_out, smallest) = (difference.input.len(), difference);
        }
    }
    Err(Box::new(smallest))
}

fn first_difference<In: Data, Out: PartialEq + Send + 'static>(
    input: Vec<Stimulus<In>>,
    build: &impl Fn(&Job, Stream<In>) -> Stream<Out>,
) -> Option<Difference<In, Out>> {
    let expected = run(&input, Disturbance::None, build);
    let at_each_point = (0..=input.len()).flat_map(|step| {
        [Disturbance::FailureDuring(step), Disturbance::RestoreBefore(step, [3, 1][step % 2])]
    });
    let mut runs =
        [Disturbance::None].into_iter().chain(at_each_point).map(|it| (it, run(&input, it, build)));
    let (disturbance, found) =
        runs.find(|(_, found)| !matches!((&expected, found), (Ok(a), Ok(b)) if are_permutations(a, b)))?;
    Some(Difference { disturbance: disturbance.to_string(), input, expected, found })
}

fn run<In: Data, Out: Send + 'static>(
    input: &[Stimulus<In>],
    disturbance: Disturbance,
    build: &impl Fn(&Job, Stream<In>) -> Stream<Out>,
) -> Result<Vec<Out>> {
    let mut run = TestRun::start(build)?;
    for step in 0..=input.len() {
        match disturbance {
            Disturbance::FailureDuring(at) if at == step => run.fail_next()?,
            Disturbance::RestoreBefore(at, parallelism) if at == step => run.restore(parallelism)?,
            _ => {}
        }
        match input.get(step) {
            Some(Stimulus::Feed(record)) => run.feed([record.clone()])?,
            Some(&Stimulus::Advance(length)) => run.advance(length)?,
            None => {}
        }
    }
    run.finish()
}

fn are_permutations<T: PartialEq>(a: &[T], b: &[T]) -> bool {
    let count = |list: &[T], wanted: &T| list.iter().filter(|item| *item == wanted).count();
    a.len() == b.len() && a.iter().all(|item| count(a, item) == count(b, item))
}
