//! Which messages an id stands for.

use std::collections::BTreeSet;

use crate::query::Deployment;

const LIMIT: i64 = 50;

#[derive(Default)]
pub(super) struct Found {
    /// Queues and message ids.
    pub keys: BTreeSet<(String, String)>,
    pub truncated: bool,
}

/// If the id finds nothing as it stands, tries it in the other letter cases, and as `Type:id`.
pub(super) async fn messages(deployment: &Deployment, id: &str) -> anyhow::Result<Found> {
    let exact = by(deployment, &[id.to_owned()]).await?;
    if !exact.keys.is_empty() {
        return Ok(exact);
    }
    let spellings =
        [id.to_lowercase(), id.to_uppercase()].into_iter().chain(id.split_once(':').map(|(_, id)| id.to_owned()));
    by(deployment, &spellings.collect::<Vec<_>>()).await
}

async fn by(deployment: &Deployment, ids: &[String]) -> anyhow::Result<Found> {
    // `offset 0` keeps the planner on the ids' indexes, and away from a walk through the whole table in order.
    macro_rules! matching {
        ($table:literal) => {
            concat!(
                "(select * from ",
                $table,
                " where message_id = any($1) or aggregate_id = any($1) or correlation_id = any($1) offset 0) m "
            )
        };
    }
    let in_outbox = concat!(
        "(select q.name::text, m.message_id from ",
        matching!("outbox.message"),
        "join outbox.queue q on q.id = m.queue_id order by m.enqueued_at desc limit $2)
         union all
         (select q.name, m.message_id from outbox.failure f join outbox.queue q on q.id = f.queue_id
          join outbox.message m using (queue_id, position) where f.aggregate_id = any($1) limit $2)"
    );
    let in_inbox = concat!(
        "(select c.queue::text, m.message_id from ",
        matching!("inbox.outcome"),
        "join inbox.consumer c on c.id = m.consumer_id order by m.enqueued_at desc limit $2)
         union all
         (select c.queue, m.message_id from ",
        matching!("inbox.parked"),
        "join inbox.consumer c on c.id = m.consumer_id order by m.dead desc, m.arrival limit $2)"
    );
    let mut found = Found::default();
    let inboxes = deployment.inboxes.iter().map(|database| (database, in_inbox));
    for (database, sql) in [(deployment.outbox()?, in_outbox)].into_iter().chain(inboxes) {
        let rows: Vec<(String, String)> = database.sql.all(sqlx::query(sql).bind(ids).bind(LIMIT)).await?;
        found.truncated |= rows.len() as i64 >= LIMIT;
        found.keys.extend(rows);
    }
    Ok(found)
}
