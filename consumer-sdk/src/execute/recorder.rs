//! Parks a message that has no outcome yet, records why, and acknowledges it only once that has committed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use uuid::Uuid;

use super::attempt::Unpark;
use crate::ack::Acks;
use crate::api::{Failure, Mode, Next, Order, Retry};
use crate::decide::{Cost, Event, Policy, State, decide};
use crate::inbound::{BoundHandler, Received, Report, Route};
use crate::schedule::{Breaker, Breakers, Job, Runs, lane_of};
use crate::store::{Connection, Wait};

/// A target that is gone pauses the consumer. It gets no message for this long, until the instance has seen the pause.
const UNTIL_PAUSED: Duration = Duration::from_secs(3);
/// If the consumer has tenants, only the tenant whose target is gone waits. One of its messages is tried this often.
const WHILE_GONE: Duration = Duration::from_secs(60);

pub(crate) struct Recorder {
    pub order: Order,
    /// How this instance appears in reports.
    pub instance: String,
    /// Identifies this process across database sessions, so that an attempt that an outage cut short is not mistaken
    /// for a crash.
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

    /// The parked rows of these jobs. A fresh job usually has none.
    pub(super) fn rows_of<'a>(&'a self, jobs: &'a [Arc<Job>]) -> Unpark<'a> {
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
        // A parked message that has an outcome is only a leftover row. The broker did not deliver it twice.
        if job.is_fresh() {
            self.report.duplicate(&job.message);
            job.partition.expect_duplicates();
        }
    }

