//! The lanes, shared between the sources that fill them and the workers that empty them.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::Notify;

use super::job::Job;
use super::lanes::{Lane, LaneKey, Lanes};
use super::turns::{Admission, Ending, Turn, Turns};

pub(crate) struct Scheduler {
    state: Mutex<State>,
    /// Wakes one worker. If that one takes a turn and more lanes wait, it wakes the next.
    changed: Notify,
}

struct State {
    lanes: Lanes<Arc<Job>>,
    turns: Turns,
}

impl Scheduler {
    pub fn new(turns: Turns) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new(State { lanes: Lanes::new(), turns }), changed: Notify::new() })
    }

    fn change<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock().unwrap();
        let result = act(&mut state);
        self.wake_a_worker(&state);
        result
    }

    fn wake_a_worker(&self, state: &State) {
        if state.lanes.fronts().next().is_some() {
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

    /// Begins the turn of the lane that has waited longest among those that may run. If none may, the error is the time
    /// at which one will, if that is known.
    fn try_take(&self) -> Result<(Turn, Vec<Arc<Job>>), Option<Instant>> {
        let (mut state, now) = (self.state.lock().unwrap(), Instant::now());
        let (mut best, mut look_again) = (None, None);
        for (line, number, job) in state.lanes.fronts() {
            let goes_last = match state.turns.admission(line, job.message.failed_at(), now) {
                Admission::Now => false,
                Admission::Last => true,
                Admission::At(time) => {
                    look_again = Some(time.min(look_again.unwrap_or(time)));
                    continue;
                }
                Admission::Later => continue,
            };
            best = best.into_iter().chain([(goes_last, number, line)]).min();
        }
        let (_, _, line) = best.ok_or(look_again)?;
        let turn = state.turns.begin(line, now);
        let jobs = state.lanes.take(line, if turn.is_doubtful { 1 } else { usize::MAX });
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
