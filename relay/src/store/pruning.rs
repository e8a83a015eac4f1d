//! Deleting what is past its retention, and looking for what no read would find.

use super::database::Store;

const BATCH: i32 = 1000;

#[derive(sqlx::FromRow)]
pub(crate) struct Pruned {
    pub deleted: i64,
    /// The position to go on after, if there may be more.
    pub next: Option<i64>,
}

#[derive(sqlx::FromRow)]
pub(crate) struct Searched {
    /// A message with no receipt and no failure to explain it.
    pub stray: Option<i64>,
    /// The position to go on after, if none of these has a receipt, so that pruning will not bring others to the front.
    pub next: Option<i64>,
}

impl Store {
    /// Looks at the next receipts after a position and under the floor. Only a receipt lets a message be deleted, so
    /// held messages cost nothing here, and a receipt goes even if its message has gone before it.
    pub async fn prune(&self, after: i64) -> sqlx::Result<Pruned> {
        let query = self.query(
            "with batch as materialized (
                 select position, recorded_at, case when tag > 0 then stream_sequence end as sequence
                 from outbox.receipt
                 where queue_id = $1 and position > $2
                     and position <= (select floor_position from outbox.relay_state where queue_id = $1)
                 order by position limit $3
             ), expired as materialized (
                 select array_agg(position) as positions, max(sequence) as sequence,
                     max(recorded_at) filter (where sequence is not null) as published_at
                 from batch
                 where recorded_at < (select now() - outbox_retention from outbox.queue where id = $1)
             ), messages as (
                 delete from outbox.message
                 where queue_id = $1 and position = any((select positions from expired)::bigint[])
                 returning enqueued_at
             ), receipts as (
                 delete from outbox.receipt
                 where queue_id = $1 and position = any((select positions from expired)::bigint[])
             ), noted as (
                 update outbox.relay_state
                 set pruned_through = greatest(pruned_through, (select max(enqueued_at) from messages)),
                     forgotten_through = greatest(forgotten_through, expired.sequence),
                     forgotten_at = greatest(forgotten_at, expired.published_at)
                 from expired where queue_id = $1 and positions is not null
             )
             select (select count(*) from messages) as deleted,
                 case when count(*) = $3 and (select positions is not null from expired) then max(position) end as next
             from batch",
        );
        self.session().one(query.bind(after).bind(BATCH)).await
    }

    /// What is past its retention now stays so, though it cannot be pruned yet.
    pub async fn seal(&self) -> sqlx::Result<()> {
        self.session().execute(self.query("select outbox.seal($1)")).await
    }

    /// Looks at the next messages after a position and under the floor.
    pub async fn search_under_floor(&self, after: i64) -> sqlx::Result<Searched> {
        let query = self.query(
            "with batch as materialized (
                 select m.position, m.aggregate_type, m.aggregate_id,
                     (select true from outbox.receipt r where r.queue_id = $1 and r.position = m.position) as is_settled
                 from outbox.message m
                 where m.queue_id = $1 and m.position > $2
                     and m.position <= (select floor_position from outbox.relay_state where queue_id = $1)
                 order by m.position limit $3
             )
             select case when count(*) = $3 and count(is_settled) = 0 then max(position) end as next,
                 min(position) filter (where is_settled is null and (
                     select true from outbox.failure f
                     where f.queue_id = $1 and f.aggregate_id = b.aggregate_id and f.aggregate_type = b.aggregate_type
                         and f.position <= b.position
                 ) is null) as stray
             from batch b",
        );
        self.session().one(query.bind(after).bind(BATCH / 4)).await
    }
}
