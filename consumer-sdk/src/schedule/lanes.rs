//! One queue of jobs for each aggregate. A lane is worked by one worker at a time, and lanes take turns: first
//! round the tenants, and then round each tenant's lanes.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use super::lines::Lines;
use crate::inbound::TenantKey;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey {
    pub partition: u16,
    /// A hash of the aggregate. A collision is harmless: the two aggregates merely wait for each other.
    pub aggregate: u64,
}

/// What the lanes need to know of a job.
pub(crate) trait Queued: Clone {
    type Line: Copy + Ord;

    /// The line in which its lane waits while this job is first in the lane.
    fn line(&self) -> Self::Line;
    /// The tenant whose line that is.
    fn tenant(&self) -> TenantKey;
    /// The largest batch that it may be part of.
    fn batch_limit(&self) -> usize;
    /// Whether it may be in a batch that begins with `first`.
    fn goes_with(&self, first: &Self) -> bool;
    /// Whether it should leave its lane. Once true, it stays true.
    fn is_over(&self) -> bool;
}

pub(crate) struct Lane<T> {
    /// The first `running` jobs are with a worker. They stay here until the turn ends.
    pub jobs: VecDeque<T>,
    running: usize,
    pub running_since: Option<Instant>,
    /// Other lanes had taken a part of its last batch, and the remaining places were too few for its jobs.
    is_cut_short: bool,
}

impl<T> Lane<T> {
    pub fn waiting(&self) -> usize {
        self.jobs.len() - self.running
    }
}

pub(crate) struct Lanes<T: Queued> {
    lanes: HashMap<LaneKey, Lane<T>>,
    /// The lanes that have jobs and no worker. Each is in one line.
    lines: Lines<T::Line, LaneKey>,
}

