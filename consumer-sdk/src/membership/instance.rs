//! What one running consumer keeps from its start to its end.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_runtime::Broker;
use jetbox_runtime::internal::{Backoff, JetStream, Pulse, Stream, is_transient, process_name};
use sqlx::PgPool;
use uuid::Uuid;

use crate::ack::Acks;
use crate::api::{Consumer, Error};
use crate::execute::{Attempts, Gates};
use crate::inbound::{Report, Routes};
use crate::schedule::Breakers;
use crate::store;

pub(super) struct Instance {
    pub settings: Consumer,
    /// The application's, which only says how to connect.
    pub pool: PgPool,
    pub stream: Stream,
    pub consumer_id: i32,
    pub partition_count: u16,
    pub start_at: Option<DateTime<Utc>>,
    pub name: String,
    pub process: Uuid,
    pub routes: Arc<Routes>,
    pub attempts: Arc<Attempts>,
    pub breakers: Arc<Breakers>,
    pub gates: Arc<Gates>,
    pub acks: Arc<Acks>,
    pub report: Arc<Report>,
}

impl Instance {
    pub async fn start(settings: Consumer, pool: PgPool, broker: Broker, pulse: &Pulse) -> Result<Self, Error> {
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

        let routes = Routes::new(&settings);
        Ok(Self {
            consumer_id: stored.id,
            partition_count: partitions,
            start_at: stored.start_at,
            name: process_name(),
            process: Uuid::new_v4(),
            attempts: Attempts::new(&settings, &routes).into(),
            breakers: Breakers::new(routes.handlers.len(), settings.outage_limit).into(),
            gates: Gates::new(settings.between_calls()).into(),
            acks: Acks::new(&stream.jetstream),
            routes: routes.into(),
            report: report.into(),
            settings,
            pool,
            stream,
        })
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
