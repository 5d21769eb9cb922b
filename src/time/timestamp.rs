use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use super::TimeFormat;
use crate::error::Error;

/// Lets our own formats recognise a timestamp: CSV applies its time zone, snapshots stay compact.
pub(crate) const SERDE_NAME: &str = "greenwave::Timestamp";

/// An instant, in milliseconds since the Unix epoch. It may be negative.
///
/// It reads from epoch milliseconds or a date-time (see [`TimeFormat`]) and prints as RFC 3339 in UTC.
/// Adding or subtracting a [`Duration`] saturates.
///
/// ```
/// use greenwave::Timestamp;
///
/// let noon: Timestamp = "2024-04-15 12:00:00".parse()?;
/// assert_eq!(noon.millis(), 1_713_182_400_000);
/// assert_eq!(noon.to_string(), "2024-04-15T12:00:00Z");
/// # Ok::<(), greenwave::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The earliest instant: the watermark before any record.
    pub const MIN: Self = Self(i64::MIN);
    /// The latest instant: the watermark once the input has ended.
    pub const MAX: Self = Self(i64::MAX);

    /// The instant this many milliseconds after the Unix epoch.
    #[inline]
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub const fn millis(self) -> i64 {
        self.0
    }

    /// The system clock's reading.
    pub fn now() -> Self {
        SystemTime::now().into_timestamp()
    }

    /// The time from `earlier` to this instant, or zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(if self > earlier { self.0.abs_diff(earlier.0) } else { 0 })
    }
}

/// What a record's time can be given as: a [`Timestamp`], epoch milliseconds or a [`SystemTime`].
pub trait IntoTimestamp {
    /// The instant that this value stands for.
    fn into_timestamp(self) -> Timestamp;
}

impl IntoTimestamp for Timestamp {
    #[inline]
    fn into_timestamp(self) -> Timestamp {
        self
    }
}

impl IntoTimestamp for i64 {
    #[inline]
    fn into_timestamp(self) -> Timestamp {
        Timestamp(self)
    }
}

impl IntoTimestamp for i32 {
    #[inline]
    fn into_timestamp(self) -> Timestamp {
        Timestamp(self.into())
    }
}

impl IntoTimestamp for u64 {
    #[inline]
    fn into_timestamp(self) -> Timestamp {
        Timestamp(i64::try_from(self).unwrap_or(i64::MAX))
    }
}

impl IntoTimestamp for SystemTime {
    fn into_timestamp(self) -> Timestamp {
        match self.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => Timestamp(0) + after,
            Err(before) => Timestamp(0) - before.duration(),
        }
    }
}

fn saturating_millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(saturating_millis(span)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub_unsigned(saturating_millis(span)))
    }
}

/// Instants outside the years 0 to 9999 have no RFC 3339 form and print as milliseconds.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const YEAR_ZERO: i64 = -62_167_219_200_000;
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(instant) if self.0 >= YEAR_ZERO && self.0 % 1000 == 0 => write!(f, "{instant}"),
            Ok(instant) if self.0 >= YEAR_ZERO => write!(f, "{instant:.3}"),
            _ => write!(f, "{}", self.0),
        }
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        TimeFormat::default().parse(text)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Content(Timestamp);

        impl Serialize for Content {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    serializer.collect_str(&self.0)
                } else {
                    serializer.serialize_i64(self.0.0)
                }
            }
        }

        serializer.serialize_newtype_struct(SERDE_NAME, &Content(*self))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(SERDE_NAME, TimestampVisitor)
    }
}

struct TimestampVisitor;

impl<'de> Visitor<'de> for TimestampVisitor {
    type Value = Timestamp;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("epoch milliseconds or a date-time")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, content: D) -> Result<Timestamp, D::Error> {
        if content.is_human_readable() {
            content.deserialize_any(self)
        } else {
            content.deserialize_i64(self)
        }
    }

    #[inline]
    fn visit_i64<E: de::Error>(self, millis: i64) -> Result<Timestamp, E> {
        Ok(Timestamp(millis))
    }

    fn visit_u64<E: de::Error>(self, millis: u64) -> Result<Timestamp, E> {
        i64::try_from(millis)
            .map(Timestamp)
            .map_err(|_| E::custom(format_args!("{millis} is too large for a time")))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
        text.parse().map_err(E::custom)
    }
}
