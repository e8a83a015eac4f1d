use jetbox_consumer::{AnyEvent, Consumer, Message, Start, Transaction};
use jetbox_core::{Contract, Event, PayloadSchema};
use jetbox_testkit::Sandbox;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::world::{World, bare, run};

macro_rules! order_paid {
    ($($name:ident $version:literal { $($field:ident: $type:ty),* })*) => {$(
        #[derive(Deserialize, JsonSchema)]
        #[allow(dead_code, reason = "only the schema is used")]
        struct $name { $($field: $type),* }

        impl Event for $name {
            const TYPE: &str = "OrderPaid";
            const VERSION: i32 = $version;
            const AGGREGATE: &str = "Order";
            const SCHEMA: PayloadSchema = PayloadSchema::of::<Self>();
        }
    )*};
}

order_paid! {
    Paid 1 { customer: String, amount: i64 }
    WithNote 1 { customer: String, amount: i64, note: Option<String> }
    WithoutCustomer 1 { amount: i64 }
    AmountAsText 1 { customer: String, amount: String }
    Second 2 { customer: String, amount: i64 }
}

fn points() -> Consumer {
    Consumer::new("points", "orders", Start::Beginning).on(async |_: Transaction, _: Message<Paid>| Ok(()))
}

fn proposal<E: Event>(files: &Sandbox) -> String {
    files.write("producer.json", Contract::producer("orders").writes::<E>().to_string()).display().to_string()
}

#[tokio::test]
async fn with_files_alone_it_catches_a_removed_field_a_changed_type_and_an_unhandled_version() {
    let files = Sandbox::new("contracts");
    let against = files.write("points.json", format!("\u{feff}{}", points().contract()));
    let check = async |proposed: String| {
        let mut command = bare(&format!("contract check {proposed} --against {}", against.display()));
        command.env("DATABASE_URL", "mysql://unrelated");
        run(command).await
    };
    check(proposal::<WithNote>(&files)).await.says(0, &["Every consumer can read this (1 comparison)"]);
    let subject = "breaks: consumer points of queue orders, OrderPaid";
    check(proposal::<WithoutCustomer>(&files)).await.says(1, &[subject, "v1, field customer: is not written"]);
    check(proposal::<AmountAsText>(&files))
        .await
        .says(1, &[subject, "field amount: is written as string, and read as integer"]);
    let unhandled = check(format!("--json {}", proposal::<Second>(&files))).await.json();
    assert_eq!((&unhandled["verdict"], &unhandled["findings"][0]["eventVersion"]), (&json!("problem"), &json!(2)));

    let written = |text: &str| files.write("other.json", text).display().to_string();
    let by_hand = r#"{"queue": "orders", "events": [{"eventType": "OrderPaid", "eventVersion": 1}]}"#;
    check(written(by_hand)).await.says(2, &["cannot tell: consumer points", "the producer has no schema"]);
    check(written(&by_hand.replace("orders", "Orders"))).await.says(2, &["no consumer of queue Orders is known"]);
    check(written("")).await.says(2, &["holds no contract"]);
    check(written("{}")).await.says(2, &["is not a contract: missing field `queue`"]);
    check(against.display().to_string()).await.says(2, &["belongs after --against"]);
}

#[tokio::test]
async fn during_a_deploy_each_running_release_counts_and_a_stopped_consumer_counts_as_it_last_ran() {
    let (world, files) = (World::start().await, Sandbox::new("contracts"));
    let _relay = world.relay();
    let start = async |consumer: Consumer, instances: &str| {
        let running = world.run(consumer);
        world.points.wait_for("select count(*) from inbox.instance", instances).await;
        running
    };
    let old = start(points(), "1").await;
    let both = Consumer::new("points", "orders", Start::Beginning)
        .on(async |_: Transaction, _: Message<Second>| Ok(()))
        .upgrade(|old: Paid| Second { customer: old.customer, amount: old.amount });
    let new = start(both, "2").await;
    world.shop.wait_for("select name from outbox.consumer", "points").await;

    let check = format!("contract check {}", proposal::<Second>(&files));
    world.read(&check).await.says(1, &["consumer points", "OrderPaid v2", "has no handler"]);
    old.stop().await;
    world.read(&check).await.says(0, &["1 comparison"]);
    new.stop().await;
    world.without("DATABASE_URL", &check).await.says(0, &["1 comparison"]);
    world.without("JETBOX_INBOX_URL", &check).await.says(2, &["cannot tell: consumer points", "--inbox-url"]);

    world.read("contract show").await.says(0, &["orders points OrderPaid v1, OrderPaid v2"]);
    let saved = files.write("deployed.json", world.read("contract show --json").await.text);
    run(bare(&format!("{check} --against {}", saved.display()))).await.says(0, &["1 comparison"]);
}

#[tokio::test]
async fn kept_and_delayed_messages_are_validated_and_no_value_is_shown() {
    let (world, files) = (World::start().await, Sandbox::new("contracts"));
    let against = files.write("points.json", points().ignore("OrderSeen").contract().to_string());
    let validate = format!("contract validate --queue ' Orders' --against {}", against.display());
    let enqueue = |payload: &str, more: &str, count: u32| {
        format!(
            "select count(outbox.enqueue('orders', 'OrderPaid', 'Order', '1', '{payload}', {more}))
             from generate_series(1, {count}) n"
        )
    };
    world.shop.run(&enqueue(r#"{"customer": "c", "amount": 1}"#, "1", 1500)).await;
    world.enqueue("ignored", "7").await;
    world.read(&validate).await.says(0, &["1501 comparisons"]);

    world.shop.run(&enqueue(r#"{"customer": "c", "amount": "secret"}"#, "1, 'text-' || n", 3)).await;
    world.shop.run(&enqueue(r#"{"amount": 1}"#, "1, 'later', deliver_at => now() + '1 day'", 1)).await;
    world.shop.run(&enqueue("{}", "2", 1)).await;
    world.shop.run(&enqueue(r#"{"customer": "c", "amount": 1.00}"#, "1, 'decimal'", 1)).await;
    let ran = world.read(&validate).await;
    ran.says(
        1,
        &[
            "\"customer\" is a required",
            "trace later",
            "field amount",
            "3 messages",
            "trace text-1",
            "v2: the consumer has no handler",
        ],
    );
    ran.says(1, &["int64", "trace decimal"]);
    assert!(!ran.text.contains("secret"), "{}", ran.text);
}

#[tokio::test]
async fn what_a_consumer_takes_as_it_comes_is_neither_called_broken_nor_fine() {
    let files = Sandbox::new("contracts");
    let any = Consumer::new("all", "orders", Start::Beginning).on(async |_, _: Message<AnyEvent>| Ok(()));
    let filtered = json!({ "queue": "orders", "consumer": "some", "events": [], "takes": ["orderpaid"] });
    for contract in [any.contract().to_string(), filtered.to_string()] {
        let against = files.write("consumer.json", contract);
        let check = format!("contract check {} --against {} --json", proposal::<Paid>(&files), against.display());
        assert_eq!(run(bare(&check)).await.json()["findings"][0]["verdict"], "notChecked");
    }
}
