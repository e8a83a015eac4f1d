//! Turns confirmations into receipts, after checking that the broker still has what it confirmed before.

use std::time::Duration;

use futures_util::future::try_join_all;
use jetbox_runtime::nats::Stream;
use jetbox_runtime::trouble::Work;
use metrics::counter;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::interruption::Interruption;
use crate::lead::Lead;
use crate::repair::{anchor_holds, report_lost};
use crate::rest::Rest;
use crate::store::{Confirmed, QueueRow, Refused, Store};
use crate::wire::{Anchor, Place};

/// Receipts are off the message's path, so they can wait to share a statement and an anchor check.
const GATHER: Duration = Duration::from_millis(50);
const GATHER_RECEIPTS: usize = 5000;
const IDLE_CHECK: Duration = Duration::from_secs(2);
/// Each duplicate costs a request to the broker, and its receipt waits for that.
const GATHER_CHECKS: usize = 500;
const CHECKS_AT_ONCE: usize = 64;

pub(crate) struct Recorder<'a> {
    store: &'a Store,
    stream: &'a Stream,
    work: &'a Work,
    rest: &'a Rest,
    lead: &'a Lead,
    /// As it was at the start of the round.
    row: &'a QueueRow,
    anchor: Option<Anchor>,
}

impl<'a> Recorder<'a> {
    pub fn new(
        store: &'a Store,
        stream: &'a Stream,
        work: &'a Work,
        rest: &'a Rest,
        lead: &'a Lead,
        row: &'a QueueRow,
    ) -> Self {
        Self { store, stream, work, rest, lead, row, anchor: row.anchor() }
    }

    pub async fn run(&mut self, mut confirmations: mpsc::Receiver<Confirmed>) -> Result<(), Interruption> {
        // The stream as it was just before the last idle check.
        let mut verified = None;
        loop {
            let mut batch = tokio::select! {
                biased;
                batch = confirmations.recv() => match batch {
                    Some(batch) => batch,
                    None => return Ok(()),
                },
                () = self.rest.pause(IDLE_CHECK) => {
                    // The anchor may be a large message, so it is fetched again only if the stream has changed.
                    let state = self.stream.info().await?.map(|info| info.state);
                    if state.is_none() || state != verified {
                        self.verify(&[]).await?;
                    }
                    verified = state;
                    continue;
                }
            };
            let deadline = Instant::now() + GATHER;
            while batch.receipts.positions.len() < GATHER_RECEIPTS
                && batch.to_verify.len() < GATHER_CHECKS
                && let Ok(Some(later)) = timeout_at(deadline, confirmations.recv()).await
            {
                batch.absorb(later);
            }
            self.record(batch).await?;
        }
    }

    async fn record(&mut self, batch: Confirmed) -> Result<(), Interruption> {
        let (store, queue) = (self.store, &self.stream.queue);
        self.verify(&batch.to_verify).await?;
        store.record(&batch, self.row.is_resend_overdue.is_some()).await?;
        let published = batch.receipts.positions.len() as u64;
        counter!("jetbox_relay_published_total", "queue" => queue.clone()).increment(published);
        self.anchor = batch.anchor;
        self.lead.set_heads(batch.heads);
        if batch.has_whole_page {
            self.work.succeeded();
        }
        if !batch.failures.is_empty() && self.stream.jetstream.reconnect_if_limit_has_risen().await {
            return Err(Interruption::unavailable("its max_payload has risen; connecting again"));
        }
        for Refused { position, is_replay, reason: error } in &batch.failures {
            if *is_replay {
                // It was published once, so it must not hold its aggregate now.
                report_lost(queue, store.drop_replay(*position, error).await?);
                tracing::error!(queue, position, error, "a message could not be replayed");
            } else {
                let message_id = store.fail(*position, error).await?;
                tracing::error!(queue, message_id, error, "the broker can never take this message");
            }
        }
        Ok(())
    }

    /// Moving the anchor without this would hide a loss for good: later messages fill the lost sequences.
    async fn verify(&self, to_verify: &[Anchor]) -> Result<(), Interruption> {
        for anchors in to_verify.chunks(CHECKS_AT_ONCE) {
            let places = try_join_all(anchors.iter().map(|anchor| anchor.find(self.stream))).await?;
            if let Some((anchor, _)) = anchors.iter().zip(places).find(|(_, place)| *place == Place::Lost) {
                return self.ask_for_repair(anchor).await;
            }
        }
        match &self.anchor {
            Some(anchor) if !anchor_holds(self.store, self.stream, anchor).await? => self.ask_for_repair(anchor).await,
            _ => Ok(()),
        }
    }

    /// The stored anchor may still hold, but consumers have perhaps seen the lost messages and must go back.
    async fn ask_for_repair(&self, lost: &Anchor) -> Result<(), Interruption> {
        self.store.ask_for_repair().await?;
        Err(Interruption::Lost(lost.sequence))
    }
}
