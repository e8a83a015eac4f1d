//! Removes aggregates' content from every place where Jetbox keeps it.
//!
//! The order matters. The outbox comes first, so that nothing more is published. The inboxes are told of a message
//! before its copy is deleted from the stream, so that after a crash the next run can still find its id. Parked
//! messages and error texts come last, once no more of them can be written.

mod aggregates;
mod inbox;
mod outbox;
mod stream;

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream::iter};
use serde::Serialize;

pub use self::aggregates::Aggregates;
use self::aggregates::Message;
use self::inbox::Inbox;
use self::outbox::Outbox;
use super::lock::JobLock;
use super::queue::{self, Remains};
use super::{consumer, source};
use crate::query::foreign;
use crate::query::queues::Queue;
use crate::query::stream::StreamView;
use crate::query::{Author, Database, Deployment, Verdict, describe};

const QUEUES_AT_ONCE: usize = 8;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Erasure {
    pub verdict: Verdict,
    /// The places that were reached.
    pub places: Vec<Place>,
    /// For each place that may still have content, the reason.
    pub not_reached: Vec<String>,
    /// Consumers that were forgotten and not deleted, and whose databases were not given. Each is in `not_reached` too.
    pub forgotten_consumers: Vec<String>,
    /// The aggregates that none of the places knows.
    pub not_found: Vec<String>,
    /// Aggregates that differ from one of those only in their letter case.
    pub other_spellings: Vec<String>,
    #[serde(skip)]
    found: BTreeSet<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    /// `outbox`, `stream` or `inbox`.
    pub place: &'static str,
    /// A database as `host:port/name`, or a stream's name.
    pub location: String,
    pub queue: String,
    pub consumer: Option<String>,
    /// Messages in an outbox, copies on a stream, or unprocessed messages in an inbox.
    pub messages: u64,
    /// How many recorded errors and corrected payloads.
    pub texts: u64,
}

/// What all the steps share.
struct Job<'a> {
    aggregates: &'a Aggregates,
    /// `None` in a dry run, in which each step only counts.
    author: Option<&'a Author>,
    progress: &'a dyn Fn(u64),
}

/// Erases the aggregates in the queue `only`, or in all queues. With no author, this changes nothing, and reports what
/// it would erase.
pub async fn run(
    deployment: &Deployment,
    aggregates: &Aggregates,
    only: Option<&str>,
    author: Option<&Author>,
    progress: &dyn Fn(u64),
) -> anyhow::Result<Erasure> {
    let (job, only) = (Job { aggregates, author, progress }, foreign::meant_by(deployment, only).await);
    let (only, mut found) = (only.as_deref(), foreign::find_with_queues(deployment, only.as_deref()).await?);
    found.queues.retain(|(_, queue)| !queue.is_foreign);
    for (deployment, queue) in found.queues.iter().filter(|_| author.is_some()) {
        source::refuse_copy(deployment, queue).await?;
    }
    let _lock = JobLock::take(if author.is_some() { &deployment.inboxes } else { &[] }).await?;
    let mut erasure =
        Erasure { not_reached: [found.unread, deployment.unusable.clone()].concat(), ..Erasure::default() };
    let mut inboxes = Inbox::all(deployment).await?;
    inboxes.retain(|inbox| only.is_none_or(|name| inbox.row.queue == name));
    let parts = found.queues.iter().map(|(deployment, queue)| {
        of_queue(&job, deployment, queue, inboxes.extract_if(.., |inbox| inbox.row.reads(queue)).collect())
    });
    for part in iter(Vec::from_iter(parts)).buffered(QUEUES_AT_ONCE).collect::<Vec<_>>().await {
        erasure.places.extend(part.places);
        erasure.not_reached.extend(part.not_reached);
        erasure.forgotten_consumers.extend(part.forgotten_consumers);
        erasure.found.extend(part.found);
    }
    for inbox in inboxes {
        erasure.of_other_queue(&job, deployment, inbox).await?;
    }
    for outbox in deployment.outboxes() {
        for Remains { name, .. } in Remains::all(outbox, only).await? {
            erasure.not_reached.push(format!("what is left of a queue; run: jetbox queue delete {name}"));
        }
    }

    for database in deployment.outboxes().chain(&deployment.inboxes) {
        erasure.not_reached.extend(statistics_in(database).await?);
    }
    erasure.not_reached.dedup();

    erasure.not_found = aggregates.names().filter(|name| !erasure.found.contains(*name)).cloned().collect();
    for outbox in deployment.outboxes() {
        erasure.other_spellings.extend(aggregates::other_spellings(outbox, &erasure.not_found).await?);
    }
    let is_misspelt = Verdict::Problem.when(!erasure.other_spellings.is_empty());
    erasure.verdict = if erasure.not_reached.is_empty() { is_misspelt } else { Verdict::NotChecked };
    Ok(erasure)
}

