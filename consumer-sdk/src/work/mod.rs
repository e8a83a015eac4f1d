//! A worker takes jobs from the lanes and sees each through to a committed outcome.
//!
//! A database error here is an outage, not the message's fault: the same job is tried again, and nothing is counted.

mod attempt;
mod fresh;
mod invoke;
mod parked;
mod setback;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use jetbox_runtime::internal::{Backoff, Pulse};
use tokio::time::timeout;

use self::invoke::Ran;
use crate::instance::PATIENCE;
use crate::job::{Job, Source};
use crate::store::{Link, is_fenced};
use crate::term::Term;

/// A commit begins the next transaction. It stays open this long for a next job, which saves that job round trips.
const LINGER: Duration = Duration::from_millis(20);
const PULSE_INTERVAL: Duration = Duration::from_secs(5);

struct Worker<'a> {
    term: &'a Term,
    link: Link,
    pulse: Pulse,
    /// The result of an outside call that could not be recorded yet, so that the call is not made again.
    unrecorded: Option<Ran>,
    /// How often the present job's handler has lost its connection.
    losses: u32,
}

/// What is left of a set of jobs: parts to work one after another, each as a set of its own.
type Rest = Vec<Vec<Arc<Job>>>;

pub(crate) async fn run(term: Arc<Term>) {
    let instance = &term.instance;
    let pulse = instance.settings.health.watch("a worker", PATIENCE + instance.longest_timeout());
    let mut worker = Worker { term: &term, link: Link::new(instance, &term.store), pulse, unrecorded: None, losses: 0 };
    loop {
        worker.pulse.beat();
        let patience = if worker.link.is_open() { LINGER } else { PULSE_INTERVAL };
        let Ok(jobs) = timeout(patience, term.scheduler.take()).await else {
            worker.link.release().await;
            continue;
        };
        let mut parts = vec![jobs.clone()];
        while let Some(part) = parts.pop() {
            parts.extend(worker.persist(part).await.into_iter().rev());
        }
        term.scheduler.finish(&jobs);
    }
}

impl Worker<'_> {
    async fn persist(&mut self, mut jobs: Vec<Arc<Job>>) -> Rest {
        let mut backoff = Backoff::default();
        (self.unrecorded, self.losses) = (None, 0);
        loop {
            self.pulse.beat();
            jobs.retain(|job| !job.owned.is_stopping());
            let result = match jobs.as_slice() {
                [] => return Rest::new(),
                [job] => match &job.source {
                    Source::Fresh(fresh) => self.fresh(job, fresh).await.map(|()| Rest::new()),
                    Source::Parked(queued) => self.parked(job, &queued.id).await.map(|()| Rest::new()),
                },
                batch => self.batch(batch).await,
            };
            let error = match result {
                Ok(rest) => return rest,
                Err(error) => error,
            };
            self.link.reset().await;
            if is_fenced(&error) {
                // Only a single job writes anything that is fenced.
                jobs[0].owned.stop();
            } else {
                self.term.instance.report.trouble("could not reach an outcome; trying again", &error);
                backoff.wait().await;
            }
        }
    }
}
