//! What users call. These types only build a plan.

mod endpoints;
mod graph;
pub mod job;
pub mod join;
pub mod keyed;
mod queries;
mod results;
pub mod sinks;
pub mod stream;
pub mod time;
mod totals;
pub mod transform;
pub mod windowed;
