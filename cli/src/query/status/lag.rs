//! How many messages wait for a consumer, on the stream or only in the outbox.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use futures_util::future::try_join_all;
use jetbox_core::Envelope;
use jetbox_runtime::BrokerError;

use crate::query::Database;
use crate::query::consumers::Inbox;
use crate::query::progress::Place;
use crate::query::queues::Queue;
use crate::query::scan::{self, statuses_in};
use crate::query::stream::StreamView;

/// How many messages are fetched, one by one, to count those of partitions that have no durable.
pub(super) const MOST_FETCHED: u64 = 2000;
/// How many of the messages that wait on the stream, and of those that wait to be sent again, are looked into.
const MOST_EXAMINED: i32 = 10_000;

#[derive(Default)]
pub(super) struct Lag {
    pub messages: u64,
    pub is_at_least: bool,
    pub first_enqueued: Option<DateTime<Utc>>,
    pub first_stored: Option<DateTime<Utc>>,
    /// Of the oldest message that its checkpoints have not passed, by the producer's clock.
    pub first_published: Option<DateTime<Utc>>,
}

/// Says which server failed, so that the failure is charged to the right stage.
#[derive(Debug, thiserror::Error)]
#[error("a server did not answer")]
pub(super) enum Unanswered {
    Outbox(sqlx::Error),
    Broker(#[from] BrokerError),
    Inbox(anyhow::Error),
}

/// A partition in which something waits.
struct Waiting {
    partition: u16,
    first_sequence: u64,
    stored_at: DateTime<Utc>,
    enqueued_at: DateTime<Utc>,
    message_id: Option<String>,
    /// How many messages wait, if the partition has a durable to count them.
    messages: Option<u64>,
}

/// What the outbox's log has after a consumer's checkpoints.
#[derive(sqlx::FromRow)]
pub(super) struct Logged {
    messages: i64,
    first_published_at: Option<DateTime<Utc>>,
    pub first_enqueued_at: Option<DateTime<Utc>>,
    first_positions: Vec<i64>,
    /// The producer's clock, as the query ran.
    now: DateTime<Utc>,
}

pub(super) async fn in_log(
    outbox: &Database,
    queue: &Queue,
    numbers: &[i64],
    start_at: Option<DateTime<Utc>>,
) -> sqlx::Result<Logged> {
    // Checkpoints are a moment old, so the latest messages are left to the durables.
    let sql = "select *, now() from outbox.backlog($1,
             array(select greatest(one, outbox.number_before($1, $3)) from unnest($2) one), now() - interval '5s')";
    outbox.sql.one(sql!(sql, queue.id, numbers, start_at)).await
}

/// `places` are those of the consumer's durables, if they could be listed.
pub(super) async fn of(
    outbox: &Database,
    queue: &Queue,
    inbox: &Inbox,
    view: &StreamView,
    places: Option<&BTreeMap<u16, Place>>,
) -> Result<Lag, Unanswered> {
    let logged = in_log(outbox, queue, &inbox.numbers, inbox.start_at).await.map_err(Unanswered::Outbox)?;
    let clock_behind = Utc::now() - logged.now;
    let lag =
        Lag { first_published: logged.first_published_at, ..on_stream(outbox, queue, inbox, view, places).await? };
    // The durables count more exactly, but only what the stream has. So the log matters only if it has something older.
    let is_older = |time: Option<_>| time.is_some() && (lag.first_enqueued.is_none() || time < lag.first_enqueued);
    if !is_older(logged.first_enqueued_at) {
        return Ok(lag);
    }

    // A checkpoint can trail the work, as while its reader starts again. A message that the inbox knows does not wait.
    let mut kept = scan::at(outbox, queue, &logged.first_positions).await.map_err(Unanswered::Outbox)?;
    kept.sort_by_key(|one| one.enqueued_at);
    let ids = kept.iter().map(|one| one.message_id.as_str()).collect();
    let known = statuses_in(inbox, ids).await.map_err(Unanswered::Inbox)?;
    let (first_enqueued, first_published) = match kept.iter().find(|one| !known.contains_key(&one.message_id)) {
        // Some were pruned, and cannot be looked up.
        _ if kept.len() < logged.first_positions.len().max(1) => (logged.first_enqueued_at, logged.first_published_at),
        Some(first) => (Some(first.enqueued_at), first.published_at.or(logged.first_published_at)),
        None if logged.messages.unsigned_abs() == kept.len() as u64 => return Ok(lag),
        None => kept.last().map(|last| (Some(last.enqueued_at), last.published_at)).unwrap_or_default(),
    };
    if !is_older(first_enqueued) {
        return Ok(lag);
    }
    let messages = lag.messages.max(logged.messages.unsigned_abs() - known.len() as u64);
    Ok(Lag { messages, first_enqueued, first_stored: first_published.map(|time| time + clock_behind), ..lag })
}

