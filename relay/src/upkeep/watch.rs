//! Notices a change to the queue, its stream or the connection, and beats while there is none.

use jetbox_runtime::internal::Stream;

use super::chores::Chores;
use super::heartbeat::{Heartbeat, TICK};
use crate::interruption::Interruption;
use crate::repair;
use crate::store::{QueueSettings, Store};
use crate::wire::Target;

/// Returns when something has changed that needs a new round.
pub(crate) async fn watch_for_change(
    store: &Store,
    stream: &Stream,
    heartbeat: &Heartbeat,
    chores: &Chores,
    settings: &QueueSettings,
    target: &Target,
) -> Result<(), Interruption> {
    loop {
        tokio::time::sleep(TICK).await;
        let now = store.queue().await?;
        let unchanged =
            now.is_some_and(|now| now.settings == *settings && !now.has_requests && now.is_open_to(&target.namespace));
        let current = stream.info().await?.is_some_and(|info| repair::is_current(stream, settings, target, &info));
        let same_connection = stream.jetstream.connection() == target.connection;
        if !unchanged || !current || !same_connection || store.realign_positions().await? {
            return Ok(());
        }
        heartbeat.beat(chores.error().as_deref()).await?;
    }
}
