//! Finds a server's program, or says how to install it.

use std::path::PathBuf;
use std::{env, io};

/// Each package manager's command, and its names for the packages of PostgreSQL and of NATS.
const INSTALLERS: [(&str, &str, [&str; 2]); 3] = [
    ("apt-get", "sudo apt-get install", ["postgresql", "nats-server"]),
    ("dnf", "sudo dnf install", ["postgresql-server", "nats-server"]),
    ("brew", "brew install", ["postgresql@17", "nats-server"]),
];

#[derive(Clone, Copy)]
pub(crate) enum Server {
    Postgres,
    Nats,
}

/// The file that a shell would run under this name.
pub fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

pub(crate) fn missing(server: Server) -> io::Error {
    let (name, choice) = match server {
        Server::Postgres => ("PostgreSQL", "PG_BIN to the folder that has initdb"),
        Server::Nats => ("nats-server", "NATS_SERVER to its file"),
    };
    let (_, command, packages) = INSTALLERS.iter().find(|(tool, ..)| on_path(tool).is_some()).unwrap_or(&INSTALLERS[0]);
    let package = packages[server as usize];
    io::Error::other(format!("{name} is not installed. Run `{command} {package}`, or set {choice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_server_comes_with_the_command_that_installs_it() {
        for (server, package) in [(Server::Postgres, " postgresql"), (Server::Nats, " nats-server`")] {
            let message = missing(server).to_string();
            let (_, command) = message.split_once("is not installed. Run `").unwrap();
            assert!(command.contains(" install ") && command.contains(package), "{message}");
        }
    }
}
