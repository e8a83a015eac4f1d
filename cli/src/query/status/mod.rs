//! How each queue is doing, from producer to consumer. This asks the servers, and the diagnosis judges their answers.

mod consumer;
mod database;
mod foreign;
mod lag;
mod tenants;
mod watch;

use std::time::{Duration, Instant};

use anyhow::Context;
use chrono::{DateTime, Utc};
use futures_util::future::{OptionFuture, join_all, try_join_all};
use jetbox_runtime::recovery::{TroubleReport, ask_for_trouble};
use jetbox_runtime::trouble::Cause;

use self::database::DatabaseView;
pub use self::watch::Watch;
use super::finding::Stage;
use super::foreign::{Read, Scope};
use super::observed::{Backlog, ConsumerStatus, QueueStatus, Status, StreamStatus, Unread};
use super::queues::{self, Queue};
use super::stream::{self, StreamView};
use super::{Database, Deployment, age, cause_of, consumers, describe, diagnosis};

/// How long programs may take to find a broker that has come back.
const RECONNECTING: Duration = Duration::from_secs(5);

struct Inboxes {
    /// The consumers' databases that have answered.
    views: Vec<DatabaseView>,
    /// Why a consumer that the relay knows may be in none of them.
    unread: Unread,
    /// A database could be opened, and then failed to answer.
    has_failed: bool,
}

