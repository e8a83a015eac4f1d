//! Finding the aggregates' copies on a stream, which outlives the outbox and may have a message more than once.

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

/// This many stretches of this many sequences are searched at once.
const STRETCHES: (u64, u64) = (16, 1000);
const REPLICA_PATIENCE: Duration = Duration::from_secs(5);
/// The broker's clock and the database's may differ.
const CLOCK_MARGIN: Duration = Duration::from_secs(60);

pub(super) struct StreamCopy {
    pub sequence: u64,
    stored_at: DateTime<Utc>,
    pub message: Message,
}

pub(super) struct Search<'a> {
    job: &'a Job<'a>,
    stream: &'a Stream,
    /// The partitions that the aggregates have been in, under any count. The first one is being searched.
    partitions: BTreeSet<u16>,
    after: u64,
    last: u64,
}

impl<'a> Search<'a> {
    pub fn new(job: &'a Job<'a>, view: &'a StreamView) -> Self {
        let counts: Vec<_> = view.label().iter().flat_map(|label| label.counts()).collect();
        let of = |(kind, id)| counts.iter().map(move |count| wire::partition(kind, id, *count));
        let last = view.info.as_ref().map_or(0, |info| info.state.last_seq);
        Self {
            job,
            stream: &view.stream,
            partitions: job.aggregates.types_and_ids().flat_map(of).collect(),
            after: 0,
            last,
        }
    }

    /// `None` at the end. A batch may be empty.
    pub async fn next(&mut self) -> anyhow::Result<Option<Vec<StreamCopy>>> {
        let Some(partition) = self.partitions.first() else { return Ok(None) };
        let subjects = self.stream.jetstream.namespace.partition_subjects(&self.stream.queue, *partition);
        let first = self.stream.next_message(self.after + 1, &subjects).await?.map(|first| first.sequence);
        let Some(first) = first.filter(|first| *first <= self.last) else {
            self.partitions.pop_first();
            self.after = 0;
            return Ok(Some(Vec::new()));
        };
        let (count, length) = STRETCHES;
        let starts = (0..count).map(|index| first + index * length).filter(|start| *start <= self.last);
        let found =
            try_join_all(starts.map(|start| self.within(&subjects, start, (start + length - 1).min(self.last))))
                .await?;
        self.after = first + count * length - 1;
        Ok(Some(found.into_iter().flatten().collect()))
    }

    async fn within(&self, subjects: &str, mut from: u64, through: u64) -> anyhow::Result<Vec<StreamCopy>> {
        let mut copies = Vec::new();
        while let Some(stored) = self.stream.next_message(from, subjects).await?.filter(|one| one.sequence <= through) {
            from = stored.sequence + 1;
            copies.extend(self.copy_of(&stored));
            (self.job.progress)(1);
        }
        Ok(copies)
    }

    /// `None` unless it is of one of the aggregates.
    fn copy_of(&self, stored: &StreamMessage) -> Option<StreamCopy> {
        let envelope = Envelope::from_slice(&stored.payload).ok();
        let envelope = envelope.filter(|one| self.job.aggregates.has(&one.aggregate_type, &one.aggregate_id))?;
        let fingerprint = Some(jetbox_consumer::fingerprint(&envelope));
        let Envelope { message_id, event_type, aggregate_type, aggregate_id, enqueued_at, .. } = envelope;
        let enqueued_at = enqueued_at.map_or(stored.time, Into::into);
        let message = Message { message_id, event_type, aggregate_type, aggregate_id, enqueued_at, fingerprint };
        Some(StreamCopy { sequence: stored.sequence, stored_at: stored.time, message })
    }
}

/// An older server overwrites a message where it would be in a file that is not compressed, and so corrupts the others.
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

/// The stream that the queue had in a namespace until it was moved, if that still has messages from then. It is not
/// searched, since it is the original's if this database is a copy.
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

/// Returns how many it has deleted.
pub(super) async fn delete(
    job: &Job<'_>,
    stream: &Stream,
    copies: &[StreamCopy],
    overwrites: bool,
) -> anyhow::Result<u64> {
    let mut deleted = 0;
    for copy in copies.iter().filter(|_| job.author.is_some()) {
        // After a loss, the broker gives the same sequence to another message.
        let Some(there) = stream.message(copy.sequence).await? else { continue };
        ensure!(there.time == copy.stored_at, "it has lost messages meanwhile; run this again");
        stream.delete_message(copy.sequence, overwrites).await?;
        deleted += 1;
        (job.progress)(1);
    }
    Ok(if job.author.is_some() { deleted } else { copies.len() as u64 })
}
