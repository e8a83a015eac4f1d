//! What the commands and the dashboard ask of a deployment. Reports only read, and need no relay or consumer to run.
//!
//! The types that derive `Serialize` are the `--json` output: fields may be added, but none renamed or removed.

pub mod audit;
pub mod binary;
pub mod capacity;
pub mod consumers;
pub mod content;
pub mod contract;
pub mod dead;
mod deployment;
pub mod diagnosis;
pub mod disk;
pub mod doctor;
pub mod fate;
pub mod finding;
pub mod foreign;
pub mod history;
pub mod observed;
pub mod past;
pub mod progress;
pub mod queues;
pub mod reconcile;
pub mod replay;
pub mod scan;
pub mod status;
pub mod stream;
pub mod summary;
pub mod tail;
pub mod trace;

use chrono::{DateTime, Utc};
pub use deployment::{Database, Deployment, Sources};
use jetbox_runtime::trouble::Cause;
pub use scan::Period;
use serde::Serialize;

/// The overall result of a report. When verdicts are combined the greatest wins, because a problem that was found
/// matters more than a part that was not checked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    #[default]
    Fine,
    NotChecked,
    Problem,
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Fine => 0,
            Self::Problem => 1,
            Self::NotChecked => 2,
        }
    }

    pub fn of(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts.into_iter().max().unwrap_or_default()
    }

    /// This verdict, but no better than "not checked" if there is any reason why something was not checked.
    pub fn or_not_checked(self, reasons: &[String]) -> Self {
        self.max(Self::NotChecked.when(!reasons.is_empty()))
    }

    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::Fine }
    }
}

/// Who asks for a change, and why. It is stored with the change.
#[derive(Clone)]
pub struct Author {
    pub actor: String,
    pub reason: String,
}

/// How long a message may be on its way before it counts as late, where its consumer states no objective.
pub const LATE_AFTER_SECONDS: f64 = 60.0;

/// The error for a name that does not exist. The dashboard answers it with 404, since trying again cannot help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unknown(pub String);

pub fn age(time: DateTime<Utc>) -> f64 {
    ((Utc::now() - time).num_milliseconds() as f64 / 1000.0).max(0.0)
}

/// Classifies an error from PostgreSQL, or from the connection to it. `None` for any other error.
pub fn cause_of(error: &anyhow::Error) -> Option<Cause> {
    match error.downcast_ref::<jetbox_core::SchemaError>() {
        Some(jetbox_core::SchemaError::Database(error)) => Some(Cause::of_database(error)),
        _ => error.downcast_ref().map(Cause::of_database),
    }
}

pub fn describe(error: &anyhow::Error) -> String {
    jetbox_runtime::trouble::describe(error.as_ref())
}
