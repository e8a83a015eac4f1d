//! Finds where a chain of messages leads out of the databases that were given.

use super::find::Found;
use super::{Journey, Search};
use crate::query::queues::Queue;
use crate::query::{Database, Deployment};

#[derive(Default)]
pub(super) struct Ends {
    /// A sentence for each place where the chain is known to go on.
    pub goes_on: Vec<String>,
    /// A sentence for each place where the chain may go on, or may have begun.
    pub may_go_on: Vec<String>,
}

const REMEDY: &str = "give it with another --database-url";

pub(super) async fn of(
    deployment: &Deployment,
    search: &Search,
    found: &Found,
    queues: &[Queue],
    messages: &[Journey],
) -> anyhow::Result<Ends> {
    let mut ends = Ends::default();
    let mut elsewhere: Vec<_> = found.matches.keys().map(|(queue, _)| queue).collect();
    elsewhere.retain(|name| queues.iter().all(|queue| queue.name != **name));
    elsewhere.dedup();
    let unknown =
        |queue| format!("a consumer knows it from queue {queue}, which is deleted or in another database; {REMEDY}");
    ends.goes_on.extend(elsewhere.into_iter().map(unknown));

    let streams = queues.iter().filter(|queue| queue.is_foreign && matches!(search, Search::Header(..)));
    ends.may_go_on
        .extend(streams.map(|queue| format!("no headers are kept of what has been read from {}", queue.name)));

    for database in &deployment.inboxes {
        if deployment.outboxes().any(|outbox| outbox.label == database.label) || !has_outbox(database).await? {
            continue;
        }
        let sql = "select exists (select from outbox.find_messages($1, $2, 1000) where source_id <> all($3))";
        let ids = if let Search::Id(id) = search { std::slice::from_ref(id) } else { &[] };
        let causes = Vec::from_iter(found.matches.keys().map(|(_, id)| id));
        let (label, searched) = (&database.label, Vec::from_iter(queues.iter().map(|queue| queue.source_id)));
        match database.value(sql!(sql, ids, causes, searched)).await {
            Ok(false) => {}
            Ok(true) => ends.goes_on.push(format!("the chain goes on in the outbox of {label}; {REMEDY}")),
            Err(_) => ends.may_go_on.push(format!("{label} has an outbox too, which could not be read")),
        }
    }

    let mut causes: Vec<_> = messages.iter().filter_map(|journey| journey.causation_id.as_deref()).collect();
    causes.retain(|cause| found.matches.keys().all(|(_, id)| id != cause));
    for outbox in Vec::from_iter(deployment.outboxes()) {
        let sql = "select message_id from outbox.message_status where message_id = any($1)";
        let known: Vec<String> = outbox.column(sql!(sql, &causes)).await?;
        causes.retain(|cause| known.iter().all(|id| id != cause));
    }
    let unseen = |cause| format!("its cause, {cause}, is in none of the outboxes that were given, or is pruned");
    ends.may_go_on.extend(causes.first().map(unseen));
    Ok(ends)
}

/// Whether the database has an outbox. This reads only the catalogue, so it needs no privilege on the outbox.
async fn has_outbox(database: &Database) -> anyhow::Result<bool> {
    let sql = "select exists (select from pg_class c join pg_namespace n on n.oid = c.relnamespace
                        where (n.nspname, c.relname) = ('outbox', 'relay_state'))";
    database.value(sql!(sql)).await
}
