//! Messages that run from the database: retries, released followers, and those whose attempt is recorded ahead.

use super::Worker;
use super::attempt::{Attempted, History, Try};
use crate::arrival::Arrival;
use crate::job::{Job, Source};
use crate::routes::Route;
use crate::store::Claim;

impl Worker<'_> {
    pub(super) async fn parked(&mut self, job: &Job, id: &str) -> sqlx::Result<()> {
        let instance = &self.term.instance;
        let Some(row) = self.link.take_parked(job.owned.lease, id).await? else {
            return self.link.commit().await.map(drop);
        };
        let mut arrival =
            Arrival::new(&instance.routes, row.body.into(), row.traceparent, row.stream_sequence, row.enqueued_at);
        arrival.delivered_at = row.delivered_at;

        let (handler, envelope) = match &arrival.route {
            Route::Handle(handler, envelope) => (handler, envelope),
            Route::Unknown(why) => return self.wait_for_handler(job, &arrival, why).await,
            Route::Unreadable(why) => return self.bury_unreadable(job, &arrival, why).await,
            Route::Ignore => {
                self.link.claim(&[&arrival], Claim::Ignored { parked: true }).await?;
                let released = self.link.unpark(job.owned.lease, id, None, &instance.name).await?;
                self.link.commit().await?;
                instance.report.ignored(&arrival);
                self.follow_with(job, released);
                return Ok(());
            }
        };

        let died_running = row.running_in.is_some_and(|process| process != instance.process);
        let alone = died_running || row.crashes > 0;
        let history = History {
            attempts: row.attempts.unsigned_abs(),
            strikes: row.strikes.unsigned_abs(),
            crashes: row.crashes.unsigned_abs(),
            record_ahead: alone || handler.is_at_most_once() || job.owned.is_wary(),
            alone,
        };
        let next = Try { job, arrival: &arrival, envelope, parked: Some(history) };
        if handler.is_at_most_once() && row.running_in.is_some() && self.unrecorded.is_none() {
            return self.bury_interrupted(&next).await;
        }
        // Any of the messages that ran together could have done it. Only one that ran alone is charged.
        if died_running && row.running_alone {
            return self.charge_crash(handler, &next).await;
        }
        match self.attempt(handler, std::slice::from_ref(&next)).await? {
            Attempted::Failed(ran) => self.fail(handler, &next, ran).await.map(drop),
            _ => Ok(()),
        }
    }

    /// Puts released messages straight into the lane, so that a long one drains without waiting for the next search.
    pub(super) fn follow_with(&self, job: &Job, released: Vec<String>) {
        let queued = released.into_iter().take(1).filter_map(|id| self.term.due.queue(id));
        let jobs: Vec<_> = queued.map(|queued| Job::new(&job.owned, job.lane, Source::Parked(queued))).collect();
        self.term.scheduler.push(jobs);
    }
}
