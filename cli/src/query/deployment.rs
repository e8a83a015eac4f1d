//! The servers that were named, and which of them answer.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::future::join_all;
use jetbox_consumer::INBOX;
use jetbox_core::{OUTBOX, Schema, SchemaError};
use jetbox_runtime::nats::JetStream;
use jetbox_runtime::postgres::{
    Connections, Need, OPERATOR_LIMIT, Query, Setup, begin_sql, dial, row_security_sql, timed_out,
};
use jetbox_runtime::trouble::Cause;
use jetbox_runtime::{Broker, DatabaseUrl};
use sqlx::postgres::{PgPoolOptions, PgRow};
use sqlx::{AssertSqlSafe, Connection, FromRow, PgPool};

use super::observed::Unread;
use super::{cause_of, describe};

const DEADLINE: Duration = Duration::from_secs(60);
/// A report names a locked table as a problem, instead of waiting for it.
const LOCK_TIMEOUT: &str = "set local lock_timeout = '2s';";
static SETUP: LazyLock<String> = LazyLock::new(|| row_security_sql("'outbox', 'inbox'", true) + LOCK_TIMEOUT);

/// Why a database cannot be used. It has no cause if the server answered, and the schema does not fit.
type Failure = (Option<Cause>, String);

/// What the user gave, checked for form but not yet connected to.
#[derive(Clone)]
pub struct Sources {
    pub producers: Vec<Database>,
    pub inboxes: Vec<Database>,
    pub broker: Option<Broker>,
}

#[derive(Clone)]
pub struct Database {
    /// `host:port/name`, and never a login.
    pub label: String,
    /// For calls to Jetbox's libraries, which take a pool. Wrap each in [`in_time`](Self::in_time).
    pub pool: PgPool,
    pub sql: Arc<Connections>,
}

#[derive(Clone)]
pub struct Deployment {
    producers: Vec<Result<Database, Failure>>,
    pub inboxes: Vec<Database>,
    /// Why each of the other consumers' databases cannot be used.
    pub unusable: Vec<String>,
    /// The cause for each entry of `unusable`. `None` where the server answered, but the schema does not fit.
    pub inbox_causes: Vec<Option<Cause>>,
    pub jetstream: Result<JetStream, Unread>,
}

impl Database {
    pub fn at(url: &str, password_file: Option<&PathBuf>) -> anyhow::Result<Self> {
        let url = password_file.into_iter().fold(DatabaseUrl::new(url)?, DatabaseUrl::password_file);
        let (label, settings) = (url.to_string(), PgPoolOptions::new().max_connections(2));
        let pool = url.application_name("jetbox-cli").lazy_pool(settings.acquire_timeout(Duration::from_secs(10)))?;
        Ok(Self::on(label, pool))
    }

    /// Connects only when it is first used.
    fn on(label: String, pool: PgPool) -> Self {
        let sql = Connections::pool(&pool, Need::Read, Setup::EachStatement(&SETUP), 4, OPERATOR_LIMIT);
        Self { label, sql: sql.into(), pool }
    }

    pub async fn connect(&self) -> anyhow::Result<sqlx::PgConnection> {
        dial(&self.pool, Need::Read).await.with_context(|| format!("cannot use PostgreSQL at {}", self.label))
    }

    /// Runs a statement that returns one value.
    pub async fn value<T>(&self, query: Query<'_>) -> anyhow::Result<T>
    where
        (T,): for<'r> FromRow<'r, PgRow>,
    {
        Ok(self.sql.one::<(T,)>(query).await?.0)
    }

    /// Runs a statement that returns one column.
    pub async fn column<T>(&self, query: Query<'_>) -> anyhow::Result<Vec<T>>
    where
        (T,): for<'r> FromRow<'r, PgRow>,
    {
        Ok(self.sql.all::<(T,)>(query).await?.into_iter().map(|(value,)| value).collect())
    }

    /// Begins a transaction that the server ends if it stalls. Put the whole of it inside [`in_time`](Self::in_time).
    pub async fn begin(&self) -> sqlx::Result<sqlx::PgTransaction<'static>> {
        self.pool.begin_with(AssertSqlSafe(begin_sql(OPERATOR_LIMIT))).await
    }

    /// Gives a deadline to a call that uses `pool`, and names this database in its error.
    pub async fn in_time<T, E: Into<anyhow::Error>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        let answer = tokio::time::timeout(DEADLINE, call).await.map_err(|_| timed_out().into());
        answer.and_then(|answer| answer.map_err(Into::into)).with_context(|| self.label.clone())
    }

