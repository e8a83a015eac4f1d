//! The frames of the pipe. Each is one line of JSON, and both sides ignore fields that they do not know.

use std::time::Duration;

use jetbox_consumer::{Delivery, Failure, Mode, Next};
use jetbox_core::EventContract;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

const PROTOCOL: u32 = 1;

/// The library's first line: what its consumer handles and ignores.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setup {
    pub handlers: Vec<HandlerSetup>,
    #[serde(default)]
    pub ignores: Vec<String>,
    #[serde(default)]
    pub ignores_other_types: bool,
}

/// A setting that is left out takes its value from the flags.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HandlerSetup {
    pub name: String,
    /// Includes the versions that the library upgrades from.
    #[serde(default)]
    pub events: Vec<EventContract>,
    #[serde(default)]
    pub takes_other_types: bool,
    ack: Ack,
    batch: Option<usize>,
    pub group: Option<usize>,
    pub attempts: Option<u32>,
    #[serde(default, rename = "timeoutSeconds", deserialize_with = "seconds")]
    pub timeout: Option<Duration>,
    #[serde(default, rename = "backoffSeconds", deserialize_with = "seconds")]
    pub backoff: Option<Duration>,
    #[serde(default, rename = "maxBackoffSeconds", deserialize_with = "seconds")]
    pub max_backoff: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Ack {
    AfterCommit,
    AfterCall,
    BeforeCall,
}

/// Each later line of the library's: the answer to a turn, or the request to stop.
#[derive(Deserialize)]
pub struct Answer {
    #[serde(default)]
    pub stop: bool,
    pub turn: Option<u64>,
    pub result: Option<Verdict>,
    error: Option<String>,
    #[serde(default, rename = "afterSeconds", deserialize_with = "seconds")]
    after: Option<Duration>,
    /// In a group, the index of the message that failed.
    at: Option<usize>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Done,
    Retry,
    Reject,
    /// The claim returned false, so no handler ran.
    Unclaimed,
    /// The library got no connection or could not claim, so no handler ran.
    Unavailable,
    /// The library lost its connection, perhaps during the commit.
    Unknown,
}

/// A line of the engine's.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Frame<'a> {
    Turn { turn: u64, handler: usize, messages: Vec<Message<'a>> },
    Cancel { cancel: u64 },
    Error { error: &'a str },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Message<'a> {
    token: Option<&'a str>,
    attempt: u32,
    idempotency_key: String,
    /// It travels in a broker header, so the envelope lacks it.
    traceparent: Option<&'a str>,
    envelope: &'a RawValue,
}

fn seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    Option::deserialize(input)?.map(Duration::try_from_secs_f64).transpose().map_err(serde::de::Error::custom)
}

impl Setup {
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Version {
            protocol: u32,
        }
        let unreadable = |error| format!("the first line on the pipe does not describe the handlers: {error}");
        // The version is read alone, because another protocol may change everything else.
        match serde_json::from_slice::<Version>(line).map_err(unreadable)?.protocol {
            PROTOCOL => serde_json::from_slice(line).map_err(unreadable),
            other => Err(format!(
                "the library speaks protocol {other}, and this jetbox-push speaks {PROTOCOL}; install both from one release"
            )),
        }
    }
}

impl HandlerSetup {
    pub fn mode(&self) -> Result<Mode, String> {
        match (&self.ack, self.batch.unwrap_or(1)) {
            (Ack::AfterCommit, batch) => Ok(Mode::Transaction { batch }),
            (Ack::AfterCall, 1) => Ok(Mode::Call),
            (Ack::BeforeCall, 1) => Ok(Mode::CallAtMostOnce),
            _ => Err(format!("handler {}: a batch is for handlers that run in a transaction", self.name)),
        }
    }
}

impl Answer {
    pub fn into_result(self, verdict: Verdict) -> Result<String, Failure> {
        let error = self.error.unwrap_or_else(|| "the library gave no reason".into());
        let failure = match verdict {
            Verdict::Done => return Ok("the handler returned".into()),
            Verdict::Retry => Failure::answered(self.after.map_or(Next::Retry, Next::RetryAfter), error),
            Verdict::Reject => Failure::answered(Next::Reject, error),
            Verdict::Unclaimed => Failure::new("its claim returned false".into(), Next::Lost),
            Verdict::Unavailable => Failure::unreachable(error),
            Verdict::Unknown => Failure::new(error, Next::Lost),
        };
        Err(failure.at(self.at))
    }
}

impl<'a> Message<'a> {
    pub fn new(Delivery { message, body, token }: &'a Delivery) -> serde_json::Result<Self> {
        Ok(Self {
            token: token.as_deref(),
            attempt: message.attempt,
            idempotency_key: message.idempotency_key(),
            traceparent: message.envelope.traceparent.as_deref(),
            envelope: serde_json::from_slice(body)?,
        })
    }
}

impl Frame<'_> {
    pub fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("a frame is plain data");
        // An envelope is copied as it came. JSON has raw line breaks only between its tokens, where a space means the same.
        line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
        line.push(b'\n');
        line
    }
}
