//! What a partition has fetched and not yet finished, and the only way to acknowledge a message.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use async_nats::Subject;
use jetbox_runtime::BrokerError;
use jetbox_runtime::log::{Chain, Heads};
use jetbox_runtime::nats::JetStream;
use tokio::sync::Notify;

use super::progress::Progress;
use super::sender::Acks;
use crate::inbound::{Mark, Size};
use crate::store::Committed;

/// Counts a partition's fetched messages that are still in memory. It outlives durables, so replacing a durable again and
/// again cannot pile up copies beyond the prefetch.
#[derive(Default)]
pub(crate) struct Window {
    used: Mutex<Size>,
    /// How many more messages the broker had for the partition at its last delivery.
    pub unfetched: AtomicU64,
    /// Signalled when a message leaves the window.
    pub freed: Notify,
    /// Set while the next messages are likely to be duplicates, and so are worth checking in bulk.
    pub expects_duplicates: AtomicBool,
}

impl Window {
    pub fn used(&self) -> Size {
        *self.used.lock().unwrap()
    }
}

/// How far one durable has been read and settled, both by stream sequence and by the relay's numbers.
pub(crate) struct Cursor {
    acks: Arc<Acks>,
    window: Arc<Window>,
    /// The NATS connection on which the durable was made.
    connection: Option<u64>,
    progress: Mutex<Progress>,
    chain: Mutex<Chain>,
    /// The acks that wait for the checkpoint, by sequence. `None` if acks go out at once.
    held_acks: Mutex<Option<BTreeMap<u64, Subject>>>,
    pub has_delivered: AtomicBool,
    /// Set while missing messages are fetched from the relay. Nothing is taken from the durable meanwhile.
    pub is_catching_up: AtomicBool,
    /// The relay's last number for each partition, once the durable has been read as far as that answer reaches.
    pub heads: Mutex<Option<Arc<Heads>>>,
    /// Signalled when `heads` is set.
    pub has_heads: Notify,
}

impl Cursor {
    pub fn new(acks: &Arc<Acks>, window: &Arc<Window>, connection: Option<u64>, start: Mark, number: i64) -> Arc<Self> {
        Arc::new(Self {
            acks: acks.clone(),
            window: window.clone(),
            connection,
            progress: Mutex::new(Progress::after(start)),
            chain: Mutex::new(Chain::after(number)),
            held_acks: Mutex::default(),
            has_delivered: false.into(),
            is_catching_up: false.into(),
            heads: Mutex::default(),
            has_heads: Notify::new(),
        })
    }

    pub fn jetstream(&self) -> &JetStream {
        &self.acks.jetstream
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap()
    }

    pub fn chain(&self) -> MutexGuard<'_, Chain> {
        self.chain.lock().unwrap()
    }

    /// Fails once the durable's connection is gone. The broker may have restarted since, and lost messages.
    pub fn check_connection(&self) -> Result<(), BrokerError> {
        if self.jetstream().connection() == self.connection { Ok(()) } else { Err(self.jetstream().lost()) }
    }

    /// Keeps acks back until [`release_acks`](Self::release_acks). An interest stream drops what is acknowledged, and a
    /// message that is gone but not behind the stored checkpoint would look lost after a crash.
    pub fn hold_acks(&self) {
        *self.held_acks.lock().unwrap() = Some(BTreeMap::new());
    }

    pub fn release_acks(&self, through: u64) {
        for held in self.held_acks.lock().unwrap().iter_mut() {
            held.extract_if(..=through, |_, _| true).for_each(|(_, reply)| self.acks.send(reply, self.connection));
        }
    }

    /// Counts a message into the window, and moves the chain on to its `number`.
    pub fn ticket(
        self: &Arc<Self>,
        bytes: usize,
        delivery: Option<(u64, Option<Subject>)>,
        number: Option<i64>,
    ) -> Ticket {
        self.has_delivered.fetch_or(delivery.is_some(), Ordering::Relaxed);
        self.window.used.lock().unwrap().add_message(bytes);
        Ticket { cursor: self.clone(), bytes, delivery, number: number.filter(|number| self.chain().take(*number)) }
    }
}

/// Stands for one fetched message. Dropping it frees the message's place in the window, but the checkpoint never passes
/// the message unless the ticket was settled.
pub(crate) struct Ticket {
    cursor: Arc<Cursor>,
    bytes: usize,
    /// The message's sequence, and the subject for its ack if a durable has delivered it. `None` if it has come from the
    /// relay.
    delivery: Option<(u64, Option<Subject>)>,
    /// `None` if the message has no number, or the chain had passed that number already.
    number: Option<i64>,
}

impl Ticket {
    /// Only a commit returns the proof, so there is no way to acknowledge a message earlier.
    pub fn ack(&self, _proof: &Committed) {
        self.settle();
    }

    /// For a message that has no outcome to commit: it is another partition's, is too old, or has been seen already.
    pub fn settle(&self) {
        if let Some(number) = self.number {
            self.cursor.chain().settle(number);
        }
        if let Some((sequence, reply)) = &self.delivery
            && self.cursor.progress().settle(*sequence)
            && let Some(reply) = reply.clone()
        {
            match &mut *self.cursor.held_acks.lock().unwrap() {
                Some(held) => _ = held.insert(*sequence, reply),
                None => self.cursor.acks.send(reply, self.cursor.connection),
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut used = self.cursor.window.used.lock().unwrap();
        *used = used.minus(Size { messages: 1, bytes: self.bytes });
        self.cursor.window.freed.notify_one();
    }
}
