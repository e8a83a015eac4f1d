use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::sandbox::LastWill;
use crate::{Sandbox, eventually};

/// A child process that can be killed, frozen and started again, and that never outlives its test.
#[derive(Debug)]
pub struct Process {
    command: Command,
    running: Option<(Child, LastWill)>,
    kill_signal: Signal,
    logs: Sandbox,
}

impl Process {
    /// Starts `command`, with its output going to [`log`](Self::log).
    pub fn start(command: Command) -> Self {
        Self::start_with(command, Signal::SIGKILL)
    }

    pub(crate) fn start_with(mut command: Command, kill_signal: Signal) -> Self {
        let logs = Sandbox::new("log");
        let log = File::options().create(true).append(true).open(logs.path().join("log")).unwrap();
        command.process_group(0).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut process = Self { command, running: None, kill_signal, logs };
        process.restart();
        process
    }

    /// Kills it if it runs, and starts it again.
    pub fn restart(&mut self) {
        self.kill();
        let program = self.command.get_program().to_owned();
        let child = self.command.spawn().unwrap_or_else(|error| panic!("cannot start {program:?}: {error}"));
        let signal = self.kill_signal.as_str().trim_start_matches("SIG");
        let will = LastWill::new(&format!(r#"kill -{signal} "$1""#), child.id().to_string());
        self.running = Some((child, will));
    }

    /// Ends it at once, as `kill -9` does.
    pub fn kill(&mut self) {
        self.signal(self.kill_signal);
        if let Some((mut child, _will)) = self.running.take() {
            let _ = child.wait();
        }
    }

    /// Sends SIGTERM, and waits for it to end.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exit().await
    }

    /// Waits for it to end by itself.
    pub async fn exit(&mut self) -> ExitStatus {
        eventually(false, async || self.is_running()).await;
        self.running.take().expect("it was killed").0.wait().unwrap()
    }

    /// Sends SIGSTOP.
    pub fn freeze(&mut self) {
        self.signal(Signal::SIGSTOP);
    }

    /// Sends SIGCONT.
    pub fn thaw(&mut self) {
        self.signal(Signal::SIGCONT);
    }

    /// A frozen process counts as running.
    pub fn is_running(&mut self) -> bool {
        self.running.as_mut().is_some_and(|(child, _)| matches!(child.try_wait(), Ok(None)))
    }

    /// Its process id, if it has been started and not killed.
    pub fn id(&self) -> Option<u32> {
        self.running.as_ref().map(|(child, _)| child.id())
    }

    /// All that it has written, over all of its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.logs.path().join("log")).unwrap()).into_owned()
    }

    /// Waits until its log contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> impl Future<Output = ()> {
        eventually(true, async move || self.log().contains(text))
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be someone else's.
        if self.is_running()
            && let Some(id) = self.id()
        {
            let _ = kill(Pid::from_raw(id.cast_signed()), signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let mut last: Vec<_> =
                log.lines().rev().take(12).map(|line| &line[..line.floor_char_boundary(400)]).collect();
            last.reverse();
            eprintln!("--- the end of the log of {:?}\n{}", self.command.get_program(), last.join("\n"));
        }
    }
}
