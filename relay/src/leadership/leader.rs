//! The leader of one queue.

use std::time::Duration;

use jetbox_runtime::Health;
use jetbox_runtime::internal::{Backoff, PATIENCE, Pulse, Stream};
use metrics::counter;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::interruption::Interruption;
use crate::pipeline::{Pace, Publisher, Reader, Recorder, resend};
use crate::repair;
use crate::store::{QueueRow, Store};
use crate::upkeep::{self, Chores, Heartbeat};

pub(super) struct Leader {
    store: Store,
    stream: Stream,
    pace: Pace,
    pulse: Pulse,
    heartbeat: Heartbeat,
    chores: Chores,
}

impl Leader {
    pub fn new(store: Store, stream: Stream, pace: Pace, health: &Health) -> Self {
        let queue = &stream.queue;
        let pulse = health.watch(format!("the leader of queue {queue}"), PATIENCE);
        Self { heartbeat: Heartbeat::new(store.clone(), queue), chores: Chores::new(queue), store, stream, pace, pulse }
    }

    /// Runs rounds until `resign`, or until the queue is gone or has moved to another namespace.
    pub async fn run(self, resign: CancellationToken) {
        tracing::info!(queue = self.stream.queue, "leading");
        // From zero, or a rate would miss each counter's first event.
        for kind in ["passing", "permanent"] {
            counter!("jetbox_relay_publish_failures_total", "queue" => self.stream.queue.clone(), "kind" => kind)
                .increment(0);
        }
        for name in ["jetbox_relay_published_total", "jetbox_relay_repairs_total"] {
            counter!(name, "queue" => self.stream.queue.clone()).increment(0);
        }
        let mut backoff = Backoff::default();
        while !resign.is_cancelled() {
            self.pulse.beat();
            let result = match self.store.queue().await {
                Ok(Some(row)) if row.is_open_to(&self.stream.jetstream.namespace) => self.round(row, &resign).await,
                Ok(_) => break,
                Err(error) => Err(error.into()),
            };
            if let Err(interruption) = result {
                self.report(interruption).await;
                resign.run_until_cancelled(backoff.wait()).await;
            }
        }
        if let Err(error) = self.store.leave().await {
            tracing::debug!(queue = self.stream.queue, %error, "could not record the handover");
        }
        tracing::info!(queue = self.stream.queue, "no longer leading");
    }

    async fn report(&self, interruption: Interruption) {
        let error = interruption.to_string();
        match interruption {
            Interruption::Refused(_) => tracing::error!(queue = self.stream.queue, error, "refusing to publish"),
            _ => tracing::warn!(queue = self.stream.queue, error, "publishing is interrupted; trying again"),
        }
        counter!("jetbox_relay_interruptions_total", "queue" => self.stream.queue.clone()).increment(1);
        if let Err(error) = self.heartbeat.beat(Some(&error)).await {
            tracing::debug!(queue = self.stream.queue, %error, "could not record the error");
        }
    }

    async fn round(&self, row: QueueRow, resign: &CancellationToken) -> Result<(), Interruption> {
        if row.settings.paused {
            let paused = format!("the queue is paused; resume it with `jetbox queue resume {}`", self.stream.queue);
            self.heartbeat.beat(Some(&paused)).await?;
            resign.run_until_cancelled(tokio::time::sleep(Duration::from_millis(500))).await;
            return Ok(());
        }
        self.heartbeat.arrive().await?;
        if self.store.realign_positions().await? {
            tracing::warn!(
                queue = self.stream.queue,
                "the queue's sequence was behind its messages, and has been moved up"
            );
            return Ok(());
        }
        let Self { store, stream, pace, pulse, heartbeat, chores } = self;
        let prepare = repair::prepare(store, stream, pulse, &row);
        let Some(prepared) = resign.run_until_cancelled(prepare).await else { return Ok(()) };
        let Some(target) = prepared? else { return Ok(()) };

        let mut publisher = Publisher::new(stream, &target, pulse, row.anchor()).await?;
        let mut recorder = Recorder::new(store, stream, row.anchor());
        if row.has_requests {
            let resent = resend::run(store, &target, row.floor_position, &mut publisher, &mut recorder, resign);
            return tokio::select! {
                resent = resent => resent,
                error = heartbeat.keep_beating() => Err(error.into()),
            };
        }

        // Whichever part ends first stops the reader. What it has already read still drains through the others.
        let stop = resign.child_token();
        let (pages, next_page) = mpsc::channel(1);
        let (confirmations, next_confirmation) = mpsc::channel(16);
        let reader = Reader { store, target: &target, pace, pulse };
        let (read, published, recorded, watched, counted, delayed, pruned) = tokio::join!(
            until(&stop, reader.run(row.floor_position, pages)),
            then_stop(&stop, publisher.run(next_page, confirmations)),
            then_stop(&stop, recorder.run(next_confirmation)),
            until(&stop, upkeep::watch_for_change(store, stream, heartbeat, chores, &row.settings, &target)),
            until(&stop, upkeep::record_consumers(store, stream, chores)),
            until(&stop, upkeep::enqueue_due(store, chores)),
            until(&stop, upkeep::prune(store, chores, &stream.queue)),
        );
        // Only now, or the recorder would raise the floor again.
        if let Ok(Some(position)) = pruned {
            tracing::warn!(queue = self.stream.queue, position, "found a pending message under the floor");
            self.store.lower_floor(position - 1).await?;
        }
        recorded.and(published).and(read).and(watched).and(counted).and(delayed).and(pruned.map(drop))
    }
}

async fn then_stop<T>(stop: &CancellationToken, part: impl Future<Output = T>) -> T {
    let _guard = stop.drop_guard_ref();
    part.await
}

async fn until<T: Default>(
    stop: &CancellationToken,
    part: impl Future<Output = Result<T, Interruption>>,
) -> Result<T, Interruption> {
    then_stop(stop, stop.run_until_cancelled(part)).await.unwrap_or_else(|| Ok(T::default()))
}
