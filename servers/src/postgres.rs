//! The PostgreSQL server. `PG_BIN` chooses the folder of its programs.
//!
//! Each server has a folder, with its cluster in `data`. PostgreSQL refuses to run as root, so for root it runs as
//! `nobody`, who must then own that folder.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};

use crate::programs::{Server, missing, on_path};

/// As abrupt as SIGKILL, but it takes the server's children and shared memory with it.
pub const KILL_SIGNAL: Signal = Signal::SIGQUIT;

/// The folder that has `postgres` and `initdb`.
pub fn programs() -> io::Result<PathBuf> {
    if let Some(folder) = env::var_os("PG_BIN").map(PathBuf::from) {
        let why = || io::Error::other(format!("PG_BIN is {folder:?}, which has no initdb"));
        return if folder.join("initdb").is_file() { std::path::absolute(&folder) } else { Err(why()) };
    }
    let mut installs = (14..=30).rev().flat_map(|version| {
        ["/usr/lib/postgresql/", "/usr/pgsql-", "/opt/homebrew/opt/postgresql@", "/usr/local/opt/postgresql@"]
            .map(|prefix| PathBuf::from(format!("{prefix}{version}/bin/postgres")))
    });
    let server = on_path("postgres").or_else(|| installs.find(|file| file.is_file()));
    // On the PATH it is often a link, and initdb is beside the real file.
    Ok(server.ok_or_else(|| missing(Server::Postgres))?.canonicalize()?.with_file_name(""))
}

/// The user to run the server as, if this process is root.
fn unprivileged() -> io::Result<Option<User>> {
    let nobody = || User::from_name("nobody")?.ok_or_else(|| io::Error::other("there is no user called nobody"));
    Uid::effective().is_root().then(nobody).transpose()
}

/// Gives a file or folder to the user that the server runs as.
pub fn hand_over(path: &Path) -> io::Result<()> {
    unprivileged()?.map_or(Ok(()), |user| chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())))
}

/// Gives a folder to the server's user, and returns a path by which the server can reach it while the `File` is open.
///
/// `nobody` may not pass through a folder such as `/root`, but it may use a descriptor that it has inherited.
pub fn open_folder(path: &Path) -> io::Result<(PathBuf, File)> {
    hand_over(path)?;
    let folder = File::open(path)?;
    if unprivileged()?.is_none() {
        return Ok((std::path::absolute(path)?, folder));
    }
    fcntl(&folder, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Ok((format!("/proc/self/fd/{}", folder.as_raw_fd()).into(), folder))
}

/// A command that runs `program` as the server's user.
pub fn as_server(program: impl AsRef<OsStr>) -> io::Result<Command> {
    let mut command = Command::new(program);
    command.current_dir("/").env("LC_ALL", "C");
    if let Some(user) = unprivileged()? {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    Ok(command)
}

/// A command that runs one of PostgreSQL's programs on the cluster in `folder`.
pub fn command(program: &str, folder: &Path) -> io::Result<Command> {
    let mut command = as_server(programs()?.join(program))?;
    command.arg("-D").arg(folder.join("data"));
    Ok(command)
}

/// The command that makes a cluster whose superuser is `jetbox`.
pub fn initdb(folder: &Path, password: &str) -> io::Result<Command> {
    let password_file = folder.join("password");
    fs::write(&password_file, password)?;
    hand_over(&password_file)?;
    let mut initdb = command("initdb", folder)?;
    initdb
        .args(["--no-sync", "--encoding=UTF8", "--username=jetbox", "--auth=password", "--pwfile"])
        .arg(password_file);
    Ok(initdb)
}

/// The command for a server that listens only on a loopback port, with these `name=value` settings.
pub fn server(folder: &Path, port: u16, settings: &[&str]) -> io::Result<Command> {
    let mut server = command("postgres", folder)?;
    server.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string(), "-c", "max_connections=200"]);
    server.args(settings.iter().flat_map(|setting| ["-c", setting]));
    Ok(server)
}

/// The superuser's URL for a database.
pub fn url(password: &str, port: u16, database: &str) -> String {
    format!("postgres://jetbox:{password}@127.0.0.1:{port}/{database}")
}

/// A password that cannot be guessed, and needs no escaping in a URL.
pub fn new_password() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
