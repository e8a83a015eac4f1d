//! The broker's limits are kept to, or named in its own words. What operators ask for goes beside new messages.

use jetbox_testkit::{Nats, Postgres};
use serde_json::json;

use crate::world::World;

fn sized(bytes: usize) -> String {
    json!({ "pad": "x".repeat(bytes) }).to_string()
}

async fn with_jetstream(settings: &str) -> World {
    let mut world = World::start().await;
    world.nats.configure_jetstream(settings);
    world.nats.restart().await;
    world
}

#[tokio::test]
async fn a_max_payload_that_is_raised_by_a_reload_counts_for_a_retry_and_for_the_consumer() {
    let mut world = World::start().await;
    let _running = (world.relay(), world.consumer_with(|consumer| consumer.prefetch(100, 1000)));
    world.enqueue("large", &sized(30_000)).await;
    world.wait_for_causes("relay failed-publishes").await;
    world.nats.reload_with("max_payload: 65536").await;
    world.jetbox("dlq retry large --reason raised").await.says(0, &["Retried 1"]);
    world.wait_for_effects(1).await;
}

#[tokio::test]
async fn pulls_fit_the_brokers_limits_and_the_duplicate_window_is_left_to_it() {
    let world = with_jetstream("limits { max_request_batch: 20, max_ack_pending: 30, duplicate_window: 60s }").await;
    let _running = (world.relay(), world.consumer());
    world.enqueue_many("m", 200, "n % 2").await;
    world.wait_for_effects(200).await;
    assert_eq!(world.stream().await.info().await.unwrap().unwrap().config.duplicate_window, 60_000_000_000);
}

#[tokio::test]
async fn a_pull_fits_max_request_batch() {
    let world = with_jetstream("limits { max_request_batch: 100 }").await;
    let _running = (world.relay(), world.consumer());
    world.enqueue_many("m", 100, "n").await;
    world.wait_for_effects(100).await;
}

#[tokio::test]
async fn a_reader_that_the_broker_refuses_is_reported_in_its_words() {
    let world = World::start().await;
    let (relay, stream) = (world.relay(), world.stream().await);
    world.wait_for_causes("").await;
    // The limit cannot be changed on a stream that exists.
    let mut config = stream.info().await.unwrap().unwrap().config;
    config.other.insert("max_consumers".into(), json!(3));
    relay.stop().await;
    stream.jetstream.client.request("$JS.API.STREAM.DELETE.outbox_orders", "".into()).await.unwrap();
    stream.create(&config).await.unwrap();
    let _running = (world.relay(), world.consumer());
    world
        .wait_for_causes("stream broker-error")
        .await
        .says(1, &["consumer points", "reading partition", "maximum consumers"]);
    jetbox_testkit::eventually(true, async || world.jetbox("doctor").await.text.contains("maximum consumers")).await;
}

#[tokio::test]
async fn a_full_broker_taken_subjects_and_a_missing_permission_are_each_named() {
    let world = with_jetstream("max_file_store: 20000").await;
    let relay = world.relay();
    for number in 0..8 {
        world.enqueue(&number.to_string(), &sized(5000)).await;
    }
    let status = world.wait_for_causes("stream broker-full").await;
    assert!(!status.says(1, &["insufficient resources", "disk space"]).text.contains("permission"));
    relay.stop().await;

    let world = World::start().await;
    let thief = json!({ "name": "everything", "subjects": ["outbox.>"] }).to_string();
    world.stream().await.jetstream.client.request("$JS.API.STREAM.CREATE.everything", thief.into()).await.unwrap();
    let relay = world.relay();
    world.wait_for_causes("stream stream-refused").await.says(1, &["another stream has the subjects outbox.orders.>"]);
    relay.stop().await;

    let denied = "no_auth_user: all\nauthorization { users: [{user: all, password: x, \
                  permissions: {publish: {deny: 'outbox.orders.*.OrderSeen'}}}] }";
    let world = World::on(Postgres::start().await, Nats::start_with(denied).await).await;
    let _relay = world.relay();
    world.enqueue("ignored", "{}").await;
    world.enqueue("permitted", "{}").await;
    world.wait_for_causes("stream broker-permissions").await.says(1, &["Permissions Violation for Publish"]);
    // The later message's receipt must not make the queue look idle, and the trouble look new each time.
    let lasted =
        "select max((t->>'seconds')::float8) > 7 from outbox.trouble, json_array_elements(report->'troubles') t";
    world.shop.wait_for(lasted, "t").await;
}

