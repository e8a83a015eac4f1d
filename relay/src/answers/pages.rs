//! A page of the messages that a partition has missed.

use jetbox_runtime::log::{Content, Entry, Item, Page, Wanted};

use crate::store::{Logged, Store};

const MOST_MESSAGES: usize = 1000;
const MOST_BYTES: usize = 1 << 20;

/// `settled` is at least the number that is wanted. A page ends with the message that fills `max_payload`.
pub(super) async fn read(store: &Store, wanted: &Wanted, settled: i64, max_payload: usize) -> sqlx::Result<Page> {
    let (partitions, most_messages) = (wanted.partitions.max(1), wanted.most_messages.min(MOST_MESSAGES));
    let wanted = Wanted { partitions, most_messages, ..wanted.clone() };
    let most_bytes = wanted.most_bytes.min(MOST_BYTES).min(max_payload / 2);
    let _turn = store.turn_to_serve().await;
    // A message that is not there has been pruned since the log was read, or was deleted by hand.
    match read_once(store, &wanted, settled, most_bytes).await? {
        (_, true) => read_once(store, &wanted, settled, most_bytes).await.map(|(page, _)| page),
        (page, false) => Ok(page),
    }
}

/// Also returns whether the outbox lacks a message that the log has as kept.
async fn read_once(store: &Store, wanted: &Wanted, settled: i64, most_bytes: usize) -> sqlx::Result<(Page, bool)> {
    let (start, rows, is_whole) = store.log_rows(wanted).await?;
    // Second, so that a row which has left the log meanwhile is not taken for one that never was.
    let horizon = store.horizon().await?;
    let plan = wanted.plan(start, &rows, is_whole.then_some(settled), &horizon);
    let positions = plan.entries.iter().filter_map(|(_, entry)| match entry {
        Entry::Kept { position } => Some(*position),
        Entry::Pruned { .. } => None,
    });
    let mut messages = store.read_logged(&Vec::from_iter(positions), most_bytes).await?.into_iter();

    let (through, missing_through) = (plan.through, plan.missing_through);
    let (pruned_number, forgotten_at) = (horizon.pruned_number, horizon.forgotten_at);
    let mut page = Page { items: Vec::new(), through, missing_through, pruned_number, forgotten_at };
    let (mut last, mut lacks_one) = (start, false);
    for (number, entry) in plan.entries {
        let (sequence, content) = match entry {
            Entry::Pruned { message_id, sequence } => (sequence, Some(Content::Pruned { message_id })),
            Entry::Kept { position } => match messages.next() {
                None => return Ok((Page { through: last, ..page }, lacks_one)),
                Some((_, Logged::Void)) => (0, None),
                Some((sequence, Logged::Unreadable { message_id })) => {
                    lacks_one = true;
                    (sequence, Some(Content::Pruned { message_id }))
                }
                // Old messages have no hash in the log, so each partition is offered all of them.
                Some((_, Logged::Message(message))) if message.partition(wanted.partitions) != wanted.partition => {
                    (0, None)
                }
                Some((sequence, Logged::Message(message))) => {
                    let (traceparent, body) = (message.traceparent.map(Into::into), message.body);
                    (sequence, Some(Content::Kept { position, traceparent, length: body.len(), body }))
                }
            },
        };
        page.items.extend(content.map(|content| Item { number, sequence, content }));
        last = number;
    }
    Ok((page, lacks_one))
}
