//! What a relay and a consumer both do about their servers: wait for them at the start, replace a connection to the
//! broker on which work keeps failing, and keep their trouble on record.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use jetbox_core::{Schema, SchemaError};
use metrics::gauge;
use sqlx::PgPool;
use tokio::sync::{OnceCell, SetOnce};

use super::record::Record;
use crate::broker::{Broker, BrokerError};
use crate::health::{Health, PATIENCE, Pulse};
use crate::nats::JetStream;
use crate::postgres::{Connections, check_schema, is_transient};
use crate::timing::Backoff;
use crate::trouble::{Cause, START, Server, Troubles};

const TICK: Duration = Duration::from_millis(250);
const BETWEEN_MEASUREMENTS: Duration = Duration::from_secs(1);
/// For a connection to the broker, behind the others that try to make it.
const CONNECT_PATIENCE: Duration = Duration::from_secs(40);

pub enum Program<'a> {
    /// One that is restarted when its liveness fails must wait for its login, or it would exit again and again.
    Relay {
        waits_for_login: bool,
    },
    Consumer {
        name: &'a str,
        queue: &'a str,
    },
}

pub struct Recovery {
    pub troubles: Troubles,
    /// For the program's main loop. Waiting for a server beats it too.
    pub pulse: Pulse,
    pool: PgPool,
    schema: &'static Schema,
    record: Record,
    waits_for_login: bool,
    consumer: Option<(String, String)>,
    jetstream: SetOnce<Result<JetStream, BrokerError>>,
}

/// How this process appears in reports.
pub fn process_name() -> String {
    format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id())
}

impl Recovery {
    pub fn new(program: Program, health: &Health, pool: &PgPool, schema: &'static Schema) -> Self {
        crate::metrics_help::describe_metrics();
        let (consumer, main_loop) = match program {
            Program::Relay { .. } => (None, "the relay's election".to_owned()),
            Program::Consumer { name, queue } => {
                (Some((name.to_owned(), queue.to_owned())), format!("consumer {name}"))
            }
        };
        Self {
            troubles: health.troubles().clone(),
            pulse: health.watch(main_loop, PATIENCE),
            pool: pool.clone(),
            record: Record::new(health.troubles(), pool, schema, process_name(), consumer.clone()),
            waits_for_login: matches!(program, Program::Relay { waits_for_login: true }),
            jetstream: SetOnce::new(),
            consumer,
            schema,
        }
    }

