//! Fetches from the relay the messages that a partition has not found on the stream.
//!
//! A message that is in neither the stream nor the outbox is a *gap*. The partition stops there until an operator accepts
//! the loss.

use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::Utc;
use jetbox_core::wire;
use jetbox_runtime::log::{self, Content, Item, Page, Wanted};
use jetbox_runtime::trouble::{Cause, Interruption, Work};

use super::feed::Feed;
use crate::inbound::Received;
use crate::instance::Instance;
use crate::schedule::OwnedPartition;
use crate::source::context::Context;
use crate::source::ends::with_clock_margin;

const PAGE: usize = 500;
/// Long, because the relay serves one page at a time to all partitions of all its queues.
const TIMEOUT: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Duration = Duration::from_millis(250);
const BETWEEN_TRIES_AT_A_GAP: Duration = Duration::from_secs(1);

/// The state of one partition's catch-up. It outlives durables, and lasts as long as the partition is owned.
pub(super) struct CatchUp {
    work: Work,
    /// A message up to this number may be missing without being a gap: an operator has accepted its loss, or the
    /// partition had passed it before a rewind.
    excused_through: i64,
    /// Set for a new or reset consumer, to the number that the partition has reached without getting any message. Until
    /// its first message, one that is gone counts as history from before the consumer's time, and not as a gap.
    new_at: Option<i64>,
    /// The partition's number when it recorded a gap.
    stopped_at: Option<i64>,
}

impl CatchUp {
    pub fn new(context: &Context, OwnedPartition { number, row, .. }: &OwnedPartition) -> Self {
        Self {
            work: context.instance.work(&format!("catching up in partition {number}")),
            excused_through: row.reached.unwrap_or(0).max(row.accepted_through),
            new_at: row.number.filter(|number| *number == 0 && row.reached.is_none()),
            stopped_at: row.has_gap.then_some(row.number.unwrap_or(0)),
        }
    }

    /// Call this when nothing is missing. It ends the catch-up, and clears a recorded gap once the partition is past it,
    /// as when the missing message has turned up.
    pub async fn note_progress(&mut self, feed: &Feed<'_>) -> sqlx::Result<()> {
        if feed.cursor.is_catching_up.swap(false, Ordering::Relaxed) {
            self.work.succeeded();
        }
        if self.stopped_at.is_some_and(|number| feed.cursor.chain().seen() > number) {
            feed.context.store.note_gap(feed.owned.lease, 0, 0).await?;
            self.stopped_at = None;
        }
        Ok(())
    }

    /// Moves the chain towards the number `through` by one page, or waits a moment if it cannot. The caller then checks
    /// again what is missing.
    pub async fn fetch(&mut self, feed: &mut Feed<'_>, through: i64) -> Result<(), Interruption> {
        let Instance { stream, report, .. } = &*feed.context.instance;
        feed.pulse.beat();
        feed.flush().await?;
        feed.cursor.is_catching_up.store(true, Ordering::Relaxed);
        let Some(ends) = feed.context.ends() else {
            tokio::time::sleep(BETWEEN_TRIES).await;
            return Ok(());
        };
        let wanted = wanted(feed, through, ends.gone_through);
        let (cause, why) = match log::ask_for_page(stream, ends.label.source, wanted.clone(), TIMEOUT).await {
            Ok(Some(page)) => {
                self.work.succeeded();
                return self.take(feed, &wanted, page).await;
            }
            Ok(None) => (Cause::WaitsForRelay, "no relay answers".to_owned()),
            Err(error) if feed.cursor.check_connection().is_err() => return Err(error.into()),
            Err(error) => match Cause::of_broker(&error) {
                Cause::BrokerPermissions => (Cause::LogPermissions, error.to_string()),
                _ => (Cause::WaitsForRelay, error.to_string()),
            },
        };
        let why = format!("partition {} lacks a message, and waits to get it from the outbox: {why}", wanted.partition);
        if self.work.error().is_none() {
            report.trouble("cannot catch up yet", &why);
        }
        self.work.failed(cause, &why);
        tokio::time::sleep(BETWEEN_TRIES).await;
        Ok(())
    }

