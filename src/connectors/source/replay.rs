//! Keeps count of what a source that cannot rewind must hold on to for a restart.

use std::collections::VecDeque;

use crate::runtime::source::Opening;

/// The most records kept for a replay. At half of this, a checkpoint is asked for.
const MOST_KEPT: usize = 1 << 18;

/// `P` is a place in the input.
pub struct Replay<P> {
    /// The place at each checkpoint that is not stored yet. `None` if nothing is ever replayed.
    cuts: Option<VecDeque<(u64, P)>>,
    has_asked: bool,
    ask_for_checkpoint: Box<dyn Fn()>,
}

impl<P> Replay<P> {
    pub fn new(opening: Opening<'_>) -> Self {
        let cuts = opening.settings.checkpoints.map(|_| VecDeque::new());
        Self { cuts, has_asked: false, ask_for_checkpoint: opening.ask_for_checkpoint }
    }

    pub fn is_needed(&self) -> bool {
        self.cuts.is_some()
    }

    /// Whether a source that keeps this many records must wait for a checkpoint.
    pub fn is_full(&mut self, kept: usize) -> bool {
        if kept >= MOST_KEPT / 2 && !std::mem::replace(&mut self.has_asked, true) {
            (self.ask_for_checkpoint)();
        }
        kept >= MOST_KEPT
    }

    pub fn cut(&mut self, checkpoint: u64, place: P) {
        if let Some(cuts) = &mut self.cuts {
            cuts.push_back((checkpoint, place));
        }
    }

    /// The place before which nothing is needed any more, now that this checkpoint is stored.
    pub fn commit(&mut self, checkpoint: u64) -> Option<P> {
        self.has_asked = false;
        let cuts = self.cuts.as_mut()?;
        let stored = cuts.partition_point(|cut| cut.0 <= checkpoint);
        cuts.drain(..stored).next_back().map(|(_, place)| place)
    }
}

/// A number that tells this process's positions from another's.
pub fn new_run() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}
