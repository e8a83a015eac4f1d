//! Reading one partition, from taking its lease to handing it over.
//!
//! The checkpoint in the database is the authority. The durable on the broker is only a cursor, and on any doubt it is
//! replaced by one that starts from the checkpoint. Handlers carry on meanwhile, and the inbox absorbs the copies.

mod checkpoint;
mod durable;
mod head;
mod progress;
mod pump;
mod spill;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub(crate) use head::{Head, watch_head};
use jetbox_runtime::BrokerError;
use jetbox_runtime::internal::Backoff;
pub(crate) use progress::Mark;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;
pub(crate) use window::Ticket;

use self::checkpoint::Checkpoint;
use self::durable::Durable;
use self::window::{Cursor, Window};
use crate::instance::PATIENCE;
use crate::store::{Lease, is_fenced};
use crate::term::Term;

/// How many attempts are recorded ahead after an unclean takeover. A message that killed the last owner is near the
/// front; if it comes later, the next crash brings it nearer.
const WARY_ATTEMPTS: u32 = 64;

/// A partition while this term has it.
pub(crate) struct Owned {
    pub partition: u16,
    pub lease: Uuid,
    pub jobs: TaskTracker,
    pub stopping: CancellationToken,
    epoch: i64,
    wary_attempts: AtomicU32,
    window: Arc<Window>,
}

/// A reason to distrust the durable.
#[derive(Debug, thiserror::Error)]
enum Doubt {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("{0}")]
    Because(&'static str),
}

impl Owned {
    pub fn new(lease: &Lease) -> Self {
        Self {
            partition: lease.partition as u16,
            lease: lease.lease,
            jobs: TaskTracker::new(),
            stopping: CancellationToken::new(),
            epoch: lease.epoch,
            wary_attempts: AtomicU32::new(if lease.unclean { WARY_ATTEMPTS } else { 0 }),
            window: Arc::default(),
        }
    }

    /// From now on none of its jobs starts. That holds for all of them at once, so none can overtake a dropped one.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    pub fn is_wary(&self) -> bool {
        self.wary_attempts.load(Ordering::Relaxed) > 0
    }

    pub fn count_attempt(&self) {
        let _ = self.wary_attempts.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
    }

    pub fn lag(&self) -> u64 {
        self.window.used().0 as u64 + self.window.unfetched.load(Ordering::Relaxed)
    }

    /// A worker has met a duplicate, so the next messages are worth checking in bulk.
    pub fn expect_duplicates(&self) {
        self.window.expects_duplicates.store(true, Ordering::Relaxed);
    }
}

/// Returns the partition's number once it has been handed over.
pub(crate) async fn run(term: Arc<Term>, owned: Arc<Owned>, lease: Lease) -> sqlx::Result<u16> {
    let instance = &term.instance;
    let pulse = instance.settings.health.watch(format!("partition {}", owned.partition), PATIENCE);
    let mut checkpoint = Checkpoint::new(&term, &owned, &lease);
    let mut cursor: Option<Arc<Cursor>> = None;
    let mut backoff = Backoff::default();
    let (mut has_unknown, mut failed_opens) = (true, 0u64);
    let read = async {
        loop {
            pulse.beat();
            let follow = async {
                // The last owner may have lacked a handler that this instance has.
                while has_unknown {
                    has_unknown = term.store.recall_unknown(owned.lease, lease.acquired_at).await?;
                    pulse.beat();
                }
                let connection = instance.stream.jetstream.connection();
                let start = checkpoint.resume().await?;
                let durable = Durable::open(&term, &owned, start, connection).await?;
                let opened = cursor.insert(durable.cursor());
                tokio::select! {
                    doubt = pump::run(&term, &owned, durable, &pulse) => doubt,
                    doubt = checkpoint.keep_up(opened) => doubt,
                }
            };
            let Err(doubt) = follow.await;
            failed_opens = if cursor.take().is_some() { 0 } else { failed_opens + 1 };
            if matches!(&doubt, Doubt::Database(error) if is_fenced(error)) {
                return;
            }
            // One partition speaks for all, which mostly share their trouble, unless another's lasts.
            let speaks = term.owned().first().is_some_and(|first| Arc::ptr_eq(first, &owned));
            if speaks || failed_opens % 10 == 9 {
                instance.report.doubt(owned.partition, &doubt);
            }
            backoff.wait().await;
        }
    };
    owned.stopping.run_until_cancelled(read).await;
    drop(pulse);

    owned.stop();
    term.scheduler.drop_stopped(owned.partition);
    owned.jobs.close();
    owned.jobs.wait().await;
    if let Some(cursor) = cursor {
        checkpoint.last_words(&cursor).await;
    }
    term.store.release(owned.partition).await?;
    Ok(owned.partition)
}
