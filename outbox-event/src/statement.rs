use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::Outgoing;

/// The call of `outbox.enqueue` for one message, for a driver other than Jetbox's own version of sqlx.
///
/// Run it in the transaction that writes your rows. It returns one row with one text column, `message_id`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "nothing is sent until this is run"]
pub struct Statement {
    /// One text for every JSON message and one for every binary one, so each can be prepared once. Its placeholders are
    /// `$1`, `$2` and so on.
    pub sql: &'static str,
    /// One for each placeholder. Bind every one as nullable text; their number may grow in a later release.
    pub parameters: Vec<Option<String>>,
}

macro_rules! call {
    ($payload:literal, $last:literal) => {
        concat!(
            "select outbox.enqueue($1::text, $2::text, $3::text, $4::text, ",
            $payload,
            ", $6::text::integer, $7::text, $8::text::timestamptz, $9::text, $10::text, $11::text, \
             coalesce($12::text::timestamptz, clock_timestamp() + make_interval(secs => $13::text::float8)), $14::text",
            $last,
            ") as message_id"
        )
    };
}

impl Outgoing {
    /// The SQL and the parameters that enqueue it. It fails if the event cannot be written as JSON.
    pub fn statement(self) -> serde_json::Result<Statement> {
        let headers = self.headers_json();
        let (sql, payload, content_type) = match self.binary {
            Some((content_type, bytes)) => {
                (call!("decode($5::text, 'base64')", ", $15::text"), BASE64_STANDARD.encode(bytes), Some(content_type))
            }
            None => (call!("$5::text", ""), self.payload?, None),
        };
        let mut parameters = vec![
            Some(self.queue),
            Some(self.event_type.into()),
            Some(self.aggregate_type.into()),
            Some(self.aggregate_id),
            Some(payload),
            Some(self.event_version.to_string()),
            self.message_id,
            self.occurred_at.map(|time| time.to_rfc3339()),
            self.correlation_id,
            self.causation_id,
            self.traceparent,
            self.deliver_at.map(|time| time.to_rfc3339()),
            self.delay_seconds.map(|seconds| seconds.to_string()),
            headers,
        ];
        parameters.extend(content_type.map(|text| Some(text.into())));
        Ok(Statement { sql, parameters })
    }
}
