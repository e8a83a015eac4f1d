//! A stream that Jetbox does not feed: what its messages look like to a handler, and what is refused.

use std::time::Duration;

use jetbox_consumer::{AnyEvent, Broker, Consumer, Envelope, Event, Failure, Handler, Message, Start, Transaction};
use jetbox_testkit::{Database, ForeignStream, Nats, Postgres, eventually};
use serde_json::{Value, json};

use crate::world::{EFFECTS, Log, Running, Switch, quick, record};

/// A consumer's database and a broker, with no outbox and no relay.
pub struct Site {
    _postgres: Postgres,
    pub nats: Nats,
    pub db: Database,
    pub stream: ForeignStream,
}

impl Site {
    pub async fn start(settings: Value) -> Self {
        Self::with_server("", settings).await
    }

    async fn with_server(config: &str, settings: Value) -> Self {
        let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start_with(config));
        let (db, stream) = (postgres.inbox("points").await, ForeignStream::create(&nats, settings).await);
        db.run(EFFECTS).await;
        Self { _postgres: postgres, nats, db, stream }
    }

    pub fn run(&self, consumer: Consumer) -> Running {
        Running::consumer(consumer, &self.db, Broker::new(&self.nats.url()).unwrap())
    }

    #[track_caller]
    pub fn wait_for_effects(&self, numbers: &str) -> impl Future<Output = ()> {
        self.db.wait_for("select string_agg(number::text, ' ' order by id) from effect", numbers)
    }

    /// Until the checkpoint is at this sequence, with no gap.
    #[track_caller]
    pub fn wait_until_past(&self, sequence: u64) -> impl Future<Output = ()> {
        let sql = "select sequence, gap_at is null from inbox.place";
        async move { self.db.wait_for(sql, &format!("{sequence}|t")).await }
    }
}

/// The consumer `points` of the stream `ORDERS`, with no handler yet.
pub fn reader() -> Consumer {
    Consumer::of_stream("points", "ORDERS", Start::Beginning).retry(quick(3))
}

pub async fn apply(mut tx: Transaction, message: Message<AnyEvent>) -> Result<(), Failure> {
    record(&mut tx, &message).await
}

fn seeing(seen: &Log<Envelope>) -> Handler {
    let seen = seen.clone();
    Handler::ack_after_call(move |message: Message<AnyEvent>| {
        seen.push((*message.envelope).clone());
        async { Ok(()) }
    })
}

#[derive(serde::Deserialize)]
struct Paid(i32);

impl Event for Paid {
    const TYPE: &str = "orders.*.paid";
    const AGGREGATE: &str = "Order";
}

#[tokio::test]
async fn a_typed_handler_gets_its_subjects_in_order_per_key_and_a_dead_letter_holds_only_its_key() {
    let (site, is_fixed) = (Site::start(json!({})).await, Switch::off());
    let before = site.stream.call("STREAM.INFO", Value::Null).await["config"].take();
    site.stream.publish("orders.eu.seen", [100]).await;
    site.stream.publish("orders.eu.paid", 1..=9).await;
    let fixed = is_fixed.clone();
    let handler = move |mut tx: Transaction, paid: Message<Paid>| {
        let fails = paid.event.0 == 4 && !fixed.is_on();
        async move { if fails { Err(Failure::retry("not yet")) } else { record(&mut tx, &paid).await } }
    };
    let running = site.run(reader().key_header("order-id").on(handler).ignore("orders.*.seen"));
    let by_key = "select string_agg(aggregate || ': ' || numbers, ', ' order by aggregate)
        from (select aggregate, string_agg(number::text, ' ' order by id) numbers from effect group by 1) e";
    site.db.wait_for(by_key, "k0: 3 6 9, k1: 1, k2: 2 5 8").await;
    let others = "select string_agg(status, ' ' order by status) from inbox.message_status where status <> 'processed'";
    site.db.wait_for(others, "dead held ignored").await;

    is_fixed.turn_on();
    site.db.run("select inbox.retry(consumer, queue, message_id, 'kim', 'fixed') from inbox.failed_message").await;
    site.db.wait_for(by_key, "k0: 3 6 9, k1: 1 4 7, k2: 2 5 8").await;
    running.stop().await;
    let after = site.stream.call("STREAM.INFO", Value::Null).await;
    assert_eq!((&after["config"], &after["state"]["messages"]), (&before, &json!(10)));
}

#[tokio::test]
async fn without_a_key_the_whole_stream_is_in_order_and_a_standby_takes_over() {
    let site = Site::start(json!({})).await;
    site.stream.publish("orders.paid", 1..=40).await;
    let instance = || site.run(reader().lease(Duration::from_secs(1)).on(apply));
    let first = instance();
    site.db.wait_for("select count(*) > 0 from effect", "t").await;
    let _second = instance();
    site.db.wait_for("select count(*) from inbox.instance", "2").await;
    drop(first);
    site.stream.publish("orders.paid", 41..=80).await;
    site.wait_for_effects(&Vec::from_iter((1..=80).map(|number| number.to_string())).join(" ")).await;
}

