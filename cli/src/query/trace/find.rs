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
    let outboxes = deployment.outboxes().map(|database| (database, in_outbox));
    let asked: Vec<_> = outboxes.chain(deployment.inboxes.iter().map(|database| (database, in_inbox))).collect();
    for (database, sql) in asked {
        let rows: Vec<(String, String)> = database.sql.all(sqlx::query(sql).bind(ids).bind(LIMIT)).await?;
        found.truncated |= rows.len() as i64 >= LIMIT;
        found.keys.extend(rows);
    }
    Ok(found)
}

impl Found {
    pub fn ids(&self) -> Vec<String> {
        self.keys.iter().map(|(_, id)| id.clone()).collect()
    }

    /// Adds the messages that these have caused, in any producer's database, and so on.
    pub async fn follow_causation(&mut self, deployment: &Deployment) -> anyhow::Result<()> {
        let (mut causes, mut room) = (self.ids(), LIMIT);
        while !causes.is_empty() {
            let mut effects = Vec::new();
            for outbox in Vec::from_iter(deployment.outboxes()) {
                let query = sqlx::query(
                    "select q.name::text, m.message_id
                     from (select * from outbox.message where causation_id = any($1) limit $2) m
                     join outbox.queue q on q.id = m.queue_id",
                );
                let most = room + self.keys.len() as i64 + 1;
                for key in outbox.sql.all::<(String, String)>(query.bind(&causes).bind(most)).await? {
                    if room == 0 {
                        self.truncated |= !self.keys.contains(&key);
                    } else if self.keys.insert(key.clone()) {
                        effects.push(key.1);
                        room -= 1;
                    }
                }
            }
            causes = effects;
        }
        Ok(())
    }
}
