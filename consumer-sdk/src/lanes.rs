//! One queue of jobs per aggregate. A lane is worked by one worker at a time, and lanes take turns.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey {
    pub partition: u16,
    /// A hash: two aggregates that share one merely wait for each other.
    pub aggregate: u64,
}

pub(crate) struct Lane<T> {
    /// The running ones stay at the front until they finish.
    pub jobs: VecDeque<T>,
    running: usize,
    pub running_since: Option<Instant>,
}

impl<T> Lane<T> {
    pub fn waiting(&self) -> usize {
        self.jobs.len() - self.running
    }
}

pub(crate) struct Lanes<T> {
    lanes: HashMap<LaneKey, Lane<T>>,
    /// The lanes that have jobs and no worker, each once.
    ready: VecDeque<LaneKey>,
}

impl<T> Default for Lanes<T> {
    fn default() -> Self {
        Self { lanes: HashMap::new(), ready: VecDeque::new() }
    }
}

impl<T: Clone> Lanes<T> {
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn of_partition(&self, partition: u16) -> impl Iterator<Item = (LaneKey, &Lane<T>)> {
        self.lanes.iter().filter(move |(key, _)| key.partition == partition).map(|(key, lane)| (*key, lane))
    }

    pub fn push(&mut self, key: LaneKey, job: T) {
        let lane = self.lanes.entry(key).or_insert_with(|| {
            self.ready.push_back(key);
            Lane { jobs: VecDeque::new(), running: 0, running_since: None }
        });
        lane.jobs.push_back(job);
    }

    /// The next job, followed by as many that go `together` with it as its `batch_size` allows.
    pub fn take(&mut self, batch_size: impl Fn(&T) -> usize, together: impl Fn(&T, &T) -> bool) -> Vec<T> {
        let Some(first) = self.ready.front().map(|key| self.lanes[key].jobs[0].clone()) else { return Vec::new() };
        let limit = batch_size(&first);
        let mut batch = Vec::new();
        let mut passed = Vec::new();
        while batch.len() < limit
            && let Some(key) = self.ready.pop_front()
        {
            let lane = self.lanes.get_mut(&key).expect("a ready lane exists");
            for job in &lane.jobs {
                if batch.len() == limit || !(batch.is_empty() || together(&first, job)) {
                    break;
                }
                batch.push(job.clone());
                lane.running += 1;
            }
            if lane.running > 0 {
                lane.running_since = Some(Instant::now());
            } else {
                passed.push(key);
            }
        }
        passed.into_iter().rev().for_each(|key| self.ready.push_front(key));
        batch
    }

    /// Ends one running job. After its last one, a lane goes to the back of the line.
    pub fn finish(&mut self, key: LaneKey) {
        let lane = self.lanes.get_mut(&key).expect("a lane with a running job exists");
        lane.jobs.pop_front();
        lane.running -= 1;
        if lane.jobs.is_empty() {
            self.lanes.remove(&key);
        } else if lane.running == 0 {
            lane.running_since = None;
            self.ready.push_back(key);
        }
    }

    /// Returns the lane's `wanted` jobs: copies of the running ones, and the waiting ones, which leave the lane.
    pub fn extract(&mut self, key: LaneKey, wanted: impl Fn(&T) -> bool) -> (Vec<T>, Vec<T>) {
        let Some(lane) = self.lanes.get_mut(&key) else { return (Vec::new(), Vec::new()) };
        let (waiting, kept): (Vec<T>, Vec<T>) = lane.jobs.drain(lane.running..).partition(&wanted);
        let running = lane.jobs.iter().filter(|job| wanted(job)).cloned().collect();
        lane.jobs.extend(kept);
        if lane.jobs.is_empty() {
            self.lanes.remove(&key);
            self.ready.retain(|ready| *ready != key);
        }
        (running, waiting)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key(aggregate: u64) -> LaneKey {
        LaneKey { partition: 0, aggregate }
    }

    proptest! {
        /// A job is its aggregate, its number, and a kind that decides what it can share a batch with.
        #[test]
        fn an_aggregate_has_one_worker_and_its_jobs_leave_in_order(
            steps in prop::collection::vec((0..8u8, 0..5u64, 1..4usize), 0..300),
        ) {
            let mut lanes = Lanes::<(u64, usize, usize)>::default();
            let mut workers: Vec<Vec<(u64, usize, usize)>> = Vec::new();
            let (mut pushed, mut left) = (Vec::new(), Vec::new());
            let drain = std::iter::repeat_n([(4, 0, 1), (6, 0, 1)], 300).flatten();
            for (step, aggregate, kind) in steps.into_iter().chain(drain) {
                match step {
                    0..=3 => {
                        pushed.push((aggregate, pushed.len(), kind));
                        lanes.push(key(aggregate), pushed[pushed.len() - 1]);
                    }
                    4 | 5 => {
                        let batch = lanes.take(|job| job.2, |first, other| first.2 == other.2);
                        prop_assert!(batch.iter().all(|job| job.2 == batch[0].2 && batch.len() <= job.2));
                        prop_assert!(batch.iter().all(|job| workers.iter().flatten().all(|other| other.0 != job.0)));
                        left.extend(&batch);
                        workers.extend(Some(batch).filter(|batch| !batch.is_empty()));
                    }
                    6 => workers.pop().into_iter().flatten().for_each(|job| lanes.finish(key(job.0))),
                    _ => left.extend(lanes.extract(key(aggregate), |_| true).1),
                }
            }
            left.sort_by_key(|job| job.0);
            pushed.sort_by_key(|job| job.0);
            prop_assert_eq!(left, pushed);
        }
    }

    #[test]
    fn a_long_lane_takes_turns_with_a_short_one() {
        let mut lanes = Lanes::default();
        [1, 1, 1, 2].into_iter().for_each(|aggregate| lanes.push(key(aggregate), aggregate));
        let order = std::iter::from_fn(|| {
            let aggregate = lanes.take(|_| 1, |_, _| false).pop()?;
            lanes.finish(key(aggregate));
            Some(aggregate)
        });
        assert_eq!(order.collect::<Vec<_>>(), [1, 2, 1, 1]);
    }
}
