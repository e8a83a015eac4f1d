//! The steps of a turn whose messages another process claims, in a transaction of its own.
//!
//! The worker makes a token for each message, and the executor hands the tokens over. A claim uses them up. Afterwards
//! the worker revokes them, and so learns whether a claim has committed: the database decides, not the answer. While a
//! message has a token that could still be claimed, no failure counts against it and its lane does not move on.
//!
//! If the answer and the database disagree, work may be lost or may be done already, and only an operator can tell.
//! An error with a committed claim is recorded for `jetbox consumer rerun`. A success with an unused token makes a dead
//! letter, which is not sent again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::trouble::describe;
use tokio::time::{sleep, timeout};

use super::attempt::{Concluded, Unpark};
use super::gates::{Gates, Slot};
use super::runner::{Claims, NOTHING_RAN, Runner, Stop, limit_batches};
use super::tokens::{Lookahead, Tokens};
use crate::api::{Failure, Next};
use crate::decide::{Event, Ran};
use crate::inbound::BoundHandler;
use crate::schedule::{Ending, Job};
use crate::store::{Step, TokenStatus};

/// Messages that get no slot in this time go back to their lanes, so that the scheduler decides again what goes next.
const SLOT_PATIENCE: Duration = Duration::from_millis(500);
/// How long a database session gets to end, once it has been told to.
const TERMINATION_LIMIT: Duration = Duration::from_secs(2);
const LONGEST_POLL: Duration = Duration::from_millis(100);

impl Runner {
    fn tokens(&self) -> &Arc<Tokens> {
        self.tokens.as_ref().expect("a consumer with a handler that uses tokens has them")
    }

    pub(super) fn lookahead(&self) -> &Lookahead {
        &self.tokens().lookahead
    }

    /// Like [`claim`](Self::claim), but it returns a token for each job that may run, and leaves no transaction open.
    pub(super) async fn offer(&mut self, jobs: &[Arc<Job>]) -> Result<Claims, Stop> {
        if jobs[0].is_fresh()
            && let TokenStatus::Offered(tokens) = self.ask(jobs, Step::Offer).await?
        {
            return Ok(Claims { claimed: jobs.to_vec(), tokens, ..Claims::default() });
        }
        // Revoke first, or the claim below would wait for a claim of an earlier attempt or owner.
        self.revoke(jobs, Instant::now()).await?;
        // This claim only checks whose turn it is, and is rolled back.
        let claims = self.claim(jobs).await?;
        match self.ask(&claims.claimed, Step::Reoffer).await? {
            TokenStatus::Offered(tokens) => Ok(Claims { tokens, ..claims }),
            _ => Err(NOTHING_RAN),
        }
    }

