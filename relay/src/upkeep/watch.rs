//! Notices a change to the queue, its stream or the connection, and beats while there is none.

use std::sync::atomic::{AtomicBool, Ordering};

use jetbox_runtime::internal::{Stream, Work};

use super::chores::Chores;
use super::heartbeat::{Heartbeat, TICK};
use crate::interruption::Interruption;
use crate::repair;
use crate::store::{QueueRow, Store};
use crate::wire::Target;

pub(crate) struct Watch<'a> {
    pub store: &'a Store,
    pub stream: &'a Stream,
    pub heartbeat: &'a Heartbeat,
    pub chores: &'a Chores,
    pub work: &'a Work,
    pub target: &'a Target,
    /// Whether the broker owes the publisher an answer.
    pub is_waiting: &'a AtomicBool,
}

impl Watch<'_> {
    /// Returns when something differs from the `first` row of the round, and needs a new one.
    pub async fn until_change(&self, first: &QueueRow) -> Result<(), Interruption> {
        let Self { store, stream, heartbeat, chores, work, target, is_waiting } = self;
        let settings = &first.settings;
        loop {
            tokio::time::sleep(TICK).await;
            // A round that began with requests ends once it has sent them.
            let unchanged = store.queue().await?.is_some_and(|now| {
                now.settings == *settings
                    && (first.has_requests || !now.has_requests)
                    && now.is_open_to(&target.namespace)
            });
            let current = stream.info().await?.is_some_and(|info| repair::is_current(stream, settings, target, &info));
            let same_connection = stream.jetstream.connection() == target.connection;
            if !unchanged || !current || !same_connection || store.realign_positions().await? {
                return Ok(());
            }
            // While messages wait, only their receipts show that publishing works.
            if heartbeat.is_idle() && !is_waiting.load(Ordering::Relaxed) {
                work.succeeded();
            }
            heartbeat.beat(work.error().or_else(|| chores.error()).as_deref()).await?;
        }
    }
}
