mod adopt;
mod delete;
mod grow;

use std::time::Duration;

use jetbox_core::Queue;
use serde_json::{Value, json};

use super::Context;
use super::change::ChangeFlags;
use crate::change::consumer::{self, InboxFate};
use crate::change::queue::{self, Edit, Edited};
use crate::output::{Text, span};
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
    Grow(grow::Flags),
    /// Delete a queue, with its messages and its stream
    Delete(delete::Flags),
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

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let is_new = matches!(flags.command, Some(Command::Create { .. }));
    let (Target { name, change }, edit) = match flags.command.unwrap_or(Command::List) {
        Command::List => return list(context).await,
        Command::Adopt(target) => return adopt::run(context, target).await,
        Command::Grow(flags) => return grow::run(context, flags).await,
        Command::Delete(flags) => return delete::run(context, flags).await,
        Command::Forget { target, consumer, inbox_is_gone } => {
            return forget(
                context,
                target,
                &consumer,
                if inbox_is_gone { InboxFate::Deleted } else { InboxFate::Kept },
            )
            .await;
        }
        Command::Create { name, partitions, settings, change } => {
            let queue = settings.apply_to(given(Queue::new(&name), partitions, Queue::partitions));
            (Target { name, change }, Edit::Set(queue))
        }
        Command::Set { target, settings } => {
            let queue = settings.apply_to(Queue::new(&target.name));
            (target, Edit::Set(queue))
        }
        Command::Pause(target) => (target, Edit::Paused(true)),
        Command::Resume(target) => (target, Edit::Paused(false)),
    };
    let mut deployment = context.open_databases().await?;
    if !is_new {
        deployment = queues::named(&deployment, &name).await?.0;
    }
    let (outbox, author) = (deployment.outbox()?, Some(change.author()).filter(|_| !change.dry_run));
    let edited = queue::edit(outbox, &name, edit, author.as_ref()).await?;
    let queues = Vec::from_iter(queues::all(outbox).await?.into_iter().filter(|queue| queue.name == name));
    context.print(&json!({ "queues": queues, "dryRun": change.dry_run, "change": edited }), |text, _| {
        write_edit(text, &edited);
        if change.dry_run { text.line("Dry run: nothing was changed.") } else { write_queues(text, &queues) }
    });
    Ok(Verdict::Fine)
}

async fn list(context: &Context) -> anyhow::Result<Verdict> {
    let found = queues::find(&context.open_databases().await?, None).await?;
    let queues: Vec<_> = found.queues.into_iter().map(|(_, queue)| queue).collect();
    context.print(&json!({ "queues": queues, "notChecked": found.unread }), |text, _| {
        write_queues(text, &queues);
        super::write_not_checked(text, &found.unread);
    });
    Ok(Verdict::NotChecked.when(!found.unread.is_empty()))
}

async fn forget(
    context: &Context,
    Target { name, change }: Target,
    consumer: &str,
    inbox: InboxFate,
) -> anyhow::Result<Verdict> {
    let (deployment, queue) = queues::named(&context.open().await?, &name).await?;
    let author = Some(change.author()).filter(|_| !change.dry_run);
    consumer::forget(&deployment, &queue, consumer, inbox, author.as_ref()).await?;
    let queues = [queues::named(&deployment, &name).await?.1];
    context.print(&json!({ "queues": queues, "dryRun": change.dry_run }), |text, _| match change.dry_run {
        true => text.line(format!("Dry run: would take consumer {consumer} out of the reports of queue {name}.")),
        false => write_queues(text, &queues),
    });
    Ok(Verdict::Fine)
}

fn write_edit(text: &mut Text, Edited { old, new }: &Edited) {
    let Some(old) = old else { return };
    let shown = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    new.iter().for_each(|(name, value)| text.line(format!("{name}: from {} to {}", shown(&old[name]), shown(value))));
    text.gap();
}

fn write_queues(text: &mut Text, queues: &[queues::Queue]) {
    if queues.is_empty() {
        text.line("There are no queues. Make one with: jetbox queue create NAME");
    }
    let limit = |limit: i64| if limit == 0 { "-".to_owned() } else { limit.to_string() };
    let rows = queues.iter().map(|queue| {
        vec![
            queue.title.clone(),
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
}
