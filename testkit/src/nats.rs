use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use jetbox_servers::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Process, Proxy, Sandbox, eventually, free_port};

/// A private NATS server with JetStream.
#[derive(Debug)]
pub struct Nats {
    server: Process,
    name: String,
    port: u16,
    monitor_port: u16,
    folder: Sandbox,
}

/// A server's store as it once was.
#[derive(Debug)]
pub struct StoreCopy(Sandbox);

impl Nats {
    /// Starts a server, and waits until it takes connections.
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    /// Starts a server with more lines of configuration, such as `max_payload: 2048`.
    pub async fn start_with(config: &str) -> Self {
        let mut nats = Self::launch("solo", config);
        nats.wait_until_up().await;
        nats
    }

    /// Starts three servers that form a cluster, named `n0`, `n1` and `n2`.
    pub async fn cluster() -> Vec<Self> {
        let ports = [free_port(), free_port(), free_port()];
        Self::join(ports, [ports; 3], "").await
    }

    /// Like [`cluster`](Self::cluster), with the proxies that carry each node's routes, so that it can be cut off.
    #[doc(hidden)]
    pub async fn cluster_with_proxies() -> (Vec<Self>, Vec<Vec<Arc<Proxy>>>) {
        let ports = [free_port(), free_port(), free_port()];
        let (mut routes, mut proxies) = ([ports; 3], vec![Vec::new(); 3]);
        for (from, to) in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)] {
            let proxy = Arc::new(Proxy::to(ports[to]).await);
            routes[from][to] = proxy.port();
            proxies[from].push(proxy.clone());
            proxies[to].push(proxy);
        }
        // Nodes tell each other where they are. Nothing listens at this address, so they cannot bypass the proxies.
        (Self::join(ports, routes, &format!(", advertise: '127.0.0.1:{}'", free_port())).await, proxies)
    }

    async fn join(ports: [u16; 3], routes: [[u16; 3]; 3], more: &str) -> Vec<Self> {
        let launch = |(index, port): (usize, u16)| {
            let routes = routes[index].map(|port| format!("nats://127.0.0.1:{port}")).join(", ");
            // Not advertised, or a client would find its way around a proxy.
            let cluster = format!("name: test, listen: 127.0.0.1:{port}, routes: [{routes}], no_advertise: true{more}");
            Self::launch(&format!("n{index}"), &format!("cluster {{ {cluster} }}"))
        };
        let mut nodes: Vec<_> = ports.into_iter().enumerate().map(launch).collect();
        for node in &mut nodes {
            node.wait_until_up().await;
            node.wait_until_healthy().await;
        }
        nodes
    }

    fn launch(name: &str, config: &str) -> Self {
        let folder = Sandbox::new("nats");
        let (port, monitor_port) = (free_port(), free_port());
        let config = format!("server_name: {name}\nhttp: 127.0.0.1:{monitor_port}\n{config}");
        let command = jetbox_servers::nats::server(folder.path(), port, &config).unwrap();
        Self { server: Process::start(command), name: name.to_owned(), port, monitor_port, folder }
    }

    /// The client port opens last, after JetStream has read its store.
    async fn wait_until_up(&mut self) {
        eventually(true, async || {
            assert!(self.server.is_running(), "nats-server did not start");
            TcpStream::connect(("127.0.0.1", self.port)).await.is_ok()
        })
        .await;
    }

    /// In a cluster, waits until this node has a leader and has caught up with it.
    pub async fn wait_until_healthy(&self) {
        eventually(true, async || self.is_healthy().await).await;
    }

    /// What the server's own health check says.
    pub async fn is_healthy(&self) -> bool {
        let ask = async {
            let mut monitor = TcpStream::connect(("127.0.0.1", self.monitor_port)).await?;
            monitor.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
            let mut answer = String::new();
            monitor.read_to_string(&mut answer).await.map(|_| answer)
        };
        ask.await.is_ok_and(|answer| answer.starts_with("HTTP/1.0 200"))
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its `server_name`.
    #[doc(hidden)]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The process, to freeze it or read its log.
    #[doc(hidden)]
    pub fn process(&mut self) -> &mut Process {
        &mut self.server
    }

    /// Stops it at once, as a crash would.
    pub fn kill(&mut self) {
        self.server.kill();
    }

    /// Kills it if it runs, and starts it again on the same port and store.
    pub async fn restart(&mut self) {
        self.server.restart();
        self.wait_until_up().await;
    }

    /// Adds lines to its configuration, for the next restart.
    #[doc(hidden)]
    pub fn configure(&self, config: &str) {
        let before = std::fs::read_to_string(self.folder.path().join("nats.conf")).unwrap();
        self.folder.write("nats.conf", format!("{before}{config}\n"));
    }

    /// Replaces JetStream's settings, other than its folder, for the next restart.
    #[doc(hidden)]
    pub fn configure_jetstream(&self, settings: &str) {
        self.configure(&format!("jetstream {{ store_dir: {:?}, {settings} }}", self.store()));
    }

    /// Adds lines to its configuration, and waits until it has reloaded that.
    #[doc(hidden)]
    pub async fn reload_with(&mut self, config: &str) {
        let reloads = |server: &Process| server.log().matches("Reloaded server configuration").count();
        let before = reloads(&self.server);
        self.configure(config);
        self.server.signal(Signal::SIGHUP);
        eventually(true, async || reloads(&self.server) > before).await;
    }

    /// Copies its store, as a disk snapshot would. It is frozen meanwhile.
    #[doc(hidden)]
    pub fn copy_store(&mut self) -> StoreCopy {
        let copy = Sandbox::new("nats-copy");
        self.server.freeze();
        copy_folder(&self.store(), &copy.path().join("store"));
        self.server.thaw();
        StoreCopy(copy)
    }

    /// Kills it, and replaces its store with an older copy, or with nothing. [`restart`](Self::restart) comes next.
    #[doc(hidden)]
    pub fn replace_store(&mut self, copy: Option<&StoreCopy>) {
        self.kill();
        std::fs::remove_dir_all(self.store()).unwrap();
        if let Some(StoreCopy(copy)) = copy {
            copy_folder(&copy.path().join("store"), &self.store());
        }
    }

    /// Shuts it down cleanly, so that its index is written, and then cuts each stream's message files down to a share
    /// of their length: all of them, or only the last. [`restart`](Self::restart) comes next.
    #[doc(hidden)]
    pub async fn truncate_files(&mut self, share: f64, only_last: bool) {
        self.server.terminate().await;
        for files in self.message_files() {
            for file in files.iter().rev().take(if only_last { 1 } else { usize::MAX }) {
                let file = std::fs::File::options().write(true).open(file).unwrap();
                file.set_len((file.metadata().unwrap().len() as f64 * share) as u64).unwrap();
            }
        }
    }

    /// Shuts it down cleanly, and changes each stream's message file at `index`, unless that is the stream's last file.
    /// [`restart`](Self::restart) comes next. Returns whether there was such a file.
    #[doc(hidden)]
    pub async fn spoil_file(&mut self, index: usize, change: impl Fn(&mut Vec<u8>)) -> bool {
        self.server.terminate().await;
        let chosen = Vec::from_iter(self.message_files().into_iter().filter(|files| files.len() > index + 1));
        for files in &chosen {
            let mut bytes = std::fs::read(&files[index]).unwrap();
            change(&mut bytes);
            std::fs::write(&files[index], bytes).unwrap();
        }
        !chosen.is_empty()
    }

    /// The message files of each stream, the oldest first.
    fn message_files(&self) -> Vec<Vec<PathBuf>> {
        let entries = |folder: PathBuf| folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
        let number = |file: &PathBuf| file.file_name()?.to_str()?.strip_suffix(".blk")?.parse::<u32>().ok();
        let of_stream = |stream: PathBuf| {
            let mut files: Vec<_> = entries(stream.join("msgs")).filter(|file| number(file).is_some()).collect();
            files.sort_by_key(number);
            files
        };
        entries(self.store().join("jetstream/$G/streams")).map(of_stream).collect()
    }

    /// Whether any of its files has this text.
    #[doc(hidden)]
    pub fn has_in_files(&self, text: &str) -> bool {
        fn has(path: &std::path::Path, text: &[u8]) -> bool {
            match path.read_dir() {
                Ok(entries) => entries.flatten().any(|entry| has(&entry.path(), text)),
                Err(_) => std::fs::read(path).is_ok_and(|bytes| bytes.windows(text.len()).any(|bytes| bytes == text)),
            }
        }
        has(&self.store(), text.as_bytes())
    }

    fn store(&self) -> PathBuf {
        self.folder.path().join("store")
    }
}

fn copy_folder(from: &Path, to: &Path) {
    let copied = Command::new("cp").arg("-R").arg(from).arg(to).status().expect("cannot start cp");
    assert!(copied.success(), "cannot copy {from:?}");
}
