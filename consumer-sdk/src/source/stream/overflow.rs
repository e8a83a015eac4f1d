//! Parks messages that fill a partition's window and cannot run soon, so that the messages behind them on the stream
//! can be fetched and use the idle workers.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::crowding::{Crowding, Sight};
use crate::api::Order;
use crate::schedule::{LaneKey, OwnedPartition};
use crate::source::context::Context;
use crate::store::Connection;

/// A lane is left alone unless it has filled most of the window, or has had one message running, for this long.
const TOLERANCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Overflow {
    /// The lane that fills most of the window, since when it does, and when that was last seen.
    hot: Option<(LaneKey, Instant, Instant)>,
    crowding: Crowding,
    /// When a window that was not full was last looked at.
    looked_at: Option<Instant>,
    /// Set while messages come from the relay, which does not say how many more it has.
    pub is_catching_up: bool,
}

impl Overflow {
    /// Call this while the window is full. Returns whether it has parked anything.
    ///
    /// If it fails or is cancelled, the jobs are gone from their lanes. That keeps the order, because the reader then
    /// opens a new durable, which delivers them again before any later message.
    pub async fn make_room(&mut self, context: &Context, owned: &OwnedPartition) -> sqlx::Result<bool> {
        let mut lanes = self.in_the_way(context, owned);
        lanes.extend(self.of_tenants(context, owned, true));
        self.park(context, owned, lanes).await
    }

    /// Call this while the window has room. Now and then it parks the messages of tenants that are held back.
    pub async fn park_held_back(&mut self, context: &Context, owned: &OwnedPartition) -> sqlx::Result<()> {
        if self.looked_at.is_none_or(|time| time.elapsed() > TOLERANCE) {
            self.looked_at = Some(Instant::now());
            let lanes = self.of_tenants(context, owned, false);
            self.park(context, owned, lanes).await?;
        }
        Ok(())
    }

    fn of_tenants(&mut self, context: &Context, owned: &OwnedPartition, is_full: bool) -> Vec<LaneKey> {
        if context.instance.settings.tenant_header.is_none() {
            return Vec::new();
        }
        let (lanes, finished) = context.scheduler.loads(owned.number);
        let (fetched, unfetched) = (owned.window.used().messages, self.unfetched(owned));
        self.crowding.choose(&lanes, &Sight { is_full, fetched, unfetched, finished }, Instant::now())
    }

    fn unfetched(&self, owned: &OwnedPartition) -> u64 {
        if self.is_catching_up { u64::MAX } else { owned.window.unfetched.load(Ordering::Relaxed) }
    }

    async fn park(&self, context: &Context, owned: &OwnedPartition, lanes: Vec<LaneKey>) -> sqlx::Result<bool> {
        // With a single lane nothing is behind it that could run, and parking would only copy the stream into the inbox.
        if lanes.is_empty() || context.instance.settings.has_one_lane() {
            return Ok(false);
        }
        let _turn = context.store.pool.turn_beside_workers().await;
        let extracted = lanes.into_iter().map(|lane| context.scheduler.extract_fresh(lane));
        let mut extracted: Vec<_> = extracted.filter(|(_, waiting)| !waiting.is_empty()).collect();
        // They become due in this order, so the oldest goes first.
        extracted.sort_by_key(|(_, waiting)| waiting[0].message.delivered_at);
        if extracted.is_empty() {
            return Ok(false);
        }

        // The running messages are parked too. Otherwise, after a crash, the later ones would be due in the database
        // before the broker had delivered the running ones again.
        let jobs = extracted.iter().flat_map(|(running, waiting)| running.iter().chain(waiting));
        let messages: Vec<_> = jobs.map(|job| &job.message).collect();
        let mut connection = Connection::new(&context.store);
        let park = async {
            connection.park_all(owned.lease, &messages, context.instance.settings.order != Order::None).await?;
            connection.commit().await
        };
        let parked = park.await;
        connection.give_back().await;
        let proof = parked?;
        let parked = || extracted.iter().flat_map(|(_, waiting)| waiting);
        parked().for_each(|job| job.ack(&proof));
        if self.unfetched(owned) > 0 {
            context.scheduler.passed(parked());
        }
        context.runs.expect(Duration::ZERO);
        Ok(true)
    }

    /// The lanes whose handler is throttled, those whose running message is slow, and one that fills the window.
    fn in_the_way(&mut self, Context { scheduler, .. }: &Context, owned: &OwnedPartition) -> Vec<LaneKey> {
        let (throttled, fetched, now) = (scheduler.throttled_handlers(), owned.window.used().messages, Instant::now());
        let (mut lanes, mut hot) = (Vec::new(), None);
        scheduler.inspect(|key, lane| {
            if key.partition != owned.number || lane.waiting() == 0 {
                return;
            }
            let handler = lane.jobs[0].message.handler();
            let is_slow = lane.running_since.is_some_and(|since| now - since > TOLERANCE);
            if is_slow || handler.is_some_and(|handler| throttled.contains(&handler.index)) {
                lanes.push(key);
            }
            let fills_window = lane.jobs.iter().filter(|job| job.is_fresh()).count() * 2 > fetched;
            // A batch handler empties a long lane as fast as a short one, so its lanes are never in the way.
            if fills_window && lane.jobs.len() > 1 && handler.is_none_or(|handler| handler.batch_size() == 1) {
                hot = Some(key);
            }
        });

        let earlier = self.hot.filter(|(lane, _, seen_at)| Some(*lane) == hot && now - *seen_at < TOLERANCE);
        let since = earlier.map_or(now, |(_, since, _)| since);
        self.hot = hot.map(|lane| (lane, since, now));
        lanes.extend(hot.filter(|_| now - since > TOLERANCE));
        lanes
    }
}
