//! Retries a failed message with a corrected payload.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use jetbox_core::Envelope;
use serde::Serialize;
use serde_json::value::RawValue;

use super::dead::who_changed;
use crate::query::dead::{Detail, Entry};
use crate::query::{Author, Deployment, queues};

/// A queue's default `max_payload_bytes`, which applies when the producer's database was not given.
const DEFAULT_LIMIT: usize = 512 << 10;

/// The fields of an envelope, each with its JSON exactly as it was written.
pub(super) type Fields = BTreeMap<String, Box<RawValue>>;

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

/// The payload that a failed message has now. `None` if it cannot be corrected: it is a failed publish, or is not an
/// envelope.
pub fn current(detail: &Detail) -> Option<Box<RawValue>> {
    let envelope = Envelope::from_slice(&detail.bytes).ok().filter(|_| detail.entry.consumer.is_some())?;
    Some(envelope.payload.unwrap_or_default())
}

impl Correction {
    /// `text` is a payload, or the whole message as `dlq show --raw` gives it, with another payload.
    pub async fn new(deployment: &Deployment, detail: Detail, text: &str) -> anyhow::Result<Self> {
        ensure!(
            detail.entry.consumer.is_some(),
            "a payload is corrected for one consumer, and this message was never published; discard it, and enqueue anew"
        );
        let original = current(&detail).context("the message is no envelope, so it has no payload; discard it")?;
        let mut fields: Fields = serde_json::from_slice(&detail.bytes)?;
        let mut corrected: Box<RawValue> = serde_json::from_str(text).context("the payload is not JSON")?;
        if Envelope::from_slice(text.as_bytes()).is_ok() {
            let mut given: Fields = serde_json::from_str(text)?;
            corrected = given.remove("payload").unwrap_or_default();
            let value = |fields: &Fields, name| serde_json::from_str::<serde_json::Value>(fields.get(name)?.get()).ok();
            let mut names = given.keys().chain(fields.keys()).filter(|name| *name != "payload");
            if let Some(name) = names.find(|name| value(&given, *name) != value(&fields, *name)) {
                bail!("that is a whole message with another {name}, and only its payload can be corrected");
            }
        }
        // A correction bypasses the size check at enqueue, which consumers and their servers rely on, so repeat it
        // here.
        let queue = queues::named(deployment, &detail.entry.queue).await.ok();
        let limit = queue.map_or(DEFAULT_LIMIT, |(_, queue)| queue.max_payload_bytes.unsigned_abs() as usize);
        let (bytes, most) = (corrected.get().len(), limit.max(original.get().len()));
        ensure!(bytes <= most, "the payload has {bytes} bytes, and the queue's max_payload_bytes allows {limit}");
        fields.insert("payload".to_owned(), corrected.clone());
        Ok(Self { original, corrected, bodies: (detail.bytes, serde_json::to_vec(&fields)?), entry: detail.entry })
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
