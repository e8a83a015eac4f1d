//! Classifies errors. Reports use the cause to name a stage and a remedy, and recovery to choose the server to
//! reconnect to.

use serde::{Deserialize, Serialize};

use crate::broker::BrokerError;

/// Causes are stored in the databases by name, so a name is never changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    // The order matters: the database's causes come first, and then the broker's. Within each, a specific cause comes
    // before a general one.
    RowSecurity,
    DatabaseLogin,
    DatabaseDiskFull,
    DatabaseReadOnly,
    DatabaseConnections,
    DatabaseBlocked,
    DatabaseError,
    DatabaseUnreachable,
    BrokerLogin,
    BrokerPermissions,
    BrokerFull,
    StreamFull,
    StreamRefused,
    BrokerError,
    BrokerUnreachable,
    /// The relay's database is not the one that feeds the stream.
    Copy,
    /// A consumer may not send requests to the relay. New connections would not help, and it reads on until it misses a
    /// message.
    LogPermissions,
    /// A partition lacks a message, and no relay answers.
    WaitsForRelay,
    HandlerFailing,
    /// The process itself did not run.
    Frozen,
    /// A cause that a later release has recorded, and that this one does not know.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Database,
    Broker,
}

impl Cause {
    pub fn of_database(error: &sqlx::Error) -> Self {
        let Some(error) = error.as_database_error() else {
            let is_file = matches!(error, sqlx::Error::Configuration(_));
            return if is_file { Self::DatabaseLogin } else { Self::DatabaseUnreachable };
        };
        let (code, message) = (error.code().unwrap_or_default(), error.message());
        match &*code {
            "25006" => Self::DatabaseReadOnly,
            "53100" => Self::DatabaseDiskFull,
            "53300" => Self::DatabaseConnections,
            "55P03" | "57014" => Self::DatabaseBlocked,
            "42501" if message.contains("row-level security") => Self::RowSecurity,
            // PgBouncer has one code for all of its errors.
            "08P01" if message.contains("authentication failed") => Self::DatabaseLogin,
            "08P01" if message.contains("no more connections") => Self::DatabaseConnections,
            _ if code.starts_with("28") => Self::DatabaseLogin,
            _ if code.starts_with("08") || code.starts_with("57") => Self::DatabaseUnreachable,
            _ => Self::DatabaseError,
        }
    }

    pub fn of_broker(error: &BrokerError) -> Self {
        /// The account's limit, the server's limit, and too little space for a stream's reservation.
        const OUT_OF_SPACE: [u64; 3] = [10002, 10023, 10047];
        /// JetStream has no leader, or has been turned off.
        const NOT_SERVING: [u64; 3] = [10008, 10039, 10076];
        match error {
            BrokerError::Settings(_) => Self::BrokerLogin,
            BrokerError::Unavailable(why) if why.contains("Permissions Violation") => Self::BrokerPermissions,
            BrokerError::Unavailable(_) => Self::BrokerUnreachable,
            BrokerError::Refused { code, .. } if OUT_OF_SPACE.contains(code) => Self::BrokerFull,
            BrokerError::Refused { description, .. } if description.contains("no space left") => Self::BrokerFull,
            BrokerError::Refused { code, .. } if NOT_SERVING.contains(code) => Self::BrokerUnreachable,
            BrokerError::Refused { .. } => Self::BrokerError,
        }
    }

    /// The server to which a new connection might help.
    pub fn server(self) -> Option<Server> {
        match self {
            _ if self <= Self::DatabaseUnreachable => Some(Server::Database),
            _ if self <= Self::BrokerUnreachable => Some(Server::Broker),
            _ => None,
        }
    }

    pub fn name(self) -> String {
        serde_json::json!(self).as_str().expect("a cause is a string").to_owned()
    }
}
