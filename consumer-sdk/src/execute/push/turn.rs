use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::trouble::Work;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::desk::{Desk, Request};
use super::lookahead::Lookahead;
use crate::api::{Failure, Next};
use crate::decide::{Event, Ran};
use crate::execute::runner::Runner;
use crate::inbound::{BoundHandler, Report};
use crate::schedule::{Ending, Job};
use crate::store::{Committed, Connection, Session, Standing, Step, Store};

/// A message that gets no slot in this time goes back to its lane, where the scheduler decides what goes next.
const SLOT_PATIENCE: Duration = Duration::from_millis(500);
/// How long a session that has been told to end gets to do so.
const ENDING: Duration = Duration::from_secs(2);
const LONGEST_POLL: Duration = Duration::from_millis(100);

/// What a push consumer's workers share.
pub(crate) struct Push {
    pub lookahead: Arc<Lookahead>,
    desk: mpsc::UnboundedSender<Request>,
    session: Arc<Session>,
}

/// Why a turn ends early.
enum Stop {
    Ended(Ending),
    Database(sqlx::Error),
}

impl From<sqlx::Error> for Stop {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl Push {
    /// Also returns the task that it needs.
    pub fn new(
        store: &Store,
        concurrency: usize,
        report: &Arc<Report>,
        work: Work,
    ) -> (Arc<Self>, impl Future<Output = ()> + use<>) {
        let ((desk, requests), lookahead) = (mpsc::unbounded_channel(), Arc::new(Lookahead::new(concurrency)));
        let push = Arc::new(Self { lookahead: lookahead.clone(), desk, session: store.session.clone() });
        let (connection, timeout, report) = (Connection::new(store), store.longest_handler, report.clone());
        (push, Desk { requests, connection, lookahead, timeout, report, work }.run())
    }

    pub async fn take_turn(&self, runner: &mut Runner, handler: &BoundHandler, job: &Arc<Job>) -> sqlx::Result<Ending> {
        match self.deliver(runner, handler, job).await {
            Ok(ending) | Err(Stop::Ended(ending)) => Ok(ending),
            Err(Stop::Database(error)) => Err(error),
        }
    }

    async fn deliver(&self, runner: &mut Runner, handler: &BoundHandler, job: &Arc<Job>) -> Result<Ending, Stop> {
        // An answer outlasts an error of the database's, or the request would be repeated, or its error forgotten.
        let unrecorded = job.notes().unrecorded.clone();
        let mut ran = match unrecorded {
            Some(ran) => ran,
            None => self.send(runner, handler, job).await?,
        };
        let (began, has_reached) =
            (Instant::now() - ran.took, !matches!(&ran.result, Err(one) if one.next == Next::Wait));
        job.notes().unrecorded = has_reached.then(|| ran.clone());

        // Some frameworks answer first, and commit afterwards.
        let failure = match (self.revoke(runner, job, began + handler.timeout).await?, &ran.result) {
            (Standing::Resolved(proof), _) => return Ok(succeed(runner, handler, job, (began, ran), &proof).await?),
            (_, Err(failure)) if has_reached => failure.clone(),
            (Standing::Unused, Ok(())) => {
                let error = format!(
                    "{}, but no claim has committed; call inbox.claim_delivery in the transaction that does the work, \
                     or pass --ack after-call",
                    ran.answer.take().unwrap_or_default()
                );
                let failure = Failure::new(error, Next::Unclaimed);
                job.notes().unrecorded = Some(Ran { result: Err(failure.clone()), ..ran.clone() });
                failure
            }
            // It never got there, or a crash had revoked its token, and so the application was told to do nothing.
            _ => {
                job.notes().unrecorded = None;
                return Ok(Ending::Interrupted);
            }
        };
        Ok(runner.charge(handler, job, failure, ran.took).await?)
    }

    async fn send(&self, runner: &mut Runner, handler: &BoundHandler, job: &Arc<Job>) -> Result<Ran, Stop> {
        let (token, gates) = (self.offer(runner, job).await?, runner.gates.clone());
        let slot = {
            let _ready = self.lookahead.ready();
            runner.wait(job, timeout(SLOT_PATIENCE, gates.room.slots.acquire())).await
        };
        if !matches!(slot, Some(Ok(_))) || !runner.wait_to_call(handler, job).await {
            drop(slot);
            self.lookahead.reset();
            self.ask(runner, job, Step::Revoke).await?;
            return Err(Stop::Ended(Ending::NothingRan));
        }
        let ran = runner.attempts.run(&mut runner.connection, handler, &[&job.message], Some(token)).await?;
        match runner.recorder.has_reached(handler, ran.result.as_ref().err()) {
            true => self.lookahead.observe(ran.took),
            false => self.lookahead.reset(),
        }
        Ok(ran)
    }

