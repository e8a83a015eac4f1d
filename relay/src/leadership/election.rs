//! One database session's life: it holds an advisory lock for each queue that this relay leads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::internal::{JetStream, Pulse};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::leader::Leader;
use crate::api::{Relay, Wake};
use crate::pipeline::{Pace, Waker};
use crate::store::{Candidate, Database, Store};

const TICK: Duration = Duration::from_millis(250);
/// A leader that is cut off from the broker makes room for a standby that may not be.
const STEP_DOWN_AFTER: Duration = Duration::from_secs(5);

/// Leads what it can until the session fails, the broker stays away, or `stop`. Dropping the session frees the locks.
pub(crate) async fn run(
    relay: &Relay,
    jetstream: &JetStream,
    pulse: &Pulse,
    stop: &CancellationToken,
) -> sqlx::Result<()> {
    let Some(database) = stop.run_until_cancelled(Database::connect(&relay.pool)).await else { return Ok(()) };
    let database = Arc::new(database?);
    let (waker, _listener) = (relay.wake == Wake::Listen).then(|| Waker::spawn(&relay.pool)).unzip();
    let pace = Pace { waker, poll_interval: relay.poll_interval, safety_poll: relay.safety_poll, busy: Arc::default() };
    let resign = stop.child_token();
    let mut leaders = JoinSet::new();
    let mut led = HashMap::new();
    let mut warned = HashSet::new();
    let mut broker_seen = Instant::now();

    loop {
        pulse.beat();
        if jetstream.connection().is_some() {
            broker_seen = Instant::now();
        } else if broker_seen.elapsed() > STEP_DOWN_AFTER {
            break;
        }
        // This is also the heartbeat that keeps the server from closing the session as idle.
        let held: Vec<i32> = led.values().copied().collect();
        let candidates = database.stand(&relay.queues, &held, jetstream.namespace.as_str()).await?;
        for problem in problems(relay, jetstream, &candidates) {
            if warned.insert(problem.clone()) {
                tracing::error!("{problem}");
            }
        }
        for queue in candidates.into_iter().filter(|queue| queue.won) {
            let (store, stream) = (Store::new(database.clone(), queue.id), jetstream.stream(&queue.name));
            let leader = Leader::new(store, stream, pace.clone(), &relay.health);
            led.insert(leaders.spawn(leader.run(resign.clone())).id(), queue.id);
        }

        tokio::select! {
            () = tokio::time::sleep(TICK) => {}
            () = stop.cancelled() => break,
            () = database.session_lost() => return Err(std::io::Error::other("the connection was lost").into()),
            Some(ended) = leaders.join_next_with_id() => {
                let (task, ()) = ended.map_err(std::io::Error::other)?;
                if let Some(queue) = led.remove(&task) {
                    database.resign(queue).await?;
                }
            }
        }
    }
    resign.cancel();
    while tokio::time::timeout(TICK, leaders.join_next()).await.map_or(true, |ended| ended.is_some()) {
        pulse.beat();
    }
    Ok(())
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