    /// Runs beside all else that the program does, from its start. Those that share `connection` share one to NATS.
    pub fn run<'a>(&'a self, broker: &'a Broker, connection: &'a OnceCell<JetStream>) -> BoxFuture<'a, Infallible> {
        let on_broker = async {
            let connected = self.connect(broker, connection).await;
            let _ = self.jetstream.set(connected.clone());
            let Ok(jetstream) = connected else { return std::future::pending().await };
            tokio::select! {
                never = self.keep_connected(&jetstream) => never,
                never = self.record.keep_answering(&jetstream) => never,
            }
        };
        Box::pin(async {
            tokio::select! {
                never = on_broker => never,
                never = self.record.keep_writing() => never,
                never = self.keep_measuring() => never,
            }
        })
    }

    /// The record is written on this session while it lives, and otherwise on a connection of its own.
    pub fn write_through(&self, session: &Arc<Connections>) {
        self.record.write_through(session);
    }

    /// Repeats a step of the start until it succeeds, or fails in a way that waiting cannot fix.
    pub async fn wait_for_database<T, F>(&self, step: impl Fn() -> F) -> sqlx::Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        let (work, mut backoff) = (self.troubles.work(None, START[0]), Backoff::default());
        let is_awaited_login =
            |error: &sqlx::Error| self.waits_for_login && Cause::of_database(error) == Cause::DatabaseLogin;
        loop {
            self.pulse.beat();
            match step().await {
                Err(error) if is_transient(&error) || is_awaited_login(&error) => {
                    let options = self.pool.connect_options();
                    let (host, port) = (options.get_host(), options.get_port());
                    tracing::warn!(host, port, %error, "waiting for PostgreSQL");
                    work.database_failed(&error);
                }
                result => {
                    work.succeeded();
                    return result;
                }
            }
            backoff.wait().await;
        }
    }

    /// It waits for the migration of an older schema, too.
    ///
    /// `answered` is called whenever the server, or its pooler, has said anything at all.
    pub async fn wait_for_schema(&self, answered: impl Fn()) -> Result<(), SchemaError> {
        let check = || async {
            let checked = match check_schema(&self.pool, self.schema).await {
                Err(SchemaError::Database(error)) => Err(error),
                checked => Ok(checked),
            };
            if !checked.as_ref().is_err_and(|error| error.as_database_error().is_none()) {
                answered();
            }
            checked
        };
        let (work, mut backoff) = (self.troubles.work(None, "waiting for the migration"), Backoff::default());
        while let Some(problem) = self.wait_for_database(check).await?? {
            tracing::warn!("waiting for the migration: {problem}");
            work.failed(Cause::DatabaseError, &problem);
            backoff.wait().await;
        }
        work.succeeded();
        Ok(())
    }

    /// Fails if the broker's settings are wrong. Once connected, the client reconnects by itself.
    pub async fn wait_for_broker(&self) -> Result<JetStream, BrokerError> {
        self.jetstream.wait().await.clone()
    }

    async fn connect(&self, broker: &Broker, connection: &OnceCell<JetStream>) -> Result<JetStream, BrokerError> {
        // A file that cannot be read is a mistake even for one that waits for its login.
        broker.options()?;
        let name = self.consumer.as_ref().map_or("jetbox-relay".into(), |(name, _)| format!("jetbox-consumer {name}"));
        let (work, mut backoff) = (self.troubles.work(None, START[1]), Backoff::default());
        loop {
            self.pulse.beat();
            let connect = tokio::time::timeout(
                CONNECT_PATIENCE,
                connection.get_or_try_init(|| JetStream::connect(broker, &name)),
            );
            let too_slow = |_| Err(BrokerError::Unavailable(format!("{broker}: no answer in time")));
            match connect.await.unwrap_or_else(too_slow).cloned() {
                Err(error) if matches!(error, BrokerError::Unavailable(_)) || self.waits_for_login => {
                    tracing::warn!(%error, "waiting for NATS");
                    work.broker_failed(&error);
                }
                result => {
                    work.succeeded();
                    return result;
                }
            }
            backoff.wait().await;
        }
    }

    /// Moves to the next server while work keeps failing on this one, and counts a lost connection as trouble.
    async fn keep_connected(&self, jetstream: &JetStream) -> Infallible {
        let work = self.troubles.work(None, "connecting to NATS");
        let (mut connection, mut connected_at) = (jetstream.connection(), Instant::now());
        loop {
            tokio::time::sleep(TICK).await;
            if jetstream.connection() != connection {
                (connection, connected_at) = (jetstream.connection(), Instant::now());
            }
            if connection.is_none() {
                work.broker_failed(&jetstream.lost());
                continue;
            }
            work.succeeded();
            if self.troubles.wants_reconnect(Server::Broker, connected_at) {
                tracing::warn!("work keeps failing on this NATS connection; making a new one");
                jetstream.reconnect().await;
                connected_at = Instant::now();
            }
        }
    }

    async fn keep_measuring(&self) -> Infallible {
        let mut lasted = BTreeMap::<Cause, f64>::new();
        loop {
            let slept_at = Instant::now();
            tokio::time::sleep(BETWEEN_MEASUREMENTS).await;
            // Deadlines have passed meanwhile, and the servers would be blamed.
            if slept_at.elapsed() > BETWEEN_MEASUREMENTS * 3 {
                let why = "the process was frozen, or got no processor time";
                self.troubles.work(None, "running").recovered_from(Cause::Frozen, why, slept_at);
            }
            lasted.values_mut().for_each(|seconds| *seconds = 0.0);
            for trouble in self.troubles.list().into_iter().filter(|trouble| trouble.ended_seconds_ago.is_none()) {
                let seconds = lasted.entry(trouble.cause).or_default();
                *seconds = seconds.max(trouble.seconds);
            }
            for (cause, seconds) in &lasted {
                let cause = cause.name();
                let gauge = match self.consumer.clone() {
                    Some((name, queue)) => {
                        let labels = [("queue", queue), ("consumer", name), ("cause", cause)];
                        gauge!("jetbox_consumer_trouble_seconds", &labels)
                    }
                    None => gauge!("jetbox_relay_trouble_seconds", "cause" => cause),
                };
                gauge.set(*seconds);
            }
        }
    }
}
