//! Runs the examples as real processes.
#![cfg(unix)]

mod crashes;
mod others;
mod support;
mod traffic_lights;
