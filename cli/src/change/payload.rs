//! Retries a failed message with a corrected payload.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jetbox_core::{Envelope, content_type};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::value::{RawValue, to_raw_value};

use super::dead::who_changed;
use crate::query::binary::{Encoded, Summary};
use crate::query::dead::{Detail, Entry};
use crate::query::{Author, Deployment, queues};

/// A queue's default `max_payload_bytes`, which applies when the producer's database was not given.
const DEFAULT_LIMIT: usize = 512 << 10;

/// The fields of an envelope, each with its JSON exactly as it was written.
type Fields = BTreeMap<String, Box<RawValue>>;

/// Each version is the JSON payload, or an [`Encoded`] binary one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Correction {
    pub original: Box<RawValue>,
    pub corrected: Box<RawValue>,
    #[serde(skip)]
    pub entry: Entry,
    #[serde(skip)]
    bodies: (Vec<u8>, Vec<u8>),
}

/// The JSON payload that a failed message has now. `None` if it has none to correct: it is binary, is a failed publish,
/// or is not an envelope.
pub fn current(detail: &Detail) -> Option<Box<RawValue>> {
    let envelope = envelope(detail).ok().filter(|envelope| envelope.binary_payload.is_none())?;
    Some(envelope.payload.unwrap_or_default())
}

fn envelope(detail: &Detail) -> anyhow::Result<Envelope> {
    ensure!(
        detail.entry.consumer.is_some(),
        "a payload is corrected for one consumer, and this message was never published; discard it, and enqueue anew"
    );
    Envelope::from_slice(&detail.bytes).ok().context("the message is no envelope, so it has no payload; discard it")
}

/// The envelope `body` with another payload, given as the history records it. A correction never turns JSON into bytes
/// or back, so the body tells which of the two the record is.
pub(super) fn replaced(body: &[u8], payload: &RawValue) -> anyhow::Result<Vec<u8>> {
    let mut fields: Fields = serde_json::from_slice(body)?;
    match Envelope::from_slice(body)?.binary_payload {
        Some(_) => fields.extend(serde_json::from_str::<Fields>(payload.get())?),
        None => _ = fields.insert("payload".to_owned(), payload.to_owned()),
    }
    Ok(serde_json::to_vec(&fields)?)
}

/// Refuses the whole message `given` if it differs from the failed one in a field other than those `allowed`.
fn check_unchanged(given: &[u8], detail: &Detail, allowed: &[&str]) -> anyhow::Result<()> {
    let (given, fields): (Fields, Fields) = (serde_json::from_slice(given)?, serde_json::from_slice(&detail.bytes)?);
    let value = |fields: &Fields, name| serde_json::from_str::<serde_json::Value>(fields.get(name)?.get()).ok();
    let mut names = given.keys().chain(fields.keys()).filter(|name| !allowed.contains(&name.as_str()));
    if let Some(name) = names.find(|name| value(&given, *name) != value(&fields, *name)) {
        bail!("that is a whole message with another {name}, and only its payload can be corrected");
    }
    Ok(())
}

/// A correction bypasses the size check at enqueue, which consumers and their servers rely on, so this repeats it.
async fn check_size(deployment: &Deployment, entry: &Entry, [old, new]: [&str; 2], form: &str) -> anyhow::Result<()> {
    let queue = queues::named(deployment, &entry.queue).await.ok();
    let limit = queue.map_or(DEFAULT_LIMIT, |(_, queue)| queue.max_payload_bytes.unsigned_abs() as usize);
    let (bytes, most) = (new.len(), limit.max(old.len()));
    ensure!(bytes <= most, "the payload has {bytes} bytes{form}, and the queue's max_payload_bytes allows {limit}");
    Ok(())
}

impl Correction {
    /// `text` is a JSON payload, or the whole message as `dlq show --raw` gives it, with another payload.
    pub async fn new(deployment: &Deployment, detail: Detail, text: &str) -> anyhow::Result<Self> {
        if let Some(summary) = Summary::of(&envelope(&detail)?) {
            bail!("its payload is {summary}; give the corrected bytes to `jetbox dlq retry --payload @FILE`");
        }
        let original = current(&detail).unwrap_or_default();
        let mut corrected: Box<RawValue> = serde_json::from_str(text).context("the payload is not JSON")?;
        if Envelope::from_slice(text.as_bytes()).is_ok() {
            check_unchanged(text.as_bytes(), &detail, &["payload"])?;
            corrected = serde_json::from_str::<Fields>(text)?.remove("payload").unwrap_or_default();
        }
        check_size(deployment, &detail.entry, [original.get(), corrected.get()], "").await?;
        Self::between(detail, original, corrected)
    }

    /// Like [`new`](Self::new), for a binary payload. It keeps its content type, unless another is given.
    pub async fn binary(
        deployment: &Deployment,
        detail: Detail,
        bytes: &[u8],
        content_type: Option<&str>,
    ) -> anyhow::Result<Self> {
        let (old, whole) = (envelope(&detail)?, Envelope::from_slice(bytes).ok());
        ensure!(old.binary_payload.is_some(), "its payload is JSON, and only a binary one has a content type");
        if whole.is_some() {
            check_unchanged(bytes, &detail, &["contentType", "payloadBase64"])?;
        }
        let bytes = whole.as_ref().map_or(Some(bytes), |whole| whole.binary_payload.as_deref());
        let bytes = bytes.context("that is a whole message with no payloadBase64")?;
        let kind = content_type.unwrap_or(whole.as_ref().unwrap_or(&old).payload_type());
        let is_valid = kind == old.payload_type() || content_type::is_valid(kind);
        ensure!(is_valid, "a content type is like type/subtype or type/subtype; name=value, and {kind:?} is not");
        if content_type::is_json(kind) {
            serde_json::from_slice::<IgnoredAny>(bytes).with_context(|| format!("the payload is not {kind}"))?;
        }
        let [original, corrected] = [(old.payload_type(), old.payload_bytes()), (kind, bytes)].map(|(kind, bytes)| {
            Encoded { content_type: kind.to_owned(), payload_base64: BASE64_STANDARD.encode(bytes) }
        });
        let texts = [&*original.payload_base64, &*corrected.payload_base64];
        check_size(deployment, &detail.entry, texts, " in base64").await?;
        Self::between(detail, to_raw_value(&original)?, to_raw_value(&corrected)?)
    }

    fn between(detail: Detail, original: Box<RawValue>, corrected: Box<RawValue>) -> anyhow::Result<Self> {
        let new = replaced(&detail.bytes, &corrected)?;
        Ok(Self { original, corrected, bodies: (detail.bytes, new), entry: detail.entry })
    }

    pub async fn apply(&self, deployment: &Deployment, Author { actor, reason }: &Author) -> anyhow::Result<()> {
        let Self { entry, bodies, original, corrected } = self;
        let (Entry { consumer, queue, message_id, .. }, (old, new)) = (entry, bodies);
        let sql = "select inbox.correct($1, $2, $3, $4, $5, $6::json, $7::json, $8, $9)";
        let query = || sql!(sql, consumer, queue, message_id, old, new, original.get(), corrected.get(), actor, reason);
        if !entry.home(deployment).with_retries::<bool>(query).await.context("nothing was changed")? {
            let who = who_changed(entry.home(deployment), entry, entry.last_action).await?;
            bail!("nothing was changed; {}", who.as_deref().unwrap_or("the message has been resolved meanwhile"));
        }
        Ok(())
    }
}
