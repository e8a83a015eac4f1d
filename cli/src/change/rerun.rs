//! Has one consumer run processed messages again.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use jetbox_core::{Envelope, wire};
use serde::Serialize;
use serde_json::value::RawValue;

use super::lock::JobLock;
use super::payload::replaced;
use crate::query::consumers::Inbox;
use crate::query::queues::{self, Queue};
use crate::query::stream::StreamView;
use crate::query::{Author, Database, Deployment, content};

/// The most messages in one transaction. It is also the most that can be named, so that a command which is killed has
/// rerun all of them or none.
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

/// The messages with these ids, or of these aggregates, in their order. With no ids, those that were claimed and then
/// failed.
pub async fn select(target: &Inbox, ids: &[String]) -> anyhow::Result<Vec<Processed>> {
    let most = if ids.is_empty() { MOST_FAILED_CLAIMS } else { AT_ONCE as i32 + 1 };
    let query = sql!("select * from inbox.find_processed($1, $2, $3)", target.id, ids, most);
    let found: Vec<Processed> = target.database.sql.all(query).await?;
    let is_within_limit = ids.is_empty() || found.len() <= AT_ONCE;
    ensure!(is_within_limit, "that is more than {AT_ONCE} messages; see `jetbox consumer reset`");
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

/// Parks the messages in the inbox, from where the consumer runs them next, and returns how many. With no author, this
/// only checks that their content can still be found.
pub async fn run(
    deployment: &Deployment,
    target: &Inbox,
    messages: &[Processed],
    author: Option<&Author>,
) -> anyhow::Result<u64> {
    let (_lock, mut parked) = (JobLock::take(std::slice::from_ref(&target.database)).await?, 0);
    for some in messages.chunks(AT_ONCE) {
        let ids = Vec::from_iter(some.iter().map(|one| &one.message_id));
        let (mut bodies, mut traceparents) = (vec![None; some.len()], vec![None; some.len()]);
        // The inbox itself keeps the content of a message that was claimed and then failed, which has an answer.
        if some.iter().any(|one| one.answer.is_none()) {
            let (deployment, queue) = match target.is_foreign() {
                true => (deployment.clone(), Queue::foreign(&target.queue)),
                false => queues::named(deployment, &target.queue).await.context("its content is in the outbox")?,
            };
            let (view, mut bytes) = (StreamView::of(&deployment, &queue).await.ok(), 0);
            let mut corrections = corrections(target, some).await?;
            for (index, message) in some.iter().enumerate().filter(|(_, one)| one.answer.is_none()) {
                let (mut body, traceparent) = match queue.is_foreign {
                    true => message.on_foreign_stream(target, view.as_ref()).await?,
                    false => message.original(deployment.outbox()?, &queue, view.as_ref()).await?,
                };
                if let Some(payload) = corrections.remove(&message.message_id) {
                    body = replaced(&body, &RawValue::from_string(payload)?)?;
                }
                bytes += body.len();
                ensure!(
                    bytes <= MOST_BYTES,
                    "nothing was changed; those have over {MOST_BYTES} bytes, so rerun fewer at a time"
                );
                (bodies[index], traceparents[index]) = (Some(body), traceparent);
            }
        }
        let Some(author) = author else { continue };
        let hash =
            |one: &Processed| Some(wire::aggregate_hash(one.aggregate_type.as_ref()?, one.aggregate_id.as_ref()?));
        let hashes = Vec::from_iter(some.iter().map(|one| hash(one).map(i64::from)));
        let sql = "select inbox.rerun($1, $2, $3, $4, $5, $6, $7, $8)";
        let rerun = || target.call(sql, author).bind(&ids).bind(&bodies).bind(&traceparents).bind(&hashes);
        parked += u64::from(target.database.with_retries::<i32>(rerun).await?.unsigned_abs());
    }
    Ok(parked)
}

/// The corrected payload that the consumer last ran, for each of these messages that has one. A reset runs the original
/// again, so a correction from before the latest reset does not count.
async fn corrections(target: &Inbox, messages: &[Processed]) -> anyhow::Result<HashMap<String, String>> {
    let ids = Vec::from_iter(messages.iter().filter(|one| one.answer.is_none()).map(|one| &one.message_id));
    // The sum keeps the answer's size bounded. Once it is over the limit, the caller refuses the batch anyway.
    let sql = "select message_id, payload from (
             select *, sum(octet_length(payload)) over (order by n) - octet_length(payload) as bytes_before
             from unnest($2) with ordinality wanted (message_id, n) cross join lateral (
                 select h.id, new_value::text as payload from inbox.history h
                 where owner_id = $1 and h.message_id = wanted.message_id and has_payloads order by h.id desc limit 1) c
             where not exists (select from inbox.history r where r.owner_id = $1 and r.action = 'reset' and r.id > c.id)
         ) latest where bytes_before <= $3";
    Ok(HashMap::from_iter(target.database.sql.all(sql!(sql, target.id, ids, MOST_BYTES as i64)).await?))
}

