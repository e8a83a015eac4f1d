//! How each queue is doing, from producer to consumer. This asks the servers, and the diagnosis judges their answers.

mod backlog;
mod consumer;
mod database;
mod lag;

use chrono::{DateTime, Utc};
use futures_util::future::{join_all, try_join_all};
use jetbox_runtime::internal::{Cause, TroubleReport, ask_for_trouble};

use self::database::DatabaseView;
use super::finding::Stage;
use super::observed::{ConsumerStatus, QueueStatus, Status, StreamStatus, Unread};
use super::queues::{self, Queue};
use super::stream::{self, StreamView};
use super::{Deployment, age, cause_of, consumers, describe, diagnosis};

/// It fails only for a mistake in what was asked. A server that does not answer is part of the report.
pub async fn report(deployment: &Deployment, only: Option<&str>) -> anyhow::Result<Status> {
    let mut status = Status { sampled_at: Utc::now(), not_checked: deployment.unusable.clone(), ..Status::default() };
    let inboxes = join_all(deployment.inboxes.iter().map(|database| DatabaseView::of(database, "inbox"))).await;
    let unread =
        deployment.inboxes.iter().zip(&inboxes).filter_map(|(database, view)| Some((database, view.as_ref().err()?)));
    status.not_checked.extend(unread.map(|(database, error)| format!("{}: {}", database.label, describe(error))));
    let (each, inboxes) = (deployment.each(), Vec::from_iter(inboxes.into_iter().flatten()));

    let mut errors = Vec::new();
    for (one, observed) in each.iter().zip(join_all(each.iter().map(|one| observe(one, &inboxes, only))).await) {
        let Err(error) = observed.map(|queues| status.queues.extend(queues)) else { continue };
        let (cause, mut why) = (cause_of(&error).or(one.outbox_cause()), describe(&error));
        let Some(cause) = cause.or((each.len() > 1).then_some(Cause::DatabaseError)) else { return Err(error) };
        if let (Cause::DatabaseBlocked, Ok(outbox)) = (cause, one.outbox())
            && let Ok(Some(lock)) = database::state(outbox, "outbox").await.map(|state| state.lock)
        {
            why = format!("{why}; {lock}");
        }
        let text = format!("the producer's database cannot be read: {why}");
        status.findings.push(diagnosis::of_unread_database(Stage::Producer, cause, &text));
        errors.push(why);
    }
    if errors.len() == each.len() {
        status.error = Some(errors.join("; "));
    } else if errors.is_empty() && status.queues.is_empty() {
        // For its error, which names the queues that there are.
        queues::find(deployment, only).await?;
    }
    queues::entitle(status.queues.iter_mut().map(|status| &mut status.queue).collect());
    diagnosis::diagnose(&mut status);
    Ok(status)
}

async fn observe(
    deployment: &Deployment,
    inboxes: &[DatabaseView],
    only: Option<&str>,
) -> anyhow::Result<Vec<QueueStatus>> {
    let (outbox, sampled_at) = (deployment.outbox()?, Utc::now());
    let (queues, producer) = tokio::join!(queues::all(outbox), DatabaseView::of(outbox, "outbox"));
    let (queues, producer) =
        (queues?.into_iter().filter(|queue| only.is_none_or(|name| queue.name == name)), producer?);
    try_join_all(queues.map(|queue| of_queue(deployment, sampled_at, &producer, inboxes, queue))).await
}

async fn of_queue(
    deployment: &Deployment,
    sampled_at: DateTime<Utc>,
    producer: &DatabaseView,
    inboxes: &[DatabaseView],
    queue: Queue,
) -> anyhow::Result<QueueStatus> {
    let outbox = deployment.outbox()?;
    // The checkpoints before the stream, whose end they must not be ahead of.
    let (backlog, (known, errors)) =
        tokio::join!(backlog::of(outbox, &queue), consumers::of_those_that_answer(deployment, &queue));
    let (backlog, view) = (backlog?, StreamView::of(deployment, &queue).await);
    let broker = match &view {
        // Listing stalls while a node of the cluster is down. The checkpoints are only a second older.
        Ok(view) => Some((view, view.progress().await.map_err(|error| error.to_string()))),
        Err(_) => None,
    };
    let failure = errors.first().map(|error| (cause_of(error).unwrap_or(Cause::DatabaseError), describe(error)));
    let unread =
        failure.or(deployment.inbox_failure()).map_or(Unread::NotGiven, |(cause, why)| Unread::Failed(cause, why));
    let context =
        consumer::Context { sampled_at, outbox, queue: &queue, producer: &producer.state, inboxes, broker, unread };
    let mut consumers = try_join_all(known.into_iter().map(|consumer| context.observe(consumer))).await?;
    if !errors.is_empty() && consumers.iter().all(|consumer| consumer.inbox_unread.is_none()) {
        // The relay has seen none of its consumers, so nothing else would show that a database has stopped answering.
        let name = "(unknown)".to_owned();
        consumers.push(ConsumerStatus {
            title: name.clone(),
            name,
            inbox_unread: Some(context.unread.clone()),
            ..ConsumerStatus::default()
        });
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
            lossy_settings: config.lossy_settings(),
        })
    });
    let troubles = database::troubles(&producer.reports, &queue.name, None);
    let (broker_unread, database) = (view.err(), producer.state.clone());
    let mut status =
        QueueStatus { queue, backlog, stream, consumers, broker_unread, database, troubles, findings: Vec::new() };
    add_unwritten_trouble(deployment, &mut status).await;
    Ok(status)
}

/// A program that is missing may only be unable to write to its database. It then answers over the broker.
async fn add_unwritten_trouble(deployment: &Deployment, status: &mut QueueStatus) {
    let is_missing = |consumer: &ConsumerStatus| {
        consumer.inbox.as_ref().is_some_and(|inbox| inbox.owners.is_none() && !inbox.paused)
    };
    let is_late = status.backlog.oldest_pending_seconds > Some(2.0);
    let Ok(stream) = stream::handle(deployment, &status.queue) else { return };
    if status.queue.leader.is_some() && !is_late && !status.consumers.iter().any(is_missing) {
        return;
    }
    let reports = ask_for_trouble(&stream.jetstream).await;
    let of = |database: &str, consumer: Option<&str>| {
        let is_its = |report: &&TroubleReport| report.database == database;
        database::troubles(reports.iter().filter(is_its), &status.queue.name, consumer)
    };
    status.troubles.extend(of(&status.database.name, None));
    for consumer in &mut status.consumers {
        consumer.troubles.extend(of(&consumer.database.name, Some(&consumer.name)));
    }
}
