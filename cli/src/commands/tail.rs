use std::time::Duration;

use super::{Terminal, Urls, escaped};
use crate::output::moment;
use crate::query::fate::Fate;
use crate::query::tail::{Line, Tail};
use crate::query::{Verdict, describe, queues};
use crate::typed;

const TICK: Duration = Duration::from_millis(300);
const AFTER_AN_ERROR: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Flags {
    /// The queue
    #[arg(value_parser = typed::name)]
    queue: String,
    /// Only this consumer's outcomes
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    consumer: Option<String>,
    /// Only this event type
    #[arg(long = "type", value_name = "TYPE", value_parser = typed::word)]
    event_type: Option<String>,
    /// Begin with this many of the latest messages
    #[arg(long, short = 'n', value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u16).range(..=500))]
    last: u16,
    /// Also show each message's payload
    #[arg(long)]
    payloads: bool,
}

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    let queue = queues::named(&urls.open_databases().await?, &flags.queue).await?;
    let mut tail = Tail::new(&queue, flags.consumer.as_deref(), flags.payloads, flags.last).await?;
    let Flags { queue, last, event_type, .. } = &flags;
    out.line(format!("Queue {queue}: the latest {last} messages, and then a line for each step until Ctrl-C."));
    let is_wanted =
        |line: &&Line| event_type.as_ref().is_none_or(|one| one.eq_ignore_ascii_case(&line.message.event_type));
    while !out.is_closed.get() {
        match tail.poll().await {
            Ok((lines, skipped)) => {
                if skipped > 0 {
                    eprintln!("passed over about {skipped} messages, to keep up");
                }
                lines.iter().filter(is_wanted).for_each(|line| write(out, line));
                tokio::time::sleep(TICK).await;
            }
            Err(error) => {
                eprintln!("error: {}; trying again", escaped(&describe(&error)));
                tokio::time::sleep(AFTER_AN_ERROR).await;
            }
        }
    }
    Ok(Verdict::Fine)
}

fn write(out: &Terminal, line @ Line { message, consumers, payload, binary }: &Line) {
    out.json(line, false);
    let fates = consumers.iter().filter(|(_, fate)| **fate != Fate::NotPublished);
    let fates: String = fates.map(|(name, fate)| format!(", {name}: {fate}")).collect();
    let about =
        format!("{} {}:{} {}", message.event_type, message.aggregate_type, message.aggregate_id, message.message_id);
    out.line(format!("{}  {about}  {}{fates}", moment(message.enqueued_at), message.status));
    binary.iter().for_each(|summary| out.line(format!("    {summary}")));
    payload.iter().for_each(|payload| out.line(format!("    {payload}")));
}
