//! What a column or a field holds, on its way between a server and a user's type.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    /// Only those above `i64::MAX`.
    Unsigned(u64),
    Float(f64),
    /// Decimals too, which so keep every digit.
    Text(String),
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Microseconds since 1970, and whether the server knows them to be in UTC.
    Time(i64, bool),
    /// A list, a map or a struct.
    Nested(Box<serde_json::Value>),
}

impl Value {
    pub fn of_unsigned(number: u64) -> Self {
        i64::try_from(number).map_or(Self::Unsigned(number), Self::Int)
    }

    pub fn of_date_time(time: DateTime, is_utc: bool) -> Self {
        Self::Time(time.duration_since(EPOCH).as_micros() as i64, is_utc)
    }

    /// The instant that a text with an offset stands for.
    pub fn of_instant(text: &str) -> Option<Self> {
        Some(Self::Time(text.parse::<jiff::Timestamp>().ok()?.as_microsecond(), true))
    }

    pub fn of_text_or_bytes(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }

    /// Gives its bytes, or else those of its text.
    pub fn with_bytes<R>(&self, take: impl FnOnce(&[u8]) -> R) -> R {
        match self {
            Self::Text(text) => take(text.as_bytes()),
            Self::Bytes(bytes) => take(bytes),
            other => take(other.to_string().as_bytes()),
        }
    }
}

/// `None` outside the years -9999 to 9999.
pub fn date_time(micros: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Text(text) => f.write_str(text),
            Self::Bytes(bytes) => bytes.escape_ascii().fmt(f),
            Self::Time(micros, is_utc) => match date_time(*micros) {
                Some(time) => write!(f, "{time}{}", if *is_utc { "Z" } else { "" }),
                None => write!(f, "{micros} microseconds after 1970"),
            },
            Self::Nested(json) => json.fmt(f),
        }
    }
}
