//! Each message's timeline.

use chrono::{DateTime, Utc};

use super::rows::{Event, InboxRow, OutboxRow, inbox_side, outbox_side};
use super::{Journey, Leg, Mark, Standing, State, Step};
use crate::output::{brief, counted, moment, operand, span};
use crate::query::consumers::{self, Consumer};
use crate::query::diagnosis::{self, Stuck};
use crate::query::fate::{self, Fate};
use crate::query::finding::Code;
use crate::query::observed::{QueueStatus, Unread};
use crate::query::progress::Progress;
use crate::query::queues::Queue;
use crate::query::scan::Kept;
use crate::query::stream::StreamView;
use crate::query::{Deployment, age, status};

fn step(at: Option<DateTime<Utc>>, what: &str, detail: impl Into<String>, state: State) -> Step {
    let (label, mark) = match what {
        "stored" => ("published", Mark::Published),
        "delivered" => (what, Mark::Delivered),
        "processed" => (what, Mark::Processed),
        "pending" => ("not published", Mark::Open),
        _ => (what, if at.is_none() { Mark::Open } else { Mark::Other }),
    };
    Step { at, what: what.to_owned(), label: label.to_owned(), detail: detail.into(), verdict: state.verdict(), mark }
}

fn events_of(events: &[Event], id: &str) -> impl Iterator<Item = Step> {
    let (mut steps, mut previous) = (Vec::new(), None);
    for event in events.iter().filter(|event| event.message_id == id) {
        let is_repeat = previous.replace(&event.detail) == Some(&event.detail) && event.failed;
        let detail = if is_repeat { "failed with the same error" } else { &event.detail };
        steps.push(step(Some(event.at), &event.what, detail, if event.failed { State::Stuck } else { State::Done }));
    }
    steps.into_iter()
}

pub(super) async fn of(deployment: &Deployment, queue: &Queue, ids: &[&str]) -> anyhow::Result<Vec<Journey>> {
    let consumers = consumers::of(deployment, queue).await?;
    let view = StreamView::of(deployment, queue).await.ok();
    let progress = match &view {
        Some(view) => view.progress().await.ok(),
        None => None,
    };
    let asked_at = Utc::now();
    let (rows, actions) = outbox_side(deployment.outbox()?, queue, ids).await?;
    let mut inboxes = Vec::new();
    for consumer in &consumers {
        inboxes.push(inbox_side(consumer, ids).await?);
    }

    // The status is needed only to judge a message that has not come to an end.
    let waits = |id: &&str| {
        let is_published = rows.iter().any(|row| row.kept.message_id == *id && row.kept.status == "published");
        let lacks = |records: &[InboxRow]| match records.iter().find(|record| record.message_id == *id) {
            Some(record) => matches!(&*record.status, "held" | "retrying"),
            None => is_published,
        };
        inboxes.iter().any(|(records, ..)| lacks(records))
    };
    let is_open = rows.iter().any(|row| matches!(&*row.kept.status, "pending" | "scheduled")) || ids.iter().any(waits);
    let status = if is_open { status::of_one(deployment, queue).await? } else { QueueStatus::default() };
    let queue = &Judge { queue, status, asked_at };

    let mut journeys = Vec::new();
    for id in ids {
        let row = rows.iter().find(|row| row.kept.message_id == *id);
        let records: Vec<_> = inboxes.iter().map(|(rows, ..)| rows.iter().find(|row| row.message_id == *id)).collect();
        let mut journey = match (row, records.iter().flatten().next()) {
            (Some(row), _) => published(queue, row, view.as_ref(), events_of(&actions, id)).await,
            (None, Some(record)) => known_only_to_consumers(queue.queue, record),
            (None, None) => continue,
        };
        for ((consumer, record), (_, events, corrections)) in consumers.iter().zip(records).zip(&inboxes) {
            let (fate, steps, standing) = match (record, row) {
                (Some(record), _) => recorded(queue, consumer, record, events_of(events, id)),
                (None, Some(row)) => unrecorded(
                    queue,
                    consumer,
                    &row.kept,
                    journey.on_stream,
                    progress.as_ref(),
                    deployment.why_no_inbox(),
                ),
                (None, None) => continue,
            };
            let corrections = corrections.iter().filter(|one| one.message_id == *id).cloned().collect();
            let place = (consumer.name.clone(), consumer.inbox.as_ref().map(|inbox| inbox.database.label.clone()));
            journey.consumers.push(Leg { consumer: consumer.title.clone(), place, fate, steps, corrections, standing });
        }
        journeys.push(journey);
    }
    Ok(journeys)
}

