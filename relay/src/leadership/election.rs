//! One database session's life: it holds an advisory lock for each queue that this relay leads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jetbox_runtime::nats::{JetStream, Stream};
use jetbox_runtime::recovery::Recovery;
use jetbox_runtime::timing::Backoff;
use jetbox_runtime::trouble::{Server, Work};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::leader::{Leader, Parting};
use crate::api::{Relay, Wake};
use crate::pipeline::{Pace, Waker};
use crate::store::{Candidate, Database, Store};
use crate::upkeep::Survey;

const TICK: Duration = Duration::from_millis(250);
/// After stepping down, a relay leaves the queue to the standbys for this long.
const SIT_OUT: Duration = Duration::from_secs(2);

/// What a task that has a queue's id ends with.
enum Ended {
    Leading(Parting),
    SittingOut,
}

/// Leads what it can until the session fails, work keeps failing on it, or `stop`. The locks go with the session.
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
    let pace = Pace { waker, poll_interval: relay.poll_interval, safety_poll: relay.safety_poll, busy: Arc::default() };
    let resign = stop.child_token();
    let mut tasks = JoinSet::new();
    // The queues that it leads or sits out, by their tasks.
    let mut taken = HashMap::new();
    let mut warned = HashSet::new();
    let survey = Arc::new(Survey::default());
    let _surveyor = AbortOnDropHandle::new(tokio::spawn({
        let (survey, database, jetstream) = (survey.clone(), database.clone(), jetstream.clone());
        async move { survey.run(&database, &jetstream).await }
    }));

    while !recovery.troubles.wants_reconnect(Server::Database, connected_at) {
        recovery.pulse.beat();
        // This is also the heartbeat that keeps the server from closing the session as idle.
        let except: Vec<i32> = taken.values().copied().collect();
        let (namespace, is_connected) = (jetstream.namespace.as_str(), jetstream.connection().is_some());
        let candidates = database.stand(&relay.queues, &except, namespace, is_connected).await?;
        session.succeeded();
        for problem in problems(relay, jetstream, &candidates) {
            if warned.insert(problem.clone()) {
                tracing::error!("{problem}");
            }
        }
        for queue in candidates.into_iter().filter(|queue| queue.won) {
            let (store, stream) = (Store::new(database.clone(), queue.id), jetstream.stream(&queue.name));
            let leader = Leader::new(store, stream, pace.clone(), survey.add(queue.id), &relay.health);
            taken.insert(tasks.spawn(leader.run(resign.clone()).map(Ended::Leading)).id(), queue.id);
        }

        tokio::select! {
            () = tokio::time::sleep(TICK) => {}
            () = stop.cancelled() => break,
            () = database.session().lost() => return Err(std::io::Error::other("the connection was lost").into()),
            Some(ended) = tasks.join_next_with_id() => {
                let (task, ended) = ended.map_err(std::io::Error::other)?;
                if let (Some(queue), Ended::Leading(parting)) = (taken.remove(&task), ended) {
                    database.resign(queue).await?;
                    if let Parting::SteppedDown(stream, work) = parting {
                        let wait = resign.clone().run_until_cancelled_owned(sit_out(*stream, work));
                        taken.insert(tasks.spawn(wait.map(|_| Ended::SittingOut)).id(), queue);
                    }
                }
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

/// Returns once JetStream answers for the stream. A server that is cut off from its cluster still answers pings.
async fn sit_out(stream: Stream, work: Work) {
    tokio::time::sleep(SIT_OUT).await;
    let mut backoff = Backoff::default();
    while let Err(error) = stream.info().await {
        work.broker_failed(&error);
        backoff.wait().await;
    }
}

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
