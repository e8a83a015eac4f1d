//! A server's clock that can be stepped, through libfaketime.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jetbox_testkit::Sandbox;

pub(super) struct Clock(Sandbox);

impl Clock {
    pub fn new() -> Self {
        let clock = Self(Sandbox::new("clock"));
        // PostgreSQL may run as another user.
        std::fs::set_permissions(clock.0.path(), PermissionsExt::from_mode(0o755)).unwrap();
        clock.set_ahead(0);
        clock
    }

    /// The server follows within a second.
    pub fn set_ahead(&self, seconds: u32) {
        std::fs::rename(self.0.write("next", format!("+{seconds}\n")), self.0.path().join("offset")).unwrap();
    }

    /// The environment for the server.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let folders = std::fs::read_dir("/usr/lib").into_iter().flatten().flatten().map(|entry| entry.path());
        let mut libraries = folders.chain(["/usr/lib".into()]).map(|folder| folder.join("faketime/libfaketime.so.1"));
        let library =
            libraries.find(|file| file.is_file()).expect("libfaketime is missing; run scripts/install faketime");
        let text = |path: &Path| path.to_string_lossy().into_owned();
        vec![
            ("LD_PRELOAD", text(&library)),
            ("FAKETIME_TIMESTAMP_FILE", text(&self.0.path().join("offset"))),
            ("FAKETIME_CACHE_DURATION", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("FAKETIME_DISABLE_SHM", "1".into()),
            ("NO_FAKE_STAT", "1".into()),
        ]
    }
}
