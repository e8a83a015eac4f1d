//! Parks messages that fill a partition's window while workers could be handling the ones behind them on the stream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::error::ReadError;
use crate::api::Order;
use crate::schedule::{Job, Lane, LaneKey, OwnedPartition, Runs, Scheduler};
use crate::store::{Connection, Store, Wait};

/// A lane is left alone unless it has crowded the window, or had one message running, for this long.
const TOLERANCE: Duration = Duration::from_secs(1);

pub(crate) struct Overflow {
    pub order: Order,
    pub scheduler: Arc<Scheduler>,
    pub runs: Arc<Runs>,
    pub store: Store,
}

/// The lane that fills most of a window.
#[derive(Clone, Copy)]
pub(super) struct Crowding {
    lane: LaneKey,
    since: Instant,
    last_seen: Instant,
}

impl Overflow {
    /// Called while the window is full. Returns whether it has made room.
    ///
    /// If it fails or is cancelled, the jobs are lost from their lane, and the next durable brings them again first.
    pub(super) async fn make_room(
        &self,
        owned: &OwnedPartition,
        crowding: &mut Option<Crowding>,
    ) -> Result<bool, ReadError> {
        let lanes = self.in_the_way(owned, crowding);
        if lanes.is_empty() {
            return Ok(false);
        }
        let _turn = self.store.pool.turn_beside_workers().await;
        let extracted: Vec<_> = lanes
            .into_iter()
            .map(|lane| self.scheduler.extract_fresh(lane))
            .filter(|(_, waiting)| !waiting.is_empty())
            .collect();
        if extracted.is_empty() {
            return Ok(false);
        }

        // The running ones are parked too, or after a crash the parked ones would be due before those came again.
        let jobs = extracted.iter().flat_map(|(running, waiting)| running.iter().chain(waiting));
        let messages: Vec<_> = jobs.map(|job| &job.message).collect();
        let mut connection = Connection::new(&self.store);
        let park = async {
            connection.park(owned.lease, &messages, Wait::No, self.order != Order::None).await?;
            connection.commit().await
        };
        let parked = park.await;
        connection.give_back().await;
        let proof = parked?;
        extracted.iter().flat_map(|(_, waiting)| waiting).for_each(|job| job.ack(&proof));
        self.runs.expect(Duration::ZERO);
        Ok(true)
    }

    /// The lanes of throttled handlers, and one that is hot or slow.
    fn in_the_way(&self, owned: &OwnedPartition, crowding: &mut Option<Crowding>) -> Vec<LaneKey> {
        let (throttled, window, now) = (self.scheduler.throttled_handlers(), owned.window.used().0, Instant::now());
        let fresh = |lane: &Lane<Arc<Job>>| lane.jobs.iter().filter(|job| job.is_fresh()).count();
        let (mut lanes, mut crowds) = (Vec::new(), None);
        self.scheduler.inspect(|key, lane| {
            if key.partition != owned.number || lane.waiting() == 0 {
                return;
            }
            let first = &lane.jobs[0];
            let handler = first.message.handler();
            let is_slow = lane.running_since.is_some_and(|since| now - since > TOLERANCE);
            if is_slow || handler.is_some_and(|handler| throttled.contains(&handler.index)) {
                lanes.push(key);
            }
            // A batch handler empties a long lane as fast as a short one.
            if lane.jobs.len() > 1
                && fresh(lane) * 2 > window
                && handler.is_none_or(|handler| handler.batch_size() == 1)
            {
                crowds = Some(key);
            }
        });

        *crowding = crowds.map(|lane| match *crowding {
            Some(last) if last.lane == lane && now - last.last_seen < TOLERANCE => Crowding { last_seen: now, ..last },
            _ => Crowding { lane, since: now, last_seen: now },
        });
        lanes.extend(crowding.filter(|crowding| now - crowding.since > TOLERANCE).map(|crowding| crowding.lane));
        lanes
    }
}
