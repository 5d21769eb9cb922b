//! Instants, spans of time, and how people write them.

mod clock;
mod duration;
mod frontier;
mod offset;
mod parse;
mod timestamp;

pub(crate) use clock::Clock;
pub use duration::parse_duration;
pub(crate) use duration::{describe, whole_millis};
pub(crate) use frontier::Frontier;
pub use offset::Offset;
pub use parse::{DateOrder, TimeFormat, TimeZone};
pub(crate) use timestamp::SERDE_NAME;
pub use timestamp::{IntoTimestamp, Timestamp};

/// Milliseconds, since the Unix epoch or as a length. The engine computes with these.
pub(crate) type Millis = i64;

/// The watermark before any record has been seen.
pub(crate) const START_OF_TIME: Millis = Millis::MIN;

/// The watermark once the input has ended.
pub(crate) const END_OF_TIME: Millis = Millis::MAX;
