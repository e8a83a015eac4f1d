//! The JetStream calls that Jetbox makes, each with a deadline.
//!
//! These do not go through async-nats's `jetstream` module, for three reasons. Its stream configuration drops settings
//! that it does not know, so an update would reset them. Its requests wait in a buffer while the connection is down.
//! And its errors do not give out the server's description.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::RawMessage;
use async_nats::{Client, RequestErrorKind, Subscriber};
use chrono::{DateTime, Utc};
use jetbox_core::Envelope;
use jetbox_core::wire::{self, Namespace};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::client::{self, History};
use super::label::StreamLabel;
use super::stored::Stored;
use crate::broker::{Broker, BrokerError};

const DEADLINE: Duration = Duration::from_secs(3);
/// Changes need a quorum, and take seconds while a node of the cluster is down.
const CHANGE_DEADLINE: Duration = Duration::from_secs(10);

const NO_JETSTREAM: &str = "JetStream is not answering; it is starting, is not enabled, or has turned itself off \
    because its disk is full";

/// The codes with which JetStream refuses what is over an account's limits, each with its remedy.
const ACCOUNT_LIMITS: [(u64, &str); 5] = [
    (10002, "lower the queue's --stream-max-bytes or --replicas, or raise the account's max_file"),
    (10026, "each consumer needs a durable for each partition; raise max_consumers, or use fewer partitions"),
    (10027, "each queue needs a stream; raise the account's max_streams, or let event types share a queue"),
    (10113, "give the queue a size with --stream-max-bytes"),
    (10122, "lower the queue's --stream-max-bytes, or raise the account's disk_max_stream_bytes"),
];

const STREAM_NOT_FOUND: u64 = 10059;
const MESSAGE_NOT_FOUND: u64 = 10037;

#[derive(Debug, Clone)]
pub struct JetStream {
    pub client: Client,
    pub namespace: Namespace,
    history: Arc<History>,
    broker: Arc<Broker>,
}

/// One queue's stream, which may not exist.
#[derive(Debug, Clone)]
pub struct Stream {
    pub jetstream: JetStream,
    pub queue: String,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub state: StreamState,
    pub created: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub name: String,
    pub description: String,
    pub subjects: Vec<String>,
    pub retention: String,
    pub storage: String,
    pub discard: String,
    pub num_replicas: i32,
    /// In nanoseconds.
    pub max_age: i64,
    pub duplicate_window: i64,
    pub max_bytes: i64,
    /// All other settings, so that an update keeps them.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    pub first_seq: u64,
    pub first_ts: DateTime<Utc>,
    pub last_seq: u64,
    pub last_ts: DateTime<Utc>,
    #[serde(default)]
    pub consumer_count: u64,
    /// The sequences of its holes. The broker lists them only for [`Stream::holes`].
    #[serde(default)]
    deleted: Vec<u64>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct DurableInfo {
    pub name: String,
    pub created: DateTime<Utc>,
    pub config: Value,
    pub delivered: Sequences,
    pub ack_floor: Sequences,
    pub num_ack_pending: u64,
    pub num_pending: u64,
    /// How many pull requests are open.
    pub num_waiting: u64,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Sequences {
    pub stream_seq: u64,
}

impl StreamState {
    /// How many sequences between its ends have no message.
    pub fn holes(&self) -> u64 {
        if self.messages == 0 { 0 } else { (self.last_seq + 1).saturating_sub(self.first_seq + self.messages) }
    }
}

impl StreamConfig {
    /// The stream's age limit. `u64::MAX` if it has none.
    pub fn retention_seconds(&self) -> u64 {
        u64::try_from(self.max_age).ok().filter(|nanos| *nanos > 0).map_or(u64::MAX, |nanos| nanos / 1_000_000_000)
    }

    /// `None` if Jetbox did not make this stream.
    pub fn label(&self) -> Option<StreamLabel> {
        serde_json::from_str(&self.description).ok().filter(|label: &StreamLabel| label.partitions > 0)
    }

    /// Lists the rules that this configuration breaks, and without which the stream could drop or divert unread
    /// messages.
    pub fn lossy_settings(&self) -> Vec<&'static str> {
        let number = |key| self.other.get(key).and_then(Value::as_i64).unwrap_or(0);
        let is = |key, value: Value| self.other.get(key) == Some(&value);
        [
            (self.retention != "limits", "retention must be limits"),
            (self.storage != "file", "storage must be file"),
            (self.discard != "new", "discard must be new"),
            (number("max_msgs_per_subject") > 0, "max_msgs_per_subject must be unlimited"),
            (is("no_ack", json!(true)), "no_ack must be off"),
            (is("persist_mode", json!("async")), "persist_mode must be default"),
            (self.other.get("subject_transform").is_some_and(Value::is_object), "subject_transform must be unset"),
        ]
        .into_iter()
        .filter_map(|(lossy, rule)| lossy.then_some(rule))
        .collect()
    }
}

impl JetStream {
    pub async fn connect(broker: &Broker, client_name: &str) -> Result<Self, BrokerError> {
        let (client, history) = Box::pin(client::connect(broker, client_name)).await?;
        Ok(Self { client, history, namespace: broker.settings.namespace.clone(), broker: broker.clone().into() })
    }

