//! Reading messages, a bounded page at a time.

use jetbox_runtime::internal::Query;
use sqlx::Row;
use sqlx::postgres::PgRow;

use super::Store;
use crate::gaps::Gaps;
use crate::outbound::{Outbound, Stored};
use crate::stream::Target;

const PAGE_ROWS: i32 = 1000;
/// A page ends with the payload that reaches this, so one message always fits.
const PAGE_BYTES: i32 = 1 << 20;

/// Bounds `$rows`, which are messages with `tag` and `skip` columns, by `$2` rows and `$3` bytes.
macro_rules! page {
    ($rows:literal) => {
        concat!(
            "select position, skip, tag, message_id, event_type, event_version, aggregate_type, aggregate_id,
                 occurred_at, enqueued_at, correlation_id, causation_id, traceparent,
                 case when not skip then payload end
             from (
                 select *, sum(octet_length(payload)) filter (where not skip)
                     over (order by position rows between unbounded preceding and 1 preceding) as bytes_before
                 from (",
            $rows,
            " order by m.position limit $2) m
             ) m
             where coalesce(bytes_before, 0) < $3"
        )
    };
}

/// What a read must pass over. Neither changes during a round, and usually both let the statement skip its lookups.
#[derive(sqlx::FromRow)]
pub(crate) struct Skippable {
    highest_receipt: i64,
    has_failures: bool,
}

pub(crate) struct Read {
    /// Those of `messages`, and those that are settled or held.
    pub positions: Vec<i64>,
    pub messages: Vec<Outbound>,
    pub complete: bool,
    pub oldest_running: i64,
    pub marker: Option<i64>,
}

fn stored(row: &PgRow) -> sqlx::Result<Stored<'_>> {
    Ok(Stored {
        position: row.try_get(0)?,
        tag: row.try_get(2)?,
        message_id: row.try_get_unchecked(3)?,
        event_type: row.try_get_unchecked(4)?,
        event_version: row.try_get(5)?,
        aggregate_type: row.try_get_unchecked(6)?,
        aggregate_id: row.try_get_unchecked(7)?,
        occurred_at: row.try_get(8)?,
        enqueued_at: row.try_get(9)?,
        correlation_id: row.try_get_unchecked(10)?,
        causation_id: row.try_get_unchecked(11)?,
        traceparent: row.try_get_unchecked(12)?,
        payload: row.try_get_unchecked(13)?,
    })
}

impl Store {
    fn page<'q>(&self, sql: &'static str) -> Query<'q> {
        self.query(sql).bind(PAGE_ROWS).bind(PAGE_BYTES)
    }

    pub async fn skippable(&self) -> sqlx::Result<Skippable> {
        let query = self.query(
            "select coalesce((select max(position) from outbox.receipt where queue_id = $1), 0) as highest_receipt,
                 exists (select from outbox.failure where queue_id = $1) as has_failures",
        );
        self.session().one(query).await
    }

    /// One statement, so that the rows and the proof that nothing else is there come from one snapshot.
    pub async fn read(&self, gaps: &Gaps, skip: &Skippable, target: &Target) -> sqlx::Result<Read> {
        let query = self.page(concat!(
            "select page.*, proof.*
             from (select pg_snapshot_xmin(pg_current_snapshot())::text::bigint,
                       case when $6 then pg_current_xact_id()::text::bigint end) proof
             left join (",
            page!(
                "select m.*, null::integer as tag
                 from unnest($4::bigint[], $5::bigint[]) gap (first, last)
                 cross join lateral (
                     select m.*,
                         (m.position <= $7 and (select true from outbox.receipt r
                              where r.queue_id = $1 and r.position = m.position) is not null)
                         or ($8 and (select true from outbox.failure f where f.queue_id = $1
                              and f.aggregate_id = m.aggregate_id and f.aggregate_type = m.aggregate_type
                              and f.position <= m.position) is not null)
                         as skip
                     from outbox.message m
                     where m.queue_id = $1 and m.position between gap.first and gap.last
                     order by m.position limit $2
                 ) m"
            ),
            ") page on true"
        ));
        let (firsts, lasts) = gaps.ranges();
        let query = query.bind(firsts).bind(lasts).bind(gaps.wants_marker());
        let rows = self.readers().rows(query.bind(skip.highest_receipt).bind(skip.has_failures)).await?;

        let proof = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        let (oldest_running, marker) = (proof.try_get(14)?, proof.try_get(15)?);
        let (mut positions, mut messages) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()));
        let mut bytes = 0;
        for row in &rows {
            let Some(skip) = row.try_get::<Option<bool>, _>(1)? else { break };
            positions.push(row.try_get(0)?);
            if !skip {
                let stored = stored(row)?;
                bytes += stored.payload.map_or(0, str::len);
                messages.push(Outbound::new(&stored, target));
            }
        }
        // SQL promises no order through a join. Rows that are sorted already cost one pass.
        positions.sort_unstable();
        messages.sort_by_key(|message| message.position);
        let complete = positions.len() < PAGE_ROWS as usize && bytes < PAGE_BYTES as usize;
        Ok(Read { positions, messages, complete, oldest_running, marker })
    }

    /// The pending messages up to `floor` of the aggregates whose failures have these ids.
    pub async fn read_released(
        &self,
        failures: &[i64],
        after: i64,
        floor: i64,
        target: &Target,
    ) -> sqlx::Result<Vec<Outbound>> {
        // The sum keeps the planner on the aggregate's index, not on a walk through all positions in their order.
        let query = self.page(page!(
            "select m.*, null::integer as tag, false as skip
             from outbox.failure f
             cross join lateral (
                 select * from outbox.message m
                 where m.aggregate_id = f.aggregate_id and m.aggregate_type = f.aggregate_type and m.queue_id + 0 = $1
                     and m.position > $5 and m.position <= $6
                     and not exists (select from outbox.receipt r where r.queue_id = $1 and r.position = m.position)
                 offset 0
             ) m
             where f.id = any($4)"
        ));
        self.outbound(query.bind(failures).bind(after).bind(floor), target).await
    }

    pub async fn read_replays(&self, target: &Target) -> sqlx::Result<Vec<Outbound>> {
        let query = self.page(page!(
            "select m.*, r.tag, false as skip
             from (select * from outbox.replay where queue_id = $1 order by position limit $2) r
             join outbox.receipt p on p.queue_id = $1 and p.position = r.position
             join outbox.message m on m.queue_id = $1 and m.position = r.position"
        ));
        self.outbound(query, target).await
    }

    async fn outbound(&self, query: Query<'_>, target: &Target) -> sqlx::Result<Vec<Outbound>> {
        let rows = self.readers().rows(query).await?;
        let messages = rows.iter().map(|row| Ok(Outbound::new(&stored(row)?, target)));
        let mut messages = messages.collect::<sqlx::Result<Vec<_>>>()?;
        messages.sort_by_key(|message| message.position);
        Ok(messages)
    }
}
