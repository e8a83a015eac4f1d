//! A consumer that writes each message down in `effect`, and misbehaves on request.

use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_consumer::{Consumer, Event, Failure, Handler, Message, Retry, Start, Transaction};
use jetbox_runtime::program::{self, BrokerFlags, DatabaseFlags, LogFlags};
use serde::Deserialize;

use crate::checker::Fact;

/// How the worker is started.
#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    #[command(flatten)]
    broker: BrokerFlags,
    #[command(flatten)]
    log: LogFlags,
    #[arg(long, value_parser = humantime::parse_duration)]
    lease: Option<Duration>,
    #[arg(long, value_name = "MESSAGES")]
    prefetch: Option<usize>,
    #[arg(long, value_parser = humantime::parse_duration)]
    objective: Option<Duration>,
    #[arg(long)]
    http_addr: Option<String>,
    #[arg(long, value_name = "MESSAGES", default_value_t = 1)]
    group: usize,
    /// Read this stream in place of the queue. Its subjects are the event types.
    #[arg(long)]
    stream: Option<String>,
    #[arg(long, requires = "stream")]
    key_header: Option<String>,
    #[arg(long, value_name = "NAME")]
    tenant_header: Option<String>,
    /// Fail one handler call in this many, at random
    #[arg(long)]
    fail_one_in: Option<u32>,
}

#[derive(Deserialize)]
struct Payload {
    #[serde(flatten)]
    fact: Fact,
    #[serde(default)]
    then: Option<Mischief>,
    failing_until: Option<DateTime<Utc>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mischief {
    Abort,
    Fail,
    Reject,
    Postpone,
    Linger,
}

/// Handled one at a time, alone or in groups.
#[derive(Deserialize)]
struct Single(Payload);

/// Handled in batches.
#[derive(Deserialize)]
struct Bulk(Payload);

impl Event for Single {
    const TYPE: &str = "Single";
    const AGGREGATE: &str = "Counter";
}

impl Event for Bulk {
    const TYPE: &str = "Bulk";
    const AGGREGATE: &str = "Counter";
}

/// How long a message that asks for it keeps its handler running.
pub const LINGER: Duration = Duration::from_secs(3);

async fn apply(mut tx: Transaction, payloads: Vec<Payload>, fail_one_in: Option<u32>) -> Result<(), Failure> {
    let facts = || payloads.iter().map(|payload| payload.fact);
    sqlx::query("insert into effect (aggregate, number, nonce) select * from unnest($1, $2, $3)")
        .bind(facts().map(|fact| fact.aggregate).collect::<Vec<_>>())
        .bind(facts().map(|fact| fact.number).collect::<Vec<_>>())
        .bind(facts().map(|fact| fact.nonce).collect::<Vec<_>>())
        .execute(&mut *tx)
        .await?;
    match payloads.iter().find_map(|payload| payload.then.as_ref()) {
        // Not `abort`, which may write a core file. The consumer gets no say either way.
        Some(Mischief::Abort) => std::process::exit(134),
        Some(Mischief::Fail) => return Err(Failure::retry("asked to")),
        Some(Mischief::Reject) => return Err(Failure::reject("asked to")),
        Some(Mischief::Postpone) => return Err(Failure::retry_after(Duration::from_secs(3600), "asked to")),
        Some(Mischief::Linger) => tokio::time::sleep(LINGER).await,
        None => {}
    }
    if payloads.iter().any(|payload| payload.failing_until > Some(Utc::now())) {
        return Err(Failure::retry("not yet"));
    }
    if fail_one_in.is_some_and(|calls| fastrand::u32(..calls) == 0) { Err("bad luck".into()) } else { Ok(()) }
}

/// Runs until SIGTERM.
pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let _logs = flags.log.install()?;
    let failing = flags.fail_one_in;
    let source = match &flags.stream {
        Some(stream) => Consumer::of_stream("counter", stream, Start::Beginning),
        None => Consumer::new("counter", "counts", Start::Beginning),
    };
    let mut consumer = flags
        .key_header
        .iter()
        .fold(source, Consumer::key_header)
        .on(move |tx, message: Message<Single>| apply(tx, vec![message.event.0], failing))
        .handler(Handler::batch_ack_after_commit(100, move |tx, batch: Vec<Message<Bulk>>| {
            apply(tx, batch.into_iter().map(|message| message.event.0).collect(), failing)
        }))
        .group_commit(flags.group)
        .retry(Retry::attempts(50).backoff(Duration::from_millis(20), Duration::from_secs(1)));
    if let Some(lease) = flags.lease {
        consumer = consumer.lease(lease);
    }
    if let Some(messages) = flags.prefetch {
        consumer = consumer.prefetch(messages, 32 << 20);
    }
    consumer = flags.tenant_header.iter().fold(consumer, Consumer::tenant_header);
    consumer = flags.objective.into_iter().fold(consumer, Consumer::latency_objective);
    let shutdown = program::shutdown_on_signal()?;
    if let Some(address) = &flags.http_addr {
        program::serve(address, program::routes(consumer.health())?, shutdown.clone()).await?;
    }
    Ok(consumer.run(flags.database.lazy_pool()?, flags.broker.broker()?, shutdown.cancelled()).await?)
}
