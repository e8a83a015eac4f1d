//! Reads the log of first publications, and stores the consumers' places in it.

use jetbox_runtime::log::{Horizon, LogRow, Place, Wanted};
use sqlx::{FromRow, Row};

use super::database::Store;

/// One request reads fewer than this many rows of the log.
const MOST_ROWS: i64 = 500;
/// A request reads no further row once it has this many entries.
const MOST_ENTRIES: i64 = 16_000;

impl Store {
    /// Commits that a round may use the numbers up to this one.
    pub async fn reserve_numbers(&self, through: i64) -> sqlx::Result<()> {
        let query = self.query("update outbox.relay_state set reserved_number = $2 where queue_id = $1");
        self.session().execute(query.bind(through)).await
    }

    /// Returns the number after which the page starts, the log's next rows, and whether the log ends with them.
    pub async fn log_rows(&self, wanted: &Wanted) -> sqlx::Result<(i64, Vec<LogRow>, bool)> {
        let mut start = wanted.after;
        if let Some((until, since)) = wanted.skip {
            let (before,): (i64,) =
                self.readers().one(self.query("select outbox.number_before($1, $2)").bind(since)).await?;
            start = start.max(before.min(until));
        }
        // The first row past the limits is returned without its arrays, to show that the log goes on.
        let query = self.query(
            "select is_read, case when is_read then numbers end as numbers, case when is_read then positions end as positions,
                 case when is_read then hashes end as hashes, case when is_read then message_ids end as message_ids,
                 case when is_read then sequences end as sequences
             from (select *, (lag(number) over earlier >= $3 or lag(total) over earlier - first_value(total) over earlier >= $5
                       or row_number() over earlier = $4) is not true as is_read,
                       (lag(number, 2) over earlier >= $3 or lag(total, 2) over earlier - first_value(total) over earlier >= $5)
                           is true as is_far
                   from (select * from outbox.log where queue_id = $1 and number > $2 order by number limit $4) l
                   window earlier as (order by number rows unbounded preceding)) l
             where not is_far",
        );
        let entries = (wanted.most_messages as i64 * i64::from(wanted.partitions)).min(MOST_ENTRIES);
        let found = self.readers().rows(query.bind(start).bind(wanted.through).bind(MOST_ROWS).bind(entries)).await?;
        let read = found.iter().take_while(|row| row.get("is_read"));
        let rows = read.map(LogRow::from_row).collect::<sqlx::Result<Vec<_>>>()?;
        let is_whole = rows.len() == found.len();
        Ok((start, rows, is_whole))
    }

    pub async fn horizon(&self) -> sqlx::Result<Horizon> {
        let query = self.query(
            "select forgotten_numbers, forgotten_through, forgotten_at, pruned_number,
                 coalesce(lower(adopted_numbers) - 1, 0) as adopted_after,
                 coalesce(upper(adopted_numbers) - 1, 0) as adopted_through
             from outbox.state_of($1)",
        );
        self.readers().one(query).await
    }

    pub async fn report_place(&self, place: &Place, is_shared: bool) -> sqlx::Result<()> {
        let query = self.query("select outbox.report_place($1, $2, $3, $4, $5, $6, $7, $8)").bind(&place.consumer);
        let query = query.bind(place.identity).bind(&place.numbers).bind(place.since).bind(is_shared);
        let (parked, first_enqueued) = place.parked.map(|parked| (parked.messages, parked.first_enqueued)).unzip();
        self.session().execute(query.bind(parked.unwrap_or(0)).bind(first_enqueued)).await
    }

    /// Stores each consumer's backlog. Returns the largest backlog, and the most messages that the outbox keeps past
    /// its retention for one consumer.
    pub async fn measure_consumers(&self) -> sqlx::Result<(i64, i64)> {
        let sql = "select coalesce(max(backlog), 0), coalesce(max(kept), 0) from outbox.measure_consumers($1)";
        self.session().one(self.query(sql)).await
    }
}
