use std::sync::atomic::Ordering;

use jetbox_testkit::{Process, Sandbox, eventually};

use crate::jobs::{Flow, holding, kill_at};
use crate::world::World;

const SECRET: &str = "Marta Kowalska";
const ERASE: &str = "erase --aggregate Order:ord-c --reason request --yes";

async fn stream_has_secret(world: &World) -> bool {
    let (stream, mut sequence) = (world.stream().await, 1);
    // Traffic may come faster than this reads.
    let last = stream.info().await.unwrap().unwrap().state.last_seq;
    while let Some(message) = stream.next_message(sequence, ">").await.unwrap().filter(|one| one.sequence <= last) {
        if format!("{:?}{:?}", message.payload, message.headers).contains(SECRET) {
            return true;
        }
        sequence = message.sequence + 1;
    }
    false
}

/// Searches the outbox, the inbox, the stream, and the broker's files.
async fn where_it_is(world: &World) -> [bool; 4] {
    let in_hex: String = SECRET.bytes().map(|byte| format!("{byte:02x}")).collect();
    let [shop, points] = ["shop", "points"]
        .map(|name| world.postgres.dump(name))
        .map(|dump| dump.contains(SECRET) || dump.contains(&in_hex));
    [shop, points, stream_has_secret(world).await, world.nats.has_in_files(SECRET)]
}

