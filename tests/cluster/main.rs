//! One job in several processes, on loopback.

mod addresses;
mod processes;
#[allow(dead_code)]
#[path = "../jobs/support.rs"]
mod support;
mod threads;
