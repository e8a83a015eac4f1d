//! Why a partition's reader starts again, and how that goes on the program's list of troubles.

use jetbox_runtime::BrokerError;
use jetbox_runtime::trouble::{Cause, Troubles, Work};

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
    /// The broker behaved in a way that the reader cannot rely on. The text says how.
    #[error("{0}")]
    Because(&'static str),
}

/// A reader's entries in the list of troubles: one for each server.
///
/// An entry keeps its start time when its error changes. With a single entry, one database error at the end of a
/// broker outage would be reported as if the database had been failing for the whole outage.
pub(super) struct ReadWork {
    broker: Work,
    database: Work,
}

impl ReadWork {
    pub fn new(troubles: &Troubles, partition: u16) -> Self {
        let work = |task| troubles.work(None, format!("{task} partition {partition}"));
        Self { broker: work("reading"), database: work("recording the progress of") }
    }

    pub fn succeeded(&self) {
        self.broker.succeeded();
        self.database.succeeded();
    }

    pub fn failed(&self, error: &ReadError) {
        match error {
            ReadError::Broker(error) => self.on_broker().broker_failed(error),
            ReadError::Pull(_) | ReadError::Because(_) => {
                self.on_broker().failed(Cause::BrokerError, &error.to_string())
            }
            ReadError::Database(error) => self.on_database().database_failed(error),
            ReadError::RowLocked => self.on_database().failed(Cause::DatabaseBlocked, &error.to_string()),
        }
    }

    /// The entry to charge while the broker holds the reader up.
    pub fn on_broker(&self) -> &Work {
        set_aside(&self.database);
        &self.broker
    }

    fn on_database(&self) -> &Work {
        set_aside(&self.broker);
        &self.database
    }
}

/// While one server holds the reader up, the other is not to blame: neither for this time, nor for an earlier error.
fn set_aside(work: &Work) {
    work.goes_idle();
    work.has_nothing_to_retry();
}
