//! Tells the relay how far the consumer has got, so that the outbox keeps what the consumer still needs.
//!
//! The relay answers with the number of each partition's last message. Only that shows a partition that its last
//! message is missing from the stream, because no later message comes to name it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::BrokerError;
use jetbox_runtime::log::{self, Heads, Parked, Place, Question};
use jetbox_runtime::trouble::Cause;

use super::context::Context;
use super::ends::with_clock_margin;
use crate::instance::Instance;
use crate::store::Roster;

const TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT_AT_SHUTDOWN: Duration = Duration::from_millis(500);
/// Between two polls while the stream or the checkpoints move.
const BUSY_PAUSE: Duration = Duration::from_millis(900);
const IDLE_PAUSE: Duration = Duration::from_secs(15);
/// The relay records a message a moment after publishing it, so polls stay frequent this long after the stream changes.
const AFTER_A_CHANGE: Duration = Duration::from_secs(3);

pub(crate) async fn poll_relay(context: Arc<Context>) {
    let (work, report) = (context.instance.work("reporting to the relay"), &context.instance.report);
    let (mut reported, mut polled_at) = (None, None::<Instant>);
    let (mut last_end, mut changed_at) = (None, Instant::now());
    loop {
        context.polls.renewed.notified().await;
        let (place, end) = (place(&context), context.ends().map(|ends| (ends.last, ends.gone_through)));
        if std::mem::replace(&mut last_end, end) != end {
            changed_at = Instant::now();
        }
        let has_news = reported.as_ref() != Some(&place) || changed_at.elapsed() < AFTER_A_CHANGE;
        if polled_at.is_some_and(|time| time.elapsed() < if has_news { BUSY_PAUSE } else { IDLE_PAUSE }) {
            continue;
        }
        polled_at = Some(Instant::now());
        let answer = poll(&context, place.clone(), TIMEOUT).await;
        // Only a missing permission is this task's trouble. A relay that is down is not the consumer's fault, and
        // other tasks report a broker that is down.
        match answer.as_ref().err().filter(|error| Cause::of_broker(error) == Cause::BrokerPermissions) {
            Some(error) => {
                if work.error().is_none() {
                    report.trouble("cannot report to the relay, so the outbox may prune what it needs", error);
                }
                work.failed(Cause::LogPermissions, &error.to_string());
            }
            None => work.succeeded(),
        }
        reported = answer.is_ok_and(|is_answered| is_answered).then_some(place);
    }
}

/// Without this, the messages finished since the last poll would count as backlog while the consumer is down.
pub(crate) async fn poll_before_leaving(context: &Context, roster: &Roster) {
    context.polls.update(roster);
    let _ = poll(context, place(context), TIMEOUT_AT_SHUTDOWN).await;
}

fn place(context: &Context) -> Place {
    let (Instance { settings, stored, .. }, state) = (&*context.instance, context.polls.state());
    let (consumer, since) = (settings.name.clone(), with_clock_margin(stored.start_at));
    let parked =
        state.parked.first_enqueued.map(|first_enqueued| Parked { messages: state.parked.messages, first_enqueued });
    Place { consumer, identity: stored.identity, witness: state.witness, numbers: state.numbers.clone(), since, parked }
}

/// Returns whether a relay has answered.
async fn poll(context: &Context, place: Place, timeout: Duration) -> Result<bool, BrokerError> {
    let (source, asked_at) = (context.ends().map_or(context.instance.source, |ends| ends.label.source), Instant::now());
    let Some(heads) = log::ask::<Heads>(&context.instance.stream, source, Question::Poll(place), timeout).await? else {
        return Ok(false);
    };
    let mut state = context.polls.state();
    state.goal.get_or_insert((heads.settled, asked_at));
    state.heads = Some(heads.into());
    Ok(true)
}
