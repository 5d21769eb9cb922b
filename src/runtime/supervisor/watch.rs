//! Samples the job's figures, and logs a stall that lasts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::runtime::view::board::Board;
use crate::runtime::view::explain::{Diagnosis, explain};

pub const PERIOD: Duration = Duration::from_secs(1);

/// For each stall that is going on: when it was first seen, or `None` once it has been logged.
#[derive(Default)]
pub struct Watch(HashMap<(Diagnosis, Option<usize>), Option<Instant>>);

impl Watch {
    /// Returns the lines to log.
    pub fn look(&mut self, board: &mut Board, patience: Duration) -> Vec<String> {
        board.sample();
        let (mut earlier, mut lines) = (std::mem::take(&mut self.0), Vec::new());
        for finding in explain(board).findings.into_iter().filter(|finding| finding.diagnosis.is_stall()) {
            let key = (finding.diagnosis, finding.step);
            let mut since = earlier.remove(&key).unwrap_or(Some(Instant::now()));
            lines.extend(
                since
                    .take_if(|since| since.elapsed() >= patience)
                    .map(|_| format!("job {:?}: {finding}", board.name)),
            );
            self.0.insert(key, since);
        }
        lines
    }
}
