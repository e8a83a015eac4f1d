//! The tokens with which an application claims the messages that `jetbox-push` sends it.

use std::time::Duration;

use jetbox_core::wire;
use jetbox_runtime::postgres::{Connections, Setup};
use sqlx::{PgPool, Row};
use uuid::Uuid;

use super::connection::Connection;
use super::session::Session;
use super::sql::{Committed, STATEMENT_LIMIT, bind_facts, seconds};
use crate::inbound::Received;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Step {
    /// Make a token, if nothing is known of the message and nothing could hold it.
    Offer,
    /// Make a token for a message whose turn has been checked.
    Reoffer,
    Revoke,
}

pub(crate) enum Standing {
    Offered(String),
    NotOffered,
    /// It has an outcome.
    Resolved(Committed),
    /// It has no outcome. Its token could have been claimed until now.
    Unused,
    /// It has no outcome, and its token was gone already, as after a crash of the database.
    Unclaimed,
    /// A transaction has claimed it, and has not ended.
    Open,
    /// The partition has another owner.
    Fenced,
}

pub(crate) struct Asked<'a> {
    pub step: Step,
    pub lease: Uuid,
    pub partition: u16,
    pub message: &'a Received,
}

impl Connection {
    /// Takes each step, and commits.
    pub async fn exchange_tokens(&mut self, asked: &[Asked<'_>], timeout: Duration) -> sqlx::Result<Vec<Standing>> {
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
        let standing = |answer: Option<String>| match answer.as_deref() {
            Some("resolved") => Standing::Resolved(Committed(())),
            Some("unused") => Standing::Unused,
            Some("unclaimed") => Standing::Unclaimed,
            Some("open") => Standing::Open,
            Some("fenced") => Standing::Fenced,
            _ => answer.map_or(Standing::NotOffered, Standing::Offered),
        };
        Ok(answers.into_iter().map(standing).collect())
    }

    /// Records the error that the application has answered, though its claim has committed. False if it did not claim.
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
}

impl Session {
    /// Ends the session that has claimed the message with a token of this lease's, or of an earlier one's.
    pub async fn end_claim(&self, lease: Uuid, message_id: &str) -> sqlx::Result<()> {
        // A session belongs to its login, and a role that the login has switched to may not end it.
        let query = self.query(
            "with login as materialized (select set_config('role', 'none', true))
             select pg_terminate_backend(l.pid)
             from login, inbox.partition p, inbox.delivery d, uuid_hash_extended(d.key, 0) lock, pg_locks l
             where p.lease = $2 and (d.consumer_id, d.partition, d.message_id) = ($1, p.partition, $3)
                 and (l.locktype, l.objsubid) = ('advisory', 1)
                 and (l.classid::bigint, l.objid::bigint) = ((lock >> 32) & 4294967295, lock & 4294967295)",
        );
        self.connection().execute(query.bind(lease).bind(message_id)).await
    }
}

/// The login's name, if it could not end the session of any role that has been given the right to claim. The
/// schema's owner is let through, since an application that logs in as the owner needs no grant.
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
