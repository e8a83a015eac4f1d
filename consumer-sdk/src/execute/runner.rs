//! One turn: claim its messages, run their handler, and see that each has an outcome or is parked.

use std::iter::repeat;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::postgres::is_connection_lost;
use jetbox_runtime::recovery::Pulse;
use tokio::time::timeout;

use super::attempt::{Attempts, Concluded};
use super::gates::Gates;
use super::recorder::Recorder;
use crate::api::{Failure, Next, Order};
use crate::decide::{Event, Plan, Ran, plan};
use crate::inbound::{BoundHandler, GroupSize, Received, Route};
use crate::schedule::{Ending, Job, Scheduler, Turn};
use crate::store::{Claim, Claimed, Connection};

pub(super) const PULSE_INTERVAL: Duration = Duration::from_secs(5);
/// A handler whose connection is lost this often in a row, while the instance's own lives, is itself the cause.
const LOSSES_FORGIVEN: u32 = 3;

/// What one worker needs for its turns.
pub(crate) struct Runner {
    pub scheduler: Arc<Scheduler>,
    pub connection: Connection,
    pub attempts: Arc<Attempts>,
    pub recorder: Arc<Recorder>,
    pub gates: Arc<Gates>,
    pub pulse: Pulse,
    pub next: NextTurn,
}

/// A worker that is kept busy takes its next turn before it commits, and sends that claim with the commit.
#[derive(Default)]
pub(crate) struct NextTurn {
    pub(super) taken: Option<(Turn, Vec<Arc<Job>>)>,
    /// Set if this turn had to wait at a gate. The next one would too, and lose its claim there.
    has_waited: bool,
}

/// A turn's jobs, by what their claims came to.
#[derive(Default)]
pub(super) struct Claims<'a> {
    claimed: Vec<&'a Job>,
    duplicates: Vec<&'a Job>,
    /// The first held job of each lane that has one. These are fresh.
    held: Vec<&'a Job>,
    /// In a group, how long the handler took for each claimed job.
    times: Vec<Duration>,
}

impl Runner {
    pub(super) async fn take_turn(&mut self, jobs: &[&Job]) -> sqlx::Result<Ending> {
        let Some(first) = jobs.first() else { return Ok(Ending::NothingRan) };
        let gates = self.gates.clone();
        self.next.has_waited = false;
        let _slot = match gates.room.slots.try_acquire() {
            Ok(slot) => slot,
            Err(_) => match self.wait(first, gates.room.slots.acquire()).await {
                Some(Ok(slot)) => slot,
                _ => return Ok(Ending::NothingRan),
            },
        };
        let event = match &first.message.route {
            Route::Ignore => return self.ignore(first).await,
            Route::Unknown(why) => Event::NoHandler(why.clone()),
            Route::Unreadable(why) => Event::Unreadable(why.clone()),
            Route::Handle(handler) => {
                let unrecorded = first.notes().unrecorded.clone();
                match (unrecorded, plan(first.message.history(), handler.is_at_most_once())) {
                    (Some(ran), _) => {
                        return self
                            .conclude(handler, Claims { claimed: jobs.to_vec(), ..Claims::default() }, ran)
                            .await;
                    }
                    (None, Plan::Run { record_first, alone }) => {
                        return self.attempt(handler, jobs, record_first, alone).await;
                    }
                    (None, Plan::Settle(event)) => event,
                }
            }
        };
        // The claim only shows that it is the message's turn.
        if self.claim(jobs).await?.is_some() {
            self.connection.rollback().await?;
            self.recorder.record(&mut self.connection, first, event, None).await?;
        }
        Ok(Ending::NothingRan)
    }

    async fn ignore(&mut self, job: &Job) -> sqlx::Result<Ending> {
        if let Some(claims) = self.claim(&[job]).await? {
            self.commit_unrun(&claims.claimed).await?;
            self.recorder.report.ignored(&job.message);
        }
        Ok(Ending::NothingRan)
    }