impl<T: Queued> Lanes<T> {
    pub fn new() -> Self {
        Self { lanes: HashMap::new(), lines: Lines::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = (LaneKey, &Lane<T>)> {
        self.lanes.iter().map(|(key, lane)| (*key, lane))
    }

    /// The tenants that have lanes waiting, in the order of their turns.
    pub fn tenants(&self) -> impl Iterator<Item = TenantKey> {
        self.lines.tenants()
    }

    /// Each of the tenant's lines, with the ticket number and the first job of its first lane.
    pub fn fronts(&self, tenant: TenantKey) -> impl Iterator<Item = (T::Line, u64, &T)> {
        self.lines.fronts(tenant).map(|(line, number, key)| (line, number, &self.lanes[&key].jobs[0]))
    }

    pub fn push(&mut self, key: LaneKey, job: T) {
        let empty = Lane { jobs: VecDeque::new(), running: 0, running_since: None, is_cut_short: false };
        let lane = self.lanes.entry(key).or_insert(empty);
        lane.jobs.push_back(job);
        if lane.jobs.len() == 1 {
            self.line_up(key, false);
        }
    }

    /// Takes a batch: the next job in the tenant's line, and those that can go with it, up to `limit` in all. A lane's jobs
    /// are adjacent. The lanes come in turn from this tenant, and from those whose next job in the same line `may_join`.
    pub fn take(&mut self, tenant: TenantKey, line: T::Line, limit: usize, may_join: impl Fn(&T) -> bool) -> Vec<T> {
        let next_job = |tenant| self.lines.first(tenant, line).map(|key| &self.lanes[&key].jobs[0]);
        let mut limit = next_job(tenant).map_or(1, Queued::batch_limit).min(limit);
        let others = self.tenants().filter(|other| *other != tenant && next_job(*other).is_some_and(&may_join));
        let (mut members, mut batch) = (VecDeque::from_iter(others.take(limit - 1)), Vec::<T>::new());
        let mut next = Some(tenant);
        while let Some(tenant) = next {
            if let Some(key) = self.lines.first(tenant, line) {
                let lane = self.lanes.get_mut(&key).expect("a lane in a line exists");
                for job in &lane.jobs {
                    let with_it = limit.min(job.batch_limit());
                    if batch.first().is_some_and(|first| batch.len() >= with_it || !job.goes_with(first)) {
                        break;
                    }
                    // A job of another tenant waits for that tenant's turn.
                    if job.tenant() != tenant {
                        break;
                    }
                    limit = with_it;
                    batch.push(job.clone());
                    lane.running += 1;
                }
                if lane.running > 0 {
                    lane.running_since = Some(Instant::now());
                    lane.is_cut_short = lane.running < batch.len() && lane.waiting() > 0;
                    self.lines.serve(tenant, line);
                    members.extend((batch.len() < limit).then_some(tenant));
                }
            }
            next = members.pop_front();
        }
        batch
    }

    /// Gives all of a running lane's jobs to the worker that has the lane.
    pub fn take_remaining(&mut self, key: LaneKey) -> Vec<T> {
        let lane = self.lanes.get_mut(&key).expect("a running lane exists");
        lane.running = lane.jobs.len();
        lane.jobs.iter().cloned().collect()
    }

    /// Ends the lane's turn. The jobs that are not over stay, in their order, and the lane goes to the back of its
    /// line. It goes to the front with `next`, or if it was cut short, so that it does not wait twice for one turn.
    pub fn finish(&mut self, key: LaneKey, next: bool) {
        let lane = self.lanes.get_mut(&key).expect("a running lane exists");
        let left: Vec<T> = lane.jobs.drain(..lane.running).filter(|job| !job.is_over()).collect();
        left.into_iter().rev().for_each(|job| lane.jobs.push_front(job));
        (lane.running, lane.running_since) = (0, None);
        let next = next || lane.is_cut_short;
        self.line_up(key, next);
    }

    /// Returns the lane's `wanted` jobs: copies of the running ones, and the waiting ones, which leave the lane.
    pub fn extract(&mut self, key: LaneKey, wanted: impl Fn(&T) -> bool) -> (Vec<T>, Vec<T>) {
        let Some(lane) = self.lanes.get_mut(&key) else { return (Vec::new(), Vec::new()) };
        let loses_its_first = lane.running == 0 && wanted(&lane.jobs[0]);
        let (tenant, line) = (lane.jobs[0].tenant(), lane.jobs[0].line());
        let (waiting, kept): (Vec<T>, Vec<T>) = lane.jobs.drain(lane.running..).partition(&wanted);
        let running = lane.jobs.iter().filter(|job| wanted(job)).cloned().collect();
        lane.jobs.extend(kept);
        if loses_its_first {
            self.lines.leave(tenant, line, key);
            self.line_up(key, false);
        }
        (running, waiting)
    }

    /// Puts a lane that has no worker and is in no line into its line: at the front with `next`, else at the back. A lane
    /// with no job left is removed.
    fn line_up(&mut self, key: LaneKey, next: bool) {
        let lane = self.lanes.get_mut(&key).expect("it has just been changed");
        while lane.jobs.pop_front_if(|job| job.is_over()).is_some() {}
        let Some(first) = lane.jobs.front() else {
            self.lanes.remove(&key);
            return;
        };
        self.lines.join(first.tenant(), first.line(), key, next);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use proptest::prelude::*;

    use super::*;

    #[derive(Debug, Clone)]
    struct Job {
        aggregate: u64,
        tenant: u64,
        number: usize,
        /// Its line, and also its batch size.
        kind: usize,
        is_over: Rc<Cell<bool>>,
    }

    impl Queued for Job {
        type Line = usize;

        fn line(&self) -> usize {
            self.kind
        }

        fn tenant(&self) -> TenantKey {
            TenantKey(self.tenant)
        }

        fn batch_limit(&self) -> usize {
            self.kind
        }

        fn goes_with(&self, first: &Self) -> bool {
            self.kind == first.kind
        }

        fn is_over(&self) -> bool {
            self.is_over.get()
        }
    }

    fn key(aggregate: u64) -> LaneKey {
        LaneKey { partition: 0, aggregate }
    }

    fn take_next(lanes: &mut Lanes<Job>) -> Vec<Job> {
        let Some(tenant) = lanes.tenants().next() else { return Vec::new() };
        let (line, ..) = lanes.fronts(tenant).min_by_key(|(_, number, _)| *number).unwrap();
        lanes.take(tenant, line, usize::MAX, |_| true)
    }

    proptest! {
        #[test]
        fn an_aggregate_has_one_worker_and_its_jobs_leave_in_order(
            steps in prop::collection::vec((0..10u8, 0..5u64, 1..4usize, 0..3u64), 0..300),
        ) {
            let (mut lanes, mut workers) = (Lanes::new(), Vec::<Vec<Job>>::new());
            let (mut pushed, mut left) = (Vec::new(), Vec::new());
            let drain = std::iter::repeat_n([(4, 0, 1, 0), (6, 0, 1, 0)], 300).flatten();
            for (step, aggregate, kind, tenant) in steps.into_iter().chain(drain) {
                match step {
                    0..=3 => {
                        lanes.push(key(aggregate), Job { aggregate, tenant, number: pushed.len(), kind, is_over: Rc::default() });
                        pushed.push((aggregate, pushed.len()));
                    }
                    4 | 5 => {
                        let batch = take_next(&mut lanes);
                        prop_assert!(batch.iter().all(|job| job.kind == batch[0].kind && batch.len() <= job.kind));
                        let is_running = |job: &Job| workers.iter().flatten().any(|other| other.aggregate == job.aggregate);
                        prop_assert!(!batch.iter().any(is_running));
                        workers.extend(Some(batch).filter(|batch| !batch.is_empty()));
                    }
                    // The batch is done, is put back, or takes the remaining jobs of its lanes with it.
                    6..=8 => {
                        for jobs in workers.pop().unwrap_or_default().chunk_by(|a, b| a.aggregate == b.aggregate) {
                            let lane = key(jobs[0].aggregate);
                            let done = match step { 6 => jobs.to_vec(), 7 => Vec::new(), _ => lanes.take_remaining(lane) };
                            done.iter().for_each(|job| job.is_over.set(true));
                            left.extend(done);
                            lanes.finish(lane, kind == 2);
                        }
                    }
                    _ if workers.iter().flatten().any(|job| job.aggregate == aggregate) => {}
                    _ => left.extend(lanes.extract(key(aggregate), |_| true).1),
                }
            }
            let mut left: Vec<_> = left.into_iter().map(|job| (job.aggregate, job.number)).collect();
            left.sort_by_key(|job| job.0);
            pushed.sort_by_key(|job| job.0);
            prop_assert_eq!(left, pushed);
        }
    }

    #[test]
    fn a_long_lane_takes_turns_with_a_short_one() {
        let mut lanes = Lanes::new();
        for aggregate in [1, 1, 1, 2] {
            lanes.push(key(aggregate), Job { aggregate, tenant: 0, number: 0, kind: 1, is_over: Rc::default() });
        }
        let order = std::iter::from_fn(|| {
            let job = take_next(&mut lanes).pop()?;
            job.is_over.set(true);
            lanes.finish(key(job.aggregate), false);
            Some(job.aggregate)
        });
        assert_eq!(order.collect::<Vec<_>>(), [1, 2, 1, 1]);
    }

    #[test]
    fn a_lane_that_got_only_the_remainder_of_a_batch_goes_next_but_not_after_a_whole_one() {
        let mut lanes = Lanes::new();
        for aggregate in [1, 1, 2, 2, 2, 2, 2, 3] {
            lanes.push(key(aggregate), Job { aggregate, tenant: 0, number: 0, kind: 3, is_over: Rc::default() });
        }
        let batches = [(); 3].map(|()| {
            let batch = take_next(&mut lanes);
            batch.iter().for_each(|job| job.is_over.set(true));
            batch
                .chunk_by(|a, b| a.aggregate == b.aggregate)
                .for_each(|jobs| lanes.finish(key(jobs[0].aggregate), false));
            Vec::from_iter(batch.iter().map(|job| job.aggregate))
        });
        assert_eq!(batches, [vec![1, 1, 2], vec![2, 2, 2], vec![3, 2]]);
    }

    #[test]
    fn a_batch_goes_round_the_tenants_that_may_join_it() {
        let mut lanes = Lanes::new();
        for aggregate in [10, 11, 12, 13, 20, 21, 30, 40] {
            lanes.push(
                key(aggregate),
                Job { aggregate, tenant: aggregate / 10, number: 0, kind: 5, is_over: Rc::default() },
            );
        }
        let batch = lanes.take(TenantKey(1), 5, usize::MAX, |job| job.tenant != 3);
        assert_eq!(Vec::from_iter(batch.iter().map(|job| job.aggregate)), [10, 20, 40, 11, 21]);
        assert_eq!(Vec::from_iter(lanes.tenants()), [3, 1].map(TenantKey));
    }
}
