//! The messages, the same for every variant, and the two ways to write them: as a backlog, and at a steady pace.

use std::time::Duration;

use futures_util::future::join_all;
use jetbox_core::{Event, Outgoing};
use jetbox_testkit::Database;
use serde::Serialize;
use sqlx::AssertSqlSafe;
use tokio::time::{Instant, sleep_until};

use super::arrivals::Latency;
use super::lab::QUEUE;

/// With its envelope, a message is about 420 bytes.
pub(super) const PAYLOAD_BYTES: i64 = 150;
pub(super) const AGGREGATES: i64 = 10_000;

const WRITERS: u32 = 8;
const TRANSACTIONS_A_SECOND: u32 = 500;
pub(super) const MESSAGES_A_TRANSACTION: i64 = 4;
/// For the variants that have headers.
pub(super) const HEADERS: [(&str, &str); 2] = [("tenant", "acme"), ("tracestate", "vendor=00f067aa0ba902b7")];

/// The payload, for writers in Rust.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct OrderPaid {
    n: i64,
    customer_id: &'static str,
    amount: i64,
    note: String,
}

impl Event for OrderPaid {
    const TYPE: &str = "OrderPaid";
    const AGGREGATE: &str = "Order";
}

impl OrderPaid {
    pub fn number(n: i64) -> Self {
        Self { n, customer_id: "cus-42", amount: 129_000, note: "x".repeat(PAYLOAD_BYTES as usize - 60) }
    }

    pub fn outgoing(&self, aggregate: i64) -> Outgoing {
        Outgoing::new(QUEUE, format!("ord-{aggregate}"), self).correlation_id(format!("req-{}", self.n))
    }
}

/// Makes `emit`, which writes message `n` in the way that the PL/pgSQL `statement` says.
pub(super) async fn install(database: &Database, statement: &str) {
    let sql = format!(
        r#"create table business (id bigint primary key, amount bigint not null);
        -- Large payloads must not compress to nothing. Apart from `payload`, so that that one can be inlined.
        create function noise(n bigint, size bigint) returns text language sql stable as $$
            select string_agg(md5((n + i)::text), '') from generate_series(1, size / 32) i
        $$;
        create function payload(n bigint, size bigint) returns text language sql stable as $$
            select rpad(format('{{"n":%s,"customerId":"cus-42","amount":129000,"note":"', n), size::integer - 2,
                case when size < 1000 then md5(n::text) else noise(n, size) end) || '"}}'
        $$;
        create function envelope(id uuid, n bigint, aggregate bigint, size bigint) returns text language sql as $$
            select format('{{"messageId":"%s","eventType":"OrderPaid","eventVersion":1,"aggregateType":"Order",'
                '"aggregateId":"ord-%s","occurredAt":%s,"enqueuedAt":%s,"correlationId":"req-%s","payload":%s}}',
                id, aggregate, to_json(now()), to_json(clock_timestamp()), n, payload(n, size))
        $$;
        create function emit(queue text, n bigint, aggregate bigint, size bigint) returns void language plpgsql as $$
        declare
            id uuid := gen_random_uuid();
        begin
            {statement};
        end $$"#
    );
    database.run(&sql).await;
}

/// The messages `0..messages`, spread evenly over aggregates and queues.
#[derive(Clone, Copy)]
pub(super) struct Backlog {
    pub messages: i64,
    pub aggregates: i64,
    pub payload_bytes: i64,
    pub queues: i64,
    pub has_headers: bool,
}

impl Backlog {
    pub fn of(messages: i64) -> Self {
        Self { messages, aggregates: AGGREGATES, payload_bytes: PAYLOAD_BYTES, queues: 1, has_headers: false }
    }

    /// The first queue is `orders`, and the next `orders1`.
    pub fn queue_names(&self) -> Vec<String> {
        (0..self.queues).map(|number| if number == 0 { "orders".into() } else { format!("orders{number}") }).collect()
    }

    /// Writes it, 1,000 messages to a transaction.
    pub async fn write(&self, database: &Database) {
        for first in (0..self.messages).step_by(1000) {
            let chunk = sqlx::query(
                "select count(emit(concat('orders', nullif(n % $3 % $5, 0)), n, n % $3, $4))
                 from generate_series($1, $2) n",
            );
            let chunk = chunk.bind(first).bind((first + 999).min(self.messages - 1)).bind(self.aggregates);
            chunk.bind(self.payload_bytes).bind(self.queues).execute(database.pool()).await.unwrap();
        }
    }
}

pub(super) struct Paced {
    pub messages: i64,
    /// How long the writers' own transactions took. No relay can see a message before its commit.
    pub transactions: Latency,
}

/// Writes 500 transactions a second, each with a business row and 4 messages, numbered from `first`.
pub(super) async fn pace(database: &Database, first: i64, lasts: Duration) -> Paced {
    let slot = Duration::from_secs(1) * WRITERS / TRANSACTIONS_A_SECOND;
    let slots = lasts.div_duration_f64(slot) as u32;
    // With a parameter for the series' length, PostgreSQL would plan this anew each time.
    let sql = format!(
        "with paid as (insert into business values ($1, 129000) returning id)
         select count(emit('orders', id + i, $2, $3)) from paid, generate_series(0, {MESSAGES_A_TRANSACTION} - 1) i"
    );
    let began = Instant::now();
    let write = async |writer: u32| {
        let mut connection = database.pool().acquire().await.unwrap();
        let mut random = fastrand::Rng::with_seed(writer.into());
        let mut took = Vec::new();
        for turn in 0..slots {
            // Not on the beat, or a poller could lock on to it.
            sleep_until(began + slot * turn + slot.mul_f64(random.f64())).await;
            let (number, sent) = (i64::from(turn * WRITERS + writer), Instant::now());
            // An aggregate has one writer, which orders its messages.
            let transaction = sqlx::query(AssertSqlSafe(sql.as_str())).bind(first + number * MESSAGES_A_TRANSACTION);
            transaction.bind(number % AGGREGATES).bind(PAYLOAD_BYTES).execute(&mut *connection).await.unwrap();
            took.push(sent.elapsed().as_secs_f64() * 1e3);
        }
        took
    };
    let transactions = Latency::of(join_all((0..WRITERS).map(write)).await.concat());
    assert!(began.elapsed() < lasts.mul_f64(1.05) + Duration::from_secs(1), "the writers could not keep the pace");
    Paced { messages: i64::from(slots * WRITERS) * MESSAGES_A_TRANSACTION, transactions }
}
