//! One turn: claim its messages, run their handler, and see that each message has an outcome or is parked.

use std::iter::repeat;
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::postgres::is_connection_lost;

use super::attempt::{Attempts, Concluded};
use super::runner::{Claims, NOTHING_RAN, Runner, Stop, limit_batches, messages};
use crate::api::{Failure, Mode, Next};
use crate::decide::{Event, Plan, Ran, plan};
use crate::inbound::{BoundHandler, GroupSize, Route};
use crate::schedule::{Ending, Job};
use crate::store::{Claim, Claimed};

/// A lost connection normally costs no attempt. But if one message loses it more often than this, while the instance's
/// own connection lives, then its handler is the cause.
const LOSSES_FORGIVEN: u32 = 3;

impl Runner {
    pub(super) async fn take_turn(&mut self, jobs: &[Arc<Job>]) -> Result<Ending, Stop> {
        let (first, gates) = (jobs.first().ok_or(NOTHING_RAN)?, self.gates.clone());
        self.next.has_waited = false;
        // Tokens are made ahead of time, so a turn that uses them takes its slot later, just for the handler's run.
        let uses_tokens = first.message.handler().is_some_and(BoundHandler::uses_tokens);
        let _slot = if uses_tokens { None } else { Some(self.wait(first, gates.shared.slots.acquire()).await?) };
        let event = match &first.message.route {
            Route::Ignore => {
                self.claim(jobs).await?;
                self.commit_unrun(jobs).await?;
                self.recorder.report.ignored(&first.message);
                return Ok(Ending::NothingRan);
            }
            Route::Unknown(why) => Event::NoHandler(why.clone()),
            Route::Unreadable(why) => Event::Unreadable(why.clone()),
            Route::Handle(handler) => {
                let unrecorded = first.notes().unrecorded.clone();
                if let Some(ran) = unrecorded {
                    return self.conclude(handler, Claims { claimed: jobs.to_vec(), ..Claims::default() }, ran).await;
                }
                match plan(first.message.history(), handler.mode == Mode::CallAtMostOnce) {
                    Plan::Settle(event) => event,
                    Plan::Run { record_first, alone } => {
                        let ending = self.attempt(handler, jobs, record_first, alone).await;
                        if uses_tokens && matches!(ending, Err(Stop::Ended(Ending::NothingRan))) {
                            self.revoke(jobs, Instant::now()).await?;
                        }
                        return ending;
                    }
                }
            }
        };
        // The claim only checks that it is this message's turn. It would wait for an earlier claim that is still open.
        if uses_tokens {
            self.revoke(jobs, Instant::now()).await?;
        }
        self.claim(jobs).await?;
        self.connection.rollback().await?;
        self.recorder.record(&mut self.connection, first, event, None).await?;
        Ok(Ending::NothingRan)
    }

    async fn attempt(
        &mut self,
        handler: &BoundHandler,
        jobs: &[Arc<Job>],
        record_first: bool,
        alone: bool,
    ) -> Result<Ending, Stop> {
        let (first, gates) = (&jobs[0], self.gates.clone());
        let (offered, slot) = match handler.uses_tokens() {
            true => (Some(self.offer(jobs).await?), Some(self.wait_with_tokens(first, &gates).await?)),
            false => (None, None),
        };
        // Held until the result is recorded. Otherwise a suspect that has run alone would be blamed if the next
        // handler killed the process.
        let (_alone, _shared);
        if alone {
            _alone = self.wait(first, gates.shared.exclusive.write()).await?;
        } else {
            _shared = self.wait(first, gates.shared.exclusive.read()).await?;
        }
        let mut claims = match offered {
            Some(offered) => offered,
            None => self.claim(jobs).await?,
        };
        if handler.calls_out() {
            self.wait_to_call(handler, first).await?;
        }
        // An HTTP application that claims keeps its own record of what ran, so a crash here says nothing about it.
        let follows_crash = first.partition.records_attempts_first() && handler.mode != Mode::ClaimingCall;
        if record_first || (follows_crash && jobs.len() == 1) {
            self.record_attempt(handler, first, alone).await?;
        }

        let (claimed, tokens) = (messages(&claims.claimed), std::mem::take(&mut claims.tokens));
        let ran = self.attempts.run(&mut self.connection, handler, &claimed, tokens).await?;
        drop(slot);
        let has_reached = self.recorder.has_reached(handler, first, ran.result.as_ref().err());
        if handler.uses_tokens() {
            self.lookahead().observe(has_reached.then_some(ran.took), handler.batch_size());
        } else if !has_reached {
            return Ok(Ending::Interrupted);
        }
        // If the database fails now, the next turn records this result and does not run the handler again.
        if let [job] = &claims.claimed[..]
            && has_reached
            && !handler.borrows_transaction()
        {
            let mut notes = job.notes();
            (notes.unrecorded, notes.batch_limit) = (Some(ran.clone()), Some(1));
        }
        self.conclude(handler, claims, ran).await
    }

