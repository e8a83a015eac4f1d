//! Messages that are gone from the stream before their age explains it.

use crate::world::{World, envelope, info};

const REPAIRS: &str = "select repairs, repairing, (select count(*) from outbox.replay) from outbox.relay_state";

/// The ids at these sequences, sorted.
async fn ids_at(world: &World, sequences: impl IntoIterator<Item = u64>) -> Vec<String> {
    let (stream, mut ids) = (world.stream().await, Vec::new());
    for sequence in sequences {
        ids.push(envelope(&stream.message(sequence).await.unwrap().unwrap()).message_id);
    }
    ids.sort();
    ids
}

#[tokio::test]
async fn receipt_after_the_brokers_files_are_truncated_under_their_index_all_is_published_again() {
    let mut world = World::start().await;
    let _relay = world.relay(&[]);
    world.publish(1, 100).await;
    world.nats.truncate_files(0.0, false).await;
    world.nats.restart().await;
    world.wait_for_stored(100).await;
    world.publish(101, 110).await;
    world.assert_whole_and_in_order(110).await;
}

/// Erases a message that has an aggregate to itself, in the steps of `jetbox erase`.
async fn erase(world: &World, aggregate: &str) {
    let positions = format!("array(select position from outbox.message where aggregate_id = '{aggregate}')");
    world.db.run(&format!("select outbox.erase(1, {positions}, '{{}}', 'sam', 'asked')")).await;
    let copy = format!(
        "select stream_sequence from outbox.receipt join outbox.message using (queue_id, position)
         where aggregate_id = '{aggregate}'"
    );
    let sequence = world.db.number(&copy).await;
    world.db.run(&format!("select outbox.expect_holes(1, array[{sequence}], array['x'], 'sam', 'asked')")).await;
    world.stream().await.delete_message(sequence.unsigned_abs(), true).await.unwrap();
}

#[tokio::test]
async fn erasing_the_first_message_of_a_file_is_no_loss() {
    let world = World::start().await;
    let mut relay = world.relay(&[]);
    // The last large one begins the broker's second file.
    world.publish(1, 1).await;
    let large =
        "select count(outbox.enqueue('orders', 'Counted', 'Order', n::text, to_json(repeat('x', 510000))::text))
                 from generate_series(1, 17) n";
    world.db.run(large).await;
    world.wait_for("published 18").await;
    world.publish(19, 100).await;
    relay.terminate().await;
    erase(&world, "17").await;
    relay.restart();
    world.db.wait_for("select holes, lost, repairs from outbox.relay_state", "1|0|0").await;
}

#[tokio::test]
async fn receipt_a_purged_stream_is_published_again_in_order_with_or_without_a_relay_watching() {
    let world = World::start().await;
    let mut relay = world.relay(&[]);
    world.publish(1, 100).await;
    world.wreck_stream("PURGE").await;
    world.db.wait_for(REPAIRS, "1|f|0").await;
    world.wait_for("published 100").await;
    world.assert_whole_and_in_order(100).await;

    relay.terminate().await;
    world.wreck_stream("PURGE").await;
    world.enqueue(101, 110).await;
    relay.restart();
    world.db.wait_for(REPAIRS, "2|f|0").await;
    world.wait_for("published 110").await;
    world.assert_whole_and_in_order(110).await;
}

