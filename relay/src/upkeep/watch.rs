//! Watches for a change to the queue, its stream or the connection, and writes the heartbeat while there is none.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jetbox_runtime::nats::StreamInfo;
use jetbox_runtime::trouble::Interruption;
use tokio::time::{sleep_until, timeout};

use super::tasks::{TICK, Upkeep};
use crate::queue::Queue;
use crate::repair;
use crate::store::QueueRow;
use crate::wire::Target;

/// How often the leader of an idle queue asks for the stream's state.
const IDLE_TICK: Duration = Duration::from_secs(4);
/// An idle queue becomes active after this long at most, to find what the survey does not see, such as a row that was
/// put under the floor by hand.
const LONGEST_IDLE: Duration = Duration::from_secs(20 * 60);

impl Upkeep<'_> {
    /// Returns when a new round is needed. `first` is the queue's row from the start of this round.
    pub async fn until_change(&self, first: &QueueRow, target: &Target<'_>) -> Result<(), Interruption> {
        let Queue { store, stream, work, activity, awaits_acks, .. } = self.queue;
        let (mut checked_at, mut state_before) = (Instant::now(), None);
        loop {
            sleep_until((checked_at + TICK).into()).await;
            checked_at = Instant::now();
            let (Some(now), Some(info)) = (store.queue().await?, stream.info().await?) else { return Ok(()) };
            // Requests are no change for a round that began with some, because that round ends once it has sent them.
            let unchanged = now.settings == first.settings
                && (first.has_requests || !now.has_requests)
                && !now.is_asked_to_hold
                && !now.is_adopting
                && now.is_resend_overdue != Some(true)
                && now.is_open_to(&stream.jetstream.namespace)
                && repair::is_current(first, target, &info)
                && stream.jetstream.connection() == target.connection;
            if !unchanged || store.realign_positions().await? {
                return Ok(());
            }
            // If the stream has dropped even the anchor before its time, it has lost everything. The next round's
            // repair then publishes it all again in order, which `restore` could not do.
            let dropped = now.anchor().filter(|anchor| anchor.sequence.unsigned_abs() < info.state.first_seq);
            if let Some(anchor) = dropped.filter(|anchor| anchor.sequence > now.accounted_through)
                && store.is_young(anchor.sequence).await?
            {
                return Ok(());
            }
            repair::restore(self.queue, &now, &info.state).await?;
            // These checks prove that publishing works only if nothing waits. Otherwise it takes receipts to prove it.
            let is_drained = self.is_drained.load(Ordering::Relaxed) && !awaits_acks.load(Ordering::Relaxed);
            if is_drained {
                work.succeeded();
            }
            let error = work.error().or_else(|| self.errors.lock().unwrap().values().next().cloned());
            store.heartbeat(error.as_deref()).await?;

            if !is_drained || error.is_some() || state_before.replace(info.state.clone()).as_ref() != Some(&info.state)
            {
                activity.note();
            }
            activity.go_idle_if_quiet(checked_at);
            if activity.is_idle() {
                work.goes_idle();
                self.while_idle(&info).await?;
            }
        }
    }

    /// The survey watches the database meanwhile. The broker announces no change to a stream, so this must ask.
    async fn while_idle(&self, before: &StreamInfo) -> Result<(), Interruption> {
        // The time is random, so that the queues do not all become active together.
        let ends_at = Instant::now() + LONGEST_IDLE.mul_f64(0.5 + fastrand::f64() / 2.0);
        while timeout(IDLE_TICK, self.queue.activity.until_active()).await.is_err() {
            if self.queue.stream.info().await?.as_ref() != Some(before) || Instant::now() > ends_at {
                self.queue.activity.note();
            }
        }
        Ok(())
    }
}
