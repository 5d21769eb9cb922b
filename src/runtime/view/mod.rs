//! What a running job shows of itself.

pub mod board;
pub mod explain;
pub mod gauges;
pub mod outline;
pub mod status;
