//! What is a loss on a stream that Jetbox does not feed, and what is none.

use jetbox_consumer::{AnyEvent, Message, Transaction};
use jetbox_testkit::{ForeignStream, eventually};
use serde_json::{Value, json};

use crate::foreign::{Site, apply, reader};
use crate::world::{Running, Switch};

impl Site {
    /// Lets the consumer read this far, and stops it.
    async fn read_up_to(&self, running: Running, sequence: u64) {
        self.wait_until_past(sequence).await;
        running.stop().await;
    }

    /// Checks that the consumer stops at a gap with these effects, and accepts the gap.
    async fn accept_gap_after(&self, effects: &str) {
        self.db.wait_for("select cardinality(gaps) from inbox.consumer_report", "1").await;
        // Its durable is made after the gap is on record, and nothing is pulled from it.
        let is_untouched = async || {
            let list = self.stream.call("CONSUMER.LIST", Value::Null).await;
            let newest = list["consumers"].as_array().unwrap().iter().max_by_key(|one| one["created"].as_str());
            newest.is_some_and(|durable| durable["delivered"]["consumer_seq"] == 0)
        };
        eventually(true, is_untouched).await;
        self.wait_for_effects(effects).await;
        assert_eq!(self.db.number("select inbox.accept_gap('points', 'stream:ORDERS', 'kim', 'gone')::int8").await, 1);
    }

    async fn make_anew(&self) {
        self.stream.call("STREAM.DELETE", Value::Null).await;
        ForeignStream::create(&self.nats, json!({})).await;
    }

    async fn messages(&self) -> Value {
        self.stream.call("STREAM.INFO", Value::Null).await["state"]["messages"].take()
    }
}

#[tokio::test]
async fn what_is_purged_or_deleted_unread_is_a_gap_but_what_went_before_the_first_start_is_none() {
    let site = Site::start(json!({})).await;
    site.stream.publish("orders.paid", 1..=5).await;
    site.stream.call("STREAM.PURGE", json!({ "seq": 2 })).await;
    site.stream.call("STREAM.MSG.DELETE", json!({ "seq": 4 })).await;
    site.read_up_to(site.run(reader().on(apply)), 5).await;

    site.stream.publish("orders.paid", 6..=8).await;
    site.stream.call("STREAM.PURGE", json!({ "seq": 8 })).await;
    let running = site.run(reader().on(apply));
    site.accept_gap_after("2 3 5").await;
    site.read_up_to(running, 8).await;

    site.stream.publish("orders.paid", 9..=11).await;
    site.stream.call("STREAM.MSG.DELETE", json!({ "seq": 10 })).await;
    let _running = site.run(reader().on(apply));
    site.accept_gap_after("2 3 5 8 9").await;
    site.wait_for_effects("2 3 5 8 9 11").await;
}

#[tokio::test]
async fn a_gap_outlasts_a_restart_and_an_acceptance_covers_no_later_loss() {
    let site = Site::start(json!({ "max_msgs": 2 })).await;
    site.read_up_to(site.run(reader().on(apply)), 0).await;
    site.stream.publish("orders.paid", 1..=3).await;
    let running = site.run(reader().on(apply));
    site.db.wait_for("select sequence, gap_at is null from inbox.place", "1|f").await;
    running.stop().await;
    let running = site.run(reader().on(apply));
    site.db.wait_for("select epoch, gap_at is null from inbox.partition where owner is not null", "3|f").await;
    running.stop().await;
    site.accept_gap_after("").await;

    site.stream.publish("orders.paid", [4]).await;
    let _running = site.run(reader().on(apply));
    site.accept_gap_after("").await;
    site.wait_for_effects("3 4").await;
}

#[tokio::test]
async fn a_slow_consumer_stops_where_the_stream_has_overtaken_it() {
    let (site, gate) = (Site::start(json!({})).await, Switch::off());
    site.stream.publish("orders.paid", 1..=6).await;
    let waits = gate.clone();
    let _running = site.run(reader().prefetch(1, 1 << 20).on(move |tx: Transaction, message: Message<AnyEvent>| {
        let waits = waits.clone();
        async move {
            waits.wait().await;
            apply(tx, message).await
        }
    }));
    gate.wait_for_visits(1).await;
    site.stream.call("STREAM.PURGE", json!({ "seq": 5 })).await;
    gate.turn_on();
    site.accept_gap_after("1").await;
    site.wait_for_effects("1 5 6").await;
}