async fn published(
    judge @ Judge { queue, .. }: &Judge<'_>,
    row: &OutboxRow,
    view: Option<&StreamView>,
    actions: impl Iterator<Item = Step>,
) -> Journey {
    let kept = &row.kept;
    let stored_at = match view.zip(kept.stream_sequence) {
        Some((view, sequence)) => view.stored_at(sequence, &kept.message_id).await.ok(),
        None => None,
    };
    let on_stream = stored_at.map(|time| time.is_some());
    let dlq = |id: &str| Some(format!("jetbox dlq show --publishes --queue {} {}", queue.name, operand(id)));
    let error = row.last_error.as_deref();
    let due = kept.deliver_at.unwrap_or(kept.enqueued_at);
    let scheduled = format!("is scheduled for {}", moment(due));
    let given_up = match row.cancelled_at {
        Some(time) => format!("was cancelled at {}", moment(time)),
        None => "was discarded before it was published".to_owned(),
    };
    let standing = match kept.status.as_str() {
        "published" => None,
        "erased" => Some(Standing::new(State::Done, "was erased before it was published".into(), None)),
        "discarded" => Some(Standing::new(State::Done, given_up, None)),
        "scheduled" if due > Utc::now() => Some(Standing::new(State::Scheduled, scheduled, None)),
        "scheduled" => Some(judge.waiting(None, due, scheduled)),
        "failed" => Some(Standing::stuck(
            format!("was refused by the broker: {}", error.unwrap_or_default()),
            dlq(&kept.message_id),
        )),
        "held" => {
            let blocker = row.blocker.as_deref().unwrap_or_default();
            Some(Standing::behind(
                format!("is held in the outbox behind {blocker}, which the broker refused"),
                dlq(blocker),
            ))
        }
        _ => Some(judge.waiting(None, kept.enqueued_at, "is pending in the outbox".into())),
    };

    let mut steps = vec![step(Some(kept.enqueued_at), "enqueued", "", State::Done)];
    steps.extend(actions);
    steps.push(match &standing {
        Some(standing) => step(None, &kept.status, format!("it {}", standing.sentence), standing.state),
        None => {
            let still =
                on_stream.map_or("the broker was not asked", |is| if is { "still there" } else { "no longer there" });
            step(
                stored_at.flatten().or(row.kept.published_at),
                "stored",
                format!("stored at sequence {}, {still}", kept.stream_sequence.unwrap_or_default()),
                State::Done,
            )
        }
    });
    steps.extend(
        kept.erased_at
            .filter(|_| standing.is_none())
            .map(|at| step(Some(at), "erased", "its content is gone", State::Done)),
    );
    Journey {
        queue: queue.name.clone(),
        database: queue.database.clone(),
        causation_id: row.causation_id.clone(),
        message_id: kept.message_id.clone(),
        event_type: Some(kept.event_type.clone()),
        aggregate_type: Some(kept.aggregate_type.clone()),
        aggregate_id: Some(kept.aggregate_id.clone()),
        correlation_id: row.correlation_id.clone(),
        headers: row.headers.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default(),
        enqueued_at: kept.enqueued_at,
        outbox_status: Some(kept.status.clone()),
        stream_sequence: kept.stream_sequence,
        consumers: Vec::new(),
        on_stream,
        steps,
        standing,
    }
}

fn known_only_to_consumers(queue: &Queue, record: &InboxRow) -> Journey {
    let detail = "the outbox has pruned it, or it was published some other way";
    Journey {
        queue: queue.name.clone(),
        database: queue.database.clone(),
        causation_id: None,
        message_id: record.message_id.clone(),
        event_type: record.event_type.clone(),
        aggregate_type: record.aggregate_type.clone(),
        aggregate_id: record.aggregate_id.clone(),
        correlation_id: record.correlation_id.clone(),
        headers: Default::default(),
        enqueued_at: record.enqueued_at,
        outbox_status: None,
        stream_sequence: None,
        on_stream: None,
        steps: vec![step(Some(record.enqueued_at), "enqueued", detail, State::Done)],
        consumers: Vec::new(),
        standing: None,
    }
}

