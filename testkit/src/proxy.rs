use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// Stands between a client and a server on this machine, and breaks their connections on demand.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    target: u16,
    rules: watch::Sender<Rules>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Debug, Clone, Default)]
struct Rules {
    /// The port to which new connections go.
    target: u16,
    /// Raising this closes every open connection.
    cuts: u64,
    /// How many connections have gone silent so far.
    silenced: u64,
    refuse: bool,
    delay: Duration,
    black_hole: bool,
    /// A connection goes silent when its client sends these bytes. The server never gets them.
    silence_on: Option<Vec<u8>>,
}

impl Proxy {
    /// Forwards to a port on 127.0.0.1.
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let rules = watch::Sender::new(Rules { target, ..Rules::default() });
        let task = tokio::spawn(accept(listener, rules.clone()));
        Self { port, target, rules, _task: AbortOnDropHandle::new(task) }
    }

    /// `url`, with the proxy in place of the server.
    pub fn reroute(&self, url: &str) -> String {
        url.replace(&format!("127.0.0.1:{}", self.target), &format!("127.0.0.1:{}", self.port))
    }

    /// Its own port on 127.0.0.1.
    #[doc(hidden)]
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Sends new connections to another port, as an address that has moved does.
    #[doc(hidden)]
    pub fn move_to(&self, target: u16) {
        self.rules.send_modify(|rules| rules.target = target);
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        self.rules.send_modify(|rules| rules.cuts += 1);
    }

    /// Closes every open connection, and each new one, until [`heal`](Self::heal).
    pub fn refuse(&self) {
        self.rules.send_modify(|rules| (rules.refuse, rules.cuts) = (true, rules.cuts + 1));
    }

    /// Holds everything up for this long, in each direction, until [`heal`](Self::heal).
    pub fn delay(&self, delay: Duration) {
        self.rules.send_modify(|rules| rules.delay = delay);
    }

    /// Until [`heal`](Self::heal), a connection that carries anything goes silent for good: neither side gets
    /// another byte, nor learns that the other has closed.
    pub fn black_hole(&self) {
        self.rules.send_modify(|rules| rules.black_hole = true);
    }

    /// Like [`black_hole`](Self::black_hole), for only those connections whose client sends `text`.
    pub fn black_hole_on(&self, text: &str) {
        self.rules.send_modify(|rules| rules.silence_on = Some(text.into()));
    }

    /// Lets new connections work. Those that have gone silent stay so.
    pub fn heal(&self) {
        self.rules.send_modify(|rules| {
            (rules.refuse, rules.delay, rules.black_hole, rules.silence_on) = Default::default();
        });
    }

    /// How many connections have gone silent, to prove that a fault fired.
    pub fn silenced(&self) -> u64 {
        self.rules.borrow().silenced
    }
}

async fn accept(listener: TcpListener, rules: watch::Sender<Rules>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        if !rules.borrow().refuse {
            connections.spawn(carry(client, rules.clone()));
        }
    }
}

async fn carry(mut client: TcpStream, rules: watch::Sender<Rules>) -> io::Result<()> {
    let Rules { target, cuts, .. } = *rules.borrow();
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let forward = async {
        let went_silent = tokio::select! {
            silent = pipe(&mut from_client, &mut to_server, &rules, true) => silent?,
            silent = pipe(&mut from_server, &mut to_client, &rules, false) => silent?,
        };
        if went_silent {
            rules.send_modify(|rules| rules.silenced += 1);
            // Both sides are still read, so that neither notices anything by a full buffer.
            let discard = async |from: &mut ReadHalf<'_>| tokio::io::copy(from, &mut tokio::io::sink()).await;
            let _ = tokio::join!(discard(&mut from_client), discard(&mut from_server));
        }
        Ok(())
    };
    let mut watched = rules.subscribe();
    tokio::select! {
        result = forward => result,
        _ = watched.wait_for(|rules| rules.cuts != cuts) => Ok(()),
    }
}

/// Copies one direction of a connection. Returns true if the connection is to go silent, and false if it has closed.
async fn pipe(
    from: &mut ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    rules: &watch::Sender<Rules>,
    is_client: bool,
) -> io::Result<bool> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        let chunk = &buffer[..length];
        let Rules { delay, black_hole, silence_on, .. } = rules.borrow().clone();
        let is_marked = |text: Vec<u8>| is_client && chunk.windows(text.len()).any(|window| window == text);
        if black_hole || silence_on.is_some_and(is_marked) {
            return Ok(true);
        }
        if chunk.is_empty() {
            return Ok(false);
        }
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        to.write_all(chunk).await?;
    }
}
