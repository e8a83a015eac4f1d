use std::collections::HashSet;
use std::future::pending;

use jetbox_consumer::{Broker, Consumer, INBOX};
use jetbox_core::Queue;
use jetbox_relay::Relay;
use sqlx::PgPool;
use sqlx::types::chrono::{DateTime, Utc};
use tokio::task::JoinSet;

use crate::{Database, Nats, Postgres, eventually};

/// A message's queue, id, status and enqueue time.
type Sent = (String, String, String, DateTime<Utc>);

/// The whole path in one test: PostgreSQL, NATS, a relay, and the consumers that are added.
#[derive(Debug)]
pub struct Pipeline {
    /// The relay and the consumers. A task ends only by failing, and returns why.
    tasks: JoinSet<String>,
    /// Each consumer's name, queue and database.
    consumers: Vec<(String, String, PgPool)>,
    database: Database,
    postgres: Postgres,
    nats: Nats,
}

impl Pipeline {
    /// Starts both servers and a relay, with these queues.
    pub async fn start(queues: &[&str]) -> Self {
        let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start());
        let database = postgres.outbox("app").await;
        INBOX.migrate(database.pool()).await.unwrap();
        for queue in queues {
            Queue::new(*queue).create(database.pool()).await.unwrap_or_else(|error| panic!("{error}"));
        }
        let relay = Relay::new(database.pool().clone(), Broker::new(&nats.url()).unwrap());
        let mut tasks = JoinSet::new();
        tasks.spawn(async move { format!("the relay ended: {:?}", relay.run(pending()).await) });
        Self { tasks, consumers: Vec::new(), database, postgres, nats }
    }

    /// The database that the relay publishes. It has an inbox too.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// For a consumer with a database of its own: `pipeline.postgres().inbox("points")`.
    pub fn postgres(&self) -> &Postgres {
        &self.postgres
    }

    /// Runs a consumer until the pipeline is dropped. Returns once it has its partitions.
    pub async fn consume(&mut self, consumer: Consumer, database: &PgPool) {
        let contract = consumer.contract();
        let (name, queue) = (contract.consumer.unwrap_or_default(), contract.queue);
        let exists = sqlx::query("select outbox.queue_id($1)").bind(&queue).execute(self.database.pool()).await;
        exists.unwrap_or_else(|error| panic!("{error}"));

        let (pool, broker) = (database.clone(), Broker::new(&self.nats.url()).unwrap());
        self.tasks.spawn(async move { format!("a consumer ended: {:?}", consumer.run(pool, broker, pending()).await) });
        eventually(true, async || {
            self.check_tasks();
            let reading = sqlx::query_scalar(
                "select bool_and(p.owner is not null)
                 from inbox.partition p join inbox.consumer c on c.id = p.consumer_id
                 where (c.name, c.queue) = ($1, $2)",
            );
            matches!(reading.bind(&name).bind(&queue).fetch_one(database).await, Ok(Some(true)))
        })
        .await;
        self.consumers.push((name, queue, database.clone()));
    }

    /// Waits until nothing more will happen by itself: all that has committed is published and has reached each of its
    /// consumers, and no retry is to come. Dead letters, what they hold, and messages not yet due do not count.
    ///
    /// After two minutes it panics, and says what is left. Give a handler that fails a short back-off.
    pub async fn quiet(&mut self) {
        eventually("", async || {
            self.check_tasks();
            self.unfinished().await.unwrap_or_else(|error| error.to_string())
        })
        .await;
    }

    fn check_tasks(&mut self) {
        if let Some(ended) = self.tasks.try_join_next() {
            panic!("{}", ended.unwrap_or_else(|error| error.to_string()));
        }
    }

    /// Describes something that is still to happen, or returns an empty text if there is nothing.
    async fn unfinished(&self) -> sqlx::Result<String> {
        let messages = async || -> sqlx::Result<Vec<Sent>> {
            let all = "select queue::text, message_id::text, status, enqueued_at from outbox.message_status
                       where status in ('pending', 'published') or (status = 'scheduled' and deliver_at <= now())
                       order by 1, 2";
            sqlx::query_as(all).fetch_all(self.database.pool()).await
        };
        let before = messages().await?;
        if let Some((_, id, status, _)) = before.iter().find(|(_, _, status, _)| status != "published") {
            return Ok(format!("{id} is {status} in the outbox"));
        }
        for (name, queue, database) in &self.consumers {
            let state = sqlx::query_as(
                "select start_at, array(select message_id::text from inbox.message_status s where s.consumer_id = c.id
                     -- A message that waits for a handler has an error and no due time.
                     and (status <> 'retrying' or (due_at is null and last_error is not null)))
                 from inbox.consumer c where (name, queue) = ($1, $2)",
            );
            let (start, settled): (Option<DateTime<Utc>>, Vec<String>) =
                state.bind(name).bind(queue).fetch_one(database).await?;
            let settled: HashSet<_> = settled.into_iter().collect();
            let mut owed = before.iter().filter(|(on, _, _, enqueued_at)| on == queue && Some(*enqueued_at) >= start);
            if let Some((_, id, ..)) = owed.find(|(_, id, ..)| !settled.contains(id)) {
                return Ok(format!("consumer {name} has not finished with {id}"));
            }
        }
        // A handler may have enqueued more.
        Ok(if messages().await? == before { String::new() } else { "messages keep coming".into() })
    }
}
