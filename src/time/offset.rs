use std::time::Duration;

use super::{Millis, whole_millis};
use crate::error::Result;

/// A span of time that may be negative: the shift of a window, or a bound of an interval join.
///
/// A [`Duration`] converts to a positive one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offset {
    negative: bool,
    length: Duration,
}

impl Offset {
    /// This long before.
    pub const fn minus(length: Duration) -> Self {
        Self { negative: true, length }
    }

    /// This many milliseconds after, or before if negative.
    pub const fn from_millis(millis: i64) -> Self {
        Self { negative: millis < 0, length: Duration::from_millis(millis.unsigned_abs()) }
    }

    pub(crate) fn millis(self, what: &str) -> Result<Millis> {
        whole_millis(self.length, what).map(|length| if self.negative { -length } else { length })
    }
}

impl From<Duration> for Offset {
    fn from(length: Duration) -> Self {
        Self { negative: false, length }
    }
}
