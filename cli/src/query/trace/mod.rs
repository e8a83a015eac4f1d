//! Where is my message? Everything that both sides know of a message id, an aggregate id, a correlation id
//! or a header.

mod ends;
mod find;
mod journey;
mod rows;
mod unread;
mod verdict;

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::value::RawValue;
use sqlx::types::Json;

use super::fate::Fate;
use super::finding::Finding;
use super::{Deployment, Verdict, foreign, queues};
use crate::output::{operand, quoted};

#[derive(Clone)]
pub enum Search {
    Id(String),
    /// A name and a value. Headers have no index, so every kept message is read.
    Header(String, String),
}

impl Search {
    /// From `NAME=VALUE`, or `NAME: VALUE` as a trace shows it.
    pub fn header(text: &str) -> Result<Self, String> {
        let parts = text.split_once(['=', ':']).filter(|(name, _)| !name.trim().is_empty() && !text.contains('\0'));
        let (name, value) = parts.ok_or("write a header as NAME=VALUE, like tenant=acme")?;
        let is_as_shown = text[name.len()..].starts_with(':');
        Ok(Self::Header(name.trim().to_owned(), if is_as_shown { value.trim() } else { value }.to_owned()))
    }

    /// Whether the messages are what was searched for. A search for `Type:id` looks up the id alone, so it may have
    /// found only aggregates of other types.
    fn fits(&self, messages: &[Journey]) -> bool {
        let Self::Id(id) = self else { return true };
        let Some((kind, _)) = id.split_once(':') else { return true };
        let is = |own: &Option<String>, wanted: &str| own.iter().any(|own| own.to_lowercase() == wanted.to_lowercase());
        messages.iter().any(|one| {
            is(&one.aggregate_type, kind)
                || one.message_id.eq_ignore_ascii_case(id)
                || is(&one.aggregate_id, id)
                || is(&one.correlation_id, id)
        })
    }

    fn text(&self) -> String {
        match self {
            Self::Id(id) => id.clone(),
            Self::Header(name, value) => format!("{name}={value}"),
        }
    }

