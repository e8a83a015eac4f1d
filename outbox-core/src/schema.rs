use std::pin::Pin;

use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool, Row};

/// The `outbox` schema, which belongs in the producer's database.
pub static OUTBOX: Schema = Schema::new("outbox", "jetbox migrate", sqlx::migrate!("./migrations"));

const BEGIN: &str = "begin isolation level read committed";

/// Keeps users' builds short: a boxed future is compiled once, here, and any other again in each crate that awaits it.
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
    /// processes at once, and through a pooler. With nothing to apply, it needs no right to create anything.
    ///
    /// It also repairs a copy of the database that lacks its sequences' values.
    pub async fn migrate(&self, pool: &PgPool) -> Result<i64, SchemaError> {
        self.apply_missing(pool).await
    }

    /// Fails unless this program works against the schema in the database.
    pub async fn check(&self, connection: &mut PgConnection) -> Result<(), SchemaError> {
        self.compare(connection).await
    }

    /// Whether the database has an older version of the schema, which a migration will bring up to date.
    #[doc(hidden)]
    pub async fn awaits_migration(&self, connection: &mut PgConnection) -> sqlx::Result<bool> {
        Ok((1..self.version()).contains(&self.installed(connection).await?.0))
    }

    fn apply_missing<'a>(&'a self, pool: &'a PgPool) -> Boxed<'a, i64> {
        Box::pin(async move {
            // Detached, so that a transaction which is cancelled does not keep its locks in the pool.
            let mut connection = pool.acquire().await?.detach();
            self.check_encoding(&mut connection).await?;
            let (found, _) = self.installed(&mut connection).await?;
            for version in found + 1..=self.version() {
                self.apply(&mut connection, version).await?;
            }
            self.check(&mut connection).await?;
            let mut transaction = connection.begin_with(BEGIN).await?;
            transaction.execute(AssertSqlSafe(format!("select {}.mend()", self.name))).await?;
            transaction.commit().await?;
            connection.close().await?;
            Ok(found)
        })
    }

    /// Applies one version, unless another process has. The lock and the migration are in one transaction, because a pooler
    /// may give each transaction to another session.
    async fn apply(&self, connection: &mut PgConnection, version: i64) -> Result<(), SchemaError> {
        let name = self.name;
        let mut transaction = connection.begin_with(BEGIN).await?;
        let lock = format!("select pg_advisory_xact_lock(x'4a42584d'::integer, hashtext('{name}'))");
        transaction.execute(AssertSqlSafe(lock)).await?;
        let (found, works_from) = self.installed(&mut transaction).await?;
        if found < version {
            // A copy of the schema without its rows lacks this one, which the migrations update.
            if found > 0 {
                let add_row = format!(
                    "insert into {name}.schema_version (version, works_from) select {found}, {works_from}
                     where not exists (select from {name}.schema_version)"
                );
                transaction.execute(AssertSqlSafe(add_row)).await?;
            }
            let mut migrator = Migrator::with_migrations(self.migrations.iter().cloned().collect());
            migrator.create_schema(name);
            migrator.dangerous_set_table_name(format!("{name}._sqlx_migrations"));
            migrator.set_ignore_missing(true).set_locking(false);
            // Another tool may have applied the earlier versions, and left no history here.
            migrator.run_direct(Some(found), &mut *transaction, true).await?;
            migrator.run_direct(Some(version), &mut *transaction, false).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// An inbox must store any producer's ids, or a message could not even be recorded as a failure.
    async fn check_encoding(&self, connection: &mut PgConnection) -> Result<(), SchemaError> {
        let encoding: String = connection.fetch_one("select current_setting('server_encoding')").await?.try_get(0)?;
        // SQL_ASCII takes any bytes.
        if self.name == "outbox" || matches!(encoding.as_str(), "UTF8" | "SQL_ASCII") {
            return Ok(());
        }
        Err(SchemaError::Mismatch(format!("the database's encoding is {encoding}; the {} needs UTF8", self.name)))
    }

    fn compare<'a>(&'a self, connection: &'a mut PgConnection) -> Boxed<'a, ()> {
        Box::pin(async move {
            let Self { name, command, .. } = self;
            let needed = self.version();
            self.check_encoding(connection).await?;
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

    /// The database's schema version, or 0, and the oldest version whose programs still work against it.
    async fn installed(&self, connection: &mut PgConnection) -> sqlx::Result<(i64, i64)> {
        let name = self.name;
        // A copy of the schema without its rows has no version row, so the version is also read from the schema's shape:
        // since version 3 it is the column's default, and version 2 added the table `trouble`.
        let by_shape = format!(
            "select case when to_regclass('{name}.schema_version') is not null then coalesce(
                 (select pg_get_expr(adbin, adrelid)::bigint from pg_attrdef
                  where adrelid = to_regclass('{name}.schema_version') and adnum = 1),
                 case when to_regclass('{name}.trouble') is null then 1 else 2 end) end"
        );
        let Some(by_shape) = connection.fetch_one(AssertSqlSafe(by_shape)).await?.try_get(0)? else {
            return Ok((0, 0));
        };
        let row =
            connection.fetch_optional(AssertSqlSafe(format!("select version, works_from from {name}.schema_version")));
        row.await?.map_or(Ok((by_shape, 1)), |row| Ok((row.try_get(0)?, row.try_get(1)?)))
    }
}
