use std::process::{Command, ExitStatus};

use jetbox_servers::{Child, Signal};

use crate::{Sandbox, eventually};

/// A child process that can be killed, frozen and started again, and that never outlives its test.
#[derive(Debug)]
pub struct Process {
    command: Command,
    running: Option<Child>,
    kill_signal: Signal,
    logs: Sandbox,
}

impl Process {
    /// Starts `command`, with its output going to [`log`](Self::log).
    pub fn start(command: Command) -> Self {
        Self::start_with(command, Signal::SIGKILL)
    }

    pub(crate) fn start_with(command: Command, kill_signal: Signal) -> Self {
        let mut process = Self { command, running: None, kill_signal, logs: Sandbox::new("log") };
        process.restart();
        process
    }

    /// Kills it if it runs, and starts it again.
    pub fn restart(&mut self) {
        self.kill();
        let started = Child::start(&mut self.command, self.kill_signal, &self.logs.path().join("log"));
        self.running = Some(started.unwrap_or_else(|error| panic!("{error}")));
    }

    /// Ends it at once, as `kill -9` does.
    pub fn kill(&mut self) {
        self.running = None;
    }

    /// Sends SIGTERM, and waits for it to end.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exit().await
    }

    /// Waits for it to end by itself.
    pub async fn exit(&mut self) -> ExitStatus {
        eventually(false, async || self.is_running()).await;
        self.running.take().expect("it was killed").exit_status().unwrap()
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
        self.running.as_mut().is_some_and(|child| child.exit_status().is_none())
    }

    /// Its process id, if it has been started and not killed.
    pub fn id(&self) -> Option<u32> {
        self.running.as_ref().map(Child::id)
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

    /// Does nothing if it has ended.
    pub fn signal(&mut self, signal: Signal) {
        self.running.iter_mut().for_each(|child| child.signal(signal));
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
