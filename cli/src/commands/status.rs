use std::io::IsTerminal;
use std::time::Duration;

use indicatif::HumanBytes;

use super::{Context, write_finding, write_not_checked};
use crate::output::{self, Text, brief, counted, moment, optional_span, span};
use crate::query::status::{self, ConsumerStatus, QueueStatus, Status};
use crate::query::{Verdict, describe};
use crate::typed;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Only this queue
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    queue: Option<String>,
    /// Refresh until Ctrl-C, every 2 s or as given; with --json, one line each time
    #[arg(long, value_name = "EVERY", num_args = 0..=1, default_missing_value = "2s", value_parser = typed::span)]
    watch: Option<Duration>,
}

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let sources = context.sources()?;
    let mut deployment = sources.open().await;
    let status = status::report(&deployment, flags.queue.as_deref()).await?;
    let Some(interval) = flags.watch else {
        context.print(&status, write);
        return Ok(status.verdict);
    };

    let mut latest = Ok(status);
    loop {
        let mut text = Text::default();
        match &latest {
            Ok(status) => write(&mut text, status),
            Err(error) => text.judged(Verdict::NotChecked, describe(error)),
        }
        text.heading(moment(chrono::Utc::now()));
        let is_read = match &latest {
            Ok(status) if context.json => output::print_json(status, false),
            Err(error) if context.json => output::print_json(&serde_json::json!({ "error": describe(error) }), false),
            _ if std::io::stdout().is_terminal() => output::print_bytes(b"\x1b[H\x1b[2J") && text.print(),
            _ => text.print(),
        };
        if !is_read {
            return Ok(Verdict::Fine);
        }
        tokio::time::sleep(interval.max(Duration::from_millis(100))).await;
        if !deployment.is_whole(&sources) {
            deployment = sources.open().await;
        }
        latest = status::report(&deployment, flags.queue.as_deref()).await;
    }
}

fn write(text: &mut Text, status: &Status) {
    if status.queues.is_empty() {
        text.line("There are no queues. Make one with: jetbox queue create NAME");
    }
    for queue in &status.queues {
        write_queue(text, queue);
    }
    write_not_checked(text, &status.not_checked);
}

fn write_queue(text: &mut Text, status: &QueueStatus) {
    let QueueStatus { queue, backlog, .. } = status;
    text.heading(format!("Queue {}, owner {}", queue.name, queue.owner.as_deref().unwrap_or("unknown")));
    let oldest =
        backlog.oldest_pending_seconds.map_or(String::new(), |oldest| format!(", the oldest {}", span(oldest)));
    let stream = status.stream.as_ref().map_or("unknown".to_owned(), |stream| {
        let fill = stream.fill.map_or("no size limit".to_owned(), |fill| format!("{:.0}% full", fill * 100.0));
        let (messages, bytes) = (counted(stream.messages, "message"), HumanBytes(stream.bytes));
        let (history, repairs) = (optional_span(stream.history_seconds), counted(queue.repairs, "repair"));
        format!("{messages}, {bytes}, {fill}; history {history} of {}; {repairs}", span(queue.stream_retention_seconds))
    });
    let stages = [
        ("relay", queue.leader.clone().unwrap_or("none".into())),
        ("outbox", format!("{} pending{oldest}; {} failed", backlog.pending, backlog.failed)),
        ("stream", stream),
    ];
    text.table(&[], stages.map(|(stage, state)| vec![stage.to_owned(), state]));
    text.gap();
    let header = ["CONSUMER", "OWNER", "INSTANCES", "LAG", "OLDEST", "RETRYING", "HELD", "DEAD", "TOP ERROR"];
    text.table(&header, status.consumers.iter().map(consumer_row));
    text.gap();
    status.all_findings().for_each(|finding| write_finding(text, "  ", finding));
}

fn consumer_row(consumer: &ConsumerStatus) -> Vec<String> {
    let (name, lag) = (consumer.name.clone(), consumer.lag.map_or("?".to_owned(), |lag| lag.to_string()));
    let Some(inbox) = &consumer.inbox else { return vec![name, "not checked".into(), "?".into(), lag] };
    vec![
        name,
        inbox.owner.clone().unwrap_or("unknown".into()),
        inbox.instances.to_string(),
        lag,
        optional_span(inbox.oldest_unprocessed_seconds),
        inbox.retrying.to_string(),
        inbox.held.to_string(),
        inbox.dead.to_string(),
        inbox.top_error.as_deref().map_or("-".into(), brief),
    ]
}
