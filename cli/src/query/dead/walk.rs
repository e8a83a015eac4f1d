//! Reads the failed messages that match a filter, a page at a time, from each database in turn.

use anyhow::Context;
use jetbox_runtime::postgres::Query;
use sqlx::AssertSqlSafe;

use super::pattern::{expression, pattern, type_expression};
use super::{Entry, Filter};
use crate::query::{Database, Deployment};

const PAGE: usize = 500;

pub struct Walk<'a> {
    filter: &'a Filter,
    /// The databases that are still to be read, each with its schema. The first one is being read now.
    left: Vec<(&'a Database, &'static str)>,
    after: i64,
}

impl<'a> Walk<'a> {
    pub fn new(deployment: &'a Deployment, filter: &'a Filter) -> Self {
        let mut left = deployment.schemas();
        left.retain(|(database, schema)| {
            filter.database.as_ref().is_none_or(|label| *label == database.label)
                && if *schema == "inbox" {
                    !filter.only_publishes
                } else {
                    filter.consumer.is_none() && filter.tenant.is_none()
                }
        });
        Self { filter, left, after: 0 }
    }

    /// A query with the filter's conditions. `retrying` selects only retrying messages, only others, or with `None`
    /// both. `ending` is appended, and its parameters begin at `$12`.
    fn query(&self, columns: &str, schema: &str, retrying: Option<bool>, ending: &str) -> Query<'a> {
        let no_tenant = if schema == "inbox" { "" } else { ", null::text as tenant" };
        let sql = format!(
            "select {columns} from (select *{no_tenant} from {schema}.failed_message) failed
             where ($1 is null or queue = $1) and ($2 is null or consumer = $2)
                 and (cardinality($3) = 0 or message_id = any($3) or aggregate_id = any($3)
                     or aggregate_type || ':' || aggregate_id = any($3))
                 and ($4 is null or message_id = $4) and ($5 is null or event_type ~* $5)
                 and ($6 is null or error ~* $6) and error !~* all($7)
                 and ($8 is null or failed_at >= $8) and ($9 is null or failed_at < $9)
                 and ($10 is null or (kind = 'retrying') = $10) and ($11 is null or tenant = $11) {ending}"
        );
        let Filter { queue, consumer, ids, message_id, event_type, error, except_errors, since, until, .. } =
            self.filter;
        let (error, except) = (error.as_ref().map(expression), Vec::from_iter(except_errors.iter().map(expression)));
        let (sql, event_type) = (AssertSqlSafe(sql), event_type.as_deref().map(type_expression));
        sql!(
            sql,
            queue,
            consumer,
            ids,
            message_id,
            event_type,
            error,
            except,
            since,
            until,
            retrying,
            &self.filter.tenant
        )
        .persistent(false)
    }

    /// How many more messages would match if retrying ones were included. Call it before [`next`](Self::next).
    pub(super) async fn count_retrying(&self) -> anyhow::Result<u64> {
        let (mut total, is_asked) = (0, !self.filter.retrying && self.filter.pattern.is_none());
        for (database, schema) in self.left.iter().filter(|(_, schema)| is_asked && *schema == "inbox") {
            let count = database.value::<i64>(self.query("count(*)", schema, Some(true), "")).await;
            total += count.with_context(|| database.label.clone())?.unsigned_abs();
        }
        Ok(total)
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        let Some(&(database, schema)) = self.left.first() else { return Ok(None) };
        let columns =
            "cursor, kind, queue, consumer, $12 as database, message_id, event_type, aggregate_type, aggregate_id,
            tenant, error, failed_at, held, last_action";
        // With `retrying` and no pattern, both the dead and the retrying messages match.
        let retrying = Some(self.filter.retrying).filter(|retrying| !retrying || self.filter.pattern.is_some());
        let query = self.query(columns, schema, retrying, "and cursor > $13 order by cursor limit $14");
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
