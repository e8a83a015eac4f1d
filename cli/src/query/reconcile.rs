//! Compares the business result on both sides. Both queries are read in key order through cursors, and merged.

use std::cmp::Ordering;
use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Serialize;
use sqlx::{AssertSqlSafe, Column, Executor, PgConnection, SqlSafeStr, Statement, TypeInfo};

use super::{Database, Verdict};

/// The most mismatches that are kept. If there are more, they are not checked a second time, since so many cannot all
/// be messages in flight.
const RECHECKED: usize = 10_000;

#[derive(Clone)]
pub struct Comparison {
    pub expected: (Database, String),
    pub actual: (Database, String),
    pub key_columns: usize,
    pub recheck_after: Duration,
    pub timeout: Duration,
}

#[derive(Serialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct Reconciliation {
    pub verdict: Verdict,
    pub matching: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// The first ones, in key order.
    pub mismatches: Vec<Mismatch>,
}

type Cells = Vec<Option<String>>;

#[derive(Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Mismatch {
    /// `missing`, `extra` or `different`.
    pub kind: &'static str,
    pub key: Cells,
    pub expected: Option<Cells>,
    pub actual: Option<Cells>,
}

impl Reconciliation {
    /// How many mismatches there are, listed or not.
    pub fn total(&self) -> u64 {
        self.missing + self.extra + self.different
    }
}

/// A key, or one side's values, in words.
pub fn cells(cells: &[Option<String>]) -> String {
    cells.iter().map(|cell| cell.as_deref().unwrap_or("null")).collect::<Vec<_>>().join(", ")
}

struct Side {
    connection: PgConnection,
    name: &'static str,
    columns: usize,
    is_exhausted: bool,
    rows: VecDeque<Cells>,
    timeout: Duration,
}

/// Wraps the user's query as a subquery, which cannot have a final semicolon. Only the server can tell which semicolons
/// are inside comments or strings, so this asks it to parse each candidate.
async fn as_subquery(connection: &mut PgConnection, sql: &str) -> String {
    // The line break ends a trailing comment.
    let wrap = |sql: &str| format!("select * from ({sql}\n) q");
    let mut is_valid = async |sql: String| connection.prepare(AssertSqlSafe(sql).into_sql_str()).await.is_ok();
    // Text with two statements cannot be prepared, so this only ever cuts off comments.
    if sql.contains(';') && is_valid(sql.to_owned()).await {
        for end in [sql.len()].into_iter().chain(sql.rmatch_indices(';').map(|(at, _)| at)).take(100) {
            if is_valid(wrap(&sql[..end])).await {
                return wrap(&sql[..end]);
            }
        }
    }
    // The query is invalid. Drop a plain final semicolon anyway, so that the error is about the real mistake.
    wrap(sql.trim().rsplit_once(';').filter(|(query, _)| !query.contains(';')).map_or(sql, |(query, _)| query))
}

impl Side {
    async fn open(name: &'static str, (database, sql): &(Database, String), how: &Comparison) -> anyhow::Result<Self> {
        let mut connection = database.connect().await?;
        let declare = async {
            let sql = as_subquery(&mut connection, sql).await;
            let limit = how.timeout.as_millis();
            let begin = format!(
                "begin read only; set local statement_timeout = {limit}; set local timezone = 'UTC';
                 set local datestyle = 'ISO'"
            );
            connection.execute(AssertSqlSafe(begin)).await?;
            let statement = connection.prepare(AssertSqlSafe(sql.clone()).into_sql_str()).await?;
            let columns = statement.columns();
            let (count, keys) = (columns.len(), how.key_columns);
            ensure!(count >= keys, "it has {count} columns, fewer than the key's {keys}");
            // Trim trailing zeros, so that 12.00 on one side equals 12 on the other.
            let as_text = |column: &sqlx::postgres::PgColumn| match column.type_info().name() {
                "NUMERIC" => format!("trim_scale(c{})::text", column.ordinal()),
                _ => format!("c{}::text", column.ordinal()),
            };
            let cells: Vec<_> = columns.iter().map(as_text).collect();
            let names: Vec<_> = (0..cells.len()).map(|index| format!("c{index}")).collect();
            // Sort by bytes, whatever each database's collation is, because the merge compares bytes.
            let order: Vec<_> = cells.iter().map(|cell| format!("convert_to({cell}, 'UTF8') nulls first")).collect();
            let cursor = format!(
                "declare side no scroll cursor for select array[{}] from ({sql}) q ({}) order by {}",
                cells.join(" collate \"C\", ") + " collate \"C\"",
                names.join(", "),
                order.join(", ")
            );
            // Prepared, so that it is one statement and cannot end the read-only transaction.
            sqlx::query(AssertSqlSafe(cursor)).execute(&mut connection).await?;
            Ok(cells.len())
        };
        let columns = database.in_time(declare).await.with_context(|| format!("the {name} query"))?;
        Ok(Self { connection, name, columns, is_exhausted: false, rows: VecDeque::new(), timeout: how.timeout })
    }

