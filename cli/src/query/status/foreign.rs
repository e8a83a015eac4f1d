//! How many messages wait for a consumer on a foreign stream.

use jetbox_runtime::BrokerError;

use super::lag::{Lag, MOST_FETCHED};
use crate::query::consumers::Inbox;
use crate::query::progress::Place;
use crate::query::stream::StreamView;

/// `place` is that of the consumer's durable, if it has one.
pub(super) async fn lag(inbox: &Inbox, view: &StreamView, place: Option<&Place>) -> Result<Lag, BrokerError> {
    let Some(info) = &view.info else { return Ok(Lag::default()) };
    let (checkpoint, filter) = (inbox.foreign_checkpoint(info), info.narrowed_by(inbox.subject.as_deref()));
    let next = async |after: u64| view.stream.next_stored(after + 1, filter.unwrap_or(">")).await;
    // A durable from before a restore or a rewind is ahead of the database, which is the authority.
    let place = place.filter(|_| checkpoint > 0 || inbox.is_reading());
    let settled = place.map_or(checkpoint, |place| place.settled.max(checkpoint));
    let Some(first) = next(settled).await?.filter(|_| place.is_none_or(|place| place.waiting > 0)) else {
        return Ok(Lag::default());
    };

    let stored_at = Some(first.time).max(inbox.start_at);
    let most = (info.state.last_seq.saturating_sub(first.sequence) + 1).min(info.state.messages.max(1));
    let mut lag = Lag { messages: most, first_enqueued: stored_at, first_stored: stored_at, ..Lag::default() };
    if let Some(place) = place {
        lag.messages = most.min(place.waiting);
    } else if filter.is_some() {
        let mut sequence = Some(first.sequence);
        lag.messages = 0;
        while let Some(after) = sequence.filter(|_| lag.messages < MOST_FETCHED) {
            (lag.messages, sequence) = (lag.messages + 1, next(after).await?.map(|message| message.sequence));
        }
        lag.is_at_least = sequence.is_some();
    }
    Ok(lag)
}
