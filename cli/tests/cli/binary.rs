//! A binary payload reaches its handler byte for byte, whichever way it takes, and no report prints its bytes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jetbox_consumer::{Binary, BinaryEvent, Consumer, Failure, Message, Start, Transaction};
use jetbox_core::Contract;
use jetbox_testkit::{Process, Sandbox, eventually};

use crate::served::{Served, answer};
use crate::world::{OrderPaid, World};

struct Scan(Vec<u8>);

impl BinaryEvent for Scan {
    const TYPE: &str = "OrderPaid";
    const AGGREGATE: &str = "Order";
    const CONTENT_TYPE: &str = "image/scan";

    fn to_bytes(&self) -> Vec<u8> {
        self.0.clone()
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        if bytes.starts_with(b"bad") { Err("it is smudged".into()) } else { Ok(Self(bytes.into())) }
    }
}

/// All 256 values, after a prefix.
fn bytes(prefix: &[u8]) -> Vec<u8> {
    prefix.iter().copied().chain(0..=255).collect()
}

fn scans() -> Consumer {
    async fn keep(mut tx: Transaction, scan: Message<Binary<Scan>>) -> Result<(), Failure> {
        let query = sqlx::query("insert into effect values ($1, $2)").bind(&scan.envelope.message_id);
        query.bind(scan.event.to_bytes()).execute(&mut *tx).await?;
        Ok(())
    }
    Consumer::new("points", "orders", Start::Beginning).on(keep)
}

async fn start() -> World {
    let world = World::start().await;
    world.points.run("alter table effect add column bytes bytea").await;
    world
}

async fn enqueue(world: &World, id: &str, content_type: &str, bytes: &[u8]) {
    let sql = "select outbox.enqueue('orders', 'OrderPaid', 'Order', 'ord-' || left($1, 1), message_id => $1,
                   payload => $2::bytea, content_type => $3)";
    sqlx::query(sql).bind(id).bind(bytes).bind(content_type).execute(world.shop.pool()).await.unwrap();
}

/// Waits for exactly these effects, in this order, and then forgets them.
async fn take_effects(world: &World, expected: &[(&str, &[u8])]) {
    world.wait_for_effects(expected.len() as u32).await;
    let taken = sqlx::query_as("delete from effect returning message_id, bytes");
    let taken: Vec<(String, Vec<u8>)> = taken.fetch_all(world.points.pool()).await.unwrap();
    assert_eq!(Vec::from_iter(taken.iter().map(|(id, bytes)| (&**id, &**bytes))), expected);
}

async fn written_by(world: &World, arguments: &str) -> Vec<u8> {
    let mut command = world.command(arguments);
    tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap().stdout
}

