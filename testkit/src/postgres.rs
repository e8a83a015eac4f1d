use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use jetbox_servers::{Signal, postgres};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use crate::{Database, Process, Sandbox, eventually, free_port};

/// A private PostgreSQL server. Its superuser is `jetbox`, with a random password.
#[derive(Debug)]
pub struct Postgres {
    server: Process,
    port: u16,
    password: String,
    folder: Sandbox,
}

fn server_folder() -> Sandbox {
    let folder = Sandbox::new("postgres");
    hand_over(folder.path());
    folder
}

/// Runs a command to its end. Returns its output, or panics with its error.
fn run(command: &mut Command) -> String {
    let program = command.get_program().to_owned();
    let ran = command.output().unwrap_or_else(|error| panic!("cannot start {program:?}: {error}"));
    assert!(ran.status.success(), "{program:?} failed: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8_lossy(&ran.stdout).into_owned()
}

/// A folder with a new cluster in `data`, and its password. A process runs `initdb` only once and then copies the
/// result, which takes a tenth as long.
fn new_cluster() -> (Sandbox, String) {
    static ORIGINAL: OnceLock<(Sandbox, String)> = OnceLock::new();
    let (original, password) = ORIGINAL.get_or_init(|| {
        let folder = server_folder();
        let password = postgres::new_password();
        run(&mut postgres::initdb(folder.path(), &password).unwrap());
        (folder, password)
    });
    let folder = server_folder();
    run(postgres::as_server("cp").unwrap().arg("-Rp").arg(original.path().join("data")).arg(folder.path()));
    (folder, password.clone())
}

impl Postgres {
    /// Starts a server with `fsync` off. It still loses nothing when it is killed, because the machine keeps running.
    pub async fn start() -> Self {
        // A connection that a test left half made would hold up the shutdown for this long.
        Self::start_with(&["fsync=off", "authentication_timeout=10s"]).await
    }

    /// Starts a server with PostgreSQL's defaults, and these `name=value` settings.
    pub async fn start_with(settings: &[&str]) -> Self {
        Self::start_in(settings, &[]).await
    }

    /// Like [`start_with`](Self::start_with), with these environment variables.
    #[doc(hidden)]
    pub async fn start_in(settings: &[&str], variables: &[(&str, String)]) -> Self {
        let (folder, password) = tokio::task::spawn_blocking(new_cluster).await.expect("cannot make a cluster");
        Self::launch(folder, password, settings, variables).await
    }

    /// Starts a standby that streams from this one.
    #[doc(hidden)]
    pub async fn standby(&self, settings: &[&str], variables: &[(&str, String)]) -> Self {
        let folder = server_folder();
        let mut backup = postgres::command("pg_basebackup", folder.path()).unwrap();
        run(backup.args(["--no-sync", "-c", "fast", "-d", &self.url("postgres")]));
        follow(&folder, self);
        Self::launch(folder, self.password.clone(), settings, variables).await
    }

    /// Shuts this one down, promotes its `standby`, and starts this one again as the standby of that.
    #[doc(hidden)]
    pub async fn fail_over_to(&mut self, standby: &Self) {
        // A shutdown sends the last of its log only to a standby that is connected.
        let streams = "select count(*) from pg_stat_replication where state = 'streaming'";
        Database::at(&self.url("postgres")).wait_for(streams, "1").await;
        self.server.signal(Signal::SIGINT);
        self.server.exit().await;
        standby.promote().await;
        follow(&self.folder, standby);
        self.restart().await;
    }

    /// Makes a standby a primary.
    #[doc(hidden)]
    pub async fn promote(&self) {
        let database = Database::at(&self.url("postgres"));
        // A call that waited would hold a snapshot, which can block the very WAL replay that it waits for.
        database.run("select pg_promote(wait => false)").await;
        database.wait_for("select pg_is_in_recovery()", "f").await;
    }

    /// The server's first process.
    #[doc(hidden)]
    pub fn process(&mut self) -> &mut Process {
        &mut self.server
    }

    async fn launch(folder: Sandbox, password: String, settings: &[&str], variables: &[(&str, String)]) -> Self {
        let port = free_port();
        let mut server = postgres::server(folder.path(), port, settings).unwrap();
        server.envs(variables.iter().cloned());
        let mut postgres = Self { server: Process::start_with(server, postgres::KILL_SIGNAL), port, password, folder };
        postgres.wait_until_up().await;
        postgres
    }

    async fn wait_until_up(&mut self) {
        let url = self.url("postgres");
        eventually(true, async || {
            assert!(self.server.is_running(), "PostgreSQL did not start");
            PgConnection::connect(&url).await.is_ok()
        })
        .await;
    }

    /// The superuser's URL for a database.
    pub fn url(&self, database: &str) -> String {
        postgres::url(&self.password, self.port, database)
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The superuser's password.
    #[doc(hidden)]
    pub fn password(&self) -> &str {
        &self.password
    }

    /// Creates an empty database.
    pub async fn database(&self, name: &str) -> Database {
        let mut admin = PgConnection::connect(&self.url("postgres")).await.unwrap();
        admin.execute(AssertSqlSafe(format!("create database \"{}\"", name.replace('"', "\"\"")))).await.unwrap();
        Database::at(&self.url(name))
    }

    /// Creates a database with the outbox schema.
    pub async fn outbox(&self, name: &str) -> Database {
        let database = self.database(name).await;
        jetbox_core::OUTBOX.migrate(database.pool()).await.unwrap();
        database
    }

    /// Creates a database with the inbox schema.
    pub async fn inbox(&self, name: &str) -> Database {
        let database = self.database(name).await;
        jetbox_consumer::INBOX.migrate(database.pool()).await.unwrap();
        database
    }

    /// Stops it at once, as a crash would.
    pub fn kill(&mut self) {
        self.server.kill();
    }

    /// Kills it if it runs, and starts it again on the same port and data.
    pub async fn restart(&mut self) {
        self.server.restart();
        self.wait_until_up().await;
    }

    /// What `pg_dump` makes of a database, as SQL that first drops what it creates.
    #[doc(hidden)]
    pub fn dump(&self, database: &str) -> String {
        client("pg_dump", &["--clean", "--if-exists", &self.url(database)])
    }

    /// Like [`dump`](Self::dump), with no rows and no sequence's value.
    #[doc(hidden)]
    pub fn dump_schema(&self, database: &str) -> String {
        client("pg_dump", &["--schema-only", &self.url(database)])
    }

    /// Runs a dump in a database, in one transaction.
    #[doc(hidden)]
    pub fn restore(&self, dump: &str, database: &str) {
        let file = self.folder.write("dump.sql", dump);
        client("psql", &["-X1", "-v", "ON_ERROR_STOP=1", "-f", &file.to_string_lossy(), &self.url(database)]);
    }

    /// Writes a file that only the server can read, such as a TLS key, and returns its path.
    #[doc(hidden)]
    pub fn private_file(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.folder.write(name, contents);
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        hand_over(&path);
        path
    }
}

/// Makes the cluster in `folder` start as a standby of `primary`.
fn follow(folder: &Sandbox, primary: &Postgres) {
    let settings = format!("primary_conninfo = '{}'\nwal_retrieve_retry_interval = 200\n", primary.url("postgres"));
    hand_over(&folder.write("data/postgresql.auto.conf", settings));
    hand_over(&folder.write("data/standby.signal", ""));
}

fn client(program: &str, arguments: &[&str]) -> String {
    run(Command::new(postgres::programs().unwrap().join(program)).args(arguments))
}

fn hand_over(path: &std::path::Path) {
    postgres::hand_over(path).unwrap();
}
