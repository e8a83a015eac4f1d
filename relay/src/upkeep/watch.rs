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
            let (Some(now), Some(info)) = (store.queue().await?, stream.info().await?) else { return Ok(()) };
            // A round that began with requests ends once it has sent them.
            let unchanged = now.settings == *settings
                && (first.has_requests || !now.has_requests)
                && !now.is_asked_to_hold
                && now.is_resend_overdue != Some(true)
                && now.is_open_to(&target.namespace)
                && repair::is_current(stream, settings, target, &info)
                && stream.jetstream.connection() == target.connection;
            if !unchanged || store.realign_positions().await? {
                return Ok(());
            }
            // If all is gone, the next round can publish it again in order.
            let dropped = now.anchor().filter(|anchor| anchor.sequence.unsigned_abs() < info.state.first_seq);
            if let Some(anchor) = dropped.filter(|anchor| anchor.sequence > now.accounted_through)
                && store.is_young(anchor.sequence, settings.too_young_to_expire()).await?
            {
                return Ok(());
            }
            repair::restore(store, stream, &now, &info.state).await?;
            // While messages wait, only their receipts show that publishing works.
            if heartbeat.is_idle() && !is_waiting.load(Ordering::Relaxed) {
                work.succeeded();
            }
            heartbeat.beat(work.error().or_else(|| chores.error()).as_deref()).await?;
        }
    }
}