#[tokio::test]
async fn a_filter_skips_other_subjects_however_they_go_but_cannot_rule_out_a_loss_while_it_is_down() {
    let site = Site::start(json!({ "max_msgs": 3 })).await;
    let start = || site.run(reader().subject("orders.paid").on(apply));
    let running = start();
    site.stream.publish("orders.paid", [1]).await;
    site.wait_until_past(1).await;
    site.stream.publish("orders.seen", 2..=20).await;
    site.stream.publish("orders.paid", [21]).await;
    site.wait_for_effects("1 21").await;
    site.stream.publish("orders.seen", 22..=30).await;
    site.read_up_to(running, 30).await;

    site.stream.publish("orders.seen", [31]).await;
    site.stream.publish("orders.paid", [32]).await;
    site.read_up_to(start(), 32).await;

    site.stream.publish("orders.paid", 33..=36).await;
    let _running = start();
    site.accept_gap_after("1 21 32").await;
    site.wait_for_effects("1 21 32 34 35 36").await;
}

#[tokio::test]
async fn a_stream_that_keeps_only_each_subjects_last_message_has_no_gaps() {
    let site = Site::start(json!({ "max_msgs_per_subject": 1 })).await;
    site.read_up_to(site.run(reader().on(apply)), 0).await;
    site.stream.publish("orders.a", 1..=3).await;
    site.stream.publish("orders.b", 4..=6).await;
    let _running = site.run(reader().on(apply));
    site.wait_for_effects("3 6").await;
}

#[tokio::test]
async fn a_stream_made_anew_is_a_gap_unless_it_was_seen_to_be_read_to_its_end() {
    let site = Site::start(json!({})).await;
    let running = site.run(reader().on(apply));
    site.stream.publish("orders.paid", 1..=2).await;
    site.wait_until_past(2).await;
    site.make_anew().await;
    // The same subjects, bodies and sequences, and yet other messages.
    site.stream.publish("orders.paid", 1..=3).await;
    site.wait_for_effects("1 2 1 2 3").await;
    site.wait_until_past(3).await;

    site.stream.call("STREAM.DELETE", Value::Null).await;
    site.db.wait_for("select generation < 0 from inbox.place", "t").await;
    running.stop().await;
    let running = site.run(reader().on(apply));
    site.db.wait_for("select owner is not null from inbox.partition", "t").await;
    ForeignStream::create(&site.nats, json!({})).await.publish("orders.paid", [4]).await;
    site.read_up_to(running, 1).await;

    site.stream.publish("orders.paid", [5]).await;
    site.make_anew().await;
    site.stream.publish("orders.paid", 6..=8).await;
    let _running = site.run(reader().on(apply));
    site.accept_gap_after("1 2 1 2 3 4").await;
    site.wait_for_effects("1 2 1 2 3 4 6 7 8").await;
}

#[tokio::test]
async fn sequences_that_a_crashed_broker_uses_again_are_read_again() {
    let mut site = Site::start(json!({})).await;
    site.stream.publish("orders.paid", 1..=2).await;
    let older = site.nats.copy_store();
    site.stream.publish("orders.paid", 3..=4).await;
    site.read_up_to(site.run(reader().on(apply)), 4).await;
    site.nats.replace_store(Some(&older));
    site.nats.restart().await;
    site.stream.publish("orders.paid", [3, 5, 6]).await;
    let _running = site.run(reader().on(apply));
    site.wait_for_effects("1 2 3 4 3 5 6").await;
    site.wait_until_past(5).await;

    site.nats.replace_store(Some(&older));
    site.nats.restart().await;
    site.stream.publish("orders.paid", [7]).await;
    site.wait_for_effects("1 2 3 4 3 5 6 7").await;
}

#[tokio::test]
async fn an_interest_stream_keeps_what_a_stopped_consumer_has_not_had_and_drops_the_rest() {
    for filter in ["orders.>", "orders.paid"] {
        let site = Site::start(json!({ "retention": "interest" })).await;
        let start = || {
            site.run(reader().subject(filter).lease(std::time::Duration::from_secs(1)).ignore("orders.seen").on(apply))
        };
        let running = start();
        eventually(json!(1), async || site.stream.call("CONSUMER.LIST", Value::Null).await["total"].take()).await;
        site.stream.publish("orders.paid", 1..=3).await;
        site.wait_for_effects("1 2 3").await;
        // A crash, most likely before the checkpoint has caught up.
        drop(running);
        let durables = site.stream.call("CONSUMER.LIST", Value::Null).await;
        assert!(durables["consumers"][0]["config"]["inactive_threshold"].is_null(), "it must never expire");

        site.stream.publish("orders.seen", [4]).await;
        site.stream.publish("orders.paid", 5..=6).await;
        let _running = start();
        site.wait_for_effects("1 2 3 5 6").await;
        site.wait_until_past(6).await;
        eventually(json!(0), async || site.messages().await).await;
    }
}
