//! One dead letter or failed publish.

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Utc};
use jetbox_consumer::Attempt;
use jetbox_core::Envelope;
use serde::Serialize;
use sqlx::AssertSqlSafe;

use super::hash;
use super::pattern::pattern;
use crate::query::binary::Summary;
use crate::query::{Database, Deployment};

#[derive(Clone, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// `deadLetter`, `retrying` or `failedPublish`.
    pub kind: String,
    pub queue: String,
    /// Null for a failed publish.
    pub consumer: Option<String>,
    /// As `host:port/name`.
    pub database: String,
    pub message_id: String,
    pub event_type: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    /// Null unless its consumer names a tenant header.
    pub tenant: Option<String>,
    pub error: String,
    pub failed_at: DateTime<Utc>,
    pub held: i64,
    #[serde(skip)]
    pub(super) cursor: i64,
    /// The id of the latest record of a change to it, or 0.
    #[serde(skip)]
    pub last_action: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    pub entry: Entry,
    pub attempts: Vec<Attempt>,
    /// The ids of the first twenty messages that it holds.
    pub followers: Vec<String>,
    /// The whole message for a dead letter, and the payload for a failed publish. A binary payload is in base64. Other
    /// bytes that are not UTF-8 are lost.
    pub body: String,
    #[serde(flatten)]
    pub binary: Option<Summary>,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl Entry {
    pub fn schema(&self) -> &'static str {
        if self.consumer.is_some() { "inbox" } else { "outbox" }
    }

    /// The database that it is in.
    pub fn home<'a>(&self, deployment: &'a Deployment) -> &'a Database {
        let is_it = |(database, _): &(&Database, _)| database.label == self.database;
        deployment.schemas().into_iter().find(is_it).expect("it was read from there").0
    }

    /// A hash that identifies this message, and stays the same when it fails again.
    pub fn key(&self) -> u64 {
        hash((&self.database, self.schema(), self.cursor, &self.message_id))
    }

    /// Hashes of its whole error, and of that error's pattern.
    pub fn error_hashes(&self) -> (u64, u64) {
        (hash(&self.error), hash(pattern(self)))
    }

    pub async fn detail(&self, deployment: &Deployment) -> anyhow::Result<Detail> {
        let (sql, schema) = (&self.home(deployment).sql, self.schema());
        // A dead letter has its content type in its envelope.
        let content_type = if self.consumer.is_some() { "null::text" } else { "content_type" };
        let query = format!(
            "select followers, body, {content_type} from {schema}.failed_message where message_id = $1 and cursor = $2"
        );
        let found = sql.optional(sql!(AssertSqlSafe(query), &self.message_id, self.cursor)).await?;
        let (followers, bytes, content_type): (_, Vec<u8>, Option<String>) =
            found.context("the message has just been resolved")?;
        let body = String::from_utf8_lossy(&bytes).into_owned();
        let (binary, bytes) = match (&self.consumer, content_type) {
            (Some(_), _) => (Envelope::from_slice(&bytes).ok().as_ref().and_then(Summary::of), bytes),
            // The publish may have failed because the row is not base64.
            (None, Some(kind)) => (Some(Summary::new(&kind, &body)), BASE64_STANDARD.decode(&body).unwrap_or(bytes)),
            (None, None) => (None, bytes),
        };
        let mut attempts = Vec::new();
        if let Some(consumer) = &self.consumer {
            let latest = "select * from inbox.attempt_report where (consumer, queue, message_id) = ($1, $2, $3)
                order by number desc limit 100";
            attempts = sql.all(sql!(latest, consumer, &self.queue, &self.message_id)).await?;
            attempts.reverse();
        }
        Ok(Detail { attempts, followers, body, binary, bytes, entry: self.clone() })
    }
}

impl Detail {
    /// The payload's own bytes, without the envelope.
    pub fn payload(&self) -> anyhow::Result<Vec<u8>> {
        match self.entry.consumer {
            Some(_) => Ok(Envelope::from_slice(&self.bytes)?.payload_bytes().to_vec()),
            None => Ok(self.bytes.clone()),
        }
    }
}
