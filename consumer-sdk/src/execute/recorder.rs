//! Commits what became of a message that has no outcome, and only then acknowledges it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use uuid::Uuid;

use super::attempt::Unpark;
use crate::ack::Acks;
use crate::api::{Failure, Next, Order, Retry};
use crate::decide::{Cost, Event, Policy, State, decide};
use crate::inbound::{BoundHandler, Report, Route};
use crate::schedule::{Breakers, Job, Runs, lane_of};
use crate::store::{Connection, Wait};

/// A target that is gone gets no message for this long, by when the instance has seen that the consumer is paused.
const UNTIL_PAUSED: Duration = Duration::from_secs(3);

pub(crate) struct Recorder {
    pub order: Order,
    /// How this instance appears in reports.
    pub instance: String,
    /// Outlives database sessions, so that an attempt cut short by an outage is not taken for a crash.
    pub process: Uuid,
    /// Whether parking a message that has failed waits for another transaction that is running it.
    pub wait: Wait,
    pub report: Arc<Report>,
    pub breakers: Arc<Breakers>,
    pub runs: Arc<Runs>,
    pub acks: Arc<Acks>,
}

impl Recorder {
    fn holds(&self) -> bool {
        self.order != Order::None
    }

    /// The rows of those jobs that have one.
    pub(super) fn rows_of<'a>(&'a self, jobs: &[&'a Job]) -> Unpark<'a> {
        let mut unpark = Unpark { by: &self.instance, ..Unpark::default() };
        for job in jobs.iter().filter(|job| job.has_row()) {
            unpark.ids.push(&job.message.id);
            if !unpark.leases.contains(&job.partition.lease) {
                unpark.leases.push(job.partition.lease);
            }
        }
        unpark
    }

    pub(super) fn duplicate(&self, job: &Job) {
        // A parked message with an outcome is a row that was left over, and no copy.
        if job.is_fresh() {
            self.report.duplicate(&job.message);
            job.partition.expect_duplicates();
        }
    }

    /// Parks a lane's fresh jobs, of which the first is held.
    pub(super) async fn hold(&self, connection: &mut Connection, lane: &[Arc<Job>]) -> sqlx::Result<()> {
        let must_wait =
            |job: &&Arc<Job>| job.is_fresh() && !job.is_over() && !matches!(job.message.route, Route::Ignore);
        let jobs: Vec<_> = lane.iter().filter(must_wait).collect();
        let Some(first) = jobs.first() else { return Ok(()) };
        let messages: Vec<_> = jobs.iter().map(|job| &job.message).collect();
        let parked = connection.park(first.partition.lease, &messages, Wait::No, self.holds()).await?;
        let proof = connection.commit().await?;
        for (job, is_parked) in jobs.into_iter().zip(parked) {
            job.finish(&proof);
            if is_parked { self.report.held(&job.message) } else { self.duplicate(job) }
        }
        // What held them may have gone in the meantime.
        self.runs.expect(Duration::ZERO);
        Ok(())
    }

    /// Gives the message a row if it has none. False if it has an outcome instead, and so is finished.
    async fn give_row(&self, connection: &mut Connection, job: &Job) -> sqlx::Result<bool> {
        if job.has_row()
            || connection.park(job.partition.lease, &[&job.message], self.wait, self.holds()).await? == [true]
        {
            return Ok(true);
        }
        job.finish(&connection.commit().await?);
        self.duplicate(job);
        Ok(false)
    }

    /// Records an attempt before it begins. False if the message has an outcome already.
    pub(super) async fn begin_attempt(
        &self,
        connection: &mut Connection,
        job: &Job,
        alone: bool,
    ) -> sqlx::Result<bool> {
        if !self.give_row(connection, job).await? {
            return Ok(false);
        }
        connection.begin_attempt(job.partition.lease, &job.message.id, self.process, alone).await?;
        job.ack(&connection.commit().await?);
        job.notes().has_row = true;
        job.partition.count_recorded_attempt();
        // At once, for a call that runs at most once comes next.
        self.acks.flush().await;
        Ok(true)
    }

    /// Whether a message may go to the handler now. A rest can begin while a message waits for its slot.
    pub(super) fn admits(&self, handler: &BoundHandler) -> bool {
        self.breakers.of(handler.index).admits(Instant::now())
    }

    /// Tells the handler's breaker at once what a run has shown of its target. Returns whether it got as far as that.
    pub(super) fn has_reached(&self, handler: &BoundHandler, failure: Option<&Failure>) -> bool {
        let (mut breaker, now) = (self.breakers.of(handler.index), Instant::now());
        if let Some(failure) = failure.filter(|failure| failure.next == Next::Wait) {
            if breaker.could_not_reach(&failure.error, now) {
                self.report.trouble("cannot reach the target; messages wait, and no attempts are counted", failure);
            }
            return false;
        }
        if breaker.reached() {
            self.report.note("the target can be reached again");
        }
        let rest = failure.and_then(|failure| match failure.next {
            Next::RetryAfter(delay) if handler.calls_out() => Some((delay, failure)),
            Next::Gone => Some((UNTIL_PAUSED, failure)),
            _ => None,
        });
        if let Some((_, failure)) = rest.filter(|(length, failure)| breaker.back_off(*length, &failure.error, now)) {
            self.report.trouble("the target asks for a rest; messages wait, and no attempts are counted", failure);
        }
        true
    }

    pub(super) fn succeeded(&self, handler: &BoundHandler, began: Instant) {
        if self.breakers.of(handler.index).succeeded(began, Instant::now()) {
            self.report.note("a handler works again; back to full speed");
        }
    }

    /// Asks the handler's breaker whether this failure counts.
    pub(super) fn weigh(&self, handler: &BoundHandler, job: &Job, failure: Failure) -> Event {
        let (message, now) = (&job.message, Instant::now());
        let aggregate = lane_of(Order::Strict, 0, message.aggregate(), &message.id).aggregate;
        let mut breaker = self.breakers.of(handler.index);
        let had_outage = breaker.has_outage(now);
        let is_overdue = breaker.is_past_limit((Utc::now() - message.delivered_at).to_std().unwrap_or_default());
        let counts = match failure.next {
            Next::Gone | Next::NotYet => false,
            Next::RetryAfter(_) if handler.calls_out() => is_overdue,
            Next::RetryAfter(_) if breaker.waits_with_others(aggregate, now) && !is_overdue => false,
            Next::Unclaimed => {
                breaker.unclaimed(&failure.error, now);
                true
            }
            next => breaker.failed(aggregate, message.failed_at(), &failure.error, now) || next == Next::Reject,
        };
        if !had_outage && breaker.has_outage(now) {
            self.report.outage(message.event_type(), &failure.error);
        }
        Event::Failed { failure, counts }
    }

    /// `took` is for how long its handler has just run, if it has.
    pub(super) async fn record(
        &self,
        connection: &mut Connection,
        job: &Job,
        event: Event,
        took: Option<Duration>,
    ) -> sqlx::Result<()> {
        let next = if let Event::Failed { failure, .. } = &event { Some((failure.next, &failure.error)) } else { None };
        if let Some((Next::Gone, error)) = next {
            connection.pause_for_target(&format!("the target is gone: {error}")).await?;
            self.report.trouble("the target is gone, so the consumer is paused until `jetbox consumer resume`", error);
        }
        if !self.give_row(connection, job).await? {
            return Ok(());
        }
        let (message, handler) = (&job.message, job.message.handler());
        // With little traffic no run of aggregates shows an outage, but the target itself has said that it has one.
        let outage = handler.map(|handler| {
            let breaker = self.breakers.of(handler.index);
            let is_down =
                matches!(next, Some((Next::Unavailable, _))) && !breaker.has_worked_since(message.failed_at());
            (&*handler.name, is_down || breaker.suspect_since(Instant::now()).is_some())
        });
        let policy = Policy {
            order: self.order,
            retry: handler.map_or_else(Retry::default, |handler| handler.retry),
            at_most_once: handler.is_some_and(BoundHandler::is_at_most_once),
        };
        let decision = decide(message.history(), event, policy, fastrand::f64());
        connection
            .record(job.partition.lease, &message.id, &decision, took.map(|took| (took, &*self.instance)), outage)
            .await?;
        job.finish(&connection.commit().await?);
        if decision.holds {
            job.cancel_run();
        }

        let attempt = if decision.cost == Cost::Nothing { 0 } else { message.attempt() };
        match decision.state {
            State::Retrying { after } => {
                self.runs.expect(after);
                self.report.retrying(message, attempt, &decision.error, after);
            }
            State::Dead => self.report.dead(message, attempt, &decision.error),
            State::WaitingForHandler => self.report.unknown(message, &decision.error),
        }
        Ok(())
    }
}
