//! What waits in the outbox.

use crate::query::Database;
use crate::query::observed::Backlog;
use crate::query::queues::Queue;

/// Past this many, pending messages are estimated from their positions, and held ones are no longer counted.
const COUNT_LIMIT: i64 = 100_000;

pub(super) async fn of(outbox: &Database, queue: &Queue) -> anyhow::Result<Backlog> {
    // What a retry or a discard has let go is pending again, though it lies under the floor.
    let query = sqlx::query(
        "with last as (select greatest(max(position), 0) as position from outbox.message where queue_id = $1),
         overdue as (select deliver_at from outbox.schedule
                     where queue_id = $1 and deliver_at <= now() and cancelled_at is null order by 1 limit $2),
         behind as (
             select f.released, m.* from outbox.failure f cross join lateral (
                 select enqueued_at, position = f.position as is_failed from outbox.message m
                 where (m.aggregate_id, m.aggregate_type) = (f.aggregate_id, f.aggregate_type)
                     and m.queue_id + 0 = $1 and m.position >= f.position
                     and not exists (select from outbox.receipt r where r.queue_id = $1 and r.position = m.position)
                 offset 0) m
             where f.queue_id = $1 limit $2)
         select count(*) + case when count(*) = $2 then (table last) - max(position) else 0 end
                 + (select count(*) from overdue) + (select count(*) from behind where released) as pending,
             $2 in (count(*), (select count(*) from overdue), (select count(*) from behind where released))
                 as pending_is_estimate,
             extract(epoch from now() - least(min(enqueued_at), (select min(deliver_at) from overdue),
                 (select min(enqueued_at) from behind where released)))::float8 as oldest_pending_seconds,
             (select count(*) from outbox.failure where queue_id = $1 and not released) as failed,
             (select count(*) from behind where not released and not is_failed) as held,
             (select count(*) = $2 from behind) as held_is_at_least,
             greatest((table last), $4) as last_position, (select reason from outbox.pressure($3)) as slow_down
         from (select position, enqueued_at from outbox.message m
               where queue_id = $1 and position > $4
                   and not exists (select from outbox.receipt r
                                   where r.queue_id = $1 and r.position > $4 and r.position = m.position)
                   and not exists (select from outbox.failure f where f.queue_id = $1 and f.position <= m.position
                                   and (f.aggregate_id, f.aggregate_type) = (m.aggregate_id, m.aggregate_type))
               order by position limit $2) m",
    );
    Ok(outbox.sql.one(query.bind(queue.id).bind(COUNT_LIMIT).bind(&queue.name).bind(queue.floor_position)).await?)
}
