//! What users call. These types only build a plan.

pub mod dataset;
mod endpoints;
mod graph;
pub mod job;
pub mod join;
pub mod keyed;
pub mod micro_batch;
mod queries;
mod results;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "redis", feature = "kafka"))]
mod servers;
pub mod sinks;
pub mod stream;
pub mod time;
mod totals;
pub mod transform;
pub mod windowed;
