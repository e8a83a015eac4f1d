use std::time::Duration;

use super::Context;
use crate::output::{self, Text, moment};
use crate::query::fate::Fate;
use crate::query::tail::{Line, Tail};
use crate::query::{Verdict, describe, queues};
use crate::typed;

const TICK: Duration = Duration::from_millis(300);
const AFTER_AN_ERROR: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(skip)]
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

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let queue = queues::named(&context.open_databases().await?, &flags.queue).await?;
    let mut tail = Tail::new(&queue, flags.consumer.as_deref(), flags.payloads, flags.last).await?;
    context.announce(|text| {
        text.line(format!(
            "Queue {}: the latest {} messages, and then a line for each step until Ctrl-C.",
            flags.queue, flags.last
        ))
    });
    let is_wanted =
        |line: &&Line| flags.event_type.as_ref().is_none_or(|one| one.eq_ignore_ascii_case(&line.event_type));
    loop {
        match tail.look().await {
            Ok((lines, passed_over)) => {
                if passed_over > 0 {
                    eprintln!("passed over about {passed_over} messages, to keep up");
                }
                if !lines.iter().filter(is_wanted).all(|line| show(context, line)) {
                    return Ok(Verdict::Fine);
                }
                tokio::time::sleep(TICK).await;
            }
            Err(error) => {
                eprintln!("error: {}; trying again", output::plain(&describe(&error)));
                tokio::time::sleep(AFTER_AN_ERROR).await;
            }
        }
    }
}

/// False if nobody reads any more.
fn show(context: &Context, line: &Line) -> bool {
    if context.json {
        return output::print_json(line, false);
    }
    let Line { message_id, event_type, aggregate_type, aggregate_id, standing, .. } = line;
    let fates = standing.consumers.iter().filter(|(_, fate)| **fate != Fate::NotPublished);
    let fates: String = fates.map(|(name, fate)| format!(", {name}: {}", fate.words())).collect();
    let (mut text, time, status) = (Text::default(), moment(line.enqueued_at), &standing.outbox_status);
    text.line(format!("{time}  {event_type} {aggregate_type}:{aggregate_id} {message_id}  {status}{fates}"));
    line.payload.iter().for_each(|payload| text.line(format!("    {payload}")));
    text.print()
}
