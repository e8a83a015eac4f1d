//! Puts a partition's messages into their lanes, as far as its part of the prefetch allows.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::Subject;
use chrono::{DateTime, Utc};
use jetbox_runtime::nats::Stream;
use jetbox_runtime::recovery::Pulse;

use super::ends::LatestEnds;
use super::error::ReadError;
use super::overflow::{Crowding, Overflow};
use crate::ack::{Acks, Cursor, Ticket};
use crate::api::Order;
use crate::inbound::{Received, Report, Routes};
use crate::schedule::{Job, Origin, OwnedPartition, Partitions, Scheduler, Size, lane_of};
use crate::store::Queries;

const OVERFLOW_CHECK: Duration = Duration::from_millis(100);

/// What the feeds of all of an instance's partitions need.
pub(crate) struct Intake {
    pub stream: Stream,
    pub ends: LatestEnds,
    /// For the whole instance.
    pub prefetch: Size,
    pub order: Order,
    /// The consumer's start. `None` for the beginning.
    pub start_at: Option<DateTime<Utc>>,
    pub routes: Arc<Routes>,
    pub partitions: Arc<Partitions>,
    pub scheduler: Arc<Scheduler>,
    pub overflow: Overflow,
    pub queries: Queries,
    pub acks: Arc<Acks>,
    pub report: Arc<Report>,
}

/// It lasts as long as its cursor. After an error, what it has not passed on comes again through the next one.
pub(super) struct Feed<'a> {
    pub intake: &'a Intake,
    pub owned: &'a Arc<OwnedPartition>,
    pub cursor: Arc<Cursor>,
    pub pulse: &'a Pulse,
    batch: Vec<(Received, Ticket)>,
    crowding: Option<Crowding>,
}

impl<'a> Feed<'a> {
    pub fn new(intake: &'a Intake, owned: &'a Arc<OwnedPartition>, cursor: Arc<Cursor>, pulse: &'a Pulse) -> Self {
        owned.expect_duplicates();
        Self { intake, owned, cursor, pulse, batch: Vec::new(), crowding: None }
    }

    /// The partition's part of the prefetch.
    pub fn share(&self) -> Size {
        let (whole, shares) = (self.intake.prefetch, self.intake.partitions.numbers().len().max(1));
        Size { messages: (whole.messages / shares).max(1), bytes: (whole.bytes / shares).max(1) }
    }

    pub fn is_full(&self, share: Size) -> bool {
        let (messages, bytes) = self.owned.window.used();
        messages >= share.messages || bytes >= share.bytes
    }

    /// Waits until half of its share is free, and returns how much is. To go on at the first free slot would make a
    /// request for every message.
    pub async fn room(&mut self) -> Result<Size, ReadError> {
        self.flush().await?;
        loop {
            self.pulse.beat();
            let (share, window) = (self.share(), &self.owned.window);
            let free = || {
                let (messages, bytes) = window.used();
                (messages <= share.messages / 2 && bytes <= share.bytes / 2)
                    .then(|| Size { messages: share.messages - messages, bytes: share.bytes - bytes })
            };
            if let Some(free) = free() {
                return Ok(free);
            } else if !self.intake.overflow.make_room(self.owned, &mut self.crowding).await? {
                let has_room = async {
                    while free().is_none() {
                        window.freed.notified().await;
                    }
                };
                let _ = tokio::time::timeout(OVERFLOW_CHECK, has_room).await;
            }
        }
    }

    /// For a partition that reads on only once all that it has is settled, which a slow lane must not put off.
    pub async fn drain(&mut self) -> Result<(), ReadError> {
        self.intake.overflow.make_room(self.owned, &mut self.crowding).await?;
        tokio::time::sleep(OVERFLOW_CHECK).await;
        Ok(())
    }

    pub fn ticket(&self, bytes: usize, delivery: Option<(u64, Subject)>, number: Option<i64>) -> Ticket {
        Ticket::new(&self.cursor, &self.owned.window, bytes, delivery, number)
    }

    /// It reaches its lane with the next [`flush`](Self::flush), unless it is from before the consumer's start.
    pub fn add(&mut self, message: Received, ticket: Ticket) {
        if self.intake.start_at.is_some_and(|start| message.enqueued_at < start) {
            ticket.settle();
        } else {
            self.batch.push((message, ticket));
        }
    }

    pub async fn flush(&mut self) -> Result<(), ReadError> {
        let Self { intake, owned, batch, .. } = self;
        if batch.is_empty() {
            return Ok(());
        }
        // After a rewind nearly everything is a copy. One query for many is far quicker than a transaction for each.
        if owned.window.expects_duplicates.swap(false, Ordering::Relaxed) {
            let (known, proof) =
                intake.queries.known(&Vec::from_iter(batch.iter().map(|(message, _)| message))).await?;
            let mut known = known.into_iter();
            for (copy, ticket) in batch.extract_if(.., |_| known.next() == Some(true)) {
                intake.report.duplicate(&copy);
                ticket.ack(&proof);
                owned.expect_duplicates();
            }
        }
        let jobs = batch.drain(..).map(|(message, ticket)| {
            let lane = lane_of(intake.order, owned.number, message.aggregate(), &message.id);
            Job::new(owned, lane, message, Origin::Stream(ticket))
        });
        intake.scheduler.push(jobs.collect());
        Ok(())
    }
}
