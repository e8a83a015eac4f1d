//! Starts a new generation of a stream. One begins with each repair, and with each rise in the partition count.
//!
//! A generation is a random id in the stream's label. When it changes, a consumer knows that the sequence in its
//! checkpoint may now hold another message. The label also has each *switch*: the sequence at which the count rose.

use jetbox_runtime::nats::{Stream, StreamInfo, StreamLabel};
use jetbox_runtime::trouble::{Cause, Interruption};

use super::settings;
use crate::queue::Queue;
use crate::store::QueueRow;

/// Switches the stream to the queue's higher partition count. Nothing may be in flight, and the stream must be sound.
///
/// The new generation changes every `Nats-Msg-Id`. Otherwise a deposed leader's late publish on an old subject would
/// make the broker drop the right copy as its duplicate.
pub(super) async fn grow(
    Queue { store, stream, .. }: &Queue,
    row: &QueueRow,
    info: &StreamInfo,
) -> Result<(), Interruption> {
    let label = next_label(stream, row, Some(info), info.state.last_seq).await?;
    // After a crash between these two steps the generations differ, so the next round repairs, which also switches.
    store.set_generation(label.generation).await?;
    settings::apply(stream, row, &label, Some(info)).await?;
    let (partitions, after) = (label.partitions, info.state.last_seq);
    tracing::info!(queue = stream.queue, partitions, after, "the queue has grown");
    Ok(())
}

/// The label of the next generation, for a stream that agrees with the outbox up to the sequence `kept_through`.
pub(super) async fn next_label(
    stream: &Stream,
    row: &QueueRow,
    current: Option<&StreamInfo>,
    kept_through: u64,
) -> Result<StreamLabel, Interruption> {
    let queue = &row.settings;
    let generation = std::iter::repeat_with(|| fastrand::i32(1..)).find(|new| Some(*new) != row.generation);
    let former: Vec<_> = queue.former_partitions.iter().map(|count| *count as u16).collect();
    let retention = queue.outbox_retention_seconds.unsigned_abs();
    let mut label =
        StreamLabel::new(queue.source_id, generation.expect("it is endless"), queue.partitions as u16, retention);
    let Some((before, state)) = current.and_then(|info| Some((info.config.label()?, &info.state))) else {
        return Ok(label.grown(&former, None, 1));
    };
    // The count never goes down, even if the database has been restored to a time before the queue grew.
    label.partitions = label.partitions.max(before.partitions);
    if !label.partitions.is_multiple_of(before.partitions) {
        let (name, count) = (&stream.name, before.partitions);
        let why = format!("stream {name} has {count} partitions, so the queue can grow only to a multiple of that");
        return Err(Interruption::Refused(Cause::StreamRefused, why));
    }
    label = label.grown(&former, Some(&before), state.last_seq + 1);

    // The stream may have lost messages from before a switch, and stored newer ones at their sequences. Those are on
    // the subjects of the new partitions, so the switch must move down to the first of them.
    if kept_through < state.last_seq {
        let fewest = label.counts().next().unwrap_or(0);
        for partition in fewest..label.partitions {
            let subjects = stream.jetstream.namespace.partition_subjects(&stream.queue, partition);
            if label.stored_in(partition, kept_through).0 != partition
                && let Some(first) = stream.next_message(kept_through + 1, &subjects).await?
                && label.stored_in(partition, first.sequence - 1).0 != partition
            {
                label = label.clone().grown(&former, Some(&label), first.sequence);
            }
        }
    }
    Ok(label.repaired(&before, row.generation, kept_through))
}
