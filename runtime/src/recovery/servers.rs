//! What a relay and a consumer both do about their servers: wait for them at the start, and replace a connection to the
//! broker on which work keeps failing.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use jetbox_core::{Schema, SchemaError};
use metrics::gauge;
use sqlx::PgPool;
use tokio::sync::{OnceCell, SetOnce};
use uuid::Uuid;

use super::record::TroubleReport;
use crate::broker::{Broker, BrokerError};
use crate::health::{Health, PATIENCE, Pulse};
use crate::nats::JetStream;
use crate::postgres::{Connections, check_schema, is_transient};
use crate::timing::Backoff;
use crate::trouble::{Cause, START, Server, Troubles};

const TICK: Duration = Duration::from_millis(250);
const BETWEEN_MEASUREMENTS: Duration = Duration::from_secs(1);
/// How long one attempt to connect to the broker may take. It includes waiting for other consumers of this process,
/// which share the connection.
const CONNECT_PATIENCE: Duration = Duration::from_secs(40);

pub enum Program<'a> {
    /// With `waits_for_login`, a refused login at the start is retried. That suits a relay which is restarted when its
    /// liveness fails, and would otherwise exit again and again.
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
    /// The pulse of the program's main loop. Waiting for a server beats it too.
    pub pulse: Pulse,
    pub(super) pool: PgPool,
    pub(super) schema: &'static Schema,
    /// The program's report, without its list of troubles.
    pub(super) blank: TroubleReport,
    /// The program's own session, so that writing a report takes no further connection while there is one.
    pub(super) session: Mutex<Weak<Connections>>,
    waits_for_login: bool,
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
            Program::Consumer { name, queue } => (Some((name.into(), queue.into())), format!("consumer {name}")),
        };
        let options = pool.connect_options();
        let (id, database) = (Uuid::new_v4(), options.get_database().unwrap_or(options.get_username()).to_owned());
        Self {
            troubles: health.troubles().clone(),
            pulse: health.watch(main_loop, PATIENCE),
            pool: pool.clone(),
            blank: TroubleReport { id, process: process_name(), consumer, database, troubles: Vec::new() },
            session: Mutex::default(),
            waits_for_login: matches!(program, Program::Relay { waits_for_login: true }),
            jetstream: SetOnce::new(),
            schema,
        }
    }

    /// Connects to NATS, and then keeps the connection and the trouble report up to date. Poll this for the program's
    /// whole life. Programs that pass the same `connection` share one connection to NATS.
    pub fn run<'a>(&'a self, broker: &'a Broker, connection: &'a OnceCell<JetStream>) -> BoxFuture<'a, Infallible> {
        let on_broker = async {
            let connected = self.connect(broker, connection).await;
            let _ = self.jetstream.set(connected.clone());
            let Ok(jetstream) = connected else { return std::future::pending().await };
            tokio::select! {
                never = self.keep_connected(&jetstream) => never,
                never = self.keep_answering(&jetstream) => never,
            }
        };
        Box::pin(async {
            tokio::select! {
                never = on_broker => never,
                never = self.keep_writing() => never,
                never = self.keep_measuring() => never,
            }
        })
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

    /// Waits until the database answers and has the right schema, which includes waiting for an older schema to be
    /// migrated.
    ///
    /// `answered` is called whenever the server, or its pooler, has sent any answer, even an error.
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

    /// Waits for the connection that [`run`](Self::run) makes. Fails if the broker's settings are wrong. Once
    /// connected, the client reconnects by itself.
    pub async fn wait_for_broker(&self) -> Result<JetStream, BrokerError> {
        self.jetstream.wait().await.clone()
    }

    async fn connect(&self, broker: &Broker, connection: &OnceCell<JetStream>) -> Result<JetStream, BrokerError> {
        // A file that cannot be read is an error even for a relay that waits for its login.
        broker.options()?;
        let consumer = self.blank.consumer.as_ref();
        let name = consumer.map_or("jetbox-relay".into(), |(name, _)| format!("jetbox-consumer {name}"));
        let (work, mut backoff) = (self.troubles.work(None, START[1]), Backoff::default());
        loop {
            self.pulse.beat();
            let connect = connection.get_or_try_init(|| JetStream::connect(broker, &name));
            let too_slow = |_| Err(BrokerError::Unavailable(format!("{broker}: no answer in time")));
            match tokio::time::timeout(CONNECT_PATIENCE, connect).await.unwrap_or_else(too_slow).cloned() {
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

    /// Sets the trouble metrics, and notices when the process was frozen.
    async fn keep_measuring(&self) -> Infallible {
        let mut lasted = BTreeMap::<Cause, f64>::new();
        loop {
            let slept_at = Instant::now();
            tokio::time::sleep(BETWEEN_MEASUREMENTS).await;
            // A freeze makes deadlines pass. It is recorded as trouble of its own, or the servers would get the blame.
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
                let cause = ("cause", cause.name());
                if let Some((name, queue)) = self.blank.consumer.clone() {
                    let labels = [("queue", queue), ("consumer", name), cause];
                    gauge!("jetbox_consumer_trouble_seconds", &labels).set(*seconds);
                } else {
                    gauge!("jetbox_relay_trouble_seconds", &[cause]).set(*seconds);
                }
            }
        }
    }
}
