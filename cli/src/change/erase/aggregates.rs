//! Which aggregates to erase.

use std::collections::BTreeSet;

use anyhow::ensure;
use chrono::{DateTime, Utc};
use jetbox_runtime::internal::Query;

use crate::files;
use crate::output::brief;
use crate::query::Database;

const MOST: usize = 100_000;
const MOST_SPELLINGS: usize = 1000;

/// Each is named `Type:id`.
pub struct Aggregates(BTreeSet<String>);

/// What stays of an erased message.
#[derive(Clone, sqlx::FromRow)]
pub(super) struct Message {
    pub message_id: String,
    pub event_type: String,
    pub aggregate_type: String,
    pub aggregate_id: String,
    pub enqueued_at: DateTime<Utc>,
    /// Known from its row in the outbox, or from a copy on the stream.
    #[sqlx(default)]
    pub fingerprint: Option<i64>,
}

impl Message {
    pub fn aggregate(&self) -> String {
        format!("{}:{}", self.aggregate_type, self.aggregate_id)
    }
}

/// Either part may have a colon of its own, so every way to split the name counts.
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
    pub fn read(arguments: &[String]) -> anyhow::Result<Self> {
        let mut names = BTreeSet::new();
        for argument in arguments {
            let Some(path) = files::path(argument) else {
                names.insert(check(argument).map(|()| argument.clone())?);
                continue;
            };
            for name in files::ids(path, check)? {
                names.insert(name?);
                ensure!(names.len() <= MOST, "{path} has more than {MOST} aggregates; split it");
            }
        }
        ensure!(!names.is_empty(), "the file has no aggregate");
        Ok(Self(names))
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
    pub(super) fn query<'q>(&self, sql: &'static str, owner: i32) -> Query<'q> {
        let (types, ids): (Vec<_>, Vec<_>) = self.types_and_ids().unzip();
        sqlx::query(sql).persistent(false).bind(owner).bind(types).bind(ids)
    }
}

/// The aggregates in the outbox that the names may have been meant for.
pub(super) async fn other_spellings(outbox: &Database, names: &[String]) -> anyhow::Result<Vec<String>> {
    let pairs = names.iter().take(MOST_SPELLINGS).flat_map(|name| splits(name));
    let (types, ids): (Vec<_>, Vec<_>) = pairs.map(|(kind, id)| (kind.trim(), id.trim())).unzip();
    let query = sqlx::query(
        "select distinct m.aggregate_type || ':' || m.aggregate_id from unnest($1, $2) a (type, id)
         cross join lateral (
             select aggregate_type, aggregate_id from outbox.message
             where aggregate_id in (a.id, lower(a.id), upper(a.id)) and lower(aggregate_type) = lower(a.type collate \"C\")
                 and erased_at is null
             limit 1) m
         limit 20",
    );
    let found: Vec<(String,)> = outbox.sql.all(query.bind(types).bind(ids)).await?;
    Ok(found.into_iter().map(|(name,)| name).filter(|name| !names.contains(name)).collect())
}
