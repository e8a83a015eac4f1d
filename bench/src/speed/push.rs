//! The rate of `jetbox-push`, beside a load generator that posts straight to the same application.
//!
//! The generator's tokens and requests are made before its clock starts, and it checks no outcome.

use std::convert::Infallible;
use std::sync::Mutex;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use jetbox_testkit::{Database, Nats, Process, eventually, free_port};
use serde::Deserialize;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tokio::net::{TcpListener, TcpStream};

use super::consumer::{EFFECT, check_effects};
use super::figures::Figures;
use super::figures::Target::{AtLeast, AtMost};
use super::traffic::{AGGREGATES, Backlog};
use super::{Flags, arrivals, lab};
use crate::usage::{peak_megabytes, processor_seconds};

/// The sidecar's default concurrency.
const CONNECTIONS: usize = 8;

/// How the application is started.
#[derive(clap::Args)]
pub struct ApplicationFlags {
    #[arg(long, env = "DATABASE_URL")]
    database_url: String,
    #[arg(long)]
    http_addr: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    aggregate_id: String,
    enqueued_at: DateTime<Utc>,
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    n: i64,
}

/// Runs the application until it is killed. It has no framework, so that the sidecar's cost shows in full.
pub async fn serve(flags: ApplicationFlags) -> anyhow::Result<()> {
    let pool = PgPoolOptions::new().test_before_acquire(false).connect(&flags.database_url).await?;
    let listener = TcpListener::bind(&flags.http_addr).await?;
    loop {
        let (pool, socket) = (pool.clone(), TokioIo::new(listener.accept().await?.0));
        let service = hyper::service::service_fn(move |request| handle(pool.clone(), request));
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(socket, service));
    }
}

async fn handle(pool: PgPool, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let (head, body) = request.into_parts();
    let paid: Envelope = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
    let mut tx = pool.begin().await.unwrap();
    let claim =
        sqlx::query_scalar("select inbox.claim_delivery($1)").bind(head.headers["Jetbox-Delivery"].to_str().ok());
    if claim.fetch_one(&mut *tx).await.unwrap() {
        let effect = sqlx::query(EFFECT).bind(paid.aggregate_id).bind(paid.payload.n).bind(paid.enqueued_at);
        effect.execute(&mut *tx).await.unwrap();
    }
    tx.commit().await.unwrap();
    Ok(Response::default())
}

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    figures.heading("Push to an application that claims, and inserts one row for each message");
    let (server, nats, messages) = (lab::postgres().await, [Nats::start().await], flags.count(60_000));
    let shop = lab::outbox(&server, "shop", "").await;
    let relay = lab::relay(&shop, &nats);
    Backlog::of(messages).write(&shop).await;
    arrivals::wait_for(&nats[0], &[lab::STREAM.to_owned()], messages).await;
    shop.wait_for("select count(*) from outbox.receipt", &messages.to_string()).await;
    drop(relay);
    shop.run("vacuum analyze").await;

    let (mut direct, mut pushed, mut memory, mut cost) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for round in 0..flags.rounds {
        let database = lab::inbox(&server, &format!("direct{round}")).await;
        let (application, url) = start_application(&database, &nats).await;
        let requests = prepare(&shop, &database, messages).await;
        lab::flush_disk();
        let posting = tokio::task::spawn_blocking(move || post_all(&url, requests));
        direct.push(check_effects(&database, messages).await);
        posting.await.unwrap();
        drop(application);
        database.run("vacuum analyze").await;

        let database = lab::inbox(&server, &format!("pushed{round}")).await;
        let (_application, url) = start_application(&database, &nats).await;
        lab::flush_disk();
        let mut command = lab::command("jetbox-push", &database, &nats);
        command.args(["--queue", lab::QUEUE, "--consumer", &format!("points{round}"), "--to", &url]);
        let mut sidecar = Process::start(command);
        pushed.push(check_effects(&database, messages).await);
        memory.push(peak_megabytes(&sidecar));
        cost.push(processor_seconds(&sidecar) * 1e6 / messages as f64);
        sidecar.terminate().await;
        database.run("vacuum analyze").await;
    }
    figures.runs("the load generator", "messages/s", direct.clone());
    figures.runs("jetbox-push", "messages/s", pushed.clone());
    figures.runs("its own processor time", "µs a message", cost);
    figures.judge("jetbox-push / the load generator", super::turns::ratio(&pushed, &direct), AtLeast(0.7));
    figures.judge("its peak memory, in MB", memory.into_iter().fold(0.0, f64::max), AtMost(40.0));
}

async fn start_application(database: &Database, nats: &[Nats]) -> (Process, String) {
    let (address, mut command) = (format!("127.0.0.1:{}", free_port()), lab::command("jetbox-bench", database, nats));
    command.args(["speed-application", "--http-addr", &address]);
    let application = Process::start(command);
    eventually(true, async || TcpStream::connect(&address).await.is_ok()).await;
    (application, format!("http://{address}/"))
}

/// Each message's token and envelope, in order.
async fn prepare(shop: &Database, database: &Database, messages: i64) -> Vec<(String, Bytes)> {
    let tokens = sqlx::query(
        "insert into inbox.delivery
         select now(), now(), n, n, left(encode(sha256(textsend(md5(n::text))), 'hex'), 32)::uuid, gen_random_uuid(), 1,
             n % 16, 1, 30000, '019b5700-0000-7000-8000-' || lpad(to_hex(n), 12, '0'), 'OrderPaid', 'Order',
             'ord-' || n % $2, 'req-' || n
         from generate_series(0, $1 - 1) n",
    );
    tokens.bind(messages).bind(AGGREGATES).execute(database.pool()).await.unwrap();
    let requests = sqlx::query_as(
        "select md5(n::text), envelope(gen_random_uuid(), n, n % $2, 150) from generate_series(0, $1 - 1) n order by n",
    );
    let requests: Vec<(String, String)> =
        requests.bind(messages).bind(AGGREGATES).fetch_all(shop.pool()).await.unwrap();
    requests.into_iter().map(|(token, body)| (token, body.into())).collect()
}

/// On one thread, as the sidecar is.
#[tokio::main(flavor = "current_thread")]
async fn post_all(url: &str, requests: Vec<(String, Bytes)>) {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let requests = Mutex::new(requests.into_iter());
    let next = || requests.lock().unwrap().next();
    let connection = async |_| {
        while let Some((token, body)) = next() {
            let request = Request::post(url).header("Jetbox-Delivery", token).body(Full::new(body)).unwrap();
            assert!(client.request(request).await.unwrap().status().is_success());
        }
    };
    futures_util::future::join_all((0..CONNECTIONS).map(connection)).await;
}
