use std::time::{Duration, Instant};

use jetbox_consumer::{Consumer, Failure, Handler, Message, Order, Retry, Transaction};

use crate::world::{Counted, Log, Switch, World, apply, points, quick};

#[tokio::test]
async fn a_broken_dependency_slows_the_consumer_down_and_makes_no_dead_letters() {
    let world = World::start().await;
    world.enqueue(1..=240, "n % 12").await;
    world.wait_until_published().await;
    let mended = Switch::off();
    let dependency = mended.clone();
    let retry = Retry::attempts(2).backoff(Duration::from_secs(3), Duration::from_secs(3));
    let _consumer = world.run(points().retry(retry).on(move |tx: Transaction, message: Message<Counted>| {
        let is_up = dependency.is_on();
        async move { if is_up { apply(tx, message).await } else { Err(Failure::retry("connection refused")) } }
    }));
    // Every aggregate's head has used up what would have been its attempts.
    world
        .db
        .wait_for("select count(*) from inbox.message_status where status = 'retrying' and attempts >= 2", "12")
        .await;
    world.wait_for("held 228, retrying 12").await;

    let (calls, began) = (mended.visits(), Instant::now());
    world.enqueue(241..=1240, "n").await;
    world.wait_for("held 228, retrying 1012").await;
    world.db.wait_for("select count(*) from inbox.parked where attempts > 0", "1012").await;
    let probes = mended.visits() - calls - 1000;
    assert!(probes as u64 <= 10 + 2 * began.elapsed().as_secs(), "each is tried once, beside {probes} probes");
    assert_eq!(world.db.number("select sum(strikes) from inbox.parked").await, 9);

    mended.turn_on();
    world.wait_for("processed 1240").await;
    world.assert_once_each_in_order(1240).await;
}

#[tokio::test]
async fn a_long_run_of_bad_messages_is_probed_past_and_then_dies_as_usual() {
    let world = World::with_queue("'orders', partitions => 1").await;
    let _consumer = world.run(points().prefetch(20, 1 << 20).on(async |tx: Transaction, message: Message<Counted>| {
        if message.event.0 <= 100 { Err("bad".into()) } else { apply(tx, message).await }
    }));
    world.enqueue(1..=110, "n").await;
    world.db.wait_for("select count(*) from effect", "10").await;
    // Those that die close to the outage come back once, and only good messages in between let them die again.
    let mut last = 110;
    let dead_for_good = "select count(*) filter (where dead and awaited_since is null), count(*) from inbox.parked";
    jetbox_testkit::eventually("100|100", async || {
        world.enqueue(last + 1..=last + 20, "n").await;
        last += 20;
        world.db.rows(dead_for_good).await
    })
    .await;
    world.wait_for(&format!("dead 100, processed {}", last - 100)).await;
}

#[tokio::test]
async fn a_handler_that_fails_for_every_message_is_on_record_until_it_works_again() {
    let world = World::start().await;
    let mended = Switch::off();
    let dependency = mended.clone();
    let _consumer = world.run(points().on(move |tx: Transaction, message: Message<Counted>| {
        let is_up = dependency.is_on();
        async move { if is_up { apply(tx, message).await } else { Err(Failure::retry("connection refused")) } }
    }));
    world.enqueue(1..=30, "n").await;
    let on_record =
        "select t->>'cause', t->>'task', t->>'error' from inbox.trouble, json_array_elements(report->'troubles') t
                     where t->>'endedSecondsAgo' is null";
    world.db.wait_for(on_record, "handler-failing|Counted v1|connection refused").await;
    mended.turn_on();
    world.wait_for("processed 30").await;
    world.db.wait_for(on_record, "").await;
}

