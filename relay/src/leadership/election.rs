//! The election. A relay leads each queue whose advisory lock it gets on its one database session.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::nats::JetStream;
use jetbox_runtime::recovery::Recovery;
use jetbox_runtime::timing::Backoff;
use jetbox_runtime::trouble::{Server, Work};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::leader;
use crate::api::{Relay, Wake};
use crate::pipeline::{Pace, Waker};
use crate::queue::Queue;
use crate::store::{Candidate, Database, Store};
use crate::upkeep::Survey;

const TICK: Duration = Duration::from_millis(250);
/// After stepping down, a relay leaves the queue to the standbys for this long.
const SIT_OUT: Duration = Duration::from_secs(2);

/// Leads every queue that it can win, until the session fails, work keeps failing on it, or `stop`. When the session
/// ends, the server releases its locks.
pub(crate) async fn run(
    relay: &Relay,
    jetstream: &JetStream,
    recovery: &Recovery,
    session: &Work,
    stop: &CancellationToken,
) -> sqlx::Result<()> {
    let Some(database) = stop.run_until_cancelled(Database::connect(&relay.pool)).await else { return Ok(()) };
    let (database, connected_at) = (Arc::new(database?), Instant::now());
    recovery.write_through(database.session());
    let (waker, _listener) = (relay.wake == Wake::Listen).then(|| Waker::spawn(&relay.pool)).unzip();
    let pace =
        Arc::new(Pace { waker, poll_interval: relay.poll_interval, safety_poll: relay.safety_poll, busy: 0.into() });
    let resign = stop.child_token();
    let mut tasks = JoinSet::new();
    // The ids of the queues that have a task, because this relay leads them or has just stepped down from them.
    let mut taken = Vec::new();
    let mut warned = HashSet::new();
    let survey = Arc::new(Survey::default());
    let _surveyor = AbortOnDropHandle::new(tokio::spawn({
        let (survey, database, jetstream) = (survey.clone(), database.clone(), jetstream.clone());
        async move { survey.run(&database, &jetstream).await }
    }));

    while !recovery.troubles.wants_reconnect(Server::Database, connected_at) {
        recovery.pulse.beat();
        // Running this statement at each tick also keeps the server from closing the session as idle.
        let (namespace, is_connected) = (jetstream.namespace.as_str(), jetstream.connection().is_some());
        let candidates = database.stand(&relay.queues, &taken, namespace, is_connected).await?;
        session.succeeded();
        for problem in problems(relay, jetstream, &candidates) {
            if warned.insert(problem.clone()) {
                tracing::error!("{problem}");
            }
        }
        for Candidate { id, name, .. } in candidates.into_iter().filter(|queue| queue.won) {
            let queue = Arc::new(Queue::new(Store::new(database.clone(), id), jetstream.stream(&name), &relay.health));
            survey.add(&queue);
            taken.push(id);
            tasks.spawn(lead_and_resign(queue, pace.clone(), resign.clone()));
        }

        tokio::select! {
            () = tokio::time::sleep(TICK) => {}
            () = stop.cancelled() => break,
            () = database.session().lost() => return Err(std::io::Error::other("the connection was lost").into()),
            Some(ended) = tasks.join_next() => {
                let ended = ended.map_err(std::io::Error::other)??;
                taken.retain(|id| *id != ended);
            }
        }
    }
    if !stop.is_cancelled() {
        tracing::warn!("work keeps failing on these database connections; handing over, and making new ones");
    }
    resign.cancel();
    while tokio::time::timeout(TICK, tasks.join_next()).await.map_or(true, |ended| ended.is_some()) {
        recovery.pulse.beat();
    }
    Ok(())
}

/// Leads a queue, and then releases its lock. Returns the queue's id once this relay may stand for it again.
async fn lead_and_resign(queue: Arc<Queue>, pace: Arc<Pace>, resign: CancellationToken) -> sqlx::Result<i32> {
    let steps_down = leader::lead(&queue, &pace, &resign).await;
    queue.store.resign().await?;
    let (id, stream, work) = (queue.store.queue_id(), queue.stream.clone(), queue.work.clone());
    // This ends the pulse, which nothing beats any more, and takes the queue out of the survey.
    drop(queue);
    // A NATS server that is cut off from its cluster still answers pings, so wait until it answers for the stream.
    let sit_out = async {
        tokio::time::sleep(SIT_OUT).await;
        let mut backoff = Backoff::default();
        while let Err(error) = stream.info().await {
            work.broker_failed(&error);
            backoff.wait().await;
        }
    };
    if steps_down {
        resign.run_until_cancelled(sit_out).await;
    }
    Ok(id)
}

/// Explains each queue that the relay was asked for or has found, but cannot lead.
fn problems(relay: &Relay, jetstream: &JetStream, candidates: &[Candidate]) -> Vec<String> {
    let ours = jetstream.namespace.as_str();
    let missing = relay.queues.iter().filter(|name| candidates.iter().all(|queue| queue.name != **name));
    let missing =
        missing.map(|name| format!("queue {name} does not exist; waiting for: select outbox.create_queue('{name}')"));
    let elsewhere = candidates.iter().filter_map(|Candidate { name, namespace, .. }| {
        let theirs = namespace.as_ref().filter(|theirs| *theirs != ours)?;
        Some(format!(
            "queue {name} is published in namespace {theirs}, and this relay is in {ours}, so it leaves the queue \
             alone; start it with --namespace {theirs}, or run: select outbox.move_queue('{name}', '{ours}')"
        ))
    });
    missing.chain(elsewhere).collect()
}
