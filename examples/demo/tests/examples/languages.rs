//! The two applications, the Python producer, the trigger and the plain reader in `examples/other-languages`.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use demo::Program;
use jetbox_testkit::{Database, Nats, Postgres, Process, eventually, free_port, sibling_binary};
use serde_json::{Value, json};

const NAMESPACE: &str = "languages";
const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../other-languages");
const GRANTS: &str = "select order_id, customer_id, points from grants order by id";

struct World {
    _relay: Program,
    shop: Database,
    points: Database,
    nats: Nats,
    _postgres: Postgres,
}

fn command(program: PathBuf, database: &Database, nats: &Nats) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("DATABASE_URL", database.url()).env("NATS_URL", nats.url());
    command.env("JETBOX_NAMESPACE", NAMESPACE);
    command
}

fn tool(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("JETBOX_TOOLS").expect("JETBOX_TOOLS is not set; run scripts/test --all")).join(path)
}

async fn output(mut command: Command) -> Output {
    tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap()
}

impl World {
    async fn start() -> Self {
        let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start());
        let (shop, points) = (postgres.outbox("shop").await, postgres.database("points").await);
        shop.run(include_str!("../../../other-languages/schema.sql")).await;
        shop.run(include_str!("../../../other-languages/trigger.sql")).await;
        let relay = Program::start(command(sibling_binary("jetbox-relay"), &shop, &nats)).await;
        Self { _relay: relay, shop, points, nats, _postgres: postgres }
    }

    fn python(&self, script: &str, database: &Database) -> Command {
        let mut python = command(tool("python/bin/python"), database, &self.nats);
        python.arg(Path::new(EXAMPLES).join(script));
        python
    }

    /// The message's id, or what the producer said when it failed.
    async fn pay(&self, order: &str, customer: &str, amount: i64) -> Result<String, String> {
        let mut producer = self.python("producer.py", &self.shop);
        producer.args([order, customer]).arg(amount.to_string());
        let ended = output(producer).await;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if ended.status.success() { Ok(text(&ended.stdout)) } else { Err(text(&ended.stderr)) }
    }

    async fn wait_until_published(&self) {
        self.shop.wait_for("select bool_and(status = 'published') from outbox.message_status", "t").await;
    }

    /// The reader exits if the relay has not made the stream yet.
    async fn reader(&self) -> Process {
        self.wait_until_published().await;
        Process::start(self.python("reader.py", &self.points))
    }
}

#[tokio::test]
async fn a_trigger_enqueues_each_committed_change_in_order() {
    let world = World::start().await;
    world.shop.run("insert into shipments values ('ord-1001', 'packed')").await;
    world.shop.run("begin; update shipments set status = 'lost'; rollback").await;
    world.shop.run("insert into shipments values ('ord-1001', 'packed') on conflict do nothing").await;
    world.shop.run("update shipments set status = 'packed'").await;
    world.shop.run("update shipments set status = 'sent'").await;
    world.wait_until_published().await;

    let jetstream = async_nats::jetstream::new(async_nats::connect(world.nats.url()).await.unwrap());
    let stream = jetstream.get_stream("languages_orders").await.unwrap();
    assert_eq!(stream.cached_info().state.messages, 2);
    for (sequence, status) in [(1, "packed"), (2, "sent")] {
        let message = stream.get_raw_message(sequence).await.unwrap();
        assert_eq!(message.subject.as_str(), "languages.orders.10.ShipmentChanged");
        let envelope: Value = serde_json::from_slice(&message.payload).unwrap();
        assert_eq!(envelope["aggregateId"], "ord-1001");
        assert_eq!(envelope["payload"], json!({ "status": status }));
    }
}

