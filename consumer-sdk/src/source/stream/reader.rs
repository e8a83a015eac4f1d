//! A partition's loop: open a durable at the checkpoint, follow it until it fails, and start again.

use std::sync::Arc;
use std::time::Duration;

use jetbox_runtime::BrokerError;
use jetbox_runtime::recovery::PATIENCE;
use jetbox_runtime::timing::Backoff;
use jetbox_runtime::trouble::{Interruption, Work};

use super::catch_up::CatchUp;
use super::checkpoint::{Checkpoint, LOCKED_PAUSE};
use super::durable::{Durable, Reach};
use super::feed::Feed;
use super::foreign::Foreign;
use super::pump;
use crate::ack::Cursor;
use crate::schedule::OwnedPartition;
use crate::source::context::Context;
use crate::store::is_fenced;

/// Reads until the partition is stopped or gets another owner. Returns its number once it has been handed over.
pub(crate) async fn read_partition(context: Arc<Context>, owned: Arc<OwnedPartition>) -> sqlx::Result<u16> {
    let Context { instance, store, .. } = &*context;
    let pulse = instance.settings.health.watch(format!("partition {}", owned.number), PATIENCE);
    let work = instance.work(&format!("reading partition {}", owned.number));
    let (mut checkpoint, mut catch_up) = (Checkpoint::new(&context, &owned), CatchUp::new(&context, &owned));
    let (mut cursor, mut backoff) = (None, Backoff::default());
    let (mut is_taking_over, mut failed_opens) = (true, 0u64);
    let mut foreign = instance.settings.stream().map(|_| Foreign::new(&context, &owned));
    let read = async {
        loop {
            pulse.beat();
            let follow = async {
                if is_taking_over {
                    store.revoke_tokens(owned.lease).await?;
                }
                // The last owner may have lacked a handler that this instance has.
                while is_taking_over {
                    is_taking_over = store.recall_unknown(owned.lease, owned.row.acquired_at).await?;
                    pulse.beat();
                }
                if let Some(foreign) = &mut foreign {
                    return foreign.follow(&pulse, &work).await;
                }
                // Noted first, so that a reconnect during the checkpoint's verification is noticed too.
                let connection = instance.stream.jetstream.connection();
                let Some((start, number, range)) = checkpoint.resume().await? else {
                    owned.stop();
                    return std::future::pending().await;
                };
                let new = Cursor::new(&instance.acks, &owned.window, connection, start, number);
                let reach = Reach { subjects: Some(&range.subjects), through: range.through, holds_messages: false };
                let durable = tokio::select! {
                    durable = Durable::open(instance, &owned, reach, new.clone()) => durable?,
                    lost = report_delay(&new, &work) => return Err(lost.into()),
                };
                let feed = Feed::new(&context, &owned, new.clone(), &pulse);
                tokio::select! {
                    Err(error) = pump::run(feed, durable, &range, &mut catch_up) => Err(error),
                    ended = checkpoint.keep_up(cursor.insert(new), &range, &work) => ended,
                }
            };
            let ended = follow.await;
            failed_opens = if cursor.take().is_some() { 0 } else { failed_opens + 1 };
            let Err(error) = ended else { continue };
            if matches!(&error, Interruption::Database(error) if is_fenced(error)) {
                return;
            }
            error.charge_to(&work);
            // Partitions mostly fail together, so only the first one logs each error. The others log lasting ones.
            let is_first = context.partitions.active().first().is_some_and(|first| Arc::ptr_eq(first, &owned));
            if is_first || failed_opens % 10 == 9 {
                instance.report.reading_again(owned.number, &error);
            }
            backoff.wait().await;
        }
    };
    owned.stopping.run_until_cancelled(read).await;
    drop(pulse);

    owned.stop();
    context.scheduler.drop_stopped(owned.number);
    owned.jobs.close();
    owned.jobs.wait().await;
    if let Some(cursor) = cursor {
        checkpoint.save_before_handover(&cursor).await;
    } else if let Some(foreign) = &mut foreign {
        foreign.save_before_handover().await;
    }
    while !store.session.hand_over(owned.number).await? {
        tokio::time::sleep(LOCKED_PAUSE).await;
    }
    Ok(owned.number)
}

/// A cluster may take many seconds to make a durable, and this keeps its earlier trouble on the list meanwhile.
/// Returns once the connection is lost, because the broker's answer can then no longer arrive.
async fn report_delay(cursor: &Cursor, work: &Work) -> BrokerError {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if let Err(lost) = cursor.check_connection() {
            return lost;
        }
        work.waits_for_broker(&cursor.jetstream().unanswered("a new durable is not confirmed yet"));
    }
}
