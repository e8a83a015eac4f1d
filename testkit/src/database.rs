use sqlx::postgres::{PgPoolOptions, PgRow};
use sqlx::{AssertSqlSafe, PgPool, Row};

use crate::eventually;

/// A database, with short ways to ask it things. Answers look like `psql -At`: `|` between columns, a line a row.
///
/// The SQL is sent as it is, so build it only from the test's own text.
#[derive(Debug, Clone)]
pub struct Database {
    url: String,
    pool: PgPool,
}

impl Database {
    /// It connects on first use.
    pub fn at(url: &str) -> Self {
        Self { url: url.to_owned(), pool: PgPoolOptions::new().max_connections(32).connect_lazy(url).unwrap() }
    }

    /// Its URL, with the password.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A pool of up to 32 connections.
    pub fn pool(&self) -> &PgPool {
        &self.pool
    }

    /// Runs one or more statements, and returns their rows or the error.
    pub async fn try_rows(&self, sql: &str) -> sqlx::Result<String> {
        let line = |row: &PgRow| {
            let cells = (0..row.len()).map(|index| row.get_unchecked::<Option<&str>, _>(index).unwrap_or_default());
            cells.collect::<Vec<_>>().join("|")
        };
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&self.pool).await?;
        Ok(rows.iter().map(line).collect::<Vec<_>>().join("\n"))
    }

    /// Runs one or more statements, and returns their rows.
    pub async fn rows(&self, sql: &str) -> String {
        self.try_rows(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// Runs one or more statements.
    pub async fn run(&self, sql: &str) {
        self.rows(sql).await;
    }

    /// Runs a query whose answer is one integer.
    pub async fn number(&self, sql: &str) -> i64 {
        let answer = self.rows(sql).await;
        answer.parse().unwrap_or_else(|_| panic!("{sql}: {answer:?} is not a number"))
    }

    /// Runs statements that must fail, and returns the error's message.
    pub async fn refusal(&self, sql: &str) -> String {
        match self.try_rows(sql).await {
            Ok(rows) => panic!("{sql}: succeeded with {rows:?}"),
            Err(error) => error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().into()),
        }
    }

    /// Asks until the answer is `expected`. An error counts as another answer, so the server may be down meanwhile.
    #[track_caller]
    pub fn wait_for(&self, sql: &str, expected: &str) -> impl Future<Output = ()> {
        eventually(expected, async move || self.try_rows(sql).await.unwrap_or_else(|error| error.to_string()))
    }
}
