//! The check at the start of each round.

use std::time::Duration;

use jetbox_runtime::nats::Stream;
use jetbox_runtime::recovery::Pulse;

use super::generation::grow;
use super::settings::{accept, apply};
use super::take_back;
use crate::interruption::Interruption;
use crate::store::{QueueRow, Store};
use crate::wire::{Anchor, Place, Target};

/// The broker says that a deleted stream is gone before it has removed its folder, and would remove a new stream's files
/// with it. Nothing tells when it has finished.
const TIME_TO_DELETE: Duration = Duration::from_secs(1);

/// Makes or repairs the stream if it needs that. `None` after a repair or a growth, which makes `row` stale.
pub(crate) async fn prepare(
    store: &Store,
    stream: &Stream,
    pulse: &Pulse,
    row: &QueueRow,
) -> Result<Option<Target>, Interruption> {
    if row.is_resend_overdue == Some(true) {
        take_back::give_up_overdue(store, &stream.queue).await?;
        return Ok(None);
    }
    let connection = stream.jetstream.connection();
    let info = stream.info().await?;
    if let Some(info) = &info {
        let label = accept(stream, &row.settings, info)?;
        let sound = !row.repairing
            && row.generation == Some(label.generation)
            && match row.anchor() {
                Some(anchor) => anchor_holds(store, stream, &anchor).await?,
                None => true,
            };
        if sound {
            // The stream can lose erased messages from its end, and keep the anchor.
            store.forget_holes_after(info.state.last_seq.cast_signed()).await?;
        }
        if sound && row.settings.partitions > label.partitions.into() {
            return grow(store, stream, row, info).await.map(|()| None);
        } else if sound {
            apply(stream, &row.settings, &label, Some(info)).await?;
            store.note_retention(row.settings.stream_retention_seconds).await?;
            let (namespace, queue) = (stream.jetstream.namespace.clone(), stream.queue.clone());
            let (max_bytes, last_sequence) = (row.settings.stream_max_bytes, info.state.last_seq);
            return Ok(Some(Target { namespace, queue, label, connection, max_bytes, last_sequence }));
        }
    } else if row.generation.is_some() {
        tokio::time::sleep(TIME_TO_DELETE).await;
    }
    take_back::run(store, stream, pulse, row, info.as_ref()).await?;
    Ok(None)
}

/// Whether the latest message with a receipt is on the stream, or has expired.
pub(crate) async fn anchor_holds(store: &Store, stream: &Stream, anchor: &Anchor) -> Result<bool, Interruption> {
    Ok(match anchor.find(stream).await? {
        Place::There => true,
        Place::Dropped => !store.is_young(anchor.sequence).await?,
        Place::Lost => false,
    })
}