#[tokio::test]
async fn a_message_runs_once_for_its_id_unless_its_content_differs() {
    let site = Site::start(json!({ "duplicate_window": 100_000_000 })).await;
    let _running = site.run(reader().on(apply));
    for body in ["1", "1", "2", "1"] {
        let publish =
            async || site.stream.request(b"orders.paid", b"NATS/1.0\r\nNats-Msg-Id: a\r\n\r\n", body.as_bytes()).await;
        eventually(true, async || publish().await["duplicate"].is_null()).await;
    }
    site.stream.send("orders.paid", &[], "3").await;
    site.stream.send("orders.paid", &[], "3").await;
    site.wait_for_effects("1 2 3 3").await;
    assert_eq!(site.db.number("select count(distinct key) from effect").await, 4);
}

#[tokio::test]
async fn any_id_key_subject_and_header_that_nats_takes_reaches_the_handler_once() {
    let (site, seen) = (Site::start(json!({})).await, Log::new());
    let long = |start: &str, end: &str| format!("{start}{}{end}", "한".repeat(700)).into_bytes();
    let (key, bytes): (&[u8], _) = (b"Order-Id: k", Vec::from_iter(0..=255));
    let _running = site.run(reader().key_header("Order-Id").handler(seeing(&seen)));
    for end in ["a", "b"] {
        site.stream.send(long("orders.", end), &[&long("Nats-Msg-Id: ", end), &long("Order-Id: ", end)], "0").await;
    }
    site.stream.send("orders.x", &[key, b"Nats-Msg-Id: '\"\\\0", b"Content-Type: application/protobuf"], &bytes).await;
    site.stream.send("orders.x", &[key, b"Tag: a", b"Tag: b"], b"").await;
    eventually(4, async || seen.all().len()).await;
    // The client drops its connection at each of these.
    site.stream.send("orders.x", &[b"Order-Id: \xff", b"Nats-Msg-Id: caf\xe9", "이름: 값".as_bytes()], "1").await;
    site.stream.send(b"orders.\xff", &[key], "2").await;
    site.stream.send("orders.a\u{3000}b", &[key], "3").await;
    site.stream.request(b"orders.x", b"NATS/1.0 503\r\nOrder-Id: k\r\nno colon\r\n\r\n", b"4").await;
    site.stream.send("orders.x", &[key], "5").await;
    site.wait_until_past(9).await;

    let seen = seen.all();
    let find = |body: &[u8]| seen.iter().find(|one| one.payload_bytes() == body).unwrap();
    assert_eq!((seen.len(), site.db.number("select count(*) from inbox.processed_message").await), (9, 9));
    assert_eq!(site.db.number("select count(distinct aggregate_id) from inbox.outcome").await, 4);
    assert!(seen.iter().any(|one| one.subject.as_ref().unwrap().as_bytes() == long("orders.", "b")));
    assert_eq!((&*find(&bytes).message_id, find(&bytes).payload_type()), ("'\"\\%00", "application/protobuf"));
    assert_eq!((find(b"").header("tag"), find(b"").payload_type()), (Some("a, b"), "application/octet-stream"));
    let odd = find(b"1");
    assert_eq!((&*odd.message_id, odd.header("이름"), odd.payload_type()), ("caf%E9", Some("값"), "application/json"));
    assert_eq!(find(b"3").event_type, "orders.a\u{3000}b");

    // Whichever way a message is read, it is the same message.
    site.db.run("select inbox.rewind('points', 'stream:ORDERS', null, false, 'kim', 'a test')").await;
    site.wait_until_past(9).await;
    assert_eq!(site.db.number("select count(*) from inbox.message_status").await, 9);
}

#[tokio::test]
async fn a_message_without_its_key_or_with_a_bad_content_type_is_a_dead_letter_that_says_why() {
    let site = Site::start(json!({})).await;
    site.stream.send("orders.paid", &[], "1").await;
    site.stream.send("orders.paid", &[b"Order-Id: "], "2").await;
    site.stream.send("orders.paid", &[b"Order-Id: a", b"Content-Type: json"], "3").await;
    site.stream.send("orders.paid", &[b"Order-Id: b", b"Content-Type: Application/JSON; charset=utf-8"], "4").await;
    let _running = site.run(reader().key_header("Order-Id").on(apply));
    site.wait_for_effects("4").await;
    let dead = "select convert_from(body, 'utf8')::json ->> 'payloadBase64', error from inbox.failed_message
        where kind = 'deadLetter' order by 1";
    let no_key = "it has no header Order-Id, which is the consumer's key; discard it, and publish it anew with one";
    let bad_type = "its Content-Type is \"json\", which is no content type such as application/json; \
                    retry it with --payload and --content-type";
    site.db.wait_for(dead, &format!("MQ==|{no_key}\nMg==|{no_key}\nMw==|{bad_type}")).await;
}

