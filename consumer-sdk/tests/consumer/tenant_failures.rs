//! A tenant that is slow, throttled or failing holds back only itself.

use std::time::Duration;

use jetbox_consumer::{Failure, Handler, Message, Transaction, WithState};

use crate::tenants::{tenant_of, with_tenants};
use crate::world::{Counted, Log, Switch, World, apply, quick};

const HANDLER_FAILING: &str = "select count(*) from inbox.trouble, json_array_elements(report->'troubles') t
                               where t->>'cause' = 'handler-failing'";

#[tokio::test]
async fn isolation_a_receiver_that_hangs_and_one_that_is_down_hold_back_no_other() {
    let (world, mended) = (World::start().await, Switch::off());
    let call = WithState::new(mended.clone()).ack_after_call(async |mended: Switch, message: Message<Counted>| {
        match tenant_of(&message) {
            "slow" => mended.wait().await,
            "down" if !mended.is_on() => return Err(Failure::retry("connection refused")),
            _ => {}
        }
        Ok(())
    });
    let _consumer = world.run(with_tenants().timeout(Duration::from_secs(3600)).retry(quick(10)).handler(call));
    world.enqueue_for(1..=1, "n", "'well'").await;
    world.wait_for("processed 1").await;
    world.enqueue_for(2..=47, "n", "case when n <= 17 then 'slow' else 'down' end").await;
    world.db.wait_for("select count(*) from inbox.parked where attempts > 0", "30").await;
    world.enqueue_for(48..=345, "n", "n").await;
    world.db.wait_for("select count(*) from inbox.processed_message", "299").await;

    let attempts = world.db.number("select sum(attempts) from inbox.parked").await;
    world.db.wait_for(&format!("select sum(attempts) > {attempts} + 1 from inbox.parked"), "t").await;
    let spent = "select count(*) filter (where dead), count(*) filter (where strikes > 0) < 10 from inbox.parked";
    assert_eq!(world.db.rows(spent).await, "0|t", "the others' successes have not ended the tenant's outage");
    world.db.wait_for("select count(*) > 0 from inbox.parked where tenant = 'slow'", "t").await;
    assert_eq!(world.db.rows(HANDLER_FAILING).await, "0");
    mended.turn_on();
    world.wait_for("processed 345").await;
}

#[tokio::test]
async fn isolation_a_lone_tenant_gets_all_workers_but_one_which_serves_a_tenant_that_comes_later() {
    let (world, open) = (World::start().await, Switch::off());
    let call = WithState::new(open.clone()).ack_after_call(async |open: Switch, message: Message<Counted>| {
        if (2..=50).contains(&message.event.0) {
            open.wait().await;
        }
        Ok(())
    });
    let _consumer = world.run(with_tenants().timeout(Duration::from_secs(3600)).handler(call));
    world.enqueue_for(1..=1, "n", "'lone'").await;
    world.wait_for("processed 1").await;
    world.enqueue_for(2..=50, "n", "'lone'").await;
    open.wait_for_visits(7).await;
    world.enqueue_for(51..=60, "n", "'later'").await;
    world.db.wait_for("select count(*) from inbox.processed_message", "11").await;
    assert_eq!(open.visits(), 7);
}

#[tokio::test]
async fn isolation_throttled_tenants_get_their_rest_and_leave_the_memory_to_the_others() {
    let (world, calls) = (World::with_queue("'orders', partitions => 1").await, Log::new());
    let call =
        WithState::new(calls.clone()).ack_after_call(async |calls: Log<i32>, message: Message<Counted>| {
            match (tenant_of(&message), message.attempt) {
                ("well", 1) if message.event.0 > 1000 => Err(Failure::retry("once")),
                ("well", _) => Ok(()),
                _ => {
                    calls.push(message.event.0);
                    Err(Failure::retry_after(Duration::from_secs(3600), "429"))
                }
            }
        });
    let _consumer = world.run(with_tenants().concurrency(1).prefetch(16, 1 << 20).handler(call));
    world.enqueue_for(1..=400, "n", "case when n % 2 = 0 then 'well' else (n % 80)::text end").await;
    world.db.wait_for("select count(*) from inbox.processed_message", "200").await;
    // These are retried from the database, where 40 tenants that may not run have messages due, and 8 fit into memory.
    world.enqueue_for(1001..=1005, "n", "'well'").await;
    world.db.wait_for("select count(*) from inbox.processed_message", "205").await;
    world.db.wait_for("select count(last_error), sum(strikes) from inbox.parked", "40|0").await;
    assert_eq!(calls.all().len(), 40, "one call for each tenant");
}

#[tokio::test]
async fn progress_a_handler_that_is_down_for_every_tenant_has_an_outage_that_costs_no_attempts() {
    let (world, mended) = (World::start().await, Switch::off());
    world.enqueue_for(1..=200, "n", "n").await;
    world.wait_until_published().await;
    let handler = async |mended: Switch, tx: Transaction, message: Message<Counted>| {
        if mended.is_on() { apply(tx, message).await } else { Err(Failure::retry("connection refused")) }
    };
    let _consumer =
        world.run(with_tenants().retry(quick(10)).handler(WithState::new(mended.clone()).ack_after_commit(handler)));
    world.db.wait_for("select count(last_error), count(*) filter (where strikes > 0) from inbox.parked", "200|9").await;
    world.db.wait_for(HANDLER_FAILING, "1").await;
    mended.turn_on();
    world.wait_for("processed 200").await;
}

/// Rejects the messages 1 to 30 until they are mended, which the message 1000 does.
async fn badly_deployed(mended: Switch, tx: Transaction, message: Message<Counted>) -> Result<(), Failure> {
    if message.event.0 == 1000 {
        mended.turn_on();
    }
    if message.event.0 > 30 || mended.is_on() {
        apply(tx, message).await
    } else {
        Err(Failure::reject("missing field"))
    }
}

fn deployed() -> Handler {
    WithState::new(Switch::off()).ack_after_commit(badly_deployed)
}

#[tokio::test]
async fn progress_a_tenants_run_of_rejections_gets_its_further_try_only_once_that_tenant_works() {
    let world = World::start().await;
    let _consumer = world.run(with_tenants().handler(deployed()));
    world.enqueue_for(1..=30, "n", "'bad'").await;
    world.db.wait_for("select count(awaited_since) from inbox.parked", "30").await;
    world.enqueue_for(31..=40, "n", "n").await;
    world.wait_for("dead 30, processed 10").await;
    // A probe shows that the letters have been looked at since those successes.
    let probed = "select max(updated_at) > (select max(resolved_at) from inbox.outcome) from inbox.parked";
    world.db.wait_for(probed, "t").await;
    assert_eq!(world.db.rows("select count(awaited_since), bool_or(is_revived) from inbox.parked").await, "30|f");
    world.enqueue_for(1000..=1000, "n", "'bad'").await;
    world.wait_for("processed 41").await;
}

#[tokio::test]
async fn progress_rejections_for_every_tenant_get_their_further_try_once_any_tenant_works() {
    let world = World::start().await;
    let _consumer = world.run(with_tenants().handler(deployed()));
    world.enqueue_for(1..=30, "n", "n").await;
    world.db.wait_for("select count(awaited_since), count(distinct failed_handler) from inbox.parked", "30|1").await;
    world.enqueue_for(1000..=1000, "n", "n").await;
    world.wait_for("processed 31").await;
}