    /// Describes a session that has locked one of Jetbox's tables, if there is one. It reads only the catalogues, so
    /// the lock cannot block it.
    pub async fn lock(&self, schemas: &[&str]) -> anyhow::Result<Option<String>> {
        let sql = "select format('session %s holds %s on %I.%I', l.pid, l.mode, n.nspname, c.relname)
             from pg_locks l join pg_class c on c.oid = l.relation join pg_namespace n on n.oid = c.relnamespace
             where l.granted and l.locktype = 'relation' and n.nspname = any($1) and c.relkind = 'r'
                 and l.mode in ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
                 and l.database = (select oid from pg_database where datname = current_database())
             order by l.mode limit 1";
        Ok(self.column(sql!(sql, schemas)).await?.pop())
    }

    /// Whether it has no outbox, and a consumer of a foreign stream. `DATABASE_URL` is then simply that consumer's.
    async fn needs_no_outbox(&self) -> bool {
        let sql = "select to_regnamespace('outbox') is null
             and exists (select from inbox.consumer_report where starts_with(queue, 'stream:'))";
        self.value(sql!(sql)).await.unwrap_or(false)
    }

    async fn check<const N: usize>(&self, schemas: [&Schema; N]) -> [Result<(), Failure>; N] {
        let failure = |error: anyhow::Error| (cause_of(&error), describe(&error));
        let mut connection = match self.connect().await.map_err(failure) {
            Ok(connection) => connection,
            Err(failure) => return schemas.map(|_| Err(failure.clone())),
        };
        let mut results = schemas.map(|_| Ok(()));
        for (schema, result) in schemas.iter().zip(&mut results) {
            let check = async {
                let begin = AssertSqlSafe(begin_sql(OPERATOR_LIMIT) + LOCK_TIMEOUT);
                schema.check(&mut *connection.begin_with(begin).await?).await
            };
            *result = self.in_time::<_, SchemaError>(check).await.map_err(failure);
        }
        results
    }
}

impl Sources {
    /// Describes an error. If it was a lock timeout, this also names the session that holds the lock.
    pub async fn explain(&self, error: &anyhow::Error) -> String {
        let is_blocked = cause_of(error) == Some(Cause::DatabaseBlocked);
        for database in self.producers.iter().chain(&self.inboxes).filter(|_| is_blocked) {
            if let Ok(Some(lock)) = database.lock(&["outbox", "inbox"]).await {
                return format!("{}; in {}, {lock}", describe(error), database.label);
            }
        }
        describe(error)
    }

