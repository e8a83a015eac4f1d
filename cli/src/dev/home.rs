//! The folder that has the servers' files, and the addresses that stay the same while it does.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use jetbox_servers::{Scratch, free_port, is_free, postgres};
use serde::{Deserialize, Serialize};

/// The file with the ports and the password. It also marks the folder as belonging to `jetbox dev`, and is locked while
/// that runs.
const ADDRESSES: &str = "jetbox-dev.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Addresses {
    /// The password of both servers. They need one, because the machine's other users can reach a loopback port too.
    pub password: String,
    pub postgres_port: u16,
    pub nats_port: u16,
}

pub struct Home {
    path: PathBuf,
    pub(super) addresses: Addresses,
    _lock: File,
    scratch: Option<Scratch>,
}

impl Home {
    /// With no folder to keep, a temporary one is made, and removed again on drop.
    pub fn open(kept: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = kept else {
            let scratch = Scratch::new("dev").context("cannot make a temporary folder")?;
            return Self::at(scratch.path().to_owned(), Some(scratch));
        };
        Self::at(path.to_owned(), None).with_context(|| format!("cannot keep data in {}", path.display()))
    }

    fn at(path: PathBuf, scratch: Option<Scratch>) -> anyhow::Result<Self> {
        fs::create_dir_all(&path)?;
        let is_usable = path.join(ADDRESSES).exists() || path.read_dir()?.next().is_none();
        ensure!(is_usable, "it has other files; give a new or an empty folder");
        let mut options = File::options();
        let mut file = options.read(true).write(true).create(true).mode(0o600).open(path.join(ADDRESSES))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another `jetbox dev` is using it"),
            locked => locked?,
        }

        let mut saved = String::new();
        file.read_to_string(&mut saved)?;
        let mut addresses = if saved.is_empty() {
            Addresses { password: postgres::new_password(), postgres_port: free_port(), nats_port: free_port() }
        } else {
            serde_json::from_str(&saved).with_context(|| format!("its {ADDRESSES} is damaged"))?
        };
        while !is_free(addresses.postgres_port) {
            addresses.postgres_port = free_port();
        }
        while !is_free(addresses.nats_port) || addresses.nats_port == addresses.postgres_port {
            addresses.nats_port = free_port();
        }
        let json = serde_json::to_string(&addresses)?;
        file.rewind()?;
        file.write_all(json.as_bytes())?;
        file.set_len(json.len() as u64)?;
        Ok(Self { path, addresses, _lock: file, scratch })
    }

    pub fn is_kept(&self) -> bool {
        self.scratch.is_none()
    }

    /// A subfolder that only its owner can read. It is created if it does not exist.
    pub(super) fn folder(&self, name: &str) -> std::io::Result<PathBuf> {
        let folder = self.path.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map(|()| folder)
    }

    /// An empty file for what this program writes in this run.
    pub(super) fn new_log(&self, program: &str) -> std::io::Result<PathBuf> {
        let log = self.path.join(format!("{program}.log"));
        File::create(&log).map(|_| log)
    }
}
