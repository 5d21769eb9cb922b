//! Where records come from and where they go. Nothing here knows what an operator is.

pub mod format;
pub mod inlet;
pub mod sink;
pub mod source;
