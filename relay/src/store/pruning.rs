//! Deletes what is past its retention, and searches under the floor for messages that the reader would never find.

use jetbox_runtime::log::{Age, Retention};
use sqlx::FromRow;

use super::database::Store;

const PRUNED_AT_ONCE: i32 = 5000;
const SEARCHED_AT_ONCE: i32 = 250;

#[derive(sqlx::FromRow)]
pub(crate) struct Searched {
    /// A message with no receipt and no failure to explain it.
    pub stray: Option<i64>,
    /// The position after which the next search should start: just before the batch, or after it if it is full and has no
    /// receipts, because pruning will never move such a batch out of the way. `None` if there was no message.
    pub next: Option<i64>,
    /// Whether `next` is after the batch.
    pub is_past_batch: bool,
}

impl Store {
    /// The queue's retention, and the oldest rows of the log whose messages are still in the outbox. `None` if not even
    /// the first is past the retention.
    pub async fn oldest_kept(&self) -> sqlx::Result<Option<(Retention, Vec<Age>)>> {
        let query = self.query(
            "with oldest as materialized (
                 select * from outbox.log
                 where queue_id = $1 and number > (select pruned_number from outbox.state_of($1))
                 order by number limit 200
             )
             select l.number, extract(epoch from now() - l.recorded_at)::float8 as age,
                 (select floor_position from outbox.state_of($1)) >= all(l.positions)
                     and not exists (select from outbox.taken_back where queue_id = $1 and position = any(l.positions))
                     as is_settled,
                 extract(epoch from q.outbox_retention)::float8 as seconds,
                 extract(epoch from nullif(q.max_retention, '0'))::float8 as most_seconds,
                 (select min(one) from outbox.consumer c, unnest(c.numbers) one where c.queue_id = $1) as needed_after
             from oldest l, outbox.queue q
             where q.id = $1 and l.total < (select min(total) from oldest) + $2
                 and (select recorded_at from oldest order by number limit 1) < now() - q.outbox_retention
             order by l.number",
        );
        let rows = self.session().rows(query.bind(PRUNED_AT_ONCE)).await?;
        let Some(first) = rows.first() else { return Ok(None) };
        Ok(Some((Retention::from_row(first)?, rows.iter().map(Age::from_row).collect::<sqlx::Result<_>>()?)))
    }

    /// Deletes the messages of the log's rows up to the number `through`, and some old messages that were never sent.
    /// Returns how many.
    pub async fn prune(&self, through: Option<i64>) -> sqlx::Result<i64> {
        let sql = "select case when $2::bigint is null then 0 else outbox.prune($1, $2) end + outbox.prune_unsent($1)";
        self.session().one(self.query(sql).bind(through)).await.map(|(messages,)| messages)
    }

    /// Deletes some rows of the log whose copies have left the stream. Returns whether there may be more, and how many of
    /// their messages the stream had dropped before they could expire.
    pub async fn forget_pruned(&self) -> sqlx::Result<(bool, i64)> {
        let sql = "select is_full, outbox.count_lost($1, young) from outbox.forget_pruned($1, outbox.young_since($1))";
        self.session().one(self.query(sql)).await
    }

    /// Records which messages are past the retention now. They stay so even if they cannot be pruned yet and the
    /// retention is raised later, because inboxes may already have pruned their outcomes.
    pub async fn seal(&self) -> sqlx::Result<()> {
        self.session().execute(self.query("select outbox.seal($1)")).await
    }

    /// Checks that the next messages after a position, and under the floor, each have a receipt or a failure.
    pub async fn search_under_floor(&self, after: i64) -> sqlx::Result<Searched> {
        let query = self.query(
            "with batch as materialized (
                 select m.position, m.aggregate_type, m.aggregate_id,
                     (select true from outbox.receipt_at($1, m.position)) as is_settled
                 from outbox.message m
                 where m.queue_id = $1 and m.position > $2
                     and m.position <= (select floor_position from outbox.state_of($1))
                 order by m.position limit $3
             )
             select case when count(*) = $3 and count(is_settled) = 0 then max(position) else min(position) - 1 end as next,
                 count(*) = $3 and count(is_settled) = 0 as is_past_batch,
                 min(position) filter (where is_settled is null and (
                     select true from outbox.failure f
                     where f.queue_id = $1 and f.aggregate_id = b.aggregate_id and f.aggregate_type = b.aggregate_type
                         and f.position <= b.position
                 ) is null) as stray
             from batch b",
        );
        self.session().one(query.bind(after).bind(SEARCHED_AT_ONCE)).await
    }
}
