use std::collections::BTreeMap;

use anyhow::{Context as _, bail, ensure};
use jetbox_core::wire::check_name;
use serde_json::json;

use super::Context;
use super::change::ChangeFlags;
use crate::change::consumer::{self, InboxFate};
use crate::change::import::Import;
use crate::change::rerun;
use crate::output::{Text, brief, counted, moment, span};
use crate::query::consumers::Inbox;
use crate::query::past::Past;
use crate::query::stream::StreamView;
use crate::query::{Verdict, age, consumers, queues};
use crate::{files, typed};

const MOST_SHOWN: usize = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop it from taking messages, and wait until its running handlers have ended
    Pause(Flags),
    /// Let it go on
    Resume(Flags),
    /// Go on past a gap that cannot be filled, and accept the messages that were claimed and then failed
    Accept(Flags),
    /// Run messages again that it has processed
    Rerun {
        #[command(flatten)]
        flags: Flags,
        /// Message ids or aggregate ids
        #[arg(value_name = "ID", value_parser = typed::word, required_unless_present = "claimed_but_failed")]
        ids: Vec<String>,
        /// All whose claim has committed, though the application answered with an error
        #[arg(long, conflicts_with = "ids")]
        claimed_but_failed: bool,
    },
    /// Forget what a paused or stopped consumer has processed, so that it runs the queue's history again
    Reset(Flags),
    /// Delete a stopped consumer's inbox and durables
    Delete(Flags),
    /// Before its first start, mark the ids that an older system has processed
    #[command(mut_arg("queue", |queue| queue.required(true)))]
    Import {
        #[command(flatten)]
        flags: Flags,
        /// A file with one message id on each line, or a table with a header
        #[arg(long, value_name = "@FILE")]
        ids: String,
        /// The header of the column that has the ids [default: message_id, event_id or id]
        #[arg(long, value_name = "NAME")]
        column: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Flags {
    /// The consumer
    #[arg(value_parser = typed::name)]
    name: String,
    /// Its queue, if consumers of several queues have that name
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    queue: Option<String>,
    #[command(flatten)]
    change: ChangeFlags,
}

pub async fn run(context: &Context, command: Command) -> anyhow::Result<Verdict> {
    match command {
        Command::Pause(flags) => set_paused(context, flags, true).await,
        Command::Resume(flags) => set_paused(context, flags, false).await,
        Command::Accept(flags) => accept(context, flags).await,
        Command::Reset(flags) => reset(context, flags).await,
        Command::Delete(flags) => delete(context, flags).await,
        Command::Rerun { flags, ids, .. } => rerun(context, flags, &ids).await,
        Command::Import { flags, ids, column } => {
            import(context, flags, files::path(&ids).unwrap_or(&ids), column.as_deref()).await
        }
    }?;
    Ok(Verdict::Fine)
}

async fn set_paused(context: &Context, Flags { name, queue, change }: Flags, paused: bool) -> anyhow::Result<()> {
    let deployment = context.open_databases().await?;
    let target = Inbox::find(&deployment, &name, queue.as_deref()).await?;
    let (queue, mut is_new) = (&target.queue, target.is_paused() != paused);
    let what = format!("{target}, with {}", counted(target.instances, "running instance"));
    if !change.dry_run {
        let author = change.confirm("", false)?;
        let bar = context.progress("looks at its running handlers");
        is_new = target.set_paused(paused, &author, |count| bar.inc(count)).await?;
    }
    let who = Inbox::find(&deployment, &name, Some(queue)).await?.pause_in_words().await?;
    let report =
        json!({ "dryRun": change.dry_run, "consumer": name, "queue": queue, "paused": paused, "changed": is_new });
    context.print(&report, |text, _| {
        text.line(match (change.dry_run, is_new, paused) {
            (_, false, true) => format!("Paused already: {what}; {who}."),
            (_, false, false) => format!("Not paused: {what}; {who}."),
            (true, true, _) => format!("Dry run: would {} {what}.", if paused { "pause" } else { "resume" }),
            (false, true, true) => format!("Paused {what}. No handler runs any more."),
            (false, true, false) => format!("Resumed {what}."),
        });
        if paused {
            text.line("The outbox keeps its messages meanwhile, and they count towards the queue's back-pressure.");
        }
    });
    Ok(())
}

async fn accept(context: &Context, Flags { name, queue, change }: Flags) -> anyhow::Result<()> {
    let target = Inbox::find(&context.open_databases().await?, &name, queue.as_deref()).await?;
    let (mut stopped, mut failed) = (target.gaps.len() as i32, target.failed_claims as i32);
    let is_needed = stopped + failed > 0;
    context.announce(|text| {
        for (what, consequence) in target.to_accept() {
            text.line(what);
            text.judged(Verdict::Problem, consequence);
        }
    });
    if is_needed && !change.dry_run {
        (stopped, failed) = target.accept(&change.confirm("Accept that?", true)?).await?;
    }
    let report = json!({
        "dryRun": change.dry_run, "consumer": name, "queue": target.queue, "partitionsAtGap": stopped,
        "claimedButFailed": failed,
    });
    context.print(&report, |text, _| match (is_needed, change.dry_run) {
        (false, _) => text.line(format!("There is nothing to accept: {target} is at no gap, and has no failed claim.")),
        (true, true) => text.line("Dry run: would accept that."),
        (true, false) => text.line("Accepted. To find what is missing, see `jetbox reconcile`."),
    });
    Ok(())
}

async fn rerun(context: &Context, Flags { name, queue, change }: Flags, ids: &[String]) -> anyhow::Result<()> {
    let deployment = context.open().await?;
    let target = Inbox::find(&deployment, &name, queue.as_deref()).await?;
    let messages = rerun::select(&target, ids).await?;
    let (shown, what) = (&messages[..messages.len().min(MOST_SHOWN)], counted(messages.len(), "message"));
    context.announce(|text| {
        let row = |one: &rerun::Processed| {
            let about =
                [&one.event_type, &one.aggregate_type, &one.aggregate_id].map(|part| part.as_deref().unwrap_or("-"));
            vec![one.message_id.clone(), about.join(" "), one.answer.as_deref().map_or("-".into(), brief)]
        };
        if !shown.is_empty() {
            text.table(&["MESSAGE", "EVENT", "ANSWER"], shown.iter().map(row));
            text.line(format!("In all, {what}. Whatever {target} did for them, it does once more."));
            text.line("A call to an outside service has the same idempotency key as before.");
        }
    });
    let is_asked = messages.len() > 1 || ids.is_empty();
    let author = (!change.dry_run && !messages.is_empty()).then(|| change.confirm(&format!("Rerun {what}?"), is_asked));
    let changed = rerun::run(&deployment, &target, &messages, author.transpose()?.as_ref()).await?;
    let report = json!({
        "dryRun": change.dry_run, "consumer": name, "queue": target.queue, "selected": messages.len(),
        "changed": changed, "messages": shown,
    });
    context.print(&report, |text, _| match (messages.len() as u64, change.dry_run) {
        (0, _) => text.line("No message was claimed and then failed."),
        (_, true) => text.line(format!("Dry run: would rerun {what}.")),
        _ => text.line(format!("Asked {name} to run {} again.", counted(changed, "message"))),
    });
    let left = messages.len() as u64 - changed;
    ensure!(
        change.dry_run || left == 0,
        "{} changed meanwhile, and will not run; see `jetbox trace`",
        counted(left, "message")
    );
    Ok(())
}

fn write_tally(text: &mut Text, tally: &BTreeMap<String, i64>) {
    text.table(&[], tally.iter().map(|(status, count)| vec![count.to_string(), status.clone()]));
}

async fn reset(context: &Context, Flags { name, queue, change }: Flags) -> anyhow::Result<()> {
    let deployment = context.open().await?;
    let target = Inbox::find(&deployment, &name, queue.as_deref()).await?;
    ensure!(
        target.is_paused() || target.instances == 0 || target.unfinished.is_some() || change.dry_run,
        "nothing was changed; {name} is running, and would begin again before you could empty its tables; first run: \
         jetbox consumer pause {name} --queue {} --reason rebuild",
        target.queue
    );
    let (deployment, queue) = queues::named(&deployment, &target.queue).await?;
    let view =
        StreamView::of(&deployment, &queue).await.map_err(anyhow::Error::msg).context("the history is unknown")?;
    ensure!(view.info.is_some(), "the queue has no stream; a relay makes it");
    ensure!(
        target.numbers.is_empty()
            || view.label().is_some_and(|label| label.counts().any(|count| target.numbers.len() == usize::from(count))),
        "the queue was made anew, with another partition count; stop {name}, run `jetbox consumer delete`, and start it"
    );
    let Past { oldest, messages, gone_through } = Past::of(&deployment, &queue, &view).await?;
    let is_whole = gone_through.is_none() || gone_through < target.start_at;
    let staying = target.parked_by(gone_through).await?;
    context.announce(|text| {
        text.line(match oldest {
            Some(oldest) => {
                let (messages, ago) = (counted(messages, "message"), span(age(oldest)));
                format!("The history reaches back to {}, {ago} ago: {messages}.", moment(oldest))
            }
            None => "The history is empty: neither the outbox nor the stream has a message.".to_owned(),
        });
        if staying > 0 {
            let staying = counted(staying, "dead letter or waiting message");
            text.line(format!(
                "It keeps {staying} from before that, which would not come again. See `jetbox dlq list`."
            ));
        }
        if !is_whole {
            text.judged(Verdict::Problem, "Older messages have expired, and what is rebuilt will lack their effects.");
        }
        if let Some(start) = target.start_at {
            text.line(format!("Consumer {name} starts at {}, and passes over older ones.", moment(start)));
        }
    });
    let bar = context.progress("messages forgotten");
    let mut forgotten = target.tally().await?;
    forgotten.retain(|status, _| !matches!(&**status, "discarded" | "erased"));
    context.announce(|text| {
        text.heading(format!(
            "The history takes effect again, so empty its tables first. The outcomes that {target} forgets:"
        ));
        write_tally(text, &forgotten);
    });
    if !change.dry_run {
        let author = bar.suspend(|| change.confirm(&format!("Reset {name}?"), true))?;
        target.reset(gone_through, &author, |count| bar.inc(count)).await?;
    }
    drop(bar);
    let report = json!({
        "dryRun": change.dry_run, "consumer": name, "queue": queue.name, "forgotten": forgotten,
        "historyFrom": oldest, "historyIsWhole": is_whole, "messages": messages, "parkedKept": staying,
    });
    context.print(&report, |text, _| match (change.dry_run, target.is_paused()) {
        (true, _) => text.line(format!("Dry run: would reset {name}.")),
        (false, false) => text.line("Reset. It reads the history now, or when it next starts."),
        (false, true) => {
            text.line("Reset. It is still paused.");
            super::write_next(
                text,
                &format!("jetbox consumer resume {name} --queue {} --reason 'rebuild'", queue.name),
            );
        }
    });
    Ok(())
}

async fn delete(context: &Context, Flags { name, queue, change }: Flags) -> anyhow::Result<()> {
    let (deployment, bar) = (context.open().await?, context.progress("messages deleted"));
    let mut report = json!({ "dryRun": change.dry_run, "consumer": name, "queue": queue, "deleted": {} });
    let is_gone = consumer::candidates(&deployment, &name, queue.as_deref()).await?.is_empty()
        && consumer::was_deleted(&deployment, &name, queue.as_deref()).await?;
    if !is_gone {
        let target = Inbox::find(&deployment, &name, queue.as_deref()).await?;
        ensure!(target.instances == 0, "consumer {name} is still running; stop it first");
        let mut reported = Vec::new();
        for (deployment, queue) in queues::find_all(&deployment, None).await? {
            let is_it = |one: &consumers::Consumer| one.name == name && one.inbox.is_some();
            if queue.name == target.queue && consumers::of(&deployment, &queue).await?.iter().any(is_it) {
                consumer::forget(&deployment, &queue, &name, InboxFate::Deleted, None).await?;
                reported.push((deployment, queue));
            }
        }
        let tally = target.tally().await?;
        context.announce(|text| {
            text.line(format!("All of {target} goes for good, with its record of these messages:"));
            write_tally(text, &tally);
            text.line("If it is started again, it is a new consumer, and old messages can take effect once more.");
        });
        (report["queue"], report["deleted"]) = (json!(target.queue), json!(tally));
        if !change.dry_run {
            let author = bar.suspend(|| change.confirm(&format!("Delete {name}?"), true))?;
            for (deployment, queue) in &reported {
                consumer::forget(deployment, queue, &name, InboxFate::Deleted, Some(&author)).await?;
            }
            target.delete(&author).await?;
        }
    }
    if !change.dry_run {
        let swept = consumer::sweep(&deployment, |count| bar.inc(count)).await;
        swept.context("the consumer is deleted, but some of its inbox is left until you run this again")?;
    }
    drop(bar);
    context.print(&report, |text, _| match (change.dry_run, is_gone) {
        (true, _) => text.line(format!("Dry run: would delete {name}.")),
        (false, true) => text.line(format!("Consumer {name} was deleted before. Nothing is left of it.")),
        (false, false) => text.line(format!("Deleted consumer {name}.")),
    });
    Ok(())
}

async fn import(
    context: &Context,
    Flags { name, queue, change }: Flags,
    path: &str,
    column: Option<&str>,
) -> anyhow::Result<()> {
    let queue = queue.expect("it is required");
    check_name("a consumer's name", &name).and(check_name("a queue's name", &queue))?;
    let bar = context.progress("ids read");
    let import = Import::check(path, column, |count| bar.inc(count))?;
    let Import { count, ref first, ref last, .. } = import;
    drop(bar);

    let (named, deployment) = (context.sources()?.inboxes.len(), context.open_databases().await?);
    ensure!(deployment.unusable.is_empty(), "{}", deployment.unusable.join("; "));
    if deployment.has_producer() {
        queues::find(&deployment, Some(&queue)).await?;
    }
    let known = consumer::candidates(&deployment, &name, Some(&queue)).await?;
    ensure!(
        known.iter().all(|one| !one.has_read),
        "nothing was changed; {name} has already read queue {queue}, and ids can be imported only before that"
    );
    let database = match (&known[..], &deployment.inboxes[..]) {
        ([target], _) => &target.database,
        ([], [database, others @ ..]) if named == 1 || others.is_empty() => database,
        _ => bail!("give the consumer's database, and no other, with --inbox-url"),
    };
    let what = format!("{} as processed by consumer {name} of queue {queue}", counted(count, "id"));
    context.announce(|text| text.line(format!("This marks {what}, in {}: {first} to {last}.", database.label)));
    let (mut added, mut others) = (0, Vec::new());
    if !change.dry_run {
        let (author, bar) = (change.confirm("Import them?", true)?, context.progress("ids imported"));
        (added, others) = import.run(database, (&name, &queue), &author, |count| bar.inc(count)).await?;
    }
    let report = json!({ "dryRun": change.dry_run, "consumer": name, "queue": queue, "ids": count, "added": added });
    context.print(&report, |text, _| match change.dry_run {
        true => text.line(format!("Dry run: would import {}.", counted(count, "id"))),
        false => {
            let next = match others.join("; ") {
                others if others.is_empty() => format!("Start {name} now."),
                others => format!("Consumer {name} still waits for the import of {others}."),
            };
            text.line(format!("Imported {}, of which {added} were new. {next}", counted(count, "id")));
        }
    });
    Ok(())
}
