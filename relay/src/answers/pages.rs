//! Builds a page of the messages that a partition has missed, from the log and the outbox.

use jetbox_runtime::log::{Content, Entry, Item, Page, Wanted};

use crate::store::{Logged, Store};

const MOST_MESSAGES: usize = 1000;
const MOST_BYTES: usize = 1 << 20;

/// `settled` is the leader's `Heads::settled`, up to which the log is complete. It must be at least `wanted.through`.
pub(super) async fn read(store: &Store, mut wanted: Wanted, settled: i64, max_payload: usize) -> sqlx::Result<Page> {
    wanted.partitions = wanted.partitions.max(1);
    wanted.most_messages = wanted.most_messages.min(MOST_MESSAGES);
    // The message that crosses the limit is still included, so half of the broker's `max_payload` is left for it.
    wanted.most_bytes = wanted.most_bytes.min(MOST_BYTES).min(max_payload / 2);
    let _turn = store.turn_to_serve().await;
    // A message can be pruned between the reads of the log and of the outbox. A second read then finds it in the log as
    // pruned. If it is still missing, somebody deleted it by hand.
    match read_once(store, &wanted, settled).await? {
        (_, true) => read_once(store, &wanted, settled).await.map(|(page, _)| page),
        (page, false) => Ok(page),
    }
}

/// Also returns whether the outbox lacks a message that the log lists as kept.
async fn read_once(store: &Store, wanted: &Wanted, settled: i64) -> sqlx::Result<(Page, bool)> {
    let (start, rows, is_whole) = store.log_rows(wanted).await?;
    // Read after the rows, so that the horizon covers any row that was deleted before they were read.
    let horizon = store.horizon().await?;
    let plan = wanted.plan(start, &rows, is_whole.then_some(settled), &horizon);
    let positions = plan.entries.iter().filter_map(|(_, entry)| match entry {
        Entry::Kept { position } => Some(*position),
        Entry::Pruned { .. } => None,
    });
    let mut messages = store.read_logged(&Vec::from_iter(positions), wanted.most_bytes).await?.into_iter();

    let (through, missing_through) = (plan.through, plan.missing_through);
    let (pruned_number, forgotten_at) = (horizon.pruned_number, horizon.forgotten_at);
    let mut page = Page { items: Vec::new(), through, missing_through, pruned_number, forgotten_at };
    let (mut last, mut lacks_one) = (start, false);
    for (number, entry) in plan.entries {
        let (sequence, content) = match entry {
            Entry::Pruned { message_id, sequence } => (sequence, Some(Content::Pruned { message_id })),
            Entry::Kept { position } => match messages.next() {
                // The page has reached its size, so it ends before this entry.
                None => return Ok((Page { through: last, ..page }, lacks_one)),
                Some((sequence, Logged::Unreadable { message_id })) => {
                    lacks_one = true;
                    (sequence, Some(Content::Pruned { message_id }))
                }
                // The log has no hash for a message from before schema version 5, so the plan may include those of
                // other partitions.
                Some((sequence, Logged::Message(message)))
                    if message.partition(wanted.partitions) == wanted.partition =>
                {
                    let (traceparent, body) = (message.traceparent.map(Into::into), message.body);
                    (sequence, Some(Content::Kept { position, traceparent, length: body.len(), body }))
                }
                Some(_) => (0, None),
            },
        };
        page.items.extend(content.map(|content| Item { number, sequence, content }));
        last = number;
    }
    Ok((page, lacks_one))
}
