//! TLS to PostgreSQL that trusts only `sslrootcert`.
//!
//! sqlx always trusts the system's certificates as well as that file, and it cannot be given a socket or a verifier. So
//! with `sslrootcert` it connects to a Unix socket of this process, and a thread forwards each connection to the server
//! over TLS.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use uuid::Uuid;

use crate::tls::Tls;

/// The length and the code with which a client asks for TLS.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const DEADLINE: Duration = Duration::from_secs(5);
const BUFFER: usize = 32 << 10;

/// The tunnels, with their sockets' folders. There is one for each route, and it stays open until the process ends.
static OPEN: Mutex<Vec<(Route, PathBuf)>> = Mutex::new(Vec::new());

#[derive(Clone, PartialEq)]
pub(super) struct Route {
    /// The name that the server's certificate must have.
    pub host: String,
    pub address: String,
    pub port: u16,
    pub tls: Tls,
}

impl Route {
    /// Starts the tunnel if it is not running, and returns the folder to give sqlx as the server's socket folder.
    pub fn open(&self) -> io::Result<PathBuf> {
        let mut open = OPEN.lock().unwrap();
        if let Some((_, folder)) = open.iter().find(|(route, _)| route == self) {
            return Ok(folder.clone());
        }
        // An abstract name needs no writable folder, which a container may lack.
        let folder = PathBuf::from(format!("\0jetbox-{}", Uuid::new_v4().simple()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _entered = runtime.enter();
            UnixListener::bind(folder.join(format!(".s.PGSQL.{}", self.port)))?
        };
        let route = self.clone();
        std::thread::Builder::new().name("jetbox-tls".into()).spawn(move || runtime.block_on(route.serve(listener)))?;
        open.push((self.clone(), folder.clone()));
        Ok(folder)
    }

    async fn serve(self, listener: UnixListener) -> Infallible {
        // Any process can connect to an abstract name. Others are turned away, or they could log in with this process's
        // client certificate.
        let is_own = |client: &UnixStream| {
            client.peer_cred().is_ok_and(|peer| peer.pid() == Some(std::process::id().cast_signed()))
        };
        loop {
            match listener.accept().await {
                Ok((client, _)) if is_own(&client) => drop(tokio::spawn(self.clone().carry(client))),
                Ok(_) => {}
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn carry(self, mut client: UnixStream) -> io::Result<()> {
        let error = match timeout(DEADLINE, self.connect()).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(server) => return pass_on(client, server).await,
            Err(error) => error,
        };
        // Report the error as a server would, so that sqlx shows it: either the login is refused, or the connection has
        // failed.
        let code = if error.kind() == io::ErrorKind::InvalidData { "28000" } else { "08001" };
        let fields = format!("SFATAL\0VFATAL\0C{code}\0M{}\0\0", error.to_string().replace('\0', ""));
        client.write_all(&[b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat()).await?;
        // Wait for the client to close. If this side closed first, the client would report a broken pipe instead of the
        // error.
        timeout(DEADLINE, tokio::io::copy(&mut client, &mut tokio::io::sink())).await?.map(drop)
    }

    async fn connect(&self) -> io::Result<TlsStream<TcpStream>> {
        let refusal = |why: String| io::Error::new(io::ErrorKind::InvalidData, why);
        let name = ServerName::try_from(self.host.clone()).map_err(|error| refusal(error.to_string()))?;
        let connector = TlsConnector::from(std::sync::Arc::new(self.tls.config().map_err(refusal)?));
        let mut socket = TcpStream::connect((&*self.address, self.port)).await?;
        socket.set_nodelay(true)?;
        socket.write_all(&SSL_REQUEST).await?;
        match socket.read_u8().await? {
            b'S' => connector.connect(name, socket).await,
            b'N' => Err(refusal("the server does not offer TLS, which sslmode asks for".into())),
            _ => Err(io::Error::other("the server has refused the connection before TLS began")),
        }
    }
}

/// Copies in both directions until either side ends. Waiting for both would hang if the server has vanished.
async fn pass_on(client: UnixStream, server: TlsStream<TcpStream>) -> io::Result<()> {
    let ((from_client, mut to_client), (from_server, mut to_server)) = (client.into_split(), tokio::io::split(server));
    let mut from_client = tokio::io::BufReader::with_capacity(BUFFER, from_client);
    let mut from_server = tokio::io::BufReader::with_capacity(BUFFER, from_server);
    tokio::select! {
        sent = tokio::io::copy_buf(&mut from_client, &mut to_server) => {
            sent?;
            timeout(DEADLINE, to_server.shutdown()).await?
        }
        received = tokio::io::copy_buf(&mut from_server, &mut to_client) => received.map(drop),
    }
}
