//! The lanes, shared between the sources that fill them and the workers that empty them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chrono::Utc;
use tokio::sync::Notify;

use super::admission::Admission;
use super::job::Job;
use super::lanes::{Lane, LaneKey, Lanes, Queued};
use super::turns::{Ending, Turn, Turns};
use crate::inbound::TenantKey;

pub(crate) struct Scheduler {
    state: Mutex<State>,
    /// Wakes one worker. If that one takes a turn and more lanes wait, it wakes the next.
    changed: Notify,
}

struct State {
    lanes: Lanes<Arc<Job>>,
    turns: Turns,
    /// How many jobs have been in a turn that has ended.
    finished: u64,
}

/// The fresh jobs that wait in one lane.
pub(crate) struct LaneLoad {
    pub key: LaneKey,
    pub tenant: TenantKey,
    pub messages: usize,
    /// For how long the first of them has waited.
    pub waited: Duration,
    /// Whether the tenant is slow, is throttled or has an outage.
    pub is_held_back: bool,
}

impl Scheduler {
    pub fn new(turns: Turns) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new(State { lanes: Lanes::new(), turns, finished: 0 }), changed: Notify::new() })
    }

    fn change<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock().unwrap();
        let result = act(&mut state);
        self.wake_a_worker(&state);
        result
    }

    fn wake_a_worker(&self, state: &State) {
        if state.lanes.tenants().next().is_some() {
            self.changed.notify_one();
        }
    }

    pub fn push(&self, jobs: Vec<Arc<Job>>) {
        self.change(|state| jobs.into_iter().for_each(|job| state.lanes.push(job.lane, job)));
    }

    /// Waits for a turn, with one job or a batch for one handler. It is cancel safe.
    pub async fn take(&self) -> (Turn, Vec<Arc<Job>>) {
        loop {
            match self.try_take() {
                Ok(taken) => return taken,
                Err(Some(time)) => drop(tokio::time::timeout_at(time.into(), self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    /// Takes the next turn early, for a worker that is about to end one. `None` if an idle worker could take it instead.
    pub fn take_ahead(&self) -> Option<(Turn, Vec<Arc<Job>>)> {
        let is_busy = self.state.lock().unwrap().turns.has_no_idle_worker();
        is_busy.then(|| self.try_take().ok())?
    }

    /// Begins a turn of the next tenant that may have one, with its lane that has waited longest among those that may run.
    /// If none may, the error is the time at which one will, if that is known.
    fn try_take(&self) -> Result<(Turn, Vec<Arc<Job>>), Option<Instant>> {
        let (mut state, now) = (self.state.lock().unwrap(), Instant::now());
        let State { lanes, turns, .. } = &mut *state;
        let (mut best, mut look_again) = (None, None);
        for (place, tenant) in lanes.tenants().enumerate() {
            for (line, number, job) in lanes.fronts(tenant) {
                let goes_last = match turns.admission(tenant, line, job.message.failed_at(), now) {
                    Admission::Now => false,
                    Admission::Last => true,
                    Admission::At(time) => {
                        look_again = Some(time.min(look_again.unwrap_or(time)));
                        continue;
                    }
                    Admission::Later => continue,
                };
                let this = ((goes_last, place, number, line), tenant);
                best = best.into_iter().chain([this]).min_by_key(|(rank, _)| *rank);
            }
            if best.is_some_and(|((goes_last, ..), _)| !goes_last) {
                break;
            }
        }
        let ((.., line), tenant) = best.ok_or(look_again)?;
        let turn = turns.begin(tenant, line, now);
        let may_join = |job: &Arc<Job>| turns.may_join(&turn, job.tenant(), job.message.failed_at());
        let jobs = lanes.take(tenant, line, if turn.is_doubtful { 1 } else { usize::MAX }, may_join);
        if let Some(shares) = &mut turns.shares {
            jobs.iter().for_each(|job| shares.count_run(job.tenant()));
        }
        self.wake_a_worker(&state);
        Ok((turn, jobs))
    }

    /// Gives all of a running lane's jobs to the worker that has the lane.
    pub fn take_remaining(&self, lane: LaneKey) -> Vec<Arc<Job>> {
        self.state.lock().unwrap().lanes.take_remaining(lane)
    }

    /// Ends a turn. The jobs that are not over go back into their lanes. The halves of a failed batch go next, so that a bad
    /// message is soon found.
    pub fn finish(&self, turn: Turn, jobs: &[Arc<Job>], ending: Ending) {
        self.change(|state| {
            state.turns.end(turn, ending, Instant::now());
            state.finished += jobs.len() as u64;
            for of_lane in jobs.chunk_by(|a, b| a.lane == b.lane) {
                state.lanes.finish(of_lane[0].lane, ending == Ending::BatchFailed);
            }
        });
    }

    /// Calls `visit` with each lane.
    pub fn inspect(&self, mut visit: impl FnMut(LaneKey, &Lane<Arc<Job>>)) {
        self.state.lock().unwrap().lanes.iter().for_each(|(key, lane)| visit(key, lane));
    }

    /// The handlers whose messages wait while a worker is idle, and another handler could use it.
    pub fn throttled_handlers(&self) -> Vec<usize> {
        self.state.lock().unwrap().turns.throttled_handlers(Instant::now())
    }

    /// The partition's lanes in which fresh jobs wait, and how many jobs the workers have finished so far. Lanes whose
    /// handler cannot be reached are left out, since no other tenant's messages could run in their place.
    pub fn loads(&self, partition: u16) -> (Vec<LaneLoad>, u64) {
        let (state, now, wall_clock) = (self.state.lock().unwrap(), Instant::now(), Utc::now());
        let loads = state.lanes.iter().filter(|(key, _)| key.partition == partition).filter_map(|(key, lane)| {
            let fresh = || lane.jobs.range(lane.jobs.len() - lane.waiting()..).filter(|job| job.is_fresh());
            let waited = (wall_clock - fresh().next()?.message.delivered_at).to_std().unwrap_or_default();
            let (tenant, line) = (lane.jobs[0].tenant(), lane.jobs[0].line());
            let is_held_back = state.turns.is_held_back(tenant, line, now);
            let load = LaneLoad { key, tenant, messages: fresh().count(), waited, is_held_back };
            (!state.turns.is_stopped(line, now)).then_some(load)
        });
        (loads.collect(), state.finished)
    }

    /// Notes that a reader, which has more to read, has parked these jobs to go past them.
    pub fn passed<'a>(&self, jobs: impl Iterator<Item = &'a Arc<Job>>) {
        let now = Instant::now();
        self.change(|state| {
            if let Some(shares) = &mut state.turns.shares {
                jobs.for_each(|job| shares.passed(job.tenant(), 1, now));
            }
        });
    }

    /// Drops the parked jobs that wait for a tenant that is held back, or for a throttled handler, to free their memory.
    pub fn drop_held_back(&self) {
        self.change(|State { lanes, turns, .. }| {
            let now = Instant::now();
            let throttled = turns.throttled_handlers(now);
            let is_stuck = |first: &Arc<Job>| {
                let line = first.line();
                turns.is_held_back(first.tenant(), line, now) || line.handler.is_some_and(|it| throttled.contains(&it))
            };
            let waiting = lanes.iter().filter(|(_, lane)| lane.running_since.is_none() && !lane.jobs[0].is_fresh());
            for key in Vec::from_iter(waiting.filter(|(_, lane)| is_stuck(&lane.jobs[0])).map(|(key, _)| key)) {
                lanes.extract(key, |job| !job.is_fresh()).1[0].set_run_aside();
            }
        });
    }

    /// Returns the lane's fresh jobs: the running ones, which stay in the lane, and the waiting ones, which leave it.
    pub fn extract_fresh(&self, lane: LaneKey) -> (Vec<Arc<Job>>, Vec<Arc<Job>>) {
        self.change(|state| state.lanes.extract(lane, |job| job.is_fresh()))
    }

    /// Drops the waiting jobs of a partition that is being handed over. Its next owner reads them again.
    pub fn drop_stopped(&self, partition: u16) {
        self.change(|state| {
            let keys: Vec<_> =
                state.lanes.iter().map(|(key, _)| key).filter(|key| key.partition == partition).collect();
            keys.into_iter().for_each(|key| drop(state.lanes.extract(key, |job| job.partition.is_stopping())));
        });
    }
}
