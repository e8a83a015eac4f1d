use jetbox_runtime::BrokerError;
use jetbox_runtime::trouble::{Cause, Work};

/// Why a partition's durable is no longer trusted, and is replaced.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("the broker refused a pull: {0}")]
    Pull(String),
    #[error("the partition's row is locked, or has another owner")]
    RowLocked,
    /// Something that the broker did, or did not do.
    #[error("{0}")]
    Because(&'static str),
}

impl ReadError {
    pub fn charge_to(&self, work: &Work) {
        match self {
            Self::Broker(error) => work.broker_failed(error),
            Self::Database(error) => work.database_failed(error),
            Self::RowLocked => work.failed(Cause::DatabaseBlocked, &self.to_string()),
            Self::Pull(_) | Self::Because(_) => work.failed(Cause::BrokerError, &self.to_string()),
        }
    }
}
