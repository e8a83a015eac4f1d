//! Claiming messages: inserting their outcomes in the transaction that will have their effect.

use std::time::Duration;

use jetbox_runtime::postgres::ANSWER_MARGIN;
use sqlx::Row;
use sqlx::postgres::PgRow;

use super::connection::Connection;
use super::pool::Pooled;
use super::sql::{STATEMENT_LIMIT, bind_facts, column};
use crate::inbound::Received;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Claim {
    /// Claims the message, unless an earlier one of its aggregate holds it.
    InOrder,
    /// For a consumer that keeps no order.
    Unordered,
    /// Skips the order check, which an earlier claim has made for this one message before it was rolled back.
    Outright,
    /// An ignored message has no effect, so it need not wait for its turn.
    Ignored,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Claimed {
    Yes,
    /// It has an outcome, or it is a fresh copy of a parked message.
    Duplicate,
    /// An earlier message holds it. Or another event has used its id, which parking then resolves.
    Held,
    /// It is parked, and its row is no longer as it was read.
    Changed,
}

impl Claimed {
    fn read(verdict: &str) -> Self {
        match verdict {
            "claimed" => Self::Yes,
            "held" => Self::Held,
            "changed" => Self::Changed,
            _ => Self::Duplicate,
        }
    }
}

impl Claim {
    fn status(self) -> &'static str {
        if self == Self::Ignored { "ignored" } else { "processed" }
    }

    /// Parked messages of the aggregate up to this rank hold the message. `None` skips the check.
    pub(super) fn rank(self, message: &Received) -> Option<i64> {
        match self {
            // Without a position, a message comes after everything that is parked.
            Self::InOrder => Some(message.position.unwrap_or(i64::MAX)),
            // Nothing holds it, but it may be a copy of a dead letter, whose row would hold its aggregate for ever.
            Self::Unordered | Self::Ignored => Some(i64::MIN),
            Self::Outright => None,
        }
    }
}

impl Pooled {
    /// The `statement_timeout` for the statements of this message's handler.
    pub fn statement_limit(&self, message: &Received) -> String {
        let handler_limit = message.handler().map_or(Duration::ZERO, |handler| handler.timeout + ANSWER_MARGIN);
        self.own_timeout.clone().unwrap_or_else(|| handler_limit.max(STATEMENT_LIMIT).as_millis().to_string())
    }
}

impl Connection {
    /// The messages must be all fresh or all parked, and have the same route. The caller must roll back if a parked one
    /// is held or has changed.
    ///
    /// Each statement also sets the deadline for the handler's statements, which follow in the transaction.
    pub async fn claim(&mut self, messages: &[&Received], claim: Claim) -> sqlx::Result<Vec<Claimed>> {
        let first = messages[0];
        if messages.len() == 1 && self.take_claim(first) {
            return Ok(vec![Claimed::Yes]);
        }
        let limit = self.open().await?.statement_limit(first);
        if first.parked.is_some() && claim != Claim::Outright {
            return self.claim_parked(messages, claim, &limit).await;
        }
        if messages.len() > 1 {
            return self.claim_fresh(messages, claim, &limit).await;
        }
        // A single message has a statement without arrays, because PostgreSQL would plan one with arrays each time.
        let query = self.query(
            "select inbox.claim(consumer_id => $1, status => $2, attempts => $3, message_id => $4, event_type => $5,
                     aggregate_type => $6, aggregate_id => $7, correlation_id => $8, enqueued_at => $9,
                     delivered_at => $10, stream_sequence => $11, fingerprint => $12, rank => $13),
                 set_config('statement_timeout', $14, true)
             from inbox.instance where id = $15 and beat >= $16",
        );
        let attempts = if claim == Claim::Ignored { 0 } else { first.attempt().cast_signed() };
        let query = query.bind(claim.status()).bind(attempts).bind(&first.id).bind(first.event_type());
        let query = query.bind(first.aggregate_type()).bind(first.aggregate_id()).bind(first.correlation_id());
        let query = query.bind(first.enqueued_at).bind(first.delivered_at).bind(first.sequence).bind(first.fingerprint);
        verdicts(&self.rows_while_current(query.bind(claim.rank(first)).bind(limit)).await?)
    }

    async fn claim_fresh(&mut self, messages: &[&Received], claim: Claim, limit: &str) -> sqlx::Result<Vec<Claimed>> {
        let all = self.query(
            "select inbox.claim_all(consumer_id => $1, message_ids => $2, event_types => $3, aggregate_types => $4,
                     aggregate_ids => $5, correlation_ids => $6, enqueued_at => $7, delivered_at => $8,
                     stream_sequences => $9, fingerprints => $10),
                 set_config('statement_timeout', $11, true)
             from inbox.instance where id = $12 and beat >= $13",
        );
        if self.rows_while_current(bind_facts(all, messages).bind(limit)).await?[0].try_get(0)? {
            return Ok(vec![Claimed::Yes; messages.len()]);
        }
        self.rollback().await?;
        let each = self.query(
            "select inbox.claim(consumer_id => $1, status => 'processed', attempts => 1, message_id => m.id,
                     event_type => m.event_type, aggregate_type => m.aggregate_type, aggregate_id => m.aggregate_id,
                     correlation_id => m.correlation_id, enqueued_at => m.enqueued_at, delivered_at => m.delivered_at,
                     stream_sequence => m.sequence, fingerprint => m.fingerprint, rank => m.rank),
                 set_config('statement_timeout', $12, true)
             from unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11) with ordinality m (id, event_type, aggregate_type,
                 aggregate_id, correlation_id, enqueued_at, delivered_at, sequence, fingerprint, rank, n)
             where exists (select from inbox.instance where id = $13 and beat >= $14)
             order by n",
        );
        let each = bind_facts(each, messages).bind(column(messages, |message| claim.rank(message))).bind(limit);
        verdicts(&self.rows_while_current(each).await?)
    }

    async fn claim_parked(&mut self, messages: &[&Received], claim: Claim, limit: &str) -> sqlx::Result<Vec<Claimed>> {
        let query = self.query(
            "select inbox.claim_parked(consumer_id => $1, status => $2, message_ids => $3, versions => $4, leads => $5),
                 set_config('statement_timeout', $6, true)
             from inbox.instance where id = $7 and beat >= $8",
        );
        let leads = (0..messages.len()).map(|index| {
            claim == Claim::InOrder && (index == 0 || messages[index - 1].aggregate() != messages[index].aggregate())
        });
        let query = query
            .bind(claim.status())
            .bind(column(messages, |message| message.id.as_str()))
            .bind(column(messages, |message| message.parked.as_ref().map(|row| row.version)))
            .bind(leads.collect::<Vec<_>>())
            .bind(limit);
        let verdicts: Vec<String> = self.rows_while_current(query).await?[0].try_get(0)?;
        Ok(verdicts.iter().map(|verdict| Claimed::read(verdict)).collect())
    }
}

fn verdicts(rows: &[PgRow]) -> sqlx::Result<Vec<Claimed>> {
    rows.iter().map(|row| row.try_get(0).map(Claimed::read)).collect()
}
