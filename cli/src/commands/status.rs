use std::pin::pin;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;

use super::{Terminal, Urls};
use crate::output::{brief, counted, moment, optional_span, span};
use crate::query::observed::{ConsumerStatus, QueueStatus, Status};
use crate::query::{Verdict, describe, diagnosis, status};
use crate::typed;

#[derive(clap::Args)]
pub struct Flags {
    /// Only this queue
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    queue: Option<String>,
    /// Refresh until Ctrl-C, every 2 s or as given; with --json, one line each time
    #[arg(long, value_name = "EVERY", num_args = 0..=1, default_missing_value = "2s", value_parser = typed::span)]
    watch: Option<Duration>,
}

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    let Some(interval) = flags.watch else {
        let status = status::report(&urls.open().await?, flags.queue.as_deref()).await?;
        out.report(&status, write);
        return Ok(status.verdict);
    };

    let mut watch = status::Watch::open(urls.sources()?).await;
    let mut latest = watch.next(flags.queue.as_deref()).await?;
    let (interval, mut taken) = (interval.max(Duration::from_millis(100)), Instant::now());
    while show(out, &latest) {
        let mut next = pin!(async {
            tokio::time::sleep(interval).await;
            watch.next(flags.queue.as_deref()).await
        });
        let answer = loop {
            if let Ok(answer) = tokio::time::timeout(interval + Duration::from_secs(1), &mut next).await {
                break answer;
            }
            if let Some(stale) = diagnosis::of_sample(taken.elapsed(), interval) {
                latest.findings.retain(|finding| finding.code != stale.code);
                latest.verdict = latest.verdict.max(stale.verdict);
                latest.findings.push(stale);
                show(out, &latest);
            }
        };
        let unread = |why: String| Status {
            verdict: Verdict::NotChecked,
            sampled_at: chrono::Utc::now(),
            not_checked: vec![why.clone()],
            error: Some(why),
            ..Status::default()
        };
        (latest, taken) = (answer.unwrap_or_else(|error| unread(describe(&error))), Instant::now());
    }
    Ok(Verdict::Fine)
}

/// Prints one refresh of `--watch`. Returns false once the output has been closed.
fn show(out: &Terminal, status: &Status) -> bool {
    out.json(status, false);
    out.clear();
    write(out, status);
    out.heading(format!("As of {}", moment(status.sampled_at)));
    !out.is_closed.get()
}

fn write(out: &Terminal, status: &Status) {
    status.findings.iter().for_each(|finding| out.finding("", finding));
    if status.queues.is_empty() && status.error.is_none() && status.not_checked.is_empty() {
        out.line("There are no queues. Make one with: jetbox queue create NAME");
    }
    status.queues.iter().for_each(|queue| write_queue(out, queue));
    out.not_checked(&status.not_checked);
}

fn write_foreign_stream(out: &Terminal, name: &str, status: &QueueStatus) {
    out.heading(format!("Stream {name}, which Jetbox does not feed"));
    let stream = status.stream.as_ref().map_or("unknown".to_owned(), |stream| {
        let (messages, history) = (counted(stream.messages, "message"), optional_span(stream.history_seconds));
        format!("{messages}, {}; history {history}", HumanBytes(stream.bytes))
    });
    out.table(&[], [vec!["stream".to_owned(), stream]]);
}

/// A queue's relay, outbox and stream.
fn write_stages(out: &Terminal, status: &QueueStatus) {
    let QueueStatus { queue, backlog, .. } = status;
    out.heading(format!("Queue {}, owner {}", queue.title, queue.owner.as_deref().unwrap_or("unknown")));
    let oldest =
        backlog.oldest_pending_seconds.map_or(String::new(), |oldest| format!(", the oldest {}", span(oldest)));
    let stream = status.stream.as_ref().map_or("unknown".to_owned(), |stream| {
        let fill = stream.fill.map_or("no size limit".to_owned(), |fill| format!("{:.0}% full", fill * 100.0));
        let (messages, bytes) = (counted(stream.messages, "message"), HumanBytes(stream.bytes));
        let (history, repairs) = (optional_span(stream.history_seconds), counted(queue.repairs, "repair"));
        format!("{messages}, {bytes}, {fill}; history {history} of {}; {repairs}", span(queue.stream_retention_seconds))
    });
    let (pending, held) = (backlog.pending_in_words(), backlog.held_in_words());
    let outbox = format!("{pending} pending{oldest}; {} failed; {held} held", backlog.failed);
    let stages = [("relay", queue.leader.clone().unwrap_or("none".into())), ("outbox", outbox), ("stream", stream)];
    out.table(&[], stages.map(|(stage, state)| vec![stage.to_owned(), state]));
}

fn write_queue(out: &Terminal, status: &QueueStatus) {
    match jetbox_core::wire::foreign_stream(&status.queue.name) {
        Some(name) => write_foreign_stream(out, name, status),
        None => write_stages(out, status),
    }
    out.gap();
    let header = ["CONSUMER", "OWNER", "INSTANCES", "LAG", "OLDEST", "RETRYING", "HELD", "DEAD", "TOP ERROR"];
    out.table(&header, status.consumers.iter().map(consumer_row));
    out.gap();
    let tenants = Vec::from_iter(status.consumers.iter().flat_map(tenant_rows));
    if !tenants.is_empty() {
        out.table(&["CONSUMER", "TENANT", "BACKLOG", "OLDEST", "RETRYING", "DEAD", "LATEST ERROR"], tenants);
        out.gap();
    }
    status.all_findings().for_each(|finding| out.finding("  ", finding));
}

fn consumer_row(consumer: &ConsumerStatus) -> Vec<String> {
    let (name, lag) = (consumer.title.clone(), consumer.lag_in_words());
    let Some(inbox) = &consumer.inbox else {
        return vec![name, "not checked".into(), "?".into(), lag, consumer.oldest_in_words()];
    };
    vec![
        name,
        inbox.owner.clone().unwrap_or("unknown".into()),
        format!("{}{}", inbox.instances, if inbox.paused { " (paused)" } else { "" }),
        lag,
        consumer.oldest_in_words(),
        inbox.retrying.to_string(),
        inbox.held.to_string(),
        inbox.dead.to_string(),
        inbox.top_error.as_deref().map_or("-".into(), brief),
    ]
}

fn tenant_rows(consumer: &ConsumerStatus) -> impl Iterator<Item = Vec<String>> {
    consumer.inbox.iter().flat_map(|inbox| &inbox.tenants).flat_map(|tenants| &tenants.worst).map(|tenant| {
        vec![
            consumer.title.clone(),
            tenant.title(),
            tenant.backlog.to_string(),
            optional_span(tenant.oldest_seconds),
            tenant.retrying.to_string(),
            tenant.dead.to_string(),
            tenant.latest_error.as_deref().map_or("-".into(), brief),
        ]
    })
}
