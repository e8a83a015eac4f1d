//! Reads the envelopes and payloads of the messages that the outbox keeps.

use jetbox_core::Envelope;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Database;
use super::queues::Queue;

const AT_ONCE: usize = 1000;

#[derive(sqlx::FromRow)]
pub struct Content {
    pub position: i64,
    /// The envelope without its payload. `None` if there is no such message.
    fields: Option<String>,
    pub payload: Option<String>,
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
        let payload = self.payload.as_deref().map(serde_json::from_str).transpose().ok()?;
        serde_json::to_vec(&Body { fields: self.fields()?, payload }).ok()
    }

    pub fn fingerprint(&self) -> Option<i64> {
        Some(jetbox_consumer::fingerprint(&Envelope::from_slice(&self.body()?).ok()?))
    }
}
