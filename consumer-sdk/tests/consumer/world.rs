//! A producer with the queue `orders`, its relay, and a consumer's database with a table of effects.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use jetbox_consumer::{Broker, Consumer, Event, Failure, INBOX, Inbox, Message, Retry, Start, Transaction};
use jetbox_relay::Relay;
use jetbox_runtime::nats::{JetStream, Stream};
use jetbox_testkit::{Database, Nats, Postgres, eventually, in_time};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// Its payload is its number, and its id is `m<number>`.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Counted(pub i32);

impl Event for Counted {
    const TYPE: &str = "Counted";
    const AGGREGATE: &str = "Order";
}

pub async fn apply(mut tx: Transaction, message: Message<Counted>) -> Result<(), Failure> {
    record(&mut tx, &message).await
}

pub async fn record<E>(tx: &mut Transaction, message: &Message<E>) -> Result<(), Failure> {
    sqlx::query("insert into effect (key, aggregate, number, attempt) values ($1, $2, $3, $4)")
        .bind(message.idempotency_key())
        .bind(&message.envelope.aggregate_id)
        .bind(message.envelope.payload_as::<i32>()?)
        .bind(message.attempt.cast_signed())
        .execute(&mut **tx)
        .await?;
    Ok(())
}

/// The consumer `points`, with three quick attempts.
pub fn points() -> Consumer {
    Consumer::new("points", "orders", Start::Beginning).retry(quick(3))
}

pub fn quick(attempts: u32) -> Retry {
    Retry::attempts(attempts).backoff(Duration::from_millis(10), Duration::from_millis(50))
}

/// Something that a handler can read or wait for, and a test can change. It also counts the handler's visits.
#[derive(Clone)]
pub struct Switch(Arc<(watch::Sender<bool>, AtomicUsize)>);

impl Switch {
    pub fn off() -> Self {
        Self(Arc::new((watch::Sender::new(false), AtomicUsize::new(0))))
    }

    pub fn turn_on(&self) {
        self.0.0.send_replace(true);
    }

    pub fn is_on(&self) -> bool {
        self.0.1.fetch_add(1, Ordering::SeqCst);
        *self.0.0.borrow()
    }

    pub async fn wait(&self) {
        self.is_on();
        self.0.0.subscribe().wait_for(|on| *on).await.unwrap();
    }

    pub fn visits(&self) -> usize {
        self.0.1.load(Ordering::SeqCst)
    }

    pub async fn wait_for_visits(&self, count: usize) {
        eventually(true, async || self.visits() >= count).await;
    }
}

/// What handlers have seen.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Lines(Log<String>);

impl io::Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        if !text.contains("jetbox_consumer::message") || text.contains("correlation_id") {
            self.0.push(text.into_owned());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The JSON log of every test in this process, from the first call on. Of messages, only those with a correlation id.
pub fn logs() -> Log<String> {
    static LINES: OnceLock<Log<String>> = OnceLock::new();
    // Global, because a call site that another test's thread meets first could otherwise be cached as disabled.
    let install = || {
        let lines = Log::new();
        let sink = lines.clone();
        let filter = "jetbox_consumer=warn,jetbox_consumer::execute=info,jetbox_consumer::message=info";
        tracing_subscriber::fmt().json().with_env_filter(filter).with_writer(move || Lines(sink.clone())).init();
        lines
    };
    LINES.get_or_init(install).clone()
}

/// Dropping it is a crash, as far as the servers can tell.
pub struct Running {
    shutdown: CancellationToken,
    task: AbortOnDropHandle<Result<(), String>>,
}

impl Running {
    pub fn consumer(consumer: Consumer, database: &Database, broker: Broker) -> Self {
        let (shutdown, pool) = (CancellationToken::new(), database.pool().clone());
        let run = consumer.run(pool, broker, shutdown.clone().cancelled_owned());
        Self {
            shutdown,
            task: AbortOnDropHandle::new(tokio::spawn(async { run.await.map_err(|error| error.to_string()) })),
        }
    }

    pub fn relay(database: &Database, broker: Broker) -> Self {
        let shutdown = CancellationToken::new();
        let run = Relay::new(database.pool().clone(), broker).run(shutdown.clone().cancelled_owned());
        Self {
            shutdown,
            task: AbortOnDropHandle::new(tokio::spawn(async { run.await.map_err(|error| error.to_string()) })),
        }
    }

    pub fn signal(&self) {
        self.shutdown.cancel();
    }

    pub async fn stop(self) {
        self.signal();
        in_time(self.task).await.unwrap().unwrap();
    }

    pub async fn error(self) -> String {
        in_time(self.task).await.unwrap().unwrap_err()
    }
}

pub struct World {
    pub relay: Option<Running>,
    pub postgres: Postgres,
    pub nats: Nats,
    pub shop: Database,
    pub db: Database,
}

pub const EFFECTS: &str =
    "create table effect (id bigserial, key text, aggregate text, number integer, attempt integer)";

impl World {
    pub async fn start() -> Self {
        Self::with_queue("'orders'").await
    }

    /// `arguments` are those of `outbox.create_queue`.
    pub async fn with_queue(arguments: &str) -> Self {
        let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start());
        let mut world = Self::on(postgres, nats, arguments).await;
        world.relay = Some(Running::relay(&world.shop, world.broker()));
        world
    }

