//! Moves messages from a durable into the lanes, as far as the partition's part of the prefetch allows.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_runtime::internal::Pulse;

use super::durable::{Delivery, Durable};
use super::error::ReadError;
use super::overflow::Overflow;
use super::stretch::Stretch;
use crate::ack::{Acks, Cursor, Ticket};
use crate::api::Order;
use crate::inbound::{Received, Report, Routes};
use crate::schedule::{Job, Origin, OwnedPartition, Partitions, Scheduler, Size, lane_of};
use crate::store::Queries;

const OVERFLOW_CHECK: Duration = Duration::from_millis(100);

pub(crate) struct Pump {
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

impl Pump {
    pub(super) async fn run(
        &self,
        owned: &Arc<OwnedPartition>,
        mut durable: Durable,
        stretch: &Stretch,
        pulse: &Pulse,
    ) -> Result<Infallible, ReadError> {
        let (cursor, mut crowding) = (durable.cursor(), None);
        owned.expect_duplicates();
        loop {
            pulse.beat();
            if durable.is_pulling() {
                let deliveries = durable.receive().await?;
                self.dispatch(owned, stretch, &cursor, deliveries).await?;
                continue;
            }
            if durable.is_at_end {
                // The next stretch begins once this one is settled, which a slow lane must not put off.
                self.overflow.make_room(owned, &mut crowding).await?;
                tokio::time::sleep(OVERFLOW_CHECK).await;
                continue;
            }
            let shares = self.partitions.numbers().len().max(1);
            let part = |whole: usize| (whole / shares).max(1);
            let (messages, bytes) = (part(self.prefetch.messages), part(self.prefetch.bytes));
            let (used_messages, used_bytes) = owned.window.used();
            // Not at the first free slot, which would make a pull for every message.
            if used_messages <= messages / 2 && used_bytes <= bytes / 2 {
                // First, or the broker would count more than the prefetch as unacknowledged.
                self.acks.flush().await;
                durable.pull(messages - used_messages, bytes - used_bytes).await?;
            } else if !self.overflow.make_room(owned, &mut crowding).await? {
                let has_room = async {
                    while owned.window.used().0 > messages / 2 || owned.window.used().1 > bytes / 2 {
                        owned.window.freed.notified().await;
                    }
                };
                let _ = tokio::time::timeout(OVERFLOW_CHECK, has_room).await;
            }
        }
    }

    /// Either all of the deliveries reach their lanes, or none does and the durable is replaced.
    async fn dispatch(
        &self,
        owned: &Arc<OwnedPartition>,
        stretch: &Stretch,
        cursor: &Arc<Cursor>,
        deliveries: Vec<Delivery>,
    ) -> Result<(), ReadError> {
        let mut batch = Vec::with_capacity(deliveries.len());
        for Delivery { mut message, sequence, stored_at, pending } in deliveries {
            owned.window.unfetched.store(pending, Ordering::Relaxed);
            let reply = message.reply.take().ok_or(ReadError::Because("a delivery cannot be acknowledged"))?;
            let ticket = Ticket::new(cursor, &owned.window, sequence, message.length, reply);
            let message = Received::delivered(&self.routes, message, sequence.cast_signed(), stored_at);
            if self.start_at.is_some_and(|start| message.enqueued_at < start) || !stretch.has(&message) {
                ticket.settle();
            } else {
                batch.push((message, ticket));
            }
        }

        // After a rewind nearly everything is a copy. One query for many is far quicker than a transaction for each.
        if !batch.is_empty() && owned.window.expects_duplicates.swap(false, Ordering::Relaxed) {
            let (known, proof) = self.queries.known(&Vec::from_iter(batch.iter().map(|(message, _)| message))).await?;
            let mut known = known.into_iter();
            for (copy, ticket) in batch.extract_if(.., |_| known.next() == Some(true)).collect::<Vec<_>>() {
                self.report.duplicate(&copy);
                ticket.ack(&proof);
                owned.expect_duplicates();
            }
        }

        let jobs = batch.into_iter().map(|(message, ticket)| {
            let lane = lane_of(self.order, owned.number, message.aggregate(), &message.id);
            Job::new(owned, lane, message, Origin::Stream(ticket))
        });
        self.scheduler.push(jobs.collect());
        Ok(())
    }
}
