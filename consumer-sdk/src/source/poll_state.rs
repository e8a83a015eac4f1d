//! What the next poll of the relay will report, and what the earlier polls have shown.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use jetbox_runtime::log::Heads;
use tokio::sync::Notify;
use uuid::Uuid;

use crate::store::{ParkedBacklog, Roster};

#[derive(Default)]
pub(crate) struct PollState {
    state: Mutex<State>,
    /// Signalled at each renewal of the lease, which is when the stored checkpoints are read.
    pub(super) renewed: Notify,
}

#[derive(Default)]
pub(super) struct State {
    /// These two are from the latest [`Roster`].
    pub witness: Uuid,
    pub numbers: Vec<i64>,
    /// The checkpoints have passed these messages, so the relay cannot count them itself.
    pub parked: ParkedBacklog,
    /// The relay's latest answer.
    pub heads: Option<Arc<Heads>>,
    /// The queue's latest number at an earlier poll, and that poll's time. Once every checkpoint has reached the
    /// number, the time becomes `complete_at`.
    pub goal: Option<(i64, Instant)>,
    /// The checkpoints have passed every message that had been published by this time.
    complete_at: Option<Instant>,
}

impl PollState {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Takes the stored checkpoints for the next poll. Progress that is only in memory is never reported, because it
    /// could be lost with the process after the outbox has pruned those messages.
    pub fn update(&self, roster: &Roster) {
        let mut state = self.state();
        (state.witness, state.numbers) = (roster.witness, roster.numbers.clone());
        if let Some((_, asked_at)) = state.goal.take_if(|(number, _)| roster.lowest_number >= *number) {
            state.complete_at = Some(asked_at);
        }
        self.renewed.notify_one();
    }

    pub fn set_parked(&self, parked: ParkedBacklog) {
        self.state().parked = parked;
    }

    /// The consumer has every message that was published more than this long ago. `None` until that is known.
    pub fn behind_by(&self) -> Option<Duration> {
        self.state().complete_at.map(|time| time.elapsed())
    }
}
