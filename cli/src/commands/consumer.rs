use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use chrono::{TimeDelta, Utc};
use jetbox_core::wire::{check_name, foreign_stream};
use serde_json::json;

use super::change::ChangeFlags;
use super::{Terminal, Urls};
use crate::change::consumer::{self};
use crate::change::import::Import;
use crate::change::rerun;
use crate::output::{brief, counted, moment, span};
use crate::query::consumers::Inbox;
use crate::query::past::Past;
use crate::query::queues::Queue;
use crate::query::stream::StreamView;
use crate::query::{Deployment, Verdict, age, consumers, queues};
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

pub async fn run(urls: &Urls, out: &Terminal, command: Command) -> anyhow::Result<Verdict> {
    match command {
        Command::Pause(flags) => flags.set_paused(&urls.open_databases().await?, out, true).await,
        Command::Resume(flags) => flags.set_paused(&urls.open_databases().await?, out, false).await,
        Command::Accept(flags) => flags.accept(&urls.open_databases().await?, out).await,
        Command::Reset(flags) => flags.reset(&urls.open().await?, out).await,
        Command::Delete(flags) => flags.delete(&urls.open().await?, out).await,
        Command::Rerun { flags, ids, .. } => flags.rerun(&urls.open().await?, out, &ids).await,
        Command::Import { flags, ids, column } => flags.import(urls, out, &ids, column.as_deref()).await,
    }?;
    Ok(Verdict::Fine)
}

/// Prints how many of the consumer's messages have each status, apart from the statuses in `except`.
async fn write_tally(out: &Terminal, target: &Inbox, except: &[&str]) -> anyhow::Result<BTreeMap<String, i64>> {
    let spinner = out.progress("messages counted");
    let mut tally = target.tally().await?;
    drop(spinner);
    tally.retain(|status, _| !except.contains(&status.as_str()));
    out.table(&[], tally.iter().map(|(status, count)| vec![count.to_string(), status.clone()]));
    Ok(tally)
}

/// How far back the consumer would reach after a reset.
async fn past_of(deployment: &Deployment, target: &Inbox) -> anyhow::Result<Past> {
    let name = &target.name;
    if target.is_foreign() {
        let view = StreamView::of(deployment, &Queue::foreign(&target.queue)).await.map_err(anyhow::Error::msg);
        let info = view.context("the history is unknown")?.info.context("its stream does not exist")?;
        return Ok(Past::of_foreign(&info, Utc::now() - TimeDelta::seconds(target.age_seconds as i64)));
    }
    let (deployment, queue) = queues::named(deployment, &target.queue).await?;
    let view = StreamView::of(&deployment, &queue).await.map_err(anyhow::Error::msg);
    let view = view.context("the history is unknown")?;
    let label = view.label().context("the queue has no stream; a relay makes it")?;
    ensure!(
        target.numbers.is_empty() || label.counts().any(|count| target.numbers.len() == usize::from(count)),
        "the queue was made anew, with another partition count; stop {name}, run `jetbox consumer delete`, and start it"
    );
    Past::of(&deployment, &queue, &view).await
}

impl Flags {
    async fn find(&self, deployment: &Deployment) -> anyhow::Result<Inbox> {
        Inbox::find(deployment, &self.name, self.queue.as_deref()).await
    }

    /// Prints the JSON report, with the names of the consumer and its queue added.
    fn report(&self, out: &Terminal, queue: impl serde::Serialize, mut report: serde_json::Value) {
        (report["consumer"], report["queue"]) = (json!(self.name), json!(queue));
        self.change.report(out, report);
    }

    async fn set_paused(&self, deployment: &Deployment, out: &Terminal, paused: bool) -> anyhow::Result<()> {
        let target = self.find(deployment).await?;
        let is_new = match self.change.confirm(None)? {
            Some(author) => target.set_paused(paused, &author, out.progress("looks at its running handlers")).await?,
            None => target.is_paused() != paused,
        };
        let what = format!("{target}, with {}", counted(target.instances, "running instance"));
        let who = target.last_pause_or_resume().await?;
        self.report(out, &target.queue, json!({ "paused": paused, "changed": is_new }));
        out.line(match (is_new, paused) {
            (false, true) => format!("Paused already: {what}; {who}."),
            (false, false) => format!("Not paused: {what}; {who}."),
            (_, true) => {
                self.change.outcome(format!("pause {what}"), format!("Paused {what}. No handler runs any more."))
            }
            (_, false) => self.change.outcome(format!("resume {what}"), format!("Resumed {what}.")),
        });
        if paused {
            out.line(consumer::while_paused(&target.queue));
        }
        Ok(())
    }

