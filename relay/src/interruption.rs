use jetbox_runtime::BrokerError;
use jetbox_runtime::trouble::{Cause, Work};

/// An error that ends a leader's round. It is shown as the queue's last error, and a new round begins after a back-off.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Interruption {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error("the broker no longer has a message that it confirmed at sequence {0}; repairing")]
    Lost(i64),
    /// Only a person can fix this; the text says how.
    #[error("{1}")]
    Refused(Cause, String),
}

impl Interruption {
    pub fn unavailable(why: impl Into<String>) -> Self {
        BrokerError::Unavailable(why.into()).into()
    }

    /// Tells the trouble list that `work` has failed with this error.
    pub fn charge_to(&self, work: &Work) {
        match self {
            Self::Database(error) => work.database_failed(error),
            Self::Broker(error) => work.broker_failed(error),
            Self::Lost(_) => work.failed(Cause::BrokerError, &self.to_string()),
            Self::Refused(cause, why) => work.failed(*cause, why),
        }
    }
}
