#![doc = include_str!("../../docs/testing.md")]

mod recovery;
mod run;

pub use recovery::{Difference, Stimulus, check_recovery};
pub use run::TestRun;
