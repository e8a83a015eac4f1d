//! The token batcher: one task that collects the workers' requests about tokens, so that one statement serves many.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::trouble::Work;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::lookahead::Lookahead;
use crate::inbound::Report;
use crate::schedule::Job;
use crate::store::{Connection, LINGER, Step, Store, TokenRequest, TokenStatus};

/// The longest that the batcher waits for more requests. It only waits while enough turns are ready to run.
const GATHERING: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_secs(5);

/// The workers' handle to the batcher.
pub(crate) struct Tokens {
    pub lookahead: Lookahead,
    /// It needs no bound, because each worker has at most one request in it.
    requests: mpsc::UnboundedSender<Request>,
}

struct Request {
    jobs: Vec<Arc<Job>>,
    step: Step,
    answer: oneshot::Sender<TokenStatus>,
}

impl Tokens {
    /// Also returns the batcher's task, for the caller to spawn.
    pub fn new(
        store: &Store,
        concurrency: usize,
        report: &Arc<Report>,
        work: Work,
    ) -> (Arc<Self>, impl Future<Output = ()> + use<>) {
        let (requests, received) = mpsc::unbounded_channel();
        let tokens = Arc::new(Self { lookahead: Lookahead::new(concurrency), requests });
        (tokens.clone(), tokens.run(received, Connection::new(store), store.longest_handler, report.clone(), work))
    }

    /// `None` if the database fails.
    pub async fn exchange(&self, jobs: &[Arc<Job>], step: Step) -> Option<TokenStatus> {
        let (answer, answered) = oneshot::channel();
        self.requests.send(Request { jobs: jobs.to_vec(), step, answer }).ok()?;
        answered.await.ok()
    }

    async fn run(
        self: Arc<Self>,
        mut received: mpsc::UnboundedReceiver<Request>,
        mut connection: Connection,
        idle_limit: Duration,
        report: Arc<Report>,
        work: Work,
    ) {
        loop {
            let patience = if connection.is_held() { LINGER } else { IDLE_TICK };
            let Ok(Some(first)) = timeout(patience, received.recv()).await else {
                connection.give_back().await;
                work.has_nothing_to_retry();
                continue;
            };
            let began = Instant::now();
            while self.lookahead.is_stocked() && began.elapsed() < GATHERING {
                sleep(Duration::from_millis(1)).await;
            }
            let requests: Vec<_> = [first].into_iter().chain(std::iter::from_fn(|| received.try_recv().ok())).collect();
            let rows: Vec<_> = requests.iter().map(Request::rows).collect();
            match connection.exchange_tokens(&rows, idle_limit).await {
                Ok(statuses) => {
                    work.succeeded();
                    requests.into_iter().zip(statuses).for_each(|(request, status)| drop(request.answer.send(status)));
                }
                Err(error) => {
                    report.trouble("could not make or check tokens; trying again", &error);
                    work.database_failed(&error);
                    connection.recover(&error).await;
                }
            }
            if connection.is_due_back() {
                connection.give_back().await;
            }
        }
    }
}

impl Request {
    fn rows(&self) -> Vec<TokenRequest<'_>> {
        let rows = self.jobs.iter().map(|job| TokenRequest {
            step: self.step,
            lease: job.partition.lease,
            partition: job.partition.number,
            message: &job.message,
        });
        rows.collect()
    }
}