    /// Parks a lane's fresh jobs, because an earlier message of their aggregate holds the first of them.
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
        // The message that held them may have finished in the meantime, so look for due messages now.
        self.runs.expect(Duration::ZERO);
        Ok(())
    }

    /// Parks the message if it is not parked yet. Returns false, and finishes the job, if it has an outcome already.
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
        // Send the ack now: an at-most-once call may come next, and is promised to run after its ack.
        self.acks.flush().await;
        Ok(true)
    }

    /// Whether a message may go to the handler now. A back-off can begin while a message waits for its slot.
    pub(super) fn admits(&self, handler: &BoundHandler, job: &Job) -> bool {
        self.breakers.of(handler.index).admits(job.message.tenant.key, Instant::now())
    }

    /// Tells the handler's circuit breaker whether the target could be reached, and whether it asked for a back-off.
    /// Returns false if it could not be reached.
    pub(super) fn has_reached(&self, handler: &BoundHandler, job: &Job, failure: Option<&Failure>) -> bool {
        let (mut breaker, now) = (self.breakers.of(handler.index), Instant::now());
        if let Some(failure) = failure.filter(|failure| failure.next == Next::Wait) {
            if breaker.all.could_not_reach(&failure.error, now) {
                self.report.trouble("cannot reach the target; messages wait, and no attempts are counted", failure);
            }
            return false;
        }
        if breaker.all.reached() {
            self.report.note("the target can be reached again");
        }
        let back_off = failure.and_then(|failure| match failure.next {
            Next::RetryAfter(delay) if handler.calls_out() => Some((delay, failure)),
            Next::Gone if breaker.has_tenants() => Some((WHILE_GONE, failure)),
            Next::Gone => Some((UNTIL_PAUSED, failure)),
            _ => None,
        });
        let tenant = job.message.tenant.key;
        if let Some((_, failure)) =
            back_off.filter(|(length, failure)| breaker.back_off(tenant, *length, &failure.error, now))
        {
            self.report.trouble("the target asks for a back-off; messages wait, and no attempts are counted", failure);
        }
        true
    }

    pub(super) fn succeeded(&self, handler: &BoundHandler, jobs: &[Arc<Job>], began: Instant) {
        let (mut breaker, now) = (self.breakers.of(handler.index), Instant::now());
        for Job { message, .. } in jobs.iter().map(Arc::as_ref) {
            if breaker.succeeded(message.tenant.key, message.failed_at().is_some(), began, now) {
                self.report.note("a handler works again; back to full speed");
            }
        }
    }

    /// Asks the handler's breaker whether this failure counts.
    pub(super) fn weigh(&self, handler: &BoundHandler, job: &Job, failure: Failure) -> Event {
        let (message, tenant, now) = (&job.message, job.message.tenant.key, Instant::now());
        let aggregate = lane_of(Order::Strict, 0, message.aggregate(), &message.id).aggregate;
        let mut breaker = self.breakers.of(handler.index);
        let had_outage = breaker.has_outage(tenant, now);
        let is_overdue = breaker.all.is_past_limit((Utc::now() - message.delivered_at).to_std().unwrap_or_default());
        let counts = match failure.next {
            Next::Gone => is_overdue && breaker.has_tenants(),
            Next::NotYet => false,
            Next::RetryAfter(_) if handler.calls_out() => is_overdue,
            Next::RetryAfter(_) if breaker.waits_with_others(tenant, aggregate, now) && !is_overdue => false,
            Next::Unclaimed => {
                breaker.unclaimed(tenant, &failure.error, now);
                true
            }
            next => breaker.failed(tenant, aggregate, message.failed_at(), &failure.error, now) || next == Next::Reject,
        };
        if !had_outage && breaker.has_outage(tenant, now) {
            self.report.outage(message, &failure.error);
        }
        Event::Failed { failure, counts }
    }

    /// What must work again before the message, as a dead letter, gets another try: the handler, or the handler for its
    /// tenant. And whether that has an outage.
    fn outage_of(&self, handler: &BoundHandler, message: &Received, is_unavailable: bool) -> (String, bool) {
        let (breakers, tenant, now) = (self.breakers.of(handler.index), message.tenant.key, Instant::now());
        if breakers.suspect_since(now).is_some() {
            return (handler.name.clone(), true);
        }
        // The breaker needs failures of several aggregates to detect an outage. With little traffic it never sees
        // that many, so a target's own word that it is unavailable counts too.
        let is_down = |breaker: &Breaker| is_unavailable && !breaker.has_worked_since(message.failed_at());
        if !breakers.has_tenants() {
            return (handler.name.clone(), is_down(&breakers.all));
        }
        let has_outage = breakers.own(tenant).is_some_and(|own| is_down(own) || own.suspect_since(now).is_some());
        (tenant.scope(&handler.name), has_outage)
    }

    /// Decides what follows `event`, and commits that. `took` is how long the handler ran, if it did.
    pub(super) async fn record(
        &self,
        connection: &mut Connection,
        job: &Job,
        event: Event,
        took: Option<Duration>,
    ) -> sqlx::Result<()> {
        let next = if let Event::Failed { failure, .. } = &event { Some((failure.next, &failure.error)) } else { None };
        if let Some((Next::Gone, error)) = next.filter(|_| job.message.tenant.name.is_none()) {
            connection.pause_for_target(&format!("the target is gone: {error}")).await?;
            self.report.trouble("the target is gone, so the consumer is paused until `jetbox consumer resume`", error);
        }
        if !self.give_row(connection, job).await? {
            return Ok(());
        }
        let (message, handler) = (&job.message, job.message.handler());
        let is_unavailable = matches!(next, Some((Next::Unavailable, _)));
        let outage = handler.map(|handler| self.outage_of(handler, message, is_unavailable));
        let outage = outage.as_ref().map(|(scope, is_outage)| (&**scope, *is_outage));
        let policy = Policy {
            order: self.order,
            retry: handler.map_or_else(Retry::default, |handler| handler.retry),
            at_most_once: handler.is_some_and(|handler| handler.mode == Mode::CallAtMostOnce),
        };
        let decision = decide(message.history(), event, policy, fastrand::f64());
        connection
            .record(job.partition.lease, message, &decision, took.map(|took| (took, &*self.instance)), outage)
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
