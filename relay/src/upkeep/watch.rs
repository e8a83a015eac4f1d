//! Notices a change to the queue, its stream or the connection, and beats while there is none.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jetbox_runtime::nats::{Stream, StreamInfo};
use jetbox_runtime::trouble::Work;
use tokio::time::{sleep_until, timeout};

use super::chores::Chores;
use super::heartbeat::{Heartbeat, TICK};
use crate::interruption::Interruption;
use crate::repair;
use crate::rest::Rest;
use crate::store::{QueueRow, Store};
use crate::wire::Target;

const BETWEEN_LOOKS_AT_REST: Duration = Duration::from_secs(4);
/// For what the survey does not see, such as a row that was put under the floor by hand.
const LONGEST_REST: Duration = Duration::from_secs(20 * 60);

pub(crate) struct Watch<'a> {
    pub store: &'a Store,
    pub stream: &'a Stream,
    pub heartbeat: &'a Heartbeat,
    pub chores: &'a Chores,
    pub work: &'a Work,
    pub rest: &'a Rest,
    pub target: &'a Target,
    /// Whether the broker owes the publisher an answer.
    pub is_waiting: &'a AtomicBool,
}

impl Watch<'_> {
    /// Returns when something differs from the `first` row of the round, and needs a new one.
    pub async fn until_change(&self, first: &QueueRow) -> Result<(), Interruption> {
        let Self { store, stream, heartbeat, chores, work, rest, target, is_waiting } = self;
        let settings = &first.settings;
        let (mut looked_at, mut state_before) = (Instant::now(), None);
        loop {
            sleep_until((looked_at + TICK).into()).await;
            looked_at = Instant::now();
            let (Some(now), Some(info)) = (store.queue().await?, stream.info().await?) else { return Ok(()) };
            // A round that began with requests ends once it has sent them.
            let unchanged = now.settings == *settings
                && (first.has_requests || !now.has_requests)
                && !now.is_asked_to_hold
                && !now.is_adopting
                && now.is_resend_overdue != Some(true)
                && now.is_open_to(&target.namespace)
                && repair::is_current(stream, settings, target, &info)
                && stream.jetstream.connection() == target.connection;
            if !unchanged || store.realign_positions().await? {
                return Ok(());
            }
            // If all is gone, the next round can publish it again in order.
            let dropped = now.anchor().filter(|anchor| anchor.sequence.unsigned_abs() < info.state.first_seq);
            if let Some(anchor) = dropped.filter(|anchor| anchor.sequence > now.accounted_through)
                && store.is_young(anchor.sequence).await?
            {
                return Ok(());
            }
            repair::restore(store, stream, &now, &info.state).await?;
            // While messages wait, only their receipts show that publishing works.
            let is_idle = heartbeat.is_idle() && !is_waiting.load(Ordering::Relaxed);
            if is_idle {
                work.succeeded();
            }
            let error = work.error().or_else(|| chores.error());
            heartbeat.beat(error.as_deref()).await?;

            let is_busy = !is_idle || error.is_some();
            if is_busy || state_before.replace(info.state.clone()).as_ref() != Some(&info.state) {
                rest.stir();
            }
            rest.begin_if_quiet_by(looked_at);
            if rest.is_resting() {
                work.rests();
                self.while_resting(&info).await?;
            }
        }
    }

    /// The survey watches the database meanwhile. Nothing but asking shows a change to the stream.
    async fn while_resting(&self, before: &StreamInfo) -> Result<(), Interruption> {
        // By chance, so that the queues do not all get up together.
        let ends_at = Instant::now() + LONGEST_REST.mul_f64(0.5 + fastrand::f64() / 2.0);
        while timeout(BETWEEN_LOOKS_AT_REST, self.rest.until_awake()).await.is_err() {
            if self.stream.info().await?.as_ref() != Some(before) || Instant::now() > ends_at {
                self.rest.stir();
            }
        }
        Ok(())
    }
}