impl Processed {
    /// Like [`original`](Self::original), from a stream that Jetbox does not feed.
    async fn on_foreign_stream(
        &self,
        target: &Inbox,
        view: Option<&StreamView>,
    ) -> anyhow::Result<(Vec<u8>, Option<String>)> {
        let stream = &view.context("its content is on the stream, and the broker cannot be asked")?.stream;
        let stored = stream.stored(self.stream_sequence.unsigned_abs().max(1)).await?;
        let body = stored.map(|stored| jetbox_consumer::enveloped(&stream.name, target.key_header.as_deref(), &stored));
        let envelope = body.as_deref().map(Envelope::from_slice).transpose()?;
        // The sequence may have been used again, for another message.
        let is_it = |found: &Envelope| {
            self.message_id.starts_with(&found.message_id)
                && self.fingerprint == Some(jetbox_consumer::fingerprint(found))
        };
        let Some((body, envelope)) = body.zip(envelope.filter(is_it)) else {
            bail!("nothing was changed; {} is gone from the stream", self.message_id);
        };
        let is_plain = |text: &&str| text.len() <= 128 && text.bytes().all(|byte| byte.is_ascii_graphic());
        Ok((body, envelope.header(wire::TRACEPARENT_HEADER).filter(is_plain).map(str::to_owned)))
    }

    /// The message's envelope and trace context, from the outbox or, if that has pruned it, from the stream.
    async fn original(
        &self,
        outbox: &Database,
        queue: &Queue,
        view: Option<&StreamView>,
    ) -> anyhow::Result<(Vec<u8>, Option<String>)> {
        let (id, _) = self.message_id.split_once(" #").unwrap_or((&self.message_id, ""));
        let sql = "select position from outbox.message_status where message_id = $2 and queue_id + 0 = $1";
        let positions = outbox.column(sql!(sql, queue.id, id)).await?;
        // Both an id and a sequence can be used again for another event, so the fingerprint must match too.
        let is_same = |found: &Envelope| self.fingerprint.is_none_or(|own| own == jetbox_consumer::fingerprint(found));
        let is_it =
            |body: &[u8]| Envelope::from_slice(body).is_ok_and(|found| found.message_id == id && is_same(&found));
        for kept in content::at(outbox, queue, &positions).await? {
            ensure!(!kept.is_erased, "nothing was changed; message {id} has been erased");
            if let Some(body) = kept.body().filter(|body| is_it(body)) {
                return Ok((body, kept.traceparent));
            }
        }
        let view = view.with_context(|| format!("the outbox has pruned {id}, and the broker cannot be asked"))?;
        let stored = view.stream.message(self.stream_sequence.unsigned_abs().max(1)).await?;
        let Some(stored) = stored.filter(|stored| is_it(&stored.payload)) else {
            bail!("nothing was changed; {id} is gone from the outbox and the stream");
        };
        Ok((stored.payload.to_vec(), stored.headers.get(wire::TRACEPARENT_HEADER).map(ToString::to_string)))
    }
}
