//! The leader of one queue.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jetbox_runtime::Health;
use jetbox_runtime::log::{Heads, Numbering};
use jetbox_runtime::nats::Stream;
use jetbox_runtime::recovery::{PATIENCE, Pulse};
use jetbox_runtime::timing::Backoff;
use jetbox_runtime::trouble::{Cause, STEP_DOWN_AFTER, Work};
use metrics::counter;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::source::Source;
use super::turn::Turn;
use crate::answers::Server;
use crate::interruption::Interruption;
use crate::lead::Lead;
use crate::pipeline::{Pace, Publisher, Reader, Recorder, Requests, Sends};
use crate::repair;
use crate::rest::Rest;
use crate::store::{QueueRow, Store};
use crate::upkeep::{self, Chores, Heartbeat, Watch};

pub(super) struct Leader {
    store: Store,
    stream: Stream,
    pace: Pace,
    rest: Arc<Rest>,
    pulse: Pulse,
    /// Publishing the queue, which fails with a round and succeeds with a page's receipts.
    work: Work,
    heartbeat: Heartbeat,
    chores: Chores,
    turn: Turn,
    lead: Lead,
}

pub(super) enum Parting {
    /// It was asked to stop, or the queue is gone or has moved to another namespace.
    Finished,
    /// Its rounds kept failing, and a standby may do better.
    SteppedDown(Box<Stream>, Work),
}

impl Leader {
    pub fn new(store: Store, stream: Stream, pace: Pace, rest: Arc<Rest>, health: &Health) -> Self {
        let queue = &stream.queue;
        let pulse = health.watch(format!("the leader of queue {queue}"), PATIENCE);
        let (work, chores) = (health.troubles().work(Some(queue), "publishing"), Chores::new(queue));
        let (heartbeat, turn) = (Heartbeat::new(store.clone(), queue), Turn::new(store.clone()));
        Self { heartbeat, turn, chores, store, stream, pace, rest, pulse, work, lead: Lead::new() }
    }

    pub async fn run(self, resign: CancellationToken) -> Parting {
        tracing::info!(queue = self.stream.queue, "leading");
        // From zero, or a rate would miss each counter's first event.
        for kind in ["passing", "permanent"] {
            counter!("jetbox_relay_publish_failures_total", "queue" => self.stream.queue.clone(), "kind" => kind)
                .increment(0);
        }
        for name in [
            "jetbox_relay_published_total",
            "jetbox_relay_repairs_total",
            "jetbox_relay_lost_messages_total",
            "jetbox_relay_interruptions_total",
        ] {
            counter!(name, "queue" => self.stream.queue.clone()).increment(0);
        }
        let Self { store, stream, lead, rest, .. } = &self;
        let server = Server::new(store, stream, lead, rest);
        let source = Source { store, stream, lead, server: &server, contested: None.into() };
        let steps_down = tokio::select! {
            steps_down = self.run_rounds(&source, &resign) => steps_down,
            never = server.run() => match never {},
            never = source.keep_asking(rest) => match never {},
            never = self.heartbeat.keep_measuring(&self.rest) => match never {},
        };
        if let Err(error) = self.turn.give_up().await.and(self.store.leave().await) {
            tracing::debug!(queue = self.stream.queue, %error, "could not record the handover");
        }
        tracing::info!(queue = self.stream.queue, steps_down, "no longer leading");
        if steps_down { Parting::SteppedDown(self.stream.into(), self.work) } else { Parting::Finished }
    }

    /// Returns whether it ended because they kept failing.
    async fn run_rounds(&self, source: &Source<'_>, resign: &CancellationToken) -> bool {
        let (mut backoff, began) = (Backoff::default(), Instant::now());
        while !resign.is_cancelled() {
            self.pulse.beat();
            let result = match self.turn.next_row(&self.pulse, resign).await {
                Ok(Some(row)) if row.is_open_to(&self.stream.jetstream.namespace) => {
                    self.round(source, row, resign).await
                }
                Ok(_) => break,
                Err(error) => Err(error.into()),
            };
            self.rest.stir();
            if let Err(interruption) = result {
                // A standby has the same database, and would do no better.
                let is_copy = matches!(interruption, Interruption::Refused(Cause::Copy, _));
                self.report(interruption).await;
                if self.work.lasted(began) >= STEP_DOWN_AFTER && !is_copy {
                    return true;
                }
                resign.run_until_cancelled(backoff.wait()).await;
            }
        }
        false
    }

