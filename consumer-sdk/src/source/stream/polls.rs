//! Tells the relay how far the consumer is, so that the outbox keeps what it needs. The answer shows a partition that
//! its last message is missing, which no later one would.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use jetbox_runtime::BrokerError;
use jetbox_runtime::log::{self, Heads, Place, Question};
use jetbox_runtime::nats::Stream;
use jetbox_runtime::trouble::{Cause, Work};
use tokio::sync::Notify;
use uuid::Uuid;

use super::ends::{CLOCK_MARGIN, LatestEnds};
use crate::inbound::Report;
use crate::store::Roster;

const PATIENCE: Duration = Duration::from_secs(2);
const LAST_PATIENCE: Duration = Duration::from_millis(500);
/// Between two polls: while the stream or the checkpoints move, and otherwise.
const PAUSES: (Duration, Duration) = (Duration::from_millis(900), Duration::from_secs(15));
/// A receipt comes a moment after its message, so polls go on for this long after the stream has changed.
const AFTER_A_CHANGE: Duration = Duration::from_secs(3);

pub(crate) struct Polls {
    stream: Stream,
    ends: LatestEnds,
    /// The queue's id, while the stream cannot be asked.
    source: Uuid,
    state: Mutex<State>,
    renewed: Notify,
}

struct State {
    place: Place,
    heads: Option<Arc<Heads>>,
    /// A number that the relay has given, and when it was asked.
    goal: Option<(i64, Instant)>,
    /// The checkpoints have passed all that had been published by this time.
    whole_at: Option<Instant>,
}

impl Polls {
    pub fn new(
        stream: &Stream,
        ends: &LatestEnds,
        consumer: &str,
        identity: Uuid,
        source: Uuid,
        start_at: Option<DateTime<Utc>>,
    ) -> Self {
        let since = start_at.and_then(|start| start.checked_sub_signed(CLOCK_MARGIN));
        let place = Place { consumer: consumer.to_owned(), identity, witness: Uuid::nil(), numbers: Vec::new(), since };
        let state = Mutex::new(State { place, heads: None, goal: None, whole_at: None });
        Self { stream: stream.clone(), ends: ends.clone(), source, state, renewed: Notify::new() }
    }

    /// Takes the stored checkpoints. Numbers that are only in memory could be lost with the process.
    pub fn hear(&self, roster: &Roster) {
        let mut state = self.state.lock().unwrap();
        state.place.witness = roster.witness;
        state.place.numbers.clone_from(&roster.numbers);
        if let Some((_, asked_at)) = state.goal.take_if(|(number, _)| roster.lowest_number >= *number) {
            state.whole_at = Some(asked_at);
        }
        self.renewed.notify_one();
    }

    pub(super) fn heads(&self) -> Option<Arc<Heads>> {
        self.state.lock().unwrap().heads.clone()
    }

    /// How long ago no partition lacked a message, if that is known.
    pub fn since_lacking_nothing(&self) -> Option<Duration> {
        self.state.lock().unwrap().whole_at.map(|time| time.elapsed())
    }

    /// Or what the consumer has finished since its last poll would count as its backlog while it is down.
    pub async fn report_last(&self, roster: &Roster) {
        self.hear(roster);
        let _ = self.poll(self.place(), LAST_PATIENCE).await;
    }

    pub async fn run(self: Arc<Self>, work: Work, report: Arc<Report>) {
        let (mut reported, mut polled_at) = (None, None::<Instant>);
        let (mut last_end, mut changed_at) = (None, Instant::now());
        loop {
            self.renewed.notified().await;
            let (place, end) = (self.place(), self.ends.get().map(|ends| (ends.last, ends.gone_through)));
            if std::mem::replace(&mut last_end, end) != end {
                changed_at = Instant::now();
            }
            let has_news = reported.as_ref() != Some(&place) || changed_at.elapsed() < AFTER_A_CHANGE;
            if polled_at.is_some_and(|time| time.elapsed() < if has_news { PAUSES.0 } else { PAUSES.1 }) {
                continue;
            }
            polled_at = Some(Instant::now());
            let answer = self.poll(place.clone(), PATIENCE).await;
            // A relay that is down is no trouble of the consumer's, and other tasks report a broker that is.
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

    fn place(&self) -> Place {
        self.state.lock().unwrap().place.clone()
    }

    /// Returns whether a relay has answered.
    async fn poll(&self, place: Place, patience: Duration) -> Result<bool, BrokerError> {
        let (source, asked_at) = (self.ends.get().map_or(self.source, |ends| ends.label.source), Instant::now());
        let Some(heads) = log::ask::<Heads>(&self.stream, source, Question::Poll(place), patience).await? else {
            return Ok(false);
        };
        let mut state = self.state.lock().unwrap();
        state.goal.get_or_insert((heads.settled, asked_at));
        state.heads = Some(heads.into());
        Ok(true)
    }
}
