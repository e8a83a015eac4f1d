//! `--pipe`: the engine of the Python and TypeScript libraries, which start this program as their child.
//!
//! The library describes its handlers in its first line. The engine then writes a frame for each turn to standard
//! output, and the library runs the handler and answers on standard input. `frames` defines the lines.

mod frames;

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use jetbox_consumer::{Consumer, Contract, Delivery, Executor, Failure, Handler, Next};
use jetbox_runtime::program::CancellationToken;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use self::frames::{Answer, Frame, Message, Setup};
use crate::flags::Flags;

const LONGEST_LINE: u64 = 16 << 20;
/// Room for a turn and its cancellation at the highest concurrency, twice over.
const QUEUED_FRAMES: usize = 4000;

type Reply = oneshot::Sender<Result<String, Failure>>;

/// The engine's end of the pipe.
pub struct Pipe {
    input: BufReader<Receiver>,
    turns: Arc<Turns>,
}

struct Turns {
    output: mpsc::Sender<Vec<u8>>,
    last: AtomicU64,
    /// Where each open turn waits for its answer. `None` once the library has closed the pipe.
    open: Mutex<Option<HashMap<u64, Reply>>>,
}

/// One of the library's handlers.
struct PipedHandler {
    index: usize,
    turns: Arc<Turns>,
}

/// Cancels its turn when it is dropped, unless the turn has been answered.
struct OpenTurn<'a> {
    number: u64,
    turns: &'a Turns,
    cancel: Option<mpsc::Permit<'a, Vec<u8>>>,
}

/// Tells the library why the engine cannot start or go on.
pub fn report(error: &str) {
    let _ = io::stdout().write_all(&Frame::Error { error }.line());
}

impl Pipe {
    /// Takes over standard input and output, and makes the consumer that the library's first line describes.
    pub async fn open(flags: &Flags) -> Result<(Self, Consumer), String> {
        let (input, output) = take_over_stdio()
            .map_err(|error| format!("--pipe is for a library, which gives it pipes for input and output: {error}"))?;
        let (frames, queued) = mpsc::channel(QUEUED_FRAMES);
        tokio::spawn(write_frames(queued, output));
        let turns = Arc::new(Turns { output: frames, last: 0.into(), open: Mutex::new(Some(HashMap::new())) });
        let mut pipe = Self { input: BufReader::new(input), turns };

        let setup = Setup::parse(&pipe.read_line().await?.ok_or("the pipe closed before its first line")?)?;
        let mut reads = Contract::producer(flags.queue());
        (reads.ignores, reads.ignores_other_types) = (setup.ignores, setup.ignores_other_types);
        let mut consumer = flags.consumer(&reads, false);
        for (index, one) in setup.handlers.into_iter().enumerate() {
            let (mode, executor) = (one.mode()?, Arc::new(PipedHandler { index, turns: pipe.turns.clone() }));
            (reads.events, reads.takes_other_types) = (one.events, one.takes_other_types);
            let handler = Handler::external(&one.name, &reads, mode, executor)
                .retry(flags.retry.or(one.attempts, one.backoff, one.max_backoff).policy(false))
                .group_commit(one.group.unwrap_or(1));
            consumer = consumer.handler(one.timeout.into_iter().fold(handler, Handler::timeout));
        }
        Ok((pipe, consumer))
    }

    /// Passes answers to their turns, and cancels `stop` when the library asks for that.
    ///
    /// It returns only with an error, and the program must then exit without handing its partitions over. That looks
    /// like a crash to their next owner, which therefore finds out whether a message kills the library's process.
    pub async fn read_answers(mut self, stop: CancellationToken) -> Result<(), String> {
        while let Some(line) = self.read_line().await? {
            let unreadable = |why: &dyn std::fmt::Display| format!("a line on the pipe is not an answer: {why}");
            let answer: Answer = serde_json::from_slice(&line).map_err(|error| unreadable(&error))?;
            match (answer.turn, answer.result) {
                _ if answer.stop => stop.cancel(),
                // Nothing waits for a turn that has been cancelled.
                (Some(turn), Some(verdict)) => {
                    drop(self.turns.close(turn).map(|open| open.send(answer.into_result(verdict))))
                }
                _ => return Err(unreadable(&"it needs a turn and a result")),
            }
        }
        if !stop.is_cancelled() {
            return Err("the library's process has ended without stopping its engine".into());
        }
        // No answer can come any more, so the shutdown need not wait for any.
        *self.turns.open.lock().unwrap() = None;
        std::future::pending().await
    }

