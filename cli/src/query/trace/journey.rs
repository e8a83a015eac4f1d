//! Each message's timeline.

use chrono::{DateTime, Utc};
use jetbox_core::Envelope;

use super::State::{self, Done, NotChecked, Stuck};
use super::rows::{Event, InboxRow, OutboxRow, inbox_side, outbox_side};
use super::unread::Waiting;
use super::{Journey, Leg, MessageStatus, Step};
use crate::output::{brief, counted, moment, operand, span};
use crate::query::consumers::{self, Consumer};
use crate::query::diagnosis;
use crate::query::fate::{self, Fate};
use crate::query::finding::Code;
use crate::query::observed::{QueueStatus, Unread};
use crate::query::progress::Progress;
use crate::query::queues::Queue;
use crate::query::scan::Kept;
use crate::query::stream::StreamView;
use crate::query::{Deployment, age, status};

fn step(at: Option<DateTime<Utc>>, what: &str, detail: impl Into<String>, state: State) -> Step {
    let label = match what {
        "stored" => "published",
        "pending" => "not published",
        _ => what,
    };
    Step { at, what: what.to_owned(), label: label.to_owned(), detail: detail.into(), verdict: state.verdict() }
}

/// The steps for one message's attempts, and for what operators have done to it.
fn events_of(events: &[Event], id: &str) -> Vec<Step> {
    let (mut steps, mut previous) = (Vec::new(), None);
    for event in events.iter().filter(|event| event.message_id == id) {
        let is_repeat = previous.replace(&event.detail) == Some(&event.detail) && event.failed;
        let detail = if is_repeat { "failed with the same error" } else { &event.detail };
        steps.push(step(Some(event.at), &event.what, detail, if event.failed { Stuck } else { Done }));
    }
    steps
}

/// `unread` has the messages that were found waiting on foreign streams.
pub(super) async fn of(
    deployment: &Deployment,
    queue: &Queue,
    ids: &[&str],
    unread: &[Waiting],
) -> anyhow::Result<Vec<Journey>> {
    let consumers = consumers::of(deployment, queue).await?;
    let view = StreamView::of(deployment, queue).await.ok();
    let progress = async { view.as_ref()?.progress().await.ok() }.await;
    let asked_at = Utc::now();
    let (rows, actions) =
        if queue.is_foreign { Default::default() } else { outbox_side(deployment.outbox()?, queue, ids).await? };
    let unread_as =
        |id: &str| Vec::from_iter(unread.iter().filter(|one| one.queue == queue.name && one.envelope.message_id == id));
    let mut inboxes = Vec::new();
    for consumer in &consumers {
        inboxes.push(inbox_side(consumer, ids).await?);
    }

    // The queue's status is slow to get, and is needed only to judge a message that is still waiting.
    let waits = |id: &&str| {
        let is_published = rows.iter().any(|row| row.kept.message_id == *id && row.kept.status == "published");
        let lacks = |records: &[InboxRow]| match records.iter().find(|record| record.message_id == *id) {
            Some(record) => matches!(&*record.status, "held" | "retrying"),
            None => is_published || !unread_as(id).is_empty(),
        };
        inboxes.iter().any(|(records, ..)| lacks(records))
    };
    let is_open = rows.iter().any(|row| matches!(&*row.kept.status, "pending" | "scheduled")) || ids.iter().any(waits);
    let status = if is_open { status::of_one(deployment, queue).await? } else { QueueStatus::default() };
    let judge = Judge { queue, status, asked_at, view, progress, why_no_inbox: deployment.why_no_inbox() };

    let mut journeys = Vec::new();
    for id in ids {
        let row = rows.iter().find(|row| row.kept.message_id == *id);
        let records: Vec<_> = inboxes.iter().map(|(rows, ..)| rows.iter().find(|row| row.message_id == *id)).collect();
        let unread = unread_as(id);
        let mut journey = match (row, records.iter().flatten().next(), unread.first()) {
            (Some(row), ..) => judge.in_outbox(row, events_of(&actions, id)).await,
            (None, Some(record), _) => known_only_to_consumers(queue, record),
            (None, None, Some(waiting)) => only_on_stream(&waiting.envelope),
            (None, None, None) => continue,
        };
        (journey.queue, journey.database) = (queue.name.clone(), queue.database.clone());
        for ((consumer, record), (_, events, corrections)) in consumers.iter().zip(records).zip(&inboxes) {
            let (fate, steps, status) = match (record, row) {
                (Some(record), _) => judge.in_inbox(consumer, record, events_of(events, id)),
                (None, Some(row)) => judge.not_in_inbox(consumer, &row.kept, journey.on_stream),
                (None, None) if unread.iter().any(|one| one.consumer == consumer.title) => {
                    judge.unread(consumer, journey.enqueued_at)
                }
                (None, None) => continue,
            };
            let corrections = corrections.iter().filter(|one| one.message_id == *id).cloned().collect();
            let place = (consumer.name.clone(), consumer.inbox.as_ref().map(|inbox| inbox.database.label.clone()));
            journey.consumers.push(Leg { consumer: consumer.title.clone(), place, fate, steps, corrections, status });
        }
        journeys.push(journey);
    }
    Ok(journeys)
}

