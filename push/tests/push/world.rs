//! A producer with the queue `orders`, its relay, and an application's database with a table of effects.

use std::ops::RangeInclusive;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jetbox_testkit::{Database, Nats, Postgres, Process, eventually, sibling_binary};
use serde_json::Value;
use sqlx::{AssertSqlSafe, PgTransaction};
use tokio::net::TcpListener;

pub const LEVELS: [&str; 3] = ["read committed", "repeatable read", "serializable"];
/// `sidecar` may end any session but a superuser's, and `app` may only claim.
const SET_UP: &str = "create table effect (id bigserial, aggregate text, number integer);
    create role app login password 'pw'; create role sidecar login password 'pw' in role pg_signal_backend;
    grant all on effect, effect_id_seq to app;
    select inbox.grant_access('app', 'application'), inbox.grant_access('sidecar', 'consumer')";

pub struct World {
    _relay: Process,
    pub shop: Database,
    /// As the superuser, and as the application.
    pub db: Database,
    pub app_db: Database,
    pub nats: Nats,
    pub postgres: Postgres,
}

/// One request to the application. A message's payload is its number, and its id is `m<number>`.
#[derive(Clone)]
pub struct Call {
    pub headers: HeaderMap,
    pub body: Bytes,
    database: Database,
}

pub struct App {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn envelope(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn number(&self) -> i64 {
        self.envelope()["payload"].as_i64().unwrap()
    }

    pub fn is_first(&self) -> bool {
        self.header("jetbox-attempt") == "1"
    }

    /// A transaction that has its snapshot.
    pub async fn begin(&self, level: &str) -> PgTransaction<'static> {
        let begin = AssertSqlSafe(format!("begin isolation level {level}; select"));
        self.database.pool().begin_with(begin).await.unwrap()
    }

    /// Claims, and does the work if that says so.
    pub async fn work(&self, tx: &mut PgTransaction<'_>) -> sqlx::Result<bool> {
        let claim = sqlx::query_scalar("select inbox.claim_delivery($1, $2)").bind(self.header("jetbox-delivery"));
        let is_claimed = claim.bind(self.envelope()["messageId"].as_str()).fetch_one(&mut **tx).await?;
        if is_claimed {
            let effect = sqlx::query("insert into effect (aggregate, number) values ($1, $2)");
            effect.bind(self.envelope()["aggregateId"].as_str()).bind(self.number()).execute(&mut **tx).await?;
        }
        Ok(is_claimed)
    }

    /// What a sound application does.
    pub async fn handle(self) -> Response {
        let mut tx = self.begin(LEVELS[0]).await;
        let done = async { self.work(&mut tx).await.and(tx.commit().await) };
        done.await.map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::NO_CONTENT).into_response()
    }
}

impl App {
    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub async fn wait_for_calls(&self, count: usize) -> Vec<Call> {
        eventually(true, async || self.calls.lock().unwrap().len() >= count).await;
        self.calls()
    }
}

