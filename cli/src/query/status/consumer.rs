//! One consumer: what is parked in its inbox, and what waits for it on the stream.

use chrono::{DateTime, Utc};
use jetbox_runtime::trouble::Cause;

use super::lag::{self, Lag, Unanswered};
use super::{Inboxes, database, foreign, tenants};
use crate::query::consumers::{Consumer, Inbox};
use crate::query::observed::{ConsumerStatus, DatabaseState, InboxStatus, Unread};
use crate::query::progress::Progress;
use crate::query::queues::Queue;
use crate::query::stream::StreamView;
use crate::query::{Database, cause_of, describe};

pub(super) struct Context<'a> {
    /// Ages are counted up to this time, and not up to now. A message may have finished while a slow server answered.
    pub sampled_at: DateTime<Utc>,
    /// `None` for a foreign stream.
    pub outbox: Option<&'a Database>,
    pub queue: &'a Queue,
    pub producer: &'a DatabaseState,
    pub inboxes: &'a Inboxes,
    /// The stream, and its durables if they could be listed.
    pub broker: Option<(&'a StreamView, Result<Progress, String>)>,
}

#[derive(sqlx::FromRow)]
struct Parked {
    first_enqueued: Option<DateTime<Utc>>,
    first_delivered: Option<DateTime<Utc>>,
    first_message_id: Option<String>,
    /// The rows of `inbox.summarize_tenants`, as JSON.
    tenant_rows: String,
    #[sqlx(flatten)]
    status: InboxStatus,
}

fn longer(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    one.into_iter().chain(other).reduce(f64::max)
}

fn unread(status: ConsumerStatus, error: &anyhow::Error) -> ConsumerStatus {
    let unread = Unread::Failed(cause_of(error).unwrap_or(Cause::DatabaseError), describe(error));
    ConsumerStatus { inbox_unread: Some(unread), ..status }
}

