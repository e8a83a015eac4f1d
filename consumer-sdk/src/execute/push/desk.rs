//! Gathers what the workers ask about their tokens, so that one statement serves many.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::trouble::Work;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::lookahead::Lookahead;
use crate::inbound::Report;
use crate::schedule::Job;
use crate::store::{Asked, Connection, LINGER, Standing, Step};

/// The longest that it waits for more, while the application has enough to do.
const GATHERING: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_secs(5);

pub(super) struct Request {
    pub job: Arc<Job>,
    pub step: Step,
    /// Dropped if the database fails.
    pub answer: oneshot::Sender<Standing>,
}

pub(super) struct Desk {
    /// Each worker has at most one in here.
    pub requests: mpsc::UnboundedReceiver<Request>,
    pub connection: Connection,
    pub lookahead: Arc<Lookahead>,
    /// How long a request to the application may take.
    pub timeout: Duration,
    pub report: Arc<Report>,
    pub work: Work,
}

impl Desk {
    pub async fn run(mut self) {
        loop {
            let patience = if self.connection.is_held() { LINGER } else { IDLE_TICK };
            let first = match timeout(patience, self.requests.recv()).await {
                Ok(Some(first)) => first,
                Ok(None) => return,
                Err(_) => {
                    self.connection.give_back().await;
                    self.work.has_nothing_to_retry();
                    continue;
                }
            };
            let began = Instant::now();
            while self.lookahead.is_stocked() && began.elapsed() < GATHERING {
                sleep(Duration::from_millis(1)).await;
            }
            let others = std::iter::from_fn(|| self.requests.try_recv().ok());
            let requests = [first].into_iter().chain(others).collect();
            self.serve(requests).await;
            if self.connection.is_due_back() {
                self.connection.give_back().await;
            }
        }
    }

    async fn serve(&mut self, requests: Vec<Request>) {
        let asked = requests.iter().map(|Request { job, step, .. }| Asked {
            step: *step,
            lease: job.partition.lease,
            partition: job.partition.number,
            message: &job.message,
        });
        match self.connection.exchange_tokens(&Vec::from_iter(asked), self.timeout).await {
            Ok(standings) => {
                self.work.succeeded();
                requests.into_iter().zip(standings).for_each(|(request, standing)| drop(request.answer.send(standing)));
            }
            Err(error) => {
                self.report.trouble("could not make or check tokens; trying again", &error);
                self.work.database_failed(&error);
                self.connection.recover(&error).await;
            }
        }
    }
}