    /// Waits for a slot, with the tokens ready.
    pub(super) async fn wait_with_tokens<'a>(&mut self, job: &Job, gates: &'a Gates) -> Result<Slot<'a>, Stop> {
        let tokens = self.tokens().clone();
        let _ready = tokens.lookahead.ready();
        match self.wait(job, timeout(SLOT_PATIENCE, gates.slot_for(job.message.tenant.key))).await? {
            Ok(Some(slot)) => Ok(slot),
            _ => {
                tokens.lookahead.observe(None, 1);
                Err(NOTHING_RAN)
            }
        }
    }

    /// Like [`Attempts::conclude`](super::attempt::Attempts::conclude), for a run whose claim the other process has
    /// committed or not.
    pub(super) async fn conclude_with_tokens(
        &mut self,
        handler: &BoundHandler,
        jobs: &[Arc<Job>],
        ran: &Ran,
        unpark: Unpark<'_>,
    ) -> Result<Concluded, Stop> {
        // Some web frameworks answer first and commit afterwards, so an open claim gets the remainder of its time.
        let deadline = Instant::now() + handler.time_limit(jobs.len()).saturating_sub(ran.took);
        match (self.revoke(jobs, deadline).await?, &ran.result) {
            (TokenStatus::Resolved(proof), _) => {
                self.record_committed(jobs, ran.clone(), unpark).await?;
                Ok(Concluded::Committed(proof))
            }
            (_, Err(failure)) if failure.next != Next::Wait => Ok(Concluded::Failed(failure.clone())),
            (TokenStatus::Unused, Ok(())) => {
                let error = format!(
                    "{}, but no claim has committed; call inbox.claim_delivery in the transaction that does the work, \
                     or pass --ack after-call",
                    ran.answer.as_deref().unwrap_or_default()
                );
                let failure = Failure::new(error, Next::Unclaimed);
                // The token is gone now, so a later turn could not find this out again.
                jobs[0].notes().unrecorded.iter_mut().for_each(|ran| ran.result = Err(failure.clone()));
                Ok(Concluded::Failed(failure))
            }
            // The messages never arrived. Or a database crash had revoked the tokens, so the claim returned false and
            // the handler did nothing.
            _ => {
                jobs[0].notes().unrecorded = None;
                Err(Stop::Ended(Ending::Interrupted))
            }
        }
    }

    /// After the other process has committed its claim: removes the parked rows, and records an answer that disagrees.
    async fn record_committed(&mut self, jobs: &[Arc<Job>], mut ran: Ran, unpark: Unpark<'_>) -> sqlx::Result<()> {
        let Self { recorder, connection, .. } = self;
        let failure = ran.result.clone().err();
        ran.answer = failure.as_ref().map(|failure| format!("its claim committed, despite {failure}")).or(ran.answer);
        unpark.run(connection, Some(&ran)).await?;
        let mut may_be_lost = Vec::new();
        if let Some(answer) = failure.as_ref().filter(|failure| failure.is_answer) {
            for job in jobs {
                let by = (ran.took, &*recorder.instance);
                may_be_lost.push(connection.note_failed_claim(&job.message, &answer.error, by).await?);
            }
        }
        // It holds a connection only if it has just written something.
        if connection.is_held() {
            connection.commit().await?;
        }
        let Some(Failure { error, .. }) = &failure else { return Ok(()) };
        for (index, job) in jobs.iter().enumerate() {
            match may_be_lost.get(index) {
                Some(true) => recorder.report.claimed_but_failed(&job.message, error),
                _ => recorder.report.claimed_despite(&job.message, error),
            }
        }
        Ok(())
    }

    /// Returns once nobody can claim these messages any more. A claim that is still open has until `deadline`, and
    /// then its database session is terminated.
    pub(super) async fn revoke(&mut self, jobs: &[Arc<Job>], deadline: Instant) -> Result<TokenStatus, Stop> {
        let (mut pause, mut terminated_at, mut refusal) = (Duration::from_millis(1), None::<Instant>, String::new());
        while terminated_at.is_none_or(|time| time.elapsed() < TERMINATION_LIMIT) {
            let open = match self.ask(jobs, Step::Revoke).await? {
                TokenStatus::Open(index) => &jobs[index],
                status => return Ok(status),
            };
            // In every round, because the application may have claimed again in another session.
            if Instant::now() >= deadline {
                terminated_at.get_or_insert_with(Instant::now);
                if let Err(error) = self.connection.end_claim(open.partition.lease, &open.message.id).await {
                    refusal = format!(": {}", describe(&error));
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_POLL);
        }
        let [job] = jobs else {
            limit_batches(jobs, 1);
            return Err(Stop::Ended(Ending::BatchFailed));
        };
        // The claim may still commit, so this failure must not count towards a dead letter. Once the message is
        // parked, it holds its aggregate without occupying a worker.
        let failure = Failure::retry(format!("a request's claim is still open, and could not be ended{refusal}"));
        let event = Event::Failed { failure, counts: false };
        self.recorder.record(&mut self.connection, job, event, Some(TERMINATION_LIMIT)).await?;
        Err(Stop::Ended(Ending::Failed))
    }

    /// Has the token batcher take one step for all of the jobs.
    async fn ask(&mut self, jobs: &[Arc<Job>], step: Step) -> Result<TokenStatus, Stop> {
        // There are more workers than connections, and the batcher needs one.
        self.connection.give_back().await;
        self.pulse.beat();
        match self.tokens().exchange(jobs, step).await.ok_or(Stop::Ended(Ending::Interrupted))? {
            TokenStatus::Fenced(index) => {
                jobs[index].partition.stop();
                Err(Stop::Ended(Ending::Interrupted))
            }
            status => Ok(status),
        }
    }
}