fn only_on_stream(envelope: &Envelope) -> Journey {
    Journey {
        message_id: envelope.message_id.clone(),
        event_type: Some(envelope.event_type.clone()),
        aggregate_type: Some(envelope.aggregate_type.clone()),
        aggregate_id: Some(envelope.aggregate_id.clone()),
        headers: envelope.headers.clone(),
        enqueued_at: envelope.occurred_at.to_utc(),
        on_stream: Some(true),
        steps: vec![step(Some(envelope.occurred_at.to_utc()), "stored", "still there", Done)],
        ..Journey::default()
    }
}

fn known_only_to_consumers(queue: &Queue, record: &InboxRow) -> Journey {
    let (what, detail) = match queue.is_foreign {
        true => ("stored", format!("stored at sequence {}", record.stream_sequence)),
        false => ("enqueued", "the outbox has pruned it, or it was published some other way".to_owned()),
    };
    Journey {
        message_id: record.message_id.clone(),
        event_type: record.event_type.clone(),
        aggregate_type: record.aggregate_type.clone(),
        aggregate_id: record.aggregate_id.clone(),
        correlation_id: record.correlation_id.clone(),
        enqueued_at: record.enqueued_at,
        steps: vec![step(Some(record.enqueued_at), what, detail, Done)],
        ..Journey::default()
    }
}

/// What is known of a queue, by which each of its messages is judged.
struct Judge<'a> {
    queue: &'a Queue,
    status: QueueStatus,
    /// When the messages were read. Waits are measured up to here, so that a slow status report makes none look late.
    asked_at: DateTime<Utc>,
    view: Option<StreamView>,
    progress: Option<Progress>,
    why_no_inbox: &'a str,
}

