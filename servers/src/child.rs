use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::will::LastWill;

/// A child process that Ctrl-C does not reach, and that is killed when it is dropped or this process dies.
#[derive(Debug)]
pub struct Child {
    process: std::process::Child,
    kill_signal: Signal,
    _will: LastWill,
}

impl Child {
    /// Starts `command`, with its output appended to the file `log`.
    pub fn start(command: &mut Command, kill_signal: Signal, log: &Path) -> io::Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let started = command.process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let program = command.get_program();
        let process =
            started.map_err(|error| io::Error::new(error.kind(), format!("cannot start {program:?}: {error}")))?;
        let signal = kill_signal.as_str().trim_start_matches("SIG");
        let will = LastWill::new(&format!(r#"kill -{signal} "$1""#), process.id().to_string())?;
        Ok(Self { process, kill_signal, _will: will })
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// `None` while the process is running or frozen.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().ok().flatten()
    }

    /// Sends a signal. It does nothing once the process has ended, because its id may then belong to another process.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            let _ = kill(Pid::from_raw(self.id().cast_signed()), signal);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(self.kill_signal);
        // A frozen process acts on no signal but SIGKILL.
        self.signal(Signal::SIGCONT);
        let _ = self.process.wait();
    }
}
