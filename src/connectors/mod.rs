//! Where records come from and where they go. Nothing here knows what an operator is.

pub mod format;
pub mod inlet;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "redis", feature = "kafka"))]
pub mod server;
pub mod sink;
pub mod source;
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub mod sql;