impl Judge<'_> {
    /// The journey of a message as far as the stream. `actions` has what operators have done to it.
    async fn in_outbox(&self, row @ OutboxRow { kept, .. }: &OutboxRow, actions: Vec<Step>) -> Journey {
        let stored_at =
            async { self.view.as_ref()?.stored_at(kept.stream_sequence?, &kept.message_id).await.ok() }.await;
        let on_stream = stored_at.map(|time| time.is_some());
        let dlq = |id: &str| format!("jetbox dlq show --publishes --queue {} {}", self.queue.name, operand(id));
        let [error, blocker] = [&row.last_error, &row.blocker].map(|text| text.as_deref().unwrap_or_default());
        let due = kept.deliver_at.unwrap_or(kept.enqueued_at);
        let scheduled = format!("is scheduled for {}", moment(due));
        let held = format!("is held in the outbox behind {blocker}, which the broker refused");
        let status = match (kept.status.as_str(), row.cancelled_at) {
            ("published", _) => None,
            ("erased", _) => Some(Done.because("was erased before it was published")),
            ("discarded", Some(time)) => Some(Done.because(format!("was cancelled at {}", moment(time)))),
            ("discarded", None) => Some(Done.because("was discarded before it was published")),
            ("scheduled", _) if due > Utc::now() => Some(State::Scheduled.because(scheduled)),
            ("scheduled", _) => Some(self.waiting(None, due, scheduled)),
            ("failed", _) => {
                Some(Stuck.because(format!("was refused by the broker: {error}")).next(dlq(&kept.message_id)))
            }
            ("held", _) => Some(Stuck.because(held).next(dlq(blocker)).behind_another()),
            _ => Some(self.waiting(None, kept.enqueued_at, "is pending in the outbox".into())),
        };

        let mut steps = vec![step(Some(kept.enqueued_at), "enqueued", "", Done)];
        steps.extend(actions);
        if let Some(status) = &status {
            steps.push(step(None, &kept.status, format!("it {}", status.sentence), status.state));
        } else {
            let still =
                on_stream.map_or("the broker was not asked", |is| if is { "still there" } else { "no longer there" });
            let detail = format!("stored at sequence {}, {still}", kept.stream_sequence.unwrap_or_default());
            steps.push(step(stored_at.flatten().or(kept.published_at), "stored", detail, Done));
            steps.extend(kept.erased_at.map(|at| step(Some(at), "erased", "its content is gone", Done)));
        }
        Journey {
            causation_id: row.causation_id.clone(),
            content_type: row.content_type.clone(),
            message_id: kept.message_id.clone(),
            event_type: Some(kept.event_type.clone()),
            aggregate_type: Some(kept.aggregate_type.clone()),
            aggregate_id: Some(kept.aggregate_id.clone()),
            correlation_id: row.correlation_id.clone(),
            headers: row.headers.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default(),
            enqueued_at: kept.enqueued_at,
            outbox_status: Some(kept.status.clone()),
            stream_sequence: kept.stream_sequence,
            on_stream,
            steps,
            status,
            ..Journey::default()
        }
    }

    /// A consumer's leg of the journey, for a message that its inbox has a row for.
    fn in_inbox(&self, consumer: &Consumer, row: &InboxRow, events: Vec<Step>) -> (Fate, Vec<Step>, MessageStatus) {
        let (fate, name, queue, id) =
            (Fate::from_status(&row.status), &consumer.name, &self.queue.name, &row.message_id);
        let dlq = |id: &str| format!("jetbox dlq show --queue {queue} --consumer {name} {}", operand(id));
        let [error, answer] =
            [&row.last_error, &row.failed_claim].map(|text| text.as_deref().map(brief).unwrap_or_default());
        let (attempts, blocker) = (counted(row.attempts, "attempt"), row.blocker.as_deref().unwrap_or_default());
        let (is_waiting, was_delivered) = (matches!(fate, Fate::Held | Fate::Retrying), row.stream_sequence > 0);
        let (detail, mut status) = match fate {
            Fate::Processed if row.failed_claim.is_some() => {
                let rerun = format!("jetbox consumer rerun {name} --queue {queue} --dry-run {}", operand(id));
                let why =
                    format!("was claimed for {name}, but its work may be lost: the application answered {answer}");
                ("claimed, and then failed".into(), Stuck.because(why).next(rerun))
            }
            Fate::Dead => (
                format!("after {attempts}"),
                Stuck.because(format!("is dead for {name} after {attempts}: {error}")).next(dlq(id)),
            ),
            Fate::Held if row.blocker_has_failed => (
                format!("behind {blocker}"),
                Stuck.because(format!("is held by {name} behind {blocker}")).next(dlq(blocker)).behind_another(),
            ),
            Fate::Retrying if row.last_error.is_some() => (
                row.due_at.map_or(error.clone(), |due| format!("next at {}", moment(due))),
                Stuck.because(format!("is being retried by {name} after {attempts}: {error}")).next(dlq(id)),
            ),
            Fate::Held | Fate::Retrying => (
                "waiting its turn".into(),
                self.waiting(Some(consumer), row.enqueued_at, format!("is waiting its turn at {name}")),
            ),
            Fate::Erased => (String::new(), Done.because(format!("was erased before it was processed by {name}"))),
            _ => (String::new(), Done.because(format!("was {fate} by {name}"))),
        };
        // The message's own error may be older than whatever holds up the whole consumer now, so name that too.
        if let Some(diagnosis::Stuck(Some(cause))) = self.stuck(Some(consumer), row.enqueued_at)
            && is_waiting
            && status.finding.is_none()
            && cause.code != Code::Late
        {
            status.sentence += &format!("; and {}", cause.text);
            status.finding = Some(cause.clone());
        }
        let detail = if !was_delivered && fate == Fate::Processed { "its id was imported".to_owned() } else { detail };
        let delivered = was_delivered.then(|| step(Some(row.delivered_at), "delivered", "", Done));
        let last = step((!is_waiting).then_some(row.updated_at), &fate.to_string(), detail, status.state);
        (fate, delivered.into_iter().chain(events).chain([last]).collect(), status)
    }

    /// A consumer's leg of the journey, for a message that its inbox has no row for.
    fn not_in_inbox(
        &self,
        consumer: &Consumer,
        kept: &Kept,
        on_stream: Option<bool>,
    ) -> (Fate, Vec<Step>, MessageStatus) {
        let (name, queue, partition) = (&consumer.name, &self.queue.name, kept.partition(self.queue));
        let fate = fate::judge(self.queue, consumer, kept, None);
        let place = self.progress.as_ref().and_then(|progress| progress.of(consumer).remove(&partition));
        let is_delivered = on_stream == Some(true)
            && place
                .zip(kept.stream_sequence)
                .is_some_and(|(place, sequence)| place.delivered >= sequence.unsigned_abs());
        let is_at_gap = consumer.inbox.as_ref().is_some_and(|inbox| inbox.is_at_gap(partition));
        let not_checked = |why: &str| NotChecked.because(format!("was not checked for {name}: {why}"));
        let waiting = |doing: &str| self.waiting(Some(consumer), kept.enqueued_at, format!("{doing} {name}"));
        let cause = self.status.consumer(&consumer.title).and_then(|status| Some(status.cause.as_ref()?.code));
        let status = match fate {
            Fate::InFlight if is_at_gap => Stuck
                .because(format!("waits behind a gap: earlier messages are gone for good, and {name} has not had them"))
                .next(format!("jetbox consumer accept {name} --queue {queue} --dry-run")),
            Fate::InFlight if cause == Some(Code::HandlerFailing) => waiting("waits for the handler of"),
            Fate::InFlight => match on_stream {
                None if self.stuck(Some(consumer), kept.enqueued_at).is_some() => waiting("has no outcome at"),
                None => not_checked("it has no outcome, and the broker could not be asked"),
                Some(false) => waiting("is no longer on the stream, and will come from the outbox to"),
                Some(true) if is_delivered => waiting("has no outcome yet, though it was delivered to"),
                Some(true) => waiting("has not been delivered yet to"),
            },
            Fate::Lost => Stuck
                .because(format!("is lost to {name}, which has no record of it and will not get it"))
                .next(format!("jetbox replay --queue {queue} --reason 'lost to {name}' {}", operand(&kept.message_id))),
            Fate::NotChecked => not_checked(self.why_no_inbox),
            Fate::Pruned => not_checked(&format!("its outcomes of {} ago are pruned", span(age(kept.enqueued_at)))),
            Fate::Erased => Done.because(format!("was erased before it reached {name}")),
            Fate::BeforeStart => Done.because(format!("was enqueued before the start of {name}")),
            _ => Done.because(format!("has not reached {name}")),
        };
        let mut last = step(None, &fate.to_string(), format!("it {}", status.sentence), status.state);
        if fate == Fate::InFlight {
            last.label = if is_delivered { "not processed" } else { "not delivered" }.to_owned();
        }
        let delivered = (fate == Fate::InFlight && is_delivered).then(|| step(None, "delivered", "", Done));
        (fate, delivered.into_iter().chain([last]).collect(), status)
    }

    /// A consumer's leg of the journey, for a message that waits for it on a foreign stream.
    fn unread(&self, consumer: &Consumer, stored_at: DateTime<Utc>) -> (Fate, Vec<Step>, MessageStatus) {
        let (name, queue) = (&consumer.name, &self.queue.name);
        let status = match consumer.inbox.as_ref().is_some_and(|inbox| inbox.is_at_gap(0)) {
            true => Stuck
                .because(format!("waits behind a gap: {name} may have missed earlier messages"))
                .next(format!("jetbox consumer accept {name} --queue {queue} --dry-run")),
            false => self.waiting(Some(consumer), stored_at, format!("has not been read yet by {name}")),
        };
        let last = step(None, &Fate::InFlight.to_string(), format!("it {}", status.sentence), status.state);
        (Fate::InFlight, vec![last], status)
    }

    /// Whether a message is stuck that has waited since then for `consumer`, or, with no consumer, to be published.
    fn stuck(&self, consumer: Option<&Consumer>, since: DateTime<Utc>) -> Option<diagnosis::Stuck<'_>> {
        let consumer = consumer.and_then(|consumer| self.status.consumer(&consumer.title));
        diagnosis::of_message(&self.status, consumer, (self.asked_at - since).as_seconds_f64())
    }

    /// The status of a message that is waiting: in flight, unless it is late or a finding explains why it cannot go on.
    fn waiting(&self, consumer: Option<&Consumer>, since: DateTime<Utc>, sentence: String) -> MessageStatus {
        let status = match (self.stuck(consumer, since), &self.status.broker_unread) {
            (None, Some(Unread::Failed(_, why))) => NotChecked.because(format!("{sentence}; {why}")),
            (None, _) => State::InFlight.because(sentence),
            (Some(diagnosis::Stuck(cause)), _) => {
                let why = match cause.filter(|cause| !matches!(cause.code, Code::Late | Code::OldMessages)) {
                    Some(cause) => format!(": {}", cause.text),
                    None => format!(", {} after it was enqueued", span((self.asked_at - since).as_seconds_f64())),
                };
                MessageStatus { finding: cause.cloned(), ..Stuck.because(sentence + &why) }
            }
        };
        status.next(format!("jetbox status --queue {}", self.queue.name))
    }
}
