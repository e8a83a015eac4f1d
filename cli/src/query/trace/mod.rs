//! Where is my message? Everything that both sides know of a message id, an aggregate id or a correlation id.

mod ends;
mod find;
mod journey;
mod rows;
mod verdict;

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::value::RawValue;
use sqlx::types::Json;

use super::fate::Fate;
use super::{Deployment, Verdict, age, queues};
use crate::output::span;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    pub id: String,
    pub verdict: Verdict,
    pub state: State,
    pub summary: String,
    /// In the order of their enqueueing.
    pub messages: Vec<Journey>,
    /// There are more. These are the latest, and the first that are stuck.
    pub truncated: bool,
    pub not_checked: Vec<String>,
    /// The producers' databases that were searched, as `host:port/name`.
    pub searched: Vec<String>,
    /// Where the chain may go on, or may have begun, out of sight.
    pub view_ends: Vec<String>,
    pub next_command: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Done,
    Scheduled,
    InFlight,
    NotChecked,
    Stuck,
    NeverEnqueued,
    MayHaveBeenPruned,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Journey {
    pub queue: String,
    pub message_id: String,
    pub event_type: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub correlation_id: Option<String>,
    /// Null too if the outbox no longer has it.
    pub causation_id: Option<String>,
    /// Its producer's, as `host:port/name`.
    pub database: String,
    /// Empty too if the outbox no longer has it.
    pub headers: BTreeMap<String, String>,
    pub enqueued_at: DateTime<Utc>,
    /// Null if the outbox no longer has it, or never did.
    pub outbox_status: Option<String>,
    pub stream_sequence: Option<i64>,
    /// Null if it is not published, or the broker could not be asked.
    pub on_stream: Option<bool>,
    pub steps: Vec<Step>,
    pub consumers: Vec<Leg>,
    #[serde(skip)]
    standing: Option<Standing>,
}

/// One consumer's part of a journey.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leg {
    pub consumer: String,
    pub fate: Fate,
    pub steps: Vec<Step>,
    /// The latest few, oldest first.
    pub corrections: Vec<Correction>,
    #[serde(skip)]
    standing: Standing,
}

/// A payload that an operator has replaced, for one consumer.
#[derive(Clone, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Correction {
    #[serde(skip)]
    message_id: String,
    pub at: DateTime<Utc>,
    pub original: Json<Box<RawValue>>,
    pub corrected: Json<Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// Null for how things stand now.
    pub at: Option<DateTime<Utc>>,
    pub what: String,
    /// What people are shown for `what`.
    pub label: String,
    pub detail: String,
    pub verdict: Verdict,
    #[serde(skip)]
    pub mark: Mark,
}

/// The three facts about a message, and the steps that are none of them.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Mark {
    Published,
    Delivered,
    Processed,
    /// What has not happened.
    Open,
    Other,
}

/// How one message stands at one stage, as a sentence, and what to run about it.
#[derive(Clone)]
struct Standing {
    state: State,
    /// A message that only waits behind another is not the place to start.
    is_cause: bool,
    sentence: String,
    command: Option<String>,
}

impl State {
    fn verdict(self) -> Verdict {
        match self {
            Self::Done | Self::Scheduled | Self::InFlight => Verdict::Fine,
            Self::NotChecked | Self::MayHaveBeenPruned => Verdict::NotChecked,
            Self::Stuck | Self::NeverEnqueued => Verdict::Problem,
        }
    }
}

impl Standing {
    fn new(state: State, sentence: String, command: Option<String>) -> Self {
        Self { state, is_cause: true, sentence, command }
    }

    fn stuck(sentence: String, command: Option<String>) -> Self {
        Self::new(State::Stuck, sentence, command)
    }

    fn behind(sentence: String, command: Option<String>) -> Self {
        Self { is_cause: false, ..Self::stuck(sentence, command) }
    }

    fn waiting(enqueued_at: DateTime<Utc>, late_after: f64, sentence: String, command: Option<String>) -> Self {
        match age(enqueued_at) {
            age if age > late_after => Self::stuck(format!("{sentence}, {} after it was enqueued", span(age)), command),
            _ => Self::new(State::InFlight, sentence, command),
        }
    }
}

pub async fn report(deployment: &Deployment, id: &str) -> anyhow::Result<Trace> {
    let queues::Found { queues, unread } = queues::find(deployment, None).await?;
    let mut found = find::messages(deployment, id).await?;
    found.follow_causation(deployment).await?;
    let mut messages = Vec::new();
    for (deployment, queue) in &queues {
        let ids: Vec<_> =
            found.keys.iter().filter(|(name, _)| *name == queue.name).map(|(_, id)| id.as_str()).collect();
        if !ids.is_empty() {
            messages.extend(journey::of(deployment, queue, &ids).await?);
        }
    }
    messages.sort_by_key(|journey| journey.enqueued_at);
    let queues: Vec<_> = queues.into_iter().map(|(_, queue)| queue).collect();
    let ends = ends::of(deployment, id, &found, &queues, &messages).await?;
    let searched: Vec<_> = deployment.outboxes().map(|outbox| outbox.label.clone()).collect();

    let out_of_sight = ends.goes_on.first().or(unread.first()).map(String::as_str);
    let (state, summary, next_command) =
        verdict::reach(id, &messages, found.truncated, &queues, &searched, out_of_sight);
    let not_checked = [&deployment.unusable[..], &unread, &ends.goes_on].concat();
    Ok(Trace {
        id: id.to_owned(),
        verdict: state.verdict().max(Verdict::NotChecked.when(!not_checked.is_empty())),
        truncated: found.truncated,
        view_ends: ends.may_go_on,
        state,
        summary,
        messages,
        not_checked,
        searched,
        next_command,
    })
}
