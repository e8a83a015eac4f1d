//! The label of a new generation, which begins with each repair and with each rise in the partition count.

use jetbox_runtime::nats::{Stream, StreamInfo, StreamLabel};
use jetbox_runtime::trouble::Cause;

use super::settings;
use crate::interruption::Interruption;
use crate::store::{QueueRow, Store};

/// Switches to the queue's partition count. Nothing is in flight, and the stream has all that has a receipt.
///
/// The generation changes every `Nats-Msg-Id`. Otherwise a deposed leader's late publish on an old subject would have
/// the broker drop the right copy as its duplicate.
pub(super) async fn grow(
    store: &Store,
    stream: &Stream,
    row: &QueueRow,
    info: &StreamInfo,
) -> Result<(), Interruption> {
    let label = next_label(stream, row, Some(info), info.state.last_seq).await?;
    // After a crash between these two, the generations differ, and a repair makes the switch.
    store.set_generation(label.generation).await?;
    settings::apply(stream, &row.settings, &label, Some(info)).await?;
    tracing::info!(
        queue = stream.queue,
        partitions = label.partitions,
        after = info.state.last_seq,
        "the queue has grown"
    );
    Ok(())
}

/// For a stream that has kept the outbox's history up to the sequence `kept_through`.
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
    // The database may have been restored to a time before the queue grew.
    label.partitions = label.partitions.max(before.partitions);
    if !label.partitions.is_multiple_of(before.partitions) {
        let (name, count) = (&stream.name, before.partitions);
        let why = format!("stream {name} has {count} partitions, so the queue can grow only to a multiple of that");
        return Err(Interruption::Refused(Cause::StreamRefused, why));
    }
    label = label.grown(&former, Some(&before), state.last_seq + 1);

    // A tail that was lost from before a switch may have been written over from after it.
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
