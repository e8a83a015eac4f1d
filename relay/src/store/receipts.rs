//! Writing receipts and failures.

use std::borrow::Cow;

use jetbox_runtime::postgres::Query;

use super::confirmed::{Confirmed, Receipts};
use super::database::{Store, rows_at};

impl Store {
    /// One statement, so neither the floor, the anchor nor a number ever stands above a receipt that was not written.
    ///
    /// A message that is sent again keeps the time of its first receipt, or it could outlive the inbox's memory.
    /// Only while `is_resending` can there be one whose receipt was taken back.
    pub async fn record(&self, batch: &Confirmed, is_resending: bool) -> sqlx::Result<()> {
        let entries = self.entries(batch, is_resending).await?;
        let query = self.query(concat!(
            "with logged as (
                 insert into outbox.log (queue_id, number, total, numbers, positions, hashes)
                 select $1, ($13::bigint[])[last], (select logged from outbox.relay_state where queue_id = $1) + last,
                     $13[first:last], ($14::bigint[])[first:last], ($15::bigint[])[first:last]
                 from generate_series(1, cardinality($13), 1000) first, least(first + 999, cardinality($13)) last
             ), receipts as (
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
                 logged = logged + cardinality($13), last_numbers = $16,
                 last_error = case when $8 is null then last_error end,
                 -- The stream may have dropped one of these before it had a receipt to be missed by.
                 accounted_through = least(accounted_through, $11 - 1)
             where queue_id = $1",
        ));
        let (sequence, id) = batch.anchor.as_ref().map(|anchor| (anchor.sequence, &anchor.id)).unzip();
        let lowest = batch.receipts.sequences.iter().chain(&batch.replays.sequences).min();
        let query = bind_receipts(bind_receipts(query, &batch.receipts), &batch.replays);
        let query = query.bind(batch.floor).bind(sequence).bind(id).bind(lowest).bind(is_resending);
        let query = query.bind(&entries.numbers).bind(&entries.positions).bind(&entries.hashes);
        self.session().execute(query.bind(&batch.heads.last)).await
    }

    /// The batch's first publications. A message that a repair sends again keeps the entry that it has.
    async fn entries<'a>(&self, batch: &'a Confirmed, is_resending: bool) -> sqlx::Result<Cow<'a, Receipts>> {
        if !is_resending {
            return Ok(Cow::Borrowed(&batch.receipts));
        }
        let query = self.query(
            "select (select true from outbox.taken_back where queue_id = $1 and position = one) is null
             from unnest($2::bigint[]) with ordinality sent (one, n) order by n",
        );
        let is_first: Vec<(bool,)> = self.session().all(query.bind(&batch.receipts.positions)).await?;
        Ok(Cow::Owned(batch.receipts.only(|index| is_first[index].0)))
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
