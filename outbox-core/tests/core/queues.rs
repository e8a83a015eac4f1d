use std::time::Duration;

use jetbox_core::Queue;

use crate::orders;

#[tokio::test]
async fn create_queue_can_be_repeated_but_does_not_change_the_partition_count() {
    let (_postgres, db) = orders().await;
    db.run("select outbox.create_queue('mail', partitions => 4, owner => 'team-a')").await;
    db.run("select outbox.create_queue('mail'); select outbox.create_queue('mail', partitions => 4)").await;
    Queue::new("mail").replicas(3).outbox_retention(Duration::from_secs(86_400)).create(db.pool()).await.unwrap();
    let queues = db.rows("select name, partitions, replicas, owner, outbox_retention from outbox.queue order by 1");
    assert_eq!(queues.await, "mail|4|3|team-a|1 day\norders|16|1||3 days");

    let refusal = db.refusal("select outbox.create_queue('mail', partitions => 16)").await;
    assert_eq!(refusal, "queue mail has 4 partitions, which cannot change to 16");
}

#[tokio::test]
async fn many_processes_can_create_one_queue_at_once() {
    let (_postgres, db) = orders().await;
    let starts = (0..8).map(|_| db.pool().clone()).map(|pool| async move { Queue::new("mail").create(&pool).await });
    starts.collect::<tokio::task::JoinSet<_>>().join_all().await.into_iter().for_each(Result::unwrap);
    assert_eq!(db.number("select count(*) from outbox.queue where name = 'mail'").await, 1);
}

#[tokio::test]
async fn bad_settings_are_refused_by_name_and_value() {
    let (_postgres, db) = orders().await;
    for (arguments, expected) in [
        ("'Orders'", r#"queue name must be 1 to 64 of a-z 0-9 _ -, but is "Orders""#),
        ("'orders '", r#"but is "orders ""#),
        ("E'orders\\n'", r#"but is "orders\n""#),
        ("repeat('q', 65)", "queue name must be"),
        ("null", "but is null"),
        ("'q', partitions => 0", r#"partitions must be 1 to 256, but is "0""#),
        ("'q', replicas => 6", "replicas must be 1 to 5"),
        ("'q', stream_retention => '0'", "stream_retention must be"),
    ] {
        let refusal = db.refusal(&format!("select outbox.create_queue({arguments})")).await;
        assert!(refusal.contains(expected), "{arguments}: {refusal}");
    }
}
