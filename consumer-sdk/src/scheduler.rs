//! The lanes, shared between the tasks that fill them and the workers that empty them.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::job::Job;
use crate::lanes::Lanes;

#[derive(Default)]
pub(crate) struct Scheduler {
    lanes: Mutex<Lanes<Arc<Job>>>,
    ready: Notify,
}

impl Scheduler {
    /// Looks at or changes the lanes, then wakes a worker if one has something to do. That worker wakes the next.
    pub fn with<T>(&self, act: impl FnOnce(&mut Lanes<Arc<Job>>) -> T) -> T {
        let mut lanes = self.lanes.lock().unwrap();
        let result = act(&mut lanes);
        if lanes.has_ready() {
            self.ready.notify_one();
        }
        result
    }

    pub fn push(&self, jobs: impl IntoIterator<Item = Arc<Job>>) {
        self.with(|lanes| jobs.into_iter().for_each(|job| lanes.push(job.lane, job)));
    }

    /// One job, or a batch for one handler. Cancelling the wait loses nothing.
    pub async fn take(&self) -> Vec<Arc<Job>> {
        loop {
            let jobs = self.with(|lanes| {
                lanes.take(
                    |first| first.batch_handler().map_or(1, |handler| handler.batch_size()),
                    |first, other| {
                        first.batch_handler().zip(other.batch_handler()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
                    },
                )
            });
            if !jobs.is_empty() {
                return jobs;
            }
            self.ready.notified().await;
        }
    }

    pub fn finish(&self, jobs: &[Arc<Job>]) {
        self.with(|lanes| jobs.iter().for_each(|job| lanes.finish(job.lane)));
    }

    /// Drops the waiting jobs of a partition that is being given up. Its next owner reads them again.
    pub fn drop_stopped(&self, partition: u16) {
        self.with(|lanes| {
            for key in lanes.of_partition(partition).map(|(key, _)| key).collect::<Vec<_>>() {
                lanes.extract(key, |job| job.owned.is_stopping());
            }
        });
    }
}
