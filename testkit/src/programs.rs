//! Finds the servers' programs, and the workspace's own.

use std::env;
use std::path::{Path, PathBuf};

fn search(program: &str, elsewhere: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(elsewhere).map(|folder| folder.join(program)).find(|file| file.is_file())
}

pub(crate) fn postgres_folder() -> PathBuf {
    if let Some(folder) = env::var_os("PG_BIN").map(PathBuf::from) {
        assert!(folder.join("initdb").is_file(), "PG_BIN is {folder:?}, which has no initdb");
        return folder;
    }
    let installs = (14..=30).rev().flat_map(|version| {
        ["/usr/lib/postgresql/", "/opt/homebrew/opt/postgresql@", "/usr/local/opt/postgresql@"]
            .map(|prefix| PathBuf::from(format!("{prefix}{version}/bin")))
    });
    let server = search("postgres", installs).expect("PostgreSQL is not installed; install it, or set PG_BIN");
    // On the PATH it is often a link, and initdb is beside the real file.
    server.canonicalize().unwrap().with_file_name("")
}

pub(crate) fn nats_server() -> PathBuf {
    let chosen = env::var_os("NATS_SERVER").map(PathBuf::from);
    let server = chosen.or_else(|| search("nats-server", [PathBuf::from("/usr/sbin")]));
    server.expect("nats-server is not installed; install it, or set NATS_SERVER")
}

/// Another binary of the same Cargo build as the running test or program.
pub fn sibling_binary(name: &str) -> PathBuf {
    let own = env::current_exe().unwrap();
    // A test is one folder further down.
    let found = own.ancestors().skip(1).take(2).map(|folder: &Path| folder.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} has not been built; run `cargo build --workspace` with the same profile"))
}
