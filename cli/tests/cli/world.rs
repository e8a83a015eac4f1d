//! A deployment with a message in each state.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jetbox_consumer::{Broker, Consumer, Event, Failure, INBOX, Message, Retry, Start, Transaction};
use jetbox_relay::Relay;
use jetbox_testkit::{Database, Nats, Postgres, eventually, sibling_binary};
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Says what its handler should do.
#[derive(serde::Deserialize)]
pub struct OrderPaid {
    reject: Option<String>,
    postpone: Option<String>,
}

impl Event for OrderPaid {
    const TYPE: &str = "OrderPaid";
    const AGGREGATE: &str = "Order";
}

pub struct Running(DropGuard, JoinHandle<()>);

impl Running {
    fn spawn<F: Future<Output = ()> + Send + 'static>(run: impl FnOnce(CancellationToken) -> F) -> Self {
        let stop = CancellationToken::new();
        Self(stop.clone().drop_guard(), tokio::spawn(run(stop)))
    }

    fn consumer(consumer: Consumer, database: &Database, nats_url: &str) -> Self {
        let (pool, broker) = (database.pool().clone(), Broker::new(nats_url).unwrap());
        Self::spawn(|stop| async move { consumer.run(pool, broker, stop.cancelled()).await.unwrap() })
    }

    pub async fn stop(self) {
        drop(self.0);
        self.1.await.unwrap();
    }
}

pub struct World {
    pub postgres: Postgres,
    pub nats: Nats,
    pub shop: Database,
    pub points: Database,
    /// Makes the handler succeed whatever the message says.
    pub fixed: Arc<AtomicBool>,
}

pub struct Ran {
    pub code: i32,
    /// Standard output, then standard error.
    pub text: String,
}

