//! Pausing, resetting, deleting and forgetting a consumer.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use chrono::{DateTime, Utc};
use jetbox_runtime::postgres::Query;
use sqlx::types::Json;

use super::turn::Turn;
use super::{PATIENCE, POLL, patiently, source};
use crate::output::{brief, counted};
use crate::query::consumers::{Consumer, Inbox};
use crate::query::queues::Queue;
use crate::query::stream::StreamView;
use crate::query::{Author, Database, Deployment, Unknown, consumers};

/// All of those with that name, in the databases that can be reached.
pub async fn candidates(deployment: &Deployment, name: &str, queue: Option<&str>) -> anyhow::Result<Vec<Inbox>> {
    let mut found = Inbox::all(&deployment.inboxes, queue).await?;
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

    /// Whether it is paused, and through whom.
    pub async fn pause_in_words(&self) -> anyhow::Result<String> {
        let query = sqlx::query(
            "select format('%s: %s', actor, reason) from inbox.history
             where message_id is null and owner_id = $1 and action in ('pause', 'resume') order by id + 0 desc limit 1",
        );
        let by: Option<(String,)> = self.database.sql.optional(query.bind(self.id)).await?;
        let state = if self.is_paused() { "paused" } else { "resumed" };
        Ok(by.map_or("it has never been paused".to_owned(), |(by,)| format!("it was {state} by {}", brief(&by))))
    }

    /// A call whose first arguments are the names, the actor and the reason.
    pub(super) fn call<'q>(&self, sql: &'static str, Author { actor, reason }: &Author) -> Query<'q> {
        sqlx::query(sql).bind(&self.name).bind(&self.queue).bind(actor).bind(reason)
    }

    /// How many of its messages have each status.
    pub async fn tally(&self) -> anyhow::Result<BTreeMap<String, i64>> {
        let (Json(tally),) = self.database.sql.one(sqlx::query("select inbox.tally($1)").bind(self.id)).await?;
        Ok(tally)
    }

    /// False if it was so already. A pause returns once nothing can take effect any more.
    pub async fn set_paused(&self, paused: bool, author: &Author, progress: impl Fn(u64)) -> anyhow::Result<bool> {
        let set = || self.call("select inbox.set_paused($1, $2, $5, $3, $4)", author).bind(paused);
        let ((has_changed,), began) =
            (patiently(&self.database, set).await.context("nothing was changed")?, Instant::now());
        let stop = || sqlx::query("select inbox.stop_work($1)").bind(self.id);
        if !paused {
            return Ok(has_changed);
        }
        loop {
            let (has_stopped,): (Option<bool>,) =
                patiently(&self.database, stop).await.context("it is paused, but may still run")?;
            if has_stopped.context("it was resumed or deleted meanwhile, by another command")? {
                return Ok(has_changed);
            }
            ensure!(
                began.elapsed() < PATIENCE,
                "it is paused, but a handler still runs; run this again to wait longer"
            );
            progress(1);
            tokio::time::sleep(POLL).await;
        }
    }

    /// What [`accept`](Self::accept) would accept, each with what that means.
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

    /// Returns how many partitions go on past a gap, and how many failed claims it has accepted: those that were counted
    /// in its row, and none that has come since.
    pub async fn accept(&self, author: &Author) -> anyhow::Result<(i32, i32)> {
        let accept = || {
            let sql = "select case when $6 then inbox.accept_gap($1, $2, $3, $4) else 0 end,
                inbox.accept_failed_claims($1, $2, $3, $4, $5)";
            self.call(sql, author).bind(self.last_failed_claim).bind(!self.gaps.is_empty())
        };
        patiently(&self.database, accept).await.context("nothing was changed")
    }

    /// How many of its parked messages were enqueued by this time.
    pub async fn parked_by(&self, time: Option<DateTime<Utc>>) -> anyhow::Result<i64> {
        let query = sqlx::query("select inbox.count_parked($1, $2)");
        Ok(self.database.sql.one::<(i64,)>(query.bind(self.id).bind(time)).await?.0)
    }

    /// Forgets what it has processed, and has it read its queue from the start. One that is paused stays so. Parked
    /// messages stay if they were enqueued by `gone_through`, since those would not come again.
    pub async fn reset(
        &self,
        gone_through: Option<DateTime<Utc>>,
        author: &Author,
        progress: impl Fn(u64),
    ) -> anyhow::Result<()> {
        let _turn = Turn::take(std::slice::from_ref(&self.database)).await?;
        let begin = || self.call("select inbox.begin_reset($1, $2, $3, $4)", author);
        patiently::<((),)>(&self.database, begin).await.context("nothing was changed")?;
        let step = || sqlx::query("select inbox.continue_reset($1, $2)").bind(self.id).bind(gone_through);
        let began = Instant::now();
        let finish = async {
            loop {
                match patiently::<(Option<i32>,)>(&self.database, step).await?.0 {
                    Some(0) => return Ok(()),
                    Some(forgotten) => progress(forgotten.unsigned_abs().into()),
                    None if began.elapsed() > PATIENCE => bail!("a handler still runs"),
                    None => tokio::time::sleep(POLL).await,
                }
            }
        };
        finish.await.context("the reset is unfinished, and the consumer reads nothing until you run this again")
    }

    /// [`sweep`] comes next.
    pub async fn delete(&self, author: &Author) -> anyhow::Result<()> {
        let _turn = Turn::take(std::slice::from_ref(&self.database)).await?;
        let delete = || self.call("select inbox.delete_consumer($1, $2, $3, $4)", author);
        patiently::<((),)>(&self.database, delete).await.map(drop)
    }
}