    async fn fill(&mut self) -> anyhow::Result<()> {
        if self.rows.is_empty() && !self.is_exhausted {
            let fetch = sqlx::query_scalar("fetch 5000 from side").fetch_all(&mut self.connection);
            let rows =
                tokio::time::timeout(self.timeout + Duration::from_secs(5), fetch).await.context("no answer in time");
            self.rows = rows.and_then(|rows| Ok(rows?)).with_context(|| format!("the {} query", self.name))?.into();
            self.is_exhausted = self.rows.is_empty();
        }
        Ok(())
    }
}

impl Comparison {
    /// A mismatch counts only if it is still there a little later, for its message may have been in flight.
    pub async fn run(&self, progress: impl Fn(u64)) -> anyhow::Result<Reconciliation> {
        let mut result = self.compare(&progress, |_| true).await?;
        let total = result.total();
        if total > 0 && total <= RECHECKED as u64 && !self.recheck_after.is_zero() {
            tokio::time::sleep(self.recheck_after).await;
            let suspects: HashSet<_> = result.mismatches.into_iter().map(|mismatch| mismatch.key).collect();
            result = self.compare(&progress, |key| suspects.contains(key)).await?;
        }
        result.verdict = Verdict::Problem.when(!result.mismatches.is_empty());
        Ok(result)
    }

    async fn compare(&self, progress: impl Fn(u64), counts: impl Fn(&Cells) -> bool) -> anyhow::Result<Reconciliation> {
        let (mut expected, mut actual) =
            tokio::try_join!(Side::open("expected", &self.expected, self), Side::open("actual", &self.actual, self))?;
        let (left, right, keys) = (expected.columns, actual.columns, self.key_columns);
        ensure!(left == right, "the expected query has {left} columns and the actual one has {right}; they must agree");

        let mut result = Reconciliation::default();
        loop {
            tokio::try_join!(expected.fill(), actual.fill())?;
            let order = match (expected.rows.front(), actual.rows.front()) {
                (None, None) => return Ok(result),
                (Some(left), Some(right)) => left[..keys].cmp(&right[..keys]),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            // If one side has a key twice, one of its rows is paired, and the other counts as missing or extra.
            let (left, right) =
                (expected.rows.pop_front_if(|_| order.is_le()), actual.rows.pop_front_if(|_| order.is_ge()));
            progress(1);
            if left == right {
                result.matching += 1;
                continue;
            }
            let key = left.as_ref().or(right.as_ref()).map(|row| row[..keys].to_vec()).unwrap_or_default();
            if !counts(&key) {
                continue;
            }
            let (kind, count) = match order {
                Ordering::Less => ("missing", &mut result.missing),
                Ordering::Greater => ("extra", &mut result.extra),
                Ordering::Equal => ("different", &mut result.different),
            };
            *count += 1;
            if result.mismatches.len() < RECHECKED {
                let values = |row: Option<Cells>| row.map(|mut row| row.split_off(keys));
                result.mismatches.push(Mismatch { kind, key, expected: values(left), actual: values(right) });
            }
        }
    }
}
