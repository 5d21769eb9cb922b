//! Just enough HTTP for these tests.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

/// The status and the body. `line` is a method and a path.
pub fn request(address: &str, host: &str, line: &str, json: &str) -> io::Result<(u16, String)> {
    let (mut socket, mut reply, length) = (TcpStream::connect(address)?, String::new(), json.len());
    let head = format!(
        "{line} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: {length}"
    );
    socket.write_all(format!("{head}\r\n\r\n{json}").as_bytes())?;
    socket.read_to_string(&mut reply)?;
    let parts = reply
        .split_once("\r\n\r\n")
        .and_then(|(head, body)| Some((head.get(9..12)?.parse().ok()?, body.to_owned())));
    parts.ok_or(io::ErrorKind::UnexpectedEof.into())
}

pub fn get(address: &str, path: &str) -> String {
    request(address, address, &format!("GET {path}"), "").unwrap().1
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "the condition never came true");
        std::thread::sleep(Duration::from_millis(1));
    }
}