#[tokio::test]
#[ignore = "needs Python; scripts/test --all provides it"]
async fn python_reads_what_python_committed_and_nothing_that_it_rolled_back() {
    let world = World::start().await;
    // Deferred, so that the transaction fails after it has enqueued.
    world.shop.run("alter table payments add constraint one_each unique (customer_id) initially deferred").await;
    world.pay("ord-1", "cus-'); --%s", 129_099).await.unwrap();
    let refusal = world.pay("ord-2", "cus-'); --%s", 500).await.unwrap_err();
    assert!(refusal.contains("one_each"), "{refusal}");
    let refusal = world.pay(&"x".repeat(256), "cus-2", 500).await.unwrap_err();
    assert!(refusal.contains("aggregate_id must"), "{refusal}");
    world.shop.run("insert into shipments values ('ord-1', 'packed')").await;
    world.wait_until_published().await;
    let last = world.pay("ord-3", "cus-3", 700).await.unwrap();

    let reader = world.reader().await;
    reader.wait_for_log(&format!("processed {last}")).await;
    assert_eq!(world.points.rows(GRANTS).await, "ord-1|cus-'); --%s|1290\nord-3|cus-3|7");
    assert_eq!(world.shop.rows("select order_id from payments order by 1").await, "ord-1\nord-3");
    assert_eq!(reader.log().matches("ignored").count(), 1);
}

#[tokio::test]
#[ignore = "needs Python; scripts/test --all provides it"]
async fn the_plain_reader_handles_a_replayed_message_once() {
    let world = World::start().await;
    let id = world.pay("ord-1", "cus-1", 500).await.unwrap();
    let reader = world.reader().await;
    reader.wait_for_log(&format!("processed {id}")).await;

    let mut replay = command(sibling_binary("jetbox"), &world.shop, &world.nats);
    replay.args(["replay", "ord-1", "--reason", "test", "--yes"]);
    let replayed = output(replay).await;
    assert!(replayed.status.success(), "{replayed:?}");
    reader.wait_for_log(&format!("duplicate {id}")).await;
    assert_eq!(world.points.rows(GRANTS).await, "ord-1|cus-1|5");
}

#[tokio::test]
#[ignore = "needs Python; scripts/test --all provides it"]
async fn the_plain_reader_acks_nothing_that_failed_to_commit_and_lets_nothing_overtake_it() {
    let world = World::start().await;
    let first = world.pay("ord-1", "cus-1", 100).await.unwrap();
    let mut reader = world.reader().await;
    reader.wait_for_log(&format!("processed {first}")).await;

    world.points.run("alter table grants add constraint one_each unique (customer_id) initially deferred").await;
    world.pay("ord-2", "cus-1", 200).await.unwrap();
    assert!(!reader.exit().await.success());
    assert!(reader.log().contains("one_each"));

    world.points.run("alter table grants drop constraint one_each").await;
    world.pay("ord-3", "cus-3", 300).await.unwrap();
    reader.restart();
    world.points.wait_for(GRANTS, "ord-1|cus-1|1\nord-2|cus-1|2\nord-3|cus-3|3").await;
}

#[tokio::test]
#[ignore = "needs Python; scripts/test --all provides it"]
async fn the_plain_reader_reads_a_repaired_stream_again() {
    let mut world = World::start().await;
    let first = world.pay("ord-1", "cus-1", 100).await.unwrap();
    let mut reader = world.reader().await;
    reader.wait_for_log(&format!("processed {first}")).await;

    let older = world.nats.copy_store();
    let lost = world.pay("ord-2", "cus-2", 200).await.unwrap();
    reader.wait_for_log(&format!("processed {lost}")).await;
    world.wait_until_published().await;
    world.nats.replace_store(Some(&older));
    assert!(!reader.exit().await.success());
    world.nats.restart().await;
    world.pay("ord-3", "cus-3", 300).await.unwrap();
    world.wait_until_published().await;

    reader.restart();
    // The durable in the older store is past this message: only a new one brings it.
    reader.wait_for_log(&format!("duplicate {first}")).await;
    world.points.wait_for(GRANTS, "ord-1|cus-1|1\nord-2|cus-2|2\nord-3|cus-3|3").await;
}

