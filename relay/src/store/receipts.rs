//! Writing receipts and failures, taking receipts back, and pruning.

use jetbox_runtime::internal::Query;

use super::confirmed::{Confirmed, Receipts};
use super::database::Store;
use crate::wire::{Anchor, nats_message_id};

const REPAIR_BATCH: i32 = 5000;
const PRUNE_BATCH: i32 = 1000;

#[derive(sqlx::FromRow)]
pub(crate) struct Pruned {
    pub deleted: i64,
    /// How many of the messages looked at have a receipt.
    pub settled: i64,
    pub full: bool,
    pub last: Option<i64>,
    /// A message with no receipt and no failure to explain it.
    pub stray: Option<i64>,
}

impl Store {
    /// One statement, so the floor never stands above a receipt that was not written.
    pub async fn record(&self, batch: &Confirmed) -> sqlx::Result<()> {
        let query = self.query(
            "with receipts as (
                 insert into outbox.receipt (queue_id, position, stream_sequence, tag)
                 select $1, * from unnest($2::bigint[], $3::bigint[], $4::integer[])
             )
             update outbox.relay_state
             set floor_position = coalesce($5, floor_position), anchor_sequence = $6, anchor_id = $7,
                 last_error = case when $5 is null then last_error end
             where queue_id = $1",
        );
        let (sequence, id) = batch.anchor.as_ref().map(|anchor| (anchor.sequence, &anchor.id)).unzip();
        self.session().execute(bind_receipts(query, &batch.receipts).bind(batch.floor).bind(sequence).bind(id)).await
    }

    /// Moves the receipts to the new copies. Their time stays, or replays could keep a message past the inbox's memory.
    pub async fn record_replays(&self, replays: &Receipts) -> sqlx::Result<()> {
        let query = self.query(
            "with copies (position, sequence, tag) as (
                 select * from unnest($2::bigint[], $3::bigint[], $4::integer[])
             ), receipts as (
                 update outbox.receipt r set stream_sequence = c.sequence, tag = c.tag
                 from copies c where r.queue_id = $1 and r.position = c.position
             )
             delete from outbox.replay r using copies c
             where r.queue_id = $1 and r.position = c.position and r.tag = c.tag",
        );
        self.session().execute(bind_receipts(query, replays)).await
    }

    pub async fn forget_replay(&self, position: i64) -> sqlx::Result<()> {
        let query = self.query("delete from outbox.replay where queue_id = $1 and position = $2");
        self.session().execute(query.bind(position)).await
    }

    /// Drops the first requests for messages that have been pruned since, or that are pending again.
    pub async fn forget_stale_replays(&self) -> sqlx::Result<()> {
        let query = self.query(
            "delete from outbox.replay p
             where queue_id = $1
                 and position = any(array(select position from outbox.replay where queue_id = $1 order by 1 limit $2))
                 and not exists (select from outbox.receipt r join outbox.message using (queue_id, position)
                                 where r.queue_id = $1 and r.position = p.position)",
        );
        self.session().execute(query.bind(PRUNE_BATCH)).await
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

    /// The receipts that [`Self::take_back`] would look at, in sequence order, and whether each is old enough to have
    /// expired from the stream.
    pub async fn receipts_below(&self, below: i64) -> sqlx::Result<Vec<(Anchor, bool)>> {
        let query = self.query(
            "select r.stream_sequence, r.tag, m.message_id,
                 r.recorded_at < (select now() - stream_retention from outbox.queue where id = $1)
             from (select * from outbox.receipt where queue_id = $1 and position < $2 order by position desc limit $3) r
             join outbox.message m on m.queue_id = $1 and m.position = r.position
             where r.stream_sequence is not null order by r.stream_sequence",
        );
        let rows: Vec<(i64, i32, String, bool)> = self.readers().all(query.bind(below).bind(REPAIR_BATCH)).await?;
        Ok(rows
            .into_iter()
            .map(|(sequence, tag, id, old)| (Anchor { sequence, id: nats_message_id(tag, &id) }, old))
            .collect())
    }

    /// Among the next receipts under `below`, deletes those past a sequence, and lowers the floor under them.
    /// Returns the lowest position looked at, and how many were deleted.
    pub async fn take_back(&self, below: i64, keep_through: i64) -> sqlx::Result<(Option<i64>, i64)> {
        let query = self.query(
            "with batch as (
                 select min(position) as lowest
                 from (select position from outbox.receipt
                       where queue_id = $1 and position < $2 order by position desc limit $3) r
             ), deleted as (
                 delete from outbox.receipt
                 where queue_id = $1 and position >= (select lowest from batch) and position < $2
                     and stream_sequence > $4
                 returning position
             ), lowered as (
                 update outbox.relay_state
                 set floor_position = least(floor_position, (select min(position) - 1 from deleted)),
                     heartbeat_at = now()
                 where queue_id = $1
             )
             select lowest, (select count(*) from deleted) from batch",
        );
        self.session().one(query.bind(below).bind(REPAIR_BATCH).bind(keep_through)).await
    }

    /// Looks at the next messages after a position and under the floor. Only a receipt lets one be deleted.
    pub async fn prune(&self, after: i64) -> sqlx::Result<Pruned> {
        let query = self.query(
            "with batch as materialized (
                 select m.position, m.aggregate_type, m.aggregate_id,
                     (select recorded_at from outbox.receipt r where r.queue_id = $1 and r.position = m.position)
                 from outbox.message m
                 where m.queue_id = $1 and m.position > $2
                     and m.position <= (select floor_position from outbox.relay_state where queue_id = $1)
                 order by m.position limit $3
             ), expired as (
                 select array(select position from batch
                              where recorded_at < (select now() - outbox_retention from outbox.queue where id = $1))
             ), messages as (
                 delete from outbox.message where queue_id = $1 and position = any((table expired)::bigint[])
                 returning enqueued_at
             ), receipts as (
                 delete from outbox.receipt where queue_id = $1 and position = any((table expired)::bigint[])
             ), noted as (
                 update outbox.relay_state
                 set pruned_through = greatest(pruned_through, (select max(enqueued_at) from messages))
                 where queue_id = $1 and exists (table messages)
             )
             select (select count(*) from messages) as deleted, count(recorded_at) as settled, count(*) = $3 as full,
                 max(position) as last,
                 min(position) filter (where recorded_at is null and (
                     select true from outbox.failure f
                     where f.queue_id = $1 and f.aggregate_id = b.aggregate_id and f.aggregate_type = b.aggregate_type
                         and f.position <= b.position
                 ) is null) as stray
             from batch b",
        );
        self.session().one(query.bind(after).bind(PRUNE_BATCH)).await
    }
}

fn bind_receipts<'q>(query: Query<'q>, receipts: &Receipts) -> Query<'q> {
    query.bind(&receipts.positions).bind(&receipts.sequences).bind(&receipts.tags)
}
