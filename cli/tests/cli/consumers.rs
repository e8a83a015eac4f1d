//! The jobs on a whole consumer, and the corrected payload.

use jetbox_consumer::{Consumer, Handler, Message, Start};
use jetbox_testkit::{Process, Sandbox};

use crate::jobs::{Flow, holding, kill_at};
use crate::world::{OrderPaid, World};

const EFFECTS: &str = "select count(*) from effect";
const OWNED: &str = "select count(owner) from inbox.partition";

#[tokio::test]
async fn a_pause_waits_for_the_running_handlers_shows_as_such_and_warns_before_messages_expire() {
    let world = World::start().await;
    let (flow, _running) = (Flow::start(&world).await, (world.relay(), world.consumer()));
    world.points.wait_for("select count(*) > 0 from effect", "t").await;
    world
        .read("consumer pause POINTS --dry-run")
        .await
        .says(0, &["Dry run: would pause consumer points of queue orders"]);
    world.jetbox("consumer pause pionts --reason x").await.says(2, &["there are: consumer points"]);

    let (busy, pause) =
        (holding(&world.points, "lock effect").await, "consumer pause points --queue orders --reason migration");
    world.points.wait_for("select count(*) > 0 from pg_locks where not granted", "t").await;
    let mut pausing = Process::start(world.command(pause));
    pausing.wait_for_log("still working").await;
    pausing.kill();
    busy.rollback().await.unwrap();
    world.jetbox(pause).await.says(0, &["Paused already"]);
    let (before, _late_comer) = (world.points.number(EFFECTS).await, world.consumer());
    world.enqueue("waiting", "{}").await;
    world
        .wait_for_causes("consumer consumer-paused")
        .await
        .says(1, &["(paused)", "is paused", "consumer resume points"]);
    world.points.wait_for("select count(*) from inbox.instance where beat > 2", "2").await;
    world.read("trace waiting").await.says(1, &["not been delivered yet to points: consumer points is paused"]);
    assert_eq!((world.points.number(EFFECTS).await, world.points.number(OWNED).await), (before, 0));

    let limit =
        |time| format!("select outbox.create_queue('orders', outbox_retention => '1h', max_retention => '{time}')");
    world
        .shop
        .run(&format!("{}; update outbox.log set recorded_at = recorded_at - interval '40 min'", limit("1h")))
        .await;
    world.wait_for_causes("consumer expires-soon, consumer consumer-paused").await;
    world.shop.run(&limit("0")).await;
    world.jetbox("consumer resume points --reason done").await.says(0, &["Resumed"]);
    flow.finish(&world).await;
    let history = ["resume", "why: done", "pause", "why: migration", r#"was: {"paused" : false}"#];
    world.read("history --consumer points").await.says(0, &history);
}

#[tokio::test]
async fn a_reset_says_how_far_back_the_history_reaches_and_runs_each_message_once_more() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.enqueue("discarded", r#"{"reject": 5}"#).await;
    world.points.wait_for("select count(*) from inbox.parked where dead", "1").await;
    world.jetbox("dlq discard discarded --reason bad").await.says(0, &[]);
    let flow = Flow::start(&world).await;
    world.points.wait_for("select count(*) > 80 from effect", "t").await;
    let plan = world.read("consumer reset points --dry-run").await;
    plan.says(0, &["The history reaches back to", "empty its tables first", "processed", "Dry run"]);
    assert!(plan.text.starts_with("The history") && !plan.text.contains("Older messages"));

    let reset = "consumer reset points --queue orders --reason rebuild --yes";
    world.jetbox("consumer pause points --reason rebuild").await.says(0, &[]);
    kill_at(&world, reset, (&world.points, "lock inbox.delivery in share mode"), "continue_reset").await;
    world.wait_for_causes("consumer unfinished").await.says(1, &["jetbox consumer reset points --queue orders"]);
    world.points.run("truncate effect").await;
    world.jetbox(reset).await.says(0, &["Reset. It is still paused"]);
    world.jetbox("consumer resume points --reason rebuild").await.says(0, &[]);
    flow.finish(&world).await;
    assert_eq!(
        world.points.rows("select status from inbox.message_status where message_id = 'discarded'").await,
        "discarded"
    );
    assert_eq!(world.points.number("select count(*) from inbox.action where action = 'reset'").await, 1);

    world.stream().await.delete_message(1, true).await.unwrap();
    assert!(!world.read("consumer reset points --dry-run").await.text.contains("Older messages"));
    world.shop.run("update outbox.log set recorded_at = now() - interval '4 days'").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    world.purge_stream("").await;
    world.read("consumer reset points --dry-run").await.says(0, &["Older messages have expired"]);
}

#[tokio::test]
async fn a_stopped_consumer_is_deleted_whole_beside_one_that_runs_and_its_history_stays() {
    let world = World::start().await;
    let (flow, _running) = (Flow::start(&world).await, (world.relay(), world.consumer()));
    let send = Handler::ack_after_call(async |_: Message<OrderPaid>| Ok(()));
    let mail = world.run(Consumer::new("mail", "orders", Start::Beginning).handler(send));
    world.enqueue("bad", r#"{"reject": 5}"#).await;
    world.points.wait_for("select count(*) from inbox.parked where dead", "2").await;
    world.shop.wait_for("select count(*) from outbox.consumer", "2").await;
    world.jetbox("dlq discard bad --consumer points --reason bad").await.says(0, &[]);
    let delete = "consumer delete mail --queue orders --reason retired --yes";
    world.jetbox(delete).await.says(2, &["still running"]);
    world.jetbox("consumer pause mail --reason first").await.says(0, &[]);
    mail.stop().await;
    world.read("consumer delete mail --dry-run").await.says(0, &["1 dead", "Dry run"]);

    kill_at(&world, delete, (&world.points, "lock inbox.attempt in share mode"), "sweep_consumers").await;
    world.jetbox(delete).await.says(0, &["Nothing is left of it"]);
    let left = "select string_agg(name, ''), (select count(distinct consumer_id) from inbox.outcome),
        (select count(*) from inbox.attempt where consumer_id <> min(c.id)) from inbox.consumer c";
    assert_eq!(world.points.rows(left).await, "points|1|0");
    assert!(world.stream().await.durable_names().await.unwrap().iter().all(|name| !name.contains("mail")));
    flow.finish(&world).await;
    world.wait_for_causes("").await;
    world.read("history --consumer mail").await.says(0, &["delete", "why: retired", "pause", "why: first"]);
}

/// The SQL blocks of the manual's recipe.
fn recipe() -> Vec<String> {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/command-line.md")).unwrap();
    let section = manual.split("## Move from a hand-written outbox").nth(1).unwrap().split("\n## ").next().unwrap();
    section.split("```sql\n").skip(1).map(|block| block.split("```").next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn the_recipe_moves_from_a_hand_written_outbox_with_no_gap_and_no_double() {
    let world = World::start().await;
    let table = "create table old_outbox (id bigserial primary key, type text, aggregate_type text, aggregate_id text,
        payload jsonb, created_at timestamptz default now())";
    world.shop.run(table).await;
    world.points.run("create table old_processed (event_id bigint); alter table effect add column id bigserial").await;
    let write = "insert into old_outbox (type, aggregate_type, aggregate_id, payload)
        select 'OrderPaid', 'Order', n, '{}' from generate_series(1, 10) n";
    for _ in 0..10 {
        world.shop.run(write).await;
    }
    world
        .points
        .run("insert into old_processed select generate_series(1, 55); insert into effect table old_processed")
        .await;

    // A producer's transaction is open when the switch begins, and others follow it.
    let (open, _relay, steps) = (holding(&world.shop, write).await, world.relay(), recipe());
    let produce = async {
        world.shop.wait_for("select count(*) from pg_locks where not granted", "1").await;
        open.commit().await.unwrap();
        for _ in 0..10 {
            world.shop.run(write).await;
        }
    };
    tokio::join!(world.shop.run(&steps[0]), produce);

    let folder = Sandbox::new("ids");
    let file = folder.write("ids.csv", format!("event_id\n{}\n", world.points.rows(&steps[1]).await));
    let import = format!("consumer import points --queue orders --ids @{} --reason moved --yes", file.display());
    let bad = import.replace("ids.csv", &folder.write("bad.csv", "1\n2 3\n").file_name().unwrap().to_string_lossy());
    world.jetbox(&bad).await.says(2, &["row 2 of", "is no message id"]);
    world.jetbox(&import.replace("orders", "oders")).await.says(2, &["there is no queue"]);
    world.jetbox(&format!("{import} --dry-run")).await.says(0, &["55 ids", "1 to 55", "Dry run"]);
    assert_eq!(world.points.number("select count(*) from inbox.consumer").await, 0);

    kill_at(&world, &import, (&world.points, "lock inbox.outcome in share mode"), "continue_import").await;
    let _consumer = world.consumer();
    world.wait_for_causes("consumer unfinished").await;
    world.points.wait_for("select count(*) from inbox.instance where beat > 2", "1").await;
    assert_eq!(world.points.number(OWNED).await, 0);
    world.jetbox(&import).await.says(0, &["Imported 55 ids"]);
    let effects = "select count(*), count(distinct message_id), count(*) filter (where earlier > message_id::bigint) from (
        select *, lag(message_id::bigint) over (partition by message_id::bigint % 10 order by id) as earlier from effect) e";
    world.points.wait_for(effects, "210|210|0").await;
    world.read("trace 55").await.says(0, &["Done", "its id was imported"]);
    world.read("audit").await.says(0, &["210 messages"]);
    world.jetbox(&format!("{import} --dry-run")).await.says(2, &["has already read queue orders"]);
}

#[tokio::test]
async fn a_corrected_payload_runs_in_its_place_for_one_consumer_and_both_versions_stay() {
    let world = World::start().await;
    let (flow, _running) = (Flow::start(&world).await, (world.relay(), world.consumer()));
    let send = Handler::ack_after_call(async |_: Message<OrderPaid>| Ok(()));
    let _mail = world.run(Consumer::new("mail", "orders", Start::Beginning).handler(send));
    world.enqueue("bad", r#"{"reject": 5}"#).await;
    world.enqueue("bad.next", "{}").await;
    let statuses = "select string_agg(status, ' ' order by consumer, message_id) from inbox.message_status where message_id like 'bad%'";
    world.points.wait_for(statuses, "dead held dead held").await;

    let folder = Sandbox::new("payloads");
    let retry = |name: &str, payload: &str| {
        format!("dlq retry bad --consumer points --reason typo --payload @{}", folder.write(name, payload).display())
    };
    let good = retry("good.json", "\u{feff}{\r\n  \"amount\": 12345678901234567890123\r\n}\r\n");
    world.jetbox(&good.replace("--consumer points", "")).await.says(2, &["a payload is for one message"]);
    world.jetbox(&retry("broken.json", "{\"amount\": 1,}")).await.says(2, &["not JSON", "line 1"]);
    world
        .read(&format!("{good} --dry-run"))
        .await
        .says(0, &[r#"is: {"reject": 5}"#, "12345678901234567890123", "Dry run"]);
    kill_at(&world, &good, (&world.points, "lock inbox.action in share mode"), "inbox.correct").await;
    world.jetbox(&good).await.says(0, &["Retried 1 message with the corrected payload"]);
    world.points.wait_for(statuses, "dead held processed processed").await;
    world
        .read("trace bad")
        .await
        .says(1, &["correct by sam: typo", r#"was: {"reject": 5}"#, "12345678901234567890123"]);
    world.read("history").await.says(0, &["correct", r#"was: {"reject": 5}"#, "12345678901234567890123"]);

    // The whole message will do too, if nothing else in it differs.
    let whole = world.read("dlq show bad --raw").await.text.replace("reject", "amount");
    let for_mail = |whole: &str| retry("whole.json", whole).replace("--consumer points", "--consumer mail");
    world.jetbox(&for_mail(&whole.replace("ord-bad", "ord-9"))).await.says(2, &["another aggregateId"]);
    world.jetbox(&for_mail(&whole)).await.says(0, &[r#"It would run with: {"amount": 5}"#]);
    world.points.wait_for(statuses, "processed processed processed processed").await;

    // A copy of the original is a duplicate for both.
    world.jetbox("replay bad --reason again").await.says(0, &[]);
    world.shop.wait_for("select count(*) from outbox.replay", "0").await;
    world.enqueue("bad.third", "{}").await;
    world.points.wait_for(statuses, &["processed"; 6].join(" ")).await;
    let effects = "select string_agg(message_id, ' ' order by id) from effect where message_id like 'bad%'";
    assert_eq!(world.points.rows(effects).await, "bad bad.next bad.third");
    flow.finish(&world).await;
}

#[tokio::test]
async fn the_operators_role_is_enough_for_every_job() {
    let (world, _relay, consumer) = World::with_every_state().await;
    world.shop.run("select outbox.grant_access('on_call', 'operator')").await;
    world.points.run("select inbox.grant_access('on_call', 'operator')").await;
    consumer.stop().await;
    let folder = Sandbox::new("ids");
    let import = format!("consumer import mail --queue orders --ids {}", folder.write("ids", "m1").display());
    for job in [
        "queue set orders --owner team-shop",
        "queue grow orders --partitions 32",
        "dlq retry also --payload {}",
        "erase --aggregate Order:ord-dead",
        "consumer pause points",
        "consumer reset points",
        &import,
        "consumer delete points",
        "queue delete orders --force",
    ] {
        world.read(&format!("{job} --reason test --yes")).await.says(0, &[]);
    }
    assert_eq!(world.shop.number("select count(*) from outbox.message").await, 0);
}
