//! Moves delayed messages into the queue as they fall due.

use std::time::Duration;

use super::chores::Chores;
use crate::interruption::Interruption;
use crate::rest::Rest;
use crate::store::Store;

/// A message that is scheduled for sooner than the next look is late by up to this much.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Leaves the session free for receipts, also while a due message is locked by an open transaction.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

pub(crate) async fn enqueue_due(store: &Store, chores: &Chores, rest: &Rest) -> Result<(), Interruption> {
    loop {
        let next_due = chores.insist("release delayed messages", || store.enqueue_due()).await?;
        rest.pause(next_due.unwrap_or(LONGEST_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}
