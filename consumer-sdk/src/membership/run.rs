//! A consumer's life: its start-up, and then one membership after another.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use jetbox_runtime::Broker;
use jetbox_runtime::recovery::{Program, Recovery};
use jetbox_runtime::timing::{Backoff, until_deadline};
use sqlx::PgPool;
use tokio_util::sync::CancellationToken;

use super::member::{self, Previous};
use crate::api::{Consumer, Consumers, Error, INBOX};
use crate::instance::{Instance, Shared};

/// The time allowed after the shutdown timeout, for cancelling the handlers and handing the partitions over.
const HANDOVER_DEADLINE: Duration = Duration::from_secs(3);

impl Consumer {
    /// Handles messages until `shutdown` completes, lets running handlers finish, and hands its partitions over.
    ///
    /// It takes no connection from `pool`, but opens its own with the same settings and hooks: one per running
    /// handler, and up to four more. With fewer it is slower, and it needs two at least. It waits out outages of
    /// either server, and waits for the relay to make the stream. It fails only at the start, on what waiting
    /// cannot fix.
    pub async fn run(self, pool: PgPool, broker: Broker, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        Consumers::new([self]).run(pool, broker, shutdown).await
    }
}

impl Consumers {
    /// Like [`Consumer::run`], with the connections that one consumer of this concurrency would have. If one of them
    /// cannot start, the others shut down, and its error is returned.
    pub async fn run(self, pool: PgPool, broker: Broker, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        self.validate().map_err(Error::Invalid)?;
        let longest = self.each.iter().map(|consumer| consumer.shutdown_timeout).max().unwrap_or_default();
        let (limit, shared) = (longest.saturating_add(HANDOVER_DEADLINE), Shared::new(pool, broker, self.concurrency));
        until_deadline(shutdown, limit, |stop| run_all(self, shared, stop)).await.unwrap_or(Ok(()))
    }
}

/// Boxed, or the whole engine would be compiled again in each crate that awaits it.
fn run_all(all: Consumers, shared: Shared, stop: CancellationToken) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(async move {
        let (share, stop) = (all.largest_share(), stop.child_token());
        let lives = all.each.into_iter().map(async |consumer| {
            let consumer = Consumer { concurrency: consumer.concurrency.min(share), ..consumer };
            live(consumer, &shared, &stop).await.inspect_err(|_| stop.cancel())
        });
        join_all(lives).await.into_iter().collect()
    })
}

async fn live(settings: Consumer, shared: &Shared, stop: &CancellationToken) -> Result<(), Error> {
    let running = settings.health.running();
    let program = Program::Consumer { name: &settings.name, queue: &settings.queue };
    let recovery = Recovery::new(program, &settings.health, &shared.like, &INBOX);
    let memberships = async {
        let start = async {
            let turn = shared.turn_to_start(&recovery.pulse).await;
            recovery.wait_for_schema(|| {}).await?;
            drop(turn);
            running.set_ready();
            Instance::start(settings, shared, &recovery).await.map(Arc::new)
        };
        let Some(instance) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
        instance.report.note("consumer started");
        let (mut previous, mut backoff) = (Previous::default(), Backoff::default());
        let session = recovery.troubles.work(None, "keeping a database session");
        while !stop.is_cancelled() {
            recovery.pulse.beat();
            if let Err(error) = member::run(&instance, shared, &mut previous, &recovery, &session, stop).await {
                instance.report.trouble("lost its partitions; joining again", &error);
                session.database_failed(&error);
                shared.pool.renew();
                stop.run_until_cancelled(backoff.wait()).await;
            }
        }
        Ok(())
    };
    tokio::select! {
        result = memberships => result,
        never = recovery.run(&shared.broker, &shared.jetstream) => match never {},
    }
}
