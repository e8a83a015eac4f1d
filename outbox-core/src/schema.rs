use std::pin::Pin;

use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool};

/// The `outbox` schema, which belongs in the producer's database.
pub static OUTBOX: Schema = Schema::new("outbox", "jetbox migrate", sqlx::migrate!("./migrations"));

/// A boxed future is compiled here, once. Any other is compiled again in each crate that awaits it.
type Boxed<'a, T> = Pin<Box<dyn Future<Output = Result<T, SchemaError>> + Send + 'a>>;

/// One of Jetbox's two database schemas, with its migrations.
///
/// Its history is kept inside the schema, so it can share a database with the application's own sqlx migrations.
#[derive(Debug)]
pub struct Schema {
    name: &'static str,
    command: &'static str,
    migrations: Migrator,
}

/// Why a schema cannot be used or migrated.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SchemaError {
    /// The database's schema does not fit this program. The text names the command that fixes it.
    #[error("{0}")]
    Mismatch(String),
    /// A migration failed, and was rolled back.
    #[error(transparent)]
    Migration(#[from] MigrateError),
    /// The database could not be asked.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

impl Schema {
    #[doc(hidden)]
    pub const fn new(name: &'static str, command: &'static str, migrations: Migrator) -> Self {
        Self { name, command, migrations }
    }

    /// `outbox` or `inbox`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The version that this program needs.
    pub fn version(&self) -> i64 {
        self.migrations.iter().map(|migration| migration.version).max().unwrap_or(0)
    }

    /// The SQL that leads from version `after` (0 for an empty database) to this one, for other migration tools.
    pub fn sql(&self, after: i64) -> String {
        let scripts = self.migrations.iter().filter(|migration| migration.version > after);
        scripts.map(|migration| migration.sql.as_str()).collect::<Vec<_>>().join("\n")
    }

    /// Applies what is missing, and returns the version that it found. Safe to call at every start, from many
    /// processes at once. With nothing to apply it only reads, so it needs no right to create anything.
    pub async fn migrate(&self, pool: &PgPool) -> Result<i64, SchemaError> {
        self.apply_missing(pool).await
    }

    /// Shuts out the programs of releases with an older version of this schema, running ones too, so that features
    /// that they would get wrong can be used. Call it once all have been replaced. False if it was done before.
    pub async fn finalize(&self, pool: &PgPool) -> Result<bool, SchemaError> {
        self.check(&mut *pool.acquire().await?).await?;
        Ok(sqlx::query_scalar(AssertSqlSafe(format!("select {}.finalize()", self.name))).fetch_one(pool).await?)
    }

    /// Fails unless this program works against the schema in the database.
    pub async fn check(&self, connection: &mut PgConnection) -> Result<(), SchemaError> {
        self.compare(connection).await
    }

    fn apply_missing<'a>(&'a self, pool: &'a PgPool) -> Boxed<'a, i64> {
        Box::pin(async move {
            // Detached, because the migrator keeps its advisory lock after an error.
            let mut connection = pool.acquire().await?.detach();
            let (found, _) = self.installed(&mut connection).await?;
            if found < self.version() {
                let mut migrator = Migrator::with_migrations(self.migrations.iter().cloned().collect());
                migrator.create_schema(self.name);
                migrator.dangerous_set_table_name(format!("{}._sqlx_migrations", self.name));
                migrator.set_ignore_missing(true);
                // Another tool may have applied the earlier versions, and left no history here.
                migrator.run_direct(Some(found), &mut connection, true).await?;
                migrator.run_direct(None, &mut connection, false).await?;
            }
            self.check(&mut connection).await?;
            connection.close().await?;
            Ok(found)
        })
    }

    fn compare<'a>(&'a self, connection: &'a mut PgConnection) -> Boxed<'a, ()> {
        Box::pin(async move {
            let Self { name, command, .. } = self;
            let needed = self.version();
            let encoding: String =
                sqlx::query_scalar("select current_setting('server_encoding')").fetch_one(&mut *connection).await?;
            // An id in another script could be neither stored nor recorded as a failure. SQL_ASCII takes any bytes.
            if !matches!(encoding.as_str(), "UTF8" | "SQL_ASCII") {
                return Err(SchemaError::Mismatch(format!(
                    "the database's encoding is {encoding}; the {name} needs UTF8"
                )));
            }
            let problem = match self.installed(connection).await? {
                (0, _) => format!("this database has no {name} schema; check the database URL, or run `{command}`"),
                (found, _) if found < needed => {
                    format!("the {name} schema is at version {found}, and this program needs {needed}; run `{command}`")
                }
                (found, works_from) if works_from > needed => format!(
                    "the {name} schema is at version {found}, too new for this program, which knows {needed}; \
                 upgrade the program to the release that ran `{command}`"
                ),
                _ => return Ok(()),
            };
            Err(SchemaError::Mismatch(problem))
        })
    }

    async fn installed(&self, connection: &mut PgConnection) -> sqlx::Result<(i64, i64)> {
        let table = format!("{}.schema_version", self.name);
        let exists = sqlx::query_scalar::<_, bool>("select to_regclass($1) is not null").bind(&table);
        if !exists.fetch_one(&mut *connection).await? {
            return Ok((0, 0));
        }
        sqlx::query_as(AssertSqlSafe(format!("select version, works_from from {table}"))).fetch_one(connection).await
    }
}
