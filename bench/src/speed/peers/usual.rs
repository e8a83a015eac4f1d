//! The usual design, written well: a status column with a partial index, `for update skip locked`, batches of 1,000,
//! pipelined publishes. It has one worker, because a second would reorder aggregates.
//!
//! Its consumers share one durable, and each inserts an inbox row and commits for each message. They keep no order.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::Context;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::message::PublishMessage;
use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use jetbox_testkit::{Database, Nats, Postgres};
use serde::{Deserialize, Serialize};
use sqlx::{Connection, PgConnection, PgPool};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::speed::consumer::{CONNECTIONS, EFFECT};
use crate::speed::{arrivals, peers, traffic};

/// After a poll that has found nothing.
const POLL_PAUSE: Duration = Duration::from_millis(10);
/// The same as Jetbox's.
const BETWEEN_SWEEPS: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<P> {
    message_id: Uuid,
    event_type: String,
    event_version: i32,
    aggregate_type: String,
    aggregate_id: String,
    occurred_at: DateTime<Utc>,
    enqueued_at: DateTime<Utc>,
    correlation_id: String,
    payload: P,
}

#[derive(Deserialize)]
struct Numbered {
    n: i64,
}

pub(in crate::speed) async fn database(server: &Postgres, name: &str) -> Database {
    let database = server.database(name).await;
    let table = "create table outbox (id bigserial primary key, message_id uuid not null, body text not null,
                     status text not null default 'pending', published_at timestamptz);
                 create index on outbox (id) where status = 'pending'";
    database.run(table).await;
    traffic::install(&database, "insert into outbox (message_id, body) values (id, envelope(id, n, aggregate, size))")
        .await;
    database
}

/// Returns when nothing is pending.
pub(in crate::speed) async fn drain(database: &Database, nats: &Nats) {
    publish_pending(&mut database.pool().acquire().await.unwrap(), &arrivals::connect(nats).await).await;
}

async fn publish_pending(connection: &mut PgConnection, broker: &Context) {
    loop {
        let mut tx = connection.begin().await.unwrap();
        let next = "select id, message_id::text, body from outbox where status = 'pending'
                    order by id limit 1000 for update skip locked";
        let rows: Vec<(i64, String, String)> = sqlx::query_as(next).fetch_all(&mut *tx).await.unwrap();
        if rows.is_empty() {
            return tx.rollback().await.unwrap();
        }
        let (mut ids, mut acks) = (Vec::new(), Vec::new());
        for (id, message_id, body) in rows {
            let message = PublishMessage::build().message_id(message_id).payload(body.into());
            acks.push(broker.send_publish("bench.Order", message).await.unwrap());
            ids.push(id);
        }
        for ack in acks {
            ack.await.unwrap();
        }
        let done = "update outbox set status = 'published', published_at = now() where id = any($1)";
        sqlx::query(done).bind(ids).execute(&mut *tx).await.unwrap();
        tx.commit().await.unwrap();
    }
}

/// Writes these messages of one aggregate in one statement.
pub(in crate::speed) async fn enqueue(tx: &mut PgConnection, numbers: std::ops::Range<i64>, aggregate: i64) {
    let (mut ids, mut bodies) = (Vec::new(), Vec::new());
    for n in numbers {
        let envelope = Envelope {
            // In rising order, as a UUIDv7 is, which spares the inbox's index.
            message_id: Uuid::from_u64_pair(n.unsigned_abs(), fastrand::u64(..)),
            event_type: "OrderPaid".into(),
            event_version: 1,
            aggregate_type: "Order".into(),
            aggregate_id: format!("ord-{aggregate}"),
            occurred_at: Utc::now(),
            enqueued_at: Utc::now(),
            correlation_id: format!("req-{n}"),
            payload: traffic::OrderPaid::number(n),
        };
        ids.push(envelope.message_id);
        bodies.push(serde_json::to_string(&envelope).unwrap());
    }
    let mut insert = sqlx::QueryBuilder::new("insert into outbox (message_id, body) ");
    insert.push_values(ids.into_iter().zip(bodies), |mut row, (id, body)| _ = row.push_bind(id).push_bind(body));
    insert.build().execute(tx).await.unwrap();
}

/// Starts its relay, its consumers and its pruning, which run until the tasks are dropped. `retentions` are those of the
/// outbox and the stream.
pub(in crate::speed) async fn start(
    outbox: &Database,
    inbox: &Database,
    nats: &Nats,
    retentions: [Duration; 2],
) -> JoinSet<()> {
    inbox.run("create table seen (message_id uuid primary key, at timestamptz not null default now())").await;
    let mut tasks = JoinSet::new();
    let mut stream =
        arrivals::connect(nats).await.get_stream(peers::STREAM).await.unwrap().cached_info().config.clone();
    (stream.max_age, stream.duplicate_window) = (retentions[1], retentions[1]);
    arrivals::connect(nats).await.update_stream(stream).await.unwrap();
    tasks.spawn(prune(outbox.pool().clone(), "delete from outbox where published_at < now() - $1", retentions[0]));
    tasks.spawn(prune(inbox.pool().clone(), "delete from seen where at < now() - $1", retentions.iter().sum()));
    let (mut connection, broker) = (outbox.pool().acquire().await.unwrap().detach(), arrivals::connect(nats).await);
    tasks.spawn(async move {
        loop {
            publish_pending(&mut connection, &broker).await;
            tokio::time::sleep(POLL_PAUSE).await;
        }
    });
    let config = pull::Config { durable_name: Some("points".into()), max_ack_pending: 2048, ..pull::Config::default() };
    let durable = arrivals::connect(nats).await.create_consumer_on_stream(config, peers::STREAM).await.unwrap();
    let deliveries = Arc::new(Mutex::new(durable.messages().await.unwrap()));
    for _ in 0..CONNECTIONS {
        tasks.spawn(consume(inbox.pool().clone(), deliveries.clone()));
    }
    tasks
}

/// The tables stay so small here that it needs no index, which spares every write.
async fn prune(pool: PgPool, delete: &'static str, retention: Duration) {
    loop {
        tokio::time::sleep(BETWEEN_SWEEPS).await;
        sqlx::query(delete).bind(retention).execute(&pool).await.unwrap();
    }
}

async fn consume(pool: PgPool, deliveries: Arc<Mutex<pull::Stream>>) {
    let mut connection = pool.acquire().await.unwrap().detach();
    loop {
        let delivery = deliveries.lock().await.next().await.unwrap().unwrap();
        let message: Envelope<Numbered> = serde_json::from_slice(&delivery.payload).unwrap();
        let mut tx = connection.begin().await.unwrap();
        let claim = sqlx::query("insert into seen (message_id) values ($1) on conflict do nothing");
        if claim.bind(message.message_id).execute(&mut *tx).await.unwrap().rows_affected() == 1 {
            let effect = sqlx::query(EFFECT).bind(message.aggregate_id).bind(message.payload.n);
            effect.bind(message.enqueued_at).execute(&mut *tx).await.unwrap();
        }
        tx.commit().await.unwrap();
        delivery.ack().await.unwrap();
    }
}
