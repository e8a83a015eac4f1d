//! Who changed what, from the records in all of the databases.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::value::RawValue;
use sqlx::types::Json;

use super::{Deployment, Verdict, describe, queues};

#[derive(Default)]
pub struct Filter {
    pub queue: Option<String>,
    pub consumer: Option<String>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub verdict: Verdict,
    /// The latest first.
    pub changes: Vec<Change>,
    /// There are older ones.
    pub truncated: bool,
    pub not_checked: Vec<String>,
}

#[derive(Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub at: DateTime<Utc>,
    pub actor: String,
    pub action: String,
    /// Where it is on record, as `host:port/name`.
    pub database: String,
    pub queue: String,
    pub consumer: Option<String>,
    pub message_id: Option<String>,
    pub reason: String,
    /// A value of more than 4,000 bytes is given as a string, with its beginning.
    pub old: Option<Json<Box<RawValue>>>,
    pub new: Option<Json<Box<RawValue>>>,
}

macro_rules! latest {
    ($actions:literal) => {
        concat!(
            "select acted_at as at, actor, action, $6 as database, queue, consumer, message_id, reason,
                 case when octet_length(old_value::text) > 4000 then to_json(left(old_value::text, 200) || '...')
                     else old_value end as old,
                 case when octet_length(new_value::text) > 4000 then to_json(left(new_value::text, 200) || '...')
                     else new_value end as new
             from (select * from (",
            $actions,
            ") a where ($1 is null or queue = $1) and ($2 is null or consumer = $2)
                     and ($3 is null or acted_at >= $3) and ($4 is null or acted_at < $4)
                 order by acted_at desc, id desc limit $5) a"
        )
    };
}

pub async fn report(deployment: &Deployment, filter: &Filter, limit: u16) -> anyhow::Result<History> {
    let of_outbox = latest!(
        "select a.id, acted_at, actor, action, coalesce(q.name, a.queue) as queue, consumer, message_id, reason,
             old_value, new_value
         from outbox.action a left join outbox.queue q on q.id = a.queue_id"
    );
    let of_inbox = latest!(
        "select a.id, acted_at, actor, action, coalesce(c.queue, a.queue) as queue,
             coalesce(c.name, a.consumer) as consumer, message_id, reason, old_value, new_value
         from inbox.action a left join inbox.consumer c on c.id = a.consumer_id"
    );
    let mut not_checked = deployment.unusable.clone();
    match queues::find(deployment, None).await {
        Ok(found) => not_checked.extend(found.unread),
        Err(error) if deployment.inboxes.is_empty() => return Err(error),
        Err(error) => not_checked.push(describe(&error)),
    }
    if deployment.inboxes.is_empty() && deployment.unusable.is_empty() {
        not_checked.push("changes to consumers; give their databases with --inbox-url".to_owned());
    }

    let mut changes: Vec<Change> = Vec::new();
    let outboxes = deployment.outboxes().map(|database| (database, of_outbox));
    for (database, sql) in Vec::from_iter(outboxes.chain(deployment.inboxes.iter().map(|inbox| (inbox, of_inbox)))) {
        let query = sqlx::query(sql).persistent(false).bind(&filter.queue).bind(&filter.consumer);
        let query = query.bind(filter.since).bind(filter.until).bind(i32::from(limit) + 1).bind(&database.label);
        changes.extend(database.sql.all(query).await?);
    }
    changes.sort_by_key(|change| std::cmp::Reverse(change.at));
    let truncated = changes.len() > limit.into();
    changes.truncate(limit.into());
    Ok(History { verdict: Verdict::NotChecked.when(!not_checked.is_empty()), changes, truncated, not_checked })
}

impl Change {
    /// What was changed, in words.
    pub fn subject(&self) -> String {
        let parts =
            [("message", self.message_id.as_ref()), ("consumer", self.consumer.as_ref()), ("queue", Some(&self.queue))];
        Vec::from_iter(parts.iter().filter_map(|(kind, name)| Some(format!("{kind} {}", (*name)?)))).join(" of ")
    }
}

impl History {
    /// The `until` for the next page. It may repeat a change, and misses none that was made at the same moment.
    pub fn older_than(&self) -> Option<DateTime<Utc>> {
        let (first, last) = self.changes.first().zip(self.changes.last()).filter(|_| self.truncated)?;
        Some(last.at + chrono::TimeDelta::microseconds((first.at > last.at).into()))
    }
}