#[tokio::test]
#[ignore = "takes minutes; scripts/test --all runs it"]
async fn isolation_new_messages_go_beside_those_that_a_discard_or_a_replay_sends() {
    let world = World::start().await;
    let _relay = world.relay();
    world.enqueue("hot.large", &sized(9000)).await;
    world.enqueue_many("held", 12_000, "'ord-hot'").await;
    world.shop.wait_for("select floor_position from outbox.relay_state", "12001").await;
    let sequence = |id: &str| format!("(select stream_sequence from outbox.message_status where message_id = '{id}')");
    for (round, command) in [(1, "dlq discard hot.large"), (2, "replay ord-hot")] {
        let before = world.shop.number("select coalesce(max(stream_sequence), 0) from outbox.receipt").await;
        world.jetbox(&format!("{command} --reason test --yes")).await;
        world.shop.wait_for(&format!("select {} > {before}", sequence("held1")), "t").await;
        world.enqueue(&format!("new{round}"), "{}").await;
        world.enqueue(&format!("hot.{round}"), "{}").await;
        let is_done = "select not exists (table outbox.failure) and not exists (table outbox.replay)";
        world.shop.wait_for(is_done, "t").await;
        world.wait_until_published().await;
        let overtook = format!("select {} < {}", sequence(&format!("new{round}")), sequence("held12000"));
        assert_eq!(world.shop.rows(&overtook).await, "t", "{command}");
        if round == 1 {
            let reordered = "select count(*) from (
                select stream_sequence < lag(stream_sequence) over (order by position) as early
                from outbox.message_status where aggregate_id = 'ord-hot') m where early";
            assert_eq!(world.shop.rows(reordered).await, "0");
        }
    }
}

#[tokio::test]
async fn isolation_the_session_that_all_queues_share_steps_over_no_row_of_an_open_transaction() {
    let world = World::start().await;
    let mut open = world.shop.pool().begin().await.unwrap();
    let many = "select count(outbox.enqueue('orders', 'T', 'A', '1')) from generate_series(1, 30000)";
    sqlx::query(many).execute(&mut *open).await.unwrap();
    let plan = "select outbox.realign_positions(1);
                explain (analyze, buffers, format json) select outbox.realign_positions(1)";
    let plan: serde_json::Value =
        serde_json::from_str(world.shop.rows(plan).await.split_once('\n').unwrap().1).unwrap();
    assert!(plan[0]["Plan"]["Shared Hit Blocks"].as_u64() < Some(50), "{plan}");

    // Measuring the backlog has to step over them, and here it shows which session does.
    let slow = "create or replace function outbox.unsent(queue_id integer, out backlog bigint, out age interval)
                language sql as 'select 0::bigint, null::interval from pg_sleep(2)'";
    world.shop.run(slow).await;
    let _relay = world.relay();
    let leads = "select exists (select from pg_locks l where l.pid = a.pid and locktype = 'advisory')
                 from pg_stat_activity a where wait_event = 'PgSleep'";
    world.shop.wait_for(leads, "f").await;
}

#[tokio::test]
async fn a_hosted_accounts_limits_are_each_named_with_the_setting_that_would_fit() {
    let limits = "max_file: 9000000, max_streams: 1, max_consumers: 20, max_bytes_required: true, \
                  disk_max_stream_bytes: 2000000";
    let account =
        format!("no_auth_user: a\naccounts {{ A {{ users: [{{user: a, password: x}}], jetstream {{ {limits} }} }} }}");
    let world = World::on(Postgres::start().await, Nats::start_with(&account).await).await;
    let _relay = world.relay();
    let says = async |command: &str, words: &str| {
        jetbox_testkit::eventually(true, async || world.jetbox(command).await.text.contains(words)).await;
    };
    says("status", "give the queue a size with --stream-max-bytes").await;
    world.jetbox("queue set orders --stream-max-bytes 3000000").await.says(0, &[]);
    says("status", "lower the queue's --stream-max-bytes").await;
    world.jetbox("queue set orders --stream-max-bytes 1000000").await.says(0, &[]);
    let _consumer = world.consumer();
    world.enqueue("one", "{}").await;
    world.wait_for_effects(1).await;
    says("doctor", "may have 20 durables; its consumers need 16, and another needs 16").await;
    world.jetbox("queue create mail --stream-max-bytes 1000000").await.says(0, &[]);
    says("status", "raise the account's max_streams").await;
}

#[tokio::test]
async fn doctor_warns_before_consumers_need_more_durables_than_the_server_allows() {
    let world = World::start().await;
    world.shop.run("select outbox.create_queue('wide', partitions => 256)").await;
    let _relay = world.relay();
    world.shop.wait_for("select count(generation) from outbox.relay_state where not repairing", "2").await;
    let has_default_limit = world.stream().await.jetstream.client.is_server_compatible(2, 15, 0);
    for (consumers, is_near) in [(2, false), (3, has_default_limit)] {
        let seen = format!(
            "insert into outbox.consumer (queue_id, name, identity) select 2, 'c' || n, md5(n::text)::uuid from generate_series(1, {consumers}) n"
        );
        world.shop.run(&format!("{seen} on conflict do nothing")).await;
        let text = world.jetbox("doctor").await.text;
        assert_eq!(text.contains("may have 1000 durables; its consumers need 768"), is_near, "{text}");
    }
}

#[tokio::test]
async fn doctor_says_which_domain_keeps_the_streams_until_one_is_named() {
    let world = with_jetstream("domain: edge").await;
    let _running = (world.relay(), world.consumer());
    world.wait_for_causes("").await;
    world.jetbox("doctor").await.says(0, &["kept in domain edge", "--nats-domain"]);
    assert!(!world.jetbox("doctor --nats-domain edge").await.says(0, &[]).text.contains("domain"));
    world.jetbox("status --nats-domain hub").await.says(2, &["cannot reach a domain hub"]);
}
