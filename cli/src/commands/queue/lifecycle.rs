//! The changes that reach a queue's stream as well as its database: growing, deleting and adopting it.

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use serde_json::json;

use super::Target;
use crate::change::queue::{self, Remains};
use crate::change::source;
use crate::commands::Terminal;
use crate::output::counted;
use crate::query::{Deployment, Verdict, queues};

const MOST_PARTITIONS: u16 = 256;
const WOULD_REFUSE: &str = "refuse, without --force";

impl Target {
    pub async fn adopt(self, deployment: &Deployment, out: &Terminal) -> anyhow::Result<Verdict> {
        let Self { name, change } = self;
        let (deployment, queue) = queues::named(deployment, &name).await?;
        let sign = source::sign_of_copy(&deployment, &queue).await?;
        out.line(format!("From now on {} feeds the stream of queue {name}.", queue.database));
        if let Some(sign) = &sign {
            out.judged(Verdict::Problem, format!("So far it counts as a copy, since {sign}."));
        }
        out.line("Its messages take effect in every consumer, and the relay of any other database is shut out.");
        if let Some(author) = change.confirm(format!("Adopt {name}?"))? {
            source::adopt(deployment.outbox()?, &queue, &author).await?;
        }
        change.report(out, json!({ "queue": name, "database": queue.database, "wasCopy": sign.is_some() }));
        let next = match queue.leader {
            Some(_) => "Its relay takes the stream over within seconds.",
            None => "Start a relay, which then takes the stream over.",
        };
        out.line(change.outcome(format!("adopt queue {name}"), format!("Adopted queue {name}. {next}")));
        Ok(Verdict::Fine)
    }

    pub async fn grow(self, deployment: &Deployment, out: &Terminal, to: u16, force: bool) -> anyhow::Result<Verdict> {
        let Self { name, change } = self;
        let (deployment, queue) = queues::named(deployment, &name).await?;
        let from = queue.partitions as u16;
        let possible: Vec<_> = (from..=MOST_PARTITIONS).step_by(from.into()).collect();
        ensure!(
            possible.contains(&to),
            "queue {name} has {from} partitions, and can grow only to a multiple of that up to {MOST_PARTITIONS}, such as {:?}",
            &possible[1..possible.len().min(5)]
        );
        let objections = if to > from { queue::objections_to_growth(&deployment, &queue).await? } else { Vec::new() };
        let is_refused = !objections.is_empty() && !force;
        if to == from {
            out.line(format!("Queue {name} has {to} partitions already."));
        } else {
            out.line(format!("Queue {name} goes from {from} to {to} partitions, for good."));
            out.line("Each consumer stands still until its running handlers end, and then has a durable for each one.");
            objections.iter().for_each(|objection| out.judged(Verdict::Problem, objection));
            ensure!(
                !is_refused || change.dry_run,
                "nothing was changed: {}; add --force to go ahead",
                objections.join("; ")
            );
            if let Some(author) = change.confirm(format!("Grow {name}?"))? {
                queue::grow(&deployment, &queue, to, &author).await.context("nothing was changed")?;
            }
            let would = if is_refused { WOULD_REFUSE } else { &format!("grow {name} to {to} partitions") };
            let done = match queue.leader.is_some() && !queue.paused {
                true => "Grown. The relay and the consumers follow within seconds.",
                false => "Grown. The consumers follow once a relay publishes the queue.",
            };
            out.line(change.outcome(would, done));
        }
        change.report(out, json!({ "queue": name, "from": from, "to": to, "objections": objections }));
        Ok(Verdict::Problem.when(is_refused))
    }

    pub async fn delete(self, deployment: &Deployment, out: &Terminal, force: bool) -> anyhow::Result<Verdict> {
        let Self { name, change } = self;
        let exists = queues::find_all(deployment, None).await?.iter().any(|(_, one)| one.name == name);
        let mut was_deleted = false;
        for outbox in deployment.outboxes() {
            // While a deleted queue has rows left, this command finishes that deletion, and spares a new queue of its
            // name.
            was_deleted |= !Remains::all(outbox, Some(&name)).await?.is_empty()
                || (!exists && queue::was_deleted(outbox, &name).await?);
        }
        if was_deleted {
            if !change.dry_run {
                queue::sweep(deployment, &name, out.progress("messages deleted")).await?;
            }
            change.report(out, json!({ "queue": name, "unprocessed": [] }));
            let outcome = change.outcome("delete whatever is left of it", "Nothing is left of it.");
            let newer = if exists { " A newer queue has that name, and is left alone." } else { "" };
            out.line(format!("Queue {name} was deleted before. {outcome}{newer}"));
            return Ok(Verdict::Fine);
        }

        let (deployment, _) = queues::named(deployment, &name).await?;
        let (status, unprocessed) = queue::unprocessed(&deployment, &name).await?;
        out.line(format!("Queue {name} goes for good, with all that the outbox keeps of it. An enqueue then fails."));
        if let Some(stream) = &status.stream {
            let (messages, bytes) = (counted(stream.messages, "message"), HumanBytes(stream.bytes));
            out.line(format!("So does stream {}, with {messages} in {bytes}.", stream.name));
        }
        unprocessed.iter().for_each(|what| out.judged(Verdict::Problem, what));
        let (is_refused, why) = (!unprocessed.is_empty() && !force, unprocessed.join("; "));
        ensure!(!is_refused || change.dry_run, "nothing was changed: {why}; add --force to delete it anyway");
        if let Some(author) = change.confirm(format!("Delete {name}?"))? {
            queue::delete(&deployment, &status.queue, force, &author).await?;
            queue::sweep(&deployment, &name, out.progress("messages deleted")).await?;
        }
        change.report(out, json!({ "queue": name, "unprocessed": unprocessed }));
        let would = if is_refused { WOULD_REFUSE } else { &format!("delete queue {name}") };
        out.line(change.outcome(would, format!("Deleted queue {name}.")));
        for left in status.consumers.iter().filter(|_| !change.dry_run) {
            out.line(format!("An inbox is left. To delete it: jetbox consumer delete {} --queue {name}", left.name));
        }
        Ok(Verdict::Problem.when(is_refused))
    }
}
