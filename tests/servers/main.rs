//! The connectors against real servers. Run them with `tests/servers/run`, which starts those.

mod crashes;
mod examples;
mod kafka;
mod redis;
mod servers;
mod sql;
#[allow(dead_code)]
#[path = "../jobs/support.rs"]
mod support;
