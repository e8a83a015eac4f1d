use jetbox_core::SchemaError;
use jetbox_runtime::BrokerError;

/// Why a consumer could not start, or an operator's request failed. A running consumer waits out everything else.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an argument is wrong, or contradicts what is stored. The text says what to change.
    #[error("{0}")]
    Invalid(String),
    /// The inbox schema is missing, or does not fit this program.
    #[error(transparent)]
    Schema(#[from] SchemaError),
    /// The broker's settings or login are wrong.
    #[error(transparent)]
    Broker(#[from] BrokerError),
    /// The database failed.
    #[error(transparent)]
    Database(sqlx::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        // The codes with which the inbox's functions refuse an argument.
        match error.as_database_error().filter(|cause| matches!(cause.code().as_deref(), Some("22023" | "42704"))) {
            Some(cause) => Self::Invalid(cause.message().to_owned()),
            None => Self::Database(error),
        }
    }
}
