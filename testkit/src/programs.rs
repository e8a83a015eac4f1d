use std::env;
use std::path::{Path, PathBuf};

/// Another binary of the same Cargo build as the running test or program.
pub fn sibling_binary(name: &str) -> PathBuf {
    let own = env::current_exe().unwrap();
    // A program is beside the other binaries, and a test is in their subfolder `deps`.
    let found = own.ancestors().skip(1).take(2).map(|folder: &Path| folder.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} has not been built; run `cargo build --workspace` with the same profile"))
}
