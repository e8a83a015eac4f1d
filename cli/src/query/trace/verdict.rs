//! The one sentence that a trace comes to.

use chrono::DateTime;
use uuid::Uuid;

use super::{Journey, Search, State};
use crate::output::{counted, moment};
use crate::query::fate::Fate;
use crate::query::observed::at_least;
use crate::query::queues::Queue;

/// A state, a summary, and the command to run next.
type Reached = (State, String, Option<String>);

/// `left_out` says why part of the chain may not be among the messages.
pub(super) fn qualify(
    state: State,
    summary: String,
    searched: &[String],
    left_out: Option<&String>,
) -> (State, String) {
    let (why, here) = match (left_out, state) {
        (Some(why), State::Done) => (why, "all is done"),
        (Some(why), State::NeverEnqueued | State::MayHaveBeenPruned) => (why, "nothing has that id"),
        _ => return (state, summary),
    };
    (State::NotChecked, format!("Not fully checked: in {} {here}, but {why}.", searched.join(" and ")))
}

pub(super) fn of_nothing(search: &Search, queues: &[Queue], searched: &[String]) -> Reached {
    let (what, unsearched) = match search {
        Search::Id(id) => (
            format!("{id} as its message id, aggregate id or correlation id"),
            " Payloads and headers were not searched; for a header, use jetbox trace --header NAME=VALUE.",
        ),
        Search::Header(..) => (format!("the header {}", search.text()), " An erased message has no headers."),
    };
    // A generated message id tells when it was made.
    let made =
        Uuid::parse_str(&search.text()).ok().filter(|id| id.get_version_num() == 7).and_then(|id| id.get_timestamp());
    let made = made.and_then(|time| DateTime::from_timestamp(time.to_unix().0.cast_signed(), time.to_unix().1));
    match queues.iter().filter_map(|queue| queue.pruned_through).max() {
        Some(pruned) if made.is_none_or(|made| made <= pruned) => (
            State::MayHaveBeenPruned,
            format!(
                "May have been pruned: nothing has {what}, but messages up to {} are no longer kept.{unsearched}",
                moment(pruned)
            ),
            None,
        ),
        _ => (
            State::NeverEnqueued,
            format!(
                "Never enqueued as such: no committed message in {} has {what}, and none can have been pruned.{unsearched} \
                 If the producer has another database, give that with --database-url.",
                searched.join(" or ")
            ),
            None,
        ),
    }
}

pub(super) fn of_some(search: &Search, messages: &[Journey], matched: usize, truncated: bool) -> Reached {
    let count = counted(matched, "message");
    let standings = messages.iter().flat_map(|journey| journey.standings().map(move |standing| (journey, standing)));
    let behind = standings.clone().filter(|(_, standing)| !standing.is_cause).count();
    // Reversed, because of equal ones the last wins, and the earliest is the one to act on.
    let worst = standings.rev().max_by_key(|(_, standing)| (standing.state, standing.is_cause));
    let Some((journey, standing)) = worst else {
        let summary = format!("Published: {count}, on a queue with no known consumer.");
        return (State::InFlight, summary, Some("jetbox doctor".to_owned()));
    };

    let subject = format!("{} {}", journey.event_type.as_deref().unwrap_or("Message"), journey.message_id);
    let sentence = format!("{subject} {}", standing.sentence.strip_suffix('.').unwrap_or(&standing.sentence));
    let is_only_published = |journey: &&Journey| journey.consumers.is_empty() && journey.standing.is_none();
    let again = Some(search.command());
    match standing.state {
        State::Stuck if standing.is_cause && behind > 0 => (
            State::Stuck,
            format!("Stuck: {sentence}. It holds {} more.", at_least(behind, truncated)),
            standing.command.clone(),
        ),
        State::Stuck => (State::Stuck, format!("Stuck: {sentence}."), standing.command.clone()),
        State::Scheduled => (State::Scheduled, format!("Not due yet: {sentence}."), None),
        State::InFlight => (State::InFlight, format!("On its way: {sentence}."), standing.command.clone().or(again)),
        State::NotChecked => (State::NotChecked, format!("Not fully checked: {sentence}."), None),
        _ if messages.iter().any(|journey| is_only_published(&journey)) => {
            let unread = messages.iter().find(is_only_published).expect("there is one");
            let summary = format!(
                "Only published: {} {} is on queue {}, which has no known consumer.",
                unread.event_type.as_deref().unwrap_or("Message"),
                unread.message_id,
                unread.queue
            );
            (State::InFlight, summary, Some("jetbox doctor".to_owned()))
        }
        _ => {
            let is_processed = |journey: &&Journey| journey.consumers.iter().all(|leg| leg.fate == Fate::Processed);
            let summary = match messages.iter().find(|journey| !is_processed(journey) || journey.standing.is_some()) {
                None => format!("Done: {count} processed by every consumer."),
                Some(odd) => {
                    let leg = odd.consumers.iter().find(|leg| leg.fate != Fate::Processed).map(|leg| &leg.standing);
                    let why = odd.standing.as_ref().or(leg).map_or("", |standing| &standing.sentence);
                    format!("Done, but {} {why}.", odd.message_id)
                }
            };
            (State::Done, summary, None)
        }
    }
}