async fn on_stream(
    outbox: &Database,
    queue: &Queue,
    inbox: &Inbox,
    view: &StreamView,
    places: Option<&BTreeMap<u16, Place>>,
) -> Result<Lag, Unanswered> {
    let Some((state, label)) = view.info.as_ref().map(|info| &info.state).zip(view.label()) else {
        return Ok(Lag::default());
    };
    let partitions = 0..label.partitions;
    let waiting = partitions.clone().map(async |partition| {
        let checkpoint = inbox.resumes_after(partition, &label);
        // A durable from before a restore or a rewind is ahead of the database, which is the authority.
        let place = places.and_then(|places| places.get(&partition));
        let place = place.filter(|_| inbox.checkpoint(partition) > 0 || inbox.is_reading());
        if checkpoint >= state.last_seq || place.is_some_and(|place| place.waiting == 0) {
            return Ok(None);
        }
        let settled = place.map_or(checkpoint, |place| place.settled.max(checkpoint));
        Ok::<_, BrokerError>(view.next_in(&label, partition, settled).await?.map(|first| {
            let envelope = Envelope::from_slice(&first.payload).ok();
            Waiting {
                partition,
                first_sequence: first.sequence,
                stored_at: first.time,
                enqueued_at: envelope.as_ref().and_then(|envelope| envelope.enqueued_at).map_or(first.time, Into::into),
                message_id: envelope.map(|envelope| envelope.message_id),
                messages: place.map(|place| place.waiting),
            }
        }))
    });
    let waiting: Vec<Waiting> = try_join_all(waiting).await?.into_iter().flatten().collect();
    let oldest = oldest_unprocessed(outbox, queue, inbox, &waiting, state.last_seq).await?;
    let from_start = |time: Option<DateTime<Utc>>| time.map(|time| time.max(inbox.start_at.unwrap_or(time)));
    let mut lag = Lag {
        messages: waiting.iter().filter_map(|one| one.messages).sum(),
        first_enqueued: from_start(oldest),
        first_stored: from_start(waiting.iter().map(|one| one.stored_at).min()),
        ..Lag::default()
    };

    let uncounted: Vec<_> = waiting.iter().filter(|one| one.messages.is_none()).collect();
    let mut fetch_through = state.last_seq;
    if !uncounted.is_empty() && places.is_some_and(BTreeMap::is_empty) {
        // The consumer has stopped, so every message past its furthest checkpoint waits, and need not be fetched.
        let furthest = partitions.map(|partition| inbox.resumes_after(partition, &label)).max().unwrap_or(0);
        fetch_through = furthest.max(state.first_seq.saturating_sub(1)).min(state.last_seq);
        lag.messages += (state.last_seq - fetch_through).min(state.messages);
    }
    let count = async |one: &&Waiting| {
        let (mut count, mut next) = (0, Some(one.first_sequence));
        while let Some(sequence) = next.filter(|sequence| *sequence <= fetch_through) {
            if count * uncounted.len() as u64 >= MOST_FETCHED {
                return Ok((count, true));
            }
            (count, next) =
                (count + 1, view.next_in(&label, one.partition, sequence).await?.map(|message| message.sequence));
        }
        Ok::<_, BrokerError>((count, false))
    };
    for (count, is_cut_off) in try_join_all(uncounted.iter().map(count)).await? {
        lag.messages += count;
        lag.is_at_least |= is_cut_off;
    }
    Ok(lag)
}

/// When the oldest message that still has to be processed was enqueued.
///
/// That need not be the first one on the stream. A relay that works off a backlog stores old messages behind younger ones, a
/// message that the stream has lost waits in the outbox, and the first one may be a copy of one that is done. This looks
/// into a limited number of messages; [`in_log`] finds what waits behind more copies than that.
async fn oldest_unprocessed(
    outbox: &Database,
    queue: &Queue,
    inbox: &Inbox,
    waiting: &[Waiting],
    last_sequence: u64,
) -> Result<Option<DateTime<Utc>>, Unanswered> {
    let from = waiting.iter().map(|one| one.first_sequence).min().unwrap_or(last_sequence + 1);
    let firsts = waiting.iter().filter_map(|one| one.message_id.as_deref());
    let copies = statuses_in(inbox, firsts.collect()).await.map_err(Unanswered::Inbox)?;
    let is_copy = |one: &&Waiting| one.message_id.as_ref().is_some_and(|id| copies.contains_key(id));
    let oldest_first = waiting.iter().filter(|one| !is_copy(one)).map(|one| one.enqueued_at).min();

    let query = sql!("select * from outbox.copies_after($1, $2, $3)", queue.id, from.cast_signed(), MOST_EXAMINED);
    let (positions, sequences): (Vec<i64>, Vec<Option<i64>>) =
        outbox.sql.one(query).await.map_err(Unanswered::Outbox)?;
    let mut older = scan::at(outbox, queue, &positions).await.map_err(Unanswered::Outbox)?;
    let sequences: BTreeMap<_, _> = positions.into_iter().zip(sequences).collect();
    older.retain(|kept| {
        let is_ahead = |sequence: i64| {
            let partition = kept.partition(queue);
            waiting.iter().any(|one| one.partition == partition && one.first_sequence < sequence.unsigned_abs())
        };
        sequences[&kept.position].is_none_or(is_ahead)
            && inbox.pruned_before.max(inbox.start_at) < Some(kept.enqueued_at)
            && oldest_first.is_none_or(|first| kept.enqueued_at < first)
    });
    let ids = older.iter().map(|kept| kept.message_id.as_str()).collect();
    let known = statuses_in(inbox, ids).await.map_err(Unanswered::Inbox)?;
    let unprocessed = older.iter().filter(|kept| !known.contains_key(&kept.message_id));
    Ok(unprocessed.map(|kept| kept.enqueued_at).chain(oldest_first).min())
}
