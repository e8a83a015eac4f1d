//! A message's headers on their way to a handler, and middleware that acts on them.

use jetbox_consumer::{Failure, Handler, Invocation, Message, Transaction, WithState};

use crate::world::{Counted, Log, World, logs, points, record};

async fn enqueue(world: &World, numbers: &str, headers: &str) {
    let enqueue =
        format!("outbox.enqueue('orders', 'Counted', 'Order', n % 2, n::text, 1, 'm' || n, headers => {headers})");
    world.shop.run(&format!("select count({enqueue}) from generate_series({numbers}) n")).await;
}

#[tokio::test]
async fn headers_reach_nats_and_the_handler_and_a_retry_too() {
    let (world, seen) = (World::start().await, Log::new());
    enqueue(&world, "1, 1", r#"'{"Tenant": "é \"a\"", "tracestate": "a=1"}'"#).await;
    let handler = async |seen: Log<_>, message: Message<Counted>| {
        seen.push(["tenant", "tracestate"].map(|name| message.envelope.header(name).unwrap().to_owned()));
        if message.attempt == 1 { Err("once".into()) } else { Ok(()) }
    };
    let _consumer = world.run(points().handler(WithState::new(seen.clone()).ack_after_call(handler)));
    world.wait_for("processed 1").await;
    assert_eq!(seen.all(), [["é \"a\"", "a=1"]; 2]);
    let stored = world.stream().await.message(1).await.unwrap().unwrap();
    assert_eq!(["Tenant", "tracestate"].map(|name| stored.headers.get(name).unwrap().as_str()), ["é \"a\"", "a=1"]);
}

#[tokio::test]
async fn a_row_with_headers_that_enqueue_would_refuse_fails_alone_in_the_relay() {
    let world = World::start().await;
    let forge = r#"select outbox.enqueue('orders', 'Counted', 'Order', n, n::text, 1, 'm' || n) from generate_series(1, 3) n;
                   update outbox.message set headers = (array['{"Nats-Rollup": "all"}', '}'])[position]"#;
    world.shop.run(forge).await;
    let statuses = "select status, last_error like '%refuse its headers%' from outbox.message_status order by position";
    world.shop.wait_for(statuses, "failed|t\nfailed|t\npublished|").await;
}

async fn as_tenant(mut invocation: Invocation) -> Result<(), Failure> {
    let tenant = invocation.header("tenant")?.ok_or(Failure::reject("it has no tenant"))?;
    let tx = invocation.transaction().expect("the handler is a transactional one");
    sqlx::query("select set_config('app.tenant', $1, true)").bind(tenant).execute(&mut **tx).await?;
    invocation.run().await
}

#[tokio::test]
async fn middleware_sets_each_messages_tenant_even_in_batches_and_its_failure_is_the_handlers() {
    let world = World::start().await;
    world.db.run("alter table effect add tenant text default current_setting('app.tenant', true)").await;
    enqueue(&world, "1, 60", "json_build_object('tenant', (n / 10)::text)").await;
    enqueue(&world, "61, 61", "null").await;
    world.wait_until_published().await;
    let handler = Handler::batch_ack_after_commit(100, async |mut tx: Transaction, batch: Vec<Message<Counted>>| {
        for message in &batch {
            record(&mut tx, message).await?;
        }
        Ok(())
    });
    let _consumer = world.run(points().handler(handler).around(as_tenant));
    world.wait_for("dead 1, processed 60").await;
    world.assert_once_each_in_order(60).await;
    assert_eq!(
        world
            .db
            .rows("select bool_and(tenant is not distinct from (number / 10)::text), max(attempt) from effect")
            .await,
        "t|1"
    );
    assert_eq!(world.db.rows("select last_error from inbox.parked").await, "it has no tenant");
}

#[tokio::test]
async fn middleware_nests_in_the_order_given_within_a_span_that_names_the_message() {
    let (world, steps, logs) = (World::start().await, Log::new(), logs());
    world.enqueue(1..=1, "'in-a-span'").await;
    let around = |name: &'static str| {
        let steps = steps.clone();
        move |mut invocation: Invocation| {
            let steps = steps.clone();
            async move {
                steps.push(format!("{name} {} {}", invocation.messages().len(), invocation.transaction().is_some()));
                invocation.run().await.inspect(|()| steps.push(name.to_owned()))
            }
        }
    };
    let handler = Handler::ack_after_call(async |_: Message<Counted>| {
        tracing::warn!(target: "jetbox_consumer", "in the handler");
        Ok(())
    });
    let _consumer = world.run(points().around(around("outer")).handler(handler).around(around("inner")));
    world.wait_for("processed 1").await;
    assert_eq!(steps.all(), ["outer 1 false", "inner 1 false", "inner", "outer"]);
    let line = logs.all().into_iter().find(|line| line.contains("in the handler")).unwrap();
    let span = &serde_json::from_str::<serde_json::Value>(&line).unwrap()["span"];
    let fields = ["message_id", "event_type", "aggregate_type", "aggregate_id"].map(|field| span[field].as_str());
    assert_eq!(fields, ["m1", "Counted", "Order", "in-a-span"].map(Some));
}
