//! Pauses, resets, deletes and forgets a consumer, and accepts what it has missed.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use chrono::{DateTime, Utc};
use jetbox_runtime::postgres::Query;
use sqlx::types::Json;

use super::lock::JobLock;
use super::{PATIENCE, POLL, source};
use crate::output::{brief, counted};
use crate::query::consumers::{Consumer, Inbox};
use crate::query::queues::Queue;
use crate::query::stream::StreamView;
use crate::query::{Author, Database, Deployment, Unknown, consumers, foreign};

/// Every consumer with this name, in the databases that can be reached.
pub async fn candidates(deployment: &Deployment, name: &str, queue: Option<&str>) -> anyhow::Result<Vec<Inbox>> {
    let mut found = Inbox::all(&deployment.inboxes, foreign::meant_by(deployment, queue).await.as_deref()).await?;
    found.retain(|inbox| inbox.name == name);
    Ok(found)
}

impl Inbox {
    pub async fn find(deployment: &Deployment, name: &str, queue: Option<&str>) -> anyhow::Result<Self> {
        let mut found = candidates(deployment, name, queue).await?;
        let list = |all: &[Self]| Vec::from_iter(all.iter().take(20).map(Self::to_string)).join(", ");
        match found.len() {
            1 => Ok(found.remove(0)),
            0 if !deployment.unusable.is_empty() => bail!("{}", deployment.unusable.join("; ")),
            0 if deployment.inboxes.is_empty() => bail!("give the consumer's database with --inbox-url"),
            0 => {
                let of = queue.map_or(String::new(), |queue| format!(" of queue {queue:?}"));
                let mut all = Self::all(&deployment.inboxes, None).await?;
                all.retain(|inbox| !inbox.is_being_deleted());
                bail!(Unknown(format!("there is no consumer {name:?}{of}; there are: {}", list(&all))))
            }
            _ => bail!("there are several: {}; give --queue, and only one --inbox-url", list(&found)),
        }
    }

    fn is_being_deleted(&self) -> bool {
        self.unfinished.as_deref() == Some("delete")
    }

    /// Who last paused or resumed the consumer, and why, in words.
    pub async fn last_pause_or_resume(&self) -> anyhow::Result<String> {
        let sql = "select format('it was %sd by %s: %s', action, actor, reason) from inbox.history
             where message_id is null and owner_id = $1 and action in ('pause', 'resume') order by id + 0 desc limit 1";
        let latest: Vec<String> = self.database.column(sql!(sql, self.id)).await?;
        Ok(brief(latest.first().map_or("it has never been paused", String::as_str)))
    }

