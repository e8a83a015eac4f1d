//! Notices when the broker has lost messages that it confirmed, which can happen because JetStream confirms a message
//! before it syncs it to disk.

use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{Stream, StreamInfo};

/// A message that the broker has confirmed. A crash loses only the end of a stream, so while this message is still at
/// its sequence, the earlier ones have survived too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Anchor {
    pub sequence: i64,
    /// Its `Nats-Msg-Id`.
    pub id: String,
}

impl Anchor {
    /// Whether the message at its sequence is this one. `None` if there is no message.
    pub async fn is_present(&self, stream: &Stream) -> Result<Option<bool>, BrokerError> {
        let message = stream.message(self.sequence.unsigned_abs()).await?;
        Ok(message.map(|message| message.headers.get(NATS_MESSAGE_ID).is_some_and(|id| id.as_str() == self.id)))
    }

    /// Looks for the message on the stream. It looks twice before it reports a loss, because a cluster's new leader
    /// answers before it has applied its whole log.
    pub async fn find(&self, stream: &Stream) -> Result<Presence, BrokerError> {
        match self.look(stream).await? {
            Presence::Lost => tokio::time::sleep(Duration::from_millis(250)).await,
            place => return Ok(place),
        }
        self.look(stream).await
    }

    async fn look(&self, stream: &Stream) -> Result<Presence, BrokerError> {
        let is_under_first = |info: StreamInfo| self.sequence.unsigned_abs() < info.state.first_seq;
        Ok(match self.is_present(stream).await? {
            Some(true) => Presence::There,
            None if stream.info().await?.is_some_and(is_under_first) => Presence::Dropped,
            _ => Presence::Lost,
        })
    }
}

/// What has become of a confirmed message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    There,
    /// It is under the stream's first sequence. Only its age tells whether it expired or was lost.
    Dropped,
    Lost,
}

/// Follows the confirmations as they arrive. If their sequences are consecutive, checking the highest covers them all.
/// Any other confirmation is noted in `to_verify`, and gets a check of its own.
#[derive(Debug, Default)]
pub(crate) struct Chain {
    pub highest: Option<Anchor>,
    pub to_verify: Vec<Anchor>,
}

impl Chain {
    pub fn confirm(&mut self, confirmed: Anchor, duplicate: bool) {
        let highest = self.highest.as_ref().map_or(0, |highest| highest.sequence);
        if duplicate {
            // This answer came from the broker's table of recent ids, which can outlive the message.
            self.to_verify.push(confirmed.clone());
        }
        let follows = confirmed.sequence == highest + 1 || (duplicate && confirmed.sequence <= highest);
        if !follows && self.to_verify.last() != self.highest.as_ref() {
            // Another publisher came between, or the broker lost its tail and is counting from further back.
            self.to_verify.extend(self.highest.clone());
        }
        if confirmed.sequence > highest {
            self.highest = Some(confirmed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_verify(confirmations: &[(i64, bool)]) -> Vec<String> {
        let mut chain = Chain { highest: None, to_verify: Vec::new() };
        for (index, &(sequence, duplicate)) in confirmations.iter().enumerate() {
            chain.confirm(Anchor { sequence, id: format!("m{index}") }, duplicate);
        }
        chain.to_verify.into_iter().map(|anchor| anchor.id).collect()
    }

    #[test]
    fn an_unbroken_run_needs_only_its_last_message_checked() {
        assert_eq!(to_verify(&[(1, false), (2, false), (3, false)]), [""; 0]);
    }

    #[test]
    fn a_tail_that_is_lost_and_written_over_within_one_batch_is_doubted() {
        assert_eq!(to_verify(&[(1, false), (2, false), (3, false), (2, false), (3, false), (4, false)]), ["m2"]);
    }

    #[test]
    fn every_duplicate_is_doubted() {
        assert_eq!(to_verify(&[(1, false), (2, false), (1, true), (3, false)]), ["m2"]);
    }
}
