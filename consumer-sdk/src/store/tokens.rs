//! The tokens with which another process claims the messages that `jetbox-push` hands to it.

use std::time::Duration;

use jetbox_core::wire;
use jetbox_runtime::postgres::{Connections, Setup};
use sqlx::{PgPool, Row};
use uuid::Uuid;

use super::connection::Connection;
use super::sql::{Committed, STATEMENT_LIMIT, bind_facts, seconds};
use crate::inbound::Received;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Step {
    /// Make a token, unless the inbox already knows the message or something parked could hold it.
    Offer,
    /// Make a token for a message that a claim has just shown to be next in its aggregate.
    Reoffer,
    /// Delete the token, and find out whether it was used.
    Revoke,
}

/// The result of one step, for all of a turn's messages.
pub(crate) enum TokenStatus {
    Offered(Vec<String>),
    /// Every message has an outcome.
    Resolved(Committed),
    /// No message has an outcome, and the tokens could have been claimed until now.
    Unused,
    /// Some message got no token. Or, after a revocation, a claim could only have returned false: for example,
    /// because a database crash had deleted the tokens.
    Unclaimable,
    /// A transaction has claimed the message with this index, and has not ended.
    Open(usize),
    /// The partition of the message with this index has another owner.
    Fenced(usize),
}

impl TokenStatus {
    /// Sums up what `inbox.exchange_tokens` has answered for each of a turn's messages.
    fn of(step: Step, answers: Vec<Option<String>>) -> Self {
        let find = |word| answers.iter().position(|answer| answer.as_deref() == Some(word));
        let all = |word| answers.iter().all(|answer| answer.as_deref() == Some(word));
        match (find("fenced"), find("open")) {
            (Some(index), _) => Self::Fenced(index),
            (_, Some(index)) => Self::Open(index),
            _ if all("resolved") => Self::Resolved(Committed(())),
            _ if all("unused") => Self::Unused,
            _ if step == Step::Revoke => Self::Unclaimable,
            _ => answers.into_iter().collect::<Option<_>>().map_or(Self::Unclaimable, Self::Offered),
        }
    }
}

pub(crate) struct TokenRequest<'a> {
    pub step: Step,
    pub lease: Uuid,
    pub partition: u16,
    pub message: &'a Received,
}

impl Connection {
    /// Takes one step for each turn, and commits. `timeout` is how long a claim may sit idle.
    pub async fn exchange_tokens(
        &mut self,
        turns: &[Vec<TokenRequest<'_>>],
        timeout: Duration,
    ) -> sqlx::Result<Vec<TokenStatus>> {
        let asked: Vec<_> = turns.iter().flatten().collect();
        let query = self.query(
            "select inbox.exchange_tokens(consumer_id => $1, message_ids => $2, event_types => $3,
                 aggregate_types => $4, aggregate_ids => $5, correlation_ids => $6, enqueued_at => $7,
                 delivered_at => $8, stream_sequences => $9, fingerprints => $10, steps => $11, leases => $12,
                 partitions => $13, attempts => $14, timeout => $15)
             from inbox.instance where id = $16 and beat >= $17",
        );
        let steps = asked.iter().map(|one| match one.step {
            Step::Offer => "offer",
            Step::Reoffer => "reoffer",
            Step::Revoke => "revoke",
        });
        let query = bind_facts(query, &Vec::from_iter(asked.iter().map(|one| one.message)))
            .bind(Vec::from_iter(steps))
            .bind(Vec::from_iter(asked.iter().map(|one| one.lease)))
            .bind(Vec::from_iter(asked.iter().map(|one| i32::from(one.partition))))
            .bind(Vec::from_iter(asked.iter().map(|one| one.message.attempt().cast_signed())))
            .bind(timeout.as_millis().max(1) as i32);
        let answers: Vec<Option<String>> = self.rows_while_current(query).await?[0].try_get(0)?;
        self.commit().await?;
        let mut answers = answers.into_iter();
        Ok(turns
            .iter()
            .map(|turn| TokenStatus::of(turn[0].step, answers.by_ref().take(turn.len()).collect()))
            .collect())
    }

    /// Records that the application answered with an error although its claim committed. Returns false if the
    /// message's outcome is not from that claim.
    pub async fn note_failed_claim(
        &mut self,
        message: &Received,
        answer: &str,
        ran: (Duration, &str),
    ) -> sqlx::Result<bool> {
        let query = self.query("select inbox.note_failed_claim($1, $2, $3, $4, $5, $6, make_interval(secs => $7), $8)");
        let hash = message.aggregate().map_or(0, |(kind, id)| wire::aggregate_hash(kind, id));
        let query = query.bind(&message.id).bind(i64::from(hash)).bind(answer).bind(message.traceparent());
        self.rows(query.bind(&message.body[..]).bind(seconds(ran.0)).bind(ran.1)).await?[0].try_get(0)
    }

    /// Pauses the consumer, and commits.
    pub async fn pause_for_target(&mut self, reason: &str) -> sqlx::Result<()> {
        let query = self.query("select inbox.pause_for_target($1, $2)");
        self.rows(query.bind(reason)).await?;
        self.commit().await.map(drop)
    }

    /// Terminates the database session that has an open claim on the message, whichever owner made its token.
    pub async fn end_claim(&self, lease: Uuid, message_id: &str) -> sqlx::Result<()> {
        // `claim_delivery` takes an advisory lock for its token. `claim_deliveries` may have too many tokens for that,
        // and is found as the transaction that is deleting the token's row.
        // The right to terminate a session comes from the login role, so any `set role` is undone first.
        let query = self.query(
            "with login as materialized (select set_config('role', 'none', true))
             select pg_terminate_backend(l.pid)
             from login, inbox.partition p, inbox.delivery d, uuid_hash_extended(d.key, 0) lock, pg_locks l
             where p.lease = $2 and (d.consumer_id, d.partition, d.message_id) = ($1, p.partition, $3)
                 and l.granted and (l.transactionid = d.xmax or (l.locktype, l.objsubid, l.classid::bigint, l.objid::bigint)
                     = ('advisory', 1, (lock >> 32) & 4294967295, lock & 4294967295))",
        );
        self.session.connection().execute(query.bind(lease).bind(message_id)).await
    }
}

/// Returns the login's name if it cannot terminate the sessions of any role that is allowed to claim. The schema's
/// owner passes this check, because an application that logs in as the owner needs no grant to claim.
pub(crate) async fn login_that_cannot_end_claims(pool: &PgPool) -> sqlx::Result<Option<String>> {
    let query = sqlx::query(
        "select session_user::text from pg_proc p
         where p.oid = 'inbox.claim_delivery'::regproc
             and not pg_has_role(session_user, 'pg_signal_backend', 'usage')
             and not pg_has_role(session_user, p.proowner, 'usage')
             and not coalesce(
                 (select bool_or(pg_has_role(session_user, a.grantee, 'usage')) from aclexplode(p.proacl) a
                  where a.grantee not in (0, p.proowner)),
                 has_function_privilege(session_user, p.oid, 'execute'))",
    );
    let session = Connections::session(pool, Setup::EachStatement(""), STATEMENT_LIMIT).await?;
    Ok(session.optional(query).await?.map(|(login,)| login))
}
