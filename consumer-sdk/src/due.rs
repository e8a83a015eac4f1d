//! Feeds parked messages into the lanes when they are due. Retries run from the database, not from the broker.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jetbox_runtime::internal::Backoff;
use tokio::sync::Notify;

use crate::instance::PATIENCE;
use crate::job::{self, Job, Source};
use crate::term::Term;

const TICK: Duration = Duration::from_millis(250);

/// The parked messages that are in a lane now.
#[derive(Default)]
pub(crate) struct Due {
    queued: Mutex<HashSet<String>>,
    left: Notify,
}

pub(crate) struct Queued {
    due: Arc<Due>,
    pub id: String,
}

impl Due {
    /// `None` if it is in a lane already.
    pub fn queue(self: &Arc<Self>, id: String) -> Option<Queued> {
        let is_new = self.queued.lock().unwrap().insert(id.clone());
        is_new.then(|| Queued { due: self.clone(), id })
    }

    fn ids(&self) -> Vec<String> {
        self.queued.lock().unwrap().iter().cloned().collect()
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.due.queued.lock().unwrap().remove(&self.id);
        self.due.left.notify_one();
    }
}

pub(crate) async fn run(term: Arc<Term>) {
    let pulse = term.instance.settings.health.watch("the search for due retries", PATIENCE);
    let mut backoff = Backoff::default();
    loop {
        pulse.beat();
        match pass(&term).await {
            Ok(true) => drop(tokio::time::timeout(TICK, term.due.left.notified()).await),
            Ok(false) => tokio::time::sleep(TICK).await,
            Err(error) => {
                term.instance.report.trouble("could not look for due retries", &error);
                backoff.wait().await;
            }
        }
    }
}

/// Returns whether more may be due than there was room for.
async fn pass(term: &Term) -> sqlx::Result<bool> {
    let (settings, handlers) = (&term.instance.settings, &term.instance.routes.handlers);
    let queued = term.due.ids();
    let limit = settings.concurrency * 4;
    if queued.len() > limit / 2 {
        return Ok(true);
    }
    let owned = term.owned();
    let partitions: Vec<i32> = owned.iter().map(|owned| owned.partition.into()).collect();
    let broken = handlers.iter().filter(|handler| handler.breaker.is_open()).map(|handler| handler.event_type);
    let room = limit - queued.len();
    let mut rows = term.store.due(&partitions, &queued, &broken.collect::<Vec<_>>(), room).await?;
    let more = rows.len() == room;
    for handler in handlers.iter().filter(|handler| handler.breaker.wants_probe()) {
        rows.extend(term.store.probe(&partitions, handler.event_type).await?);
    }

    let jobs = rows.into_iter().filter_map(|row| {
        let owned = owned.iter().find(|owned| i32::from(owned.partition) == row.partition)?;
        let aggregate = row.aggregate_type.as_deref().zip(row.aggregate_id.as_deref());
        let lane = job::lane(settings.order, owned.partition, aggregate, &row.message_id);
        Some(Job::new(owned, lane, Source::Parked(term.due.queue(row.message_id)?)))
    });
    term.scheduler.push(jobs.collect::<Vec<_>>());
    Ok(more)
}
