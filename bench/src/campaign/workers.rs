//! The programs that run the campaign's consumer. All do the work of [`worker`](crate::worker), and take its flags.

use std::path::{Path, PathBuf};
use std::process::Command;

use jetbox_testkit::sibling_binary;

use crate::Rig;

/// What a leg's three instances are written in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Workers {
    Rust,
    /// Python with psycopg, TypeScript with node-postgres, and Python with asyncpg. They are instances of one consumer.
    Libraries,
}

impl Workers {
    /// The command for instance `index`, counted from 0.
    pub fn command(self, rig: &Rig, index: usize) -> Command {
        let command = |program: &Path| rig.command(program, &rig.consumer, &str::to_owned);
        if self == Self::Rust {
            let mut worker = command(&sibling_binary("jetbox-bench"));
            worker.arg("worker");
            return worker;
        }
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let tools = std::env::var_os("JETBOX_TOOLS").expect("run this with scripts/bench, which installs the drivers");
        let python = || (PathBuf::from(&tools).join("python/bin/python"), "python/tests/worker.py");
        let ((program, script), adapter) = match index {
            0 => (python(), "psycopg"),
            1 => (("node".into(), "typescript/build/test/worker.js"), "pg"),
            _ => (python(), "asyncpg"),
        };
        let mut worker = command(&program);
        worker.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        worker.env("PYTHONPATH", root.join("python/src")).env("JETBOX_PUSH", sibling_binary("jetbox-push"));
        // Only the timeout ends a statement on a connection that has gone silent, and the default would miss the
        // campaign's limit for progress.
        worker.arg(root.join(script)).args([adapter, "consume", "--timeout", "8s"]);
        worker
    }
}