    /// Commits a record of the attempt before it begins, so that a crash leaves a trace.
    async fn record_attempt(&mut self, handler: &BoundHandler, job: &Arc<Job>, alone: bool) -> Result<(), Stop> {
        self.connection.rollback().await?;
        if !self.recorder.begin_attempt(&mut self.connection, job, alone).await? {
            return Err(NOTHING_RAN);
        }
        if handler.borrows_transaction()
            && self.connection.claim(&[&job.message], Claim::Outright).await? != [Claimed::Yes]
        {
            self.commit_unrun(slice::from_ref(job)).await?;
            return Err(NOTHING_RAN);
        }
        Ok(())
    }

    /// Waits for the rate limit. It ends the turn if the target has asked for a back-off in the meantime.
    async fn wait_to_call(&mut self, handler: &BoundHandler, job: &Job) -> Result<(), Stop> {
        if let Some(calls) = &self.gates.clone().calls {
            // First, so that no round trip comes between the tick and the call.
            self.connection.give_back().await;
            self.wait(job, async { calls.lock().await.tick().await }).await?;
        }
        if !self.recorder.admits(handler, job) {
            self.connection.give_back().await;
            return Err(NOTHING_RAN);
        }
        Ok(())
    }

    /// Makes the result of the handler's run durable, and acknowledges the messages.
    async fn conclude(&mut self, handler: &BoundHandler, claims: Claims, ran: Ran) -> Result<Ending, Stop> {
        let (began, recorder) = (Instant::now() - ran.took, self.recorder.clone());
        let resolved = [&claims.claimed[..], &claims.duplicates].concat();
        let unpark = recorder.rows_of(&resolved);
        let concluded = if handler.uses_tokens() {
            Ok(self.conclude_with_tokens(handler, &claims.claimed, &ran, unpark).await?)
        } else {
            let next = ran.result.is_ok().then(|| self.take_ahead(handler)).flatten();
            let next = next.as_ref().map(|job| (&job.message, self.claim_for(job)));
            Attempts::conclude(&mut self.connection, handler, &messages(&claims.claimed), &ran, unpark, next).await
        };
        let failure = match concluded {
            Ok(Concluded::Committed(proof)) => {
                resolved.iter().for_each(|job| job.finish(&proof));
                if ran.result.is_ok() {
                    recorder.succeeded(handler, &claims.claimed, began);
                    handler.group.iter().for_each(|size| size.succeeded(began, ran.took));
                }
                for (job, took) in claims.claimed.iter().zip(ran.times.iter().chain(repeat(&ran.took))) {
                    recorder.report.processed(&job.message, *took);
                }
                self.settle_others(&claims).await?;
                return Ok(Ending::Resolved);
            }
            Ok(Concluded::Failed(failure)) if failure.next != Next::Lost => failure,
            Ok(Concluded::Failed(lost)) => {
                blame_for_loss(&claims.claimed[0], lost).ok_or(Stop::Ended(Ending::Interrupted))?
            }
            Err(error) if is_connection_lost(&error) && !handler.calls_out() => {
                let failure = blame_for_loss(&claims.claimed[0], &error).ok_or(error)?;
                self.connection.abandon().await;
                failure
            }
            Err(error) => return Err(error.into()),
        };
        self.fail(handler, &claims, failure, ran.took).await
    }

    /// Only a message that fails alone spends an attempt. Several are split up, to find the one that fails.
    async fn fail(
        &mut self,
        handler: &BoundHandler,
        claims: &Claims,
        failure: Failure,
        took: Duration,
    ) -> Result<Ending, Stop> {
        let [job] = &claims.claimed[..] else {
            handler.group.iter().for_each(GroupSize::failed);
            match failure.index.and_then(|index| claims.claimed.get(index)) {
                Some(job) => {
                    tracing::debug!(message_id = job.message.id, %failure, "a message failed in a group, and runs alone next");
                    job.notes().batch_limit = Some(1);
                }
                None => limit_batches(&claims.claimed, claims.claimed.len().div_ceil(2)),
            }
            return Ok(Ending::BatchFailed);
        };
        // Recording the failure cancels the lane's run. A leftover parked row in front of this message would be
        // dropped with that run, and would then hold the message.
        self.commit_unrun(&claims.duplicates).await?;
        let is_final = matches!(failure.next, Next::Reject | Next::Unclaimed);
        let event = self.recorder.weigh(handler, job, failure);
        self.recorder.record(&mut self.connection, job, event, Some(took)).await?;
        self.settle_others(claims).await?;
        Ok(if is_final { Ending::Resolved } else { Ending::Failed })
    }
}

/// Counts a lost connection. Returns a failure to record, once the job has lost too many.
fn blame_for_loss(job: &Job, error: impl std::fmt::Display) -> Option<Failure> {
    let mut notes = job.notes();
    (notes.losses, notes.unrecorded) = (notes.losses + 1, None);
    (notes.losses > LOSSES_FORGIVEN)
        .then(|| Failure::retry(format!("the handler keeps losing its connection: {error}")))
}