    fn command(&self) -> String {
        match self {
            Self::Id(id) => format!("jetbox trace {}", operand(id)),
            Self::Header(..) => format!("jetbox trace --header {}", quoted(&self.text())),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    pub id: String,
    pub verdict: Verdict,
    pub state: State,
    pub summary: String,
    /// In the order of their enqueueing.
    pub messages: Vec<Journey>,
    /// How many match. The verdict is that of all of them.
    pub matched: usize,
    /// Whether more messages match than are in `messages`, which has the latest and the most urgent.
    pub truncated: bool,
    /// The findings of `status` that explain why messages are stuck.
    pub findings: Vec<Finding>,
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

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Journey {
    pub queue: String,
    pub message_id: String,
    pub event_type: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub correlation_id: Option<String>,
    /// Null if it has none, or if the outbox no longer has the message.
    pub causation_id: Option<String>,
    /// The producer's database, as `host:port/name`.
    pub database: String,
    /// Empty if it has none, or if the outbox no longer has the message.
    pub headers: BTreeMap<String, String>,
    /// Null if its payload is JSON, or if the outbox no longer has the message.
    pub content_type: Option<String>,
    pub enqueued_at: DateTime<Utc>,
    /// Null if the outbox no longer has it, or never did.
    pub outbox_status: Option<String>,
    pub stream_sequence: Option<i64>,
    /// Null if it is not published, or the broker could not be asked.
    pub on_stream: Option<bool>,
    pub steps: Vec<Step>,
    pub consumers: Vec<Leg>,
    #[serde(skip)]
    status: Option<MessageStatus>,
}

/// One consumer's part of a journey.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leg {
    pub consumer: String,
    /// The consumer's own name, and its database's `host:port/name`.
    #[serde(skip)]
    pub place: (String, Option<String>),
    pub fate: Fate,
    pub steps: Vec<Step>,
    /// The latest few, oldest first.
    pub corrections: Vec<Correction>,
    #[serde(skip)]
    status: MessageStatus,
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
    /// Null for a step that describes the present state.
    pub at: Option<DateTime<Utc>>,
    pub what: String,
    /// What people are shown for `what`.
    pub label: String,
    pub detail: String,
    pub verdict: Verdict,
}

/// The status of one message at one stage, as a state and a sentence, with the command to run about it.
#[derive(Clone)]
struct MessageStatus {
    state: State,
    /// False for a message that only waits behind another one, since that other one is the place to start.
    is_cause: bool,
    sentence: String,
    command: Option<String>,
    finding: Option<Finding>,
}

impl Trace {
    pub fn what_is_shown(&self) -> String {
        let (shown, matched) = (self.messages.len(), self.matched);
        format!("These are {shown} of {matched} messages: the latest, and those that need attention most.")
    }
}

impl State {
    fn because(self, sentence: impl Into<String>) -> MessageStatus {
        MessageStatus { state: self, is_cause: true, sentence: sentence.into(), command: None, finding: None }
    }

    fn verdict(self) -> Verdict {
        match self {
            Self::Done | Self::Scheduled | Self::InFlight => Verdict::Fine,
            Self::NotChecked | Self::MayHaveBeenPruned => Verdict::NotChecked,
            Self::Stuck | Self::NeverEnqueued => Verdict::Problem,
        }
    }
}

impl MessageStatus {
    /// Adds the command to suggest.
    fn next(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }

    /// Marks it as only waiting behind another message.
    fn behind_another(self) -> Self {
        Self { is_cause: false, ..self }
    }
}

impl Journey {
    /// Its event type and its id.
    pub fn subject(&self) -> String {
        format!("{} {}", self.event_type.as_deref().unwrap_or("Message"), self.message_id)
    }

    /// Whether it is from a stream that Jetbox does not feed.
    pub fn is_foreign(&self) -> bool {
        jetbox_core::wire::foreign_stream(&self.queue).is_some()
    }

    fn statuses(&self) -> impl DoubleEndedIterator<Item = &MessageStatus> + Clone {
        self.status.iter().chain(self.consumers.iter().map(|leg| &leg.status))
    }
}

pub async fn report(deployment: &Deployment, search: &Search, progress: impl Fn(u64)) -> anyhow::Result<Trace> {
    let queues::Found { queues, unread } = foreign::find_with_queues(deployment, None).await?;
    // First, because a message that is read meanwhile must be found in the inbox if it is not found here.
    let mut waiting = unread::Unread::default();
    for (deployment, queue) in queues.iter().filter(|(_, queue)| queue.is_foreign) {
        waiting.search(deployment, queue, search).await?;
    }
    let mut found = find::messages(deployment, &queues, search, progress).await?;
    for unread::Waiting { queue, envelope, .. } in &waiting.matches {
        found.note((queue.clone(), envelope.message_id.clone()), envelope.occurred_at.to_utc(), 3);
    }
    let (shown, mut messages) = (found.to_show(), Vec::new());
    for (deployment, queue) in &queues {
        let ids: Vec<_> = shown.iter().filter(|(name, _)| *name == queue.name).map(|(_, id)| id.as_str()).collect();
        if !ids.is_empty() {
            messages.extend(journey::of(deployment, queue, &ids, &waiting.matches).await?);
        }
    }
    if !search.fits(&messages) {
        messages.clear();
    }
    messages.sort_by_key(|journey| journey.enqueued_at);
    let queues: Vec<_> = queues.into_iter().map(|(_, queue)| queue).collect();
    let ends = ends::of(deployment, search, &found, &queues, &messages).await?;
    let searched: Vec<_> = deployment.outboxes().map(|outbox| outbox.label.clone()).collect();

    let cut_off = format!("too many messages match or follow, and only the latest {} were judged", find::MOST_JUDGED);
    // A message id that was found need not be looked for in the rest of a foreign stream.
    let is_known = |id: &String| messages.iter().any(|journey| journey.message_id == *id);
    let waiting = if matches!(search, Search::Id(id) if is_known(id)) { unread::Unread::default() } else { waiting };
    let left_out =
        [ends.goes_on, unread, waiting.left_out, Vec::from_iter(found.is_cut_off.then_some(cut_off))].concat();
    let matched = if messages.is_empty() { 0 } else { found.matches.len() };
    let truncated = shown.len() < matched || found.is_cut_off;
    let overall = match &messages[..] {
        [] => verdict::of_nothing(search, &queues, &searched, waiting.accepted_gaps.first()),
        _ => verdict::of_some(search, &messages, matched.max(messages.len()), truncated),
    };
    let next_command = overall.command.clone();
    let MessageStatus { state, sentence: summary, .. } = verdict::qualify(overall, &searched, left_out.first());
    let mut findings: Vec<Finding> = Vec::new();
    for finding in messages.iter().flat_map(Journey::statuses).flat_map(|status| &status.finding) {
        findings.extend(findings.iter().all(|known| known.text != finding.text).then(|| finding.clone()));
    }
    let not_checked = [&deployment.unusable[..], &left_out].concat();
    Ok(Trace {
        id: search.text(),
        verdict: state.verdict().or_not_checked(&not_checked),
        matched,
        truncated,
        findings,
        view_ends: [ends.may_go_on, waiting.accepted_gaps].concat(),
        state,
        summary,
        messages,
        not_checked,
        searched,
        next_command,
    })
}