/// Whether the consumer was deleted before, so that at most its [`sweep`] is left to do.
pub async fn was_deleted(deployment: &Deployment, name: &str, queue: Option<&str>) -> anyhow::Result<bool> {
    for database in &deployment.inboxes {
        let query = sqlx::query(
            "select exists (select from inbox.history where owner_id is null and consumer = $1 and queue = coalesce($2, queue))",
        );
        if database.sql.one::<(bool,)>(query.bind(name).bind(queue)).await?.0 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Deletes all that deleted consumers have left.
pub async fn sweep(deployment: &Deployment, progress: impl Fn(u64)) -> anyhow::Result<()> {
    for database in &deployment.inboxes {
        let mut is_left = Inbox::all(std::slice::from_ref(database), None).await?.iter().any(Inbox::is_being_deleted);
        while is_left {
            let (swept,): (i32,) = patiently(database, || sqlx::query("select inbox.sweep_consumers()")).await?;
            progress(swept.unsigned_abs().into());
            is_left = swept > 0;
        }
    }
    Ok(())
}

/// What becomes of a forgotten consumer's inbox. With it, the consumer can come back without repeating work.
#[derive(PartialEq)]
pub enum InboxFate {
    Kept,
    /// Jetbox deletes it next, or the operator says that its database is gone.
    Deleted,
}

/// Takes a consumer out of reports and of back-pressure, and lets the outbox prune what it has not had. With no author
/// it only checks that it could.
///
/// Of several with that name, it takes those that are stopped. If one of those has its database given, it takes only that.
pub async fn forget(
    deployment: &Deployment,
    queue: &Queue,
    name: &str,
    inbox: InboxFate,
    author: Option<&Author>,
) -> anyhow::Result<()> {
    let known = consumers::of(deployment, queue).await?;
    let mut chosen = Vec::from_iter(known.iter().filter(|consumer| consumer.name == name));
    let names = Vec::from_iter(known.iter().map(|consumer| &consumer.name));
    // One that was forgotten before can still have its inbox declared gone.
    let is_news =
        inbox == InboxFate::Deleted && forgotten(deployment.outbox()?, queue).await?.iter().any(|one| one == name);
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
    let delete = sqlx::query("select outbox.forget_consumer($1, $2, $6, $5, $3, $4)");
    let fate = if inbox == InboxFate::Kept { "kept" } else { "deleted" };
    let identities = Vec::from_iter(chosen.iter().filter_map(|consumer| Some(consumer.known.as_ref()?.identity)));
    let delete = delete.bind(queue.id).bind(name).bind(actor).bind(reason).bind(fate);
    deployment.outbox()?.sql.execute(delete.bind(identities)).await?;
    if let Some(inbox) = chosen.first().and_then(|consumer| consumer.inbox.as_ref()) {
        let retire = sqlx::query("select inbox.retire($1)");
        inbox.database.sql.execute(retire.bind(inbox.id)).await?;
    }
    Ok(())
}

/// The names of the queue's consumers that were forgotten, and whose inboxes may still exist.
pub async fn forgotten(outbox: &Database, queue: &Queue) -> anyhow::Result<Vec<String>> {
    let query = sqlx::query(
        "select name from (
             select distinct on (1) substr(action, 8) as name, new_value from outbox.history
             where owner_id = $1 and action like 'forget %' order by 1, id desc) latest
         where new_value ->> 'inbox' is distinct from 'deleted'",
    );
    Ok(outbox.sql.all(query.bind(queue.id)).await?.into_iter().map(|(name,)| name).collect())
}