    async fn accept(&self, deployment: &Deployment, out: &Terminal) -> anyhow::Result<()> {
        let target = self.find(deployment).await?;
        let [mut stopped, mut failed] = [target.gaps.len() as i32, target.failed_claims as i32];
        for (what, consequence) in target.to_accept() {
            out.line(what);
            out.judged(Verdict::Problem, consequence);
        }
        if stopped + failed == 0 {
            out.line(format!("There is nothing to accept: {target} is at no gap, and has no failed claim."));
        } else {
            if let Some(author) = self.change.confirm("Accept that?".to_owned())? {
                [stopped, failed] = target.accept(&author).await?;
            }
            out.line(self.change.outcome("accept that", "Accepted. To find what is missing, see `jetbox reconcile`."));
        }
        self.report(out, &target.queue, json!({ "partitionsAtGap": stopped, "claimedButFailed": failed }));
        Ok(())
    }

    async fn rerun(&self, deployment: &Deployment, out: &Terminal, ids: &[String]) -> anyhow::Result<()> {
        let target = self.find(deployment).await?;
        let messages = rerun::select(&target, ids).await?;
        let (shown, what) = (&messages[..messages.len().min(MOST_SHOWN)], counted(messages.len(), "message"));
        let row = |one: &rerun::Processed| {
            let about = [&one.event_type, &one.aggregate_type, &one.aggregate_id];
            let about = about.map(|part| part.as_deref().unwrap_or("-")).join(" ");
            vec![one.message_id.clone(), about, one.answer.as_deref().map_or("-".into(), brief)]
        };
        let mut changed = 0;
        if messages.is_empty() {
            out.line("No message was claimed and then failed.");
        } else {
            out.table(&["MESSAGE", "EVENT", "ANSWER"], shown.iter().map(row));
            out.line(format!("In all, {what}. Whatever {target} did for them, it does once more."));
            out.line("A call to an outside service has the same idempotency key as before.");
            let author =
                self.change.confirm((messages.len() > 1 || ids.is_empty()).then(|| format!("Rerun {what}?")))?;
            changed = rerun::run(deployment, &target, &messages, author.as_ref()).await?;
            let done = format!("Asked {} to run {} again.", self.name, counted(changed, "message"));
            out.line(self.change.outcome(format!("rerun {what}"), done));
        }
        self.report(out, &target.queue, json!({ "selected": messages.len(), "changed": changed, "messages": shown }));
        let skipped = counted(messages.len() as u64 - changed, "message");
        let is_complete = self.change.dry_run || changed == messages.len() as u64;
        ensure!(is_complete, "{skipped} changed meanwhile, and will not run; see `jetbox trace`");
        Ok(())
    }

    async fn reset(&self, deployment: &Deployment, out: &Terminal) -> anyhow::Result<()> {
        let (Self { name, change, .. }, target) = (self, self.find(deployment).await?);
        let command = |verb| format!("jetbox consumer {verb} {name} --queue {} --reason", target.queue);
        ensure!(
            !target.is_reading() || change.dry_run,
            "nothing was changed; {name} is running, and would begin again before you could empty its tables; first run: \
             {} rebuild",
            command("pause")
        );
        let Past { oldest, messages, gone_through } = past_of(deployment, &target).await?;
        let is_whole = gone_through.is_none() || gone_through < target.start_at;
        let staying = target.parked_by(gone_through).await?;
        out.line(oldest.map_or(
            "The history is empty: neither the outbox nor the stream has a message.".into(),
            |time| {
                let (messages, ago) = (counted(messages, "message"), span(age(time)));
                format!("The history reaches back to {}, {ago} ago: {messages}.", moment(time))
            },
        ));
        if staying > 0 {
            let kept = counted(staying, "dead letter or waiting message");
            out.line(format!("It keeps {kept} from before that, which would not come again. See `jetbox dlq list`."));
        }
        if !is_whole {
            out.judged(Verdict::Problem, "Older messages have expired, and what is rebuilt will lack their effects.");
        }
        if let Some(start) = target.start_at {
            out.line(format!("Consumer {name} starts at {}, and passes over older ones.", moment(start)));
        }
        out.heading(format!(
            "The history takes effect again, so empty its tables first. The outcomes that {target} forgets:"
        ));
        let forgotten = write_tally(out, &target, &["discarded", "erased"]).await?;
        if let Some(author) = change.confirm(format!("Reset {name}?"))? {
            target.reset(gone_through, &author, out.progress("messages forgotten")).await?;
        }
        let report = json!({
            "forgotten": forgotten, "historyFrom": oldest, "historyIsWhole": is_whole, "messages": messages,
            "parkedKept": staying,
        });
        self.report(out, &target.queue, report);
        if target.is_paused() && !change.dry_run {
            out.line("Reset. It is still paused.");
            out.next(command("resume") + " 'rebuild'");
        } else {
            out.line(
                change.outcome(format!("reset {name}"), "Reset. It reads the history now, or when it next starts."),
            );
        }
        Ok(())
    }

