//! What reports say of a binary payload, in place of its bytes.

use std::fmt;

use jetbox_core::Envelope;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::output::counted;

/// A binary payload as the envelope has it. The history records both versions of a corrected one in this form.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Encoded {
    pub content_type: String,
    pub payload_base64: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub content_type: String,
    payload_bytes: usize,
}

impl Summary {
    pub fn new(content_type: &str, base64: &str) -> Self {
        Self { content_type: content_type.to_owned(), payload_bytes: base64.trim_end_matches('=').len() * 3 / 4 }
    }

    /// `None` if the payload is JSON.
    pub fn of(envelope: &Envelope) -> Option<Self> {
        let payload_bytes = envelope.binary_payload.as_ref()?.len();
        Some(Self { content_type: envelope.payload_type().to_owned(), payload_bytes })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", counted(self.payload_bytes, "byte"), self.content_type)
    }
}

/// One version of a corrected payload, for people: its JSON, or else its size and type.
pub fn legible(recorded: &RawValue) -> String {
    match serde_json::from_str::<Encoded>(recorded.get()) {
        // Serde would also read a list of two strings as this struct.
        Ok(one) if recorded.get().starts_with('{') => Summary::new(&one.content_type, &one.payload_base64).to_string(),
        _ => recorded.get().to_owned(),
    }
}