impl Ran {
    #[track_caller]
    pub fn says(&self, code: i32, parts: &[&str]) -> &Self {
        assert_eq!(self.code, code, "{}", self.text);
        let mut rest = self.text.split_whitespace().collect::<Vec<_>>().join(" ");
        for part in parts {
            let at = rest.find(part).unwrap_or_else(|| panic!("no {part:?}, or not in that order, in:\n{}", self.text));
            rest = rest.split_off(at + part.len());
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {}", self.text))
    }

    /// The arguments of the command that it suggests.
    #[track_caller]
    pub fn next(&self) -> &str {
        self.text.lines().find_map(|line| line.strip_prefix("Next: jetbox ")).unwrap_or_else(|| panic!("{}", self.text))
    }
}

/// Without the commands with which pg_dump brackets its output. Only some builds of psql know them.
pub fn portable(dump: &str) -> String {
    dump.split_inclusive('\n')
        .filter(|line| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict"))
        .collect()
}

pub fn bare(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_jetbox"));
    command.env_clear().env("JETBOX_ACTOR", "sam").stdin(Stdio::null()).args(shlex::split(arguments).unwrap());
    command
}

pub async fn run(mut command: Command) -> Ran {
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    Ran {
        code: output.status.code().unwrap(),
        text: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
    }
}

impl World {
    pub async fn start() -> Self {
        let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start_with("max_payload: 8192"));
        Self::on(postgres, nats).await
    }

    pub async fn on(postgres: Postgres, nats: Nats) -> Self {
        let (shop, points) = (postgres.outbox("shop").await, postgres.database("points").await);
        INBOX.migrate(points.pool()).await.unwrap();
        shop.run(
            "select outbox.create_queue('orders', owner => 'team-orders'); create role on_call login password 'pw'",
        )
        .await;
        shop.run("select outbox.grant_access('on_call', 'reader')").await;
        points.run("select inbox.grant_access('on_call', 'reader'); create table effect (message_id text)").await;
        Self { postgres, nats, shop, points, fixed: Arc::default() }
    }

    pub fn relay(&self) -> Running {
        self.relay_of(&self.shop, "outbox")
    }

    pub fn relay_of(&self, database: &Database, namespace: &str) -> Running {
        let broker = Broker::new(&self.nats.url()).unwrap().namespace(namespace.parse().unwrap());
        let relay = Relay::new(database.pool().clone(), broker);
        Running::spawn(|stop| async move { relay.run(stop.cancelled()).await.unwrap() })
    }

    pub fn consumer(&self) -> Running {
        self.consumer_with(|consumer| {
            consumer.owner("team-loyalty").latency_objective(Duration::from_secs(600)).ignore("OrderSeen")
        })
    }

    pub fn consumer_with(&self, settings: impl FnOnce(Consumer) -> Consumer) -> Running {
        self.run(settings(self.points()))
    }

    pub fn points(&self) -> Consumer {
        let fixed = self.fixed.clone();
        let handler = move |mut tx: Transaction, paid: Message<OrderPaid>| {
            let is_fixed = fixed.load(Ordering::SeqCst);
            async move {
                match paid.event {
                    OrderPaid { reject: Some(why), .. } if !is_fixed && paid.attempt > 1 => {
                        return Err(Failure::reject(why));
                    }
                    OrderPaid { reject: Some(why), .. } if !is_fixed => {
                        return Err(Failure::retry_after(Duration::ZERO, why));
                    }
                    OrderPaid { postpone: Some(why), .. } if !is_fixed => return Err(Failure::retry(why)),
                    _ => {}
                }
                sqlx::query("insert into effect values ($1)").bind(&paid.envelope.message_id).execute(&mut *tx).await?;
                Ok(())
            }
        };
        let hour = Duration::from_secs(3600);
        Consumer::new("points", "orders", Start::Beginning).retry(Retry::default().backoff(hour, hour)).on(handler)
    }

    pub fn run(&self, consumer: Consumer) -> Running {
        self.run_at(consumer, &self.nats.url())
    }

    pub fn run_at(&self, consumer: Consumer, nats_url: &str) -> Running {
        Running::consumer(consumer, &self.points, nats_url)
    }

    pub fn run_on(&self, consumer: Consumer, database: &Database) -> Running {
        Running::consumer(consumer, database, &self.nats.url())
    }

    /// Message `<id>` about `ord-<first part of the id>`, for request `req-<id>`.
    pub async fn enqueue(&self, id: &str, payload: &str) {
        let (order, event_type) =
            (id.split('.').next().unwrap(), if id == "ignored" { "OrderSeen" } else { "OrderPaid" });
        let query =
            sqlx::query("select outbox.enqueue('orders', $1, 'Order', 'ord-' || $2, $3, 1, $4, null, 'req-' || $4)");
        query.bind(event_type).bind(order).bind(payload).bind(id).execute(self.shop.pool()).await.unwrap();
    }

    /// Returns with the relay and the consumer running.
    pub async fn with_every_state() -> (Self, Running, Running) {
        let world = Self::start().await;
        let running = (world.relay(), world.consumer());
        let too_large = format!(r#"{{"pad": "{}"}}"#, "x".repeat(9000));
        for (id, payload) in [
            ("processed", "{}"),
            ("ignored", "{}"),
            ("dead", r#"{"reject": "account 17 is closed"}"#),
            ("dead.held", "{}"),
            ("also", r#"{"reject": "account 4711 is closed"}"#),
            ("retrying", r#"{"postpone": "ledger is busy"}"#),
            ("discarded", r#"{"reject": "a test order"}"#),
            ("failed", &too_large),
            ("failed.held", "{}"),
        ] {
            world.enqueue(id, payload).await;
        }
        let statuses = "select string_agg(status, ' ' order by status) from inbox.message_status
            where attempts <> 1 or due_at is null or due_at > now() + '1m'";
        world.points.wait_for(statuses, "dead dead dead held ignored processed retrying").await;
        world.points.run("select inbox.discard('points', 'orders', 'discarded', 'kim', 'only a test')").await;
        world.wait_until_published().await;
        world.shop.wait_for("select backlog from outbox.consumer", "0").await;
        (world, running.0, running.1)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = bare(arguments);
        command
            .env("DATABASE_URL", self.shop.url())
            .env("JETBOX_INBOX_URL", self.points.url())
            .env("NATS_URL", self.nats.url());
        command
    }

    pub async fn jetbox(&self, arguments: &str) -> Ran {
        run(self.command(arguments)).await
    }

    /// As the role that can only read.
    pub async fn read(&self, arguments: &str) -> Ran {
        let url = |database| format!("postgres://on_call:pw@127.0.0.1:{}/{database}", self.postgres.port());
        let mut command = self.command(arguments);
        command.env("DATABASE_URL", url("shop")).env("JETBOX_INBOX_URL", url("points"));
        run(command).await
    }

    pub async fn without(&self, variable: &str, arguments: &str) -> Ran {
        let mut command = self.command(arguments);
        command.env_remove(variable);
        run(command).await
    }

    /// `jetbox-relay` as a program, with a role of its own whose password is `pw`.
    pub async fn relay_command(&self) -> Command {
        let _ = self
            .shop
            .try_rows("create role relay login password 'pw'; select outbox.grant_access('relay', 'relay')")
            .await;
        let mut command = Command::new(sibling_binary("jetbox-relay"));
        let url = format!("postgres://relay:pw@127.0.0.1:{}/shop", self.postgres.port());
        command.env_clear().env("DATABASE_URL", url).env("NATS_URL", self.nats.url());
        command
    }

    /// Waits until `status` has these findings, as `stage code`, beside effects and advice. Returns it as text.
    pub async fn wait_for_causes(&self, expected: &str) -> Ran {
        let causes = async || {
            let status: Value = serde_json::from_str(&self.jetbox("status --json").await.text).unwrap_or_default();
            let list = |value: &Value, key: &str| value[key].as_array().cloned().unwrap_or_default();
            let mut parts = list(&status, "queues");
            parts.extend(parts.clone().iter().flat_map(|queue| list(queue, "consumers")).chain([status]));
            let findings = parts.iter().flat_map(|part| list(part, "findings")).filter(|one| one["verdict"] != "fine");
            findings
                .map(|one| format!("{} {}", one["stage"], one["code"]).replace('"', ""))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let mut ran = None;
        // Twice, with the text in between, for a program in trouble goes from one attempt to the next.
        eventually((expected.to_owned(), expected.to_owned()), async || {
            let before = causes().await;
            ran = Some(self.jetbox("status").await);
            (before, causes().await)
        })
        .await;
        ran.unwrap()
    }

    /// Messages `<prefix>1` and on, of one aggregate or of one each.
    pub async fn enqueue_many(&self, prefix: &str, count: u32, aggregate: &str) {
        let enqueue =
            format!("outbox.enqueue('orders', 'OrderPaid', 'Order', ({aggregate})::text, '{{}}', 1, '{prefix}' || n)");
        self.shop.run(&format!("select count({enqueue}) from generate_series(1, {count}) n")).await;
    }

    pub async fn wait_for_effects(&self, count: u32) {
        self.points.wait_for("select count(*) from effect", &count.to_string()).await;
    }

    pub async fn stream(&self) -> jetbox_runtime::nats::Stream {
        let broker = Broker::new(&self.nats.url()).unwrap();
        jetbox_runtime::nats::JetStream::connect(&broker, "test").await.unwrap().stream("orders")
    }

    /// Returns whether the broker can do that, which it can from 2.10.
    pub async fn compress_stream(&self) -> bool {
        self.shop.wait_for("select reserved_number > 0 from outbox.relay_state", "t").await;
        let stream = self.stream().await;
        let mut config = stream.info().await.unwrap().unwrap().config;
        config.other.insert("compression".into(), "s2".into());
        stream.update(&config).await.unwrap().config.other.contains_key("compression")
    }

    /// `request` is the JSON that says up to where, or empty.
    pub async fn purge_stream(&self, request: &'static str) {
        let client = self.stream().await.jetstream.client;
        client.request("$JS.API.STREAM.PURGE.outbox_orders", request.into()).await.unwrap();
    }

    /// The ids of the messages that have had their effect, in that order.
    #[track_caller]
    pub fn wait_for_order(&self, ids: &str) -> impl Future<Output = ()> {
        self.points.wait_for("select string_agg(message_id, ' ' order by ctid) from effect", ids)
    }

    /// Waits until the outbox knows that every consumer has settled all that is published.
    pub async fn wait_until_reported(&self) {
        self.wait_until_published().await;
        let sql = "select bool_and((select greatest(max(number), pruned_number, 1) from outbox.relay_state left join outbox.log using (queue_id) group by pruned_number) <= all(numbers)) from outbox.consumer";
        self.shop.wait_for(sql, "t").await;
    }

    pub async fn wait_until_published(&self) {
        self.shop.wait_for("select count(*) from outbox.message_status where status = 'pending'", "0").await;
    }
}