    async fn attempt(
        &mut self,
        handler: &BoundHandler,
        jobs: &[&Job],
        record_first: bool,
        alone: bool,
    ) -> sqlx::Result<Ending> {
        let (first, gates) = (jobs[0], self.gates.clone());
        // Kept until the commit: a suspect that ran alone would be charged if the next handler killed the process.
        let (_alone, _shared);
        if alone {
            let Some(guard) = self.wait(first, gates.room.company.write()).await else { return Ok(Ending::NothingRan) };
            _alone = guard;
        } else if let Ok(guard) = gates.room.company.try_read() {
            _shared = guard;
        } else {
            let Some(guard) = self.wait(first, gates.room.company.read()).await else { return Ok(Ending::NothingRan) };
            _shared = guard;
        }

        let Some(claims) = self.claim(jobs).await? else { return Ok(Ending::NothingRan) };
        if handler.group.is_some() && claims.claimed.len() > 1 {
            return self.attempt_group(handler, claims).await;
        }
        let messages = messages(&claims.claimed);
        if handler.calls_out() && !self.wait_to_call(handler, first).await {
            return Ok(Ending::NothingRan);
        }
        if record_first || (jobs.len() == 1 && first.partition.records_attempts_first()) {
            self.connection.rollback().await?;
            if !self.recorder.begin_attempt(&mut self.connection, first, alone).await? {
                return Ok(Ending::NothingRan);
            }
            if !handler.calls_out() && self.connection.claim(&messages, Claim::Outright).await? != [Claimed::Yes] {
                return self.commit_unrun(jobs).await.map(|()| Ending::NothingRan);
            }
        }
        let ran = self.attempts.run(&mut self.connection, handler, &messages, None).await?;
        if !self.recorder.has_reached(handler, ran.result.as_ref().err()) {
            return Ok(Ending::Interrupted);
        }
        if handler.calls_out() {
            first.notes().unrecorded = Some(ran.clone());
        }
        self.conclude(handler, claims, ran).await
    }

    async fn attempt_group(&mut self, handler: &BoundHandler, claims: Claims<'_>) -> sqlx::Result<Ending> {
        let began = Instant::now();
        let Some(times) = self.attempts.run_group(&mut self.connection, handler, &claims.claimed).await? else {
            handler.group.iter().for_each(GroupSize::failed);
            return Ok(Ending::BatchFailed);
        };
        self.conclude(handler, Claims { times, ..claims }, Ran { result: Ok(()), took: began.elapsed(), answer: None })
            .await
    }

    /// Waits for the rate limit. False if the job's partition is handed over meanwhile, or the target is resting.
    pub(super) async fn wait_to_call(&mut self, handler: &BoundHandler, job: &Job) -> bool {
        let gates = self.gates.clone();
        let is_due = match &gates.calls {
            Some(calls) => self.wait(job, async { calls.lock().await.tick().await }).await.is_some(),
            None => true,
        };
        let is_admitted = is_due && self.recorder.admits(handler);
        if !is_admitted {
            self.connection.give_back().await;
        }
        is_admitted
    }

    /// Waits with no connection held. `None` if the job's partition is handed over meanwhile.
    pub(super) async fn wait<T>(&mut self, job: &Job, event: impl Future<Output = T>) -> Option<T> {
        self.connection.give_back().await;
        self.next.has_waited = true;
        let mut event = std::pin::pin!(job.partition.stopping.run_until_cancelled(event));
        loop {
            self.pulse.beat();
            if let Ok(result) = timeout(PULSE_INTERVAL, &mut event).await {
                return result;
            }
        }
    }

    fn claim_for(&self, job: &Job) -> Claim {
        match job.message.route {
            Route::Ignore => Claim::Ignored,
            _ if self.recorder.order == Order::None => Claim::Unordered,
            _ => Claim::InOrder,
        }
    }

    /// Takes the next turn if that may spare a round trip, and returns its job if that can be claimed ahead.
    fn take_ahead(&mut self, handler: &BoundHandler) -> Option<Arc<Job>> {
        if !handler.commits_singly() || self.next.has_waited || self.connection.is_due_back() {
            return None;
        }
        let [job] = &self.next.taken.insert(self.scheduler.take_ahead()?).1[..] else { return None };
        (job.is_fresh() && job.message.handler().is_some() && !job.is_over()).then(|| job.clone())
    }

