//! A relay's life: its start-up, and then one election after another.

use std::time::Duration;

use futures_util::future::BoxFuture;
use jetbox_core::OUTBOX;
use jetbox_core::wire::check_name;
use jetbox_runtime::internal::{
    Backoff, JetStream, PATIENCE, is_transient, process_name, until_deadline, wait_for_schema,
};
use tokio_util::sync::CancellationToken;

use super::election;
use crate::api::{Error, Relay, check_connection};

const STOP_DEADLINE: Duration = Duration::from_secs(10);

impl Relay {
    /// Publishes until `shutdown` completes, then records what is in flight, for at most 10 s, and hands over.
    ///
    /// It waits out outages of either server, at the start too. It fails only at the start, on what waiting cannot
    /// fix: a wrong login, a schema that does not fit, or a pooler in transaction mode.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        until_deadline(shutdown, STOP_DEADLINE, |stop| self.boxed_work(stop)).await.unwrap_or_else(|| {
            tracing::warn!("stopped before everything was recorded; the next leader will send it again");
            Ok(())
        })
    }

    /// Boxed, or the whole relay would be compiled again in each crate that awaits it.
    fn boxed_work(self, stop: CancellationToken) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move { self.work(&stop).await })
    }

    async fn work(&self, stop: &CancellationToken) -> Result<(), Error> {
        let running = self.health.running();
        let pulse = self.health.watch("the relay's election", PATIENCE);
        let mut backoff = Backoff::default();
        let start = async {
            self.queues.iter().try_for_each(|queue| check_name("a queue's name", queue))?;
            loop {
                wait_for_schema(&self.pool, &OUTBOX, &pulse).await?;
                match check_connection(&self.pool).await {
                    Err(Error::Database(error)) if is_transient(&error) => backoff.wait().await,
                    result => break result?,
                }
            }
            running.set_ready();
            Ok::<_, Error>(JetStream::wait_for(&self.broker, "jetbox-relay", &pulse).await?)
        };
        let Some(jetstream) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
        tracing::info!(relay = process_name(), broker = %self.broker, namespace = %jetstream.namespace, "relay started");

        while !stop.is_cancelled() {
            pulse.beat();
            if jetstream.connection().is_some()
                && let Err(error) = election::run(self, &jetstream, &pulse, stop).await
            {
                tracing::warn!(%error, "the relay's database session ended; it leads nothing until it has a new one");
            }
            stop.run_until_cancelled(backoff.wait()).await;
        }
        Ok(())
    }
}
