use std::net::TcpListener;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// A loopback port that nothing listens on, and that this process has not handed out before.
///
/// It lies under the range that the system uses for outgoing connections, so it stays free while a server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..20_000)));
    let candidates = (0..20_000).map(|_| 10_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16);
    candidates.into_iter().find(|port| is_free(*port)).expect("no port is free")
}

/// Whether a server could listen on this loopback port now.
pub fn is_free(port: u16) -> bool {
    TcpListener::bind(("127.0.0.1", port)).is_ok()
}