/// Reports on every queue, or `only` on one. A server that does not answer is a finding, so this fails only for a bad request.
///
/// A single sample cannot tell a program that is cut off from one whose broker has just restarted. In that case it samples
/// again for a few seconds.
pub async fn report(deployment: &Deployment, only: Option<&str>) -> anyhow::Result<Status> {
    let began = Instant::now();
    loop {
        let status = sample(deployment, only, false).await?;
        if !status.queues.iter().any(diagnosis::may_be_reconnecting) || began.elapsed() > RECONNECTING {
            return Ok(status);
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// The report on one queue, in a deployment with one producer's database.
pub async fn of_one(deployment: &Deployment, queue: &Queue) -> anyhow::Result<QueueStatus> {
    let mut status = report(deployment, Some(&queue.name)).await?;
    status.queues.pop().with_context(|| status.error.unwrap_or_default())
}

/// An error in words, with the lock that may be behind it.
async fn with_lock(database: Option<&Database>, schema: &str, error: &anyhow::Error) -> String {
    let blocked = database.filter(|_| cause_of(error) == Some(Cause::DatabaseBlocked));
    let lock = async { blocked?.lock(&[schema]).await.ok()? };
    describe(error) + &lock.await.map_or(String::new(), |lock| format!("; {lock}"))
}

async fn sample(deployment: &Deployment, only: Option<&str>, is_broker_back: bool) -> anyhow::Result<Status> {
    let mut status = Status { sampled_at: Utc::now(), not_checked: deployment.unusable.clone(), ..Status::default() };
    let unread = deployment.inboxes_unread();
    let mut inboxes = Inboxes { views: Vec::new(), unread, has_failed: false };
    // The checkpoints are read before the stream, so that they cannot be ahead of the stream's end.
    let views = join_all(deployment.inboxes.iter().map(|database| DatabaseView::of(database, "inbox"))).await;
    for (database, view) in deployment.inboxes.iter().zip(views) {
        if let Err(error) = view.map(|view| inboxes.views.push(view)) {
            let why = with_lock(Some(database), "inbox", &error).await;
            let why = if why.starts_with(&database.label) { why } else { format!("{}: {why}", database.label) };
            status.not_checked.push(why.clone());
            (inboxes.unread, inboxes.has_failed) =
                (Unread::Failed(cause_of(&error).unwrap_or(Cause::DatabaseError), why), true);
        }
    }

    let read = Read::among(inboxes.views.iter().flat_map(|view| &view.inboxes));
    let only = OptionFuture::from(only.map(|typed| read.meant_by(deployment, typed))).await;
    let only = only.as_deref();
    let Scope { streams, has_queues, left_out } = read.scope(deployment, only, inboxes.has_failed)?;
    let (each, mut errors) = (if has_queues { deployment.each() } else { Vec::new() }, Vec::new());
    status.not_checked.extend(left_out);
    for (one, observed) in each.iter().zip(join_all(each.iter().map(|one| observe(one, &inboxes, only))).await) {
        let Err(error) = observed.map(|queues| status.queues.extend(queues)) else { continue };
        let (cause, why) =
            (cause_of(&error).or(one.outbox_cause()), with_lock(one.outbox().ok(), "outbox", &error).await);
        let Some(cause) = cause.or((each.len() > 1).then_some(Cause::DatabaseError)) else { return Err(error) };
        let text = format!("the producer's database cannot be read: {why}");
        status.findings.push(diagnosis::of_unread_database(Stage::Producer, cause, &text));
        errors.push(why);
    }
    if has_queues && errors.len() == each.len() {
        status.error = Some(errors.join("; "));
    } else if has_queues && errors.is_empty() && status.queues.is_empty() {
        // Called only for its error, which lists the queues that exist.
        queues::find(deployment, only).await?;
    }
    let streams = streams.into_iter().map(|stream| of_queue(deployment, status.sampled_at, None, &inboxes, stream));
    status.queues.extend(try_join_all(streams).await?);
    queues::entitle(status.queues.iter_mut().map(|status| &mut status.queue).collect());
    status.queues.iter_mut().filter(|_| is_broker_back).for_each(diagnosis::allow_for_reconnecting);
    diagnosis::diagnose(&mut status);
    Ok(status)
}

async fn observe(deployment: &Deployment, inboxes: &Inboxes, only: Option<&str>) -> anyhow::Result<Vec<QueueStatus>> {
    let (outbox, sampled_at) = (deployment.outbox()?, Utc::now());
    let (queues, producer) = tokio::join!(queues::all(outbox), DatabaseView::of(outbox, "outbox"));
    let (queues, producer) =
        (queues?.into_iter().filter(|queue| only.is_none_or(|name| queue.name == name)), producer?);
    try_join_all(queues.map(|queue| of_queue(deployment, sampled_at, Some(&producer), inboxes, queue))).await
}

/// `producer` is `None` for a foreign stream.
async fn of_queue(
    deployment: &Deployment,
    sampled_at: DateTime<Utc>,
    producer: Option<&DatabaseView>,
    inboxes: &Inboxes,
    queue: Queue,
) -> anyhow::Result<QueueStatus> {
    let outbox = producer.map(|_| deployment.outbox()).transpose()?;
    let database = producer.map(|producer| producer.state.clone()).unwrap_or_default();
    let backlog = "select *, (select reason from outbox.pressure($2)) as slow_down from outbox.unpublished($1)";
    let backlog = match outbox {
        Some(outbox) => outbox.sql.one(sql!(backlog, queue.id, &queue.name)).await?,
        None => Backlog::default(),
    };
    let view = StreamView::of(deployment, &queue).await;
    let broker = match &view {
        // Listing the durables can fail while a node is down. The checkpoints, which are a second older, then stand in.
        Ok(view) => Some((view, view.progress().await.map_err(|error| error.to_string()))),
        Err(_) => None,
    };
    let known = consumers::assemble(&queue, inboxes.views.iter().flat_map(|view| &view.inboxes));
    let context = consumer::Context { sampled_at, outbox, queue: &queue, producer: &database, inboxes, broker };
    let mut consumers = try_join_all(known.into_iter().map(|consumer| context.observe(consumer))).await?;
    if inboxes.has_failed && consumers.iter().all(|consumer| consumer.inbox_unread.is_none()) {
        // The relay has seen none of its consumers, so nothing else would show that a database has stopped answering.
        let (name, inbox_unread) = ("(unknown)".to_owned(), Some(inboxes.unread.clone()));
        consumers.push(ConsumerStatus { title: name.clone(), name, inbox_unread, ..ConsumerStatus::default() });
    }

    let stream = view.as_ref().ok().and_then(|view| {
        let (config, state) = view.info.as_ref().map(|info| (&info.config, &info.state))?;
        Some(StreamStatus {
            name: view.stream.name.clone(),
            messages: state.messages,
            bytes: state.bytes,
            fill: (config.max_bytes > 0).then(|| state.bytes as f64 / config.max_bytes as f64),
            history_seconds: (state.messages > 0).then(|| age(state.first_ts)),
            last_sequence: state.last_seq,
            lossy_settings: if queue.is_foreign { Vec::new() } else { config.lossy_settings() },
        })
    });
    let troubles = database::troubles(producer.into_iter().flat_map(|producer| &producer.reports), &queue.name, None);
    let broker_unread = view.err();
    let mut status =
        QueueStatus { queue, backlog, stream, consumers, broker_unread, database, troubles, ..QueueStatus::default() };
    add_unwritten_trouble(deployment, &mut status).await;
    Ok(status)
}

/// A program that seems to be missing may only be unable to write to its database, so this asks for its trouble over NATS.
async fn add_unwritten_trouble(deployment: &Deployment, status: &mut QueueStatus) {
    let is_missing = |consumer: &ConsumerStatus| {
        consumer.inbox.as_ref().is_some_and(|inbox| inbox.owners.is_none() && !inbox.paused)
            || matches!(consumer.inbox_unread, Some(Unread::Failed(..)))
    };
    let is_late = status.backlog.oldest_pending_seconds > Some(2.0);
    let Ok(stream) = stream::handle(deployment, &status.queue) else { return };
    let lacks_relay = status.queue.leader.is_none() && !status.queue.is_foreign;
    if !lacks_relay && !is_late && !status.consumers.iter().any(is_missing) {
        return;
    }
    let reports = ask_for_trouble(&stream.jetstream).await;
    let of = |database: &str, consumer: Option<&str>| {
        // A database that has not answered has not said its name.
        let is_its = |report: &&TroubleReport| report.database == database || database.is_empty();
        database::troubles(reports.iter().filter(is_its), &status.queue.name, consumer)
    };
    status.troubles.extend(of(&status.database.name, None).into_iter().filter(|_| !status.queue.is_foreign));
    for consumer in &mut status.consumers {
        consumer.troubles.extend(of(&consumer.database.name, Some(&consumer.name)));
    }
}
