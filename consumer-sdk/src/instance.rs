//! One running consumer: its start-up, and then one term after another.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_runtime::Broker;
use jetbox_runtime::internal::{Backoff, JetStream, Pulse, Stream, is_transient, process_name, wait_for_schema};
use sqlx::PgPool;
use tokio::sync::{Mutex, RwLock};
use tokio::time::{Interval, MissedTickBehavior};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::acks::Acks;
use crate::report::Report;
use crate::routes::Routes;
use crate::{Consumer, Error, INBOX, store, term};

/// How long a loop may go without a turn before liveness fails, not counting the time allowed to a handler.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// After the handlers' time is up, for cancelling them and handing over.
const HANDOVER_DEADLINE: Duration = Duration::from_secs(3);

pub(crate) struct Instance {
    pub settings: Consumer,
    pub routes: Routes,
    pub report: Report,
    pub pool: PgPool,
    pub stream: Stream,
    pub acks: Arc<Acks>,
    pub consumer_id: i32,
    pub partitions: u16,
    pub start_at: Option<DateTime<Utc>>,
    pub name: String,
    /// Outlives terms, so that an attempt cut short by an outage is not taken for a crash.
    pub process: Uuid,
    pub idempotency_scope: Arc<str>,
    /// Handlers share this. One that is suspected of killing the process takes it alone.
    pub stage: RwLock<()>,
    pub pace: Option<Mutex<Interval>>,
}

pub(crate) async fn run(
    settings: Consumer,
    pool: PgPool,
    broker: Broker,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let stop = CancellationToken::new();
    let limit = settings.shutdown_timeout.saturating_add(HANDOVER_DEADLINE);
    let deadline = async {
        shutdown.await;
        stop.cancel();
        tokio::time::sleep(limit).await;
    };
    let work = async {
        let running = settings.health.running();
        let pulse = settings.health.watch(format!("consumer {}", settings.name), PATIENCE);
        let start = async {
            wait_for_schema(&pool, &INBOX, &pulse).await?;
            running.set_ready();
            Instance::start(settings, pool, broker, &pulse).await
        };
        let Some(instance) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
        instance.report.note("consumer started");
        let (instance, mut backoff) = (Arc::new(instance), Backoff::default());
        let mut previous = None;
        while !stop.is_cancelled() {
            pulse.beat();
            if let Err(error) = term::run(&instance, &mut previous, &pulse, &stop).await {
                instance.report.trouble("lost its partitions; joining again", &error);
                stop.run_until_cancelled(backoff.wait()).await;
            }
        }
        Ok(())
    };
    tokio::select! {
        result = work => result,
        () = deadline => Ok(()),
    }
}

impl Instance {
    async fn start(settings: Consumer, pool: PgPool, broker: Broker, pulse: &Pulse) -> Result<Self, Error> {
        let report = Report::new(&settings.name, &settings.queue);
        // First, so that "now" is not put off by a broker that is down.
        let namespace = broker.current_namespace().as_str();
        let stored = persist(pulse, &report, || store::register(&pool, &settings, namespace)).await?;
        let Consumer { name, queue, .. } = &settings;
        if stored.namespace != namespace {
            return Err(Error::Invalid(format!(
                "consumer {name} reads queue {queue} in namespace {}, not {namespace}; if the queue has moved, run: \
                 update inbox.consumer set namespace = '{namespace}' where id = {}",
                stored.namespace, stored.id
            )));
        }

        let stream = JetStream::wait_for(&broker, &format!("jetbox-consumer {name}"), pulse).await?.stream(queue);
        let partitions = wait_for_stream(&stream, pulse, &report).await?;
        let known = persist(pulse, &report, || store::add_partitions(&pool, stored.id, partitions)).await?;
        if known != i64::from(partitions) {
            return Err(Error::Invalid(format!(
                "consumer {name} knows queue {queue} with {known} partitions, but stream {} has {partitions}; the \
                 queue was made anew, so give the consumer a new name",
                stream.name
            )));
        }

        let pace = settings.rate_limit.map(|(calls, period)| {
            let mut pace = tokio::time::interval(period / calls);
            pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
            Mutex::new(pace)
        });
        Ok(Self {
            routes: Routes::new(&settings),
            acks: Acks::new(&stream.jetstream),
            idempotency_scope: settings.idempotency_scope(),
            consumer_id: stored.id,
            start_at: stored.start_at,
            name: process_name(),
            process: Uuid::new_v4(),
            stage: RwLock::new(()),
            settings,
            report,
            pool,
            stream,
            partitions,
            pace,
        })
    }

    /// The longest that any handler may run.
    pub fn longest_timeout(&self) -> Duration {
        self.routes.handlers.iter().map(|handler| handler.timeout).max().unwrap_or_default()
    }
}

async fn persist<T, F>(pulse: &Pulse, report: &Report, statement: impl Fn() -> F) -> sqlx::Result<T>
where
    F: Future<Output = sqlx::Result<T>>,
{
    let mut backoff = Backoff::default();
    loop {
        pulse.beat();
        match statement().await {
            Err(error) if is_transient(&error) => report.trouble("waiting for PostgreSQL", &error),
            result => return result,
        }
        backoff.wait().await;
    }
}

/// Returns its partition count.
async fn wait_for_stream(stream: &Stream, pulse: &Pulse, report: &Report) -> Result<u16, Error> {
    let mut last_reason = String::new();
    loop {
        pulse.beat();
        let reason = match stream.info().await {
            Ok(Some(info)) => {
                let foreign = || Error::Invalid(format!("stream {} was not made by a Jetbox relay", stream.name));
                return info.config.label().map(|label| label.partitions).ok_or_else(foreign);
            }
            Ok(None) => format!("there is no stream {}; a relay makes it once the queue exists", stream.name),
            Err(error) => error.to_string(),
        };
        if reason != last_reason {
            report.trouble("waiting for the stream", &reason);
            last_reason = reason;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
