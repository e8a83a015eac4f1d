//! Goes through a selection a page at a time.

use anyhow::Context;
use jetbox_runtime::postgres::Query;
use sqlx::AssertSqlSafe;

use super::pattern::{expression, pattern};
use super::{Entry, Filter, Retrying};
use crate::query::{Database, Deployment};

const PAGE: usize = 500;

pub struct Walk<'a> {
    filter: &'a Filter,
    /// Each database with the schema to read. The first one is being read.
    left: Vec<(&'a Database, &'static str)>,
    after: i64,
}

impl<'a> Walk<'a> {
    pub fn new(deployment: &'a Deployment, filter: &'a Filter) -> Self {
        let mut left = deployment.schemas();
        left.retain(|(database, schema)| {
            filter.database.as_ref().is_none_or(|label| *label == database.label)
                && if *schema == "inbox" { !filter.only_publishes } else { filter.consumer.is_none() }
        });
        Self { filter, left, after: 0 }
    }

    /// `rest` follows the filter's conditions, and its parameters begin with `$11`.
    fn query(&self, columns: &str, schema: &str, retrying: Retrying, rest: &str) -> Query<'a> {
        let sql = format!(
            "select {columns} from {schema}.failed_message
             where ($1 is null or queue = $1) and ($2 is null or consumer = $2)
                 and (cardinality($3) = 0 or message_id = any($3) or aggregate_id = any($3)
                     or aggregate_type || ':' || aggregate_id = any($3))
                 and ($4 is null or message_id = $4) and ($5 is null or lower(event_type) = lower($5))
                 and ($6 is null or error ~* $6) and error !~* all($7)
                 and ($8 is null or failed_at >= $8) and ($9 is null or failed_at < $9)
                 and ($10 is null or (kind = 'retrying') = $10) {rest}"
        );
        let filter = self.filter;
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(false).bind(&filter.queue).bind(&filter.consumer);
        let query = query
            .bind(&filter.ids)
            .bind(&filter.message_id)
            .bind(&filter.event_type)
            .bind(filter.error.as_ref().map(expression));
        let query = query
            .bind(Vec::from_iter(filter.except_errors.iter().map(expression)))
            .bind(filter.since)
            .bind(filter.until);
        query.bind((retrying != Retrying::Also).then_some(retrying == Retrying::Only))
    }

    /// How many more there would be with those that are being retried. Call it first.
    pub(super) async fn count_retrying(&self) -> anyhow::Result<u64> {
        let (mut total, is_asked) = (0, self.filter.retrying == Retrying::No && self.filter.pattern.is_none());
        for (database, schema) in self.left.iter().filter(|(_, schema)| is_asked && *schema == "inbox") {
            let count = database.sql.one::<(i64,)>(self.query("count(*)", schema, Retrying::Only, "")).await;
            total += count.with_context(|| database.label.clone())?.0.unsigned_abs();
        }
        Ok(total)
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        let Some(&(database, schema)) = self.left.first() else { return Ok(None) };
        let columns =
            "cursor, kind, queue, consumer, $11 as database, message_id, event_type, aggregate_type, aggregate_id,
            error, failed_at, held, last_action";
        let query = self.query(columns, schema, self.filter.retrying, "and cursor > $12 order by cursor limit $13");
        let query = query.bind(&database.label).bind(self.after).bind(PAGE as i64);
        let mut entries: Vec<Entry> = database.sql.all(query).await.with_context(|| database.label.clone())?;
        self.after = entries.get(PAGE - 1).map_or(0, |last| last.cursor);
        if self.after == 0 {
            self.left.remove(0);
        }
        entries.retain(|entry| self.filter.pattern.as_ref().is_none_or(|wanted| pattern(entry) == *wanted));
        Ok(Some(entries))
    }
}
