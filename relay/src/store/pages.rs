//! Reading messages, a bounded page at a time.

use chrono::{DateTime, Utc};
use jetbox_runtime::postgres::Query;
use sqlx::postgres::PgRow;
use sqlx::{Column, FromRow, Row};

use super::database::Store;
use crate::wire::{Encoder, Outbound, Stored, Target};

/// A page ends with the payload that reaches this, so one message always fits.
const RESEND_BYTES: i32 = 1 << 20;

/// What [`stored`] reads, up to the tag, the payload and the headers.
macro_rules! columns {
    () => {
        "position, message_id, event_type, event_version, aggregate_type, aggregate_id, occurred_at, enqueued_at,
         correlation_id, causation_id, traceparent"
    };
}

/// The bytes of a row that have no small limit.
macro_rules! size {
    () => {
        "coalesce(octet_length(payload), 0) + coalesce(octet_length(headers), 0)"
    };
}

/// What follows [`columns`] in a read of new messages. A row of more than `$3` bytes gives only its size.
macro_rules! contents {
    () => {
        concat!(
            ", null::integer, case when ",
            size!(),
            " <= $3 then payload end as payload, case when ",
            size!(),
            " <= $3 then headers end as headers, ",
            size!()
        )
    };
}

/// Bounds `$rows`, which are messages with a `tag` column, by `$2` rows and `$3` bytes.
macro_rules! page {
    ($rows:literal) => {
        concat!(
            "select ",
            columns!(),
            ", tag, payload, headers
             from (
                 select *, sum(",
            size!(),
            ") over (order by position rows between unbounded preceding and 1 preceding) as bytes_before
                 from (",
            $rows,
            " order by m.position limit $2) m
             ) m
             where coalesce(bytes_before, 0) < $3"
        )
    };
}

/// What one read must cover, and how much it may bring.
pub(crate) struct Wanted {
    pub floor: i64,
    /// The first and last position of each range. `None` for everything past the floor.
    pub ranges: Option<(Vec<i64>, Vec<i64>)>,
    /// Whether the statement should take a transaction id.
    pub marker: bool,
    pub rows: usize,
    /// A larger payload ends the page.
    pub largest_payload: usize,
}

/// Which transactions had not ended when a statement began.
#[derive(Debug, Default, sqlx::FromRow)]
pub(crate) struct Snapshot {
    /// In rising order.
    pub running: Vec<i64>,
    /// `running` says nothing of this id and higher ones.
    pub horizon: i64,
    /// The statement's own transaction id, if [`Wanted::marker`].
    pub marker: Option<i64>,
}

impl Snapshot {
    pub fn all_ended_below(&self, marker: i64) -> bool {
        *self.running.first().unwrap_or(&self.horizon) >= marker
    }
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
    pub largest_payload: usize,
    pub snapshot: Snapshot,
}

/// What the outbox has at a position that the log names.
pub(crate) enum Logged {
    Message(Outbound),
    /// It has been erased or discarded.
    Void,
    /// Its row is gone, and then the id is empty, or has been spoilt.
    Unreadable {
        message_id: String,
    },
}

/// From PostgreSQL's microseconds since 2000. sqlx would panic on a time such as infinity.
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
    })
}

/// A SQL_ASCII database can hold text that is not UTF-8, and a row may not have come through `outbox.enqueue`. Such a
/// row fails alone, and not its page.
fn outbound<'a>(row: &'a PgRow, encoder: &mut Encoder<'a>, left: usize) -> sqlx::Result<Outbound> {
    let problem = match stored(row) {
        Ok(stored) => match stored.first_invalid() {
            None => return Ok(encoder.encode(&stored, left)),
            Some(column) => format!("outbox.enqueue would refuse its {column}"),
        },
        Err(sqlx::Error::ColumnDecode { index, source }) => {
            let column = index.parse::<usize>().map_or("row", |index| row.column(index).name());
            format!("its {column} is not UTF-8 ({source})")
        }
        Err(error) => return Err(error),
    };
    let why = format!("{problem}; correct it in outbox.message, or discard it");
    let aggregate = (row.try_get_unchecked(4)?, row.try_get_unchecked(5)?);
    Ok(Outbound::unreadable(row.try_get_unchecked(0)?, aggregate, row.try_get_unchecked(11)?, why))
}

