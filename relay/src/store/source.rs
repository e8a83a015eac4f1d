//! Records whether this database is the stream's source, or a copy of it.

use jetbox_runtime::log::Tail;
use jetbox_runtime::postgres;

use super::database::Store;

impl Store {
    pub async fn is_behind(&self, tail: &Tail) -> sqlx::Result<bool> {
        postgres::is_behind(self.session(), self.queue_id(), tail).await
    }

    /// Records that this database feeds the stream.
    pub async fn mark_as_source(&self) -> sqlx::Result<()> {
        let sql = "update outbox.relay_state set home = outbox.home() where queue_id = $1";
        self.session().execute(self.query(sql)).await
    }

    /// Completes `jetbox queue adopt`: the stream's messages up to `tail` count as this database's own from now on.
    pub async fn finish_adoption(&self, tail: Option<&Tail>) -> sqlx::Result<()> {
        let query = self.query(
            "update outbox.relay_state
             set is_adopting = false, is_copy = false, rival = null, rival_seen_at = null, adopted_at = $2,
                 adopted_numbers = (select case when $3 > max(one) then int8range(max(one), $3, '(]') else adopted_numbers end
                                    from unnest(last_numbers) one)
             where queue_id = $1",
        );
        self.session().execute(query.bind(tail.map(|tail| tail.stored_at)).bind(tail.map(|tail| tail.number))).await
    }

    /// Does nothing if an operator has adopted the queue meanwhile.
    pub async fn mark_as_copy(&self) -> sqlx::Result<()> {
        let sql = "update outbox.relay_state set is_copy = not is_adopting where queue_id = $1";
        self.session().execute(self.query(sql)).await
    }

    /// Records that the relay of another database wants to lead. If it evicts this one, this database becomes the copy.
    pub async fn note_rival(&self, relay: &str, is_evicted: bool) -> sqlx::Result<()> {
        let query = self.query(
            "update outbox.relay_state set rival = left($2, 300), rival_seen_at = now(), is_copy = is_copy or $3
             where queue_id = $1",
        );
        self.session().execute(query.bind(relay).bind(is_evicted)).await
    }

    /// Whether another session of this database holds the advisory lock. The statement writes, so it fails on a
    /// database that is read-only.
    pub async fn sees_lock(&self, key: i64) -> sqlx::Result<bool> {
        let query = self.query(
            "update outbox.relay_state set heartbeat_at = now() where queue_id = $1
             returning not pg_try_advisory_xact_lock_shared($2)",
        );
        self.session().one(query.bind(key)).await.map(|(is_held,)| is_held)
    }
}
