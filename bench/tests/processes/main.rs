//! Relays and consumers as real processes, which are killed and frozen.

mod upgrade;

use std::time::Duration;

use jetbox_bench::checker::Verdict;
use jetbox_bench::load::{Load, Shape};
use jetbox_bench::{Rig, Topology};
use jetbox_testkit::eventually;
use sqlx::Executor;

const SHORT_LEASE: [&str; 2] = ["--lease", "1s"];

async fn verdict(rig: &Rig) -> Verdict {
    rig.drain().await;
    rig.verdict().await
}

fn clean(committed: usize) -> Verdict {
    Verdict { committed, ..Verdict::default() }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes; scripts/test --all runs it"]
async fn once_and_order_three_instances_are_killed_and_frozen_while_one_call_in_20_fails() {
    let rig = Rig::start(Topology::Single).await;
    let _relay = rig.relay();
    let mut instances: Vec<_> = (0..3).map(|_| rig.worker(&["--lease", "2s", "--fail-one-in", "20"])).collect();
    let load = Load::start(&rig.producer, Shape { aggregates: 200, largest: 4, bulk: 0.0, has_tenants: false }, 1);
    let members = "select count(*) from inbox.instance where name like '%:' || ";
    for round in 0..10 {
        let instance = &mut instances[round % 3];
        let is_member = format!("{members}{}", instance.id().unwrap());
        let owns = format!(
            "select exists (select from inbox.partition p, inbox.instance i where owner = i.id and i.name like '%:{}')",
            instance.id().unwrap()
        );
        rig.consumer.wait_for(&owns, "t").await;
        load.allow(2000);
        rig.consumer.wait_for(&format!("select count(*) > {} from effect", round * 2000 + 200), "t").await;
        match round % 4 {
            0 | 2 => instance.restart(),
            1 => {
                instance.freeze();
                rig.consumer.wait_for(&is_member, "0").await;
                instance.thaw();
            }
            _ => {
                // Too short for the lease to lapse.
                instance.freeze();
                tokio::time::sleep(Duration::from_millis(500)).await;
                instance.thaw();
            }
        }
    }
    eventually(0, async || load.behind()).await;
    assert_eq!(verdict(&rig).await, clean(20_000));
    assert!(rig.consumer.number("select count(*) from inbox.attempt where error = 'bad luck'").await > 500);
}

#[tokio::test]
async fn once_a_crash_between_publish_and_receipt_gives_one_effect() {
    let rig = Rig::start(Topology::Single).await;
    let (mut relay, _worker) = (rig.relay(), rig.worker(&[]));
    rig.consumer.wait_for("select count(sequence) from inbox.place", "16").await;
    let stream = rig.stream().await.unwrap();
    let stored = async || stream.info().await.ok().flatten().map(|info| info.state.messages);

    // The broker absorbs the first crash's copies. For the second it has forgotten them, and the inbox does.
    for (round, expected_on_stream) in [(1, 50), (2, 150)] {
        let mut receipts = rig.producer.pool().begin().await.unwrap();
        receipts.execute("lock outbox.receipt in exclusive mode").await.unwrap();
        rig.producer.run("select produce(n, 5, 'Single') from generate_series(1, 10) n").await;
        eventually(Some(round * 50), stored).await;
        relay.kill();
        rig.producer
            .run("select pg_terminate_backend(pid, 5000) from pg_stat_activity where application_name = 'jetbox-relay'")
            .await;
        receipts.rollback().await.unwrap();
        rig.consumer.wait_for("select count(*) from effect", &(round * 50).to_string()).await;
        assert_eq!(
            rig.producer.number("select count(*) from outbox.message_status where status = 'pending'").await,
            50
        );
        if round == 2 {
            let last_stored = stream.message(100).await.unwrap().unwrap().time;
            rig.producer.wait_for(&format!("select now() > timestamptz '{last_stored}' + '0.2s'"), "t").await;
            let mut config = stream.info().await.unwrap().unwrap().config;
            // Twice, for a newer broker starts to forget before it has stored the changed window.
            for nanoseconds in [150_000_000, 100_000_000] {
                config.duplicate_window = nanoseconds;
                stream.update(&config).await.unwrap();
            }
        }
        relay.restart();
        assert_eq!(verdict(&rig).await, clean(round as usize * 50));
        eventually(Some(expected_on_stream), stored).await;
        // The copies had new numbers. Until the consumer has heard of those, its next message makes it ask a relay.
        let has_heard = "select (select max(number) from outbox.log) <= all(numbers) from outbox.consumer";
        rig.producer.wait_for(has_heard, "t").await;
    }
}

#[tokio::test]
async fn a_message_that_kills_the_process_is_dead_after_three_tries_and_its_neighbours_are_not() {
    let rig = Rig::start(Topology::Single).await;
    let _relay = rig.relay();
    rig.producer
        .run(
            r#"select produce(n, 3, 'Single') from generate_series(1, 100) n;
               select produce(0, 1, 'Bulk', '{"then": "abort"}'), produce(0, 2, 'Bulk');
               select produce(n, 3, 'Bulk') from generate_series(1, 100) n"#,
        )
        .await;
    let (mut worker, mut crashes) = (rig.worker(&SHORT_LEASE), 0);
    let statuses = "select string_agg(status || ' ' || n, ', ' order by status)
                    from (select status, count(*) n from inbox.message_status group by 1) s";
    eventually("dead 1, held 2, processed 600", async || {
        if !worker.is_running() {
            crashes += 1;
            worker.restart();
        }
        rig.consumer.rows(statuses).await
    })
    .await;
    // Unrecorded, then among others, then three times alone.
    assert!((4..=6).contains(&crashes), "{crashes} crashes");
    let charged = "select aggregate_id, attempts, last_error from inbox.message_status where last_error is not null";
    assert_eq!(rig.consumer.rows(charged).await, "0|3|the process died while it handled only this message");
    assert_eq!(rig.verdict().await, Verdict { lost: 3, ..clean(603) });
}

#[tokio::test]
async fn the_checker_catches_a_lost_a_doubled_and_a_reordered_effect_in_a_real_run() {
    let rig = Rig::start(Topology::Single).await;
    let _processes = (rig.relay(), rig.worker(&[]));
    rig.producer.run("select produce(n, 5, 'Single') from generate_series(1, 3) n").await;
    assert_eq!(verdict(&rig).await, clean(15));
    rig.consumer
        .run(
            "delete from effect where (aggregate, number) = (1, 2);
             insert into effect (aggregate, number, nonce) select aggregate, number, nonce from effect
                 where (aggregate, number) = (2, 5);
             update effect set id = default where (aggregate, number) = (3, 1)",
        )
        .await;
    assert_eq!(rig.verdict().await, Verdict { lost: 1, doubled: 1, reordered: 1, ..clean(15) });
}

#[tokio::test]
#[ignore = "takes minutes; scripts/test --all runs it"]
async fn the_campaign_finds_reordered_messages_if_push_has_no_fence() {
    let mut command = std::process::Command::new(jetbox_testkit::sibling_binary("jetbox-bench"));
    command.args("campaign --consumers push --without-fence --seed 1 --messages 1200 --faults 1".split(' '));
    let mut campaign = jetbox_testkit::Process::start(command);
    assert!(!campaign.exit().await.success());
    let verdict = campaign.log().lines().find(|line| line.contains("skipping:")).map(str::to_owned);
    assert!(verdict.is_some_and(|verdict| !verdict.contains(" 0 reordered")), "{}", campaign.log());
}
