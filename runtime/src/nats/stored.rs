//! A message of any publisher's, whatever its subject and headers hold.
//!
//! NATS takes any bytes in both. async-nats does not: it drops its connection when such a message is delivered, and fails
//! to read one that it has asked for. So the broker's answer is read here.

use std::collections::BTreeMap;

use async_nats::Message;
use async_nats::jetstream::stream::RawMessage;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Utc};

#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    pub sequence: u64,
    pub time: DateTime<Utc>,
    pub subject: String,
    /// The values of a repeated header are joined by `, `. A NUL, and each byte that is not UTF-8, is written as `%XX`.
    pub headers: BTreeMap<String, String>,
    pub payload: Vec<u8>,
    /// The client could not have read it as a delivery.
    pub is_odd: bool,
}

impl Stored {
    /// It must come out as [`read`](Self::read) would give it, or a message that comes both ways would look like two.
    pub fn delivered(message: Message, sequence: u64, time: DateTime<Utc>) -> Self {
        let mut stored = Self::new(sequence, time, &message.subject, message.payload.into());
        for (name, values) in message.headers.iter().flat_map(|headers| headers.iter()) {
            values.iter().for_each(|value| stored.add_header(name.as_ref(), value.as_str()));
        }
        stored
    }

    pub(super) fn read(raw: RawMessage) -> Result<Self, base64::DecodeError> {
        let mut stored = Self::new(raw.sequence, raw.time, &raw.subject, BASE64_STANDARD.decode(raw.payload)?);
        // The broker answers in JSON, where it has replaced the subject's bytes that are not UTF-8.
        stored.is_odd = raw.subject.contains(|letter: char| letter.is_whitespace() || letter == '\u{fffd}');
        if let Some(block) = raw.headers {
            stored.read_headers(&BASE64_STANDARD.decode(block)?);
        }
        Ok(stored)
    }

    fn new(sequence: u64, time: DateTime<Utc>, subject: &str, payload: Vec<u8>) -> Self {
        let subject = subject.trim().replace('\0', "%00");
        Self { sequence, time, subject, headers: BTreeMap::new(), payload, is_odd: false }
    }

    fn read_headers(&mut self, block: &[u8]) {
        let mut text = String::new();
        for chunk in block.utf8_chunks() {
            text += chunk.valid();
            text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
        }
        let mut lines = text.lines().peekable();
        // A status after the version makes a delivery look like a notice from the server.
        self.is_odd |= lines.next().map(str::trim_end) != Some("NATS/1.0") || text.len() != block.len();
        while let Some(line) = lines.find(|line| !line.is_empty()) {
            let (name, value) = line.split_once(':').unwrap_or((line, ""));
            self.is_odd |= name == line || !name.bytes().all(|byte| byte.is_ascii_graphic());
            let mut value = value.trim_start().to_owned();
            value.extend(std::iter::from_fn(|| lines.next_if(|next| next.starts_with(char::is_whitespace))));
            self.add_header(name, value.trim_end());
        }
    }

    fn add_header(&mut self, name: &str, value: &str) {
        let [name, value] = [name, value].map(|text| text.replace('\0', "%00"));
        self.headers.entry(name).and_modify(|all| *all = format!("{all}, {value}")).or_insert(value);
    }
}
