//! Makes sure that this database is the one that feeds the stream, and not a copy of it.
//!
//! A copy has the same queue id, and a disk snapshot even the same system identifier. Two signs tell it apart: the relay
//! of another database leads the queue, or the stream has messages that this outbox never had.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jetbox_runtime::BrokerError;
use jetbox_runtime::log::{self, Heads, Leader, Question, Tail};
use jetbox_runtime::nats::Stream;
use jetbox_runtime::recovery::process_name;
use jetbox_runtime::trouble::Cause;
use uuid::Uuid;

use crate::answers::Server;
use crate::interruption::Interruption;
use crate::lead::{Lead, Standing};
use crate::repair;
use crate::rest::Rest;
use crate::store::{QueueRow, Store};

/// For a leader that is subscribed and silent, as a frozen one is. With none, the broker says so at once.
const PATIENCE: Duration = Duration::from_secs(2);
/// The old primary's relay may still answer for a moment, after a failover or a planned move.
const COPY_AFTER: Duration = Duration::from_secs(15);
/// A leader that has answered may only be slow, or be restarting, so one silence does not make way.
const GONE_AFTER: Duration = Duration::from_secs(8);
const BETWEEN_CHECKS: Duration = Duration::from_secs(5);

pub(super) struct Source<'a> {
    pub store: &'a Store,
    pub stream: &'a Stream,
    pub lead: &'a Lead,
    pub server: &'a Server<'a>,
    /// When another leader first answered, and last did.
    pub contested: Mutex<Option<(Instant, Instant)>>,
}

impl Source<'_> {
    /// Begins the lead and its answers, unless it has begun on this connection. A copy is refused.
    pub async fn establish(&self, row: &QueueRow) -> Result<Standing, Interruption> {
        let Self { store, stream, lead, server, .. } = self;
        let (source, connection) = (row.settings.source_id, stream.jetstream.connection());
        match lead.get() {
            Some(standing) if standing.connection == connection && !row.is_adopting => return Ok(standing),
            _ => lead.give_up(),
        }
        let info = stream.info().await?;
        let label = info.as_ref().map(|info| repair::accept(stream, &row.settings, info)).transpose()?;
        self.give_way(row).await?;
        let tail = match &info {
            Some(info) => Tail::find(stream, &info.state, row.anchor().map(|anchor| anchor.sequence)).await?,
            None => None,
        };
        if row.is_adopting {
            store.finish_adoption(tail.as_ref()).await?;
            *self.contested.lock().unwrap() = None;
        } else if let Some(tail) = &tail
            && store.is_behind(tail).await?
        {
            return Err(self.copy(&format!("stream {} has messages that this outbox never had", stream.name)));
        }
        store.settle_home().await?;

        let partitions = label.map_or(row.settings.partitions as u16, |label| label.partitions);
        let sequence = info.map_or(0, |info| info.state.last_seq);
        let heads = Heads::between_rounds(row.reserved_number, &row.last_numbers, partitions, sequence);
        let on_stream = tail.map_or(0, |tail| tail.number);
        let standing = Standing { source, heads, since: Instant::now(), connection, on_stream };
        let requests = tokio::time::timeout(PATIENCE, stream.jetstream.client.subscribe(log::subject(stream))).await;
        let requests =
            requests.ok().and_then(Result::ok).ok_or_else(|| Interruption::unavailable("cannot subscribe"))?;
        lead.begin(standing.clone());
        server.serve(requests);
        self.ping(source).await.inspect_err(|_| lead.give_up())?;
        Ok(standing)
    }

    /// Fails while the relay of another database leads, or has been found to.
    async fn give_way(&self, row: &QueueRow) -> Result<(), Interruption> {
        // A copy asks too, so that the other side can report it.
        let leader = self.who_leads(row.settings.source_id, row.is_adopting).await?;
        let (now, earlier) = (Instant::now(), *self.contested.lock().unwrap());
        let earlier = earlier.filter(|(_, last)| now - *last < GONE_AFTER);
        let Some(Leader { relay, .. }) = leader else {
            let waits = row.is_copy || (earlier.is_some() && !row.is_adopting);
            return if waits { Err(self.copy("the relay of another database has led this queue")) } else { Ok(()) };
        };
        let first = earlier.map_or(now, |(first, _)| first);
        *self.contested.lock().unwrap() = Some((first, now));
        if now - first > COPY_AFTER && !row.is_copy {
            self.store.mark_as_copy().await?;
        }
        Err(self.copy(&format!("relay {relay} leads this queue from another database")))
    }

    fn copy(&self, sign: &str) -> Interruption {
        let queue = &self.stream.queue;
        let why = format!(
            "{sign}, so this database is taken for a copy, and publishes nothing; if it is a copy, give it a stream of its \
             own with: select outbox.move_queue('{queue}', 'staging'); if it replaces the other, as after a restore, run: \
             jetbox queue adopt {queue}"
        );
        Interruption::Refused(Cause::Copy, why)
    }

    async fn who_leads(&self, source: Uuid, evicts: bool) -> Result<Option<Leader>, BrokerError> {
        let question = Question::WhoLeads { term: self.lead.term, relay: process_name(), evicts };
        log::ask(self.stream, source, question, PATIENCE).await
    }

    /// Without these permissions no consumer could catch up, and no copy would be noticed.
    async fn ping(&self, source: Uuid) -> Result<(), BrokerError> {
        let (stream, subject) = (self.stream, log::subject(self.stream));
        log::ask::<()>(stream, source, Question::Ping, PATIENCE).await?.ok_or_else(|| {
            let silent = || stream.jetstream.unanswered(&format!("the relay cannot answer itself on {subject}"));
            stream.jetstream.refusal_of(&subject).unwrap_or_else(silent)
        })
    }

    /// Two relays can have begun to lead while one could not answer. The later one gives way. A queue at rest need not
    /// ask, since the other's first message ends the rest.
    pub async fn keep_asking(&self, rest: &Rest) -> Infallible {
        loop {
            rest.pause(BETWEEN_CHECKS).await;
            let Some(Standing { source, since, .. }) = self.lead.get() else { continue };
            let has_led_for = since.elapsed();
            let is_second = self
                .who_leads(source, false)
                .await
                .is_ok_and(|other| other.is_some_and(|other| other.has_led_for > has_led_for));
            let is_refused = |error: BrokerError| Cause::of_broker(&error) == Cause::BrokerPermissions;
            if is_second || self.ping(source).await.is_err_and(is_refused) {
                self.lead.give_up();
            }
        }
    }
}
