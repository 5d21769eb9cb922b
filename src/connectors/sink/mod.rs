//! Sinks: a file per kind.

pub mod answers;
pub mod batch_folders;
pub mod collect;
pub mod courier;
pub mod custom;
pub mod destination;
pub mod encode;
mod file;
pub mod parts;
pub mod transactional;
