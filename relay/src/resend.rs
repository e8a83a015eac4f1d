//! Publishes what operators asked for and the reader will not find, because it lies under the floor.
//!
//! It runs in a round of its own, with the reader stopped, so nothing can overtake these messages.

use tokio_util::sync::CancellationToken;

use crate::error::Trouble;
use crate::leader::Leader;
use crate::publisher::{Outcome, Publisher};
use crate::recorder::Recorder;
use crate::stream::Target;

pub(crate) async fn run(
    leader: &Leader,
    target: &Target,
    floor: i64,
    publisher: &mut Publisher<'_>,
    recorder: &mut Recorder<'_>,
    resign: &CancellationToken,
) -> Result<(), Trouble> {
    let store = &leader.store;
    let released = store.released_failures().await?;
    let mut after = 0;
    while !released.is_empty() {
        let page = store.read_released(&released, after, floor, target).await?;
        let Some(last) = page.last() else {
            store.forget_failures(&released).await?;
            break;
        };
        after = last.position;
        let Outcome { confirmed, trouble } = publisher.publish(page).await;
        let failed_again = !confirmed.failures.is_empty();
        recorder.record(confirmed).await?;
        if trouble.is_some() || failed_again || resign.is_cancelled() {
            return trouble.map_or(Ok(()), Err);
        }
        leader.heartbeat(None).await?;
    }

    while !resign.is_cancelled() {
        store.forget_stale_replays().await?;
        let page = store.read_replays(target).await?;
        if page.is_empty() {
            break;
        }
        let Outcome { confirmed, trouble } = publisher.publish(page).await;
        recorder.record_replays(confirmed).await?;
        trouble.map_or(Ok(()), Err)?;
        leader.heartbeat(None).await?;
    }
    Ok(())
}
