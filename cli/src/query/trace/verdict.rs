//! The one sentence that a trace comes to.

use chrono::DateTime;
use uuid::Uuid;

use super::{Journey, State};
use crate::output::{counted, moment, operand};
use crate::query::fate::Fate;
use crate::query::observed::at_least;
use crate::query::queues::Queue;

/// Also the command to run next. `out_of_sight` says why part of the chain may not be among the messages.
pub(super) fn reach(
    id: &str,
    messages: &[Journey],
    truncated: bool,
    queues: &[Queue],
    searched: &[String],
    out_of_sight: Option<&str>,
) -> (State, String, Option<String>) {
    let reached = if messages.is_empty() { of_nothing(id, queues, searched) } else { of_some(id, messages, truncated) };
    let here = match reached.0 {
        State::Done => "all is done",
        State::NeverEnqueued | State::MayHaveBeenPruned => "nothing has that id",
        _ => return reached,
    };
    let searched = searched.join(" and ");
    out_of_sight.map_or(reached, |why| {
        (State::NotChecked, format!("Not fully checked: in {searched} {here}, but {why}."), None)
    })
}

fn of_nothing(id: &str, queues: &[Queue], searched: &[String]) -> (State, String, Option<String>) {
    // A generated message id tells when it was made.
    let made = Uuid::parse_str(id).ok().filter(|id| id.get_version_num() == 7).and_then(|id| id.get_timestamp());
    let made = made.and_then(|time| DateTime::from_timestamp(time.to_unix().0.cast_signed(), time.to_unix().1));
    match queues.iter().filter_map(|queue| queue.pruned_through).max() {
        Some(pruned) if made.is_none_or(|made| made <= pruned) => (
            State::MayHaveBeenPruned,
            format!(
                "May have been pruned: nothing has the id {id}, but messages up to {} are no longer kept.",
                moment(pruned)
            ),
            None,
        ),
        _ => (
            State::NeverEnqueued,
            format!(
                "Never enqueued: no committed message in {} has the id {id}, and none can have been pruned. Look at \
                 the producer or, if it has another database, give that with --database-url.",
                searched.join(" or ")
            ),
            None,
        ),
    }
}

fn of_some(id: &str, messages: &[Journey], truncated: bool) -> (State, String, Option<String>) {
    let count = |count: usize| at_least(counted(count, "message"), truncated);
    let standings = messages.iter().flat_map(|journey| {
        journey
            .standing
            .iter()
            .chain(journey.consumers.iter().map(|leg| &leg.standing))
            .map(move |standing| (journey, standing))
    });
    let behind = standings.clone().filter(|(_, standing)| !standing.is_cause).count();
    // Reversed, because of equal ones the last wins, and the earliest is the one to act on.
    let worst = standings.rev().max_by_key(|(_, standing)| (standing.state, standing.is_cause));
    let Some((journey, standing)) = worst else {
        let summary = format!("Published: {}, on a queue with no known consumer.", count(messages.len()));
        return (State::InFlight, summary, Some("jetbox doctor".to_owned()));
    };

    let subject = format!("{} {}", journey.event_type.as_deref().unwrap_or("Message"), journey.message_id);
    let sentence = format!("{subject} {}", standing.sentence.strip_suffix('.').unwrap_or(&standing.sentence));
    let is_only_published = |journey: &&Journey| journey.consumers.is_empty() && journey.standing.is_none();
    let again = Some(format!("jetbox trace {}", operand(id)));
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
                None => format!("Done: {} processed by every consumer.", count(messages.len())),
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