fn recorded(
    judge @ Judge { queue, .. }: &Judge,
    consumer: &Consumer,
    row: &InboxRow,
    events: impl Iterator<Item = Step>,
) -> (Fate, Vec<Step>, Standing) {
    let (fate, name) = (Fate::from_status(&row.status), &consumer.name);
    let dlq = |id: &str| Some(format!("jetbox dlq show --queue {} --consumer {name} {}", queue.name, operand(id)));
    let error = row.last_error.as_deref().map(brief).unwrap_or_default();
    let attempts = counted(row.attempts, "attempt");
    let blocker = row.blocker.as_deref().unwrap_or_default();
    let by = if fate == Fate::Erased { "before it was processed by" } else { "by" };
    let (detail, standing) = match fate {
        Fate::Processed if row.failed_claim.is_some() => {
            let answer = row.failed_claim.as_deref().map(brief).unwrap_or_default();
            let rerun =
                format!("jetbox consumer rerun {name} --queue {} --dry-run {}", queue.name, operand(&row.message_id));
            let sentence =
                format!("was claimed for {name}, but its work may be lost: the application answered {answer}");
            ("claimed, and then failed".into(), Standing::stuck(sentence, Some(rerun)))
        }
        Fate::Dead => (
            format!("after {attempts}"),
            Standing::stuck(format!("is dead for {name} after {attempts}: {error}"), dlq(&row.message_id)),
        ),
        Fate::Held if row.blocker_has_failed => {
            (format!("behind {blocker}"), Standing::behind(format!("is held by {name} behind {blocker}"), dlq(blocker)))
        }
        Fate::Retrying if row.last_error.is_some() => (
            row.due_at.map_or(error.clone(), |due| format!("next at {}", moment(due))),
            Standing::stuck(format!("is being retried by {name} after {attempts}: {error}"), dlq(&row.message_id)),
        ),
        Fate::Held | Fate::Retrying => (
            "waiting its turn".into(),
            judge.waiting(Some(consumer), row.enqueued_at, format!("is waiting its turn at {name}")),
        ),
        _ => (String::new(), Standing::new(State::Done, format!("was {} {by} {name}", fate.words()), None)),
    };
    // Its own error may be older than what holds it up now.
    let standing = match judge.stuck(Some(consumer), row.enqueued_at) {
        Some(Stuck(Some(cause)))
            if matches!(fate, Fate::Held | Fate::Retrying)
                && standing.finding.is_none()
                && cause.code != Code::Late =>
        {
            Standing {
                sentence: format!("{}; and {}", standing.sentence, cause.text),
                finding: Some(cause.clone()),
                ..standing
            }
        }
        _ => standing,
    };
    let was_delivered = row.stream_sequence > 0;
    let detail = if !was_delivered && fate == Fate::Processed { "its id was imported".to_owned() } else { detail };
    let mut steps = Vec::from_iter(was_delivered.then(|| step(Some(row.delivered_at), "delivered", "", State::Done)));
    steps.extend(events);
    steps.push(step(
        Some(row.updated_at).filter(|_| !matches!(fate, Fate::Held | Fate::Retrying)),
        fate.words(),
        detail,
        standing.state,
    ));
    (fate, steps, standing)
}

