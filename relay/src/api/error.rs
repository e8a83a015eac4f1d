use jetbox_core::SchemaError;
use jetbox_core::wire::InvalidName;
use jetbox_runtime::BrokerError;

/// Why a relay could not start, or an operator's request failed. A running relay waits out everything else.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A queue was named that cannot exist.
    #[error(transparent)]
    Name(#[from] InvalidName),
    /// The outbox schema is missing, or does not fit this program.
    #[error(transparent)]
    Schema(#[from] SchemaError),
    /// The broker's settings or login are wrong.
    #[error(transparent)]
    Broker(#[from] BrokerError),
    /// The connection leads through a pooler that hands each transaction to another session.
    #[error("{}", jetbox_runtime::postgres::POOLED)]
    Pooler,
    /// The database failed.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}
