//! Puts a partition's messages into their lanes, as far as its share of the prefetch allows.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jetbox_runtime::recovery::Pulse;

use super::overflow::Overflow;
use crate::ack::{Cursor, Ticket};
use crate::inbound::{Received, Size};
use crate::schedule::{Job, Origin, OwnedPartition, lane_of};
use crate::source::context::Context;

/// How often a full window is checked for messages that should be parked to make room.
const OVERFLOW_CHECK: Duration = Duration::from_millis(100);

/// A feed lasts as long as one durable. After an error, the next durable delivers again what this one had not flushed.
pub(super) struct Feed<'a> {
    pub context: &'a Context,
    pub owned: &'a Arc<OwnedPartition>,
    pub cursor: Arc<Cursor>,
    pub pulse: &'a Pulse,
    batch: Vec<(Received, Ticket)>,
    overflow: Overflow,
}

impl<'a> Feed<'a> {
    pub fn new(context: &'a Context, owned: &'a Arc<OwnedPartition>, cursor: Arc<Cursor>, pulse: &'a Pulse) -> Self {
        owned.expect_duplicates();
        Self { context, owned, cursor, pulse, batch: Vec::new(), overflow: Overflow::default() }
    }

    /// The partition's share of the instance's prefetch.
    pub fn share(&self) -> Size {
        let (whole, shares) = (&self.context.instance.settings, self.context.partitions.numbers().len().max(1));
        Size { messages: (whole.prefetch_messages / shares).max(1), bytes: (whole.prefetch_bytes / shares).max(1) }
    }

    /// Waits until half of the share is free, and returns how much is free. Going on at the first free slot would cost
    /// one request to the broker for every message.
    pub async fn wait_for_room(&mut self) -> sqlx::Result<Size> {
        self.flush().await?;
        self.overflow.is_catching_up = self.cursor.is_catching_up.load(Ordering::Relaxed);
        loop {
            self.pulse.beat();
            let (share, window) = (self.share(), &self.owned.window);
            let used = window.used();
            if !used.is_over_half_of(share) {
                self.overflow.park_held_back(self.context, self.owned).await?;
                return Ok(share.minus(used));
            } else if !self.overflow.make_room(self.context, self.owned).await? {
                let has_room = async {
                    while window.used().is_over_half_of(share) {
                        window.freed.notified().await;
                    }
                };
                let _ = tokio::time::timeout(OVERFLOW_CHECK, has_room).await;
            }
        }
    }

    /// One step of waiting for all fetched messages to be settled. A slow lane is parked, so that it cannot delay that.
    pub async fn drain(&mut self) -> sqlx::Result<()> {
        self.overflow.make_room(self.context, self.owned).await?;
        tokio::time::sleep(OVERFLOW_CHECK).await;
        Ok(())
    }

    /// The message reaches its lane with the next [`flush`](Self::flush), unless it is from before the consumer's start.
    pub fn add(&mut self, message: Received, ticket: Ticket) {
        if self.context.instance.stored.start_at.is_some_and(|start| message.enqueued_at < start) {
            ticket.settle();
        } else {
            self.batch.push((message, ticket));
        }
    }

    pub async fn flush(&mut self) -> sqlx::Result<()> {
        let Self { context: Context { instance, store, scheduler, .. }, owned, batch, .. } = self;
        if batch.is_empty() {
            return Ok(());
        }
        // After a rewind nearly every message is a duplicate. One query for all is far quicker than a claim for each.
        if owned.window.expects_duplicates.swap(false, Ordering::Relaxed) {
            let (known, proof) = store.known(&Vec::from_iter(batch.iter().map(|(message, _)| message))).await?;
            let mut known = known.into_iter();
            for (copy, ticket) in batch.extract_if(.., |_| known.next() == Some(true)) {
                instance.report.duplicate(&copy);
                ticket.ack(&proof);
                owned.expect_duplicates();
            }
        }
        let jobs = batch.drain(..).map(|(message, ticket)| {
            let lane = lane_of(instance.settings.order, owned.number, message.aggregate(), &message.id);
            Job::new(owned, lane, message, Origin::Stream(ticket))
        });
        scheduler.push(jobs.collect());
        Ok(())
    }
}
