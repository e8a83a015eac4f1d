//! Gets a partition's missing messages from the relay, and stops it at one that is gone for good.

use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_core::wire;
use jetbox_runtime::log::{self, Content, Item, Page, Wanted};
use jetbox_runtime::trouble::{Cause, Work};

use super::ends::CLOCK_MARGIN;
use super::error::ReadError;
use super::feed::Feed;
use crate::inbound::Received;
use crate::store::Lease;

const PAGE: usize = 500;
/// The relay serves one page at a time, to all of its queues' partitions.
const PATIENCE: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Duration = Duration::from_millis(250);
const BETWEEN_TRIES_AT_A_GAP: Duration = Duration::from_secs(1);

/// One partition's, for as long as it is owned.
pub(super) struct CatchUp {
    work: Work,
    partitions: u16,
    /// Up to this number it is reading again, after a rewind.
    reached: i64,
    rewound_to: Option<DateTime<Utc>>,
    pruned_before: Option<DateTime<Utc>>,
    accepted_through: i64,
    /// While its number is this one, it is new or reset and has had no message. What is missing is then only history.
    new_at: Option<i64>,
    /// Its number when it recorded a gap.
    stopped_at: Option<i64>,
}

impl CatchUp {
    pub fn new(lease: &Lease, work: Work) -> Self {
        Self {
            work,
            partitions: lease.partitions as u16,
            reached: lease.reached.unwrap_or(0),
            rewound_to: lease.rewound_to,
            pruned_before: lease.pruned_before,
            accepted_through: lease.accepted_through,
            new_at: lease.number.filter(|number| *number == 0 && lease.reached.is_none()),
            stopped_at: lease.has_gap.then_some(lease.number.unwrap_or(0)),
        }
    }

    /// Takes a gap off the record once the partition is past it, as when its message has turned up.
    pub async fn note_progress(&mut self, feed: &Feed<'_>) -> Result<(), ReadError> {
        if feed.cursor.is_catching_up.swap(false, Ordering::Relaxed) {
            self.work.succeeded();
        }
        if self.stopped_at.is_some_and(|number| feed.cursor.chain().seen() > number) {
            feed.intake.queries.note_gap(feed.owned.lease, 0, 0).await?;
            self.stopped_at = None;
        }
        Ok(())
    }

    /// Moves the chain towards `through` by one page, or waits a moment if it cannot. The caller then looks again.
    pub async fn fetch(&mut self, feed: &mut Feed<'_>, through: i64) -> Result<(), ReadError> {
        feed.pulse.beat();
        feed.flush().await?;
        feed.cursor.is_catching_up.store(true, Ordering::Relaxed);
        let Some(ends) = feed.intake.ends.get() else {
            tokio::time::sleep(BETWEEN_TRIES).await;
            return Ok(());
        };
        let wanted = self.wanted(feed, through, ends.gone_through);
        let (cause, why) =
            match log::ask_for_page(&feed.intake.stream, ends.label.source, wanted.clone(), PATIENCE).await {
                Ok(Some(page)) => {
                    self.work.succeeded();
                    return self.take(feed, &wanted, page).await;
                }
                Ok(None) => (Cause::WaitsForRelay, "no relay answers".to_owned()),
                Err(error) if !feed.cursor.is_connected() => return Err(error.into()),
                Err(error) if Cause::of_broker(&error) == Cause::BrokerPermissions => {
                    (Cause::LogPermissions, error.to_string())
                }
                Err(error) => (Cause::WaitsForRelay, error.to_string()),
            };
        let why = format!("partition {} lacks a message, and waits to get it from the outbox: {why}", wanted.partition);
        if self.work.error().is_none() {
            feed.intake.report.trouble("cannot catch up yet", &why);
        }
        self.work.failed(cause, &why);
        tokio::time::sleep(BETWEEN_TRIES).await;
        Ok(())
    }

