//! Windows, as separate questions: which windows a record is in, when they fire, and what they keep.

pub mod assigner;
pub mod calendar;
pub mod combine;
pub mod contents;
pub mod counted;
pub mod grid;
pub mod panes;
pub mod ranking;
pub mod sessions;
pub mod slices;
pub mod trigger;
pub mod zero_rows;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::operators::keyed::KeyedLogic;
use crate::time::{Millis, Timestamp};

/// A logic that can show what a key's windows hold so far.
pub trait OpenWindows: KeyedLogic {
    fn open_windows(&self, key: &Self::Key, state: &mut Self::State) -> Result<Vec<Self::Out>>;
}

/// A span of time that includes its start and excludes its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// The first instant in the window.
    pub start: Timestamp,
    /// The first instant after it.
    pub end: Timestamp,
}

impl Window {
    /// All of time: the window of count windows and of [`Global`](crate::Global).
    pub const GLOBAL: Self = Self { start: Timestamp::MIN, end: Timestamp::MAX };

    /// The window's last instant, which is the timestamp of its results.
    #[inline]
    pub fn last(self) -> Timestamp {
        if self == Self::GLOBAL {
            Timestamp::MAX
        } else {
            Timestamp::from_millis(self.end.millis().saturating_sub(1))
        }
    }

    #[inline]
    pub(crate) fn between(start: Millis, end: Millis) -> Self {
        Self { start: Timestamp::from_millis(start), end: Timestamp::from_millis(end) }
    }

    #[inline]
    pub(crate) fn contains(self, time: Millis) -> bool {
        self.start.millis() <= time && time < self.end.millis()
    }

    #[inline]
    pub(crate) fn result<K, V>(self, key: K, value: V) -> WindowResult<K, V> {
        WindowResult { start: self.start, end: self.end, key, value }
    }
}

/// What one window of one key produced.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WindowResult<K, V> {
    /// The first instant in the window.
    pub start: Timestamp,
    /// The first instant after it.
    pub end: Timestamp,
    /// The key.
    pub key: K,
    /// The aggregate of its records.
    pub value: V,
}

impl<K, V> WindowResult<K, V> {
    /// The window.
    pub fn window(&self) -> Window {
        Window { start: self.start, end: self.end }
    }
}
