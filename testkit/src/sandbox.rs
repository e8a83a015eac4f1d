use std::ffi::OsStr;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// Runs a shell command if this process dies, however it dies: the shell sees its standard input close.
#[derive(Debug)]
pub(crate) struct LastWill(Child);

impl LastWill {
    pub fn new(command: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("read -r _; {command}")).arg("sh").arg(argument);
        // A process group of its own, so that Ctrl-C does not reach it.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().expect("cannot start sh"))
    }
}

impl Drop for LastWill {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A private temporary folder that is removed when it is dropped or the process dies, and kept after a panic.
#[derive(Debug)]
pub struct Sandbox {
    path: PathBuf,
    _will: LastWill,
}

impl Sandbox {
    /// `purpose` becomes part of the folder's name.
    pub fn new(purpose: &str) -> Self {
        let folder = tempfile::Builder::new()
            .prefix(&format!("jetbox-{purpose}-"))
            .permissions(Permissions::from_mode(0o700))
            .tempdir();
        let path = folder.expect("cannot make a temporary folder").keep();
        // The pause lets a server stop writing first.
        Self { _will: LastWill::new(r#"sleep 1; rm -rf "$1""#, &path), path }
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file into it, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        std::fs::write(&path, contents).unwrap();
        path
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("kept {}", self.path.display());
        } else {
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}
