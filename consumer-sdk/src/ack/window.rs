//! What a partition has fetched and not yet finished, and the only way to acknowledge a message.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use async_nats::Subject;
use jetbox_runtime::internal::JetStream;
use tokio::sync::Notify;

use super::progress::Progress;
use super::sender::Acks;
use crate::inbound::Mark;
use crate::store::Committed;

/// It outlives durables, so replacing one again and again cannot pile up copies.
#[derive(Default)]
pub(crate) struct Window {
    messages: AtomicUsize,
    bytes: AtomicUsize,
    /// What the broker still had for the partition at its last delivery.
    pub unfetched: AtomicU64,
    pub freed: Notify,
    pub expects_duplicates: AtomicBool,
}

impl Window {
    /// Messages and bytes.
    pub fn used(&self) -> (usize, usize) {
        (self.messages.load(Ordering::Relaxed), self.bytes.load(Ordering::Relaxed))
    }
}

/// The state of one durable.
pub(crate) struct Cursor {
    pub jetstream: JetStream,
    /// The connection on which the durable was made.
    pub connection: Option<u64>,
    acks: Arc<Acks>,
    progress: Mutex<Progress>,
    has_delivered: AtomicBool,
}

impl Cursor {
    pub fn new(jetstream: &JetStream, acks: &Arc<Acks>, connection: Option<u64>, start: Mark) -> Arc<Self> {
        let (jetstream, acks) = (jetstream.clone(), acks.clone());
        Arc::new(Self {
            jetstream,
            acks,
            connection,
            progress: Mutex::new(Progress::after(start)),
            has_delivered: false.into(),
        })
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap()
    }

    pub fn has_delivered(&self) -> bool {
        self.has_delivered.load(Ordering::Relaxed)
    }

    pub fn is_connected(&self) -> bool {
        self.jetstream.connection() == self.connection
    }
}

/// One delivery. Dropping it frees its room, but the checkpoint never passes it unless it was settled.
pub(crate) struct Ticket {
    cursor: Arc<Cursor>,
    window: Arc<Window>,
    sequence: u64,
    bytes: usize,
    reply: Subject,
}

impl Ticket {
    pub fn new(cursor: &Arc<Cursor>, window: &Arc<Window>, sequence: u64, bytes: usize, reply: Subject) -> Self {
        cursor.has_delivered.store(true, Ordering::Relaxed);
        window.messages.fetch_add(1, Ordering::Relaxed);
        window.bytes.fetch_add(bytes, Ordering::Relaxed);
        Self { cursor: cursor.clone(), window: window.clone(), sequence, bytes, reply }
    }

    /// The proof is what a commit returns, so there is no way to acknowledge earlier.
    pub fn ack(&self, _proof: &Committed) {
        self.settle();
    }

    /// For a message from before the consumer's start, which has no outcome to commit.
    pub fn settle(&self) {
        if self.cursor.progress().settle(self.sequence) {
            self.cursor.acks.send(self.reply.clone(), self.cursor.connection);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.window.messages.fetch_sub(1, Ordering::Relaxed);
        self.window.bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        self.window.freed.notify_one();
    }
}
