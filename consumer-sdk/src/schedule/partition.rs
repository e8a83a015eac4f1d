//! The partitions that an instance owns.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::ack::Window;
use crate::store::Lease;

/// After an owner has died, this many attempts are recorded before they begin, to find a message that kills the process.
/// Such a message is near the checkpoint. If it comes later than this, the next crash brings the checkpoint nearer.
const RECORDED_AFTER_A_CRASH: u32 = 64;

/// A partition, from taking its lease to handing it over.
pub(crate) struct OwnedPartition {
    pub number: u16,
    pub lease: Uuid,
    /// The partition's row when the lease was taken.
    pub row: Lease,
    /// Each job holds a token, and the partition is handed over once all of them are gone.
    pub jobs: TaskTracker,
    pub stopping: CancellationToken,
    pub window: Arc<Window>,
    attempts_to_record: AtomicU32,
}

impl OwnedPartition {
    pub fn new(row: Lease) -> Self {
        Self {
            number: row.partition,
            lease: row.lease,
            jobs: TaskTracker::new(),
            stopping: CancellationToken::new(),
            window: Arc::default(),
            attempts_to_record: AtomicU32::new(if row.unclean { RECORDED_AFTER_A_CRASH } else { 0 }),
            row,
        }
    }

    /// Begins the handover. No job of the partition starts after this, so none can overtake one that is dropped.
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
        self.window.used().messages as u64 + self.window.unfetched.load(Ordering::Relaxed)
    }

    /// Has the next fetched messages checked for duplicates in bulk, before they reach a worker.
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
    /// How many partitions the consumer had at the last renewal, whoever owns them.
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

    /// The numbers of the partitions that this instance owns, including those being handed over.
    pub fn numbers(&self) -> Vec<i32> {
        self.owned.lock().unwrap().keys().map(|number| i32::from(*number)).collect()
    }
}
