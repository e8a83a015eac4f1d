//! Checks that this database is the stream's source, and not a copy of it.
//!
//! A copy has the same queue id, and a disk snapshot even has the same system identifier. Two signs give a copy away:
//! the relay of another database leads the queue, or the stream has messages that this outbox never had.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use async_nats::Subscriber;
use jetbox_runtime::BrokerError;
use jetbox_runtime::log::{self, Heads, Leader, Question, Tail};
use jetbox_runtime::nats::Stream;
use jetbox_runtime::recovery::process_name;
use jetbox_runtime::trouble::{Cause, Interruption};
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::queue::{Queue, Status};
use crate::repair;
use crate::store::QueueRow;

/// How long to wait for a leader that is subscribed but silent, as a frozen one is. If nobody is subscribed, the broker
/// says so at once.
const PATIENCE: Duration = Duration::from_secs(2);
/// This database is marked as a copy once a rival has answered for this long. A shorter overlap is normal: after a
/// failover or a planned move, the old primary's relay may still answer for a moment.
const COPY_AFTER: Duration = Duration::from_secs(15);
/// A rival counts as gone only after this much silence, because it may just be slow or restarting.
const GONE_AFTER: Duration = Duration::from_secs(8);
const BETWEEN_CHECKS: Duration = Duration::from_secs(5);

pub(super) struct Source<'a> {
    pub queue: &'a Queue,
    /// Marks this leader's requests, so that it does not take itself for a rival.
    pub term: Uuid,
    /// Hands the subscription of each new lead to the server of answers.
    pub subscriptions: mpsc::Sender<Subscriber>,
    /// When the relay of another database first and last answered as the queue's leader.
    pub rival: Option<(Instant, Instant)>,
}

impl Source<'_> {
    /// Begins the lead, unless it has already begun on this NATS connection. Fails if this database is a copy.
    pub async fn establish(&mut self, row: &QueueRow) -> Result<Status, Interruption> {
        let Queue { store, stream, lead, .. } = self.queue;
        let (source, connection) = (row.settings.source_id, stream.jetstream.connection());
        match lead.status() {
            Some(status) if status.connection == connection && !row.is_adopting => return Ok(status),
            _ => lead.give_up(),
        }
        let info = stream.info().await?;
        let label = info.as_ref().map(|info| repair::accept(stream, row, info)).transpose()?;
        self.give_way(row).await?;
        let tail = match &info {
            Some(info) => Tail::find(stream, &info.state, row.anchor().map(|anchor| anchor.sequence)).await?,
            None => None,
        };
        if row.is_adopting {
            store.finish_adoption(tail.as_ref()).await?;
            self.rival = None;
        } else if let Some(tail) = &tail
            && store.is_behind(tail).await?
        {
            return Err(self.copy(&format!("stream {} has messages that this outbox never had", stream.name)));
        }
        store.mark_as_source().await?;

        let partitions = label.map_or(row.settings.partitions as u16, |label| label.partitions);
        let sequence = info.map_or(0, |info| info.state.last_seq);
        let heads = Heads::between_rounds(row.reserved_number, &row.last_numbers, partitions, sequence);
        let on_stream = tail.map_or(0, |tail| tail.number);
        let status = Status { source, heads, since: Instant::now(), connection, on_stream };
        let requests = stream.jetstream.subscribe(log::subject(stream)).await?;
        lead.begin(status.clone());
        let _ = self.subscriptions.send(requests).await;
        ping(stream, source).await.inspect_err(|_| lead.give_up())?;
        Ok(status)
    }

    /// Fails if the relay of another database leads the queue or has just led it, or this database is marked as a copy.
    async fn give_way(&mut self, row: &QueueRow) -> Result<(), Interruption> {
        // A known copy asks too, so that the real leader can report that a copy is running.
        let leader = who_leads(&self.queue.stream, row.settings.source_id, self.term, row.is_adopting).await?;
        let now = Instant::now();
        let earlier = self.rival.filter(|(_, last)| now - *last < GONE_AFTER);
        let Some(Leader { relay, .. }) = leader else {
            let waits = row.is_copy || (earlier.is_some() && !row.is_adopting);
            return if waits { Err(self.copy("the relay of another database has led this queue")) } else { Ok(()) };
        };
        let first = earlier.map_or(now, |(first, _)| first);
        self.rival = Some((first, now));
        if now - first > COPY_AFTER && !row.is_copy {
            self.queue.store.mark_as_copy().await?;
        }
        Err(self.copy(&format!("relay {relay} leads this queue from another database")))
    }

    fn copy(&self, sign: &str) -> Interruption {
        let queue = &self.queue.name;
        let why = format!(
            "{sign}, so this database is taken for a copy, and publishes nothing; if it is a copy, give it a stream of its \
             own with: select outbox.move_queue('{queue}', 'staging'); if it replaces the other, as after a restore, run: \
             jetbox queue adopt {queue}"
        );
        Interruption::Refused(Cause::Copy, why)
    }
}

/// Asks whether the relay of another database leads the queue. With `evicts`, that relay must give up its lead.
async fn who_leads(stream: &Stream, source: Uuid, term: Uuid, evicts: bool) -> Result<Option<Leader>, BrokerError> {
    log::ask(stream, source, Question::WhoLeads { term, relay: process_name(), evicts }, PATIENCE).await
}

/// Sends a request to this relay itself, to check that its NATS user may ask and answer on the queue's subject. Without
/// those permissions no consumer could catch up, and no copy would be noticed.
async fn ping(stream: &Stream, source: Uuid) -> Result<(), BrokerError> {
    let subject = log::subject(stream);
    log::ask(stream, source, Question::Ping, PATIENCE).await?.ok_or_else(|| {
        let silent = || stream.jetstream.unanswered(&format!("the relay cannot answer itself on {subject}"));
        stream.jetstream.refusal_of(&subject).unwrap_or_else(silent)
    })
}

/// Gives up the lead if another relay has led for longer, or if this one loses its permissions.
///
/// Two relays can both lead if one began while the other could not answer. An idle queue need not ask, because the
/// other relay's first message changes the stream, which makes the queue active.
pub(super) async fn watch_for_rivals(queue: &Queue, term: Uuid) -> Infallible {
    loop {
        queue.activity.pause(BETWEEN_CHECKS).await;
        let Some(Status { source, since, .. }) = queue.lead.status() else { continue };
        let has_led_for = since.elapsed();
        let rival = who_leads(&queue.stream, source, term, false).await.ok().flatten();
        let is_second = rival.is_some_and(|rival| rival.has_led_for > has_led_for);
        let is_refused = |error: BrokerError| Cause::of_broker(&error) == Cause::BrokerPermissions;
        if is_second || ping(&queue.stream, source).await.is_err_and(is_refused) {
            queue.lead.give_up();
        }
    }
}