    /// `None` if nothing is to run, and then no claim is left open.
    pub(super) async fn claim<'a>(&mut self, jobs: &[&'a Job]) -> sqlx::Result<Option<Claims<'a>>> {
        let verdicts = self.connection.claim(&messages(jobs), self.claim_for(jobs[0])).await?;
        let (mut claims, mut outdated, mut overtakes) = (Claims::default(), Vec::new(), false);
        for (&job, verdict) in jobs.iter().zip(verdicts) {
            let is_behind_held = claims.held.last().is_some_and(|held| held.lane == job.lane);
            match verdict {
                Claimed::Yes => {
                    // What held its predecessor went between the two claims, or that one has a reused id.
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
            jobs.iter().filter(|_| overtakes).for_each(|job| job.notes().batch_limit = Some(1));
            for (job, verdict) in outdated {
                job.cancel_run();
                if verdict == Claimed::Held {
                    self.connection.hold_again(job.partition.lease, &job.message.id).await?;
                    self.connection.commit().await?;
                }
            }
        } else if claims.claimed.is_empty() {
            if !claims.duplicates.is_empty() {
                self.commit_unrun(&claims.duplicates).await?;
            }
            self.settle_others(&claims).await?;
        } else {
            return Ok(Some(claims));
        }
        Ok(None)
    }

    /// For jobs that have an outcome in the open transaction, or had one before, with no handler having run.
    async fn commit_unrun(&mut self, jobs: &[&Job]) -> sqlx::Result<()> {
        self.recorder.rows_of(jobs).run(&mut self.connection, None).await?;
        let proof = self.connection.commit().await?;
        jobs.iter().for_each(|job| job.finish(&proof));
        Ok(())
    }

    /// After the commit, deals with the jobs that were not claimed.
    async fn settle_others(&mut self, claims: &Claims<'_>) -> sqlx::Result<()> {
        claims.duplicates.iter().for_each(|job| self.recorder.duplicate(job));
        for held in &claims.held {
            self.recorder.hold(&mut self.connection, &self.scheduler.take_remaining(held.lane)).await?;
        }
        Ok(())
    }

    async fn conclude(&mut self, handler: &BoundHandler, claims: Claims<'_>, ran: Ran) -> sqlx::Result<Ending> {
        let (first, began) = (claims.claimed[0], Instant::now() - ran.took);
        let resolved = [&claims.claimed[..], &claims.duplicates].concat();
        let next = ran.result.is_ok().then(|| self.take_ahead(handler)).flatten();
        let next = next.as_ref().map(|job| (&job.message, self.claim_for(job)));
        let (claimed, unpark) = (messages(&claims.claimed), self.recorder.rows_of(&resolved));
        let failure = match Attempts::conclude(&mut self.connection, handler, &claimed, &ran, unpark, next).await {
            Ok(Concluded::Committed(proof)) => {
                resolved.iter().for_each(|job| job.finish(&proof));
                self.recorder.succeeded(handler, began);
                handler.group.iter().for_each(|size| size.succeeded(began, ran.took));
                for (job, took) in claims.claimed.iter().zip(claims.times.iter().chain(repeat(&ran.took))) {
                    self.recorder.report.processed(&job.message, *took);
                }
                return self.settle_others(&claims).await.map(|()| Ending::Resolved);
            }
            Ok(Concluded::Failed(failure)) => failure,
            Err(error) if is_connection_lost(&error) && !handler.calls_out() && is_one_loss_too_many(first) => {
                self.connection.abandon().await;
                Failure::retry(format!("the handler keeps losing its connection: {error}"))
            }
            Err(error) => return Err(error),
        };
        if claims.claimed.len() > 1 {
            handler.group.iter().for_each(GroupSize::failed);
            let half = Some(claims.claimed.len().div_ceil(2));
            claims.claimed.iter().for_each(|job| job.notes().batch_limit = half);
            return Ok(Ending::BatchFailed);
        }
        // Rows that are left over in front of it would otherwise be dropped with its run, and hold it.
        if !claims.duplicates.is_empty() {
            self.commit_unrun(&claims.duplicates).await?;
        }
        let ending = self.charge(handler, first, failure, ran.took).await?;
        self.settle_others(&claims).await.map(|()| ending)
    }

    /// Records a failed attempt.
    pub(super) async fn charge(
        &mut self,
        handler: &BoundHandler,
        job: &Job,
        failure: Failure,
        took: Duration,
    ) -> sqlx::Result<Ending> {
        let ending =
            if matches!(failure.next, Next::Reject | Next::Unclaimed) { Ending::Resolved } else { Ending::Failed };
        let event = self.recorder.weigh(handler, job, failure);
        self.recorder.record(&mut self.connection, job, event, Some(took)).await.map(|()| ending)
    }
}

fn messages<'a>(jobs: &[&'a Job]) -> Vec<&'a Received> {
    jobs.iter().map(|job| &job.message).collect()
}

fn is_one_loss_too_many(job: &Job) -> bool {
    let mut notes = job.notes();
    notes.losses += 1;
    notes.losses > LOSSES_FORGIVEN
}
