//! The NATS server. `NATS_SERVER` chooses its program.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::programs::{Server, missing, on_path};

/// Finds the program `nats-server`.
pub fn program() -> io::Result<PathBuf> {
    if let Some(chosen) = env::var_os("NATS_SERVER").map(PathBuf::from) {
        let why = || io::Error::other(format!("NATS_SERVER is {chosen:?}, which is no file"));
        return chosen.is_file().then(|| chosen.clone()).ok_or_else(why);
    }
    // Debian keeps it off an ordinary user's PATH.
    let debian = || Some(PathBuf::from("/usr/sbin/nats-server")).filter(|file| file.is_file());
    on_path("nats-server").or_else(debian).ok_or_else(|| missing(Server::Nats))
}

/// Writes `nats.conf` into `folder`, with the further lines `config`, and returns the server's command. JetStream keeps
/// its files in the subfolder `store`.
///
/// The port opens last, after JetStream has read those files.
pub fn server(folder: &Path, port: u16, config: &str) -> io::Result<Command> {
    let lines = format!("listen: 127.0.0.1:{port}\njetstream {{ store_dir: \"store\" }}\n{config}\n");
    fs::write(folder.join("nats.conf"), lines)?;
    let mut command = Command::new(std::path::absolute(program()?)?);
    command.current_dir(folder).args(["--config", "nats.conf"]);
    Ok(command)
}
