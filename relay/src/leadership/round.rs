//! One round: check the source and the stream, and then publish until something changes or fails.
//!
//! A round builds all of its state from the database. So the answer to any change or error is to start a new one.

use std::time::Duration;

use futures_util::FutureExt;
use jetbox_runtime::log::{Heads, Numbering};
use jetbox_runtime::trouble::Interruption;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::source::Source;
use crate::pipeline::{self, Pace, Publisher, Requests};
use crate::queue::Queue;
use crate::repair;
use crate::store::QueueRow;
use crate::upkeep::Upkeep;

/// How often the leader of a paused queue checks whether it has been resumed.
const PAUSED_TICK: Duration = Duration::from_millis(500);

pub(super) async fn run(
    source: &mut Source<'_>,
    upkeep: &Upkeep<'_>,
    pace: &Pace,
    row: &QueueRow,
    resign: &CancellationToken,
) -> Result<(), Interruption> {
    let queue @ Queue { store, lead, .. } = source.queue;
    store.arrive().await?;
    let Some(status) = resign.run_until_cancelled(source.establish(row)).await.transpose()? else { return Ok(()) };
    // The previous round is over, so any send that it has not recorded is abandoned.
    let heads =
        |partitions, sequence| Heads::between_rounds(row.reserved_number, &row.last_numbers, partitions, sequence);
    lead.set_heads(heads(status.heads.last.len() as u16, status.heads.sequence));
    if row.settings.paused {
        let paused = format!("the queue is paused; resume it with `jetbox queue resume {}`", queue.name);
        store.heartbeat(Some(&paused)).await?;
        queue.work.succeeded();
        upkeep.measure_consumers().await?;
        resign.run_until_cancelled(tokio::time::sleep(PAUSED_TICK)).await;
        return Ok(());
    }
    if store.realign_positions().await? {
        tracing::warn!(queue = queue.name, "the queue's sequence was behind its messages, and has been moved up");
        return Ok(());
    }
    let prepared = resign.run_until_cancelled(repair::prepare(queue, row)).await.transpose()?;
    let Some(target) = prepared.flatten() else { return Ok(()) };

    let mut heads = heads(target.label.partitions, target.last_sequence);
    let clock = chrono::Utc::now().timestamp_nanos_opt().unwrap_or(0);
    let numbering = Numbering::begin(&heads, clock, status.on_stream);
    store.reserve_numbers(numbering.reserved()).await?;
    heads.settled = numbering.upcoming() - 1;
    lead.set_heads(heads.clone());
    queue.activity.note();

    let publisher = Publisher::new(queue, &target, row.anchor(), numbering, heads).await?;
    let (pages, next_page) = mpsc::channel(1);
    let (confirmations, next_confirmation) = mpsc::channel(16);
    let requested_pages = pages.clone();
    let send_requests = async {
        if !row.has_requests {
            return std::future::pending().await;
        }
        let find = || Requests::find(queue, row.floor_position);
        let requests = upkeep.retry("look up what an operator has asked for", find).await?;
        Ok(requests.send(store, &target, requested_pages).await?.then_some(requests))
    };
    // The first task to end stops the others, except the publisher and the recorder. Those two end when their
    // channels close, so pages that were already read still get their receipts.
    let stop = resign.child_token();
    let (sent, read, published, recorded, watched, measured, delayed, stray, _) = tokio::join!(
        until(&stop, send_requests),
        until(&stop, pipeline::read(queue, &target, pace, row.floor_position, pages)),
        then_stop(&stop, publisher.run(next_page, confirmations)),
        then_stop(&stop, pipeline::record(queue, row, pace, next_confirmation)),
        until(&stop, upkeep.until_change(row, &target)),
        until(&stop, upkeep.keep_measuring_consumers()),
        until(&stop, upkeep.keep_releasing_delayed()),
        until(&stop, upkeep.keep_pruning()),
        until(&stop, lead.given_up().map(Ok)),
    );
    // The floor is lowered only after the recorder has ended, which would otherwise raise it again.
    if let Ok(Some(position)) = stray {
        tracing::warn!(queue = queue.name, position, "found a pending message under the floor");
        store.lower_floor(Some(position - 1), &[]).await?;
    }
    recorded.and(published).and(read).and(watched).and(measured).and(delayed).and(stray)?;
    if let Some(requests) = sent? {
        requests.conclude(store).await?;
    }
    Ok(())
}

/// Runs `task` to its end, and then cancels `stop`. An `async fn` would hold the task twice, and each queue has nine.
fn then_stop<T>(stop: &CancellationToken, task: impl Future<Output = T>) -> impl Future<Output = T> {
    task.inspect(|_| stop.cancel())
}

/// Like [`then_stop`], but `stop` also cancels the task, whose result is then the default.
fn until<T: Default>(
    stop: &CancellationToken,
    task: impl Future<Output = Result<T, Interruption>>,
) -> impl Future<Output = Result<T, Interruption>> {
    then_stop(stop, stop.run_until_cancelled(Box::pin(task))).map(|result| result.unwrap_or_else(|| Ok(T::default())))
}
