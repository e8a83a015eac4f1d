//! Running processed messages again, for one consumer.

use anyhow::{Context, bail, ensure};
use jetbox_core::{Envelope, wire};
use serde::Serialize;
use serde_json::value::RawValue;

use super::consumer::Target;
use super::patiently;
use super::turn::Turn;
use crate::query::queues::{self, Queue};
use crate::query::stream::StreamView;
use crate::query::{Author, Deployment};

/// Those that are named go in one transaction, so that a command which is killed has done all or nothing.
const AT_ONCE: usize = 1000;
const MOST_BYTES: usize = 64 << 20;
const MOST_FAILED_CLAIMS: i64 = 100_000;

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

macro_rules! processed {
    ($rest:literal) => {
        concat!(
            "select o.message_id, event_type, aggregate_type, aggregate_id, left(f.answer, 200) as answer, stream_sequence,
                 fingerprint, is_erased is not null as is_erased
             from inbox.outcome o left join inbox.failed_claim f using (consumer_id, message_id) where ",
            $rest,
            " order by enqueued_at, stream_sequence limit $3"
        )
    };
}

/// The messages with these ids, or of these aggregates, in their order. With no ids, those that were claimed and then failed.
pub async fn select(target: &Target, ids: &[String]) -> anyhow::Result<Vec<Processed>> {
    let (sql, most) = match ids {
        [] => (processed!("f.consumer_id = $1 and cardinality($2) = 0"), MOST_FAILED_CLAIMS),
        _ => (
            processed!(
                "(o.message_id = any($2) or aggregate_id = any($2)) and o.consumer_id + 0 = $1 and status = 'processed'"
            ),
            AT_ONCE as i64 + 1,
        ),
    };
    let found: Vec<Processed> =
        target.database.sql.all(sqlx::query(sql).bind(target.row.id).bind(ids).bind(most)).await?;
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
    target: &Target,
    messages: &[Processed],
    author: Option<&Author>,
) -> anyhow::Result<u64> {
    let (_turn, mut parked) = (Turn::take(std::slice::from_ref(&target.database)).await?, 0);
    for some in messages.chunks(AT_ONCE) {
        let (mut bodies, mut traceparents, mut hashes) = (Vec::new(), Vec::new(), Vec::new());
        // The inbox keeps the content of those that have an answer.
        let source = match some.iter().any(|one| one.answer.is_none()) {
            true => Some(Source::open(deployment, &target.row.queue).await?),
            false => None,
        };
        for message in some {
            let (body, traceparent) = match source.as_ref().filter(|_| message.answer.is_none()) {
                Some(source) => source.content(message).await.map(|(body, traceparent)| (Some(body), traceparent))?,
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
        let query = sqlx::query(
            "select erased_at is not null, json_strip_nulls(json_build_object('messageId', message_id, 'eventType', event_type,
                     'eventVersion', event_version, 'aggregateType', aggregate_type, 'aggregateId', aggregate_id,
                     'occurredAt', occurred_at, 'enqueuedAt', enqueued_at, 'correlationId', correlation_id,
                     'causationId', causation_id, 'headers', headers::json))::text, payload, traceparent
             from outbox.message where message_id = $2 and queue_id + 0 = $1",
        );
        let row: Option<(bool, String, Option<String>, Option<String>)> =
            self.deployment.outbox()?.sql.optional(query.bind(self.queue.id).bind(id)).await?;
        // An id may have been used again, and a sequence too.
        let is_it = |body: &[u8]| {
            Envelope::from_slice(body).is_ok_and(|envelope| {
                envelope.message_id == id
                    && message.fingerprint.is_none_or(|own| own == jetbox_consumer::fingerprint(&envelope))
            })
        };
        if let Some((is_erased, fields, payload, traceparent)) = row {
            ensure!(!is_erased, "nothing was changed; message {id} has been erased");
            let mut fields: std::collections::BTreeMap<String, Box<RawValue>> = serde_json::from_str(&fields)?;
            fields
                .extend(payload.map(RawValue::from_string).transpose()?.map(|payload| ("payload".to_owned(), payload)));
            if let Some(body) = Some(serde_json::to_vec(&fields)?).filter(|body| is_it(body)) {
                return Ok((body, traceparent));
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
