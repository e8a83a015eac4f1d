//! The errors after which a relay's leader, or a partition's reader, starts again from what the database has stored.

use super::cause::Cause;
use super::list::Work;
use crate::broker::BrokerError;

/// An error that ends a leader's round, or makes a reader replace its durable. Both try again after a back-off.
#[derive(Debug, thiserror::Error)]
pub enum Interruption {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error("the broker no longer has a message that it confirmed at sequence {0}; repairing")]
    Lost(i64),
    /// The broker behaved in a way that cannot be relied on. The text says how.
    #[error("{0}")]
    Because(&'static str),
    /// The work cannot go on while this cause lasts. The text has the details, and the remedy if there is one.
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
            Self::Lost(_) | Self::Because(_) => work.failed(Cause::BrokerError, &self.to_string()),
            Self::Refused(cause, why) => work.failed(*cause, why),
        }
    }
}
