//! What users call. These types only build a plan.

mod graph;
pub mod job;
pub mod join;
pub mod keyed;
mod results;
pub mod sinks;
pub mod stream;
pub mod time;
mod totals;
pub mod transform;
pub mod windowed;