    /// Connects to every server. One that cannot be reached is noted, so that a report can still show the others. Each
    /// call makes new connections, so that after a failover they go to the new primary.
    pub async fn open(&self) -> Deployment {
        let anew =
            |all: &[Database]| Vec::from_iter(all.iter().map(|one| Database::on(one.label.clone(), one.pool.clone())));
        let (producers, inboxes) = (anew(&self.producers), anew(&self.inboxes));
        let producers = producers.iter().map(async |database| (database, database.check([&OUTBOX, &INBOX]).await));
        let inboxes = inboxes.iter().map(async |database| (database, database.check([&INBOX]).await));
        let broker = async {
            let connected = JetStream::connect(self.broker.as_ref().ok_or(Unread::NotGiven)?, "jetbox-cli").await;
            connected.map_err(|error| Unread::Failed(Cause::of_broker(&error), error.to_string()))
        };
        let (producers, inboxes, jetstream) = tokio::join!(join_all(producers), join_all(inboxes), broker);

        // A producer's database may have an inbox too, and then it need not be named twice.
        let shared =
            producers.iter().filter_map(|(database, [_, inbox])| inbox.is_ok().then_some((*database, [Ok(())])));
        let (mut usable, mut failures) = (Vec::<Database>::new(), Vec::new());
        for (database, [result]) in inboxes.into_iter().chain(shared) {
            match result {
                Ok(()) if usable.iter().any(|known| known.label == database.label) => {}
                Ok(()) => usable.push(database.clone()),
                Err(failure) => failures.push(failure),
            }
        }
        let (inbox_causes, unusable) = failures.into_iter().unzip();
        let mut outboxes = Vec::new();
        for (database, [outbox, inbox]) in producers {
            if !(outbox.is_err() && inbox.is_ok() && database.needs_no_outbox().await) {
                outboxes.push(outbox.map(|()| database.clone()));
            }
        }
        Deployment { producers: outboxes, inboxes: usable, unusable, inbox_causes, jetstream }
    }
}

impl Deployment {
    /// The producer's database. It fails unless there is exactly one, so code that supports several calls
    /// [`each`](Self::each) first.
    pub fn outbox(&self) -> anyhow::Result<&Database> {
        match &self.producers[..] {
            [] => bail!("give the producer's database with --database-url or DATABASE_URL"),
            [only] => only.as_ref().map_err(|(_, why)| anyhow!("{why}")),
            _ => bail!("this takes only one --database-url"),
        }
    }

    /// Those of the producers' databases that can be used.
    pub fn outboxes(&self) -> impl Iterator<Item = &Database> {
        self.producers.iter().flatten()
    }

    /// One deployment for each producer's database, with that as its only one. If there is none, this returns the
    /// deployment itself.
    pub fn each(&self) -> Vec<Self> {
        let alone = |producer: &Result<_, _>| Self { producers: vec![producer.clone()], ..self.clone() };
        if self.has_producer() { self.producers.iter().map(alone).collect() } else { vec![self.clone()] }
    }

    /// The deployment with only that consumer's database, if one is named.
    pub fn with_inbox(&self, label: Option<&str>) -> Self {
        let mut narrowed = self.clone();
        narrowed.inboxes.retain(|database| label.is_none_or(|label| database.label == label));
        narrowed
    }

    /// Each usable database with the name of a schema that it has. One that has both comes twice.
    pub fn schemas(&self) -> Vec<(&Database, &'static str)> {
        let inboxes = self.inboxes.iter().map(|database| (database, "inbox"));
        self.outboxes().map(|database| (database, "outbox")).chain(inboxes).collect()
    }

    /// Whether a producer's database was named, usable or not.
    pub fn has_producer(&self) -> bool {
        !self.producers.is_empty()
    }

    /// The cause, if a producer's database was named and did not answer.
    pub fn outbox_cause(&self) -> Option<Cause> {
        self.producers.iter().find_map(|producer| producer.as_ref().err()?.0)
    }

    /// Why a consumer's inbox may not have been read: the failure of the first database that cannot be used, if any.
    pub fn inboxes_unread(&self) -> Unread {
        let Some((cause, why)) = self.inbox_causes.iter().zip(&self.unusable).next() else { return Unread::NotGiven };
        Unread::Failed(cause.unwrap_or(Cause::DatabaseError), why.clone())
    }

    /// Why a consumer that the relay has seen is in none of the databases.
    pub fn why_no_inbox(&self) -> &'static str {
        if self.unusable.is_empty() { "give its database with --inbox-url" } else { "its database cannot be reached" }
    }

    /// Whether everything that was named has answered.
    pub fn is_whole(&self, sources: &Sources) -> bool {
        self.unusable.is_empty()
            && self.producers.iter().all(Result::is_ok)
            && (self.jetstream.is_ok() || sources.broker.is_none())
    }
}
