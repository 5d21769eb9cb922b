//! The dashboard in headless Chromium, and a service that is killed while it takes posts.
//!
//! It needs `chromium` on the path, or its place in `CHROMIUM`. With `SCREENSHOTS` set to a folder, a
//! picture of each page is saved there.
#![cfg(unix)]

mod http;
mod page;
mod service;
