//! The library's promises, each shown by a job that is built through the public API.

mod actors;
mod backpressure;
mod checkpoints;
mod csv;
mod data_sets;
mod endpoints;
mod every_state;
mod fast_paths;
mod files;
mod formats;
mod inlets;
mod joins;
mod kit;
mod micro_batches;
mod parts;
mod restarts;
mod restore;
mod sinks;
mod sources;
mod state;
mod streams;
mod support;
mod time;
mod view;
mod windows;
