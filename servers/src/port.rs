//! Loopback ports for servers that are about to start.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use socket2::{Domain, Socket, Type};

/// Below the range that the system uses for outgoing connections, so a port stays free while its server restarts.
const PORTS: Range<u16> = 10_000..30_000;
const BLOCK_SIZE: usize = 50;

/// A loopback port that nothing listens on, and that this function has not given to any process that is still running.
pub fn free_port() -> u16 {
    static SUPPLY: LazyLock<Mutex<Supply>> = LazyLock::new(|| {
        let mut blocks: Vec<_> = PORTS.step_by(BLOCK_SIZE).collect();
        fastrand::shuffle(&mut blocks);
        Mutex::new(Supply::of(blocks))
    });
    let port = SUPPLY.lock().unwrap().find(|port| is_free(*port));
    port.expect("no port is free")
}

/// Whether a server could listen on this loopback port now.
///
/// The probe binds and does not listen. A program that another thread is just starting holds a copy of every socket for
/// a moment. A copy that listened would keep the server off the port, and answer those who wait for the server.
pub fn is_free(port: u16) -> bool {
    let bind = || -> io::Result<()> {
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        probe.set_reuse_address(true)?;
        probe.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())
    };
    bind().is_ok()
}

/// Gives out each port once. It takes them from blocks that it has claimed, so that no other process gives them out too.
///
/// The claim on a block is a UDP socket with the block's first number, which the system frees when the process ends.
struct Supply {
    untried_blocks: Vec<u16>,
    claims: Vec<UdpSocket>,
    left_in_block: Range<u16>,
}

impl Supply {
    fn of(blocks: Vec<u16>) -> Self {
        Self { untried_blocks: blocks, claims: Vec::new(), left_in_block: 0..0 }
    }
}

impl Iterator for Supply {
    type Item = u16;

    fn next(&mut self) -> Option<u16> {
        while self.left_in_block.is_empty() {
            let first = self.untried_blocks.pop()?;
            if let Ok(claim) = UdpSocket::bind((Ipv4Addr::LOCALHOST, first)) {
                self.claims.push(claim);
                self.left_in_block = first..first + BLOCK_SIZE as u16;
            }
        }
        self.left_in_block.next()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::net::TcpListener;
    use std::process::Command;
    use std::thread;

    use super::*;

    #[test]
    fn a_port_can_be_listened_on_at_once_while_other_threads_start_programs() {
        let start_programs = || (0..100).all(|_| Command::new("true").status().unwrap().success());
        let starters = [(); 4].map(|()| thread::spawn(start_programs));
        let taken = (0..5000).filter(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, free_port())).is_err()).count();
        assert!(starters.into_iter().all(|starter| starter.join().unwrap()));
        assert_eq!(taken, 0);
    }

    #[test]
    fn a_port_with_a_listener_is_not_free() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        assert!(!is_free(listener.local_addr().unwrap().port()));
    }

    #[test]
    fn two_supplies_that_try_the_same_blocks_share_no_port() {
        let [mut one, mut other] = [(); 2].map(|()| Supply::of(PORTS.step_by(BLOCK_SIZE).collect()));
        let ports: HashSet<_> = one.by_ref().zip(other.by_ref()).take(120).flat_map(<[u16; 2]>::from).collect();
        assert_eq!(ports.len(), 240);
    }
}
