//! Writing receipts and failures.

use jetbox_runtime::internal::Query;

use super::confirmed::{Confirmed, Receipts};
use super::database::{Store, rows_at};

const FORGOTTEN_AT_ONCE: i32 = 1000;

impl Store {
    /// One statement, so neither the floor nor the anchor ever stands above a receipt that was not written.
    ///
    /// A message that is sent again keeps the time of its first receipt, or it could outlive the inbox's memory.
    /// Only while `is_resending` can there be one whose receipt was taken back.
    pub async fn record(&self, batch: &Confirmed, is_resending: bool) -> sqlx::Result<()> {
        let query = self.query(concat!(
            "with receipts as (
                 insert into outbox.receipt (queue_id, position, stream_sequence, tag, recorded_at)
                 select $1, c.*, coalesce(case when $12 then (
                     select recorded_at from outbox.taken_back t where t.queue_id = $1 and t.position = c.position
                 ) end, now())
                 from unnest($2::bigint[], $3::bigint[], $4::integer[]) c (position, sequence, tag)
             ), resent as (
                 delete from outbox.taken_back where $12 and",
            rows_at!("outbox.taken_back", "unnest($2) p (position)"),
            "), copies as materialized (
                 select *, (select ctid from outbox.receipt where queue_id = $1 and position = c.position) as receipt
                 from unnest($5::bigint[], $6::bigint[], $7::integer[]) c (position, sequence, tag)
             ), moved as (
                 update outbox.receipt r set stream_sequence = c.sequence, tag = c.tag
                 from copies c where r.ctid = c.receipt
             ), replayed as (
                 delete from outbox.replay where",
            rows_at!("outbox.replay", "copies"),
            ")
             update outbox.relay_state
             set floor_position = coalesce($8, floor_position), anchor_sequence = $9, anchor_id = $10,
                 last_error = case when $8 is null then last_error end,
                 -- The stream may have dropped one of these before it had a receipt to be missed by.
                 accounted_through = least(accounted_through, $11 - 1)
             where queue_id = $1",
        ));
        let (sequence, id) = batch.anchor.as_ref().map(|anchor| (anchor.sequence, &anchor.id)).unzip();
        let lowest = batch.receipts.sequences.iter().chain(&batch.replays.sequences).min();
        let query = bind_receipts(bind_receipts(query, &batch.receipts), &batch.replays);
        self.session().execute(query.bind(batch.floor).bind(sequence).bind(id).bind(lowest).bind(is_resending)).await
    }

    pub async fn forget_replay(&self, position: i64) -> sqlx::Result<()> {
        let query = self.query("delete from outbox.replay where queue_id = $1 and position = $2");
        self.session().execute(query.bind(position)).await
    }

    /// Drops the first requests for messages that are past their retention by now, erased, or pending again.
    pub async fn forget_stale_replays(&self) -> sqlx::Result<()> {
        let query = self.query(
            "delete from outbox.replay where ctid = any(array(
                 select ctid from (select ctid, position from outbox.replay where queue_id = $1 order by 2 limit $2) p
                 where ((select outbox.may_resend($1, position, recorded_at) from outbox.receipt
                         where queue_id = $1 and position = p.position)
                     and (select erased_at is null from outbox.message
                          where queue_id = $1 and position = p.position)) is not true))",
        );
        self.session().execute(query.bind(FORGOTTEN_AT_ONCE)).await
    }

    /// Returns the message's id.
    pub async fn fail(&self, position: i64, error: &str) -> sqlx::Result<String> {
        let query = self.query(
            "with message as (
                 select message_id, aggregate_type, aggregate_id from outbox.message
                 where queue_id = $1 and position = $2
             ), failure as (
                 insert into outbox.failure (queue_id, aggregate_type, aggregate_id, position, error)
                 select $1, aggregate_type, aggregate_id, $2, $3 from message
                 on conflict (queue_id, aggregate_id, aggregate_type)
                 do update set position = $2, error = $3, failed_at = now(), released = false
             )
             select message_id from message",
        );
        self.session().one(query.bind(position).bind(error)).await.map(|(id,)| id)
    }

    /// Those that an operator has retried or discarded.
    pub async fn resolved_failures(&self) -> sqlx::Result<Vec<i64>> {
        let query =
            self.query("select array(select id from outbox.failure where queue_id = $1 and released limit 100)");
        self.session().one(query).await.map(|(ids,)| ids)
    }

    /// In one statement with lowering the floor to where the messages begin that the failures still held.
    pub async fn forget_failures(&self, ids: &[i64], floor: Option<i64>) -> sqlx::Result<()> {
        let query = self.query(
            "with forgotten as (delete from outbox.failure where queue_id = $1 and id = any($2) and released)
             update outbox.relay_state set floor_position = least(floor_position, $3) where queue_id = $1",
        );
        self.session().execute(query.bind(ids).bind(floor)).await
    }
}

fn bind_receipts<'q>(query: Query<'q>, receipts: &Receipts) -> Query<'q> {
    query.bind(&receipts.positions).bind(&receipts.sequences).bind(&receipts.tags)
}
