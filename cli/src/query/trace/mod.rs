//! Where is my message? Everything that both sides know of a message id, an aggregate id or a correlation id.

mod find;
mod journey;
mod rows;
mod verdict;

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;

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
    #[serde(skip)]
    standing: Standing,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// Null for how things stand now.
    pub at: Option<DateTime<Utc>>,
    pub what: String,
    pub detail: String,
    pub verdict: Verdict,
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
            _ => Self::new(State::InFlight, sentence, None),
        }
    }
}

pub async fn report(deployment: &Deployment, id: &str) -> anyhow::Result<Trace> {
    let queues = queues::list(deployment.outbox()?, None).await?;
    let found = find::messages(deployment, id).await?;
    let mut messages = Vec::new();
    for queue in &queues {
        let ids: Vec<_> =
            found.keys.iter().filter(|(name, _)| *name == queue.name).map(|(_, id)| id.as_str()).collect();
        if !ids.is_empty() {
            messages.extend(journey::of(deployment, queue, &ids).await?);
        }
    }
    messages.sort_by_key(|journey| journey.enqueued_at);
    Ok(verdict::reach(id, messages, found.truncated, &queues, deployment.unusable.clone()))
}
