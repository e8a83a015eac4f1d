//! The steps of an erasure in one consumer's inbox.

use super::outbox::Outbox;
use super::{Erasure, Job, Message, Place};
use crate::query::{Author, Deployment, consumers, describe};

const PAGE: i64 = 5000;

pub(super) struct Inbox {
    pub row: consumers::Inbox,
    /// How many unprocessed messages have been marked as erased, or the first error. After an error, no more are tried.
    unprocessed: anyhow::Result<u64>,
    pub is_stream_searched: bool,
}

impl Inbox {
    /// Every consumer that has ever started, including those that are retired or are being deleted.
    pub async fn all(deployment: &Deployment) -> anyhow::Result<Vec<Self>> {
        let started =
            consumers::Inbox::all(&deployment.inboxes, None).await?.into_iter().filter(|row| !row.namespace.is_empty());
        Ok(started.map(|row| Self { row, unprocessed: Ok(0), is_stream_searched: false }).collect())
    }

    /// Marks each unprocessed message as erased, so that the consumer skips any copy of it, and deletes it if it is
    /// parked. In a dry run, this only counts them.
    pub async fn give_outcomes(&mut self, job: &Job<'_>, messages: &[Message]) {
        let Some(before) = self.unprocessed.as_ref().ok().copied().filter(|_| !messages.is_empty()) else { return };
        let column = |of: fn(&Message) -> &String| Vec::from_iter(messages.iter().map(of));
        let sql = match job.author {
            Some(_) => "select inbox.erase_messages($1, $2, $3, $4, $5, $6, $7, $8, $9)",
            None => "select inbox.count_unprocessed($1, $2, $6)",
        };
        let (ids, event_types) = (column(|one| &one.message_id), column(|one| &one.event_type));
        let (kinds, aggregates) = (column(|one| &one.aggregate_type), column(|one| &one.aggregate_id));
        let (times, prints): (Vec<_>, Vec<_>) = messages.iter().map(|one| (one.enqueued_at, one.fingerprint)).unzip();
        let (actor, reason) = job.author.map(|author| (&author.actor, &author.reason)).unzip();
        let query = || sql!(sql, self.row.id, &ids, &event_types, &kinds, &aggregates, &times, &prints, actor, reason);
        let answer = self.row.database.with_retries::<i32>(query).await;
        self.unprocessed = answer.map(|count| before + u64::from(count.unsigned_abs()));
    }

    /// Erases the parked messages and the recorded errors, and adds this inbox to the report. Returns whether the
    /// consumer has seen any of the aggregates.
    pub async fn finish(mut self, job: &Job<'_>, outbox: Option<&Outbox<'_>>, erasure: &mut Erasure) -> bool {
        let remaining = async {
            self.erase_parked(job, outbox).await?;
            anyhow::Ok((
                self.erase_texts(job).await?,
                job.aggregates.known_in(&self.row.database, "inbox", Some(self.row.id)).await?,
            ))
        };
        let (remaining, name, queue) = (remaining.await, self.row.name.clone(), self.row.queue.clone());
        match self.unprocessed.and_then(|messages| Ok((messages, remaining?))) {
            Ok((messages, (texts, known))) => {
                let (location, consumer, knows_any) = (self.row.database.label, Some(name), !known.is_empty());
                erasure.places.push(Place { place: "inbox", location, queue, consumer, messages, texts });
                erasure.found.extend(known);
                knows_any
            }
            Err(error) => {
                erasure.not_reached.push(format!("consumer {name} of queue {queue}: {}", describe(&error)));
                false
            }
        }
    }

    /// Finds parked messages in the inbox itself, because one can outlive its copies in the outbox and on the stream.
    async fn erase_parked(&mut self, job: &Job<'_>, outbox: Option<&Outbox<'_>>) -> anyhow::Result<()> {
        let mut after = String::new();
        loop {
            let sql = "select * from inbox.parked_of($1, $2, $3) where message_id collate \"C\" > $4
                order by message_id collate \"C\" limit $5";
            let query = job.aggregates.query(sql, self.row.id).bind(after).bind(PAGE);
            let mut page: Vec<Message> = self.row.database.sql.all(query).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.message_id.clone();
            if let Some(outbox) = outbox {
                let mut kept = outbox.keeps(page.iter()).await?.into_iter();
                // Leave alone a message that was enqueued after the erasure began. A dry run has counted all that the
                // outbox keeps already.
                page.retain(|_| kept.next().flatten().is_none_or(|is_erased| is_erased && job.author.is_some()));
            }
            self.give_outcomes(job, &page).await;
        }
    }

    async fn erase_texts(&self, job: &Job<'_>) -> anyhow::Result<u64> {
        let query = || match job.author {
            Some(Author { actor, reason }) => {
                let query = job.aggregates.query("select inbox.erase_texts($1, $2, $3, $4, $5, $6)", self.row.id);
                query.bind(self.is_stream_searched).bind(actor).bind(reason)
            }
            None => job.aggregates.query("select inbox.count_texts($1, $2, $3)", self.row.id),
        };
        Ok(self.row.database.with_retries::<i32>(query).await?.unsigned_abs().into())
    }
}
