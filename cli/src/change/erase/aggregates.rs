//! Which aggregates to erase.

use std::collections::BTreeSet;

use anyhow::ensure;
use chrono::{DateTime, Utc};
use jetbox_runtime::postgres::Query;
use sqlx::{AssertSqlSafe, SqlSafeStr};

use crate::files::{self, Listed};
use crate::output::brief;
use crate::query::{Database, Deployment};

const MOST: usize = 100_000;
/// A limit on the size of one statement's parameters. A name with several colons is sent once for each way to split it.
const MOST_BYTES: usize = 64 << 20;
const MOST_SPELLINGS: usize = 1000;

static NAMES: Listed = Listed {
    headers: &[&["aggregatetype", "aggregateid"], &["aggregate"], &["aggregates"], &["aggregateid"], &["id"], &["ids"]],
    check,
};

/// A set of aggregates, each named `Type:id`.
pub struct Aggregates(BTreeSet<String>);

/// The fields of a message that remain after it is erased.
#[derive(Clone, sqlx::FromRow)]
pub(super) struct Message {
    /// Its position, if it was read from the outbox, and otherwise 0.
    #[sqlx(default)]
    pub position: i64,
    pub message_id: String,
    pub event_type: String,
    pub aggregate_type: String,
    pub aggregate_id: String,
    pub enqueued_at: DateTime<Utc>,
    /// The hash of its content, if it was read from the outbox or from a copy on the stream.
    #[sqlx(default)]
    pub fingerprint: Option<i64>,
}

impl Message {
    pub fn aggregate(&self) -> String {
        format!("{}:{}", self.aggregate_type, self.aggregate_id)
    }
}

/// Every way to split a name into a type and an id, since either may contain a colon of its own.
fn splits(name: &str) -> impl Iterator<Item = (&str, &str)> {
    name.match_indices(':')
        .map(|(at, _)| (&name[..at], &name[at + 1..]))
        .filter(|(kind, id)| !kind.is_empty() && !id.is_empty())
}

fn check(name: &str) -> anyhow::Result<()> {
    let fits = splits(name).next().is_some() && name.chars().count() <= 511 && !name.contains('\0');
    ensure!(fits, "{:?} is no aggregate; write its type and its id, like Order:ord-1001", brief(name));
    Ok(())
}

impl Aggregates {
    /// Each argument is a name, or `@FILE`.
    pub fn read(arguments: &[String], column: Option<&str>) -> anyhow::Result<Self> {
        let (mut names, mut bytes) = (BTreeSet::new(), 0);
        let mut add = |name: String| {
            bytes += name.len() * splits(&name).count();
            names.insert(name);
            ensure!(names.len() <= MOST, "that is more than {MOST} aggregates; split the file");
            ensure!(bytes <= MOST_BYTES, "those aggregates are too many for names with so many colons; split the file");
            Ok(())
        };
        for argument in arguments {
            match files::path(argument) {
                Some(path) => files::ids(path, &NAMES, column)?.try_for_each(|name| add(name?))?,
                None => check(argument).and_then(|()| add(argument.clone()))?,
            }
        }
        ensure!(!names.is_empty(), "the file has no aggregate");
        Ok(Self(names))
    }

    /// Trims the spaces around each name, which were probably pasted by accident, unless a database has an aggregate
    /// with exactly that name.
    pub async fn trim_unknown(&mut self, deployment: &Deployment) -> anyhow::Result<()> {
        let mut padded = Self(self.0.extract_if(.., |name| name.trim() != name).collect());
        for (database, schema) in if padded.0.is_empty() { Vec::new() } else { deployment.schemas() } {
            let known = padded.known_in(database, schema, None).await?;
            self.0.extend(known.iter().filter_map(|name| padded.0.take(name)));
        }
        self.0.extend(padded.0.iter().map(|name| name.trim().to_owned()));
        Ok(())
    }

    /// The names that have a message in this schema. In an inbox, `consumer` narrows that to one consumer's messages.
    pub(super) async fn known_in(
        &self,
        database: &Database,
        schema: &str,
        consumer: Option<i32>,
    ) -> anyhow::Result<Vec<String>> {
        let of_consumer = consumer.map_or("", |_| "and m.consumer_id + 0 = $1");
        let sql = format!(
            "select a.type || ':' || a.id from unnest($2, $3) a (type, id)
             where (select true from {schema}.message_status m
                    where (m.aggregate_id, m.aggregate_type) = (a.id, a.type) {of_consumer} limit 1)"
        );
        database.column(self.query(AssertSqlSafe(sql), consumer.unwrap_or(0))).await
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &String> {
        self.0.iter()
    }

    pub(super) fn has(&self, kind: &str, id: &str) -> bool {
        self.0.contains(&format!("{kind}:{id}"))
    }

    pub(super) fn types_and_ids(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|name| splits(name))
    }

    /// A statement whose `$1` is a queue's or a consumer's id, and whose `$2` and `$3` are the types and the ids.
    pub(super) fn query<'q>(&self, sql: impl SqlSafeStr, owner: i32) -> Query<'q> {
        let (types, ids): (Vec<_>, Vec<_>) = self.types_and_ids().unzip();
        sql!(sql, owner, types, ids).persistent(false)
    }
}

/// The aggregates in the outbox whose names differ from these only in letter case or spaces, and so may be what was
/// meant.
pub(super) async fn other_spellings(outbox: &Database, names: &[String]) -> anyhow::Result<Vec<String>> {
    let pairs = names.iter().take(MOST_SPELLINGS).flat_map(|name| splits(name));
    let (types, ids): (Vec<_>, Vec<_>) = pairs.map(|(kind, id)| (kind.trim(), id.trim())).unzip();
    let sql = "select distinct m.aggregate_type || ':' || m.aggregate_id from unnest($1, $2) a (type, id)
         cross join lateral (
             select aggregate_type, aggregate_id from outbox.message_status
             where aggregate_id in (a.id, lower(a.id), upper(a.id), a.id || ' ')
                 and lower(aggregate_type) = lower(a.type collate \"C\")
                 and erased_at is null
             limit 1) m
         limit 20";
    let found: Vec<String> = outbox.column(sql!(sql, types, ids)).await?;
    Ok(found.into_iter().filter(|name| !names.contains(name)).collect())
}
