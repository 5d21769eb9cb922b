//! Addresses that no other test uses.

use std::sync::atomic::{AtomicU16, Ordering};

/// A port that is merely free now could be taken while its process is down. These are on a loopback
/// address of this process's own, which no outgoing connection has.
pub fn addresses(count: u16) -> Vec<String> {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    let ([_, a, b, c], first) = (std::process::id().to_be_bytes(), NEXT.fetch_add(count, Ordering::Relaxed));
    (first..first + count).map(|port| format!("127.{}.{b}.{c}:{port}", a + 1)).collect()
}