impl Context<'_> {
    /// Fails only if the producer's database does. Failures of the other servers are recorded in the result.
    pub async fn observe(&self, consumer: Consumer) -> sqlx::Result<ConsumerStatus> {
        let (kept_in_outbox, is_shared) =
            consumer.known.as_ref().map_or((0, false), |known| (known.kept, known.is_shared));
        let (name, title) = (consumer.name.clone(), consumer.title.clone());
        let mut status = ConsumerStatus { name, title, kept_in_outbox, is_shared, ..ConsumerStatus::default() };
        let places = self.broker.as_ref().and_then(|(_, progress)| Some(progress.as_ref().ok()?.of(&consumer)));
        let Some(inbox) = consumer.inbox else {
            if let (Unread::Failed(..), Some(known), Some(outbox)) =
                (&self.inboxes.unread, &consumer.known, self.outbox)
            {
                let logged = lag::in_log(outbox, self.queue, &known.numbers, None).await?;
                status.oldest_unreported_seconds = logged.first_enqueued_at.map(|time| self.since_enqueue(time));
            }
            let lag = places.into_iter().flatten().map(|(_, place)| place.waiting).reduce(|a, b| a + b);
            return Ok(ConsumerStatus { lag, inbox_unread: Some(self.inboxes.unread.clone()), ..status });
        };
        let view = self.inboxes.views.iter().find(|view| view.state.label == inbox.database.label);
        let view = view.expect("the inbox was read from one of them");
        status.database = view.state.clone();
        status.troubles = database::troubles(&view.reports, &self.queue.name, Some(&status.name));
        if let Some(error) = &view.blocked {
            return Ok(unread(status, error));
        }
        // One statement, so that the tenants' counts are a part of the consumer's.
        let sql = "select *, (select coalesce(json_agg(t), '[]')::text from inbox.summarize_tenants($1, $2) t where $3)
                as tenant_rows
            from inbox.summarize($1), inbox.event_types($1)";
        let query = sql!(sql, inbox.id, tenants::MOST_NAMED, inbox.tenant_header.is_some());
        let mut found = match inbox.database.sql.one(query).await {
            Ok(parked) => self.of_parked(&inbox, parked).await?,
            Err(error) => return Ok(unread(status, &error.into())),
        };
        let mut lag = Lag::default();
        if let Some((view, progress)) = &self.broker {
            status.durables_unread = progress.as_ref().err().filter(|_| !inbox.has_new_instance).cloned();
            let whole = match self.outbox {
                Some(outbox) => lag::of(outbox, self.queue, &inbox, view, places.as_ref()).await,
                None => {
                    foreign::lag(&inbox, view, places.as_ref().and_then(|all| all.get(&0))).await.map_err(Into::into)
                }
            };
            match whole {
                Ok(whole) => (status.lag, lag) = (Some(whole.messages), whole),
                Err(Unanswered::Outbox(error)) => return Err(error),
                Err(Unanswered::Broker(error)) => status.lag_unread = Some(error.to_string()),
                Err(Unanswered::Inbox(error)) => return Ok(unread(status, &error)),
            }
        }
        let parked_backlog = found.tenants.as_ref().map_or(0, |tenants| tenants.backlog.unsigned_abs());
        status.lag = status.lag.map(|lag| lag + parked_backlog);
        let Queue { max_retention_seconds: most, outbox_retention_seconds: least, .. } = *self.queue;
        let age = lag.first_published.filter(|_| most > 0.0).map(|time| self.since_enqueue(time));
        found.expires_in_seconds = age.map(|age| (most.max(least) - age).max(0.0));
        found.longest_wait_seconds = longer(found.longest_wait_seconds, lag.first_stored.map(|time| self.since(time)));
        let since_enqueue = lag.first_enqueued.map(|time| self.since_enqueue(time));
        found.oldest_unprocessed_seconds = longer(found.oldest_unprocessed_seconds, since_enqueue);
        // If the producer's clock has been set back, the time since enqueue is too short.
        found.oldest_unprocessed_seconds = longer(found.oldest_unprocessed_seconds, found.longest_wait_seconds);
        Ok(ConsumerStatus { inbox: Some(found), lag_is_at_least: lag.is_at_least, ..status })
    }

    fn since(&self, time: DateTime<Utc>) -> f64 {
        (self.sampled_at - time).as_seconds_f64().max(0.0)
    }

    /// The age of a time that the producer's database wrote, corrected for that database's clock.
    fn since_enqueue(&self, time: DateTime<Utc>) -> f64 {
        ((self.sampled_at - time).as_seconds_f64() + self.producer.clock_ahead_seconds).max(0.0)
    }

    async fn of_parked(&self, inbox: &Inbox, mut parked: Parked) -> sqlx::Result<InboxStatus> {
        if let Some(header) = &inbox.tenant_header {
            tenants::add(&mut parked.status, header, &parked.tenant_rows, |time| self.since_enqueue(time))
                .map_err(|error| sqlx::Error::Decode(error.into()))?;
        }
        // A consumer that has started late got the message just now, but has kept it waiting since it was published.
        let mut published: Option<(Option<DateTime<Utc>>,)> = self.queue.is_foreign.then_some((parked.first_enqueued,));
        if let Some((id, outbox)) = parked.first_message_id.as_ref().zip(self.outbox) {
            let sql = "select published_at from outbox.message_status where queue_id + 0 = $1 and message_id = $2";
            published = outbox.sql.optional(sql!(sql, self.queue.id, id)).await?;
        }
        let since_published = published.and_then(|(time,)| time).map(|time| self.since_enqueue(time));
        let oldest_parked_seconds = parked.first_enqueued.map(|time| self.since_enqueue(time));
        Ok(InboxStatus {
            owner: inbox.owner.clone(),
            instances: inbox.instances,
            paused: inbox.is_paused(),
            paused_at: inbox.paused_at,
            unfinished: inbox.unfinished.clone(),
            latency_objective_seconds: inbox.latency_objective,
            oldest_unprocessed_seconds: oldest_parked_seconds,
            claimed_but_failed: inbox.failed_claims,
            paused_by: inbox.paused_by.clone(),
            imports: inbox.imports.clone(),
            partitions_at_gap: inbox.gaps.clone(),
            seconds_since_expiry: inbox.seconds_at_gap,
            history_from: inbox.history_from.filter(|_| inbox.age_seconds < self.queue.stream_retention_seconds),
            longest_wait_seconds: longer(parked.first_delivered.map(|time| self.since(time)), since_published),
            oldest_parked_seconds,
            dead_letter_objective_seconds: inbox.dead_letter_objective,
            owners: inbox.owners.iter().cloned().collect::<Option<Vec<_>>>().filter(|owners| !owners.is_empty()),
            ..parked.status
        })
    }
}