#[tokio::test]
async fn what_cannot_be_read_is_refused_at_the_start_with_the_cause() {
    let site = Site::start(json!({ "retention": "workqueue" })).await;
    let refuses = async |consumer: Consumer, cause: &str| {
        let error = site.run(consumer.on(apply)).error().await;
        assert!(error.contains(cause), "{error}");
    };
    site.stream.publish("orders.paid", [1]).await;
    refuses(reader(), "stream ORDERS is a work queue").await;
    assert_eq!(site.stream.call("STREAM.INFO", Value::Null).await["state"]["messages"], 1);
    site.stream.call("STREAM.DELETE", Value::Null).await;
    ForeignStream::create(&site.nats, json!({})).await.publish("orders.paid", [1]).await;
    refuses(Consumer::of_stream("points", "orders", Start::Now), "there is no stream orders").await;
    refuses(Consumer::of_stream("points", "orders.>", Start::Now), "a stream's name is one word").await;
    refuses(reader().subject("order.>"), "matches none of the subjects of stream ORDERS: orders.>").await;
    refuses(reader().subject("orders.>.paid"), "a subject filter is like").await;
    refuses(Consumer::new("points", "orders", Start::Now).key_header("a"), "for a stream, not a queue").await;
    assert_eq!(site.db.number("select count(*) from inbox.consumer where not retired").await, 0);

    let running = site.run(reader().subject("*.paid").on(apply));
    site.stream.publish("orders.seen", [2]).await;
    site.wait_until_past(2).await;
    site.wait_for_effects("1").await;
    running.stop().await;
    refuses(reader().key_header("Order-Id"), "with the key header none, and this is Order-Id").await;
}

#[tokio::test]
async fn a_consumer_that_starts_now_passes_over_what_is_stored() {
    let site = Site::start(json!({})).await;
    site.stream.publish("orders.paid", 1..=3).await;
    let _running = site.run(Consumer::of_stream("points", "ORDERS", Start::Now).on(apply));
    site.wait_until_past(3).await;
    site.stream.publish("orders.paid", [4]).await;
    site.wait_for_effects("4").await;
}

#[tokio::test]
async fn an_outcome_is_pruned_only_once_its_message_has_left_the_stream() {
    let site = Site::start(json!({})).await;
    let _running = site.run(reader().retention(Duration::ZERO).on(apply));
    site.stream.publish("orders.paid", [1]).await;
    // The horizon trails the stream's oldest message by as much as the checkpoint trails the clock.
    site.db.wait_for("select now() - resolved_at > '1s' from inbox.outcome", "t").await;
    site.stream.publish("orders.paid", 2..=3).await;
    site.wait_for_effects("1 2 3").await;
    site.stream.call("STREAM.PURGE", json!({ "seq": 2 })).await;
    // New messages keep the checkpoint near the clock.
    let kept = "select string_agg(stream_sequence::text, ' ' order by stream_sequence) from inbox.outcome where stream_sequence < 4";
    eventually("2 3", async || {
        site.stream.publish("orders.paid", [9]).await;
        site.db.rows(kept).await
    })
    .await;
}

#[tokio::test]
async fn it_needs_no_permission_to_change_the_stream_or_to_reach_a_relay() {
    let users = r#"no_auth_user: owner
        authorization { users: [{ user: owner, password: pw }, { user: points, password: pw, permissions: {
            subscribe: "_INBOX.>"
            publish: ["$JS.API.STREAM.INFO.ORDERS", "$JS.API.STREAM.MSG.GET.ORDERS", "$JS.API.CONSUMER.NAMES.ORDERS",
                "$JS.API.CONSUMER.DURABLE.CREATE.ORDERS.*", "$JS.API.CONSUMER.DELETE.ORDERS.*",
                "$JS.API.CONSUMER.MSG.NEXT.ORDERS.*", "$JS.ACK.>"]
        }}]}"#;
    let mut site = Site::with_server(users, json!({})).await;
    site.stream.publish("orders.paid", 1..=2).await;
    let broker = Broker::new(&site.nats.url().replace("//", "//points:pw@")).unwrap();
    let running = Running::consumer(reader().on(apply), &site.db, broker);
    site.wait_until_past(2).await;
    running.stop().await;
    let log = site.nats.process().log();
    assert!(!log.contains("Violation"), "{log}");
}
