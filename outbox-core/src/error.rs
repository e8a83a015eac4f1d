/// Why a message was not enqueued, or a queue not created. Roll the transaction back.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The outbox refused the input; the text names the field, its value and the limit. Trying again will not help.
    #[error("{0}")]
    Refused(String),
    /// The event's `Serialize` implementation failed.
    #[error("the event cannot be written as JSON: {0}")]
    Serialize(serde_json::Error),
    /// The database has no outbox, or an older one.
    #[error("the outbox schema is missing or out of date; run `jetbox migrate`")]
    NotMigrated,
    /// The database failed. The whole transaction may be tried again.
    #[error(transparent)]
    Database(sqlx::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let Some(cause) = error.as_database_error() else { return Self::Database(error) };
        match cause.code().as_deref().unwrap_or_default() {
            "3F000" | "42883" => Self::NotMigrated,
            // Class 22 is bad data. The others are a reused message id and an unknown queue.
            code if code.starts_with("22") || matches!(code, "23505" | "42704") => {
                Self::Refused(cause.message().to_owned())
            }
            _ => Self::Database(error),
        }
    }
}
