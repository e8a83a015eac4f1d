//! A worker's state, and the steps that all kinds of turn share: waiting at a gate, and claiming messages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use jetbox_runtime::recovery::Pulse;
use tokio::time::timeout;

use super::attempt::Attempts;
use super::gates::Gates;
use super::recorder::Recorder;
use super::tokens::Tokens;
use crate::api::Order;
use crate::inbound::{BoundHandler, Received, Route};
use crate::schedule::{Ending, Job, Scheduler, Turn};
use crate::store::{Claim, Claimed, Connection};

pub(super) const PULSE_INTERVAL: Duration = Duration::from_secs(5);

/// What one worker needs for its turns.
pub(crate) struct Runner {
    pub scheduler: Arc<Scheduler>,
    pub connection: Connection,
    pub attempts: Arc<Attempts>,
    pub recorder: Arc<Recorder>,
    pub gates: Arc<Gates>,
    /// Set if any handler's messages are claimed by another process.
    pub tokens: Option<Arc<Tokens>>,
    pub pulse: Pulse,
    pub next: NextTurn,
}

/// A busy worker takes its next turn before it commits, and sends that turn's claim in the same round trip.
#[derive(Default)]
pub(crate) struct NextTurn {
    pub(super) taken: Option<(Turn, Vec<Arc<Job>>)>,
    /// Whether this turn had to wait at a gate. The next turn probably would too, and waiting gives up its claim.
    pub(super) has_waited: bool,
}

/// Why a turn ends early.
pub(super) enum Stop {
    Ended(Ending),
    Database(sqlx::Error),
}

pub(super) const NOTHING_RAN: Stop = Stop::Ended(Ending::NothingRan);

impl From<sqlx::Error> for Stop {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

/// A turn's jobs, sorted by the result of their claims.
#[derive(Default)]
pub(super) struct Claims {
    /// The jobs that the handler gets.
    pub claimed: Vec<Arc<Job>>,
    /// A token for each of those, if another process claims them.
    pub tokens: Vec<String>,
    pub duplicates: Vec<Arc<Job>>,
    /// The first held job of each lane that has one. They are all fresh, and still have to be parked.
    pub held: Vec<Arc<Job>>,
}

impl Runner {
    /// Waits for `event`, and gives the connection back if that takes any time. It ends the turn if the job's
    /// partition is handed over in the meantime.
    pub(super) async fn wait<T>(&mut self, job: &Job, event: impl Future<Output = T>) -> Result<T, Stop> {
        // Unconstrained, or Tokio would now and then report a free gate as busy, to make this task yield.
        let mut event = std::pin::pin!(tokio::task::unconstrained(event));
        if let Some(result) = event.as_mut().now_or_never() {
            return Ok(result);
        }
        self.connection.give_back().await;
        self.next.has_waited = true;
        loop {
            self.pulse.beat();
            if let Ok(result) = timeout(PULSE_INTERVAL, job.partition.stopping.run_until_cancelled(&mut event)).await {
                return result.ok_or(NOTHING_RAN);
            }
        }
    }

    pub(super) fn claim_for(&self, job: &Job) -> Claim {
        match job.message.route {
            Route::Ignore => Claim::Ignored,
            _ if self.recorder.order == Order::None => Claim::Unordered,
            _ => Claim::InOrder,
        }
    }

    /// Takes the next turn early if that may save a round trip. Returns its job if the commit can carry its claim.
    pub(super) fn take_ahead(&mut self, handler: &BoundHandler) -> Option<Arc<Job>> {
        if !handler.commits_singly() || self.next.has_waited || self.connection.is_due_back() {
            return None;
        }
        let [job] = &self.next.taken.insert(self.scheduler.take_ahead()?).1[..] else { return None };
        (job.is_fresh() && job.message.handler().is_some() && !job.is_over()).then(|| job.clone())
    }

    /// Claims the jobs in the worker's transaction. If none of them may run, it deals with them all and ends the turn.
    pub(super) async fn claim(&mut self, jobs: &[Arc<Job>]) -> Result<Claims, Stop> {
        let verdicts = self.connection.claim(&messages(jobs), self.claim_for(&jobs[0])).await?;
        let (mut claims, mut outdated, mut overtakes) = (Claims::default(), Vec::new(), false);
        for (job, verdict) in jobs.iter().cloned().zip(verdicts) {
            let is_behind_held = claims.held.last().is_some_and(|held| held.lane == job.lane);
            match verdict {
                Claimed::Yes => {
                    // Its predecessor can be held while it is not: if the holder went away between the two claims, or
                    // if the predecessor has a reused id. Running it now would break the order.
                    overtakes |= is_behind_held;
                    claims.claimed.push(job);
                }
                Claimed::Duplicate => claims.duplicates.push(job),
                Claimed::Held if is_behind_held => {}
                Claimed::Held if job.is_fresh() => claims.held.push(job),
                Claimed::Held | Claimed::Changed => outdated.push((job, verdict)),
            }
        }
        if overtakes || !outdated.is_empty() {
            self.connection.rollback().await?;
            if overtakes {
                limit_batches(jobs, 1);
            }
            for (job, verdict) in outdated {
                job.cancel_run();
                if verdict == Claimed::Held {
                    self.connection.hold_again(job.partition.lease, &job.message.id).await?;
                    self.connection.commit().await?;
                }
            }
        } else if claims.claimed.is_empty() {
            self.commit_unrun(&claims.duplicates).await?;
            self.settle_others(&claims).await?;
        } else {
            return Ok(claims);
        }
        Err(NOTHING_RAN)
    }

    /// Finishes jobs that need no handler: their outcome is in the open transaction, or was committed earlier.
    pub(super) async fn commit_unrun(&mut self, jobs: &[Arc<Job>]) -> sqlx::Result<()> {
        if !jobs.is_empty() {
            self.recorder.rows_of(jobs).run(&mut self.connection, None).await?;
            let proof = self.connection.commit().await?;
            jobs.iter().for_each(|job| job.finish(&proof));
        }
        Ok(())
    }

    /// After the commit, reports the duplicates and parks the held jobs.
    pub(super) async fn settle_others(&mut self, claims: &Claims) -> sqlx::Result<()> {
        claims.duplicates.iter().for_each(|job| self.recorder.duplicate(job));
        for held in &claims.held {
            self.recorder.hold(&mut self.connection, &self.scheduler.take_remaining(held.lane)).await?;
        }
        Ok(())
    }
}

pub(super) fn messages(jobs: &[Arc<Job>]) -> Vec<&Received> {
    jobs.iter().map(|job| &job.message).collect()
}

/// From now on, none of these jobs runs in a turn of more than `limit` messages.
pub(super) fn limit_batches(jobs: &[Arc<Job>], limit: usize) {
    jobs.iter().for_each(|job| job.notes().batch_limit = Some(limit));
}