fn secret(field: &str) -> String {
    format!(r#"{{"{field}": "{SECRET}"}}"#)
}

#[tokio::test]
async fn content_leaves_every_place_and_nothing_brings_it_back_though_the_command_is_killed() {
    let mut world = World::start().await;
    let (flow, _running) = (Flow::start(&world).await, (world.relay(), world.consumer()));
    let enqueue = format!("select outbox.enqueue('orders', 'OrderPaid', 'Order', 'ord-c', '{}',", secret("name"));
    world.shop.run(&format!("{enqueue} message_id => 'c.done', headers => '{}')", secret("who"))).await;
    world.shop.run(&format!("{enqueue} message_id => 'c.later', deliver_at => '2999-01-01')")).await;
    world.enqueue("c.corrected", &secret("reject")).await;
    world.points.wait_for("select count(*) from inbox.parked where dead", "1").await;
    world.jetbox(&format!("dlq retry c.corrected --payload '{}' --reason typo", secret("name"))).await.says(0, &[]);
    world.enqueue("c.dead", &secret("reject")).await;
    world.enqueue("c.held", &secret("name")).await;
    world.enqueue("c.failed", &format!(r#"{{"pad": "{}"}}"#, SECRET.repeat(700))).await;
    world.enqueue("c.behind", &secret("name")).await;
    let statuses =
        "select string_agg(status, ' ' order by message_id) from inbox.message_status where aggregate_id = 'ord-c'";
    world.points.wait_for(statuses, "processed dead processed held").await;
    world.shop.wait_for("select count(*) from outbox.failure", "1").await;
    world.jetbox("replay c.done --reason again").await.says(0, &[]);
    world.shop.wait_for("select count(*) from outbox.replay", "0").await;
    eventually([true; 4], async || where_it_is(&world).await).await;

    let plan = ["outbox", "7 messages", "stream", "5 messages", "inbox of points", "Dry run"];
    world.read("erase --aggregate Order:ord-c --dry-run").await.says(0, &plan);
    world.jetbox("erase --aggregate Order:ord-c --reason request").await.says(2, &["7 messages", "add --yes"]);
    kill_at(&world, ERASE, (&world.points, "select from inbox.partition for no key update"), "erase_messages").await;
    kill_at(&world, ERASE, (&world.points, "select from inbox.attempt for update"), "erase_texts").await;
    world.jetbox(ERASE).await.says(0, &["outbox", "stream", "inbox of points", "Erased 1 aggregate"]);
    eventually([false; 4], async || where_it_is(&world).await).await;
    world.points.wait_for(statuses, "erased processed erased processed erased erased erased").await;
    assert_eq!(world.points.number("select count(*) from inbox.outcome where fingerprint is null").await, 0);
    world.read("trace c.held").await.says(0, &["was erased before it was processed by points", "its content is gone"]);
    world.read("trace c.behind").await.says(0, &["was erased before it was published"]);
    world.read("history").await.says(0, &["sam: erase", "why: request", "Order:ord-c"]);

    // A repeat is absorbed, and what the aggregate has next is not held up.
    world.enqueue("c.behind", &secret("name")).await;
    world.enqueue("c.later", &secret("name")).await;
    world.enqueue("c.next", "{}").await;
    world.points.wait_for("select count(*) from effect where message_id = 'c.next'", "1").await;
    world.jetbox("replay c.done --reason again").await.says(2, &["no published message"]);
    assert_eq!(world.shop.rows("select repairs, lost from outbox.relay_state").await, "0|0");
    flow.finish(&world).await;
    world.wait_for_causes("").await;

    world.nats.replace_store(None);
    world.nats.restart().await;
    world.shop.wait_for("select repairs from outbox.relay_state", "1").await;
    world.wait_until_published().await;
    assert_eq!(where_it_is(&world).await, [false; 4]);
    world.read("audit").await.says(0, &["Nothing is lost", "6 erased", "4 erased"]);
}

#[tokio::test]
async fn copies_that_the_outbox_has_pruned_go_too_and_the_relay_sees_no_loss() {
    let world = World::start().await;
    let _relay = world.relay();
    world.consumer().stop().await;
    let consumer = world.consumer();
    world.points.wait_for("select count(sequence) from inbox.place", "16").await;
    consumer.stop().await;
    // The first, one in the middle, and the last, which is the relay's anchor.
    for id in ["c.1", "a", "c.2", "b", "c.3"] {
        world.enqueue(id, &if id.len() > 1 { secret("name") } else { "{}".into() }).await;
        world.wait_until_published().await;
    }
    world.shop.run("select outbox.create_queue('orders', outbox_retention => '1s', max_retention => '1s')").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;

    world.jetbox(ERASE).await.says(0, &["0 messages", "stream", "3 messages", "3 unprocessed messages"]);
    // An id that the outbox has pruned is free for another event.
    let _consumer = world.consumer();
    world.shop.run("select outbox.enqueue('orders', 'OrderPaid', 'Order', 'other', '{}', 1, 'c.2')").await;
    world.points.wait_for("select string_agg(message_id, ' ' order by message_id) from effect", "a b c.2").await;
    world.shop.wait_for("select accounted_through, holes from outbox.relay_state", "1|2").await;
    assert_eq!(world.shop.rows("select repairs, lost from outbox.relay_state").await, "0|0");
    assert_eq!(where_it_is(&world).await, [false; 4]);
}

#[tokio::test]
async fn a_body_that_a_consumer_has_fetched_is_neither_run_nor_parked() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer_with(|consumer| consumer.concurrency(1)));
    let busy = holding(&world.points, "lock effect").await;
    world.enqueue("first", "{}").await;
    world.points.wait_for("select count(*) from pg_locks where not granted", "1").await;
    world.enqueue("c.fetched", &secret("reject")).await;
    let stream = world.stream().await;
    eventually(2, async || stream.durables().await.unwrap().iter().map(|one| one.num_ack_pending).sum::<u64>()).await;

    world.jetbox(ERASE).await.says(0, &["1 unprocessed message"]);
    busy.rollback().await.unwrap();
    world.fixed.store(true, Ordering::SeqCst);
    world.enqueue("c.next", "{}").await;
    world.points.wait_for("select string_agg(message_id, ' ' order by message_id) from effect", "c.next first").await;
    assert_eq!(where_it_is(&world).await, [false; 4]);
}

#[tokio::test]
async fn a_relay_that_was_frozen_with_the_message_in_its_memory_does_not_publish_it() {
    let mut world = World::start().await;
    let mut relay = Process::start(world.relay_command().await);
    world.enqueue("first", "{}").await;
    world.wait_until_published().await;
    // The messages of one aggregate go one at a time, so all but the first wait in the relay.
    world.nats.process().freeze();
    let enqueue = format!("outbox.enqueue('orders', 'OrderPaid', 'Order', 'ord-c', '{}')", secret("name"));
    world.shop.run(&format!("select {enqueue} from generate_series(1, 20)")).await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    relay.freeze();
    world.nats.process().thaw();

    world.jetbox(ERASE).await.says(0, &["20 messages"]);
    relay.thaw();
    world.enqueue("last", "{}").await;
    world.wait_until_published().await;
    assert!(!stream_has_secret(&world).await);
}

#[tokio::test]
async fn it_fails_for_a_place_that_it_cannot_reach_and_tells_of_a_name_that_finds_nothing() {
    let (world, relay, consumer) = World::with_every_state().await;
    let erase = "erase --aggregate Order:ord-dead --reason request --yes";
    world.without("JETBOX_INBOX_URL", erase).await.says(2, &["not reached: consumer points", "Not finished"]);
    world.without("NATS_URL", erase).await.says(2, &["2 unprocessed", "not reached: the stream", "Not finished"]);
    world.jetbox(&erase.replace("Order:ord-dead", "order:ORD-also")).await.says(1, &[r#"There is "Order:ord-also""#]);
    world.jetbox(&erase.replace("ord-dead", "nobody")).await.says(0, &["Nothing was found of Order:nobody"]);
    world.jetbox(&erase.replace("Order:", "")).await.says(2, &["like Order:ord-1001"]);

    // With no relay, an erasure must not hide the backlog before it.
    relay.stop().await;
    world.enqueue_many("m", 5, "n").await;
    let folder = Sandbox::new("ids");
    let file = folder.write("ids.csv", "\u{feff}sep=,\r\nAggregate\r\n\"Order:5\"\r\n\r\n Order:ord-also ,\r\n");
    world
        .jetbox(&format!("erase --aggregate @{} --reason request --yes", file.display()))
        .await
        .says(0, &["Erased 2 aggregates"]);
    assert!(world.shop.number("select backlog from outbox.unsent(1)").await >= 4);
    let file = folder.write("two.csv", "Order:1\nOrder:2,Kim\n");
    world
        .jetbox(&format!("erase --aggregate @{} --yes", file.display()))
        .await
        .says(2, &["row 2", "more than one column"]);
    assert_eq!(world.shop.number("select count(erased_at) from outbox.message").await, 4);

    consumer.stop().await;
    world.jetbox("queue forget orders points").await.says(0, &[]);
    world.without("JETBOX_INBOX_URL", erase).await.says(2, &["the inbox of consumer points, which was forgotten"]);
    world.jetbox("queue forget orders points --inbox-is-gone").await.says(0, &[]);
    world.without("JETBOX_INBOX_URL", erase).await.says(0, &[]);
}
