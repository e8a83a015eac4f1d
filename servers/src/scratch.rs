use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::will::LastWill;

/// A private temporary folder that is removed when it is dropped or the process dies, and kept after a panic.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    _will: LastWill,
}

impl Scratch {
    /// `purpose` becomes part of the folder's name.
    pub fn new(purpose: &str) -> io::Result<Self> {
        let prefix = format!("jetbox-{purpose}-");
        let folder = tempfile::Builder::new().prefix(&prefix).permissions(Permissions::from_mode(0o700)).tempdir()?;
        // The pause lets a server stop writing first.
        Ok(Self { _will: LastWill::new(r#"sleep 1; rm -rf "$1""#, folder.path())?, path: folder.keep() })
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("kept {}", self.path.display());
        } else {
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}
