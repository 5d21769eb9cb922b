//! What the connectors to servers share.

// No one feature uses all of it.
#![cfg_attr(
    not(all(feature = "mysql", feature = "postgres", feature = "redis", feature = "kafka")),
    allow(dead_code)
)]

pub mod address;
pub mod fields;
pub mod ledger;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "redis"))]
pub mod lookup;
pub mod pool;
pub mod pump;
pub mod row;
pub mod value;

use std::fmt::Display;
use std::time::Duration;

use crate::error::{Error, ErrorKind};
use crate::record::BadRecord;
use crate::time::Timestamp;

/// How long to wait for a server to accept a connection.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a source begins that has no stored position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At the oldest record that the server still has.
    Earliest,
    /// After the newest.
    Latest,
    /// At the first that the server has stamped with this time or a later one.
    At(Timestamp),
}

/// A fault that may pass is the supervisor's to retry. Any other ends the job at once.
pub fn fault(may_pass: bool, message: impl Display) -> Error {
    Error::new(if may_pass { ErrorKind::Connector } else { ErrorKind::Permanent }, message)
}

/// Whether a failed TLS handshake was refused for good, and not just cut short.
pub fn blames_certificate(message: &str) -> bool {
    message.contains("certificate")
}

/// A server's records are not on lines, so `origin` says where this one is.
pub fn bad_record(origin: String, cause: impl Display, bytes: Vec<u8>) -> BadRecord {
    BadRecord { origin, line: 0, column: None, cause: cause.to_string(), bytes }
}