    async fn report(&self, interruption: Interruption) {
        interruption.charge_to(&self.work);
        let error = interruption.to_string();
        match interruption {
            Interruption::Refused(..) => tracing::error!(queue = self.stream.queue, error, "refusing to publish"),
            _ => tracing::warn!(queue = self.stream.queue, error, "publishing is interrupted; trying again"),
        }
        counter!("jetbox_relay_interruptions_total", "queue" => self.stream.queue.clone()).increment(1);
        if let Err(error) = self.heartbeat.beat(Some(&error)).await {
            tracing::debug!(queue = self.stream.queue, %error, "could not record the error");
        }
    }

    async fn round(&self, source: &Source<'_>, row: QueueRow, resign: &CancellationToken) -> Result<(), Interruption> {
        let Self { store, stream, pace, rest, pulse, work, heartbeat, chores, lead, .. } = self;
        heartbeat.arrive().await?;
        let Some(standing) = resign.run_until_cancelled(source.establish(&row)).await.transpose()? else {
            return Ok(());
        };
        // The last round is over, so whatever it has not recorded is abandoned.
        let heads =
            |partitions, sequence| Heads::between_rounds(row.reserved_number, &row.last_numbers, partitions, sequence);
        lead.set_heads(heads(standing.heads.last.len() as u16, standing.heads.sequence));
        if row.settings.paused {
            let paused = format!("the queue is paused; resume it with `jetbox queue resume {}`", stream.queue);
            heartbeat.beat(Some(&paused)).await?;
            work.succeeded();
            heartbeat.measure_consumers().await?;
            resign.run_until_cancelled(tokio::time::sleep(Duration::from_millis(500))).await;
            return Ok(());
        }
        if store.realign_positions().await? {
            tracing::warn!(queue = stream.queue, "the queue's sequence was behind its messages, and has been moved up");
            return Ok(());
        }
        let prepare = repair::prepare(store, stream, pulse, &row);
        let Some(prepared) = resign.run_until_cancelled(prepare).await else { return Ok(()) };
        let Some(target) = prepared? else { return Ok(()) };

        let mut heads = heads(target.label.partitions, target.last_sequence);
        let clock = chrono::Utc::now().timestamp_nanos_opt().unwrap_or(0);
        let numbering = Numbering::begin(&heads, clock, standing.on_stream);
        store.reserve_numbers(numbering.reserved()).await?;
        heads.settled = numbering.upcoming() - 1;
        lead.set_heads(heads.clone());

        rest.stir();
        // Whichever part ends first stops the reader. What it has already read still drains through the others.
        let stop = resign.child_token();
        let (pages, next_page) = mpsc::channel(1);
        let (confirmations, next_confirmation) = mpsc::channel(16);
        let reader = Reader { store, target: &target, pace, rest, pulse };
        let is_waiting = AtomicBool::new(false);
        let mut publisher =
            Publisher::new(store, stream, &target, pulse, &is_waiting, row.anchor(), Sends::new(numbering, heads))
                .await?;
        let mut recorder = Recorder::new(store, stream, work, rest, lead, &row);
        let watch = Watch { store, stream, heartbeat, chores, work, rest, target: &target, is_waiting: &is_waiting };
        let beside = pages.clone();
        let send_requests = async {
            if !row.has_requests {
                return std::future::pending().await;
            }
            let find = || Requests::find(store, &stream.queue, row.floor_position);
            let requests = chores.insist("look up what an operator has asked for", find).await?;
            Ok(requests.send(store, &target, beside).await?.then_some(requests))
        };
        let (sent, read, published, recorded, watched, counted, delayed, pruned, _) = tokio::join!(
            until(&stop, send_requests),
            until(&stop, reader.run(row.floor_position, pages)),
            then_stop(&stop, publisher.run(next_page, confirmations)),
            then_stop(&stop, recorder.run(next_confirmation)),
            until(&stop, watch.until_change(&row)),
            until(&stop, upkeep::measure_consumers(heartbeat, chores, rest)),
            until(&stop, upkeep::enqueue_due(store, chores, rest)),
            until(&stop, upkeep::prune(store, chores, rest, &stream.queue)),
            until(&stop, lead.given_up().map(Ok)),
        );
        // Only now, or the recorder would raise the floor again.
        if let Ok(Some(position)) = pruned {
            tracing::warn!(queue = stream.queue, position, "found a pending message under the floor");
            store.lower_floor(position - 1).await?;
        }
        recorded.and(published).and(read).and(watched).and(counted).and(delayed).and(pruned.map(drop))?;
        if let Some(requests) = sent? {
            requests.conclude(store).await?;
        }
        Ok(())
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