#[tokio::test]
async fn bad_messages_with_no_good_one_after_them_die_once_the_outage_limit_has_passed() {
    let world = World::start().await;
    let consumer = points().outage_limit(Duration::from_secs(2));
    let _consumer = world.run(consumer.on(async |_: Transaction, _: Message<Counted>| Err("bad".into())));
    world.enqueue(1..=50, "n").await;
    world.wait_for("dead 50").await;
    let spent = "select min(strikes), max(strikes), max(attempts) > 3 from inbox.parked";
    assert_eq!(world.db.rows(spent).await, "3|3|t", "the failures within the limit were not counted");
}

/// It rejects every message until the switch is on, and a negative number always. The number 1000 turns the switch on.
fn badly_deployed(mended: &Switch) -> Consumer {
    let mended = mended.clone();
    points().on(move |tx: Transaction, message: Message<Counted>| {
        if message.event.0 == 1000 {
            mended.turn_on();
        }
        let works = mended.is_on() && message.event.0 >= 0;
        async move { if works { apply(tx, message).await } else { Err(Failure::reject("missing field")) } }
    })
}

#[tokio::test]
async fn progress_a_run_of_rejections_gets_one_more_try_once_the_next_deploy_works() {
    let (world, mended) = (World::start().await, Switch::off());
    let bad = world.run(badly_deployed(&mended));
    world.enqueue(-3..=-1, "n").await;
    world.enqueue(1..=120, "n % 40").await;
    world.wait_for("dead 43, held 80").await;
    world.db.wait_for("select count(awaited_since) from inbox.parked", "43").await;
    bad.stop().await;

    mended.turn_on();
    let _good = world.run(badly_deployed(&mended));
    world
        .db
        .wait_for("select count(*), bool_and(dead and is_revived), count(failed_handler) from inbox.parked", "3|t|0")
        .await;
    world.assert_once_each_in_order(120).await;
}

#[tokio::test]
async fn order_a_dead_letter_that_a_later_message_has_gone_past_does_not_come_back_by_itself() {
    let (world, mended) = (World::start().await, Switch::off());
    let _consumer = world.run(badly_deployed(&mended).order(Order::PastDeadLetters));
    world.enqueue(1..=12, "n").await;
    world.db.wait_for("select count(awaited_since) from inbox.parked", "12").await;
    world.enqueue(1000..=1000, "1").await;
    world.db.wait_for("select message_id, dead, holds, failed_handler is null from inbox.parked", "m1|t|f|t").await;
    assert_eq!(world.db.rows("select count(*), max(number) from effect where number in (1, 1000)").await, "1|1000");
}

#[tokio::test]
async fn progress_an_outside_service_that_asks_for_a_rest_gets_it_and_no_attempt_is_spent() {
    let (world, calls) = (World::start().await, Log::new());
    let log = calls.clone();
    let call = Handler::ack_after_call(move |_: Message<Counted>| {
        log.push(Instant::now());
        std::future::ready(if log.all().len() % 4 == 0 {
            Err(Failure::retry_after(Duration::from_secs(1), "429"))
        } else {
            Ok(())
        })
    });
    world.enqueue(1..=10, "n").await;
    let _consumer = world.run(points().retry(quick(1)).concurrency(1).handler(call));
    world.wait_for("processed 10").await;
    let calls = calls.all();
    assert!([4, 8, 12].iter().all(|next| calls[*next] - calls[next - 1] >= Duration::from_secs(1)));
}

#[tokio::test]
async fn isolation_in_a_transaction_messages_wait_alone_and_a_run_of_them_spends_one_attempt() {
    let world = World::start().await;
    let _consumer = world.run(points().concurrency(1).on(async |tx: Transaction, message: Message<Counted>| {
        if message.event.0 <= 30 {
            Err(Failure::retry_after(Duration::from_secs(3600), "429"))
        } else {
            apply(tx, message).await
        }
    }));
    world.enqueue(1..=30, "n").await;
    world.db.wait_for("select count(last_error), sum(strikes) from inbox.parked", "30|1").await;
    world.enqueue(31..=31, "n").await;
    world.wait_for("processed 1, retrying 30").await;
}
