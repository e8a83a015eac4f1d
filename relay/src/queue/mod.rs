//! The state that all tasks of one queue's leader share.

mod activity;
mod lead;

use std::sync::atomic::AtomicBool;

pub(crate) use activity::Activity;
use jetbox_runtime::Health;
use jetbox_runtime::nats::Stream;
use jetbox_runtime::recovery::{PATIENCE, Pulse};
use jetbox_runtime::trouble::Work;
pub(crate) use lead::{Lead, Status};
use metrics::counter;

use crate::store::Store;

/// A queue whose lock this relay holds. It lives until the relay hands the queue over.
pub(crate) struct Queue {
    pub name: String,
    pub store: Store,
    pub stream: Stream,
    pub lead: Lead,
    pub activity: Activity,
    /// Liveness fails if none of the leader's tasks beats this for a minute.
    pub pulse: Pulse,
    /// Publishing, as the trouble list sees it. It fails when a round does, and succeeds when a page has its receipts.
    pub work: Work,
    /// Whether the publisher has sent messages that the broker has not answered yet.
    pub awaits_acks: AtomicBool,
    /// The labels of the queue's metrics.
    pub labels: [(&'static str, String); 1],
}

impl Queue {
    pub fn new(store: Store, stream: Stream, health: &Health) -> Self {
        Self {
            name: stream.queue.clone(),
            lead: Lead::default(),
            activity: Activity::new(),
            pulse: health.watch(format!("the leader of queue {}", stream.queue), PATIENCE),
            work: health.troubles().work(Some(&stream.queue), "publishing"),
            awaits_acks: AtomicBool::new(false),
            labels: [("queue", stream.queue.clone())],
            store,
            stream,
        }
    }

    /// Logs and counts a repair that sends this many messages again.
    pub fn report_repair(&self, messages: i64) {
        counter!("jetbox_relay_repairs_total", &self.labels).increment(1);
        tracing::warn!(queue = self.name, messages, "repaired the stream; publishing again what it lost");
    }

    /// Logs and counts messages that the stream has lost and that the outbox cannot send again.
    pub fn report_lost(&self, messages: i64) {
        if messages > 0 {
            counter!("jetbox_relay_lost_messages_total", &self.labels).increment(messages.unsigned_abs());
            tracing::error!(queue = self.name, messages, "the stream has lost messages that cannot be sent again");
        }
    }
}