    /// The error to report when the connection is down, or has been replaced since it was last checked.
    pub fn lost(&self) -> BrokerError {
        self.history.outage()
    }

    /// The error to report when something got no answer. It includes the server's latest error, which may be the
    /// reason.
    pub fn unanswered(&self, what: &str) -> BrokerError {
        let said = self.history.complaint().map_or(String::new(), |words| format!("; the server said: {words}"));
        BrokerError::Unavailable(format!("{what}{said}"))
    }

    /// The error to report if the server has just refused this client the use of `subject`.
    pub fn refusal_of(&self, subject: &str) -> Option<BrokerError> {
        let words = self.history.complaint().filter(|words| words.contains(&format!("{subject}\"")))?;
        Some(BrokerError::Unavailable(format!("the NATS user may not use {subject}; the server said: {words}")))
    }

    /// Reconnects if the server's `max_payload` has risen, and returns whether it has. A server does not tell its
    /// clients of a reload, so this asks on a second connection.
    pub async fn reconnect_if_limit_has_risen(&self) -> bool {
        let fresh = Self::connect(&self.broker, "jetbox").await;
        let has_risen = fresh.is_ok_and(|fresh| fresh.client.max_payload() > self.client.max_payload());
        if has_risen {
            self.reconnect().await;
        }
        has_risen
    }

    /// Drops the connection, and makes one to the next server.
    pub async fn reconnect(&self) {
        if self.connection().is_some() {
            let _ = tokio::time::timeout(DEADLINE, self.client.force_reconnect()).await;
        }
    }

    /// Identifies the current connection, and is `None` while there is none. A change means that the server may have
    /// restarted.
    pub fn connection(&self) -> Option<u64> {
        let connected = self.client.connection_state() == State::Connected;
        connected.then(|| self.client.statistics().connects.load(Ordering::Relaxed))
    }

    pub async fn subscribe(&self, subject: String) -> Result<Subscriber, BrokerError> {
        let subscribed = tokio::time::timeout(DEADLINE, self.client.subscribe(subject)).await;
        subscribed.ok().and_then(Result::ok).ok_or_else(|| BrokerError::Unavailable("cannot subscribe".into()))
    }

    /// The stream of a queue, or the foreign stream that `stream:NAME` stands for.
    pub fn stream(&self, queue: &str) -> Stream {
        let name = wire::foreign_stream(queue).map_or_else(|| self.namespace.stream(queue), str::to_owned);
        Stream { jetstream: self.clone(), queue: queue.to_owned(), name }
    }

    /// The subject of a call to JetStream's API.
    pub fn api(&self, call: &str) -> String {
        self.broker
            .settings
            .domain
            .as_ref()
            .map_or_else(|| format!("$JS.API.{call}"), |name| format!("$JS.{name}.API.{call}"))
    }

