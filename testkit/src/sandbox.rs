use std::path::{Path, PathBuf};

use jetbox_servers::Scratch;

/// A private temporary folder that is removed when it is dropped or the process dies, and kept after a panic.
#[derive(Debug)]
pub struct Sandbox(Scratch);

impl Sandbox {
    /// `purpose` becomes part of the folder's name.
    pub fn new(purpose: &str) -> Self {
        Self(Scratch::new(purpose).expect("cannot make a temporary folder"))
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes a file into it, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path
    }
}
