//! What a partition has fetched and not yet finished, and the only way to acknowledge a message.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use async_nats::Subject;
use jetbox_runtime::log::{Chain, Heads};
use jetbox_runtime::nats::JetStream;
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
    chain: Mutex<Chain>,
    has_delivered: AtomicBool,
    /// The relay's latest word, once the partition has read all that the stream has of it.
    passed: (Mutex<Option<Arc<Heads>>>, Notify),
    /// It takes nothing from the durable meanwhile.
    pub is_catching_up: AtomicBool,
}

impl Cursor {
    pub fn new(
        jetstream: &JetStream,
        acks: &Arc<Acks>,
        connection: Option<u64>,
        start: Mark,
        number: i64,
    ) -> Arc<Self> {
        let (jetstream, acks) = (jetstream.clone(), acks.clone());
        Arc::new(Self {
            jetstream,
            acks,
            connection,
            progress: Mutex::new(Progress::after(start)),
            chain: Mutex::new(Chain::after(number)),
            has_delivered: false.into(),
            passed: Default::default(),
            is_catching_up: false.into(),
        })
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap()
    }

    pub fn chain(&self) -> MutexGuard<'_, Chain> {
        self.chain.lock().unwrap()
    }

    pub fn set_passed(&self, heads: Arc<Heads>) {
        *self.passed.0.lock().unwrap() = Some(heads);
        self.passed.1.notify_one();
    }

    pub fn take_passed(&self) -> Option<Arc<Heads>> {
        self.passed.0.lock().unwrap().take()
    }

    /// Completes after [`set_passed`](Self::set_passed).
    pub async fn has_passed(&self) {
        self.passed.1.notified().await;
    }

    pub fn has_delivered(&self) -> bool {
        self.has_delivered.load(Ordering::Relaxed)
    }

    pub fn is_connected(&self) -> bool {
        self.jetstream.connection() == self.connection
    }
}

/// One message on its way to an outcome. Dropping it frees its room, but the checkpoint never passes it unless it was
/// settled.
pub(crate) struct Ticket {
    cursor: Arc<Cursor>,
    window: Arc<Window>,
    bytes: usize,
    /// Its sequence, and the subject for its ack. `None` if it has come from the relay.
    delivery: Option<(u64, Subject)>,
    /// `None` if it has none, or the chain has passed it before.
    number: Option<i64>,
}

impl Ticket {
    /// This moves the chain on to `number`.
    pub fn new(
        cursor: &Arc<Cursor>,
        window: &Arc<Window>,
        bytes: usize,
        delivery: Option<(u64, Subject)>,
        number: Option<i64>,
    ) -> Self {
        cursor.has_delivered.fetch_or(delivery.is_some(), Ordering::Relaxed);
        window.messages.fetch_add(1, Ordering::Relaxed);
        window.bytes.fetch_add(bytes, Ordering::Relaxed);
        let number = number.filter(|number| cursor.chain().take(*number));
        Self { cursor: cursor.clone(), window: window.clone(), bytes, delivery, number }
    }

    /// The proof is what a commit returns, so there is no way to acknowledge earlier.
    pub fn ack(&self, _proof: &Committed) {
        self.settle();
    }

    /// For a message that has no outcome to commit: it is not for this partition, or is a spare copy.
    pub fn settle(&self) {
        if let Some(number) = self.number {
            self.cursor.chain().settle(number);
        }
        if let Some((sequence, reply)) = &self.delivery
            && self.cursor.progress().settle(*sequence)
        {
            self.cursor.acks.send(reply.clone(), self.cursor.connection);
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
