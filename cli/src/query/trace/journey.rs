//! Each message's timeline.

use chrono::{DateTime, Utc};

use super::rows::{Event, InboxRow, OutboxRow, inbox_side, outbox_side};
use super::{Journey, Leg, Mark, Standing, State, Step};
use crate::output::{brief, counted, moment, operand, span};
use crate::query::consumers::{self, Consumer};
use crate::query::fate::{self, Fate};
use crate::query::progress::Progress;
use crate::query::queues::Queue;
use crate::query::scan::Kept;
use crate::query::stream::StreamView;
use crate::query::{Deployment, LATE_AFTER_SECONDS, age};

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
    let (rows, actions) = outbox_side(deployment.outbox()?, queue, ids).await?;
    let mut inboxes = Vec::new();
    for consumer in &consumers {
        inboxes.push(inbox_side(consumer, ids).await?);
    }

    let mut journeys = Vec::new();
    for id in ids {
        let row = rows.iter().find(|row| row.kept.message_id == *id);
        let records: Vec<_> = inboxes.iter().map(|(rows, ..)| rows.iter().find(|row| row.message_id == *id)).collect();
        let mut journey = match (row, records.iter().flatten().next()) {
            (Some(row), _) => published(queue, row, view.as_ref(), events_of(&actions, id)).await,
            (None, Some(record)) => known_only_to_consumers(queue, record),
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
            journey.consumers.push(Leg { consumer: consumer.title.clone(), fate, steps, corrections, standing });
        }
        journeys.push(journey);
    }
    Ok(journeys)
}

async fn published(
    queue: &Queue,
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
    let status = Some(format!("jetbox status --queue {}", queue.name));
    let error = row.last_error.as_deref();
    let due = row.deliver_at.unwrap_or(kept.enqueued_at);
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
        "scheduled" if queue.leader.is_none() => {
            Some(Standing::stuck(format!("{scheduled}, and no relay leads its queue"), status))
        }
        "scheduled" if age(due) > LATE_AFTER_SECONDS => {
            Some(Standing::stuck(format!("{scheduled}, and is overdue"), status))
        }
        "scheduled" => Some(Standing::new(State::InFlight, scheduled, None)),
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
        _ if queue.leader.is_none() => Some(Standing::stuck("is pending, and no relay leads its queue".into(), status)),
        _ if error.is_some() => Some(Standing::stuck(format!("is pending: {}", error.unwrap_or_default()), status)),
        _ => Some(Standing::waiting(kept.enqueued_at, LATE_AFTER_SECONDS, "is pending in the outbox".into(), status)),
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
        event_type: Some(row.event_type.clone()),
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
    queue: &Queue,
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
        Fate::Held | Fate::Retrying => {
            ("waiting its turn".into(), waiting(queue, consumer, row.enqueued_at, "is waiting its turn at"))
        }
        _ => (String::new(), Standing::new(State::Done, format!("was {} {by} {name}", fate.words()), None)),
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
    queue: &Queue,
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
    let standing = match fate {
        Fate::InFlight if is_at_gap => Standing::stuck(
            format!("waits behind a gap: earlier messages are gone for good, and {name} has not had them"),
            Some(format!("jetbox consumer accept {name} --queue {} --dry-run", queue.name)),
        ),
        Fate::InFlight if on_stream.is_none() => not_checked("it has no outcome, and the broker could not be asked"),
        Fate::InFlight if on_stream == Some(false) => {
            waiting(queue, consumer, kept.enqueued_at, "is no longer on the stream, and will come from the outbox to")
        }
        Fate::InFlight if is_delivered => {
            waiting(queue, consumer, kept.enqueued_at, "has no outcome yet, though it was delivered to")
        }
        Fate::InFlight => waiting(queue, consumer, kept.enqueued_at, "has not been delivered yet to"),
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

fn waiting(queue: &Queue, consumer: &Consumer, enqueued_at: DateTime<Utc>, doing: &str) -> Standing {
    let (sentence, command) =
        (format!("{doing} {}", consumer.name), Some(format!("jetbox status --queue {}", queue.name)));
    match &consumer.inbox {
        Some(inbox) if inbox.is_paused => Standing::stuck(format!("{sentence}, which is paused"), command),
        Some(inbox) if inbox.instances > 0 => Standing::waiting(enqueued_at, inbox.late_after(), sentence, command),
        _ => Standing::stuck(format!("{sentence}, which is not running"), command),
    }
}
