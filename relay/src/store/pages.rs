//! Reads messages from the outbox, a bounded page at a time.

use chrono::{DateTime, Utc};
use jetbox_runtime::postgres::Query;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Column, FromRow, Row};

use super::database::Store;
use crate::wire::{Encoder, Outbound, Stored, Target};

/// A page of held messages or replays ends with the payload that reaches this size, so one message always fits.
const RESEND_BYTES: i32 = 1 << 20;

/// The columns that [`stored`] reads, except its last four: the tag, the payload, the headers and the content type.
const COLUMNS: &str = "position, message_id, event_type, event_version, aggregate_type, aggregate_id, occurred_at,
    enqueued_at, correlation_id, causation_id, traceparent";
/// The size of a row's payload and headers. The other columns are always small.
const SIZE: &str = "coalesce(octet_length(payload), 0) + coalesce(octet_length(headers), 0)";

/// The columns of a read of new messages. A row of more than `$3` bytes gives only its size, in the last column.
fn columns_and_size() -> String {
    format!(
        "{COLUMNS}, null::integer, case when {SIZE} <= $3 then payload end as payload,
         case when {SIZE} <= $3 then headers end as headers, content_type, {SIZE}"
    )
}

/// What one read must cover, and how much it may bring.
pub(crate) struct Wanted {
    /// The first and the last position of each range.
    pub ranges: (Vec<i64>, Vec<i64>),
    /// If false, the only range is everything past the floor.
    pub has_gaps: bool,
    /// Whether the statement should take a transaction id.
    pub marker: bool,
    pub rows: usize,
    /// A larger payload ends the page.
    pub largest_payload: usize,
}

/// Which transactions had not ended when a statement began.
#[derive(Debug, Default, sqlx::FromRow)]
pub(crate) struct Snapshot {
    /// Their ids, in rising order.
    pub running: Vec<i64>,
    /// The snapshot's `xmax`. `running` lists no id from here on, though such transactions may be running too.
    pub horizon: i64,
    /// The statement's own transaction id, if [`Wanted::marker`].
    pub marker: Option<i64>,
}

impl Snapshot {
    pub fn all_ended_below(&self, marker: i64) -> bool {
        *self.running.first().unwrap_or(&self.horizon) >= marker
    }
}

/// Tells a read whether it may meet messages to skip: ones that have a receipt, or are held behind a failure. Neither
/// field needs updating during a round, and usually both let the read do without its lookups.
#[derive(sqlx::FromRow)]
pub(crate) struct Skippable {
    highest_receipt: i64,
    has_failures: bool,
}

pub(crate) struct Read {
    /// The positions of `messages`, and of the messages that were skipped, in rising order.
    pub positions: Vec<i64>,
    pub messages: Vec<Outbound>,
    /// False if the page filled up, so that there may be more to read.
    pub complete: bool,
    pub largest_payload: usize,
    pub snapshot: Snapshot,
}

/// What the outbox has at a position that the log names.
pub(crate) enum Logged {
    Message(Outbound),
    /// It has been erased or discarded.
    Void,
    /// Its row is invalid, or is gone. In the second case the id is empty.
    Unreadable {
        message_id: String,
    },
}

/// Converts PostgreSQL's microseconds since 2000. sqlx's own conversion would panic on a time such as infinity.
fn time(micros: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(micros.saturating_add(946_684_800_000_000)).unwrap_or(DateTime::<Utc>::MAX_UTC)
}

fn stored(row: &PgRow) -> sqlx::Result<Stored<'_>> {
    Ok(Stored {
        position: row.try_get_unchecked(0)?,
        message_id: row.try_get_unchecked(1)?,
        event_type: row.try_get_unchecked(2)?,
        event_version: row.try_get_unchecked(3)?,
        aggregate_type: row.try_get_unchecked(4)?,
        aggregate_id: row.try_get_unchecked(5)?,
        occurred_at: time(row.try_get_unchecked(6)?),
        enqueued_at: time(row.try_get_unchecked(7)?),
        correlation_id: row.try_get_unchecked(8)?,
        causation_id: row.try_get_unchecked(9)?,
        traceparent: row.try_get_unchecked(10)?,
        tag: row.try_get_unchecked(11)?,
        payload: row.try_get_unchecked(12)?,
        headers: row.try_get_unchecked(13)?,
        content_type: row.try_get_unchecked(14)?,
    })
}

/// A SQL_ASCII database can hold text that is not UTF-8, and a row may not have come through `outbox.enqueue`. Such a
/// row becomes an unreadable message, so that it fails alone and its page does not.
fn outbound<'a>(row: &'a PgRow, encoder: &mut Encoder<'a>) -> sqlx::Result<Outbound> {
    let problem = match stored(row) {
        Ok(stored) => match stored.first_invalid() {
            None => return Ok(encoder.encode(&stored)),
            Some(column) => format!("outbox.enqueue would refuse its {column}"),
        },
        Err(sqlx::Error::ColumnDecode { index, source }) => {
            let column = index.parse::<usize>().map_or("row", |index| row.column(index).name());
            format!("its {column} is not UTF-8 ({source})")
        }
        Err(error) => return Err(error),
    };
    let why = format!("{problem}; correct it in outbox.message, or discard it");
    let (position, aggregate) = (row.try_get_unchecked(0)?, [row.try_get_unchecked(4)?, row.try_get_unchecked(5)?]);
    Ok(Outbound::unreadable(position, aggregate, row.try_get_unchecked::<Option<i32>, _>(11)?.is_some(), why))
}