#[tokio::test]
async fn receipt_what_is_gone_from_the_head_or_the_middle_is_restored_once_and_what_has_expired_is_not() {
    let world = World::start().await;
    world.db.run("select outbox.create_queue('orders', outbox_retention => '30 days')").await;
    let mut relay = world.relay(&[]);
    world.publish(1, 20).await;
    world.publish(21, 100).await;
    world.age(20, "8 days").await;

    let gone = ids_at(&world, 21..=30).await;
    world.damage_stream("PURGE", r#"{"seq": 31}"#).await;
    world.db.wait_for(REPAIRS, "1|f|0").await;
    assert_eq!(ids_at(&world, 101..=110).await, gone);

    relay.terminate().await;
    // The last is a copy that has just been restored.
    let gone = ids_at(&world, [50, 51, 105]).await;
    for sequence in [50, 51, 105] {
        world.damage_stream("MSG.DELETE", &format!(r#"{{"seq": {sequence}}}"#)).await;
    }
    relay.restart();
    world.db.wait_for(REPAIRS, "2|f|0").await;
    assert_eq!(ids_at(&world, 111..=113).await, gone);

    // The holes stay, and a new one is told from them, even as the head moves past an old one.
    relay.terminate().await;
    let gone = ids_at(&world, (31..50).chain([52, 70])).await;
    world.damage_stream("PURGE", r#"{"seq": 53}"#).await;
    world.damage_stream("MSG.DELETE", r#"{"seq": 70}"#).await;
    relay.restart();
    world.wait_for_stored(80).await;
    assert_eq!(ids_at(&world, 114..=134).await, gone);
    world.db.wait_for("select holes, lost from outbox.relay_state", "2|0").await;
    assert_eq!(info(&world.stream().await).await.state.messages, 80);
}

#[tokio::test]
async fn receipt_a_hole_that_comes_as_the_head_passes_another_is_not_hidden_by_it() {
    let world = World::start().await;
    let mut relay = world.relay(&[]);
    world.publish(1, 10).await;
    world.damage_stream("MSG.DELETE", r#"{"seq": 3}"#).await;
    world.db.wait_for(REPAIRS, "1|f|0").await;
    relay.terminate().await;
    // One hole before, and one after.
    world.damage_stream("PURGE", r#"{"seq": 4}"#).await;
    world.damage_stream("MSG.DELETE", r#"{"seq": 7}"#).await;
    relay.restart();
    world.wait_for_stored(10).await;
}

#[tokio::test]
async fn accounted_for_a_loss_of_what_the_outbox_no_longer_has_is_counted_and_logged() {
    let world = World::start().await;
    let relay = world.relay(&[]);
    world.publish(1, 10).await;
    world.publish(11, 15).await;
    world.age(10, "4 days").await;
    world.wait_for("published 5").await;
    let lost = "select lost from outbox.relay_state";
    world.damage_stream("MSG.DELETE", r#"{"seq": 10}"#).await;
    world.db.wait_for(lost, "1").await;
    relay.wait_for_log("lost messages that cannot be sent again").await;

    world.db.run("update outbox.relay_state set lost_at = now() - interval '2 days'").await;
    world.wreck_stream("DELETE").await;
    world.db.wait_for(lost, "9").await;
    world.wait_for_stored(5).await;
}

#[tokio::test]
async fn pruning_a_cancelled_message_makes_no_loss_of_what_has_expired() {
    let world = World::start().await;
    let _relay = world.relay(&[]);
    world.publish(1, 10).await;
    world.age(10, "8 days").await;
    let cancelled = "select outbox.enqueue('orders', 'T', 'A', '1', message_id => 'late', deliver_at => now() + '1h');
                     select outbox.cancel('orders', 'late');
                     update outbox.schedule set cancelled_at = now() - interval '4 days'";
    world.db.run(cancelled).await;
    world.wait_for("").await;
    world.wreck_stream("PURGE").await;
    let accounts = "select accounted_through, lost from outbox.relay_state";
    world.db.wait_for(accounts, "10|0").await;
}

#[tokio::test]
async fn a_large_repair_looks_its_rows_up_even_with_plans_made_on_empty_tables() {
    let world = World::start().await;
    for table in ["packed_receipt", "taken_back", "replay"] {
        world.db.run(&format!("alter table outbox.{table} set (autovacuum_enabled = off)")).await;
        world.db.run(&format!("vacuum analyze outbox.{table}")).await;
    }
    let mut relay = world.relay(&[]);
    // The server counts this test's reads too. So each poll reads one row at most, however long the repair takes.
    let repairs_done = "select repairs, repairing, exists (select from outbox.replay) from outbox.relay_state";
    let lose_all_then_the_head = async |first, last: u32, repairs: u32| {
        world.publish(first, last).await;
        world.wreck_stream("PURGE").await;
        world.db.wait_for(repairs_done, &format!("{}|f|f", repairs + 1)).await;
        world.wait_for(&format!("published {last}")).await;
        let end = info(&world.stream().await).await.state.last_seq;
        world.damage_stream("PURGE", &format!(r#"{{"seq": {end}}}"#)).await;
        world.db.wait_for(repairs_done, &format!("{}|f|f", repairs + 2)).await;
        world.wait_for_stored(last.into()).await;
    };
    lose_all_then_the_head(1, 3, 0).await;
    lose_all_then_the_head(4, 5000, 2).await;

    // A session's counts are in a moment after it has ended.
    relay.terminate().await;
    for table in ["taken_back", "replay"] {
        let counts = format!("from pg_stat_user_tables where relid = 'outbox.{table}'::regclass");
        world.db.wait_for(&format!("select n_tup_del >= 5000 {counts}"), "t").await;
        let read = world.db.number(&format!("select idx_tup_fetch + seq_tup_read {counts}")).await;
        // Each round of copies first looks at a thousand requests. Scans of the queue come to over a million.
        assert!(read < 200_000, "{read} rows of {table}");
    }
    // Each lookup of a receipt reads a row or two, and so does each poll of this test's for every message.
    let scans = "select seq_tup_read + idx_tup_fetch < 10 * (seq_scan + idx_scan) from pg_stat_user_tables
                 where relname = 'packed_receipt'";
    assert_eq!(world.db.rows(scans).await, "t");
}

#[tokio::test]
async fn progress_a_copy_that_is_lost_before_its_receipt_while_the_broker_remembers_its_id_takes_one_repair() {
    let world = World::start().await;
    let mut relay = world.relay(&[]);
    world.publish(1, 3).await;
    let ask = "insert into outbox.replay values (1, 2, 77)";
    world.db.run(&format!("create table first as select * from outbox.receipt where position = 2; {ask}")).await;
    world.db.wait_for(REPAIRS, "0|f|0").await;
    world.publish(4, 4).await;
    relay.terminate().await;

    // As if the relay had ended before it recorded the copy.
    let forget = "select outbox.move_receipts(1, array[position], array[stream_sequence], array[tag]) from first";
    world.db.run(&format!("{forget}; {ask}")).await;
    world.damage_stream("MSG.DELETE", r#"{"seq": 4}"#).await;
    relay.restart();
    world.db.wait_for(REPAIRS, "1|f|0").await;
    assert_eq!(ids_at(&world, [6]).await, ["m2"]);
}

#[tokio::test]
async fn receipt_a_copy_for_a_hole_that_the_broker_refuses_or_that_comes_too_late_counts_as_lost() {
    let mut world = World::start().await;
    let mut relay = world.relay(&[]);
    world.publish(1, 2).await;
    world.db.run("select outbox.enqueue('orders', 'Counted', 'Order', 'large', to_json(repeat('x', 9000)))").await;
    world.wait_for("published 3").await;
    world.publish(4, 6).await;
    world.nats.reload_with("max_payload: 4096").await;
    world.nats.restart().await;
    world.damage_stream("MSG.DELETE", r#"{"seq": 3}"#).await;
    let accounts = "select lost, (select count(*) from outbox.replay),
                        (select count(*) from outbox.action where action = 'drop replay') from outbox.relay_state";
    world.db.wait_for(accounts, "1|0|1").await;

    // The relay has asked itself for a copy, and is down until that is past the retention.
    relay.terminate().await;
    world.db.run("insert into outbox.replay values (1, 2, 7, true); update outbox.packed_receipt set recorded_at = now() - interval '4 days'").await;
    relay.restart();
    world.db.wait_for(accounts, "2|0|2").await;
}
