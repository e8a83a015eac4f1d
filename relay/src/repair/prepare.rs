//! The check of the stream at the start of each round.

use std::time::Duration;

use jetbox_runtime::trouble::Interruption;

use super::settings::{accept, apply};
use super::{generation, take_back};
use crate::queue::Queue;
use crate::store::QueueRow;
use crate::wire::{Anchor, Presence, Target};

/// How long to wait before a deleted stream is made again. The broker reports a stream as gone before it has removed
/// its folder, and would remove the new stream's files with it. It gives no sign when it has finished.
const TIME_TO_DELETE: Duration = Duration::from_secs(1);

/// Returns the stream to publish to, if it is sound: no repair is unfinished, the stream has the generation that the
/// database has, and the anchor has not been lost.
///
/// Otherwise this creates, repairs or grows it, and returns `None`: `row` is then stale, so a new round must begin.
pub(crate) async fn prepare<'a>(queue: &'a Queue, row: &QueueRow) -> Result<Option<Target<'a>>, Interruption> {
    let Queue { store, stream, .. } = queue;
    // A message that an earlier repair made pending has passed `outbox_retention`, so it must not be sent any more.
    if row.is_resend_overdue == Some(true) {
        queue.report_lost(store.give_up_overdue().await?);
        return Ok(None);
    }
    let connection = stream.jetstream.connection();
    let Some(info) = stream.info().await? else {
        if row.generation.is_some() {
            tokio::time::sleep(TIME_TO_DELETE).await;
        }
        return take_back::run(queue, row, None).await.map(|()| None);
    };
    let label = accept(stream, row, &info)?;
    let is_sound = !row.repairing
        && row.generation == Some(label.generation)
        && match row.anchor() {
            Some(anchor) => anchor_holds(queue, &anchor).await?,
            None => true,
        };
    if !is_sound {
        return take_back::run(queue, row, Some(&info)).await.map(|()| None);
    }
    // An erasure moves the anchor back, and records the erased sequences as known holes. If the stream has since lost
    // those sequences, it will reuse them, so they must no longer count as holes.
    store.forget_holes_after(info.state.last_seq.cast_signed()).await?;
    if row.settings.partitions > label.partitions.into() {
        return generation::grow(queue, row, &info).await.map(|()| None);
    }
    apply(stream, row, &label, Some(&info)).await?;
    store.note_retention(row.settings.stream_retention_seconds).await?;
    let (max_bytes, last_sequence) = (row.settings.stream_max_bytes, info.state.last_seq);
    Ok(Some(Target { stream, label, connection, max_bytes, last_sequence }))
}

/// Whether the anchor is still on the stream, or is old enough to have expired from it.
pub(crate) async fn anchor_holds(queue: &Queue, anchor: &Anchor) -> Result<bool, Interruption> {
    Ok(match anchor.find(&queue.stream).await? {
        Presence::There => true,
        Presence::Dropped => !queue.store.is_young(anchor.sequence).await?,
        Presence::Lost => false,
    })
}
