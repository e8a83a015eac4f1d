//! A partition's loop: open a durable at the checkpoint, follow it until it fails, and start again.

use std::sync::Arc;
use std::time::Duration;

use jetbox_runtime::nats::InboxTag;
use jetbox_runtime::recovery::PATIENCE;
use jetbox_runtime::timing::Backoff;
use jetbox_runtime::{BrokerError, Health};

use super::catch_up::CatchUp;
use super::checkpoint::{Checkpoint, Checkpoints, LOCKED_PAUSE};
use super::durable::Durable;
use super::error::{ReadError, ReadWork};
use super::feed::{Feed, Intake};
use super::pump;
use crate::ack::Cursor;
use crate::schedule::OwnedPartition;
use crate::store::{Lease, is_fenced};

/// All of an instance's partitions share one.
pub(crate) struct Reader {
    pub consumer: String,
    pub tag: InboxTag,
    pub health: Health,
    pub checkpoints: Checkpoints,
    pub intake: Intake,
}

impl Reader {
    /// Returns the partition's number once it has been handed over.
    pub async fn run(self: Arc<Self>, owned: Arc<OwnedPartition>, lease: Lease) -> sqlx::Result<u16> {
        let Checkpoints { stream, session, report, .. } = &self.checkpoints;
        let queries = &self.intake.queries;
        let pulse = self.health.watch(format!("partition {}", owned.number), PATIENCE);
        let work = ReadWork::new(self.health.troubles(), owned.number);
        let mut checkpoint = Checkpoint::new(&self.checkpoints, &owned, &lease);
        let mut catch_up = CatchUp::new(
            &lease,
            self.health.troubles().work(None, format!("catching up in partition {}", owned.number)),
        );
        let mut cursor: Option<Arc<Cursor>> = None;
        let mut backoff = Backoff::default();
        let (mut is_taking_over, mut failed_opens) = (true, 0u64);
        let read = async {
            loop {
                pulse.beat();
                let follow = async {
                    if is_taking_over {
                        queries.revoke_tokens(owned.lease).await?;
                    }
                    // The last owner may have lacked a handler that this instance has.
                    while is_taking_over {
                        is_taking_over = queries.recall_unknown(owned.lease, lease.acquired_at).await?;
                        pulse.beat();
                    }
                    let connection = stream.jetstream.connection();
                    let Some((start, number, stretch)) = checkpoint.resume().await? else {
                        owned.stop();
                        return std::future::pending().await;
                    };
                    let new = Cursor::new(&stream.jetstream, &self.intake.acks, connection, start, number);
                    let durable = tokio::select! {
                        durable = Durable::open(stream, (&self.consumer, self.tag), &owned, &stretch, new.clone()) => durable?,
                        lost = while_overdue(&new, &work) => return Err(lost.into()),
                    };
                    let feed = Feed::new(&self.intake, &owned, new.clone(), &pulse);
                    let opened = cursor.insert(new);
                    tokio::select! {
                        Err(error) = pump::run(feed, durable, &stretch, &mut catch_up) => Err(error),
                        ended = checkpoint.keep_up(opened, &stretch, &work) => ended,
                    }
                };
                let ended = follow.await;
                failed_opens = if cursor.take().is_some() { 0 } else { failed_opens + 1 };
                let Err(error) = ended else { continue };
                if matches!(&error, ReadError::Database(error) if is_fenced(error)) {
                    return;
                }
                work.failed(&error);
                // One partition speaks for all, which mostly share their trouble, unless another's lasts.
                let speaks = self.intake.partitions.active().first().is_some_and(|first| Arc::ptr_eq(first, &owned));
                if speaks || failed_opens % 10 == 9 {
                    report.reading_again(owned.number, &error);
                }
                backoff.wait().await;
            }
        };
        owned.stopping.run_until_cancelled(read).await;
        drop(pulse);

        owned.stop();
        self.intake.scheduler.drop_stopped(owned.number);
        owned.jobs.close();
        owned.jobs.wait().await;
        if let Some(cursor) = cursor {
            checkpoint.save_before_handover(&cursor).await;
        }
        while !session.hand_over(owned.number).await? {
            tokio::time::sleep(LOCKED_PAUSE).await;
        }
        Ok(owned.number)
    }
}

/// A cluster has many seconds to make a durable, and all that time is trouble. Returns once no answer can come.
async fn while_overdue(cursor: &Cursor, work: &ReadWork) -> BrokerError {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if !cursor.is_connected() {
            return cursor.jetstream.lost();
        }
        work.on_broker().waits_for_broker(&cursor.jetstream.unanswered("a new durable is not confirmed yet"));
    }
}