fn unrecorded(
    judge @ Judge { queue, status, .. }: &Judge,
    consumer: &Consumer,
    kept: &Kept,
    on_stream: Option<bool>,
    progress: Option<&Progress>,
    why_no_inbox: &str,
) -> (Fate, Vec<Step>, Standing) {
    let name = &consumer.name;
    let fate = fate::judge(queue, consumer, kept, None);
    let place = progress.and_then(|progress| progress.of(consumer).remove(&kept.partition(queue)));
    let place = place.filter(|_| on_stream == Some(true));
    let is_at_gap = consumer.inbox.as_ref().is_some_and(|inbox| inbox.is_at_gap(kept.partition(queue)));
    let is_delivered =
        place.zip(kept.stream_sequence).is_some_and(|(place, sequence)| place.delivered >= sequence.unsigned_abs());
    let not_checked = |why: &str| Standing::new(State::NotChecked, format!("was not checked for {name}: {why}"), None);
    let waiting = |doing: &str| judge.waiting(Some(consumer), kept.enqueued_at, format!("{doing} {name}"));
    let cause = status.consumer(&consumer.title).and_then(|status| status.cause.as_ref());
    let is_handler_failing = cause.is_some_and(|cause| cause.code == Code::HandlerFailing);
    let standing = match fate {
        Fate::InFlight if is_at_gap => Standing::stuck(
            format!("waits behind a gap: earlier messages are gone for good, and {name} has not had them"),
            Some(format!("jetbox consumer accept {name} --queue {} --dry-run", queue.name)),
        ),
        Fate::InFlight if is_handler_failing => waiting("waits for the handler of"),
        Fate::InFlight if on_stream.is_none() => match waiting("has no outcome at") {
            stuck if stuck.state == State::Stuck => stuck,
            _ => not_checked("it has no outcome, and the broker could not be asked"),
        },
        Fate::InFlight if on_stream == Some(false) => {
            waiting("is no longer on the stream, and will come from the outbox to")
        }
        Fate::InFlight if is_delivered => waiting("has no outcome yet, though it was delivered to"),
        Fate::InFlight => waiting("has not been delivered yet to"),
        Fate::Lost => Standing::stuck(
            format!("is lost to {name}, which has no record of it and will not get it"),
            Some(format!(
                "jetbox replay --queue {} --reason 'lost to {name}' {}",
                queue.name,
                operand(&kept.message_id)
            )),
        ),
        Fate::NotChecked => not_checked(why_no_inbox),
        Fate::Pruned => not_checked(&format!("its outcomes of {} ago are pruned", span(age(kept.enqueued_at)))),
        Fate::Erased => Standing::new(State::Done, format!("was erased before it reached {name}"), None),
        Fate::BeforeStart => Standing::new(State::Done, format!("was enqueued before the start of {name}"), None),
        _ => Standing::new(State::Done, format!("has not reached {name}"), None),
    };
    let mut last = step(None, fate.words(), format!("it {}", standing.sentence), standing.state);
    if fate == Fate::InFlight {
        last.label = if is_delivered { "not processed" } else { "not delivered" }.to_owned();
    }
    let delivered = (fate == Fate::InFlight && is_delivered).then(|| step(None, "delivered", "", State::Done));
    (fate, delivered.into_iter().chain([last]).collect(), standing)
}

struct Judge<'a> {
    queue: &'a Queue,
    status: QueueStatus,
    /// When the messages were read. A slow look at the status must not make them late.
    asked_at: DateTime<Utc>,
}

impl Judge<'_> {
    /// For a message that has waited since then for `consumer`, or with none to be published.
    fn stuck(&self, consumer: Option<&Consumer>, since: DateTime<Utc>) -> Option<Stuck<'_>> {
        let consumer = consumer.and_then(|consumer| self.status.consumer(&consumer.title));
        diagnosis::of_message(&self.status, consumer, (self.asked_at - since).as_seconds_f64())
    }

    fn waiting(&self, consumer: Option<&Consumer>, since: DateTime<Utc>, sentence: String) -> Standing {
        let command = Some(format!("jetbox status --queue {}", self.queue.name));
        let Some(Stuck(cause)) = self.stuck(consumer, since) else {
            return match &self.status.broker_unread {
                Some(Unread::Failed(_, why)) => Standing::new(State::NotChecked, format!("{sentence}; {why}"), command),
                _ => Standing::new(State::InFlight, sentence, command),
            };
        };
        let sentence = match cause.filter(|cause| !matches!(cause.code, Code::Late | Code::OldMessages)) {
            Some(cause) => format!("{sentence}: {}", cause.text),
            None => format!("{sentence}, {} after it was enqueued", span((self.asked_at - since).as_seconds_f64())),
        };
        Standing { finding: cause.cloned(), ..Standing::stuck(sentence, command) }
    }
}