    /// A call to a SQL function whose first four parameters are the consumer, its queue, the actor and the reason.
    pub(super) fn call<'q>(&self, sql: &'static str, Author { actor, reason }: &Author) -> Query<'q> {
        sql!(sql, &self.name, &self.queue, actor, reason)
    }

    /// How many of its messages have each status.
    pub async fn tally(&self) -> anyhow::Result<BTreeMap<String, i64>> {
        Ok(self.database.value::<Json<_>>(sql!("select inbox.tally($1)", self.id)).await?.0)
    }

    /// Returns false if the consumer was in that state already. A pause returns only once its running handlers have
    /// ended, so that no message takes effect afterwards.
    pub async fn set_paused(&self, paused: bool, author: &Author, progress: impl Fn(u64)) -> anyhow::Result<bool> {
        let set = || self.call("select inbox.set_paused($1, $2, $5, $3, $4)", author).bind(paused);
        let has_changed = self.database.with_retries(set).await.context("nothing was changed")?;
        let began = Instant::now();
        while paused && !self.stop_work().await? {
            ensure!(
                began.elapsed() < PATIENCE,
                "it is paused, but a handler still runs; run this again to wait longer"
            );
            progress(1);
            tokio::time::sleep(POLL).await;
        }
        Ok(has_changed)
    }

    /// Returns whether every handler of the paused consumer has ended.
    async fn stop_work(&self) -> anyhow::Result<bool> {
        let stopped = self.database.with_retries::<Option<bool>>(|| sql!("select inbox.stop_work($1)", self.id)).await;
        stopped
            .context("it is paused, but may still run")?
            .context("it was resumed or deleted meanwhile, by another command")
    }

    /// What [`accept`](Self::accept) would accept: for each kind of loss, a description and its consequence.
    pub fn to_accept(&self) -> Vec<(String, &'static str)> {
        let (stopped, failed) = (counted(self.gaps.len(), "partition"), counted(self.failed_claims, "message"));
        let gap = (
            format!("In {stopped}, {self} lacks messages that are gone for good."),
            "They will never take effect, and later ones of their aggregates run without them.",
        );
        let claims = (
            format!("For {self}, the application has claimed {failed} and then failed."),
            "They stay processed, whether or not their work was done.",
        );
        (!self.gaps.is_empty()).then_some(gap).into_iter().chain((self.failed_claims > 0).then_some(claims)).collect()
    }

    /// Returns how many partitions now go on past a gap, and how many failed claims were accepted. A claim that has
    /// failed since this consumer was read is not accepted, because the operator has not seen it.
    pub async fn accept(&self, author: &Author) -> anyhow::Result<[i32; 2]> {
        let sql = "select array[case when $6 then inbox.accept_gap($1, $2, $3, $4) else 0 end,
            inbox.accept_failed_claims($1, $2, $3, $4, $5)]";
        let accept = || self.call(sql, author).bind(self.last_failed_claim).bind(!self.gaps.is_empty());
        self.database.with_retries(accept).await.context("nothing was changed")
    }

    /// How many of its parked messages were enqueued by this time.
    pub async fn parked_by(&self, time: Option<DateTime<Utc>>) -> anyhow::Result<i64> {
        self.database.value(sql!("select inbox.count_parked($1, $2)", self.id, time)).await
    }

    /// Forgets what the consumer has processed, and has it read its queue from the start. A paused consumer stays
    /// paused. Parked messages that were enqueued by `gone_through` are kept, because neither the stream nor the outbox
    /// could deliver them again.
    pub async fn reset(
        &self,
        gone_through: Option<DateTime<Utc>>,
        author: &Author,
        progress: impl Fn(u64),
    ) -> anyhow::Result<()> {
        let _lock = JobLock::take(std::slice::from_ref(&self.database)).await?;
        let begin = || self.call("select inbox.begin_reset($1, $2, $3, $4)", author);
        self.database.with_retries::<()>(begin).await.context("nothing was changed")?;
        let step = || sql!("select inbox.continue_reset($1, $2)", self.id, gone_through);
        let finished = self.database.in_batches(step, progress).await;
        finished.context("the reset is unfinished, and the consumer reads nothing until you run this again")
    }

    /// For a foreign stream. One that goes by interest would keep messages for these durables for ever.
    pub async fn delete_durables(&self, deployment: &Deployment) -> anyhow::Result<()> {
        let view = StreamView::of(deployment, &Queue::foreign(&self.queue)).await.map_err(anyhow::Error::msg)?;
        let consumer =
            Consumer { name: self.name.clone(), title: self.name.clone(), known: None, inbox: Some(self.clone()) };
        for (durable, _) in view.progress().await?.durables_of(&consumer) {
            view.stream.delete_durable(&durable.to_string()).await?;
        }
        Ok(())
    }

    /// Marks the consumer as deleted. Call [`sweep`] afterwards to remove its rows.
    pub async fn delete(&self, author: &Author) -> anyhow::Result<()> {
        let _lock = JobLock::take(std::slice::from_ref(&self.database)).await?;
        self.database.with_retries(|| self.call("select inbox.delete_consumer($1, $2, $3, $4)", author)).await
    }
}

/// What becomes of the messages of a paused consumer of this queue.
pub fn while_paused(queue: &str) -> &'static str {
    match jetbox_core::wire::foreign_stream(queue) {
        Some(_) => "Only the stream keeps its messages meanwhile, and one that it drops is lost.",
        None => "The outbox keeps its messages meanwhile, and they count towards the queue's back-pressure.",
    }
}