    /// The server's own JetStream domain, if it has one and the settings name none.
    pub fn unnamed_domain(&self) -> Option<String> {
        self.client.server_info().domain.filter(|_| self.broker.settings.domain.is_none())
    }

    /// The most durables that a stream may have, and the name of the setting that limits them. `None` if no limit is
    /// known.
    pub async fn durable_limit(&self, stream: &StreamConfig) -> Option<(u64, &'static str)> {
        let account: Value = self.call("INFO", Value::Null, DEADLINE).await.unwrap_or_default();
        let tier = account["tiers"].get(format!("R{}", stream.num_replicas)).unwrap_or(&account);
        let limit = |value: Option<&Value>| value?.as_u64().filter(|limit| *limit > 0);
        let own = limit(stream.other.get("max_consumers")).map(|limit| (limit, "the stream's max_consumers"));
        let of_account = limit(tier["limits"].get("max_consumers")).map(|limit| (limit, "the account's max_consumers"));
        // From 2.15 on there is a default limit, which the server does not report.
        let default = (1000, "the stream's max_consumers, which this server takes as 1000 unless it is set");
        own.into_iter().chain(of_account).min().or(self.client.is_server_compatible(2, 15, 0).then_some(default))
    }

    /// Reads an answer of JetStream's, which is either an error or a `T`.
    pub fn read_reply<T: DeserializeOwned>(reply: &[u8]) -> Result<T, BrokerError> {
        #[derive(Deserialize)]
        struct Reply {
            error: Option<Refusal>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Refusal {
            err_code: u64,
            description: String,
        }
        let unreadable = |error| BrokerError::Unavailable(format!("unreadable answer: {error}"));
        match serde_json::from_slice::<Reply>(reply).map_err(unreadable)?.error {
            Some(Refusal { err_code: code, description }) => {
                let remedy = ACCOUNT_LIMITS.iter().find(|(limit, _)| *limit == code);
                let remedy = remedy.map_or(String::new(), |(_, remedy)| format!("; {remedy}"));
                Err(BrokerError::Refused { code, description: description + &remedy })
            }
            None => serde_json::from_slice(reply).map_err(unreadable),
        }
    }

    async fn call<T: DeserializeOwned>(&self, api: &str, body: Value, deadline: Duration) -> Result<T, BrokerError> {
        // Fail at once while disconnected. The request would wait in the client's buffer, and be sent long after its
        // caller gave up.
        self.connection().ok_or_else(|| self.lost())?;
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = async_nats::Request::new().payload(body.into()).timeout(Some(deadline));
        let reply = tokio::time::timeout(deadline, self.client.send_request(self.api(api), request)).await;
        match reply {
            Ok(Ok(reply)) => Self::read_reply(&reply.payload),
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
                Err(BrokerError::Unavailable(match &self.broker.settings.domain {
                    Some(domain) => format!("{NO_JETSTREAM}, or this server cannot reach a domain {domain} ({api})"),
                    None => format!("{NO_JETSTREAM} ({api})"),
                }))
            }
            _ => Err(self.unanswered(&format!("no answer in time ({api})"))),
        }
    }
}

fn unreadable_message(error: impl std::fmt::Display) -> BrokerError {
    BrokerError::Unavailable(format!("unreadable message: {error}"))
}

fn absent_if<T>(not_found: u64, result: Result<T, BrokerError>) -> Result<Option<T>, BrokerError> {
    match result {
        Err(BrokerError::Refused { code, .. }) if code == not_found => Ok(None),
        result => result.map(Some),
    }
}

impl Stream {
    /// Do not call [`holes`](Self::holes) for a stream with more holes than this, because the broker lists them all in
    /// one answer.
    pub const MOST_HOLES_LISTED: u64 = 1_000_000;

    async fn ask<T: DeserializeOwned>(&self, api: &str, body: Value) -> Result<T, BrokerError> {
        self.jetstream.call(&format!("{api}.{}", self.name), body, DEADLINE).await
    }

    async fn change<T: DeserializeOwned>(&self, api: &str, body: Value) -> Result<T, BrokerError> {
        self.jetstream.call(&format!("{api}.{}", self.name), body, CHANGE_DEADLINE).await
    }

