//! Reads the envelopes and payloads of the messages that the outbox keeps.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jetbox_core::{Envelope, content_type};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Database;
use super::binary::Summary;
use super::queues::Queue;

const AT_ONCE: usize = 1000;

#[derive(sqlx::FromRow)]
pub struct Content {
    pub position: i64,
    /// The envelope without its payload. `None` if there is no such message.
    fields: Option<String>,
    /// JSON, or base64 if there is a content type.
    pub payload: Option<String>,
    pub content_type: Option<String>,
    pub traceparent: Option<String>,
    pub is_erased: bool,
    #[cfg_attr(not(feature = "validate"), expect(dead_code))]
    pub is_cancelled: bool,
}

/// The content at the first few of these positions, in order. How many depends on their size, but there is at least
/// one.
pub async fn at(outbox: &Database, queue: &Queue, positions: &[i64]) -> anyhow::Result<Vec<Content>> {
    let query = sql!("select * from outbox.contents_at($1, $2)", queue.id, &positions[..positions.len().min(AT_ONCE)]);
    Ok(outbox.sql.all(query).await?)
}

/// Calls `visit` with the content at each of the positions, in order, and holds only a few in memory at a time.
pub async fn for_each(
    outbox: &Database,
    queue: &Queue,
    mut positions: &[i64],
    mut visit: impl FnMut(Content),
) -> anyhow::Result<()> {
    while !positions.is_empty() {
        let some = at(outbox, queue, positions).await?;
        positions = &positions[some.len()..];
        some.into_iter().for_each(&mut visit);
    }
    Ok(())
}

impl Content {
    /// The envelope's fields, apart from its payload.
    pub fn fields(&self) -> Option<Map<String, Value>> {
        let mut fields: Map<String, Value> = serde_json::from_str(self.fields.as_ref()?).ok()?;
        fields["headers"] =
            fields["headers"].as_str().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        fields.retain(|_, value| !value.is_null());
        Some(fields)
    }

    /// The whole envelope, as a consumer receives it.
    pub fn body(&self) -> Option<Vec<u8>> {
        #[derive(serde::Serialize)]
        struct Body<'a> {
            #[serde(flatten)]
            fields: Map<String, Value>,
            #[serde(skip_serializing_if = "Option::is_none")]
            payload: Option<&'a RawValue>,
        }
        let (mut fields, mut payload) = (self.fields()?, None);
        match &self.content_type {
            Some(content_type) => {
                fields.insert("contentType".to_owned(), content_type.as_str().into());
                fields.insert("payloadBase64".to_owned(), self.payload.as_deref().into());
            }
            None => payload = self.payload.as_deref().map(serde_json::from_str).transpose().ok()?,
        }
        serde_json::to_vec(&Body { fields, payload }).ok()
    }

    /// `None` unless the payload is binary.
    pub fn summary(&self) -> Option<Summary> {
        Some(Summary::new(self.content_type.as_ref()?, self.payload.as_ref()?))
    }

    /// The payload as text, unless it is binary and its content type is not JSON.
    pub fn json(&self) -> Option<Cow<'_, str>> {
        match (&self.content_type, self.payload.as_ref()?) {
            (None, json) => Some(json.into()),
            (Some(kind), base64) if content_type::is_json(kind) => {
                Some(String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok()?.into())
            }
            (Some(_), _) => None,
        }
    }

    pub fn fingerprint(&self) -> Option<i64> {
        Some(jetbox_consumer::fingerprint(&Envelope::from_slice(&self.body()?).ok()?))
    }
}
