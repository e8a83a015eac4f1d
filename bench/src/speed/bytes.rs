//! What a message takes on disk, and whether pruning gets rid of it quickly enough.

use std::time::{Duration, Instant};

use futures_util::future::join;
use jetbox_testkit::{DEADLINE, Database, Nats};

use super::consumer::check_effects;
use super::figures::Figures;
use super::figures::Target::{AtLeast, AtMost};
use super::{Flags, arrivals, lab, traffic};

/// The rate by which the manual gives the disk.
const USUAL_RATE: f64 = 1000.0;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    figures.heading("Bytes for each message, with indexes, after steady traffic");
    let (server, nats) = (lab::postgres().await, [Nats::start().await]);
    let (outbox, inbox) = (lab::outbox(&server, "shop", "").await, lab::inbox(&server, "points").await);
    let _programs = [lab::relay(&outbox, &nats), lab::consumer(&inbox, &nats, &["--retention=1s"])];
    lab::wait_until_reading(&inbox).await;
    let messages = traffic::pace(&outbox, 0, flags.seconds(500)).await.messages;
    check_effects(&inbox, messages).await;
    let stream = arrivals::connect(&nats[0]).await.get_stream(lab::STREAM).await.unwrap();
    let each = |bytes| bytes / messages as f64;
    figures.note("messages", messages);
    figures.judge("a message with its receipt", each(lab::outbox_bytes(&outbox).await), AtMost(520.0));
    figures.note("its copy on the stream", format!("{:.0}", each(stream.cached_info().state.bytes as f64)));
    figures.judge("an outcome", each(lab::inbox_bytes(&inbox).await), AtMost(230.0));

    outbox.run("select outbox.create_queue('orders', outbox_retention => '1 s', stream_retention => '1 s')").await;
    // An inbox counts its retention from the latest message, so a few more must come.
    let trickle = async {
        for n in messages.. {
            outbox.run(&format!("select emit('orders', {n}, {n}, 150)")).await;
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
    };
    let (from_outbox, from_inbox) = tokio::select! {
        rates = join(pruning_rate(&outbox, "outbox.message", messages), pruning_rate(&inbox, "inbox.outcome", messages)) => rates,
        () = trickle => unreachable!("the numbers do not end"),
    };
    figures.judge("pruning the outbox, messages/s", from_outbox, AtLeast(10.0 * USUAL_RATE));
    figures.judge("pruning the inbox, messages/s", from_inbox, AtLeast(10.0 * USUAL_RATE));
}

/// The rate from the last look at which all `messages` were there, until a tenth of them is left.
async fn pruning_rate(database: &Database, table: &str, messages: i64) -> f64 {
    let (asked, mut began) = (Instant::now(), Instant::now());
    loop {
        let (now, left) = (Instant::now(), database.number(&format!("select count(*) from {table}")).await);
        if left >= messages {
            began = now;
        } else if left <= messages / 10 {
            return (messages - left) as f64 / began.elapsed().as_secs_f64();
        }
        assert!(asked.elapsed() < DEADLINE, "{table} still has {left} rows");
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
}
