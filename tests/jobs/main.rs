//! The library's promises, each shown by a job that is built through the public API.

mod actors;
mod backpressure;
mod checkpoints;
mod csv;
mod fast_paths;
mod files;
mod joins;
mod restarts;
mod restore;
mod sinks;
mod sources;
mod state;
mod streams;
mod support;
mod time;
mod windows;