/// Reports payloads that remain in the planner's statistics. The migration that turns sampling off cannot drop the old
/// samples of a column that one of the user's views depends on.
async fn statistics_in(database: &Database) -> anyhow::Result<Option<String>> {
    let sql = "select string_agg(format('%s.%s.%s', schemaname, tablename, attname), ', ') from pg_stats
         where (schemaname, tablename) in (('outbox', 'message'), ('inbox', 'parked'), ('inbox', 'attempt'))
             and attname in ('payload', 'headers', 'body', 'last_error', 'error', 'answer')
             and coalesce(most_common_vals::text, histogram_bounds::text) is not null";
    let (columns, remedy) =
        (database.value::<Option<String>>(sql!(sql)).await?, "a superuser can delete them from pg_statistic");
    Ok(columns.map(|columns| format!("pg_stats in {} has samples of {columns}; {remedy}", database.label)))
}

async fn of_queue(job: &Job<'_>, deployment: &Deployment, queue: &Queue, mut inboxes: Vec<Inbox>) -> Erasure {
    let (mut part, database) = (Erasure::default(), deployment.outbox().expect("the queue was read from it"));
    let unknown =
        queue.known.iter().filter(|known| !inboxes.iter().any(|inbox| known.is(&inbox.row.name, inbox.row.identity)));
    let why = deployment.why_no_inbox();
    part.not_reached.extend(unknown.map(|known| format!("consumer {} of queue {}: {why}", known.name, queue.title)));
    let outbox = Outbox { job, database, queue };
    if let Err(error) = part.in_outbox(&outbox, &mut inboxes).await {
        part.not_reached.push(format!("queue {}: {}", queue.title, describe(&error)));
        return part;
    }
    if let Err(error) = part.on_stream(deployment, &outbox, &mut inboxes).await {
        part.not_reached.push(format!("the stream of queue {}: {}", queue.title, describe(&error)));
    }
    for inbox in inboxes {
        inbox.finish(job, Some(&outbox), &mut part).await;
    }
    part
}

impl Erasure {
    /// Records that these messages were found, and gives each an outcome in every inbox, so that none can run later.
    async fn in_inboxes(&mut self, job: &Job<'_>, inboxes: &mut [Inbox], messages: &[Message]) {
        self.found.extend(messages.iter().map(Message::aggregate));
        for inbox in inboxes {
            inbox.give_outcomes(job, messages).await;
        }
    }

    async fn in_outbox(&mut self, outbox: &Outbox<'_>, inboxes: &mut [Inbox]) -> anyhow::Result<()> {
        let Outbox { job, queue, .. } = *outbox;
        let mut forgotten = consumer::forgotten(outbox.database, queue).await?;
        forgotten
            .retain(|name| !queue.seen_consumers.contains(name) && inboxes.iter().all(|one| one.row.name != *name));
        self.forgotten_consumers = forgotten.iter().map(|name| format!("{name} of queue {}", queue.title)).collect();
        self.not_reached.extend(forgotten.iter().map(|name| {
            format!(
                "the inbox of consumer {name}, which was forgotten; give its database with --inbox-url, or if that no longer \
                 exists: jetbox queue forget {} {name} --inbox-is-gone",
                queue.name
            )
        }));
        let messages = outbox.erase().await?;
        let mut page = outbox.erased_after(i64::MIN).await?;
        while let Some(last) = page.last() {
            self.in_inboxes(job, inboxes, &page).await;
            (job.progress)(page.len() as u64);
            page = outbox.erased_after(last.position).await?;
        }
        let (location, queue) = (queue.database.clone(), queue.name.clone());
        self.places.push(Place { place: "outbox", location, queue, messages, ..Place::default() });
        Ok(())
    }

