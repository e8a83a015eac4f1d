//! A consumer's life: its start-up, and then one membership after another.

use std::time::Duration;

use futures_util::future::BoxFuture;
use jetbox_runtime::Broker;
use jetbox_runtime::internal::{Backoff, Program, Recovery, until_deadline};
use sqlx::PgPool;
use tokio_util::sync::CancellationToken;

use super::instance::Instance;
use super::member;
use crate::api::{Consumer, Error, INBOX};

/// After the handlers' time is up, for cancelling them and handing over.
const HANDOVER_DEADLINE: Duration = Duration::from_secs(3);

impl Consumer {
    /// Handles messages until `shutdown` completes, lets running handlers finish, and hands its partitions over.
    ///
    /// It takes no connection from `pool`, but opens its own with the same settings and hooks: one per running
    /// handler, and up to four more. With fewer it is slower, and it needs two at least. It waits out outages of
    /// either server, and waits for the relay to make the stream. It fails only at the start, on what waiting
    /// cannot fix.
    pub async fn run(self, pool: PgPool, broker: Broker, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let limit = self.shutdown_timeout.saturating_add(HANDOVER_DEADLINE);
        until_deadline(shutdown, limit, |stop| work(self, pool, broker, stop)).await.unwrap_or(Ok(()))
    }
}

/// Boxed, or the whole engine would be compiled again in each crate that awaits it.
fn work(
    settings: Consumer,
    pool: PgPool,
    broker: Broker,
    stop: CancellationToken,
) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(async move {
        settings.validate().map_err(Error::Invalid)?;
        let running = settings.health.running();
        let program = Program::Consumer { name: &settings.name, queue: &settings.queue };
        let recovery = Recovery::new(program, &settings.health, &pool, &INBOX);
        let memberships = async {
            let start = async {
                recovery.wait_for_schema(|| {}).await?;
                running.set_ready();
                Instance::start(settings, pool, &broker, &recovery).await
            };
            let Some(instance) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
            instance.report.note("consumer started");
            let (mut previous, mut backoff) = (None, Backoff::default());
            let session = recovery.troubles.work(None, "keeping a database session");
            while !stop.is_cancelled() {
                recovery.pulse.beat();
                if let Err(error) = member::run(&instance, &mut previous, &recovery, &session, &stop).await {
                    instance.report.trouble("lost its partitions; joining again", &error);
                    session.database_failed(&error);
                    stop.run_until_cancelled(backoff.wait()).await;
                }
            }
            Ok(())
        };
        tokio::select! {
            result = memberships => result,
            never = recovery.run(&broker) => match never {},
        }
    })
}