/// Whether an earlier command has deleted the consumer, so that at most its [`sweep`] is left to do.
pub async fn was_deleted(deployment: &Deployment, name: &str, queue: Option<&str>) -> anyhow::Result<bool> {
    let sql = "select exists (select from inbox.history where owner_id is null and consumer = $1 and queue = coalesce($2, queue))";
    let is_absent = candidates(deployment, name, queue).await?.is_empty();
    for database in &deployment.inboxes {
        if is_absent && database.value(sql!(sql, name, queue)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Removes the rows that deleted consumers have left in their inboxes.
pub async fn sweep(deployment: &Deployment, progress: impl Fn(u64)) -> anyhow::Result<()> {
    for database in &deployment.inboxes {
        if Inbox::all(std::slice::from_ref(database), None).await?.iter().any(Inbox::is_being_deleted) {
            database.in_batches(|| sql!("select inbox.sweep_consumers()"), &progress).await?;
        }
    }
    Ok(())
}

/// Takes a consumer out of reports and back-pressure, and lets the outbox prune messages that it has not received. With
/// no author, this only checks that it could be done. `is_inbox_gone` records that the inbox no longer exists, so that
/// an erasure need not reach it.
///
/// If several consumers have the name, only stopped ones are forgotten. If the database of one of those was given, only
/// that one is.
pub async fn forget(
    deployment: &Deployment,
    queue: &Queue,
    name: &str,
    is_inbox_gone: bool,
    author: Option<&Author>,
) -> anyhow::Result<()> {
    let known = consumers::of(deployment, queue).await?;
    let mut chosen = Vec::from_iter(known.iter().filter(|consumer| consumer.name == name));
    let names = Vec::from_iter(known.iter().map(|consumer| &consumer.name));
    // A consumer that was forgotten earlier can still have its inbox declared gone.
    let is_news = is_inbox_gone && forgotten(deployment.outbox()?, queue).await?.iter().any(|one| one == name);
    ensure!(!chosen.is_empty() || is_news, "queue {} has no consumer {name:?}; it has {names:?}", queue.name);
    let view = StreamView::of(deployment, queue).await.map_err(anyhow::Error::msg)?;
    let progress = view.progress().await?;
    let is_running = |consumer: &Consumer| match &consumer.inbox {
        Some(inbox) => inbox.instances > 0,
        None => progress.durables_of(consumer).any(|(_, place)| place.is_pulled),
    };
    let running = chosen.extract_if(.., |consumer| is_running(consumer)).count();
    ensure!(running == 0 || !chosen.is_empty(), "consumer {name} is still running; stop it first");
    let given = chosen.iter().filter(|consumer| consumer.inbox.is_some()).count();
    ensure!(given <= 1, "{given} of the databases have a stopped consumer {name}; give only one --inbox-url");
    chosen.retain(|consumer| consumer.inbox.is_some() || given == 0);
    let Some(Author { actor, reason }) = author else { return Ok(()) };
    source::refuse_copy(deployment, queue).await?;

    for (durable, _) in chosen.iter().flat_map(|consumer| progress.durables_of(consumer)) {
        view.stream.delete_durable(&durable.to_string()).await?;
    }
    let fate = if is_inbox_gone { "deleted" } else { "kept" };
    let identities = Vec::from_iter(chosen.iter().filter_map(|consumer| Some(consumer.known.as_ref()?.identity)));
    let sql = "select outbox.forget_consumer($1, $2, $3, $4, $5, $6)";
    deployment.outbox()?.sql.execute(sql!(sql, queue.id, name, identities, fate, actor, reason)).await?;
    if let Some(inbox) = chosen.first().and_then(|consumer| consumer.inbox.as_ref()) {
        inbox.database.sql.execute(sql!("select inbox.retire($1)", inbox.id)).await?;
    }
    Ok(())
}

/// The names of the queue's consumers that were forgotten, and whose inboxes may still exist.
pub async fn forgotten(outbox: &Database, queue: &Queue) -> anyhow::Result<Vec<String>> {
    let sql = "select name from (
             select distinct on (1) substr(action, 8) as name, new_value from outbox.history
             where owner_id = $1 and action like 'forget %' order by 1, id desc) latest
         where new_value ->> 'inbox' is distinct from 'deleted'";
    outbox.column(sql!(sql, queue.id)).await
}
