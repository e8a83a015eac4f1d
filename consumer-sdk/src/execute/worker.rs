//! A worker takes turns from the scheduler, one after another.
//!
//! A database error is an outage, not the message's fault. No attempt is counted, and the jobs go back into their
//! lanes, where any worker can take them again.

use std::sync::Arc;
use std::time::Duration;

use jetbox_runtime::trouble::Work;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::runner::{PULSE_INTERVAL, Runner, Stop, limit_batches};
use crate::schedule::{Ending, Job};
use crate::store::{LINGER, is_fenced};

/// Keeps an outage from filling the log.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) struct Worker {
    /// Workers are numbered from 0. Those past the consumer's concurrency only prepare tokens ahead of time.
    pub number: usize,
    pub runner: Runner,
    /// Reports trouble with the database. All workers share it.
    pub work: Work,
    /// Counts the jobs, of all workers, that an outage has put back into their lanes.
    pub interrupted: TaskTracker,
}

impl Worker {
    pub async fn run(mut self) {
        loop {
            let Runner { scheduler, connection, tokens, pulse, next, .. } = &mut self.runner;
            pulse.beat();
            // The interrupted jobs may have left with their partitions. Then no success would ever end the trouble.
            if self.interrupted.is_empty() {
                self.work.has_nothing_to_retry();
            }
            let patience = if connection.is_held() { LINGER } else { PULSE_INTERVAL };
            let next = async {
                if let Some(taken) = next.taken.take() {
                    return taken;
                }
                if let Some(tokens) = tokens {
                    tokens.lookahead.wants(self.number).await;
                }
                scheduler.take().await
            };
            let Ok((turn, jobs)) = timeout(patience, next).await else {
                connection.give_back().await;
                continue;
            };
            let ending = self.take_turn(&jobs).await;
            self.runner.scheduler.finish(turn, &jobs, ending);
            drop(jobs);
            if ending == Ending::Interrupted {
                self.runner.connection.give_back().await;
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            } else if self.runner.connection.is_due_back() {
                self.runner.connection.give_back().await;
            }
        }
    }

    async fn take_turn(&mut self, jobs: &[Arc<Job>]) -> Ending {
        let live: Vec<_> = jobs.iter().filter(|job| !job.is_over()).cloned().collect();
        let ending = match self.runner.take_turn(&live).await {
            Ok(ending) | Err(Stop::Ended(ending)) => {
                // Only a job that was interrupted ends the trouble. The database may be refusing just that message.
                if live.iter().any(|job| job.notes().interrupted.is_some()) {
                    self.work.succeeded();
                }
                ending
            }
            Err(Stop::Database(error)) => self.put_back(&live, &error).await,
        };
        if ending == Ending::Interrupted {
            live.iter().for_each(|job| job.notes().interrupted = Some(self.interrupted.token()));
        }
        ending
    }

    async fn put_back(&mut self, jobs: &[Arc<Job>], error: &sqlx::Error) -> Ending {
        self.runner.connection.recover(error).await;
        match jobs {
            [job] if is_fenced(error) => job.partition.stop(),
            // The error does not say which partition has another owner. Running the jobs singly will show it.
            _ if is_fenced(error) => limit_batches(jobs, 1),
            _ => {
                self.runner.recorder.report.trouble("could not reach an outcome; trying again", error);
                self.work.database_failed(error);
            }
        }
        Ending::Interrupted
    }
}