#[tokio::test(flavor = "multi_thread")]
async fn bytes_survive_parking_a_correction_and_a_rerun() {
    let (world, files) = (start().await, Sandbox::new("payload"));
    let _running = (world.relay(), world.run(scans()));
    // A reader of text would drop or obey a byte order mark.
    let (bad, fixed, held) = (bytes(b"bad"), bytes(b"\xff\xfe"), bytes(b""));
    for (id, content_type, bytes) in
        [("a.1", "image/scan", &*bad), ("a.2", "image/scan", &held), ("a.3", "image/scan", b""), ("b", "a/b", &held)]
    {
        enqueue(&world, id, content_type, bytes).await;
    }
    world.points.wait_for("select count(*), count(*) filter (where dead) from inbox.parked", "4|2").await;
    world.read("dlq show a.1").await.says(0, &["it is smudged", "259 bytes of image/scan", "payloadBase64"]);
    let shown = world.read("dlq show b --json").await.json();
    assert_eq!(shown["messages"][0]["payloadBytes"], 256);
    assert!(shown["messages"][0]["error"].as_str().unwrap().ends_with(r#"content type is "a/b", not image/scan"#));
    assert_eq!(written_by(&world, "dlq show a.1 --payload").await, bad);

    let served = Served::start(&world, "--allow-changes").await;
    let one = "queue=orders&consumer=points&id=a.1";
    let page = served.wait_for(&format!("/dead/message?{one}"), "259 bytes of image/scan").await;
    assert!(page.contains("--payload @FILE") && !page.contains("<textarea"), "{page}");
    let key = &page.split("name=\"key\" value=\"").nth(1).unwrap()[..36];
    let (status, page) = answer(served.post(one, &format!("action=retry&reason=x&payload=1&key={key}"))).await;
    assert!(status == 400 && page.contains("give the corrected bytes"), "{status} {page}");

    let correct = async |id: &str, bytes: &[u8], flags: &str| {
        let file = files.write("payload", bytes);
        world.jetbox(&format!("dlq retry {id} --payload @{} --reason typo {flags}", file.display())).await
    };
    world.jetbox("dlq retry a.1 --payload {} --reason typo").await.says(2, &["give its bytes in a file"]);
    correct("a.1", &vec![0; 393_217], "").await.says(2, &["524292 bytes in base64", "allows 524288"]);
    correct("a.1", &fixed, "--content-type scan").await.says(2, &["like type/subtype"]);
    correct("a.1", &fixed, "--content-type application/json").await.says(2, &["is not application/json"]);
    correct("b", &written_by(&world, "dlq show a.1 --raw").await, "").await.says(2, &["whole message with another"]);
    let versions = ["259 bytes of image/scan", "258 bytes of image/scan"];
    correct("a.1", &fixed, "").await.says(0, &versions);
    take_effects(&world, &[("a.1", &fixed), ("a.2", &held), ("a.3", b"")]).await;
    correct("b", &written_by(&world, "dlq show b --raw").await, "--content-type image/scan").await.says(0, &[]);
    take_effects(&world, &[("b", &held)]).await;
    world.read("trace a.1").await.says(0, &["payload image/scan"]).says(0, &versions);
    world.read("history").await.says(0, &versions);
    served.wait_for("/trace?id=a.1", versions[1]).await;

    world.without("NATS_URL", "consumer rerun points ord-a --reason bug --yes").await.says(0, &[]);
    take_effects(&world, &[("a.1", &fixed), ("a.2", &held), ("a.3", b"")]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn bytes_survive_a_failed_publish_catch_up_a_replay_and_a_repair() {
    let mut world = start().await;
    let relay = world.relay();
    let (too_large, held, lost) = (bytes(&[0x1b; 7000]), bytes(b"held"), bytes(b""));
    for (id, bytes) in [("a.1", &too_large), ("a.2", &held)] {
        enqueue(&world, id, "image/scan", bytes).await;
    }
    world.shop.wait_for("select count(*) from outbox.failure", "1").await;
    let shown = world.read("dlq show a.1").await;
    assert!(!shown.says(0, &["max_payload", "7256 bytes of image/scan"]).text.contains("u{1b}"));
    assert_eq!(written_by(&world, "dlq show a.1 --payload").await, too_large);
    world.jetbox("dlq discard a.1 --reason large").await.says(0, &[]);
    world.shop.wait_for("select count(*) from outbox.message_status where status = 'published'", "1").await;
    enqueue(&world, "a.3", "image/scan", &lost).await;
    world.wait_until_published().await;
    let tail = Process::start(world.command("tail orders --payloads"));
    tail.wait_for_log("    256 bytes of image/scan").await;

    // A paused queue repairs nothing, so only the relay's answer can bring the deleted message.
    world.jetbox("queue pause orders").await.says(0, &[]);
    world.shop.wait_for("select last_error like '%paused%' from outbox.relay_state", "t").await;
    world.stream().await.delete_message(2, true).await.unwrap();
    let consumer = world.run(scans());
    take_effects(&world, &[("a.2", &held), ("a.3", &lost)]).await;
    consumer.stop().await;
    relay.stop().await;

    world.nats.replace_store(None);
    world.nats.restart().await;
    world.jetbox("queue resume orders").await.says(0, &[]);
    let _relay = world.relay();
    world.shop.wait_for("select repairs, repairing from outbox.relay_state", "1|f").await;
    world.wait_until_published().await;
    world.jetbox("replay a.2 --reason again").await.says(0, &[]);
    let stream = world.stream().await;
    eventually(3, async || stream.info().await.unwrap().unwrap().state.messages).await;
    for (sequence, bytes) in (1..).zip([&held, &lost, &held]) {
        let body = stream.message(sequence).await.unwrap().unwrap().payload;
        let end = format!(r#"Z","contentType":"image/scan","payloadBase64":"{}"}}"#, BASE64_STANDARD.encode(bytes));
        assert!(body.ends_with(end.as_bytes()), "{body:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn erased_bytes_leave_every_place_and_their_fingerprint_stays() {
    let (world, files) = (start().await, Sandbox::new("payload"));
    let _running = (world.relay(), world.run(scans()));
    // Whatever precedes it has a multiple of three bytes, so its base64 is the same everywhere.
    let secret = b"Marta Kowalska.";
    let (good, bad) = (bytes(secret), bytes(&[b"bad", &secret[..]].concat()));
    enqueue(&world, "c.1", "image/scan", &bad).await;
    world.points.wait_for("select count(*) from inbox.parked where dead", "1").await;
    let file = files.write("payload", &good);
    world.jetbox(&format!("dlq retry c.1 --payload @{} --reason typo", file.display())).await.says(0, &[]);
    take_effects(&world, &[("c.1", &good)]).await;
    enqueue(&world, "c.2", "image/scan", &bad).await;
    enqueue(&world, "c.3", "image/scan; of=Marta", &good).await;
    world.points.wait_for("select count(*) from inbox.parked", "2").await;
    world.shop.run("analyze").await;

    let base64 = BASE64_STANDARD.encode(secret);
    let in_hex: String = base64.bytes().map(|byte| format!("{byte:02x}")).collect();
    let places = async || {
        let [shop, points] = ["shop", "points"].map(|name| world.postgres.dump(name));
        let statistics = world.shop.rows("select s::text from pg_stats s where tablename = 'message'").await;
        assert!(!statistics.contains(&base64) && !statistics.contains("image/scan"));
        let in_databases =
            [shop.contains(&base64), shop.contains("Marta"), points.contains(&base64), points.contains(&in_hex)];
        (in_databases, world.nats.has_in_files(&base64))
    };
    eventually(([true; 4], true), places).await;
    let known = "select fingerprint from inbox.parked order by message_id";
    let known = world.points.rows(known).await;
    world.jetbox("erase --aggregate Order:ord-c --reason request --yes").await.says(0, &["Erased 1 aggregate"]);
    eventually(([false; 4], false), places).await;
    let kept = "select fingerprint from outbox.message where message_id > 'c.1' order by message_id";
    assert_eq!(world.shop.rows(kept).await, known);
}

#[tokio::test]
async fn a_contract_compares_content_types() {
    let (world, files) = (start().await, Sandbox::new("contracts"));
    let write = |name, contract: Contract| files.write(name, contract.to_string()).display().to_string();
    let writes_bytes = write("bytes.json", Contract::producer("orders").writes::<Binary<Scan>>());
    let writes_json = write("json.json", Contract::producer("orders").writes::<OrderPaid>());
    let reads_bytes = write("scans.json", scans().contract());
    let reads_json = r#"{"queue": "orders", "consumer": "points",
        "events": [{"eventType": "OrderPaid", "eventVersion": 1, "schema": {"type": "integer"}}]}"#;
    let reads_json = write("points.json", serde_json::from_str(reads_json).unwrap());
    for (writes, reads, code, text) in [
        (&writes_bytes, &reads_bytes, 2, "reads it as image/scan, whose fields Jetbox cannot compare"),
        (&writes_bytes, &reads_json, 1, "written as image/scan, and read as JSON"),
        (&writes_json, &reads_bytes, 1, "written as application/json, and read as image/scan"),
    ] {
        world.jetbox(&format!("contract check {writes} --against {reads}")).await.says(code, &[text]);
    }

    let validate = async || world.read(&format!("contract validate --against {reads_json}")).await;
    enqueue(&world, "a", "application/a+json", b"1").await;
    validate().await.says(0, &["1 comparison"]);
    for (id, content_type, bytes) in
        [("b", "application/json", b"[]"), ("c", "application/json", b"\0\xff"), ("d", "a/b", b"12")]
    {
        enqueue(&world, id, content_type, bytes).await;
    }
    let ran = validate().await;
    for finding in [["written as a/b", "trace d"], ["but is not JSON", "trace c"], ["integer", "trace b"]] {
        ran.says(1, &finding);
    }
}
