//! The examples as running processes, for the demo and for their tests.

mod warehouse;

use std::process::{Command, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use axum::{Json, Router, routing};
use jetbox_testkit::{Database, Nats, Postgres, Process, eventually, free_port, sibling_binary};
use serde_json::{Value, json};
pub use warehouse::BUSY;

/// While the notification service is down, it fails for this customer.
pub const UNREACHABLE: &str = "cus-unreachable";

/// One of the programs, with the address that it serves on.
pub struct Program {
    /// Its process.
    pub process: Process,
    /// Like `http://127.0.0.1:1234`.
    pub url: String,
}

/// `order-api` with its relay, `point-consumer`, `notifier`, a notification service, a warehouse with its
/// `jetbox-push`, and their servers.
pub struct Shop {
    /// `order-api`
    pub api: Program,
    /// `jetbox-relay`
    pub relay: Program,
    /// `point-consumer`
    pub points: Program,
    /// `notifier`
    pub notifier: Program,
    /// `jetbox-push`, for the warehouse
    pub push: Program,
    /// The database of `order-api`.
    pub orders_db: Database,
    /// The database of `point-consumer`.
    pub points_db: Database,
    /// The database of `notifier`.
    pub notifier_db: Database,
    /// The database of the warehouse.
    pub warehouse_db: Database,
    /// The broker.
    pub nats: Nats,
    /// Whether the notification service can reach [`UNREACHABLE`].
    pub notifications_work: Arc<AtomicBool>,
    /// For calls to any of the programs.
    pub http: reqwest::Client,
    _postgres: Postgres,
}

impl Program {
    /// Runs `command` on a free port, and waits until it is ready.
    pub async fn start(mut command: Command) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        command.args(["--http-addr", &address]);
        let mut program = Self { process: Process::start(command), url: format!("http://{address}") };
        eventually(true, async || {
            assert!(program.process.is_running(), "it has ended");
            program.get("/readyz").await.is_some()
        })
        .await;
        program
    }

    /// The body of a successful answer.
    pub async fn get(&self, path: &str) -> Option<String> {
        client().get(format!("{}{path}", self.url)).send().await.ok()?.error_for_status().ok()?.text().await.ok()
    }
}

/// An HTTP client that ignores any proxy in the environment.
pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

fn command(binary: &str, database: &Database, nats: &Nats) -> Command {
    let mut command = Command::new(sibling_binary(binary));
    command.env_clear().env("DATABASE_URL", database.url()).env("NATS_URL", nats.url());
    command
}

async fn notification_service(works: Arc<AtomicBool>) -> String {
    let notify = async move |Json(notification): Json<Value>| {
        let fails = notification["customerId"] == UNREACHABLE && !works.load(Ordering::Relaxed);
        if fails { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::NO_CONTENT }
    };
    serve(Router::new().route("/", routing::post(notify))).await
}

/// In the background. Returns the URL.
async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