    /// A token, if it is the message's turn. Otherwise it deals with the message as the SDK does.
    async fn offer(&self, runner: &mut Runner, job: &Arc<Job>) -> Result<String, Stop> {
        if job.is_fresh()
            && let Standing::Offered(token) = self.ask(runner, job, Step::Offer).await?
        {
            return Ok(token);
        }
        // First, or the claim would wait for a request of an earlier attempt or owner.
        self.revoke(runner, job, Instant::now()).await?;
        // This claim only shows that it is the message's turn, and is rolled back.
        if runner.claim(&[job]).await?.is_some()
            && let Standing::Offered(token) = self.ask(runner, job, Step::Reoffer).await?
        {
            return Ok(token);
        }
        Err(Stop::Ended(Ending::NothingRan))
    }

    /// Returns once no request can claim the message any more. A claim that is open
    /// has until `deadline`, and then its session is ended.
    async fn revoke(&self, runner: &mut Runner, job: &Arc<Job>, deadline: Instant) -> Result<Standing, Stop> {
        let (mut pause, mut ended_at, mut refusal) = (Duration::from_millis(1), None::<Instant>, String::new());
        while ended_at.is_none_or(|ended_at| ended_at.elapsed() < ENDING) {
            match self.ask(runner, job, Step::Revoke).await? {
                Standing::Open => {}
                standing => return Ok(standing),
            }
            // Again each time, for the application may have claimed anew, in another session.
            if Instant::now() >= deadline {
                ended_at.get_or_insert_with(Instant::now);
                if let Err(error) = self.session.end_claim(job.partition.lease, &job.message.id).await {
                    refusal = format!(": {}", jetbox_runtime::trouble::describe(&error));
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_POLL);
        }
        // It may yet commit, so the message must not die. Parked, it holds its aggregate and takes no worker.
        let failure = Failure::retry(format!("a request's claim is still open, and could not be ended{refusal}"));
        let event = Event::Failed { failure, counts: false };
        runner.recorder.record(&mut runner.connection, job, event, Some(ENDING)).await?;
        Err(Stop::Ended(Ending::Failed))
    }

    async fn ask(&self, runner: &mut Runner, job: &Arc<Job>, step: Step) -> Result<Standing, Stop> {
        // There are more workers than connections, and the desk needs one.
        runner.connection.give_back().await;
        runner.pulse.beat();
        let (answer, answered) = oneshot::channel();
        let _ = self.desk.send(Request { job: job.clone(), step, answer });
        match answered.await {
            Ok(Standing::Fenced) => {
                job.partition.stop();
                Err(Stop::Ended(Ending::NothingRan))
            }
            Ok(standing) => Ok(standing),
            Err(_) => Err(Stop::Ended(Ending::Interrupted)),
        }
    }
}

async fn succeed(
    runner: &mut Runner,
    handler: &BoundHandler,
    job: &Job,
    (began, mut ran): (Instant, Ran),
    proof: &Committed,
) -> sqlx::Result<Ending> {
    let Runner { recorder, connection, .. } = runner;
    let failure = ran.result.clone().err();
    ran.answer = failure.as_ref().map(|failure| format!("its claim committed, despite {failure}")).or(ran.answer);
    let answer = failure.as_ref().filter(|failure| failure.is_answer);
    if job.has_row() {
        recorder.rows_of(&[job]).run(connection, Some(&ran)).await?;
    }
    let is_failed = match answer {
        Some(answer) => {
            connection.note_failed_claim(&job.message, &answer.error, (ran.took, &recorder.instance)).await?
        }
        None => false,
    };
    if job.has_row() || answer.is_some() {
        connection.commit().await?;
    }
    job.finish(proof);
    match failure {
        Some(failure) if is_failed => recorder.report.claimed_but_failed(&job.message, &failure.error),
        Some(failure) => recorder.report.claimed_despite(&job.message, &failure.error),
        None => recorder.succeeded(handler, began),
    }
    recorder.report.processed(&job.message, ran.took);
    Ok(Ending::Resolved)
}