    /// `None` at the end of the input. A last line without its line break was cut off by the library's death.
    async fn read_line(&mut self) -> Result<Option<Vec<u8>>, String> {
        let mut line = Vec::new();
        match (&mut self.input).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
            _ if line.ends_with(b"\n") => Ok(Some(line)),
            _ if line.len() as u64 == LONGEST_LINE => Err("a line on the pipe is longer than 16 MiB".into()),
            _ => Ok(None),
        }
    }
}

/// Tokio's own standard streams pass each read and write to a thread, which costs too much here.
fn take_over_stdio() -> io::Result<(Receiver, Sender)> {
    // A terminal's Ctrl-C and a supervisor's SIGTERM reach the whole process group, but the library decides when to
    // stop. A signal stays caught after its stream is dropped.
    drop((signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?));
    // Node.js gives its children sockets and Python gives them pipes. These calls work on both.
    let nonblocking = |stream: BorrowedFd<'_>| {
        if stream.is_terminal() {
            return Err(io::Error::other("it has a terminal"));
        }
        let stream = UnixStream::from(stream.try_clone_to_owned()?);
        stream.set_nonblocking(true).map(|()| OwnedFd::from(stream))
    };
    let input = Receiver::from_owned_fd_unchecked(nonblocking(io::stdin().as_fd())?)?;
    Ok((input, Sender::from_owned_fd_unchecked(nonblocking(io::stdout().as_fd())?)?))
}

/// Frames that are waiting share one write. If a write fails, the library has died, and its closed input will show that.
async fn write_frames(mut queued: mpsc::Receiver<Vec<u8>>, mut output: Sender) {
    let mut frames = Vec::new();
    while queued.recv_many(&mut frames, QUEUED_FRAMES).await > 0 && output.write_all(&frames.concat()).await.is_ok() {
        frames.clear();
    }
}

impl Turns {
    fn close(&self, turn: u64) -> Option<Reply> {
        self.open.lock().unwrap().as_mut()?.remove(&turn)
    }
}

impl Executor for PipedHandler {
    fn execute(&self, deliveries: Vec<Delivery>) -> BoxFuture<'_, Result<String, Failure>> {
        Box::pin(async move {
            let (turns, closed) = (&*self.turns, "the library has closed the pipe");
            let messages = deliveries.iter().map(Message::new).collect::<Result<_, _>>().map_err(Failure::reject)?;
            let number = turns.last.fetch_add(1, Ordering::Relaxed) + 1;
            let line = Frame::Turn { turn: number, handler: self.index, messages }.line();
            // Room for the cancellation is reserved too, because `drop` cannot wait for it.
            let mut permits = turns.output.reserve_many(2).await.map_err(|_| Failure::unreachable(closed))?;
            let (answer, answered) = oneshot::channel();
            turns.open.lock().unwrap().as_mut().ok_or_else(|| Failure::unreachable(closed))?.insert(number, answer);
            let _open = OpenTurn { number, turns, cancel: permits.next() };
            permits.next().expect("two were reserved").send(line);
            answered.await.unwrap_or_else(|_| Err(Failure::new(closed.into(), Next::Lost)))
        })
    }

    fn timeout_error(&self) -> &'static str {
        "the handler timed out after"
    }
}

impl Drop for OpenTurn<'_> {
    fn drop(&mut self) {
        if let Some((_, permit)) = self.turns.close(self.number).zip(self.cancel.take()) {
            permit.send(Frame::Cancel { cancel: self.number }.line());
        }
    }
}