impl Shop {
    /// Each program gets `environment` too.
    pub async fn start(environment: &[(&str, &str)]) -> Self {
        let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start());
        let (orders_db, points_db) = (postgres.database("orders").await, postgres.database("points").await);
        let (notifier_db, warehouse_db) = (postgres.database("notifier").await, postgres.inbox("warehouse").await);
        let notifications_work = Arc::new(AtomicBool::new(true));
        let notify_url = notification_service(notifications_work.clone()).await;
        let start = |binary, database| {
            let mut command = command(binary, database, &nats);
            command.env("NOTIFY_URL", &notify_url).envs(environment.iter().copied());
            Program::start(command)
        };
        // First, because it applies the migrations that the relay checks.
        let api = start("order-api", &orders_db).await;
        let mut push = command("jetbox-push", &warehouse_db, &nats);
        push.args(["--queue", "orders", "--consumer", "warehouse", "--type", "OrderPaid", "--owner", "team-shipping"]);
        push.args(["--backoff", "200ms", "--to", &warehouse::serve(&warehouse_db).await])
            .envs(environment.iter().copied());
        let (push, relay, points, notifier) = tokio::join!(
            Program::start(push),
            start("jetbox-relay", &orders_db),
            start("point-consumer", &points_db),
            start("notifier", &notifier_db)
        );
        orders_db.wait_for("select count(*) from outbox.consumer", "3").await;
        let http = client();
        Self {
            api,
            relay,
            points,
            notifier,
            push,
            orders_db,
            points_db,
            notifier_db,
            warehouse_db,
            nats,
            notifications_work,
            http,
            _postgres: postgres,
        }
    }

    /// Creates an order, and returns its id.
    pub async fn order(&self, customer: &str, amount: i64) -> String {
        let request =
            self.http.post(format!("{}/orders", self.api.url)).json(&json!({"customerId": customer, "amount": amount}));
        let created: Value = request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap();
        created["orderId"].as_str().unwrap().to_owned()
    }

    /// `action` is `pay` or `refund`.
    pub async fn post(&self, order: &str, action: &str) -> reqwest::Response {
        let request = self.http.post(format!("{}/orders/{order}/{action}", self.api.url));
        request.header("X-Request-Id", format!("req-{action}-{order}")).send().await.unwrap()
    }

    /// Creates an order and pays it.
    pub async fn paid_order(&self, customer: &str, amount: i64) -> String {
        let order = self.order(customer, amount).await;
        self.post(&order, "pay").await.error_for_status().unwrap();
        order
    }

    /// An order whose grant is dead, because the ledger refuses the customer, with its refund held behind it.
    pub async fn stuck_order(&self, customer: &str) -> String {
        let customer_sql = customer.replace('\'', "''");
        let block = format!(
            "alter table point_ledger add constraint account_open check (customer_id <> '{customer_sql}') not valid"
        );
        self.points_db.run(&block).await;
        let order = self.paid_order(customer, 129_000).await;
        self.post(&order, "refund").await.error_for_status().unwrap();
        self.wait_for_points(&order, "dead held").await;
        order
    }

    /// Removes the cause of [`stuck_order`](Self::stuck_order).
    pub async fn open_account(&self) {
        self.points_db.run("alter table point_ledger drop constraint account_open").await;
    }

    /// Until the order's messages have these statuses in the inbox of `points`.
    pub async fn wait_for_points(&self, order: &str, statuses: &str) {
        let sql = format!(
            "select string_agg(status, ' ' order by enqueued_at) from inbox.message_status
             where aggregate_id = '{order}'"
        );
        self.points_db.wait_for(&sql, statuses).await;
    }

    /// Those of all consumers' databases, with spaces between.
    pub fn inbox_urls(&self) -> String {
        [&self.points_db, &self.notifier_db, &self.warehouse_db].map(Database::url).join(" ")
    }

    /// `jetbox`, with all of the shop's addresses in its environment.
    pub fn jetbox_command(&self, arguments: &[&str]) -> Command {
        let mut command = command("jetbox", &self.orders_db, &self.nats);
        command.env("JETBOX_INBOX_URL", self.inbox_urls()).args(arguments);
        command
    }

    /// Runs `jetbox`.
    pub async fn jetbox(&self, arguments: &[&str]) -> Output {
        let mut command = self.jetbox_command(arguments);
        tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap()
    }
}

/// The flags with which `jetbox` compares points with paid orders.
pub const RECONCILE: [&str; 4] = [
    "--expected",
    include_str!("../../reconcile/paid-orders.sql"),
    "--actual",
    include_str!("../../reconcile/points.sql"),
];

/// Has `cargo test` compile the Rust in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;

    #[doc = include_str!("../../../docs/tutorial.md")]
    struct Tutorial;

    #[doc = include_str!("../../../docs/producers.md")]
    struct Producers;

    #[doc = include_str!("../../../docs/consumers.md")]
    struct Consumers;

    #[doc = include_str!("../../../docs/testing.md")]
    struct Testing;
}