    fn wanted(&self, feed: &Feed<'_>, through: i64, dropped_through: u64) -> Wanted {
        let after = feed.cursor.chain().seen();
        let early = |time: Option<DateTime<Utc>>| time?.checked_sub_signed(CLOCK_MARGIN);
        let start = early(feed.intake.start_at);
        let again =
            early(self.rewound_to.max(self.pruned_before)).filter(|time| after < self.reached && Some(*time) > start);
        Wanted {
            partition: feed.owned.number,
            partitions: self.partitions,
            after,
            through,
            skip: again.map(|time| (self.reached, time)).or(start.map(|time| (i64::MAX, time))),
            dropped_through,
            most_messages: PAGE,
            most_bytes: feed.share().bytes,
        }
    }

    async fn take(&mut self, feed: &mut Feed<'_>, wanted: &Wanted, page: Page) -> Result<(), ReadError> {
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
                Ok(message) if self.is_for(feed, &message, number) => {
                    if feed.is_full(share) {
                        feed.room().await?;
                    }
                    (is_new, taken) = (false, taken + 1);
                    let ticket = feed.ticket(message.body.len(), None, Some(number));
                    feed.add(message, ticket);
                }
                Ok(_) => {}
                Err(_) if is_new => lacks_history = true,
                Err(id) => {
                    let is_lacking = !self.is_excused(number) && !feed.intake.queries.has_message(&id).await?;
                    if is_lacking && self.stops(feed, number, pruned_number).await? {
                        return Ok(());
                    }
                }
            }
        }
        feed.cursor.chain().skip_to(through);
        self.new_at = (is_new && through < wanted.through).then_some(through);
        feed.intake.report.caught_up(wanted.partition, taken);
        feed.flush().await?;
        let from = forgotten_at.unwrap_or_else(Utc::now);
        if lacks_history && feed.intake.queries.note_history(from).await? {
            feed.intake.report.history_is_missing(from);
        }
        Ok(())
    }

    /// After a rewind, a message whose outcome has been pruned would take effect twice.
    fn is_for(&self, feed: &Feed<'_>, message: &Received, number: i64) -> bool {
        let is_forgotten = number <= self.reached && Some(message.enqueued_at) < self.pruned_before;
        let partition = message.aggregate().map(|(kind, id)| wire::partition(kind, id, self.partitions));
        partition == Some(feed.owned.number) && !is_forgotten
    }

    fn is_excused(&self, number: i64) -> bool {
        number <= self.reached.max(self.accepted_through)
    }

    /// Whether the partition must wait for an operator, because the message with this number is gone. One acceptance
    /// covers all that has been pruned by now, or the operator would be asked again for each message.
    async fn stops(&mut self, feed: &mut Feed<'_>, missing: i64, pruned_number: i64) -> Result<bool, ReadError> {
        if self.is_excused(missing) {
            return Ok(false);
        }
        feed.flush().await?;
        self.accepted_through =
            feed.intake.queries.note_gap(feed.owned.lease, missing, missing.max(pruned_number)).await?;
        if self.is_excused(missing) {
            return Ok(false);
        }
        let seen = feed.cursor.chain().seen();
        if self.stopped_at.replace(seen).is_none() {
            feed.intake.report.gap(feed.owned.number);
        }
        tokio::time::sleep(BETWEEN_TRIES_AT_A_GAP).await;
        Ok(true)
    }
}

/// The message, or the id of one that has been pruned and is not on the stream either.
async fn read(feed: &Feed<'_>, item: Item, dropped_through: u64) -> Result<Result<Received, String>, ReadError> {
    let (Item { sequence, content, .. }, intake) = (item, feed.intake);
    Ok(match content {
        Content::Kept { position, traceparent, body, .. } => {
            let message = Received::new(&intake.routes, body, traceparent, sequence.cast_signed(), Utc::now());
            Ok(Received { position: Some(position), ..message })
        }
        Content::Pruned { message_id } => {
            feed.pulse.beat();
            let stored = if sequence > dropped_through { intake.stream.message(sequence).await? } else { None };
            let found = stored.map(|stored| {
                Received::delivered(
                    &intake.routes,
                    Some(&stored.headers),
                    stored.payload,
                    sequence.cast_signed(),
                    stored.time,
                )
            });
            // After a loss, the broker gives the same sequence to another message.
            found.filter(|message| message.id == message_id).ok_or(message_id)
        }
    })
}
