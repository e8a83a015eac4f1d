//! What the broker says of a queue's stream.

use chrono::{DateTime, Utc};
use jetbox_core::Envelope;
use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{Stream, StreamInfo, StreamLabel, StreamMessage};
use jetbox_runtime::trouble::Cause;

use super::Deployment;
use super::observed::Unread;
use super::progress::Progress;
use super::queues::Queue;

pub struct StreamView {
    pub stream: Stream,
    /// `None` if there is no such stream, or it belongs to another database.
    pub info: Option<StreamInfo>,
    /// The sequences that have been deleted from the middle of the stream. If this is set, every other sequence between
    /// the stream's ends has the message that the outbox expects there.
    holes: Option<Vec<u64>>,
}

/// The queue's stream, in the namespace that the queue is published in, whatever `--namespace` says.
pub fn handle(deployment: &Deployment, queue: &Queue) -> Result<Stream, Unread> {
    let mut jetstream = deployment.jetstream.clone()?;
    if let Some(namespace) = queue.namespace.as_ref().and_then(|namespace| namespace.parse().ok()) {
        jetstream.namespace = namespace;
    }
    Ok(jetstream.stream(&queue.name))
}

impl StreamView {
    /// The error says why the broker could not be asked.
    pub async fn of(deployment: &Deployment, queue: &Queue) -> Result<Self, Unread> {
        let failed = |error: BrokerError| Unread::Failed(Cause::of_broker(&error), error.to_string());
        let is_ours = |info: &StreamInfo| {
            queue.is_foreign || info.config.label().is_some_and(|label| label.source == queue.source_id)
        };
        let stream = handle(deployment, queue)?;
        Ok(Self { info: stream.info().await.map_err(failed)?.filter(is_ours), stream, holes: None })
    }

    pub fn label(&self) -> Option<StreamLabel> {
        self.info.as_ref()?.config.label()
    }

    /// Fetches the list of deleted sequences, so that [`holds`](Self::holds) needs no request for each message. That is
    /// sound only if the stream still has the outbox's anchor message, which shows that no sequence has been reused.
    pub async fn prepare_for_many(&mut self, queue: &Queue) -> Result<(), BrokerError> {
        let Some((StreamInfo { state, .. }, sequence)) = self.info.as_ref().zip(queue.anchor_sequence) else {
            return Ok(());
        };
        let is_it =
            |found: StreamMessage| found.headers.get("Nats-Msg-Id").map(|id| id.as_str()) == queue.anchor_id.as_deref();
        if state.holes() <= Stream::MOST_HOLES_LISTED
            && self.stream.message(sequence.unsigned_abs()).await?.is_some_and(is_it)
        {
            let (_, listed) = self.stream.holes().await?;
            self.holes = Some(listed).filter(|listed| listed.len() as u64 == state.holes());
        }
        Ok(())
    }

    /// Whether the message is still at the sequence on its receipt.
    pub async fn holds(&self, sequence: i64, message_id: &str) -> Result<bool, BrokerError> {
        let at = sequence.unsigned_abs();
        match (&self.info, &self.holes) {
            (Some(info), _) if at < info.state.first_seq => Ok(false),
            (Some(info), Some(holes)) if at <= info.state.last_seq => Ok(holes.binary_search(&at).is_err()),
            _ => Ok(self.stored_at(sequence, message_id).await?.is_some()),
        }
    }

    /// When the broker stored the message, if it is still there. The time on its receipt is a little later, often after
    /// the delivery, and would put a timeline out of order.
    pub async fn stored_at(&self, sequence: i64, message_id: &str) -> Result<Option<DateTime<Utc>>, BrokerError> {
        let found = if self.info.is_some() { self.stream.message(sequence.unsigned_abs()).await? } else { None };
        let is_it = |body: &[u8]| Envelope::from_slice(body).is_ok_and(|envelope| envelope.message_id == message_id);
        Ok(found.filter(|message| is_it(&message.payload)).map(|message| message.time))
    }

    pub async fn progress(&self) -> Result<Progress, BrokerError> {
        Ok(Progress::new(if self.info.is_some() { self.stream.durables().await? } else { Vec::new() }))
    }

    /// The partition's first message after a sequence. If that is from before the queue grew, it may belong to another
    /// partition that was split from the same one.
    pub async fn next_in(
        &self,
        label: &StreamLabel,
        partition: u16,
        mut after: u64,
    ) -> Result<Option<StreamMessage>, BrokerError> {
        let Stream { jetstream, queue, .. } = &self.stream;
        loop {
            let (stored_in, through) = label.stored_in(partition, after);
            let subjects = jetstream.namespace.partition_subjects(queue, stored_in);
            match self.stream.next_message(after + 1, &subjects).await?.filter(|next| next.sequence <= through) {
                None if through < u64::MAX => after = through,
                next => return Ok(next),
            }
        }
    }
}