    /// Feeds a page's messages in order, up to the first gap.
    async fn take(&mut self, feed: &mut Feed<'_>, wanted: &Wanted, page: Page) -> Result<(), Interruption> {
        let Context { instance, store, .. } = feed.context;
        let Page { items, through, missing_through, pruned_number, forgotten_at } = page;
        let mut is_new = self.new_at == Some(wanted.after);
        let mut lacks_history = is_new && missing_through > 0;
        if !is_new && self.stops(feed, missing_through, pruned_number).await? {
            return Ok(());
        }
        let (share, mut taken) = (feed.share(), 0);
        for item in items {
            let number = item.number;
            match read(feed, item, wanted.dropped_through).await? {
                Ok(message) if should_run(feed.owned, &message, number) => {
                    if feed.owned.window.used().fills(share) {
                        feed.wait_for_room().await?;
                    }
                    (is_new, taken) = (false, taken + 1);
                    let ticket = feed.cursor.ticket(message.body.len(), None, Some(number));
                    feed.add(message, ticket);
                }
                Ok(_) => {}
                Err(_) if is_new => lacks_history = true,
                Err(id) => {
                    let is_lacking = number > self.excused_through && !store.has_message(&id).await?;
                    if is_lacking && self.stops(feed, number, pruned_number).await? {
                        return Ok(());
                    }
                }
            }
        }
        feed.cursor.chain().skip_to(through);
        self.new_at = (is_new && through < wanted.through).then_some(through);
        instance.report.caught_up(wanted.partition, taken);
        feed.flush().await?;
        let from = forgotten_at.unwrap_or_else(Utc::now);
        if lacks_history && store.note_history(from).await? {
            instance.report.history_is_missing(from);
        }
        Ok(())
    }

    /// Records that the message with the number `missing` is gone, and returns whether the partition must wait for an
    /// operator. The gap reaches to `pruned_number`, so that one acceptance covers all that has been pruned by now.
    async fn stops(&mut self, feed: &mut Feed<'_>, missing: i64, pruned_number: i64) -> sqlx::Result<bool> {
        if missing <= self.excused_through {
            return Ok(false);
        }
        feed.flush().await?;
        let accepted = feed.context.store.note_gap(feed.owned.lease, missing, missing.max(pruned_number)).await?;
        self.excused_through = self.excused_through.max(accepted);
        if missing <= accepted {
            return Ok(false);
        }
        if self.stopped_at.replace(feed.cursor.chain().seen()).is_none() {
            feed.context.instance.report.gap(feed.owned.number);
        }
        tokio::time::sleep(BETWEEN_TRIES_AT_A_GAP).await;
        Ok(true)
    }
}

/// The request for the next page. The relay is told to skip what is older than the consumer's start. While the partition
/// reads again after a rewind, it also skips what is older than the rewind's time or than the pruned outcomes.
fn wanted(feed: &Feed<'_>, through: i64, dropped_through: u64) -> Wanted {
    let (row, after) = (&feed.owned.row, feed.cursor.chain().seen());
    let (start, reached) = (with_clock_margin(feed.context.instance.stored.start_at), row.reached.unwrap_or(0));
    let again =
        with_clock_margin(row.rewound_to.max(row.pruned_before)).filter(|at| after < reached && Some(*at) > start);
    Wanted {
        partition: feed.owned.number,
        partitions: row.partitions,
        after,
        through,
        skip: again.map(|time| (reached, time)).or(start.map(|time| (i64::MAX, time))),
        dropped_through,
        most_messages: PAGE,
        most_bytes: feed.share().bytes,
    }
}

/// False for a message of another partition. Also false, after a rewind, for one whose outcome has been pruned, because
/// it would take effect twice.
fn should_run(owned: &OwnedPartition, message: &Received, number: i64) -> bool {
    let is_forgotten = number <= owned.row.reached.unwrap_or(0) && Some(message.enqueued_at) < owned.row.pruned_before;
    let partition = message.aggregate().map(|(kind, id)| wire::partition(kind, id, owned.row.partitions));
    partition == Some(owned.number) && !is_forgotten
}

/// The item's message. The inner error is the id of a message that the outbox has pruned and the stream lacks too.
async fn read(feed: &Feed<'_>, item: Item, dropped_through: u64) -> Result<Result<Received, String>, Interruption> {
    let (Item { sequence, content, .. }, Instance { stream, routes, .. }) = (item, &*feed.context.instance);
    Ok(match content {
        Content::Kept { position, traceparent, body, .. } => {
            let message = Received::new(routes, body, traceparent, sequence.cast_signed(), Utc::now());
            Ok(Received { position: Some(position), ..message })
        }
        Content::Pruned { message_id } => {
            feed.pulse.beat();
            let stored = if sequence > dropped_through { stream.message(sequence).await? } else { None };
            let found = stored.map(|it| Received::delivered(routes, Some(&it.headers), it.payload, sequence, it.time));
            // After a loss, the broker gives the same sequence to another message.
            found.filter(|message| message.id == message_id).ok_or(message_id)
        }
    })
}
