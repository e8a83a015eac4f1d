//! Sums up a trace as one state, one sentence, and the command to run next.

use chrono::DateTime;
use uuid::Uuid;

use super::{Journey, Leg, MessageStatus, Search, State};
use crate::output::{counted, moment};
use crate::query::fate::Fate;
use crate::query::observed::at_least;
use crate::query::queues::Queue;

/// Turns "done" or "not found" into "not checked" if `left_out` gives a reason why part of the chain may be missing.
pub(super) fn qualify(overall: MessageStatus, searched: &[String], left_out: Option<&String>) -> MessageStatus {
    let (why, here) = match (left_out, overall.state) {
        (Some(why), State::Done) => (why, "all is done"),
        (Some(why), State::NeverEnqueued | State::MayHaveBeenPruned) => (why, "nothing has that id"),
        _ => return overall,
    };
    let places = if searched.is_empty() { "the inboxes".to_owned() } else { searched.join(" and ") };
    State::NotChecked.because(format!("Not fully checked: in {places} {here}, but {why}."))
}

pub(super) fn of_nothing(
    search: &Search,
    queues: &[Queue],
    searched: &[String],
    loss: Option<&String>,
) -> MessageStatus {
    let (what, unsearched) = match search {
        Search::Id(id) => (
            format!("{id} as its message id, aggregate id or correlation id"),
            " Payloads and headers were not searched; for a header, use jetbox trace --header NAME=VALUE.",
        ),
        Search::Header(..) => (format!("the header {}", search.text()), " An erased message has no headers."),
    };
    if let Some(loss) = loss {
        return State::MayHaveBeenPruned.because(format!("May have been lost: nothing has {what}, but {loss}."));
    }
    if searched.is_empty() {
        return State::NeverEnqueued.because(format!(
            "Not found: no consumer has had a message with {what}, or it is pruned, and none waits on a stream."
        ));
    }
    // A generated message id is a UUIDv7, which has the time that it was made, and so shows whether it can have been
    // pruned.
    let made =
        Uuid::parse_str(&search.text()).ok().filter(|id| id.get_version_num() == 7).and_then(|id| id.get_timestamp());
    let made = made.and_then(|time| DateTime::from_timestamp(time.to_unix().0.cast_signed(), time.to_unix().1));
    match queues.iter().filter_map(|queue| queue.pruned_through).max() {
        Some(pruned) if made.is_none_or(|made| made <= pruned) => State::MayHaveBeenPruned.because(format!(
            "May have been pruned: nothing has {what}, but messages up to {} are no longer kept.{unsearched}",
            moment(pruned)
        )),
        _ if queues.iter().any(|queue| queue.is_foreign) => State::NeverEnqueued.because(format!(
            "Not found: no committed message in {} has {what}. Nor has one from a foreign stream, unless it is pruned.\
             {unsearched} If the producer has another database, give that with --database-url.",
            searched.join(" or ")
        )),
        _ => State::NeverEnqueued.because(format!(
            "Never enqueued as such: no committed message in {} has {what}, and none can have been pruned.{unsearched} \
             If the producer has another database, give that with --database-url.",
            searched.join(" or ")
        )),
    }
}

pub(super) fn of_some(search: &Search, messages: &[Journey], matched: usize, truncated: bool) -> MessageStatus {
    let count = counted(matched, "message");
    let no_consumer = |summary: String| State::InFlight.because(summary).next("jetbox doctor".to_owned());
    let statuses = messages.iter().flat_map(|journey| journey.statuses().map(move |status| (journey, status)));
    let behind = statuses.clone().filter(|(_, status)| !status.is_cause).count();
    // `max_by_key` returns the last of equal items, and the earliest message is the one to act on, so reverse them.
    let Some((journey, worst)) = statuses.rev().max_by_key(|(_, status)| (status.state, status.is_cause)) else {
        return no_consumer(format!("Published: {count}, on a queue with no known consumer."));
    };

    let sentence = format!("{} {}.", journey.subject(), worst.sentence.strip_suffix('.').unwrap_or(&worst.sentence));
    let is_only_published = |journey: &&Journey| journey.consumers.is_empty() && journey.status.is_none();
    let is_unprocessed = |leg: &&Leg| leg.fate != Fate::Processed;
    match (worst.state, messages.iter().find(is_only_published)) {
        (State::Stuck, _) if worst.is_cause && behind > 0 => MessageStatus {
            sentence: format!("Stuck: {sentence} It holds {} more.", at_least(behind, truncated)),
            ..worst.clone()
        },
        (State::Stuck, _) => MessageStatus { sentence: format!("Stuck: {sentence}"), ..worst.clone() },
        (State::Scheduled, _) => State::Scheduled.because(format!("Not due yet: {sentence}")),
        (State::InFlight, _) => State::InFlight
            .because(format!("On its way: {sentence}"))
            .next(worst.command.clone().unwrap_or(search.command())),
        (State::NotChecked, _) => State::NotChecked.because(format!("Not fully checked: {sentence}")),
        (_, Some(unread @ Journey { queue, .. })) => no_consumer(format!(
            "Only published: {} is on queue {queue}, which has no known consumer.",
            unread.subject()
        )),
        (_, None) => {
            let exception = messages.iter().find_map(|one| {
                let why = one.status.as_ref().or(one.consumers.iter().find(is_unprocessed).map(|leg| &leg.status))?;
                Some(format!("Done, but {} {}.", one.message_id, why.sentence))
            });
            State::Done.because(exception.unwrap_or(format!("Done: {count} processed by every consumer.")))
        }
    }
}