    /// With no relay.
    pub async fn on(postgres: Postgres, nats: Nats, arguments: &str) -> Self {
        let (shop, db) = (postgres.outbox("shop").await, postgres.database("points").await);
        shop.run(&format!("select outbox.create_queue({arguments})")).await;
        INBOX.migrate(db.pool()).await.unwrap();
        db.run(EFFECTS).await;
        Self { relay: None, postgres, nats, shop, db }
    }

    pub fn broker(&self) -> Broker {
        Broker::new(&self.nats.url()).unwrap()
    }

    pub fn run(&self, consumer: Consumer) -> Running {
        Running::consumer(consumer, &self.db, self.broker())
    }

    pub fn inbox(&self) -> Inbox {
        Inbox::new(self.db.pool().clone())
    }

    pub async fn stream(&self) -> Stream {
        // A stream that is still being made answers questions a moment before it takes messages.
        let is_made = "select generation is not null and not repairing from outbox.relay_state where queue_id = 1";
        self.shop.wait_for(is_made, "t").await;
        let stream = JetStream::connect(&self.broker(), "test").await.unwrap().stream("orders");
        eventually(true, async || matches!(stream.info().await, Ok(Some(_)))).await;
        stream
    }

    /// `aggregate` is an SQL expression of the message's number, `n`.
    pub async fn enqueue(&self, numbers: std::ops::RangeInclusive<i32>, aggregate: &str) {
        self.enqueue_as("'Counted'", 1, numbers, aggregate).await;
    }

    pub async fn enqueue_as(
        &self,
        event_type: &str,
        version: i32,
        numbers: std::ops::RangeInclusive<i32>,
        aggregate: &str,
    ) {
        let (first, last) = numbers.into_inner();
        let enqueue = format!(
            "outbox.enqueue('orders', {event_type}, 'Order', ({aggregate})::text, n::text, {version}, 'm' || n)"
        );
        self.shop.run(&format!("select count({enqueue}) from generate_series({first}, {last}) n")).await;
    }

    /// `tenant` is an SQL expression of `n` too. It goes into the header `Tenant`, unless it is null.
    pub async fn enqueue_for(&self, numbers: std::ops::RangeInclusive<i32>, aggregate: &str, tenant: &str) {
        let (first, last) = numbers.into_inner();
        let enqueue = format!(
            "outbox.enqueue('orders', 'Counted', 'Order', ({aggregate})::text, n::text, 1, 'm' || n,
                 headers => json_strip_nulls(json_build_object('Tenant', ({tenant})::text)))"
        );
        self.shop.run(&format!("select count({enqueue}) from generate_series({first}, {last}) n")).await;
    }

    pub async fn wait_until_published(&self) {
        self.shop.wait_for("select count(*) from outbox.message_status where status <> 'published'", "0").await;
    }

    /// Puts bytes on the stream, as a publisher other than the relay would, with no headers.
    pub async fn publish_raw(&self, partition: u16, body: impl Into<bytes::Bytes>) {
        let client = self.stream().await.jetstream.client;
        client.request(format!("outbox.orders.{partition}.Counted"), body.into()).await.unwrap();
    }

    /// Stores a second copy of the message at this sequence.
    pub async fn publish_copy(&self, sequence: u64) {
        let stream = self.stream().await;
        let message = stream.message(sequence).await.unwrap().unwrap();
        stream.jetstream.client.request(message.subject, message.payload).await.unwrap();
    }

    #[track_caller]
    pub fn wait_for(&self, counts: &str) -> impl Future<Output = ()> {
        let sql = "select string_agg(status || ' ' || n, ', ' order by status)
                   from (select status, count(*) n from inbox.message_status group by 1) s";
        self.db.wait_for(sql, counts)
    }

    #[track_caller]
    pub fn wait_for_each(&self, statuses: &str) -> impl Future<Output = ()> {
        let sql = "select string_agg(message_id || ' ' || status, ', ' order by message_id) from inbox.message_status";
        self.db.wait_for(sql, statuses)
    }

    /// Until every partition's checkpoint is at the end of the stream.
    pub async fn wait_until_caught_up(&self) {
        self.wait_until_published().await;
        let last = self.stream().await.info().await.unwrap().unwrap().state.last_seq;
        let sql = "select min(case when generation is null then -1 else sequence end), max(sequence) from inbox.place";
        self.db.wait_for(sql, &format!("{last}|{last}")).await;
    }

    /// How many messages the broker has delivered and holds no ack for.
    pub async fn unacked(&self) -> u64 {
        self.stream().await.durables().await.unwrap().iter().map(|durable| durable.num_ack_pending).sum()
    }

    /// As if the outcomes that fit `condition` had come about this much earlier.
    pub async fn age_outcomes(&self, condition: &str, time: &str) {
        let shift = ["resolved_at", "enqueued_at", "delivered_at"].map(|at| format!("{at} = {at} - interval '{time}'"));
        self.db.run(&format!("update inbox.outcome set {} where {condition}", shift.join(", "))).await;
    }

    pub async fn effects(&self) -> String {
        self.db.rows("select string_agg(number::text, ' ' order by id) from effect").await
    }

    pub async fn assert_once_each_in_order(&self, count: i64) {
        let sql = "select count(*), count(distinct key), count(*) filter (where overtaken)
                   from (select key,
                             number < lag(number) over (partition by aggregate, split_part(key, ':m', 1) order by id)
                             as overtaken from effect) e";
        assert_eq!(self.db.rows(sql).await, format!("{count}|{count}|0"), "effects, different ones, reordered ones");
    }
}
