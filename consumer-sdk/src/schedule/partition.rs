//! The partitions that an instance owns.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::ack::Window;
use crate::store::Lease;

/// How many attempts are recorded before they begin, after an owner has died. A message that killed that owner is near
/// the front; if it comes later, the next crash brings it nearer.
const RECORDED_AFTER_A_CRASH: u32 = 64;

/// A partition, from taking its lease to handing it over.
pub(crate) struct OwnedPartition {
    pub number: u16,
    pub lease: Uuid,
    /// Rises with each new owner.
    pub epoch: i64,
    /// Each job holds a token, and the partition is handed over once all of them are gone.
    pub jobs: TaskTracker,
    pub stopping: CancellationToken,
    pub window: Arc<Window>,
    attempts_to_record: AtomicU32,
}

impl OwnedPartition {
    pub fn new(lease: &Lease) -> Self {
        Self {
            number: lease.partition as u16,
            lease: lease.lease,
            epoch: lease.epoch,
            jobs: TaskTracker::new(),
            stopping: CancellationToken::new(),
            window: Arc::default(),
            attempts_to_record: AtomicU32::new(if lease.unclean { RECORDED_AFTER_A_CRASH } else { 0 }),
        }
    }

    /// From now on none of its jobs starts. That holds for all of them at once, so none can overtake a dropped one.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Whether the next attempt must be on record before it begins, because the last owner died.
    pub fn records_attempts_first(&self) -> bool {
        self.attempts_to_record.load(Ordering::Relaxed) > 0
    }

    pub fn count_recorded_attempt(&self) {
        let _ = self.attempts_to_record.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
    }

    /// How many of its messages are fetched and unfinished, or still on the stream.
    pub fn lag(&self) -> u64 {
        self.window.used().0 as u64 + self.window.unfetched.load(Ordering::Relaxed)
    }

    /// A worker has met a duplicate, so the next messages are worth checking in bulk.
    pub fn expect_duplicates(&self) {
        self.window.expects_duplicates.store(true, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Partitions {
    owned: Mutex<BTreeMap<u16, Arc<OwnedPartition>>>,
    count: AtomicU16,
}

impl Partitions {
    /// How many the consumer had at the last renewal, whoever owns them.
    pub fn count(&self) -> u16 {
        self.count.load(Ordering::Relaxed)
    }

    pub fn set_count(&self, count: u16) {
        self.count.store(count, Ordering::Relaxed);
    }

    pub fn add(&self, partition: &Arc<OwnedPartition>) {
        self.owned.lock().unwrap().insert(partition.number, partition.clone());
    }

    pub fn remove(&self, number: u16) {
        self.owned.lock().unwrap().remove(&number);
    }

    /// The partitions that this instance owns, except those being handed over. The lowest number comes first.
    pub fn active(&self) -> Vec<Arc<OwnedPartition>> {
        self.owned.lock().unwrap().values().filter(|partition| !partition.is_stopping()).cloned().collect()
    }

    /// With those being handed over.
    pub fn numbers(&self) -> Vec<i32> {
        self.owned.lock().unwrap().keys().map(|number| i32::from(*number)).collect()
    }
}
