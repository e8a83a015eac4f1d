//! Data that a release has stored opens in every later one, and its work gets finished.

use std::path::Path;
use std::sync::atomic::Ordering;

use crate::world::{World, portable};

const OUTBOX_STATUSES: &str = "select string_agg(distinct status, ' ') from outbox.message_status";
const INBOX_STATUSES: &str = "select string_agg(distinct status, ' ') from inbox.message_status";

#[tokio::test]
async fn the_dumps_of_each_released_version_are_migrated_and_finished() {
    let versions = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").read_dir().unwrap();
    let versions: Vec<_> = versions.map(|version| version.unwrap().path()).collect();
    assert!(!versions.is_empty());
    for version in versions {
        let read = |name| std::fs::read_to_string(version.join(name)).unwrap();
        finish([read("outbox.sql"), read("inbox.sql")]).await;
    }
}

/// With `JETBOX_SAVE_DUMPS=FOLDER`, this also writes the dumps for a new release.
#[tokio::test]
async fn so_are_dumps_of_the_present_version() {
    let (world, relay, consumer) = World::with_every_state().await;
    world.enqueue("dropped", &format!(r#"{{"pad": "{}"}}"#, "x".repeat(9000))).await;
    world.shop.wait_for("select count(*) from outbox.failure", "2").await;
    world.jetbox("dlq discard --publishes dropped --reason 'too large'").await.says(0, &[]);
    world.shop.wait_for("select count(*) from outbox.failure", "1").await;
    tokio::join!(relay.stop(), consumer.stop());
    world.enqueue("pending", "{}").await;
    let rest = "select outbox.enqueue('orders', 'OrderPaid', 'Order', id, message_id => id, deliver_at => '2999-01-01')
                from unnest(array['due', 'later', 'cancelled']) id;
                select outbox.cancel('orders', 'cancelled');
                update outbox.schedule set deliver_at = now() where aggregate_id = 'due';
                select outbox.create_queue('orders', outbox_retention => '50 years')";
    world.shop.run(rest).await;

    let dumps = ["shop", "points"].map(|name| portable(&world.postgres.dump(name)));
    if let Some(folder) = std::env::var_os("JETBOX_SAVE_DUMPS") {
        std::fs::create_dir(&folder).unwrap();
        for (name, dump) in ["outbox.sql", "inbox.sql"].iter().zip(&dumps) {
            std::fs::write(Path::new(&folder).join(name), dump).unwrap();
        }
    }
    finish(dumps).await;
}

/// On a new broker, with room for the message that the old one refused.
async fn finish([outbox, inbox]: [String; 2]) {
    let mut world = World::start().await;
    (world.shop, world.points) =
        (world.postgres.database("old_shop").await, world.postgres.database("old_points").await);
    world.nats = jetbox_testkit::Nats::start().await;
    world.postgres.restore(&outbox, "old_shop");
    world.postgres.restore(&inbox, "old_points");
    world.jetbox("migrate").await.says(0, &[]);
    world.jetbox("migrate --inbox").await.says(0, &[]);
    assert_eq!(world.shop.rows(OUTBOX_STATUSES).await, "discarded failed held pending published scheduled");
    assert_eq!(world.points.rows(INBOX_STATUSES).await, "dead discarded held ignored processed retrying");

    world.mended.store(true, Ordering::SeqCst);
    world.jetbox("dlq retry --all --retrying --yes --reason mended").await.says(0, &[]);
    let _running = (world.relay(), world.consumer());
    let effects = "select string_agg(message_id, ' ' order by split_part(message_id, '.', 1), ctid) from effect";
    world.points.wait_for(effects, "also dead dead.held due failed failed.held pending processed retrying").await;
    let unpublished = "select message_id, status from outbox.message_status where status <> 'published' order by 1";
    world.shop.wait_for(unpublished, "cancelled|discarded\ndropped|discarded\nlater|scheduled").await;
    world.points.wait_for(INBOX_STATUSES, "discarded ignored processed").await;
    assert_eq!(world.jetbox("audit").await.code, 0);
}
