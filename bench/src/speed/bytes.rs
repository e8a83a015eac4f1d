//! What a message takes on disk, and whether pruning gets rid of it quickly enough.

use std::time::{Duration, Instant};

use jetbox_testkit::Nats;

use super::consumer::check_effects;
use super::figures::Figures;
use super::figures::Target::{AtLeast, AtMost};
use super::{Flags, arrivals, lab, traffic};

/// The rate by which the manual gives the disk.
const USUAL_RATE: f64 = 1000.0;

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    figures.heading("Bytes for each message, with indexes, after steady traffic");
    let (server, nats) = (lab::postgres().await, [Nats::start().await]);
    let (outbox, inbox) = (lab::outbox(&server, "shop", "").await, lab::inbox(&server, "points").await);
    let _programs = [lab::relay(&outbox, &nats), lab::consumer(&inbox, &nats, &["--retention=1s"])];
    lab::wait_until_reading(&inbox).await;
    let messages = traffic::pace(&outbox, 0, flags.seconds(150)).await.messages;
    check_effects(&inbox, messages).await;
    let stream = arrivals::connect(&nats[0]).await.get_stream(lab::STREAM).await.unwrap();
    let each = |bytes| bytes / messages as f64;
    figures.note("messages", messages);
    figures.judge("a message with its receipt", each(lab::outbox_bytes(&outbox).await), AtMost(520.0));
    figures.note("its copy on the stream", format!("{:.0}", each(stream.cached_info().state.bytes as f64)));
    figures.judge("an outcome", each(lab::inbox_bytes(&inbox).await), AtMost(230.0));

    outbox.run("select outbox.create_queue('orders', outbox_retention => '1 s', stream_retention => '1 s')").await;
    // The rate from when a tenth is gone until a tenth is left, since the newest outcomes stay.
    let prune = async |database: &jetbox_testkit::Database, table: &str| {
        let (count, mut marks) = (format!("select count(*) from {table}"), Vec::new());
        for goal in [messages * 9 / 10, messages / 10] {
            marks.push(
                jetbox_testkit::in_time(async {
                    loop {
                        tokio::time::sleep(Duration::from_millis(250)).await;
                        match database.number(&count).await {
                            left if left <= goal => break (left, Instant::now()),
                            _ => {}
                        }
                    }
                })
                .await,
            );
        }
        (marks[0].0 - marks[1].0) as f64 / (marks[1].1 - marks[0].1).as_secs_f64()
    };
    let (from_outbox, from_inbox) = tokio::join!(prune(&outbox, "outbox.message"), prune(&inbox, "inbox.outcome"));
    figures.judge("pruning the outbox, messages/s", from_outbox, AtLeast(10.0 * USUAL_RATE));
    figures.judge("pruning the inbox, messages/s", from_inbox, AtLeast(10.0 * USUAL_RATE));
}
