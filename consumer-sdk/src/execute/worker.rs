//! A worker takes turns from the scheduler, one after another.
//!
//! An error of the database's is an outage, not the message's fault. Nothing is counted, and the jobs go back into
//! their lanes, where any worker can take them again.

use std::sync::Arc;
use std::time::Duration;

use jetbox_runtime::trouble::Work;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::push::Push;
use super::runner::{PULSE_INTERVAL, Runner};
use crate::schedule::{Ending, Job};
use crate::store::{LINGER, is_fenced};

/// Keeps an outage from filling the log.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) struct Worker {
    /// From 0.
    pub number: usize,
    pub runner: Runner,
    /// Set if the application claims the messages.
    pub push: Option<Arc<Push>>,
    /// All workers share it.
    pub work: Work,
    /// The jobs of all workers that an outage has put back.
    pub interrupted: TaskTracker,
}

impl Worker {
    pub async fn run(mut self) {
        loop {
            let Runner { scheduler, connection, pulse, next, .. } = &mut self.runner;
            pulse.beat();
            // They may have gone with their partitions, and then no success of theirs ends the trouble.
            if self.interrupted.is_empty() {
                self.work.has_nothing_to_retry();
            }
            let patience = if connection.is_held() { LINGER } else { PULSE_INTERVAL };
            let next = async {
                if let Some(taken) = next.taken.take() {
                    return taken;
                }
                if let Some(push) = &self.push {
                    push.lookahead.wants(self.number).await;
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
        let live: Vec<&Job> = jobs.iter().map(Arc::as_ref).filter(|job| !job.is_over()).collect();
        let result = match self.push.as_ref().zip(live.first().and_then(|job| job.message.handler())) {
            Some((push, handler)) => push.take_turn(&mut self.runner, handler, &jobs[0]).await,
            None => self.runner.take_turn(&live).await,
        };
        let ending = match result {
            Ok(ending) => {
                // The success of another message proves nothing about one that the database keeps refusing.
                if live.iter().any(|job| job.notes().interrupted.is_some()) {
                    self.work.succeeded();
                }
                ending
            }
            Err(error) => self.put_back(&live, &error).await,
        };
        if ending == Ending::Interrupted {
            live.iter().for_each(|job| job.notes().interrupted = Some(self.interrupted.token()));
        }
        ending
    }

    async fn put_back(&mut self, jobs: &[&Job], error: &sqlx::Error) -> Ending {
        self.runner.connection.recover(error).await;
        match jobs {
            [job] if is_fenced(error) => job.partition.stop(),
            // Which of their partitions has another owner shows once they run singly.
            _ if is_fenced(error) => jobs.iter().for_each(|job| job.notes().batch_limit = Some(1)),
            _ => {
                self.runner.recorder.report.trouble("could not reach an outcome; trying again", error);
                self.work.database_failed(error);
            }
        }
        Ending::Interrupted
    }
}
