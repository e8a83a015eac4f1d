//! The kit must fail a wrong program, not only pass a right one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jetbox_consumer::{Consumer, Failure, Handler, Message, Retry, Start, Transaction};
use jetbox_core::{Binary, BinaryEvent, Event, Outgoing, enqueue, enqueue_all};
use jetbox_testkit::{
    Delivered, Pipeline, Postgres, assert_enqueued, assert_not_enqueued, binary_message, deliver, deliver_twice,
    enqueued_binary, message,
};
use prost::Message as _;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Serialize, Deserialize)]
struct Counted {
    left: i32,
}

impl Event for Counted {
    const TYPE: &str = "Counted";
    const AGGREGATE: &str = "Countdown";
}

/// The next version of [`Counted`], which has gone over to Protobuf.
#[derive(Clone, PartialEq, prost::Message)]
struct Encoded {
    #[prost(int32, tag = "1")]
    left: i32,
    #[prost(bytes = "vec", tag = "2")]
    note: Vec<u8>,
}

impl BinaryEvent for Encoded {
    const TYPE: &str = "Counted";
    const VERSION: i32 = 2;
    const AGGREGATE: &str = "Countdown";
    const CONTENT_TYPE: &str = "application/protobuf";

    fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        Ok(Self::decode(bytes)?)
    }
}

fn consumer() -> Consumer {
    Consumer::new("counter", "counts", Start::Beginning)
}

async fn panic_of(assertion: impl Future<Output = ()> + Send + 'static) -> String {
    *tokio::spawn(assertion).await.unwrap_err().into_panic().downcast().unwrap()
}