    async fn on_stream(
        &mut self,
        deployment: &Deployment,
        outbox: &Outbox<'_>,
        inboxes: &mut [Inbox],
    ) -> anyhow::Result<()> {
        let view = StreamView::of(deployment, outbox.queue).await.map_err(anyhow::Error::msg)?;
        let is_foreign = view.info.is_none() && view.stream.info().await?.is_some();
        anyhow::ensure!(!is_foreign, "stream {} is not this queue's own, so it was left alone", view.stream.name);
        let (job, name, mut erased) = (outbox.job, &view.stream.name, 0);
        let erase_batch = async |found: Vec<stream::StreamCopy>| {
            let (mut copies, mut messages) = (Vec::new(), Vec::new());
            let kept = outbox.keeps(found.iter().map(|copy| &copy.message)).await?;
            for (copy, is_erased) in found.into_iter().zip(kept).filter(|(_, is_erased)| *is_erased != Some(false)) {
                // A dry run has counted the messages that the outbox keeps already.
                messages.extend((job.author.is_some() || is_erased.is_none()).then(|| copy.message.clone()));
                copies.push(copy);
            }
            self.in_inboxes(job, inboxes, &messages).await;
            outbox.expect_holes(&copies).await?;
            erased += stream::delete(job, &view, &copies).await?;
            Ok(())
        };
        stream::search(job, &view, erase_batch).await?;
        inboxes.iter_mut().for_each(|inbox| inbox.is_stream_searched = true);
        if let Some(info) = view.info.as_ref().filter(|info| !stream::can_overwrite(&view) && info.state.messages > 0)
            && (erased > 0 || outbox.has_deleted_copies_since(info.state.first_ts).await?)
        {
            self.not_reached.push(format!(
                "the files of stream {name}: its copies are deleted but not overwritten, since NATS before 2.11.7 would \
                 corrupt a compressed stream by that; their bytes go when the messages around them expire"
            ));
        }
        if view.info.is_some() {
            for node in stream::lagging_replicas(&view.stream).await? {
                self.not_reached.push(format!("the replica of stream {name} on {node}, which is down or behind"));
            }
        }
        for former in outbox.former_namespaces().await? {
            self.not_reached.extend(stream::left_behind(&view, outbox.queue, former).await?.map(|name| {
                format!("stream {name}, which the queue had before it was moved; delete it, unless another database feeds it")
            }));
        }
        let (location, queue) = (view.stream.name.clone(), outbox.queue.name.clone());
        self.places.push(Place { place: "stream", location, queue, messages: erased, ..Place::default() });
        Ok(())
    }

    /// Erases in the inbox of a consumer whose queue is in none of the given producers' databases.
    async fn of_other_queue(&mut self, job: &Job<'_>, deployment: &Deployment, inbox: Inbox) -> anyhow::Result<()> {
        let (queue, mut is_deleted) = (inbox.row.queue.clone(), false);
        for outbox in deployment.outboxes() {
            is_deleted |= queue::was_deleted(outbox, &queue).await?;
        }
        let why = match inbox.row.is_foreign() {
            true => format!("{queue}: Jetbox never changes it, so its owner must delete the messages there"),
            false => format!("queue {queue}: give its producer's database with another --database-url"),
        };
        if inbox.finish(job, None, self).await && !is_deleted {
            self.not_reached.push(why);
        }
        Ok(())
    }
}