impl World {
    pub async fn start() -> Self {
        let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start());
        let (shop, db) = (postgres.outbox("shop").await, postgres.inbox("points").await);
        shop.run("select outbox.create_queue('orders', partitions => 2)").await;
        db.run(SET_UP).await;
        let _relay = Process::start(command("jetbox-relay", shop.url(), &nats));
        Self { _relay, app_db: Database::at(&logged_in(&db, "app")), shop, db, nats, postgres }
    }

    pub async fn app<F>(&self, handler: impl Fn(Call) -> F + Clone + Send + Sync + 'static) -> App
    where
        F: Future<Output = Response> + Send + 'static,
    {
        self.app_on(TcpListener::bind("127.0.0.1:0").await.unwrap(), handler)
    }

    /// A handler runs on after its client has gone, as in most servers.
    pub fn app_on<L, F>(&self, listener: L, handler: impl Fn(Call) -> F + Clone + Send + Sync + 'static) -> App
    where
        L: axum::serve::Listener<Addr = std::net::SocketAddr>,
        F: Future<Output = Response> + Send + 'static,
    {
        let app = App { url: format!("http://{}/events", listener.local_addr().unwrap()), calls: Arc::default() };
        let (calls, database) = (app.calls.clone(), self.app_db.clone());
        let post = axum::routing::post(async move |headers: HeaderMap, body: Bytes| {
            let call = Call { headers, body, database };
            calls.lock().unwrap().push(call.clone());
            tokio::spawn(handler(call)).await.unwrap()
        });
        tokio::spawn(axum::serve(listener, axum::Router::new().route("/events", post)).into_future());
        app
    }

    pub fn push_command(&self, role: &str, to: &str, flags: &str) -> Command {
        let mut command = self.consumer_command(role, flags);
        command.args(["--to", to]);
        command
    }

    /// The consumer `points`, with quick retries unless `flags` has others.
    pub fn consumer_command(&self, role: &str, flags: &str) -> Command {
        let mut command = command("jetbox-push", &logged_in(&self.db, role), &self.nats);
        command.args(flags.split_whitespace());
        if !flags.contains("--stream") {
            command.args(["--queue", "orders"]);
        }
        for (flag, value) in [("--consumer", "points"), ("--backoff", "10ms"), ("--max-backoff", "100ms")] {
            if !flags.contains(flag) {
                command.args([flag, value]);
            }
        }
        command
    }

    pub fn relay_in(&self, namespace: &str, database: &Database) -> Process {
        let mut relay = command("jetbox-relay", database.url(), &self.nats);
        relay.args(["--namespace", namespace]);
        Process::start(relay)
    }

    pub fn push(&self, to: &str, flags: &str) -> Process {
        Process::start(self.push_command("sidecar", to, flags))
    }

    /// Its exit code, and what it has printed.
    pub async fn jetbox(&self, arguments: &str) -> (i32, String) {
        let mut command = command("jetbox", self.shop.url(), &self.nats);
        command.env("JETBOX_INBOX_URL", self.db.url()).args(arguments.split_whitespace());
        let mut jetbox = Process::start(command);
        (jetbox.exit().await.code().unwrap(), jetbox.log())
    }

    /// Waits until `status` ends with this code, and says each of these.
    pub async fn wait_for_status(&self, code: i32, parts: &[&str]) {
        let lacks = async || {
            let (ended, text) = self.jetbox("status").await;
            (ended != code || parts.iter().any(|part| !text.contains(part))).then_some(text)
        };
        eventually(None, lacks).await;
    }

    /// `aggregate` is an SQL expression of the message's number, `n`.
    pub async fn enqueue(&self, numbers: RangeInclusive<i32>, aggregate: &str) {
        let (first, last) = numbers.into_inner();
        let enqueue = format!("outbox.enqueue('orders', 'Counted', 'Order', {aggregate}, n::text, 1, 'm' || n)");
        self.shop.run(&format!("select count({enqueue}) from generate_series({first}, {last}) n")).await;
    }

    #[track_caller]
    pub fn wait_for_each(&self, statuses: &str) -> impl Future<Output = ()> {
        let sql = "select string_agg(message_id || ' ' || status, ', ' order by message_id) from inbox.message_status";
        self.db.wait_for(sql, statuses)
    }

    pub async fn effects(&self) -> String {
        self.db.rows("select string_agg(number::text, ' ' order by id) from effect").await
    }

    pub async fn wait_for_each_once_in_order(&self, count: i64) {
        self.db.wait_for("select count(*) from inbox.processed_message", &count.to_string()).await;
        let sql = "select count(*), count(distinct number), count(*) filter (where number < before)
                   from (select number, lag(number) over (partition by aggregate order by id) as before from effect) e";
        assert_eq!(self.db.rows(sql).await, format!("{count}|{count}|0"), "effects, different ones, reordered ones");
    }
}

pub fn logged_in(database: &Database, role: &str) -> String {
    format!("postgres://{role}:pw@{}", database.url().split_once('@').unwrap().1)
}

fn command(program: &str, database_url: &str, nats: &Nats) -> Command {
    let mut command = Command::new(sibling_binary(program));
    command.env_clear().env("DATABASE_URL", database_url).env("NATS_URL", nats.url());
    command
}
