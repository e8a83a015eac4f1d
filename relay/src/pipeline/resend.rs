//! Publishes what operators asked for and the reader will not find, because it lies under the floor.
//!
//! It runs in a round of its own, with the reader stopped, so nothing can overtake these messages.

use tokio_util::sync::CancellationToken;

use super::publisher::{Outcome, Publisher};
use super::recorder::Recorder;
use crate::interruption::Interruption;
use crate::store::Store;
use crate::wire::Target;

pub(crate) async fn run(
    store: &Store,
    target: &Target,
    floor: i64,
    publisher: &mut Publisher<'_>,
    recorder: &mut Recorder<'_>,
    resign: &CancellationToken,
) -> Result<(), Interruption> {
    let resolved = store.resolved_failures().await?;
    let mut after = 0;
    while !resolved.is_empty() {
        let page = store.read_held(&resolved, after, floor, target).await?;
        let Some(last) = page.last() else {
            store.forget_failures(&resolved).await?;
            break;
        };
        after = last.position;
        let Outcome { confirmed, interruption } = publisher.publish(page).await;
        let failed_again = !confirmed.failures.is_empty();
        recorder.record(confirmed).await?;
        if interruption.is_some() || failed_again || resign.is_cancelled() {
            return interruption.map_or(Ok(()), Err);
        }
    }

    while !resign.is_cancelled() {
        store.forget_stale_replays().await?;
        let page = store.read_replays(target).await?;
        if page.is_empty() {
            break;
        }
        let Outcome { confirmed, interruption } = publisher.publish(page).await;
        recorder.record_replays(confirmed).await?;
        interruption.map_or(Ok(()), Err)?;
    }
    Ok(())
}
