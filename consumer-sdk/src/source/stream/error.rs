use jetbox_runtime::BrokerError;

/// Why a partition's durable is no longer trusted, and is replaced.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("{0}")]
    Because(&'static str),
}
