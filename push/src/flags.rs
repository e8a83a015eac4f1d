//! The command line, and the consumer that it describes.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use jetbox_consumer::{Consumer, Contract, Mode, Order, Retry, Start};
use jetbox_core::wire;
use jetbox_runtime::program::{BrokerFlags, DatabaseFlags, LogFlags, typed};

use crate::format::Format;
use crate::target::{Target, TargetFlags};

/// Sends a queue's messages to an application, a webhook or a JetStream subject, in order, with retries and dead
/// letters. Instances with the same --consumer and database share the work.
#[derive(Parser)]
#[command(version)]
pub struct Flags {
    /// The queue to read
    #[arg(long, value_name = "NAME", value_parser = typed::name, required_unless_present = "stream")]
    queue: Option<String>,
    /// In place of a queue, read this JetStream stream, which Jetbox does not feed; a message's type is its subject
    #[arg(long, value_name = "NAME", value_parser = typed::word, conflicts_with = "queue")]
    stream: Option<String>,
    /// Read only the stream's subjects that match this, such as 'orders.*.paid'
    #[arg(long, value_name = "FILTER", value_parser = typed::word, conflicts_with = "queue")]
    subject: Option<String>,
    /// Keep order within each value of this header [default: within the whole stream]
    #[arg(long, value_name = "NAME", value_parser = typed::word, conflicts_with = "queue")]
    key_header: Option<String>,
    /// This consumer's name; another name is another consumer, which gets everything again
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    consumer: String,
    /// Where a new consumer begins: beginning, now, or a time such as 2026-06-30T10:00Z
    #[arg(long, value_name = "WHEN", default_value = "beginning", value_parser = start)]
    start: Start,
    #[command(flatten)]
    pub target: TargetFlags,
    /// What shows that a message is done [default: after-commit; after-call for nats:]
    #[arg(long, value_enum, ignore_case = true)]
    ack: Option<Ack>,
    /// What is sent [default: envelope; raw for --stream]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Send only this event type, and record the others as ignored; may be repeated [default: every type]
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = typed::word)]
    types: Vec<String>,
    /// A contract file that lists the events which the application reads. It is recorded for `jetbox contract`, and a
    /// message that it neither reads nor ignores waits
    #[arg(long, value_name = "FILE", conflicts_with = "types")]
    contract: Option<PathBuf>,
    /// Be the engine of a Jetbox library, which starts this program and speaks to it on standard input and output
    #[arg(long, conflicts_with_all = ["types", "contract", "ack", "format"])]
    pub pipe: bool,

    /// How long a request may take
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = typed::span)]
    timeout: Duration,
    /// How many requests this instance makes at once
    #[arg(long, value_name = "REQUESTS", default_value_t = 8)]
    concurrency: usize,
    /// At most this many requests from this instance, such as 50/s or 100/5m
    #[arg(long, value_name = "REQUESTS/TIME", value_parser = rate)]
    rate_limit: Option<(u32, Duration)>,
    #[command(flatten)]
    pub retry: RetryFlags,
    /// What a failing message does to the later ones of its aggregate
    #[arg(long, value_enum, ignore_case = true, default_value = "strict")]
    order: Ordering,
    /// Take turns among this header's values, so that a slow, throttled or failing tenant holds back only itself
    #[arg(long, value_name = "NAME", value_parser = typed::word)]
    tenant_header: Option<String>,
    /// For how long failures of every message spend no attempts [default: 1d]
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    outage_limit: Option<Duration>,
    /// How many messages this instance fetches ahead
    #[arg(long, value_name = "MESSAGES", default_value_t = 2048)]
    prefetch: usize,
    /// How many bytes those may have
    #[arg(long, value_name = "BYTES", default_value_t = 8 << 20)]
    prefetch_bytes: usize,
    /// How long after an instance dies or freezes the others take its partitions [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    lease: Option<Duration>,
    /// How long open requests get to finish after SIGTERM [default: 25s]
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    shutdown_timeout: Option<Duration>,
    /// How long outcomes are kept, if copies cannot come for longer [default: 30d]
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    retention: Option<Duration>,
    /// Whom to call about this consumer
    #[arg(long, value_name = "TEXT")]
    owner: Option<String>,
    /// How long a message may take from enqueue to effect before reports call it late
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    latency_objective: Option<Duration>,
    /// How long a dead letter may lie before reports call it overdue
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    dead_letter_objective: Option<Duration>,

    /// Serve /healthz, /readyz and /metrics here, such as 0.0.0.0:9465
    #[arg(long, env = "JETBOX_HTTP_ADDR", value_name = "HOST:PORT")]
    pub http_addr: Option<String>,
    #[command(flatten)]
    pub database: DatabaseFlags,
    #[command(flatten)]
    pub broker: BrokerFlags,
    #[command(flatten)]
    pub log: LogFlags,
}

