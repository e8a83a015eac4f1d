//! Servers with their default settings, so `fsync` is on, and Jetbox's programs with theirs.

use std::process::Command;

use jetbox_testkit::{Database, Nats, Postgres, Process, sibling_binary};

use sqlx::{Executor, PgConnection};

use super::traffic;

pub(super) const QUEUE: &str = "orders";
pub(super) const STREAM: &str = "outbox_orders";

pub(super) async fn postgres() -> Postgres {
    Postgres::start_with(&[]).await
}

/// An outbox whose `emit` goes to Jetbox. `options` are those of `outbox.create_queue`, each after a comma.
pub(super) async fn outbox(server: &Postgres, name: &str, options: &str) -> Database {
    outbox_with(server, name, options, "").await
}

/// `arguments` are further ones for each `outbox.enqueue`.
pub(super) async fn outbox_with(server: &Postgres, name: &str, options: &str, arguments: &str) -> Database {
    let database = server.outbox(name).await;
    database.run(&format!("select outbox.create_queue('{QUEUE}'{options})")).await;
    let emit = format!(
        "perform outbox.enqueue(queue, 'OrderPaid', 'Order', 'ord-' || aggregate, payload(n, size),
             correlation_id => 'req-' || n{arguments})"
    );
    traffic::install(&database, &emit).await;
    database
}

pub(super) async fn wait_until_reading(inbox: &Database) {
    inbox.wait_for("select count(generation) from inbox.place", "16").await;
}

pub(super) async fn inbox(server: &Postgres, name: &str) -> Database {
    let database = server.inbox(name).await;
    let effect = "create table effect (id bigserial primary key, aggregate_id text, n bigint, enqueued_at timestamptz,
                      at timestamptz default clock_timestamp());
                  create table account (id bigint primary key, points bigint not null default 0);
                  insert into account select generate_series(0, 999)";
    database.run(effect).await;
    database
}

pub(super) fn relay(database: &Database, nats: &[Nats]) -> Process {
    Process::start(command("jetbox-relay", database, nats))
}

pub(super) fn consumer(database: &Database, nats: &[Nats], flags: &[&str]) -> Process {
    let mut command = command("jetbox-bench", database, nats);
    command.arg("speed-worker").args(flags);
    Process::start(command)
}

pub(super) fn command(binary: &str, database: &Database, nats: &[Nats]) -> Command {
    let mut command = Command::new(sibling_binary(binary));
    let urls = nats.iter().map(Nats::url).collect::<Vec<_>>().join(",");
    command.env_clear().env("DATABASE_URL", database.url()).env("NATS_URL", urls);
    command
}

/// Or the last variant's writes would reach the disk during this one's commits.
pub(super) fn flush_disk() {
    assert!(Command::new("sync").status().is_ok_and(|status| status.success()), "cannot run sync");
}

/// Uses memory and frees it. A virtual machine may get each page from its host only at the first use, which would
/// slow a broker unless another had just freed its own.
pub(super) fn warm_memory() {
    std::hint::black_box(vec![1u8; 2 << 30]);
}

/// Counts for the whole server.
pub(super) async fn wal_bytes(database: &Database) -> f64 {
    database.number("select pg_current_wal_insert_lsn() - '0/0'").await as f64
}

/// The messages, their receipts and the log, with their indexes.
pub(super) async fn outbox_bytes(database: &Database) -> f64 {
    table_bytes(database, "{outbox.message, outbox.packed_receipt, outbox.log}").await
}

/// The outcomes, with their indexes.
pub(super) async fn inbox_bytes(database: &Database) -> f64 {
    table_bytes(database, "{inbox.packed_outcome, inbox.kind}").await
}

async fn table_bytes(database: &Database, tables: &str) -> f64 {
    database.number(&format!("select sum(pg_total_relation_size(name)) from unnest('{tables}'::regclass[]) name")).await
        as f64
}

/// A transaction that keeps the database from cleaning up, until it is dropped.
pub(super) async fn old_transaction(database: &Database) -> PgConnection {
    let mut connection = database.pool().acquire().await.unwrap().detach();
    connection.execute("begin isolation level repeatable read; select from pg_class").await.unwrap();
    connection
}