    /// `None` if the stream does not exist.
    pub async fn info(&self) -> Result<Option<StreamInfo>, BrokerError> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(flatten)]
            info: StreamInfo,
            cluster: Option<Value>,
        }
        let reply = absent_if(STREAM_NOT_FOUND, self.ask("STREAM.INFO", Value::Null).await)?;
        let Some(Reply { info, cluster }) = reply else { return Ok(None) };
        // Without a leader any replica answers, and one that is behind would look like a stream that lost its tail.
        if cluster.is_some_and(|cluster| cluster["leader"].is_null() && cluster["replicas"].is_array()) {
            return Err(BrokerError::Unavailable(format!("stream {} has no leader", self.name)));
        }
        Ok(Some(info))
    }

    /// The nodes whose replica of the stream is down, or has not applied all of the leader's changes.
    pub async fn lagging_replicas(&self) -> Result<Vec<String>, BrokerError> {
        let reply: Value = self.ask("STREAM.INFO", Value::Null).await?;
        let replicas = reply["cluster"]["replicas"].as_array().into_iter().flatten();
        let lagging = replicas.filter(|replica| replica["current"] != true || replica["offline"] == true);
        Ok(lagging.map(|replica| replica["name"].as_str().unwrap_or("?").to_owned()).collect())
    }

    /// The stream's state, and the sequences that it lists as deleted, from its first sequence on and in rising order.
    ///
    /// A server that has lost part of a file may list more or fewer than the state counts, and some past the stream's
    /// end.
    pub async fn holes(&self) -> Result<(StreamState, Vec<u64>), BrokerError> {
        let StreamInfo { mut state, .. } = self.ask("STREAM.INFO", json!({ "deleted_details": true })).await?;
        let mut deleted = std::mem::take(&mut state.deleted);
        deleted.retain(|sequence| *sequence >= state.first_seq.max(1));
        deleted.sort_unstable();
        deleted.dedup();
        Ok((state, deleted))
    }

    pub async fn create(&self, config: &StreamConfig) -> Result<StreamInfo, BrokerError> {
        self.change("STREAM.CREATE", json!(config)).await
    }

    pub async fn update(&self, config: &StreamConfig) -> Result<StreamInfo, BrokerError> {
        self.change("STREAM.UPDATE", json!(config)).await
    }

    pub async fn message(&self, sequence: u64) -> Result<Option<StreamMessage>, BrokerError> {
        self.find(json!({ "seq": sequence })).await
    }

    /// The first message at or after `sequence` whose subject fits `filter`.
    pub async fn next_message(&self, sequence: u64, filter: &str) -> Result<Option<StreamMessage>, BrokerError> {
        self.find(json!({ "seq": sequence, "next_by_subj": filter })).await
    }

    /// When the first message after `sequence` that fits `filter` was enqueued. For a message with no such time, when
    /// it was stored.
    pub async fn next_enqueued(&self, sequence: u64, filter: &str) -> Result<Option<DateTime<Utc>>, BrokerError> {
        Ok(self.next_message(sequence + 1, filter).await?.map(|message| {
            let enqueued_at = Envelope::from_slice(&message.payload).ok().and_then(|envelope| envelope.enqueued_at);
            enqueued_at.map_or(message.time, Into::into)
        }))
    }

    /// Like [`message`](Self::message), for a message of any publisher's.
    pub async fn stored(&self, sequence: u64) -> Result<Option<Stored>, BrokerError> {
        self.find_raw(json!({ "seq": sequence })).await?.map(Stored::read).transpose().map_err(unreadable_message)
    }

    /// Like [`next_message`](Self::next_message), for a message of any publisher's.
    pub async fn next_stored(&self, sequence: u64, filter: &str) -> Result<Option<Stored>, BrokerError> {
        let found = self.find_raw(json!({ "seq": sequence, "next_by_subj": filter })).await?;
        found.map(Stored::read).transpose().map_err(unreadable_message)
    }

    async fn find(&self, request: Value) -> Result<Option<StreamMessage>, BrokerError> {
        self.find_raw(request).await?.map(StreamMessage::try_from).transpose().map_err(unreadable_message)
    }

    async fn find_raw(&self, request: Value) -> Result<Option<RawMessage>, BrokerError> {
        #[derive(Deserialize)]
        struct Reply {
            message: RawMessage,
        }
        // A server before 2.9.15 crashes if it is asked for a message while it creates the stream. It reports the
        // stream as empty meanwhile, so an empty stream is not asked.
        if !self.jetstream.client.is_server_compatible(2, 9, 15) {
            let missing = || BrokerError::Refused { code: STREAM_NOT_FOUND, description: "stream not found".into() };
            if self.info().await?.ok_or_else(missing)?.state.last_seq == 0 {
                return Ok(None);
            }
        }
        let reply: Option<Reply> = absent_if(MESSAGE_NOT_FOUND, self.ask("STREAM.MSG.GET", request).await)?;
        Ok(reply.map(|reply| reply.message))
    }

    /// Without `overwrites`, the message's bytes stay in the server's files.
    pub async fn delete_message(&self, sequence: u64, overwrites: bool) -> Result<(), BrokerError> {
        let request = json!({ "seq": sequence, "no_erase": !overwrites });
        self.change::<IgnoredAny>("STREAM.MSG.DELETE", request).await.map(drop)
    }

    pub async fn delete(&self) -> Result<(), BrokerError> {
        absent_if(STREAM_NOT_FOUND, self.change::<IgnoredAny>("STREAM.DELETE", Value::Null).await).map(drop)
    }

    /// A cluster asks each durable's leader once, and waits past our deadline for one that has just been deleted or is
    /// being elected. That happens in any handover, so the request is repeated while the first still waits.
    pub async fn durables(&self) -> Result<Vec<DurableInfo>, BrokerError> {
        let after = async |delay| {
            tokio::time::sleep(delay).await;
            self.list("CONSUMER.LIST").await
        };
        tokio::select! {
            first = self.list("CONSUMER.LIST") => first,
            Ok(all) = after(DEADLINE / 3) => Ok(all),
            Ok(all) = after(DEADLINE * 2 / 3) => Ok(all),
        }
    }

    pub async fn durable_names(&self) -> Result<Vec<String>, BrokerError> {
        self.list("CONSUMER.NAMES").await
    }

    async fn list<T: DeserializeOwned>(&self, api: &str) -> Result<Vec<T>, BrokerError> {
        #[derive(Deserialize)]
        struct Page<T> {
            total: usize,
            limit: usize,
            consumers: Option<Vec<T>>,
        }
        let mut all = Vec::new();
        loop {
            let page: Page<T> = self.ask(api, json!({ "offset": all.len() })).await?;
            let before = all.len();
            all.extend(page.consumers.into_iter().flatten());
            // A cluster up to 2.9.20 gives the page's size as the total, so only a page that is not full is the last.
            if all.len() == before || (all.len() >= page.total && all.len() - before < page.limit) {
                return Ok(all);
            }
        }
    }

    pub async fn create_durable(&self, name: &str, config: Value) -> Result<DurableInfo, BrokerError> {
        let request = json!({ "stream_name": self.name, "config": config });
        let (api, began) = (format!("CONSUMER.DURABLE.CREATE.{}.{name}", self.name), Instant::now());
        // A cluster that is electing its leader silently drops the request. Repeating it is safe, so do that after a timeout.
        loop {
            let asked_at = Instant::now();
            let made = self.jetstream.call(&api, request.clone(), DEADLINE).await;
            if made.is_ok() || asked_at.elapsed() < DEADLINE || began.elapsed() > CHANGE_DEADLINE {
                return made;
            }
        }
    }

    pub async fn delete_durable(&self, name: &str) -> Result<(), BrokerError> {
        let api = format!("CONSUMER.DELETE.{}.{name}", self.name);
        self.jetstream.call::<IgnoredAny>(&api, Value::Null, CHANGE_DEADLINE).await.map(drop)
    }
}