#[derive(Clone, Copy, clap::Args)]
pub struct RetryFlags {
    /// After this many failed attempts, a message is a dead letter [default: 10; 25 for a webhook]
    #[arg(long, value_name = "NUMBER")]
    attempts: Option<u32>,
    /// The wait after the first failure, which doubles with each further one
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = typed::span)]
    backoff: Duration,
    /// The longest of those waits [default: 5m; 8h for a webhook]
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    max_backoff: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Ack {
    /// The application has called inbox.claim_delivery and committed, so its writes happen once
    #[value(alias = "after_commit")]
    AfterCommit,
    /// The target has answered with success; after a crash it may get a message again
    #[value(alias = "after_call")]
    AfterCall,
}

#[derive(Clone, Copy, ValueEnum)]
enum Ordering {
    /// They wait while it is retried, and while it is a dead letter
    Strict,
    /// They wait only while it is retried
    #[value(alias = "past_dead_letters")]
    PastDeadLetters,
    /// They never wait, and may be sent at the same time
    None,
}

fn start(text: &str) -> Result<Start, String> {
    match text.trim().to_lowercase().as_str() {
        "beginning" => Ok(Start::Beginning),
        "now" => Ok(Start::Now),
        _ => typed::time(text).map(Start::At).map_err(|advice| format!("give beginning, now or a time; {advice}")),
    }
}

fn rate(text: &str) -> Result<(u32, Duration), String> {
    let (requests, period) = text.split_once('/').unwrap_or((text, "s"));
    let period = typed::span(period).or_else(|_| typed::span(&format!("1{}", period.trim())));
    requests.trim().parse().ok().zip(period.ok()).ok_or_else(|| "write it like 50/s or 100/5m".into())
}

impl RetryFlags {
    /// The given settings, with these flags for those that are missing.
    pub fn or(self, attempts: Option<u32>, backoff: Option<Duration>, max_backoff: Option<Duration>) -> Self {
        let backoff = backoff.unwrap_or(self.backoff);
        Self { attempts: attempts.or(self.attempts), backoff, max_backoff: max_backoff.or(self.max_backoff) }
    }

    /// Standard Webhooks advises retries over several days, because the sender's operators cannot repair the receiver.
    pub fn policy(self, is_webhook: bool) -> Retry {
        let (attempts, longest) = if is_webhook { (25, Duration::from_hours(8)) } else { (10, Duration::from_mins(5)) };
        Retry::attempts(self.attempts.unwrap_or(attempts)).backoff(self.backoff, self.max_backoff.unwrap_or(longest))
    }
}

impl Flags {
    /// The queue's name, or `stream:NAME`.
    pub fn queue(&self) -> String {
        self.stream.as_deref().map(wire::foreign_queue).or(self.queue.clone()).expect("clap requires one")
    }

    pub fn format(&self) -> Format {
        self.format.unwrap_or(if self.stream.is_some() { Format::Raw } else { Format::Envelope })
    }

