//! Writing `inbox.parked`. The SQL functions lock the partition's row, and fail if the lease is no longer current.

use std::time::Duration;

use jetbox_runtime::postgres::Query;
use sqlx::Row;
use uuid::Uuid;

use super::connection::Connection;
use super::sql::{bind_facts, column, seconds};
use crate::decide::{Cost, Decision, State};
use crate::inbound::Received;

/// Few enough messages to be parked well within the statement timeout.
const PARKED_AT_ONCE: usize = 1000;

/// Whether parking waits for another transaction that is running the message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    Yes,
    /// If that transaction succeeds, the row is found to have an outcome when it is due, and is removed.
    No,
}

impl Connection {
    /// Returns for each message whether it is parked now. One that is not has an outcome already. Or its id belongs to
    /// another event, so it has been parked under an alias, and is found under that when it is due.
    pub async fn park(
        &mut self,
        lease: Uuid,
        messages: &[&Received],
        wait: Wait,
        holds: bool,
    ) -> sqlx::Result<Vec<bool>> {
        let mut parked = Vec::with_capacity(messages.len());
        for messages in messages.chunks(PARKED_AT_ONCE) {
            let query = self.query(
                "select inbox.park(consumer_id => $1, lease => $2, wait => $3, holds => $4, message_id => m.id,
                     event_type => m.event_type, aggregate_type => m.aggregate_type, aggregate_id => m.aggregate_id,
                     correlation_id => m.correlation_id, enqueued_at => m.enqueued_at, delivered_at => m.delivered_at,
                     stream_sequence => m.sequence, outbox_position => m.position, traceparent => m.traceparent,
                     body => m.body, fingerprint => m.fingerprint, tenant => m.tenant)
                 from unnest($5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17) with ordinality m (id, event_type,
                     aggregate_type, aggregate_id, correlation_id, enqueued_at, delivered_at, sequence, fingerprint,
                     position, traceparent, body, tenant, n)
                 where exists (select from inbox.instance where id = $18 and beat >= $19)
                 order by n",
            );
            let query = bind_rows(query.bind(lease).bind(wait == Wait::Yes).bind(holds), messages);
            for row in self.rows_while_current(query).await? {
                parked.push(row.try_get(0)?);
            }
        }
        Ok(parked)
    }

    /// Like [`park`](Self::park) with [`Wait::No`], and several times as quick for many messages.
    pub async fn park_all(&mut self, lease: Uuid, messages: &[&Received], holds: bool) -> sqlx::Result<()> {
        for messages in messages.chunks(PARKED_AT_ONCE) {
            let query = self.query(
                "select inbox.park_all(consumer_id => $1, lease => $2, holds => $3, message_ids => $4, event_types => $5,
                     aggregate_types => $6, aggregate_ids => $7, correlation_ids => $8, enqueued_at => $9,
                     delivered_at => $10, stream_sequences => $11, fingerprints => $12, positions => $13,
                     traceparents => $14, bodies => $15, tenants => $16)
                 from inbox.instance where id = $17 and beat >= $18",
            );
            self.rows_while_current(bind_rows(query.bind(lease).bind(holds), messages)).await?;
        }
        Ok(())
    }

    /// Removes the rows of messages that have got an outcome in this transaction, and makes due what they held.
    pub async fn unpark(
        &mut self,
        leases: &[Uuid],
        ids: &[&str],
        ran_for: Option<Duration>,
        by: &str,
    ) -> sqlx::Result<()> {
        let query = self.query(
            "select inbox.unpark_all(consumer_id => $1, leases => $2, message_ids => $3,
                 ran_for => make_interval(secs => $4), instance => $5)",
        );
        self.rows(query.bind(leases).bind(ids).bind(ran_for.map(seconds)).bind(by)).await.map(drop)
    }

    /// Adds the target's answer to the attempt that [`unpark`](Self::unpark) has just recorded as a success.
    pub async fn note_answer(&mut self, id: &str, answer: &str) -> sqlx::Result<()> {
        let query = self.query(
            "update inbox.attempt set answer = $3 where message_id = $2 and consumer_id = $1 and error is null and answer is null",
        );
        self.rows(query.bind(id).bind(answer)).await.map(drop)
    }

    /// For a message that was due, and has turned out to be held. It waits again until its holder makes it due.
    pub async fn hold_again(&mut self, lease: Uuid, id: &str) -> sqlx::Result<()> {
        let query = self.query("select from inbox.take(consumer_id => $1, lease => $2, message_id => $3)");
        self.rows(query.bind(lease).bind(id)).await.map(drop)
    }

    /// Records an attempt before it runs, so that the next owner can tell if it killed the process.
    pub async fn begin_attempt(&mut self, lease: Uuid, id: &str, process: Uuid, alone: bool) -> sqlx::Result<()> {
        let query =
            sqlx::query("select inbox.begin_attempt(lease => $1, message_id => $2, process => $3, alone => $4)");
        self.rows(query.bind(lease).bind(id).bind(process).bind(alone)).await.map(drop)
    }

    /// Records what follows a failure. `ran` is how long the handler ran and in which instance, if that is known.
    /// `handler` is the handler's name or a tenant's scope in it, and whether that has an outage.
    pub async fn record(
        &mut self,
        lease: Uuid,
        message: &Received,
        decision: &Decision,
        ran: Option<(Duration, &str)>,
        handler: Option<(&str, bool)>,
    ) -> sqlx::Result<()> {
        let query = sqlx::query(
            "select inbox.fail(lease => $1, message_id => $2, error => $3, ran_for => make_interval(secs => $4),
                 instance => $5, strike => $6, crash => $7, dead => $8, holds => $9,
                 retry_in => make_interval(secs => $10), handler => $11, is_outage => $12, tenant => $13)",
        );
        let Decision { state, holds, error, cost, is_revivable } = decision;
        let (handler, is_outage) = handler.filter(|_| *is_revivable).unzip();
        let (took, instance) = ran.unzip();
        let ran_for = (*cost >= Cost::Attempt).then(|| seconds(took.unwrap_or_default()));
        let retry_in = if let State::Retrying { after } = state { Some(seconds(*after)) } else { None };
        let query = query.bind(lease).bind(&message.id).bind(error).bind(ran_for).bind(instance);
        let query = query.bind(*cost >= Cost::Strike).bind(*cost >= Cost::Crash).bind(*state == State::Dead);
        self.rows(query.bind(holds).bind(retry_in).bind(handler).bind(is_outage).bind(&message.tenant.name))
            .await
            .map(drop)
    }
}

/// Binds the arrays of [`bind_facts`], and then the positions, trace contexts, bodies and tenants.
fn bind_rows<'q>(query: Query<'q>, messages: &[&Received]) -> Query<'q> {
    bind_facts(query, messages)
        .bind(column(messages, |message| message.position))
        .bind(column(messages, Received::traceparent))
        .bind(column(messages, |message| &message.body[..]))
        .bind(column(messages, |message| message.tenant.name.as_deref()))
}
