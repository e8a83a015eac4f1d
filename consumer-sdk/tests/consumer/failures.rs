use std::time::Duration;

use jetbox_consumer::{DeadLetterFilter, Failure, Handler, Message, Retry, Transaction};
use jetbox_testkit::Database;
use sqlx::Executor;

use crate::world::{Counted, Running, Switch, World, apply, points, quick, record};

const ERRORS: &str =
    "select message_id, attempts, last_error from inbox.message_status where last_error is not null order by 1";

#[tokio::test]
async fn a_failure_is_rolled_back_and_retried_and_every_attempt_is_kept() {
    let world = World::start().await;
    let _consumer = world.run(points().on(async |mut tx: Transaction, message: Message<Counted>| {
        record(&mut tx, &message).await?;
        if message.attempt < 3 {
            format!("try {}", message.attempt).parse::<i32>()?;
        }
        Ok(())
    }));
    world.enqueue(1..=1, "1").await;
    world.wait_for("processed 1").await;
    assert_eq!(world.db.rows("select number, attempt from effect").await, "1|3");
    let attempts = world.inbox().attempts("points", "orders", "m1").await.unwrap();
    let errors: Vec<_> = attempts.iter().map(|attempt| (attempt.number, attempt.error.as_deref())).collect();
    let error = Some("invalid digit found in string");
    assert_eq!(errors, [(1, error), (2, error), (3, None)]);
    assert!(attempts.windows(2).all(|pair| pair[0].finished_at < pair[1].started_at));
    assert_eq!(world.db.rows(ERRORS).await, "m1|3|invalid digit found in string");
}

#[tokio::test]
async fn a_handler_can_reject_or_name_the_delay_and_can_have_its_own_policy() {
    let world = World::start().await;
    let handler = Handler::ack_after_commit(async |_: Transaction, message: Message<Counted>| match message.event.0 {
        1 => Err(Failure::reject("never")),
        2 => Err(Failure::retry_after(Duration::from_secs(3600), "in an hour")),
        3 => Err(Failure::retry_after(Duration::MAX, "some day")),
        _ => Err(Failure::retry("again")),
    });
    let _consumer = world.run(points().handler(handler.retry(quick(5))));
    world.enqueue(1..=4, "n").await;
    world.wait_for_each("m1 dead, m2 retrying, m3 retrying, m4 dead").await;
    assert_eq!(world.db.rows(ERRORS).await, "m1|1|never\nm2|1|in an hour\nm3|1|some day\nm4|5|again");
    let delay =
        "select date_trunc('second', due_at - updated_at + '0.5s') from inbox.message_status where message_id = 'm2'";
    assert_eq!(world.db.rows(delay).await, "01:00:00");
}

#[tokio::test]
async fn a_panic_a_hang_and_a_stuck_statement_each_count_as_an_attempt() {
    let world = World::start().await;
    let handler = Handler::ack_after_commit(async |mut tx: Transaction, message: Message<Counted>| {
        record(&mut tx, &message).await?;
        match (message.event.0, message.attempt) {
            (1, 1) => panic!("boom {}", message.event.0),
            (2, 1) => std::future::pending().await,
            (3, 1) => drop(tx.execute("select pg_sleep(3600)").await),
            _ => {}
        }
        Ok(())
    });
    let _consumer = world.run(points().concurrency(1).handler(handler.timeout(Duration::from_secs(2))));
    world.enqueue(1..=3, "n").await;
    world.wait_for("processed 3").await;
    world.assert_once_each_in_order(3).await;
    let timed_out = "2|the handler timed out after 2s";
    assert_eq!(
        world.db.rows(ERRORS).await,
        format!("m1|2|the handler panicked: boom 1\nm2|{timed_out}\nm3|{timed_out}")
    );
}

#[tokio::test]
async fn a_handler_that_keeps_killing_its_connection_ends_as_a_dead_letter() {
    let world = World::start().await;
    let _consumer = world.run(points().retry(quick(1)).on(async |mut tx: Transaction, _: Message<Counted>| {
        tx.execute("select pg_terminate_backend(pg_backend_pid())").await?;
        Ok(())
    }));
    world.enqueue(1..=1, "1").await;
    world.wait_for("dead 1").await;
    assert!(world.db.rows(ERRORS).await.starts_with("m1|1|the handler keeps losing its connection"));
}

#[tokio::test]
async fn a_2_mb_error_with_a_nul_is_cleaned_and_cut_and_the_body_stays_whole() {
    let world = World::start().await;
    let _consumer =
        world.run(points().on(async |_: Transaction, _: Message<Counted>| {
            Err(Failure::reject(format!("a\0b{}", "주".repeat(700_000))))
        }));
    world
        .shop
        .run("select outbox.enqueue('orders', 'Counted', 'Order', '1', repeat(' ', 400000) || '1', 1, 'm1')")
        .await;
    world.wait_for("dead 1").await;
    let dead = world.inbox().dead_letters(&DeadLetterFilter::default(), 0, 10).await.unwrap().remove(0);
    assert!(
        dead.error.starts_with("a\u{fffd}b주")
            && dead.error.ends_with("(cut from 2100003 bytes)")
            && dead.error.len() < 5000
    );
    let original = world.stream().await.message(1).await.unwrap().unwrap().payload;
    assert_eq!(world.inbox().body("points", "orders", "m1").await.unwrap().unwrap(), original);
}

