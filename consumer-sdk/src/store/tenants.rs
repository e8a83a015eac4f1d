//! The statements that only a consumer with tenants runs.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::connection::Store;
use super::sql::seconds;

/// The messages that are parked only until their tenant's turn comes.
#[derive(Clone, Copy, Default, sqlx::FromRow)]
pub(crate) struct ParkedBacklog {
    /// Of the whole consumer.
    pub messages: i64,
    pub first_enqueued: Option<DateTime<Utc>>,
    /// How many are in the partitions that were asked about.
    pub in_partitions: i64,
}

impl Store {
    pub async fn parked_backlog(&self, partitions: &[i32]) -> sqlx::Result<ParkedBacklog> {
        let query = self.session.query(
            "select coalesce(sum(due + held), 0)::bigint as messages, min(first_enqueued) as first_enqueued,
                 coalesce(sum(due + held) filter (where partition = any($2)), 0)::bigint as in_partitions
             from inbox.parked_backlog($1)",
        );
        self.one(query.bind(partitions)).await
    }

    /// The next page of parked messages after the id `after`, in order of id. Those of `partitions` that have no tenant
    /// come with their body. The page ends early if the bodies are large.
    pub async fn unlabelled(&self, partitions: &[i32], after: &str) -> sqlx::Result<Vec<(String, Option<Vec<u8>>)>> {
        let query = self.session.query(
            "select message_id, body from (
                 select *, sum(octet_length(body))
                     over (order by message_id rows between unbounded preceding and 1 preceding) as bytes_before
                 from (select message_id, case when tenant is null and partition = any($2) then body end as body
                       from inbox.parked where message_id > $3 and consumer_id + 0 = $1
                       order by message_id limit 2000) page
             ) counted
             where coalesce(bytes_before, 0) < 4000000
             order by message_id",
        );
        self.all(query.bind(partitions).bind(after)).await
    }

    /// A row that is locked is left out. It is about to be deleted, or to get its tenant with a failure.
    pub async fn label(&self, ids: &[String], tenants: &[Option<String>]) -> sqlx::Result<()> {
        let query = self.session.query(
            "update inbox.parked p set tenant = found.tenant
             from (select l.ctid, m.tenant from unnest($2, $3) m (id, tenant) cross join lateral (
                       select ctid from inbox.parked where message_id = m.id and consumer_id = $1 and tenant is null
                       for no key update skip locked) l) found
             where p.ctid = found.ctid",
        );
        self.rows(query.bind(ids).bind(tenants)).await.map(drop)
    }

    /// Up to `most` values of `failed_handler` after `after`, among the dead letters that wait for a handler to work.
    pub async fn awaited_scopes(&self, after: &str, most: usize) -> sqlx::Result<Vec<String>> {
        let query = self.session.query(
            "select distinct failed_handler from inbox.parked
             where consumer_id = $1 and awaited_since is not null and failed_handler > $2 order by 1 limit $3",
        );
        let scopes: Vec<(String,)> = self.all(query.bind(after).bind(most as i64)).await?;
        Ok(scopes.into_iter().map(|(scope,)| scope).collect())
    }

    /// Puts the handler's dead letters of the last `suspect_for` down to a general outage, whatever their tenant. They died
    /// before it was known to be one.
    pub async fn blame_general_outage(&self, handler: &str, suspect_for: Duration) -> sqlx::Result<()> {
        let query = self.session.query(
            "update inbox.parked set failed_handler = $2, awaited_since = now() where ctid = any(array(
                 select ctid from inbox.parked
                 where consumer_id = $1 and failed_handler > $2 || '/' and failed_handler < $2 || '0'
                     and awaited_since is null and updated_at > now() - make_interval(secs => $3)
                 limit 1000 for update skip locked))",
        );
        self.rows(query.bind(handler).bind(seconds(suspect_for))).await.map(drop)
    }
}
