use std::time::Duration;

use jetbox_core::Queue;
use serde_json::json;

use super::Context;
use super::change::AuthorFlags;
use crate::output::span;
use crate::query::{Verdict, queues};
use crate::typed;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the queues and their settings; this is the default
    List,
    /// Create a queue
    Create {
        /// 1 to 64 of a-z 0-9 _ -
        #[arg(value_parser = typed::word)]
        name: String,
        /// How many instances of one consumer can share the work; it can never change [default: 16]
        #[arg(long, value_name = "COUNT")]
        partitions: Option<u16>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a queue's settings
    Set {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        settings: Settings,
    },
    /// Stop publishing; messages wait in the outbox
    Pause(Target),
    /// Publish again
    Resume(Target),
    /// Take a stopped consumer out of reports; its inbox stays
    Forget {
        #[command(flatten)]
        target: Target,
        /// The consumer
        #[arg(value_parser = typed::name)]
        consumer: String,
    },
}

#[derive(clap::Args)]
struct Target {
    /// The queue
    #[arg(value_parser = typed::name)]
    name: String,
    #[command(flatten)]
    author: AuthorFlags,
}

#[derive(clap::Args)]
struct Settings {
    /// Whom to call about it
    #[arg(long, value_name = "TEAM", value_parser = typed::word)]
    owner: Option<String>,
    /// How many JetStream nodes keep the stream
    #[arg(long, value_name = "COUNT")]
    replicas: Option<u8>,
    /// The largest payload that enqueue accepts
    #[arg(long, value_name = "BYTES")]
    max_payload_bytes: Option<u32>,
    /// How long the outbox keeps a published message
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    outbox_retention: Option<Duration>,
    /// How long the stream keeps a message; shortening it drops older ones at once, read or not
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    stream_retention: Option<Duration>,
    /// The size at which the stream takes no more; 0 for no limit
    #[arg(long, value_name = "BYTES")]
    stream_max_bytes: Option<u64>,
    /// The backlog at which producers are asked to slow down; 0 for never
    #[arg(long, value_name = "COUNT")]
    max_backlog: Option<u64>,
    /// The age of a waiting message at which producers are asked to slow down; 0 for never
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    max_age: Option<Duration>,
}

fn given<T>(queue: Queue, value: Option<T>, set: fn(Queue, T) -> Queue) -> Queue {
    value.into_iter().fold(queue, set)
}

impl Settings {
    fn apply_to(self, queue: Queue) -> Queue {
        let queue = given(given(queue, self.owner, Queue::owner), self.replicas, Queue::replicas);
        let queue = given(queue, self.max_payload_bytes, Queue::max_payload_bytes);
        let queue = given(queue, self.outbox_retention, Queue::outbox_retention);
        let queue = given(queue, self.stream_retention, Queue::stream_retention);
        let queue = given(queue, self.stream_max_bytes, Queue::stream_max_bytes);
        given(given(queue, self.max_backlog, Queue::max_backlog), self.max_age, Queue::max_age)
    }
}

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let command = flags.command.unwrap_or(Command::List);
    let deployment = if matches!(command, Command::Forget { .. }) {
        context.open().await?
    } else {
        context.open_databases().await?
    };
    let outbox = deployment.outbox()?;
    let changed = match command {
        Command::List => None,
        Command::Create { name, partitions, settings } => {
            let queue = settings.apply_to(given(Queue::new(&name), partitions, Queue::partitions));
            outbox.in_time(queue.create(&outbox.pool)).await?;
            Some(name)
        }
        Command::Set { target, settings } => {
            let known = queues::named(outbox, &target.name).await?;
            outbox.in_time(settings.apply_to(Queue::new(&known.name)).create(&outbox.pool)).await?;
            queues::record_action(outbox, &known, "set", &target.author.author()).await?;
            Some(target.name)
        }
        Command::Pause(target) => {
            queues::set_paused(outbox, &target.name, true, &target.author.author()).await.map(|()| Some(target.name))?
        }
        Command::Resume(target) => queues::set_paused(outbox, &target.name, false, &target.author.author())
            .await
            .map(|()| Some(target.name))?,
        Command::Forget { target, consumer } => {
            queues::forget_consumer(&deployment, &target.name, &consumer, &target.author.author()).await?;
            Some(target.name)
        }
    };

    let queues = queues::list(outbox, changed.as_deref()).await?;
    context.print(&json!({ "queues": queues }), |text, _| {
        if queues.is_empty() {
            text.line("There are no queues. Make one with: jetbox queue create NAME");
        }
        let limit = |limit: i64| if limit == 0 { "-".to_owned() } else { limit.to_string() };
        let rows = queues.iter().map(|queue| {
            vec![
                queue.name.clone(),
                if queue.paused { "paused" } else { "open" }.to_owned(),
                queue.owner.clone().unwrap_or("-".into()),
                queue.partitions.to_string(),
                queue.replicas.to_string(),
                span(queue.outbox_retention_seconds),
                span(queue.stream_retention_seconds),
                limit(queue.stream_max_bytes),
                format!("{} or {}", limit(queue.max_backlog), span(queue.max_age_seconds)),
                queue.seen_consumers.join(" "),
            ]
        });
        let header = [
            "QUEUE",
            "STATE",
            "OWNER",
            "PARTITIONS",
            "REPLICAS",
            "OUTBOX",
            "STREAM",
            "MAX BYTES",
            "SLOW DOWN AT",
            "CONSUMERS",
        ];
        text.table(&header, rows);
    });
    Ok(Verdict::Fine)
}
