//! The servers that were named, and which of them answer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use jetbox_consumer::INBOX;
use jetbox_core::{OUTBOX, Schema, SchemaError};
use jetbox_runtime::Broker;
use jetbox_runtime::internal::{Connections, JetStream, OPERATOR_LIMIT, Setup, timed_out};
use jetbox_runtime::program::parse_database_url;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use super::describe;

const DEADLINE: Duration = Duration::from_secs(60);

/// What the user gave, checked for form but not yet connected to.
#[derive(Clone)]
pub struct Sources {
    pub producer: Option<Database>,
    pub inboxes: Vec<Database>,
    pub broker: Option<Broker>,
}

#[derive(Clone)]
pub struct Database {
    /// `host:port/name`, and never a login.
    pub label: String,
    /// For the libraries' calls, which go through [`in_time`](Self::in_time).
    pub pool: PgPool,
    pub sql: Arc<Connections>,
}

pub struct Deployment {
    outbox: Result<Database, String>,
    /// Whether a producer's database was named, usable or not.
    pub has_producer: bool,
    pub inboxes: Vec<Database>,
    /// Why each of the other consumers' databases cannot be used.
    pub unusable: Vec<String>,
    pub jetstream: Result<JetStream, String>,
}

impl Database {
    pub fn at(url: &str) -> anyhow::Result<Self> {
        let options = parse_database_url(url)?.application_name("jetbox-cli");
        let name = options.get_database().unwrap_or(options.get_username());
        let label = format!("{}:{}/{name}", options.get_host(), options.get_port());
        let pool =
            PgPoolOptions::new().max_connections(2).acquire_timeout(Duration::from_secs(10)).connect_lazy_with(options);
        Ok(Self { label, sql: Arc::new(Connections::pool(&pool, Setup::EachStatement(""), 2, OPERATOR_LIMIT)), pool })
    }

    pub async fn connect(&self) -> anyhow::Result<sqlx::PgConnection> {
        Connections::connect(&self.pool, "").await.with_context(|| format!("cannot use PostgreSQL at {}", self.label))
    }

    pub async fn in_time<T, E: Into<anyhow::Error>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        let answer = tokio::time::timeout(DEADLINE, call).await.map_err(|_| timed_out().into());
        answer.and_then(|answer| answer.map_err(Into::into)).with_context(|| self.label.clone())
    }

    async fn check<const N: usize>(&self, schemas: [&Schema; N]) -> [Result<(), String>; N] {
        let mut connection = match self.connect().await {
            Ok(connection) => connection,
            Err(error) => return schemas.map(|_| Err(describe(&error))),
        };
        let mut results = schemas.map(|_| Ok(()));
        for (schema, result) in schemas.iter().zip(&mut results) {
            let check = self.in_time::<_, SchemaError>(schema.check(&mut connection));
            *result = check.await.map_err(|error| describe(&error));
        }
        results
    }
}

impl Sources {
    /// What cannot be reached is noted, so that a report can show the rest.
    pub async fn open(&self) -> Deployment {
        let producer = async {
            let database = self.producer.as_ref()?;
            Some((database, database.check([&OUTBOX, &INBOX]).await))
        };
        let inboxes = self.inboxes.iter().map(async |database| (database, database.check([&INBOX]).await));
        let broker = async {
            let broker = self.broker.as_ref().ok_or("give the broker with --nats-url or NATS_URL")?;
            JetStream::connect(broker, "jetbox-cli").await.map_err(|error| error.to_string())
        };
        let (producer, inboxes, jetstream) = tokio::join!(producer, futures_util::future::join_all(inboxes), broker);

        let outbox = Err("give the producer's database with --database-url or DATABASE_URL".to_owned());
        let has_producer = producer.is_some();
        let mut deployment = Deployment { outbox, has_producer, inboxes: Vec::new(), unusable: Vec::new(), jetstream };
        // Both schemas can share a database, and then it need not be named twice.
        let shared =
            producer.as_ref().filter(|(_, [_, inbox])| inbox.is_ok()).map(|(database, _)| (*database, [Ok(())]));
        for (database, [result]) in inboxes.into_iter().chain(shared) {
            match result {
                Ok(()) if deployment.inboxes.iter().any(|known| known.label == database.label) => {}
                Ok(()) => deployment.inboxes.push(database.clone()),
                Err(why) => deployment.unusable.push(why),
            }
        }
        if let Some((database, [outbox, _])) = producer {
            deployment.outbox = outbox.map(|()| database.clone());
        }
        deployment
    }
}

impl Deployment {
    pub fn outbox(&self) -> anyhow::Result<&Database> {
        self.outbox.as_ref().map_err(|why| anyhow!("{why}"))
    }

    /// Whether everything that was named has answered.
    pub fn is_whole(&self, sources: &Sources) -> bool {
        self.unusable.is_empty() && self.outbox.is_ok() && (self.jetstream.is_ok() || sources.broker.is_none())
    }
}
