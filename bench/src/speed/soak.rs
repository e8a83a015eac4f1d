//! The whole path over time, under load and with pruning on.

use jetbox_testkit::Nats;

use super::consumer::{GROUPS, check_effects, time_to_effect};
use super::figures::Figures;
use super::figures::Target::AtMost;
use super::{Flags, lab, traffic};
use crate::usage::peak_megabytes;

const SAMPLES: u32 = 10;
/// Not shrunk with the rest: a message that waits longer than this for the consumer expires unread.
const RETENTION: &str = ", outbox_retention => '30 s', stream_retention => '30 s'";

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    let lasts = flags.seconds(600);
    figures.heading(format!("The whole path for {} s, at 500 transactions/s of 4 messages", lasts.as_secs()));
    let (server, nats) = (lab::postgres().await, [Nats::start().await]);
    let (outbox, inbox) = (lab::outbox(&server, "shop", RETENTION).await, lab::inbox(&server, "points").await);
    let options = [GROUPS, "--retention=1s"];
    let (relay, consumer) = (lab::relay(&outbox, &nats), lab::consumer(&inbox, &nats, &options));
    lab::wait_until_reading(&inbox).await;

    lab::flush_disk();
    let (mut written, mut samples) = (0, [const { Vec::new() }; 3]);
    for _ in 0..SAMPLES {
        written += traffic::pace(&outbox, written, lasts / SAMPLES).await.messages;
        let lag = written - inbox.number("select coalesce(max(id), 0) from effect").await;
        let sample = [lag as f64, lab::outbox_bytes(&outbox).await / 1e6, lab::inbox_bytes(&inbox).await / 1e6];
        samples.iter_mut().zip(sample).for_each(|(series, value)| series.push(value));
    }
    check_effects(&inbox, written).await;

    for (name, series) in ["lag, messages", "outbox, MB", "inbox, MB"].into_iter().zip(&samples) {
        figures.note(name, series.iter().map(|value| format!("{value:.0}")).collect::<Vec<_>>().join(", "));
    }
    // A second's worth of messages.
    figures.judge("largest lag, messages", samples[0].iter().copied().fold(0.0, f64::max), AtMost(2000.0));
    // Without pruning, each would be 1.43 times as large.
    for (name, series) in [("outbox", &samples[1]), ("inbox", &samples[2])] {
        figures.judge(&format!("{name}, at the end / at seven tenths"), series[9] / series[6], AtMost(1.1));
    }
    let (p50, p99) = time_to_effect(&inbox).await;
    figures.note("from enqueue to effect, p50, ms", format!("{p50:.1}"));
    figures.judge("from enqueue to effect, p99, ms", p99, AtMost(250.0));
    let memory = format!("relay {:.1}, consumer {:.1}", peak_megabytes(&relay), peak_megabytes(&consumer));
    figures.note("memory, MB", memory);
}
