//! What the broker says of a queue's stream.

use chrono::{DateTime, Utc};
use jetbox_core::Envelope;
use jetbox_runtime::BrokerError;
use jetbox_runtime::internal::{Cause, Progress, Stream, StreamInfo, StreamMessage};

use super::Deployment;
use super::observed::Unread;
use super::queues::Queue;

pub struct StreamView {
    pub stream: Stream,
    /// `None` if there is no such stream, or it belongs to another database.
    pub info: Option<StreamInfo>,
    /// Every receipt within the stream's ends is true, so no message has to be fetched to check one.
    is_intact: bool,
}

/// In the namespace that the queue is published in, whatever `--namespace` says.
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
        Self::ask(handle(deployment, queue)?, queue)
            .await
            .map_err(|error| Unread::Failed(Cause::of_broker(&error), error.to_string()))
    }

    async fn ask(stream: Stream, queue: &Queue) -> Result<Self, BrokerError> {
        let is_ours = |info: &StreamInfo| info.config.label().is_some_and(|label| label.source == queue.source_id);
        let info = stream.info().await?.filter(is_ours);
        let mut is_intact = false;
        if let (Some(StreamInfo { state, .. }), Some(sequence)) = (&info, queue.anchor_sequence)
            && state.messages == (state.last_seq + 1).saturating_sub(state.first_seq)
        {
            let anchor = stream.message(sequence.unsigned_abs()).await?;
            is_intact = anchor.is_some_and(|message| {
                message.headers.get("Nats-Msg-Id").map(|id| id.as_str()) == queue.anchor_id.as_deref()
            });
        }
        Ok(Self { stream, info, is_intact })
    }

    /// Whether the message is still at the sequence on its receipt.
    pub async fn holds(&self, sequence: i64, message_id: &str) -> Result<bool, BrokerError> {
        match &self.info {
            Some(info) if sequence.unsigned_abs() < info.state.first_seq => Ok(false),
            Some(info) if self.is_intact && sequence.unsigned_abs() <= info.state.last_seq => Ok(true),
            _ => Ok(self.stored_at(sequence, message_id).await?.is_some()),
        }
    }

    /// When the broker stored it, if it is still there. The receipt comes a little later, often after the delivery.
    pub async fn stored_at(&self, sequence: i64, message_id: &str) -> Result<Option<DateTime<Utc>>, BrokerError> {
        let found = if self.info.is_some() { self.stream.message(sequence.unsigned_abs()).await? } else { None };
        let is_it = |body: &[u8]| Envelope::from_slice(body).is_ok_and(|envelope| envelope.message_id == message_id);
        Ok(found.filter(|message| is_it(&message.payload)).map(|message| message.time))
    }

    pub async fn progress(&self) -> Result<Progress, BrokerError> {
        Ok(Progress::new(if self.info.is_some() { self.stream.durables().await? } else { Vec::new() }))
    }

    /// The partition's first message after a sequence.
    pub async fn next_in(&self, partition: u16, after: u64) -> Result<Option<StreamMessage>, BrokerError> {
        let Stream { jetstream, queue, .. } = &self.stream;
        self.stream.next_message(after + 1, &jetstream.namespace.partition_subjects(queue, partition)).await
    }
}
