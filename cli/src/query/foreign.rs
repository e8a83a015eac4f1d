//! Foreign streams, which are those that Jetbox does not feed. Each appears as a queue named `stream:NAME`, and only its
//! consumers' inboxes know of it.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use jetbox_core::wire;

use super::consumers::Inbox;
use super::queues::{self, Found, Queue};
use super::{Deployment, Unknown};

/// What the consumers in some inboxes read.
#[derive(Default)]
pub struct Read {
    /// Each as `stream:NAME`.
    pub streams: BTreeSet<String>,
    queues: BTreeSet<String>,
}

/// Which part of a report is about foreign streams.
pub struct Scope {
    pub streams: Vec<Queue>,
    /// False if the report can do without a producer's database, and must not ask for one.
    pub has_queues: bool,
    /// If it does without, a sentence for each queue that is left out for that reason.
    pub left_out: Vec<String>,
}

impl Read {
    pub fn among<'a>(inboxes: impl IntoIterator<Item = &'a Inbox>) -> Self {
        let names = inboxes.into_iter().filter(|inbox| !inbox.is_retired).map(|inbox| inbox.queue.clone());
        let (streams, queues) = names.partition(|name| wire::foreign_stream(name).is_some());
        Self { streams, queues }
    }

    /// An inbox that does not answer is left out. The caller meets its error when it reads that inbox.
    pub async fn of(deployment: &Deployment) -> Self {
        let mut inboxes = Vec::new();
        for database in &deployment.inboxes {
            inboxes.extend(Inbox::all(std::slice::from_ref(database), None).await.unwrap_or_default());
        }
        Self::among(&inboxes)
    }

    /// The queue that somebody means by `typed`. A stream's name may be in any letter case, and needs no `stream:` unless
    /// a queue has that name too.
    pub async fn meant_by(&self, deployment: &Deployment, typed: &str) -> String {
        let wanted = wire::foreign_queue(wire::foreign_stream(typed).unwrap_or(typed)).to_lowercase();
        let [stream] = Vec::from_iter(self.streams.iter().filter(|name| name.to_lowercase() == wanted))[..] else {
            return typed.to_owned();
        };
        let mut is_queue = self.queues.contains(typed);
        for outbox in Vec::from_iter(deployment.outboxes()) {
            is_queue |= queues::all(outbox).await.is_ok_and(|all| all.iter().any(|queue| queue.name == typed));
        }
        if is_queue { typed } else { stream }.to_owned()
    }

    /// For a report on all queues, or `only` on one, as [`meant_by`](Self::meant_by) has named it. `has_failed`
    /// says that an inbox could be opened, but not read.
    pub fn scope(&self, deployment: &Deployment, only: Option<&str>, has_failed: bool) -> anyhow::Result<Scope> {
        let streams = self.streams.iter().filter(|name| only.is_none_or(|only| only == *name));
        let streams = Vec::from_iter(streams.map(|name| Queue::foreign(name)));
        let may_be_unseen = has_failed || !deployment.unusable.is_empty();
        let has_queues = match only {
            Some(name) => wire::foreign_stream(name).is_none(),
            None => deployment.has_producer() || (streams.is_empty() && !may_be_unseen),
        };
        if let Some(name) = only.filter(|_| !has_queues && streams.is_empty() && !may_be_unseen) {
            ensure!(!deployment.inboxes.is_empty(), "give the database of a consumer of {name} with --inbox-url");
            bail!(Unknown(format!("no consumer reads {name:?}; these databases know {:?}", self.streams)));
        }
        let left_out = self.queues.iter().filter(|_| !has_queues && only.is_none());
        let left_out = left_out.map(|name| format!("queue {name}: give its producer's database with --database-url"));
        Ok(Scope { streams, has_queues, left_out: left_out.collect() })
    }
}

/// Like [`Read::meant_by`], for a flag that may be left out.
pub async fn meant_by(deployment: &Deployment, typed: Option<&str>) -> Option<String> {
    let typed = typed?;
    Some(Read::of(deployment).await.meant_by(deployment, typed).await)
}

/// Like [`queues::find`], with the foreign streams too.
pub async fn find_with_queues(deployment: &Deployment, only: Option<&str>) -> anyhow::Result<Found> {
    let Scope { streams, has_queues, left_out } = Read::of(deployment).await.scope(deployment, only, false)?;
    let mut found = match has_queues {
        true => queues::find(deployment, only).await?,
        false => Found { queues: Vec::new(), unread: left_out },
    };
    found.queues.extend(streams.into_iter().map(|stream| (deployment.clone(), stream)));
    Ok(found)
}

/// Why a command that works from an outbox cannot serve a foreign stream.
pub fn has_no_outbox(queue: &str) -> String {
    format!(
        "Jetbox does not feed {queue}, so no outbox has its messages or settings; see `jetbox status --queue {queue}`"
    )
}