    /// Whether the target claims its messages in this database.
    pub fn mode(&self, target: &Target) -> Result<Mode, &'static str> {
        match (target, self.ack) {
            (Target::Nats(_), Some(Ack::AfterCommit)) => {
                Err("a nats: target cannot claim; leave out --ack after-commit")
            }
            (Target::Nats(_), _) | (_, Some(Ack::AfterCall)) => Ok(Mode::Call),
            (Target::Http(_), _) => Ok(Mode::ClaimingCall),
        }
    }

    /// What the target reads and ignores: as in `--contract`, or the types of `--type`, or everything.
    pub fn reads(&self) -> Result<Contract, String> {
        // With a name that no event type can have, the consumer would silently ignore every message.
        let is_type = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if self.stream.is_none() && !self.types.iter().all(is_type) {
            return Err("--type takes whole event types, with commas between and no wildcard".into());
        }
        let Some(file) = &self.contract else {
            let mut reads = Contract::producer(self.queue());
            (reads.takes_other_types, reads.ignores_other_types) = (self.types.is_empty(), !self.types.is_empty());
            reads.takes.clone_from(&self.types);
            return Ok(reads);
        };
        let refuse = |why: &dyn std::fmt::Display| format!("--contract {}: {why}", file.display());
        let text = std::fs::read(file).map_err(|error| refuse(&error))?;
        let reads: Contract = serde_json::from_slice(&text).map_err(|error| refuse(&error))?;
        match &reads.consumer {
            _ if reads.queue != self.queue() => Err(refuse(&format!("it is for queue {:?}", reads.queue))),
            Some(name) if *name != self.consumer => Err(refuse(&format!("it is for consumer {name:?}"))),
            _ if reads.events.is_empty() && reads.takes.is_empty() && !reads.takes_other_types => {
                Err(refuse(&"it reads no event"))
            }
            _ => Ok(reads),
        }
    }

    /// A consumer with no handler yet, which ignores what `reads` ignores.
    pub fn consumer(&self, reads: &Contract, is_webhook: bool) -> Consumer {
        let order = match self.order {
            Ordering::Strict => Order::Strict,
            Ordering::PastDeadLetters => Order::PastDeadLetters,
            Ordering::None => Order::None,
        };
        let mut consumer = Consumer::new(&self.consumer, self.queue(), self.start)
            .order(order)
            .retry(self.retry.policy(is_webhook))
            .timeout(self.timeout)
            .concurrency(self.concurrency)
            .prefetch(self.prefetch, self.prefetch_bytes);
        consumer = reads.ignores.iter().fold(consumer, Consumer::ignore);
        if reads.ignores_other_types {
            consumer = consumer.ignore_other_types();
        }
        if let Some((requests, period)) = self.rate_limit {
            consumer = consumer.rate_limit_per_instance(requests, period);
        }
        consumer = self.subject.iter().fold(consumer, Consumer::subject);
        consumer = self.key_header.iter().fold(consumer, Consumer::key_header);
        consumer = self.tenant_header.iter().fold(consumer, Consumer::tenant_header);
        consumer = self.outage_limit.into_iter().fold(consumer, Consumer::outage_limit);
        consumer = self.lease.into_iter().fold(consumer, Consumer::lease);
        consumer = self.shutdown_timeout.into_iter().fold(consumer, Consumer::shutdown_timeout);
        consumer = self.retention.into_iter().fold(consumer, Consumer::retention);
        consumer = self.latency_objective.into_iter().fold(consumer, Consumer::latency_objective);
        consumer = self.dead_letter_objective.into_iter().fold(consumer, Consumer::dead_letter_objective);
        self.owner.iter().fold(consumer, Consumer::owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_is_retried_for_days_unless_the_flags_say_otherwise() {
        let flags = |more: &str| {
            Flags::parse_from(
                format!("push --queue q --consumer c --to http://a --database-url postgres://{more}").split(' '),
            )
        };
        let policy = |attempts, longest| Retry::attempts(attempts).backoff(Duration::from_secs(1), longest);
        assert_eq!(flags("").retry.policy(false), Retry::default());
        assert_eq!(flags("").retry.policy(true), policy(25, Duration::from_hours(8)));
        assert_eq!(flags(" --attempts 3 --max-backoff 1m").retry.policy(true), policy(3, Duration::from_mins(1)));
    }

    #[test]
    fn a_rate_is_read_as_people_write_it() {
        for (text, seconds) in [("50/s", 1), ("50", 1), (" 50 / Min ", 60), ("50/5m", 300), ("50/second", 1)] {
            assert_eq!(rate(text), Ok((50, Duration::from_secs(seconds))), "{text}");
        }
        assert!(["0.5/s", "50/", "fast"].iter().all(|text| rate(text).is_err()));
    }
}