#[tokio::test]
async fn failures_are_recorded_when_concurrency_equals_the_pool_size_and_every_handler_fails() {
    let world = World::start().await;
    let all_running = Switch::off();
    let gate = all_running.clone();
    let consumer = points().concurrency(4).retry(quick(1)).on(move |_: Transaction, _: Message<Counted>| {
        let gate = gate.clone();
        async move {
            gate.wait().await;
            Err("down".into())
        }
    });
    let small = sqlx::postgres::PgPoolOptions::new().max_connections(4).connect_lazy(world.db.url()).unwrap();
    let _consumer = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(consumer.run(
        small,
        world.broker(),
        std::future::pending(),
    )));
    world.enqueue(1..=8, "n").await;
    all_running.wait_for_visits(4).await;
    all_running.turn_on();
    world.wait_for("dead 8").await;
}

#[tokio::test]
async fn attempt_numbers_in_the_thousands_give_a_positive_capped_delay() {
    let world = World::start().await;
    let retry = Retry::attempts(u32::MAX).backoff(Duration::from_secs(100), Duration::from_secs(400));
    let _consumer = world.run(points().retry(retry).on(async |_: Transaction, _: Message<Counted>| Err("down".into())));
    world.enqueue(1..=1, "1").await;
    world.wait_for("retrying 1").await;
    world.db.run("update inbox.parked set attempts = 5000, strikes = 5000, due_at = now()").await;
    world
        .db
        .wait_for("select attempts, due_at - updated_at between '299s' and '401s' from inbox.message_status", "5001|t")
        .await;
}

#[tokio::test]
async fn more_messages_backing_off_than_the_brokers_pending_limit_leave_healthy_ones_flowing() {
    let world = World::start().await;
    let hour = Duration::from_secs(3600);
    let _consumer = world.run(points().retry(Retry::default().backoff(hour, hour)).on(
        async |tx: Transaction, message: Message<Counted>| {
            if message.event.0 % 3 == 0 { apply(tx, message).await } else { Err("not now".into()) }
        },
    ));
    // The broker's default limit is 1,000.
    world.enqueue(1..=1800, "n").await;
    world.wait_for("processed 600, retrying 1200").await;
    jetbox_testkit::eventually(0, async || world.unacked().await).await;
}

#[tokio::test]
async fn dead_letters_can_be_listed_by_filter_a_page_at_a_time() {
    let world = World::start().await;
    let _consumer = world.run(points().concurrency(1).on(async |_: Transaction, message: Message<Counted>| {
        Err(Failure::reject(if message.event.0 % 2 == 0 { "Even 100%" } else { "odd" }))
    }));
    world.enqueue(1..=7, "least(n, 5)").await;
    world.wait_for("dead 5, held 2").await;
    let list = async |change: fn(&mut DeadLetterFilter)| {
        let (mut filter, mut found, mut after) = (DeadLetterFilter::default(), Vec::new(), 0);
        change(&mut filter);
        loop {
            let page = world.inbox().dead_letters(&filter, after, 2).await.unwrap();
            let Some(last) = page.last() else { break };
            after = last.cursor;
            found.extend(page.iter().map(|dead| format!("{}+{}", dead.message_id, dead.held)));
        }
        found.sort();
        found.join(" ")
    };
    assert_eq!(list(|_| {}).await, "m1+0 m2+0 m3+0 m4+0 m5+2");
    assert_eq!(list(|filter| filter.error_contains = Some("even 100%".into())).await, "m2+0 m4+0");
    assert_eq!(list(|filter| filter.ids = vec!["m1".into(), "5".into()]).await, "m1+0 m5+2");
    assert_eq!(list(|filter| filter.consumer = Some("other".into())).await, "");
    assert_eq!(list(|filter| filter.since = Some(chrono::Utc::now())).await, "");
    let unknown = world.inbox().retry("pionts", "orders", "m1", "sam", "typo").await.unwrap_err();
    assert_eq!(unknown.to_string(), r#"this database has no consumer "pionts" of queue "orders""#);
}

#[tokio::test]
async fn wrong_settings_and_a_missing_schema_are_refused_at_the_start() {
    let world = World::start().await;
    let named = |name: &str| jetbox_consumer::Consumer::new(name, "orders", jetbox_consumer::Start::Now);
    for (consumer, expected) in [
        (named("Points").on(apply), "a consumer's name must be 1 to 64 of a-z 0-9 _ -, but is \"Points\""),
        (points(), "at least one handler"),
        (points().on(apply).on(apply), "Counted v1 has two handlers"),
        (points().on(apply).concurrency(0), "concurrency must be"),
        (points().on(apply).retry(Retry::attempts(0)), "1 attempt or more"),
        (points().on(apply).rate_limit_per_instance(5, Duration::from_secs(1)), "is for outside calls"),
    ] {
        let error = world.run(consumer).error().await;
        assert!(error.contains(expected), "{error}");
    }
    let no_inbox = Database::at(world.shop.url());
    let error = Running::consumer(points().on(apply), &no_inbox, world.broker()).error().await;
    assert!(error.contains("run `jetbox migrate --inbox`"), "{error}");
}