#[tokio::test]
async fn the_assertions_see_an_open_transaction_and_fail_with_what_was_enqueued() {
    let postgres = Postgres::start().await;
    let database = postgres.outbox("shop").await;
    database.run("select outbox.create_queue('counts')").await;
    let mut tx = database.pool().begin().await.unwrap();
    enqueue(&mut tx, Outgoing::new("counts", "a", &Counted { left: 3 })).await.unwrap();
    assert_enqueued(&mut *tx, "a", &Counted { left: 3 }).await;
    assert_not_enqueued::<Counted>(database.pool(), "a").await;
    tx.commit().await.unwrap();

    let (one, other) = (database.pool().clone(), database.pool().clone());
    let wrong = panic_of(async move { assert_enqueued(&one, "a", &Counted { left: 4 }).await }).await;
    assert_eq!(wrong, r#"Counted v1 {"left":4} was not enqueued for "a", which has [{"left":3}]"#);
    let unwanted = panic_of(async move { assert_not_enqueued::<Counted>(&other, "a").await }).await;
    assert_eq!(unwanted, r#"Counted v1 was enqueued for "a": [{"left":3}]"#);
}

#[tokio::test]
async fn a_delivery_tells_each_outcome_and_keeps_only_a_successs_writes() {
    let postgres = Postgres::start().await;
    let database = postgres.inbox("points").await;
    database.run("create table effect (n integer)").await;
    let consumer = consumer().ignore("Seen").on(async |mut tx: Transaction, counted: Message<Counted>| {
        sqlx::query("insert into effect values ($1)").bind(counted.event.left).execute(&mut *tx).await?;
        match counted.event.left {
            1 => return Err(Failure::retry("busy")),
            2 => return Err(Failure::reject("never")),
            3 => drop(sqlx::query("select 1 / 0").execute(&mut *tx).await),
            _ => {}
        }
        Ok(())
    });
    let outcome = async |message: &_| deliver(&consumer, database.pool(), message).await;
    let counted = |left| message::<Counted>("a", Counted { left });

    let mut good = counted(0);
    assert_eq!([outcome(&good).await, outcome(&good).await], [Delivered::Processed, Delivered::Duplicate]);
    assert_eq!(outcome(&counted(1)).await, Delivered::Failed("busy".into()));
    assert_eq!(outcome(&counted(2)).await, Delivered::Rejected("never".into()));
    assert!(
        matches!(outcome(&counted(3)).await, Delivered::Failed(error) if error.contains("had aborted its transaction"))
    );
    let misfit = outcome(&message::<Counted>("a", json!({}))).await;
    assert!(matches!(misfit, Delivered::Rejected(error) if error.contains("missing field `left`")));
    good.event_version = 2;
    assert_eq!(outcome(&good).await, Delivered::Unhandled);
    good.event_type = "Seen".into();
    assert_eq!(outcome(&good).await, Delivered::Ignored);
    assert_eq!(database.rows("select n from effect").await, "0");
}

#[tokio::test]
async fn delivering_twice_doubles_exactly_what_production_could() {
    let postgres = Postgres::start().await;
    let database = postgres.inbox("points").await;
    database.run("create table effect (way text)").await;
    let pool = database.pool().clone();
    let careless = consumer().on(move |mut tx: Transaction, _: Message<Counted>| {
        let pool = pool.clone();
        async move {
            sqlx::query("insert into effect values ('inside')").execute(&mut *tx).await?;
            sqlx::query("insert into effect values ('outside')").execute(&pool).await?;
            Ok(())
        }
    });
    let counted = || message::<Counted>("a", Counted { left: 0 });
    deliver_twice(&careless, database.pool(), &counted()).await;
    assert_eq!(database.rows("select way from effect order by 1").await, "inside\noutside\noutside");

    for (at_most_once, calls) in [(false, 2), (true, 1)] {
        let keys = Arc::new(Mutex::new(Vec::new()));
        let seen = keys.clone();
        let call = move |counted: Message<Counted>| {
            seen.lock().unwrap().push(counted.idempotency_key());
            async { Ok(()) }
        };
        let handler = if at_most_once { Handler::ack_before_call(call) } else { Handler::ack_after_call(call) };
        let message = counted();
        deliver_twice(&consumer().handler(handler), database.pool(), &message).await;
        assert_eq!(*keys.lock().unwrap(), vec![format!("counter:counts:{}", message.message_id); calls]);
    }
}

#[tokio::test]
async fn quiet_waits_for_retries_and_further_messages_but_not_for_dead_letters_or_the_future() {
    let mut pipeline = Pipeline::start(&["counts"]).await;
    let database = pipeline.database().clone();
    let count_down = async |mut tx: Transaction, counted: Message<Counted>| {
        match counted.event.left {
            _ if counted.attempt == 1 => return Err(Failure::retry("not yet")),
            0 => return Err(Failure::reject("the end")),
            left => tx.enqueue(Outgoing::new("counts", "a", &Counted { left: left - 1 })).await?,
        };
        Ok(())
    };
    let pause = Duration::from_millis(100);
    pipeline.consume(consumer().on(count_down).retry(Retry::default().backoff(pause, pause)), database.pool()).await;
    database
        .run(
            r#"select outbox.enqueue('counts', 'Counted', 'Countdown', 'a', '{"left": 3}'),
                   outbox.enqueue('counts', 'Unknown', 'Countdown', 'b'),
                   outbox.enqueue('counts', 'Counted', 'Countdown', 'c', deliver_at => now() + '1 day')"#,
        )
        .await;
    pipeline.quiet().await;
    let statuses = "select status, count(*) from inbox.message_status group by 1 order by 1";
    assert_eq!(database.rows(statuses).await, "dead|1\nprocessed|3\nretrying|1");
}

#[tokio::test]
async fn protobuf_goes_from_enqueue_to_a_handler_which_also_takes_an_upgraded_json_version() {
    let mut pipeline = Pipeline::start(&["counts"]).await;
    let (database, seen) = (pipeline.database().clone(), Arc::new(Mutex::new(Vec::new())));
    let counter = || {
        let seen = seen.clone();
        let record = move |_: Transaction, counted: Message<Binary<Encoded>>| {
            seen.lock().unwrap().push(counted.event.0);
            async { Ok(()) }
        };
        consumer().on(record).upgrade(|old: Counted| Binary(Encoded { left: old.left, note: Vec::new() }))
    };
    // Protobuf encodes the default as no bytes at all.
    let events = [Encoded { left: -1, note: Vec::from_iter(0..=255) }, Encoded::default()];

    let inbox = pipeline.postgres().inbox("rehearsal").await;
    for (content_type, bytes, outcome) in [
        ("Application/X-Protobuf; proto=Counted", &b"\x08\x01"[..], "Processed"),
        ("application/octet-stream", b"\x08\x01", "Processed"),
        ("application/avro", b"\x08\x01", "not application/protobuf"),
        ("application/protobuf", b"\x08", "does not fit Counted v2: failed to decode Protobuf"),
    ] {
        let mut message = binary_message("a", &events[0]);
        (message.content_type, message.binary_payload) = (Some(content_type.into()), Some(bytes.into()));
        let delivered = format!("{:?}", deliver(&counter(), inbox.pool(), &message).await);
        assert!(delivered.contains(outcome), "{content_type}: {delivered}");
    }
    deliver_twice(&counter(), inbox.pool(), &binary_message("a", &events[0])).await;
    assert_eq!(seen.lock().unwrap().drain(..).next_back().as_ref(), Some(&events[0]));

    pipeline.consume(counter(), database.pool()).await;
    let mut tx = database.pool().begin().await.unwrap();
    assert_not_enqueued::<Binary<Encoded>>(&mut *tx, "a").await;
    enqueue_all(&mut tx, events.iter().map(|event| Outgoing::binary("counts", "a", event))).await.unwrap();
    enqueue(&mut tx, Outgoing::new("counts", "a", &Counted { left: 7 })).await.unwrap();
    assert_eq!(enqueued_binary::<Encoded>(&mut *tx, "a").await, events);
    tx.commit().await.unwrap();
    pipeline.quiet().await;
    assert_eq!(*seen.lock().unwrap(), [&events[..], &[Encoded { left: 7, note: Vec::new() }]].concat());
}