    async fn delete(&self, deployment: &Deployment, out: &Terminal) -> anyhow::Result<()> {
        let Self { name, change, .. } = self;
        let (mut queue, mut tally) = (self.queue.clone(), BTreeMap::new());
        let mut done = format!("Consumer {name} was deleted before. Nothing is left of it.");
        if !consumer::was_deleted(deployment, name, queue.as_deref()).await? {
            let target = self.find(deployment).await?;
            ensure!(target.instances == 0, "consumer {name} is still running; stop it first");
            let mut its_queues = Vec::new();
            let queues = if target.is_foreign() { Vec::new() } else { queues::find_all(deployment, None).await? };
            for (deployment, queue) in queues {
                let is_it = |one: &consumers::Consumer| one.name == *name && one.inbox.is_some();
                if queue.name == target.queue && consumers::of(&deployment, &queue).await?.iter().any(is_it) {
                    consumer::forget(&deployment, &queue, name, true, None).await?;
                    its_queues.push((deployment, queue));
                }
            }
            out.line(format!("All of {target} goes for good, with its record of these messages:"));
            tally = write_tally(out, &target, &[]).await?;
            out.line("If it is started again, it is a new consumer, and old messages can take effect once more.");
            if let Some(author) = change.confirm(format!("Delete {name}?"))? {
                for (deployment, queue) in &its_queues {
                    consumer::forget(deployment, queue, name, true, Some(&author)).await?;
                }
                if target.is_foreign() {
                    target.delete_durables(deployment).await.context("nothing was changed")?;
                }
                target.delete(&author).await?;
            }
            (queue, done) = (Some(target.queue.clone()), format!("Deleted consumer {name}."));
        }
        if !change.dry_run {
            let swept = consumer::sweep(deployment, out.progress("messages deleted")).await;
            swept.context("the consumer is deleted, but some of its inbox is left until you run this again")?;
        }
        self.report(out, queue, json!({ "deleted": tally }));
        out.line(change.outcome(format!("delete {name}"), done));
        Ok(())
    }

    async fn import(&self, urls: &Urls, out: &Terminal, file: &str, column: Option<&str>) -> anyhow::Result<()> {
        let (Self { name, change, .. }, queue) = (self, self.queue.as_deref().expect("clap requires it"));
        let is_foreign = foreign_stream(queue).is_some();
        check_name("a consumer's name", name).and(if is_foreign {
            Ok(())
        } else {
            check_name("a queue's name", queue)
        })?;
        let import = Import::check(files::path(file).unwrap_or(file), column, out.progress("ids read"))?;

        let (named, deployment) = (urls.sources()?.inboxes.len(), urls.open_databases().await?);
        ensure!(deployment.unusable.is_empty(), "{}", deployment.unusable.join("; "));
        if deployment.has_producer() && !is_foreign {
            queues::find(&deployment, Some(queue)).await?;
        }
        let known = consumer::candidates(&deployment, name, Some(queue)).await?;
        ensure!(
            known.iter().all(|one| !one.has_read),
            "nothing was changed; {name} has already read queue {queue}, and ids can be imported only before that"
        );
        let database = match (&known[..], &deployment.inboxes[..]) {
            ([target], _) => &target.database,
            ([], [database, others @ ..]) if named == 1 || others.is_empty() => database,
            _ => bail!("give the consumer's database, and no other, with --inbox-url"),
        };
        let (ids, whose) =
            (counted(import.count, "id"), format!("consumer {name} of queue {queue}, in {}", database.label));
        out.line(format!("This marks {ids} as processed by {whose}: {} to {}.", import.first, import.last));
        let (added, others) = match change.confirm("Import them?".to_owned())? {
            Some(author) => import.run(database, (name, queue), &author, out.progress("ids imported")).await?,
            None => (0, Vec::new()),
        };
        self.report(out, queue, json!({ "ids": import.count, "added": added }));
        let next = match others.is_empty() {
            true => format!("Start {name} now."),
            false => format!("Consumer {name} still waits for the import of {}.", others.join("; ")),
        };
        out.line(change.outcome(format!("import {ids}"), format!("Imported {ids}, of which {added} were new. {next}")));
        Ok(())
    }
}
