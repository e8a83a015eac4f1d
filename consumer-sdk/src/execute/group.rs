//! Group commit: a one-message handler runs for each of several messages, in the transaction that has claimed them all.
//!
//! No message is charged here. One that fails runs alone next, with its usual timeouts, and the others in new groups.

use std::time::{Duration, Instant};

use tokio::time::timeout_at;

use super::attempt::Attempts;
use crate::decide::Ran;
use crate::inbound::BoundHandler;
use crate::schedule::Job;
use crate::store::Connection;

/// A handler that is still running this long after its group began is cancelled, so that the others can go on.
const LONGEST: Duration = Duration::from_secs(1);

impl Attempts {
    /// How long each handler took, if all succeeded and the transaction can commit. Otherwise it is rolled back.
    pub(super) async fn run_group(
        &self,
        connection: &mut Connection,
        handler: &BoundHandler,
        jobs: &[&Job],
    ) -> sqlx::Result<Option<Vec<Duration>>> {
        connection.begin_group().await?;
        let (deadline, mut times) = (Instant::now() + LONGEST, Vec::with_capacity(jobs.len()));
        for (done, job) in (1..).zip(jobs) {
            let message = [&job.message];
            let run = timeout_at(deadline.into(), self.run(connection, handler, &message, None));
            let error = match run.await.ok().transpose()? {
                Some(Ran { result: Ok(()), took, .. }) => match connection.check_group(done, jobs.len()).await {
                    Ok(()) => {
                        times.push(took);
                        continue;
                    }
                    Err(error) => error.to_string(),
                },
                Some(Ran { result: Err(failure), .. }) => failure.error,
                None => {
                    connection.abandon().await;
                    "its group took too long".to_owned()
                }
            };
            tracing::debug!(message_id = job.message.id, error, "a message failed in a group, and runs alone next");
            job.notes().batch_limit = Some(1);
            return connection.rollback().await.map(|()| None);
        }
        Ok(Some(times))
    }
}
