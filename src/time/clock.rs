use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use super::{Millis, Timestamp};

/// Where a job reads processing time.
#[derive(Clone, Debug, Default)]
pub enum Clock {
    #[default]
    System,
    /// Moves only when a test moves it.
    Manual(Arc<AtomicI64>),
}

impl Clock {
    pub fn now(&self) -> Millis {
        match self {
            Self::System => Timestamp::now().millis(),
            Self::Manual(now) => now.load(Ordering::SeqCst),
        }
    }
}