impl Store {
    pub async fn skippable(&self) -> sqlx::Result<Skippable> {
        let query = self.query(
            "select coalesce(outbox.last_receipt($1, 0, only_published => false), 0) as highest_receipt,
                 exists (select from outbox.failure where queue_id = $1) as has_failures",
        );
        self.session().one(query).await
    }

    /// A read whose `$2` and `$3` are the limits on its rows and on each payload.
    fn limited<'q>(&self, sql: String, wanted: &Wanted) -> Query<'q> {
        let largest_payload = i32::try_from(wanted.largest_payload).unwrap_or(i32::MAX);
        self.query(AssertSqlSafe(sql)).bind(wanted.rows as i32).bind(largest_payload)
    }

    /// Reads the ranges, with the snapshot in the first row. It is one statement, so that the rows and the proof that
    /// nothing else is there come from the same snapshot.
    async fn rows_with_proof(&self, wanted: &Wanted, skip: &Skippable) -> sqlx::Result<Vec<PgRow>> {
        let columns = columns_and_size();
        // Lateral joins are always nested loops, so rows come in the order of the gaps with no sort.
        let sql = format!(
            "with page as materialized (
                 select m.*, ((m.position <= $7 and (select true from outbox.receipt_at($1, m.position)))
                     or ($8 and (select true from outbox.failure f where f.queue_id = $1
                          and f.aggregate_id = m.aggregate_id and f.aggregate_type = m.aggregate_type
                          and f.position <= m.position))) is true as is_skipped
                 from unnest($4::bigint[], $5::bigint[]) gap (first, last)
                 cross join lateral (
                     select * from outbox.message m
                     where m.queue_id = $1 and m.position between gap.first and gap.last
                     order by m.position limit $2
                 ) m
                 limit $2
             )
             select {columns},
                 case when row_number() over (rows current row) = 1
                     then array(select position from page where is_skipped) end as skipped,
                 case when row_number() over (rows current row) = 1
                     then array(select pg_snapshot_xip(pg_current_snapshot())::text::bigint) end as running,
                 (select pg_snapshot_xmax(pg_current_snapshot())::text::bigint) as horizon,
                 (select pg_current_xact_id()::text::bigint where $6) as marker
             from (select) at_least_one_row left join page on not is_skipped"
        );
        let query = self.limited(sql, wanted).bind(&wanted.ranges.0).bind(&wanted.ranges.1).bind(wanted.marker);
        self.readers().rows(query.bind(skip.highest_receipt).bind(skip.has_failures)).await
    }

    pub async fn read(&self, wanted: &Wanted, skip: &Skippable, target: &Target<'_>) -> sqlx::Result<Read> {
        let (first, columns) = (wanted.ranges.0[0], columns_and_size());
        // Usually there is no gap to cover and nothing to skip, and a plain read costs the database far less.
        let (rows, snapshot, mut skipped) = if !wanted.has_gaps && !skip.has_failures && skip.highest_receipt < first {
            let sql = format!(
                "select {columns} from outbox.message where queue_id = $1 and position >= $4 order by position limit $2"
            );
            (self.readers().rows(self.limited(sql, wanted).bind(first)).await?, Snapshot::default(), Vec::new())
        } else {
            let rows = self.rows_with_proof(wanted, skip).await?;
            let first = rows.first().ok_or(sqlx::Error::RowNotFound)?;
            let (snapshot, skipped) = (Snapshot::from_row(first)?, first.try_get::<Vec<i64>, _>("skipped")?);
            (rows, snapshot, skipped)
        };
        let (mut messages, mut largest_payload) = (Vec::with_capacity(rows.len()), 0);
        let mut encoder = Encoder::new(Some(target), rows.len());
        for row in &rows {
            // A read with proof that finds no message returns one row of nulls.
            let Some(position) = row.try_get_unchecked::<Option<i64>, _>(0)? else { break };
            largest_payload = largest_payload.max(row.try_get_unchecked::<i32, _>(15)?.unsigned_abs() as usize);
            if largest_payload > wanted.largest_payload {
                skipped.retain(|skipped| *skipped < position);
                break;
            }
            messages.push(outbound(row, &mut encoder)?);
        }
        let mut positions = Vec::from_iter(messages.iter().map(|message| message.position));
        if !positions.is_sorted() || !skipped.is_sorted() {
            return Err(sqlx::Error::Protocol("rows came out of order".into()));
        }
        positions.extend(skipped);
        positions.sort();
        let complete = largest_payload <= wanted.largest_payload && positions.len() < wanted.rows;
        Ok(Read { positions, messages, complete, largest_payload, snapshot })
    }

    /// The first pending positions, up to `floor`, of the aggregates that these failures hold back.
    pub async fn held_positions(&self, failures: &[i64], floor: i64, most: usize) -> sqlx::Result<Vec<i64>> {
        // `+ 0` makes the planner use the index on the aggregate, and not walk through all positions in their order.
        let query = self.query(
            "select array(
                 select m.position from outbox.failure f
                 cross join lateral (
                     select position from outbox.message m
                     where m.aggregate_id = f.aggregate_id and m.aggregate_type = f.aggregate_type
                         and m.queue_id + 0 = $1 and m.position between f.position and $3
                         and (select true from outbox.receipt_at($1, m.position)) is null
                     offset 0
                 ) m
                 where f.id = any($2) order by 1 limit $4)",
        );
        self.readers().one(query.bind(failures).bind(floor).bind(most as i64)).await.map(|(positions,)| positions)
    }

    /// Reads the first messages at these positions, as many as fit a page.
    pub async fn read_at(&self, positions: &[i64], target: &Target<'_>) -> sqlx::Result<Vec<Outbound>> {
        let sql = "select m.*, null::integer as tag from unnest($4::bigint[]) asked
                   cross join lateral (select * from outbox.message where queue_id = $1 and position = asked offset 0) m";
        self.outbound(self.page(sql, positions.len()).bind(positions), target).await
    }

    /// Reads the next messages after a position for which a replay is requested, and which may still be sent.
    pub async fn read_replays(&self, after: i64, rows: usize, target: &Target<'_>) -> sqlx::Result<Vec<Outbound>> {
        let sql = "select m.*, r.tag
             from (select * from outbox.replay where queue_id = $1 and position > $4 order by position limit $2) r
             cross join lateral (select * from outbox.message where queue_id = $1 and position = r.position offset 0) m
             where m.erased_at is null
                 and (select outbox.may_resend($1, position, recorded_at) from outbox.receipt_at($1, r.position))";
        self.outbound(self.page(sql, rows).bind(after), target).await
    }

    /// Reads the messages at these positions, in this order, until they reach `most_bytes`. Each comes with the
    /// sequence in its receipt, or 0. A message counts 300 bytes more for its envelope.
    pub async fn read_logged(&self, positions: &[i64], most_bytes: usize) -> sqlx::Result<Vec<(u64, Logged)>> {
        let query = self.query(AssertSqlSafe(format!(
            "select {COLUMNS}, null::integer, payload, headers, content_type, is_void, sequence
             from (select m.*, n, erased_at is not null or r.is_discarded is true as is_void, coalesce(r.sequence, 0) as sequence,
                       sum(300 + {SIZE}) over (order by n rows between unbounded preceding and 1 preceding) as bytes_before
                   from unnest($2::bigint[]) with ordinality asked (one, n)
                   left join lateral (select * from outbox.message where queue_id = $1 and position = one offset 0) m on true
                   left join lateral (
                       select stream_sequence as sequence, stream_sequence is null as is_discarded
                       from outbox.receipt_at($1, one)) r on true) m
             where coalesce(bytes_before, 0) < $3 order by n"
        )));
        let rows = self.readers().rows(query.bind(positions).bind(most_bytes.max(1) as i64)).await?;
        let mut encoder = Encoder::new(None, rows.len());
        let read = rows.iter().map(|row| {
            let logged = match stored(row).ok().filter(|stored| stored.first_invalid().is_none()) {
                _ if row.try_get("is_void")? => Logged::Void,
                Some(stored) => Logged::Message(encoder.encode(&stored)),
                None => Logged::Unreadable { message_id: row.try_get_unchecked(1).unwrap_or_default() },
            };
            Ok((row.try_get::<i64, _>("sequence")?.unsigned_abs(), logged))
        });
        read.collect()
    }

    /// Bounds the query `messages`, whose rows have a `tag` too, to `rows` rows and to [`RESEND_BYTES`].
    fn page<'q>(&self, messages: &str, rows: usize) -> Query<'q> {
        let sql = format!(
            "select {COLUMNS}, tag, payload, headers, content_type
             from (select *, sum({SIZE}) over (order by position rows between unbounded preceding and 1 preceding) as before
                   from ({messages} order by m.position limit $2) m) m
             where coalesce(before, 0) < $3"
        );
        self.query(AssertSqlSafe(sql)).bind(rows as i32).bind(RESEND_BYTES)
    }

    async fn outbound(&self, query: Query<'_>, target: &Target<'_>) -> sqlx::Result<Vec<Outbound>> {
        let rows = self.readers().rows(query).await?;
        let mut encoder = Encoder::new(Some(target), rows.len());
        let mut messages = rows.iter().map(|row| outbound(row, &mut encoder)).collect::<sqlx::Result<Vec<_>>>()?;
        messages.sort_by_key(|message| message.position);
        Ok(messages)
    }
}
