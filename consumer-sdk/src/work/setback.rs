//! What becomes of a message that did not succeed: another try, a wait, or the dead letters.

use std::time::Duration;

use super::Worker;
use super::attempt::Try;
use super::invoke::Ran;
use crate::arrival::Arrival;
use crate::failure::Next;
use crate::job::{self, Job};
use crate::routes::Bound;
use crate::store::{Committed, Setback, Wait};
use crate::{Failure, Order};

/// Each one costs the whole process, so a message gets fewer of these than of ordinary failures.
const CRASH_LIMIT: u32 = 3;

impl Worker<'_> {
    pub(super) async fn fail(&mut self, handler: &Bound, one: &Try<'_>, ran: Ran) -> sqlx::Result<Committed> {
        let instance = &self.term.instance;
        let Err(Failure { error, next }) = &ran.result else { unreachable!("only a failure is recorded as one") };
        if one.parked.is_none() && !self.link.park(one.job.owned.lease, &[one.arrival], Wait::Yes, true).await? {
            instance.report.duplicate(one.arrival);
            return self.link.commit().await;
        }

        let aggregate = job::hash((one.arrival.aggregate_type(), one.arrival.aggregate_id()));
        if *next != Next::Reject && handler.breaker.failed(aggregate) {
            instance.report.trouble("many aggregates fail in a row; slowing down, and counting no attempts", error);
        }
        let strike = !handler.breaker.is_open();
        let out_of_attempts = strike && one.history().strikes + 1 >= handler.retry.attempts;
        let retry_in = match *next {
            _ if out_of_attempts || handler.is_at_most_once() => None,
            Next::Retry => Some(handler.retry.delay(one.number())),
            Next::RetryAfter(delay) => Some(delay),
            Next::Reject => None,
        };
        let mut setback = self.setback(error, Some(ran.took), retry_in);
        setback.strike = strike;
        setback.holds &= !handler.is_at_most_once();
        self.record(one.job, one.arrival, one.number(), &setback, Some(&instance.name)).await
    }

    pub(super) async fn charge_crash(&mut self, handler: &Bound, one: &Try<'_>) -> sqlx::Result<()> {
        let history = one.history();
        let may_retry = history.crashes + 1 < CRASH_LIMIT && history.strikes + 1 < handler.retry.attempts;
        let retry_in = may_retry.then(|| handler.retry.delay(one.number()));
        let error = "the process died while it handled only this message";
        let setback = Setback { crash: true, ..self.setback(error, Some(Duration::ZERO), retry_in) };
        self.record(one.job, one.arrival, one.number(), &setback, None).await.map(drop)
    }

    pub(super) async fn bury_interrupted(&mut self, one: &Try<'_>) -> sqlx::Result<()> {
        let error = "outcome unknown: the call was interrupted, and its handler runs at most once";
        let setback = Setback { holds: false, ..self.setback(error, Some(Duration::ZERO), None) };
        self.record(one.job, one.arrival, one.number(), &setback, None).await.map(drop)
    }

    pub(super) async fn bury_unreadable(&mut self, job: &Job, arrival: &Arrival, why: &str) -> sqlx::Result<()> {
        // A parser's error can quote the bytes, so it is cleaned like a handler's.
        let failure = Failure::reject(why);
        let setback = self.setback(&failure.error, None, None);
        self.record(job, arrival, 0, &setback, None).await.map(drop)
    }

    pub(super) async fn wait_for_handler(&mut self, job: &Job, arrival: &Arrival, why: &str) -> sqlx::Result<()> {
        let holds = self.term.instance.settings.order != Order::None;
        let setback = Setback { dead: false, holds, ..self.setback(why, None, None) };
        self.record(job, arrival, 0, &setback, None).await.map(drop)
    }

    /// A retry after `retry_in`, or without it a dead letter.
    fn setback<'e>(&self, error: &'e str, ran_for: Option<Duration>, retry_in: Option<Duration>) -> Setback<'e> {
        let dead = retry_in.is_none();
        let holds = match self.term.instance.settings.order {
            Order::Strict => true,
            Order::PastDeadLetters => !dead,
            Order::None => false,
        };
        Setback { error, ran_for, strike: ran_for.is_some(), crash: false, dead, holds, retry_in }
    }

    async fn record(
        &mut self,
        job: &Job,
        arrival: &Arrival,
        attempt: u32,
        setback: &Setback<'_>,
        by: Option<&str>,
    ) -> sqlx::Result<Committed> {
        self.link.fail(job.owned.lease, &arrival.id, setback, by).await?;
        let proof = self.link.commit().await?;
        let report = &self.term.instance.report;
        match setback.retry_in {
            Some(delay) => report.retrying(arrival, attempt, setback.error, delay),
            None if setback.dead => report.dead(arrival, attempt, setback.error),
            None => report.unknown(arrival, setback.error),
        }
        Ok(proof)
    }
}