/// Follows the manual with an application that `start` gives the command for, from its database and its port.
async fn it_produces_and_consumes(start: impl Fn(&World, u16) -> Command) {
    let (world, port) = (World::start().await, free_port());
    jetbox_consumer::INBOX.migrate(world.shop.pool()).await.unwrap();
    let mut push = command(sibling_binary("jetbox-push"), &world.shop, &world.nats);
    push.args(
        "--queue orders --consumer points --type OrderPaid --backoff 50ms --max-backoff 1s --attempts 500".split(' '),
    );
    push.args(["--to", &format!("http://127.0.0.1:{port}/events")]);
    let (_push, _application) = (Program::start(push).await, Process::start(start(&world, port)));
    eventually(true, async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    let pay = async |order: &str, amount: i64| {
        let request = demo::client().post(format!("http://127.0.0.1:{port}/orders/{order}/pay"));
        request.json(&json!({ "customerId": "cus-'é", "amount": amount })).send().await.unwrap().status().as_u16()
    };

    // Deferred, so that the handler fails after it has claimed.
    world.shop.run("alter table points add constraint one_each unique (customer_id) initially deferred").await;
    assert_eq!([pay("ord-1", 129_099).await, pay("ord-1", 5).await, pay("ord-2", 0).await], [204, 500, 204]);
    world.shop.wait_for("select count(*) from points", "1").await;
    assert_eq!(pay("ord-3", 300).await, 204);
    world.shop.run("insert into shipments values ('ord-1', 'packed')").await;
    let statuses = "select status, left(last_error, 8) from inbox.message_status order by enqueued_at";
    world.shop.wait_for(statuses, "processed|\ndead|HTTP 422\nretrying|HTTP 500\nignored|").await;
    world.shop.run("alter table points drop constraint one_each").await;
    world.shop.wait_for("select * from points order by 1", "ord-1|cus-'é|1290\nord-3|cus-'é|3").await;

    let newer = r#"select outbox.enqueue('orders', 'OrderPaid', 'Order', 'ord-4', '{"customerId": "c", "amount": 5}', 2, 'v2')"#;
    world.shop.run(newer).await;
    let waits = "select attempts > 1, strikes, left(last_error, 8) from inbox.parked where message_id = 'v2'";
    world.shop.wait_for(waits, "t|0|HTTP 501").await;
}

#[tokio::test]
#[ignore = "needs Python and Node.js; scripts/test --all provides them"]
async fn any_payload_arrives_as_it_is_in_the_way_that_the_manual_gives_for_each_driver() {
    let world = World::start().await;
    let enqueue = "select outbox.enqueue('orders', 'T', 'Order', '1', PAYLOAD)";
    let payloads = r#"[[], [1, "a"], "text", {"a": []}]"#;
    let mut python = command(tool("python/bin/python"), &world.shop, &world.nats);
    python.arg("-c").arg(format!(
        "import os, psycopg, psycopg.types.json as j\nwith psycopg.connect(os.environ['DATABASE_URL']) as db:\n \
         for one in {payloads}: db.execute(\"{}\", (j.Json(one),))",
        enqueue.replace("PAYLOAD", "%s")
    ));
    let mut node = command("node".into(), &world.shop, &world.nats);
    node.env("PATH", std::env::var_os("PATH").unwrap()).env("NODE_PATH", tool("typescript/node_modules")).arg("-e").arg(format!(
        "const db = new (require('pg').Pool)({{ connectionString: process.env.DATABASE_URL }});
         (async () => {{ for (const one of {payloads}) await db.query(\"{}\", [JSON.stringify(one)]); await db.end(); }})()",
        enqueue.replace("PAYLOAD", "$1")
    ));
    for driver in [python, node] {
        let ended = output(driver).await;
        assert!(ended.status.success(), "{ended:?}");
        let stored = "select jsonb_agg(payload::jsonb order by position)
                      from (select * from outbox.message order by position desc limit 4) latest";
        assert_eq!(world.shop.rows(stored).await, payloads);
    }
}

#[tokio::test]
#[ignore = "needs Python; scripts/test --all provides it"]
async fn the_python_application_produces_and_consumes() {
    it_produces_and_consumes(|world, port| {
        let mut uvicorn = command(tool("python/bin/uvicorn"), &world.shop, &world.nats);
        uvicorn
            .args(["--app-dir", EXAMPLES, "--port", &port.to_string(), "app:app"])
            .env("PYTHONDONTWRITEBYTECODE", "1");
        uvicorn
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Node.js; scripts/test --all provides it"]
async fn the_typescript_application_produces_and_consumes() {
    it_produces_and_consumes(|world, port| {
        let mut node = command("node".into(), &world.shop, &world.nats);
        node.arg(tool("typescript/build/app.js"))
            .env("PORT", port.to_string())
            .env("PATH", std::env::var_os("PATH").unwrap());
        node
    })
    .await;
}
