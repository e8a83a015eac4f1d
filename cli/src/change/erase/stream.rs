//! Finds and deletes the aggregates' copies on a stream. The stream must be searched, because it keeps messages longer
//! than the outbox does, and may have one more than once.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::ensure;
use chrono::{DateTime, Utc};
use futures_util::future::try_join_all;
use jetbox_core::{Envelope, wire};
use jetbox_runtime::nats::{Stream, StreamInfo, StreamMessage};

use super::{Job, Message};
use crate::change::POLL;
use crate::query::queues::Queue;
use crate::query::stream::StreamView;

/// The search reads this many ranges of sequences at once, because each message costs a round trip to the broker.
const RANGES_AT_ONCE: u64 = 16;
const RANGE_LENGTH: u64 = 1000;
/// A broker rewrites a file of up to 8 MB for each deletion, one after another, and all must be done within a request's deadline.
const DELETED_AT_ONCE: usize = 8;
const REPLICA_PATIENCE: Duration = Duration::from_secs(5);
/// The broker's clock and the database's may differ.
const CLOCK_MARGIN: Duration = Duration::from_secs(60);

pub(super) struct StreamCopy {
    pub sequence: u64,
    stored_at: DateTime<Utc>,
    pub message: Message,
}

/// Calls `found` with each batch of the aggregates' copies. Only the partitions that the aggregates have been in, under
/// any of the queue's partition counts, are read.
pub(super) async fn search(
    job: &Job<'_>,
    view: &StreamView,
    mut found: impl AsyncFnMut(Vec<StreamCopy>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (stream, last) = (&view.stream, view.info.as_ref().map_or(0, |info| info.state.last_seq));
    let counts: Vec<_> = view.label().iter().flat_map(|label| label.counts()).collect();
    let partitions_of = |(kind, id)| counts.iter().map(move |count| wire::partition(kind, id, *count));
    for partition in BTreeSet::from_iter(job.aggregates.types_and_ids().flat_map(partitions_of)) {
        let (subjects, mut from) = (stream.jetstream.namespace.partition_subjects(&stream.queue, partition), 1);
        let search_range = async |mut from: u64| {
            let (mut copies, through) = (Vec::new(), last.min(from + RANGE_LENGTH - 1));
            while let Some(stored) = stream.next_message(from, &subjects).await?.filter(|one| one.sequence <= through) {
                from = stored.sequence + 1;
                copies.extend(copy_of(job, &stored));
                (job.progress)(1);
            }
            anyhow::Ok(copies)
        };
        while let Some(first) = stream.next_message(from, &subjects).await?.filter(|first| first.sequence <= last) {
            from = first.sequence + RANGES_AT_ONCE * RANGE_LENGTH;
            let starts = (first.sequence..from.min(last + 1)).step_by(RANGE_LENGTH as usize);
            found(try_join_all(starts.map(&search_range)).await?.into_iter().flatten().collect()).await?;
        }
    }
    Ok(())
}

/// `None` unless the message belongs to one of the aggregates.
fn copy_of(job: &Job<'_>, stored: &StreamMessage) -> Option<StreamCopy> {
    let envelope = Envelope::from_slice(&stored.payload).ok();
    let envelope = envelope.filter(|one| job.aggregates.has(&one.aggregate_type, &one.aggregate_id))?;
    let fingerprint = Some(jetbox_consumer::fingerprint(&envelope));
    let Envelope { message_id, event_type, aggregate_type, aggregate_id, enqueued_at, .. } = envelope;
    let (position, enqueued_at) = (0, enqueued_at.map_or(stored.time, Into::into));
    let message = Message { position, message_id, event_type, aggregate_type, aggregate_id, enqueued_at, fingerprint };
    Some(StreamCopy { sequence: stored.sequence, stored_at: stored.time, message })
}

/// Whether it is safe to have the broker overwrite a deleted message on disk. NATS before 2.11.7 writes at the offset
/// that the message would have in an uncompressed file, which corrupts a compressed one.
pub(super) fn can_overwrite(view: &StreamView) -> bool {
    let compression = view.info.as_ref().and_then(|info| info.config.other.get("compression"));
    compression.is_none_or(|kind| kind == "none") || view.stream.jetstream.client.is_server_compatible(2, 11, 7)
}

/// The nodes whose replicas have not applied the deletions so far, even after a wait.
pub(super) async fn lagging_replicas(stream: &Stream) -> anyhow::Result<Vec<String>> {
    let (mut lagging, began) = (stream.lagging_replicas().await?, Instant::now());
    while !lagging.is_empty() && began.elapsed() < REPLICA_PATIENCE {
        tokio::time::sleep(POLL).await;
        let still = stream.lagging_replicas().await?;
        lagging.retain(|node| still.contains(node));
    }
    Ok(lagging)
}

/// The name of the stream that the queue used in a former namespace, if that still has messages from before the move.
/// It is only reported, never searched: if this database is a copy, that stream belongs to the original.
pub(super) async fn left_behind(
    view: &StreamView,
    queue: &Queue,
    (namespace, moved_at): (String, DateTime<Utc>),
) -> anyhow::Result<Option<String>> {
    let mut jetstream = view.stream.jetstream.clone();
    jetstream.namespace = namespace.parse()?;
    let stream = jetstream.stream(&queue.name);
    let is_its = |info: &StreamInfo| info.config.label().is_some_and(|label| label.source == queue.source_id);
    let state = stream.info().await?.filter(is_its).map(|info| info.state);
    Ok(state.filter(|state| state.messages > 0 && state.first_ts <= moved_at + CLOCK_MARGIN).map(|_| stream.name))
}

/// Returns how many copies were deleted, or in a dry run would be.
pub(super) async fn delete(job: &Job<'_>, view: &StreamView, copies: &[StreamCopy]) -> anyhow::Result<u64> {
    let mut deleted = 0;
    for some in copies.chunks(DELETED_AT_ONCE).filter(|_| job.author.is_some()) {
        // A broker that has lost messages reuses their sequences, so check that these are still the same messages. All are
        // checked first, because after each deletion the broker reads its file anew.
        let found = try_join_all(some.iter().map(|copy| view.stream.message(copy.sequence))).await?;
        let there = Vec::from_iter(some.iter().zip(found).filter_map(|(copy, found)| Some((copy, found?.time))));
        ensure!(
            there.iter().all(|(copy, time)| copy.stored_at == *time),
            "it has lost messages meanwhile; run this again"
        );
        try_join_all(there.iter().map(|(copy, _)| view.stream.delete_message(copy.sequence, can_overwrite(view))))
            .await?;
        deleted += there.len() as u64;
        (job.progress)(there.len() as u64);
    }
    Ok(if job.author.is_some() { deleted } else { copies.len() as u64 })
}
