//! What `enqueue` costs a transaction, beside a plain insert of the same row.
//!
//! The plain insert goes into `outbox.message` itself, so it has the same indexes, and the relay has the same work.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use jetbox_core::enqueue;
use jetbox_testkit::{Database, Nats};
use sqlx::{Connection, PgPool};
use tokio::task::JoinSet;

use super::arrivals::Arrivals;
use super::figures::Figures;
use super::figures::Target::AtLeast;
use super::traffic::OrderPaid;
use super::turns::{in_turns, ratio};
use super::{Flags, lab};

const WRITERS: i64 = 32;
const PLAIN: &str = "insert into outbox.message (position, enqueued_at, occurred_at, queue_id, event_version,
        aggregate_id, payload, correlation_id, message_id, event_type, aggregate_type)
    values (nextval('outbox.position_1'), clock_timestamp(), now(), 1, 1, $1, $2, $3, $4, 'OrderPaid', 'Order')";
const FUNCTION: &str = "select outbox.enqueue('orders', 'OrderPaid', 'Order', $1, $2, correlation_id => $3)";

#[derive(Clone, Copy)]
enum Way {
    Plain,
    Rust,
    Sql,
}

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    figures.heading(format!("Producer transactions from {WRITERS} writers"));
    let (server, nats) = (lab::postgres().await, [Nats::start().await]);
    let owner = lab::outbox(&server, "shop", "").await;
    let role = "create role shop login password 'shop'; grant insert on business to shop;
                select outbox.grant_access('shop', 'producer')";
    owner.run(role).await;
    let producer = Database::at(&format!("postgres://shop:shop@127.0.0.1:{}/shop", server.port()));
    let variants = [
        ("a plain insert", Way::Plain, &owner),
        ("from Rust, as the owner", Way::Rust, &owner),
        ("from Rust, as a producer", Way::Rust, &producer),
        ("from SQL, as the owner", Way::Sql, &owner),
        ("from SQL, as a producer", Way::Sql, &producer),
    ];
    let (_relay, next) = (lab::relay(&owner, &nats), Arc::new(AtomicI64::new(0)));
    lab::flush_disk();

    let turn = async |n: usize| measure(variants[n].2, variants[n].1, &next, flags.seconds(1)).await;
    let rates = in_turns(variants.len(), 5 * flags.rounds, turn).await;
    Arrivals::check(&nats[0], &[lab::STREAM.to_owned()], next.load(Ordering::Relaxed)).await;

    for ((name, ..), rates) in variants.iter().zip(&rates) {
        figures.runs(name, "transactions/s", rates.clone());
    }
    for ((name, way, _), ours) in variants.iter().zip(&rates).skip(1) {
        let ratio = ratio(ours, &rates[0]);
        figures.judge(&format!("{name} / plain insert"), ratio, AtLeast(if let Way::Rust = way { 0.85 } else { 0.7 }));
    }
}

async fn measure(database: &Database, way: Way, next: &Arc<AtomicI64>, lasts: Duration) -> f64 {
    let (before, began) = (next.load(Ordering::Relaxed), Instant::now());
    let writers = (0..WRITERS).map(|_| write(database.pool().clone(), next.clone(), way, began + lasts));
    writers.collect::<JoinSet<_>>().join_all().await;
    (next.load(Ordering::Relaxed) - before) as f64 / began.elapsed().as_secs_f64()
}

async fn write(pool: PgPool, next: Arc<AtomicI64>, way: Way, until: Instant) {
    let mut connection = pool.acquire().await.unwrap();
    while Instant::now() < until {
        let n = next.fetch_add(1, Ordering::Relaxed);
        let paid = OrderPaid::number(n);
        let statement = |sql| {
            let payload = serde_json::to_string(&paid).unwrap();
            sqlx::query(sql).bind(format!("ord-{n}")).bind(payload).bind(format!("req-{n}"))
        };
        let mut tx = connection.begin().await.unwrap();
        sqlx::query("insert into business values ($1, 129000)").bind(n).execute(&mut *tx).await.unwrap();
        match way {
            Way::Plain => {
                let id = format!("019b5700-0000-7000-8000-{n:012x}");
                statement(PLAIN).bind(id).execute(&mut *tx).await.unwrap();
            }
            Way::Rust => drop(enqueue(&mut tx, paid.outgoing(n)).await.unwrap()),
            Way::Sql => drop(statement(FUNCTION).execute(&mut *tx).await.unwrap()),
        }
        tx.commit().await.unwrap();
    }
}
