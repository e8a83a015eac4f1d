//! Runs a relay: waits for its servers, and then stands for election on one database session after another.

use std::time::Duration;

use futures_util::future::BoxFuture;
use jetbox_core::OUTBOX;
use jetbox_core::wire::check_name;
use jetbox_runtime::postgres::{Need, has_pooler};
use jetbox_runtime::recovery::{Program, Recovery, Running, process_name};
use jetbox_runtime::timing::{Backoff, until_deadline};
use tokio_util::sync::CancellationToken;

use super::election;
use crate::api::{Error, Relay};

const STOP_DEADLINE: Duration = Duration::from_secs(10);

impl Relay {
    /// Publishes until `shutdown` completes, then records what is in flight, for at most 10 s, and hands over.
    ///
    /// It waits out outages of either server, at the start too. It fails only at the start, on what waiting cannot
    /// fix: a [wrong login](Self::wait_for_login), a schema that is missing, or a pooler in transaction mode.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        until_deadline(shutdown, STOP_DEADLINE, |stop| self.boxed_work(stop)).await.unwrap_or_else(|| {
            tracing::warn!("stopped before everything was recorded; the next leader will send it again");
            Ok(())
        })
    }

    /// The future is boxed, or the whole relay would be compiled again in each crate that awaits it.
    fn boxed_work(self, stop: CancellationToken) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move { self.work(&stop).await })
    }

    async fn work(&self, stop: &CancellationToken) -> Result<(), Error> {
        let running = self.health.running();
        self.queues.iter().try_for_each(|queue| check_name("a queue's name", queue))?;
        let program = Program::Relay { waits_for_login: self.waits_for_login };
        let recovery = Recovery::new(program, &self.health, &self.pool, &OUTBOX);
        let connection = tokio::sync::OnceCell::new();
        tokio::select! {
            result = self.hold_elections(&recovery, &running, stop) => result,
            never = recovery.run(&self.broker, &connection) => match never {},
        }
    }

    async fn hold_elections(
        &self,
        recovery: &Recovery,
        running: &Running,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let start = async {
            recovery.wait_for_schema(|| running.set_ready()).await?;
            // This comes before any session state is set, because a pooler would pass that on to other clients.
            if recovery.wait_for_database(|| has_pooler(&self.pool, Need::Write)).await? {
                return Err(Error::Pooler);
            }
            Ok(recovery.wait_for_broker().await?)
        };
        let Some(jetstream) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
        let (relay, namespace) = (process_name(), &jetstream.namespace);
        tracing::info!(relay, broker = %self.broker, %namespace, "relay started");

        let (session, mut backoff) = (recovery.troubles.work(None, "keeping a database session"), Backoff::default());
        while !stop.is_cancelled() {
            recovery.pulse.beat();
            if let Err(error) = election::run(self, &jetstream, recovery, &session, stop).await {
                tracing::warn!(%error, "the relay's database session ended; it leads nothing until it has a new one");
                session.database_failed(&error);
            }
            stop.run_until_cancelled(backoff.wait()).await;
        }
        Ok(())
    }
}
