//! One job in several processes: finding the others, and what passes between them.
//!
//! The supervisor's part is in `supervisor::member`.

pub mod agreement;
pub mod door;
pub mod exchange;
mod frames;
mod mirror;
pub mod notes;
mod packed;
mod socket;
mod tracker;
pub mod wire;
