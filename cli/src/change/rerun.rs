//! Running processed messages again, for one consumer.

use anyhow::{Context, bail, ensure};
use jetbox_core::{Envelope, wire};
use serde::Serialize;
use serde_json::value::RawValue;

use super::patiently;
use super::payload::with_payload;
use super::turn::Turn;
use crate::query::consumers::Inbox;
use crate::query::queues::{self, Queue};
use crate::query::stream::StreamView;
use crate::query::{Author, Deployment, content};

/// Those that are named go in one transaction, so that a command which is killed has done all or nothing.
const AT_ONCE: usize = 1000;
const MOST_BYTES: usize = 64 << 20;
const MOST_FAILED_CLAIMS: i32 = 100_000;

#[derive(Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Processed {
    pub message_id: String,
    pub event_type: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    /// What the application answered, if it claimed the message and then failed.
    pub answer: Option<String>,
    #[serde(skip)]
    stream_sequence: i64,
    #[serde(skip)]
    fingerprint: Option<i64>,
    #[serde(skip)]
    is_erased: bool,
}

/// The messages with these ids, or of these aggregates, in their order. With no ids, those that were claimed and then failed.
pub async fn select(target: &Inbox, ids: &[String]) -> anyhow::Result<Vec<Processed>> {
    let most = if ids.is_empty() { MOST_FAILED_CLAIMS } else { AT_ONCE as i32 + 1 };
    let query = sqlx::query("select * from inbox.find_processed($1, $2, $3)").bind(target.id).bind(ids).bind(most);
    let found: Vec<Processed> = target.database.sql.all(query).await?;
    ensure!(
        ids.is_empty() || found.len() <= AT_ONCE,
        "that is more than {AT_ONCE} messages; see `jetbox consumer reset`"
    );
    let is_found =
        |id: &&String| found.iter().any(|one| one.message_id == **id || one.aggregate_id.as_ref() == Some(id));
    if let Some(id) = ids.iter().find(|id| !is_found(id)) {
        bail!("nothing was changed; {target} has no processed message {id:?}; see `jetbox trace`");
    }
    for Processed { message_id, is_erased, event_type, .. } in &found {
        ensure!(!is_erased, "nothing was changed; message {message_id} has been erased");
        ensure!(event_type.is_some(), "nothing was changed; the id {message_id} was imported, and has never run here");
    }
    Ok(found)
}

/// Returns how many it has parked, to run next. With no author it only checks that it could.
pub async fn run(
    deployment: &Deployment,
    target: &Inbox,
    messages: &[Processed],
    author: Option<&Author>,
) -> anyhow::Result<u64> {
    let (_turn, mut parked) = (Turn::take(std::slice::from_ref(&target.database)).await?, 0);
    for some in messages.chunks(AT_ONCE) {
        let (mut bodies, mut traceparents, mut hashes) = (Vec::new(), Vec::new(), Vec::new());
        // The inbox keeps the content of those that have an answer.
        let source = match some.iter().any(|one| one.answer.is_none()) {
            true => Some(Source::open(deployment, &target.queue).await?),
            false => None,
        };
        for message in some {
            let (body, traceparent) = match source.as_ref().filter(|_| message.answer.is_none()) {
                Some(source) => {
                    let (body, traceparent) = source.content(message).await?;
                    (Some(as_corrected(target, message, body).await?), traceparent)
                }
                None => (None, None),
            };
            let aggregate = message.aggregate_type.as_ref().zip(message.aggregate_id.as_ref());
            hashes.push(aggregate.map(|(kind, id)| i64::from(wire::aggregate_hash(kind, id))));
            traceparents.push(traceparent);
            bodies.push(body);
            let bytes: usize = bodies.iter().flatten().map(Vec::len).sum();
            ensure!(
                bytes <= MOST_BYTES,
                "nothing was changed; those have over {MOST_BYTES} bytes, so rerun fewer at a time"
            );
        }
        let Some(author) = author else { continue };
        let ids = Vec::from_iter(some.iter().map(|one| &one.message_id));
        let rerun = || {
            let query = target.call("select inbox.rerun($1, $2, $3, $4, $5, $6, $7, $8)", author);
            query.bind(&ids).bind(&bodies).bind(&traceparents).bind(&hashes)
        };
        parked += u64::from(patiently::<(i32,)>(&target.database, rerun).await?.0.unsigned_abs());
    }
    Ok(parked)
}

/// The message as this consumer last ran it. A reset runs the original, so it ends the corrections before it.
async fn as_corrected(target: &Inbox, message: &Processed, body: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let query = sqlx::query(
        "select new_value::text from (
             select id, new_value from inbox.history where owner_id = $1 and message_id = $2 and has_payloads
             order by id desc limit 1
         ) c where not exists (select from inbox.history r where r.owner_id = $1 and r.action = 'reset' and r.id > c.id)",
    );
    Ok(match target.database.sql.optional(query.bind(target.id).bind(&message.message_id)).await? {
        Some((payload,)) => with_payload(&body, RawValue::from_string(payload)?)?,
        None => body,
    })
}

/// Where a message's content may still be.
struct Source {
    deployment: Deployment,
    queue: Queue,
    view: Option<StreamView>,
}

impl Source {
    async fn open(deployment: &Deployment, queue: &str) -> anyhow::Result<Self> {
        let (deployment, queue) = queues::named(deployment, queue).await.context("its content is in the outbox")?;
        Ok(Self { view: StreamView::of(&deployment, &queue).await.ok(), deployment, queue })
    }

    /// The envelope and the trace context.
    async fn content(&self, message: &Processed) -> anyhow::Result<(Vec<u8>, Option<String>)> {
        let (id, _) = message.message_id.split_once(" #").unwrap_or((&message.message_id, ""));
        let query =
            sqlx::query("select position from outbox.message_status where message_id = $2 and queue_id + 0 = $1");
        let outbox = self.deployment.outbox()?;
        let position: Option<(i64,)> = outbox.sql.optional(query.bind(self.queue.id).bind(id)).await?;
        // An id may have been used again, and a sequence too.
        let is_it = |body: &[u8]| {
            Envelope::from_slice(body).is_ok_and(|envelope| {
                envelope.message_id == id
                    && message.fingerprint.is_none_or(|own| own == jetbox_consumer::fingerprint(&envelope))
            })
        };
        for kept in content::at(outbox, &self.queue, position.map(|(position,)| position).as_slice()).await? {
            ensure!(!kept.is_erased, "nothing was changed; message {id} has been erased");
            if let Some(body) = kept.body().filter(|body| is_it(body)) {
                return Ok((body, kept.traceparent));
            }
        }
        let view = self
            .view
            .as_ref()
            .with_context(|| format!("the outbox has pruned {id}, and the broker cannot be asked"))?;
        let stored = view.stream.message(message.stream_sequence.unsigned_abs().max(1)).await?;
        let stored = stored.filter(|stored| is_it(&stored.payload));
        let stored =
            stored.with_context(|| format!("nothing was changed; {id} is gone from the outbox and the stream"))?;
        Ok((stored.payload.to_vec(), stored.headers.get(wire::TRACEPARENT_HEADER).map(ToString::to_string)))
    }
}