fn bind_size<'q>(query: Query<'q>, wanted: &Wanted) -> Query<'q> {
    query.bind(wanted.rows as i32).bind(i32::try_from(wanted.largest_payload).unwrap_or(i32::MAX))
}

impl Store {
    fn page<'q>(&self, sql: &'static str, rows: usize) -> Query<'q> {
        self.query(sql).bind(rows as i32).bind(RESEND_BYTES)
    }

    pub async fn skippable(&self) -> sqlx::Result<Skippable> {
        let query = self.query(
            "select coalesce((select max(position) from outbox.receipt where queue_id = $1), 0) as highest_receipt,
                 exists (select from outbox.failure where queue_id = $1) as has_failures",
        );
        self.session().one(query).await
    }

    /// The usual read, with no gap to cover and nothing to pass over, which costs the database far less.
    async fn rows_past_floor(&self, wanted: &Wanted) -> sqlx::Result<Vec<PgRow>> {
        let query = self.query(concat!(
            "select ",
            columns!(),
            contents!(),
            " from outbox.message where queue_id = $1 and position > $4 order by position limit $2"
        ));
        self.readers().rows(bind_size(query, wanted).bind(wanted.floor)).await
    }

    /// One statement, so that the rows and the proof that nothing else is there come from one snapshot.
    async fn rows_with_proof(&self, wanted: &Wanted, skip: &Skippable) -> sqlx::Result<Vec<PgRow>> {
        // Lateral joins are always nested loops, so rows come in the order of the gaps with no sort.
        let query = self.query(concat!(
            "with page as materialized (
                 select m.*, ((m.position <= $7 and (select true from outbox.receipt r
                          where r.queue_id = $1 and r.position = m.position))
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
             select ",
            columns!(),
            contents!(),
            ", case when row_number() over (rows current row) = 1
                     then array(select position from page where is_skipped) end as skipped,
                 case when row_number() over (rows current row) = 1
                     then array(select pg_snapshot_xip(pg_current_snapshot())::text::bigint) end as running,
                 (select pg_snapshot_xmax(pg_current_snapshot())::text::bigint) as horizon,
                 (select pg_current_xact_id()::text::bigint where $6) as marker
             from (select) at_least_one_row left join page on not is_skipped"
        ));
        let (firsts, lasts) = wanted.ranges.clone().unwrap_or_else(|| (vec![wanted.floor + 1], vec![i64::MAX]));
        let query = bind_size(query, wanted).bind(firsts).bind(lasts).bind(wanted.marker);
        self.readers().rows(query.bind(skip.highest_receipt).bind(skip.has_failures)).await
    }

    pub async fn read(&self, wanted: &Wanted, skip: &Skippable, target: &Target) -> sqlx::Result<Read> {
        let is_usual = wanted.ranges.is_none() && !skip.has_failures && skip.highest_receipt <= wanted.floor;
        let (rows, snapshot, mut skipped) = if is_usual {
            (self.rows_past_floor(wanted).await?, Snapshot::default(), Vec::new())
        } else {
            let rows = self.rows_with_proof(wanted, skip).await?;
            let first = rows.first().ok_or(sqlx::Error::RowNotFound)?;
            let (snapshot, skipped) = (Snapshot::from_row(first)?, first.try_get::<Vec<i64>, _>("skipped")?);
            (rows, snapshot, skipped)
        };
        let mut read = Read {
            positions: Vec::with_capacity(rows.len()),
            messages: Vec::with_capacity(rows.len()),
            complete: true,
            largest_payload: 0,
            snapshot,
        };
        let mut encoder = Encoder::new(Some(target));
        for (index, row) in rows.iter().enumerate() {
            let Some(position) = row.try_get_unchecked(0)? else { break };
            let bytes: i32 = row.try_get_unchecked(14)?;
            read.largest_payload = read.largest_payload.max(bytes.unsigned_abs() as usize);
            if read.largest_payload > wanted.largest_payload {
                skipped.retain(|skipped| *skipped < position);
                read.complete = false;
                break;
            }
            read.messages.push(outbound(row, &mut encoder, rows.len() - index - 1)?);
            read.positions.push(position);
        }
        if !read.positions.is_sorted() || !skipped.is_sorted() {
            return Err(sqlx::Error::Protocol("rows came out of order".into()));
        }
        read.positions.extend(skipped);
        read.positions.sort();
        read.complete &= read.positions.len() < wanted.rows;
        Ok(read)
    }

    /// The first pending positions, up to `floor`, of the aggregates whose failures have these ids.
    pub async fn held_positions(&self, failures: &[i64], floor: i64, most: usize) -> sqlx::Result<Vec<i64>> {
        // The sum keeps the planner on the aggregate's index, not on a walk through all positions in their order.
        let query = self.query(
            "select array(
                 select m.position from outbox.failure f
                 cross join lateral (
                     select position from outbox.message m
                     where m.aggregate_id = f.aggregate_id and m.aggregate_type = f.aggregate_type
                         and m.queue_id + 0 = $1 and m.position between f.position and $3
                         and (select true from outbox.receipt where queue_id = $1 and position = m.position) is null
                     offset 0
                 ) m
                 where f.id = any($2) order by 1 limit $4)",
        );
        self.readers().one(query.bind(failures).bind(floor).bind(most as i64)).await.map(|(positions,)| positions)
    }

    /// The first of these messages, as many as fit a page.
    pub async fn read_at(&self, positions: &[i64], target: &Target) -> sqlx::Result<Vec<Outbound>> {
        let sql = page!(
            "select m.*, null::integer as tag from unnest($4::bigint[]) asked
             cross join lateral (select * from outbox.message where queue_id = $1 and position = asked offset 0) m"
        );
        self.outbound(self.page(sql, positions.len()).bind(positions), target).await
    }

    pub async fn read_replays(&self, after: i64, rows: usize, target: &Target) -> sqlx::Result<Vec<Outbound>> {
        let sql = page!(
            "select m.*, r.tag
             from (select * from outbox.replay where queue_id = $1 and position > $4 order by position limit $2) r
             cross join lateral (select * from outbox.message where queue_id = $1 and position = r.position offset 0) m
             where m.erased_at is null and (select outbox.may_resend($1, position, recorded_at) from outbox.receipt
                                            where queue_id = $1 and position = r.position)"
        );
        self.outbound(self.page(sql, rows).bind(after), target).await
    }

    /// The first of these messages, in this order, until they reach `most_bytes`. Each has its receipt's sequence, or 0.
    pub async fn read_logged(&self, positions: &[i64], most_bytes: usize) -> sqlx::Result<Vec<(u64, Logged)>> {
        let query = self.query(concat!(
            "select ",
            columns!(),
            ", null::integer, payload, headers, is_void, sequence
             from (select m.*, n, erased_at is not null or r.is_discarded is true as is_void, coalesce(r.sequence, 0) as sequence,
                       sum(300 + ",
            size!(),
            ") over (order by n rows between unbounded preceding and 1 preceding) as bytes_before
                   from unnest($2::bigint[]) with ordinality asked (one, n)
                   left join lateral (select * from outbox.message where queue_id = $1 and position = one offset 0) m on true
                   left join lateral (
                       select stream_sequence as sequence, stream_sequence is null as is_discarded from outbox.receipt
                       where queue_id = $1 and position = one offset 0) r on true) m
             where coalesce(bytes_before, 0) < $3 order by n"
        ));
        let rows = self.readers().rows(query.bind(positions).bind(most_bytes.max(1) as i64)).await?;
        let mut encoder = Encoder::new(None);
        let read = rows.iter().enumerate().map(|(index, row)| {
            let logged = match stored(row).ok().filter(|stored| stored.first_invalid().is_none()) {
                _ if row.try_get("is_void")? => Logged::Void,
                Some(stored) => Logged::Message(encoder.encode(&stored, rows.len() - index - 1)),
                None => Logged::Unreadable { message_id: row.try_get_unchecked(1).unwrap_or_default() },
            };
            Ok((row.try_get::<i64, _>("sequence")?.unsigned_abs(), logged))
        });
        read.collect()
    }

    async fn outbound(&self, query: Query<'_>, target: &Target) -> sqlx::Result<Vec<Outbound>> {
        let rows = self.readers().rows(query).await?;
        let mut encoder = Encoder::new(Some(target));
        let messages = rows.iter().map(|row| outbound(row, &mut encoder, rows.len()));
        let mut messages = messages.collect::<sqlx::Result<Vec<_>>>()?;
        messages.sort_by_key(|message| message.position);
        Ok(messages)
    }
}
