mod lifecycle;

use std::time::Duration;

use jetbox_core::Queue;
use serde_json::{Value, json};

use super::change::ChangeFlags;
use super::{Terminal, Urls};
use crate::change::consumer::{self};
use crate::change::queue::{self, Edit, Edited};
use crate::output::span;
use crate::query::{Deployment, Verdict, queues};
use crate::typed;

#[derive(clap::Args)]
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
        /// How many instances of one consumer can share the work; see `queue grow` [default: 16]
        #[arg(long, value_name = "COUNT")]
        partitions: Option<u16>,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        change: ChangeFlags,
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
    /// Add partitions, while messages flow and in their order
    Grow {
        #[command(flatten)]
        target: Target,
        /// The new count: a multiple of the present one, up to 256
        #[arg(long, value_name = "COUNT")]
        partitions: u16,
        /// Go ahead though another reader has a durable for single partitions, or something could not be checked
        #[arg(long)]
        force: bool,
    },
    /// Delete a queue, with its messages and its stream
    Delete {
        #[command(flatten)]
        target: Target,
        /// Go ahead though messages are unprocessed, or a consumer could not be checked
        #[arg(long)]
        force: bool,
    },
    /// Say that this database is the one that feeds the stream, as after a restore
    Adopt(Target),
    /// Take a stopped consumer out of reports, and keep no more messages for it; its inbox stays
    Forget {
        #[command(flatten)]
        target: Target,
        /// The consumer
        #[arg(value_parser = typed::name)]
        consumer: String,
        /// Its database no longer exists, so `jetbox erase` need not reach it
        #[arg(long)]
        inbox_is_gone: bool,
    },
}

#[derive(clap::Args)]
struct Target {
    /// The queue
    #[arg(value_parser = typed::name)]
    name: String,
    #[command(flatten)]
    change: ChangeFlags,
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
    /// How long the outbox keeps a published message, at least
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    outbox_retention: Option<Duration>,
    /// How long the outbox keeps a message, at most, for a consumer that is behind; 0 for no limit
    #[arg(long, value_name = "TIME", value_parser = typed::span)]
    max_retention: Option<Duration>,
    /// How long the stream keeps a message; shortening it drops older ones at once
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
        let queue = given(queue, self.max_retention, Queue::max_retention);
        let queue = given(queue, self.stream_retention, Queue::stream_retention);
        let queue = given(queue, self.stream_max_bytes, Queue::stream_max_bytes);
        given(given(queue, self.max_backlog, Queue::max_backlog), self.max_age, Queue::max_age)
    }
}

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    match flags.command.unwrap_or(Command::List) {
        Command::List => list(&urls.open_databases().await?, out).await,
        Command::Adopt(target) => target.adopt(&urls.open().await?, out).await,
        Command::Grow { target, partitions, force } => target.grow(&urls.open().await?, out, partitions, force).await,
        Command::Delete { target, force } => target.delete(&urls.open().await?, out, force).await,
        Command::Forget { target, consumer, inbox_is_gone } => target.forget(urls, out, &consumer, inbox_is_gone).await,
        Command::Create { name, partitions, settings, change } => {
            let queue = settings.apply_to(given(Queue::new(&name), partitions, Queue::partitions));
            Target { name, change }.edit(urls, out, Edit::Create(queue)).await
        }
        Command::Set { target, settings } => {
            target.edit(urls, out, Edit::Set(settings.apply_to(Queue::new(&target.name)))).await
        }
        Command::Pause(target) => target.edit(urls, out, Edit::Paused(true)).await,
        Command::Resume(target) => target.edit(urls, out, Edit::Paused(false)).await,
    }
}

async fn list(deployment: &Deployment, out: &Terminal) -> anyhow::Result<Verdict> {
    let found = queues::find(deployment, None).await?;
    let queues: Vec<_> = found.queues.into_iter().map(|(_, queue)| queue).collect();
    out.json(&json!({ "queues": queues, "notChecked": found.unread }), true);
    write_queues(out, &queues);
    out.not_checked(&found.unread);
    Ok(Verdict::Fine.or_not_checked(&found.unread))
}

impl Target {
    async fn edit(&self, urls: &Urls, out: &Terminal, edit: Edit) -> anyhow::Result<Verdict> {
        let (Self { name, change }, mut deployment) = (self, urls.open_databases().await?);
        if !matches!(edit, Edit::Create(_)) {
            deployment = queues::named(&deployment, name).await?.0;
        }
        let edited = queue::edit(deployment.outbox()?, name, edit, change.author().as_ref()).await?;
        let mut queues = queues::all(deployment.outbox()?).await?;
        queues.retain(|queue| queue.name == *name);
        change.report(out, json!({ "queues": queues, "change": edited }));
        write_edit(out, &edited);
        if change.dry_run {
            out.line("Dry run: nothing was changed.")
        } else {
            write_queues(out, &queues)
        }
        Ok(Verdict::Fine)
    }

    async fn forget(self, urls: &Urls, out: &Terminal, consumer: &str, is_gone: bool) -> anyhow::Result<Verdict> {
        let Self { name, change } = self;
        let (deployment, queue) = queues::named(&urls.open().await?, &name).await?;
        consumer::forget(&deployment, &queue, consumer, is_gone, change.author().as_ref()).await?;
        let queues = [queues::named(&deployment, &name).await?.1];
        change.report(out, json!({ "queues": queues }));
        match change.dry_run {
            true => out.line(format!("Dry run: would take consumer {consumer} out of the reports of queue {name}.")),
            false => write_queues(out, &queues),
        }
        Ok(Verdict::Fine)
    }
}

fn write_edit(out: &Terminal, Edited { old, new }: &Edited) {
    let Some(old) = old else { return };
    let shown = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    new.iter().for_each(|(name, value)| out.line(format!("{name}: from {} to {}", shown(&old[name]), shown(value))));
    out.gap();
}

fn write_queues(out: &Terminal, queues: &[queues::Queue]) {
    let Some(first) = queues.first() else {
        return out.line("There are no queues. Make one with: jetbox queue create NAME");
    };
    let limit = |limit: i64| if limit == 0 { "-".to_owned() } else { limit.to_string() };
    let columns = |queue: &queues::Queue| {
        [
            ("QUEUE", queue.title.clone()),
            ("STATE", if queue.paused { "paused" } else { "open" }.to_owned()),
            ("OWNER", queue.owner.clone().unwrap_or("-".into())),
            ("PARTITIONS", queue.partitions.to_string()),
            ("REPLICAS", queue.replicas.to_string()),
            ("OUTBOX", span(queue.outbox_retention_seconds)),
            ("STREAM", span(queue.stream_retention_seconds)),
            ("MAX BYTES", limit(queue.stream_max_bytes)),
            ("SLOW DOWN AT", format!("{} or {}", limit(queue.max_backlog), span(queue.max_age_seconds))),
            ("CONSUMERS", queue.seen_consumers.join(" ")),
        ]
    };
    let rows = queues.iter().map(|queue| columns(queue).map(|(_, cell)| cell).into());
    out.table(&columns(first).map(|(header, _)| header), rows);
}
