//! Consumers' dead letters and the relay's failed publishes, as one list.

mod entry;
mod listing;
mod pattern;
mod walk;

use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::{DateTime, Utc};

pub use self::entry::{Detail, Entry};
pub use self::listing::{GROUPS_ON_A_PAGE, Group, Listing, Part, Shown, list};
pub use self::walk::Walk;
use crate::output::counted;

#[derive(Clone, Default)]
pub struct Filter {
    pub queue: Option<String>,
    pub consumer: Option<String>,
    /// As `host:port/name`.
    pub database: Option<String>,
    /// Message ids or aggregate ids.
    pub ids: Vec<String>,
    /// Only this very message, and not an aggregate with the same id.
    pub message_id: Option<String>,
    pub event_type: Option<String>,
    /// Errors must contain this, and none of those, in any letter case.
    pub error: Option<String>,
    pub except_errors: Vec<String>,
    /// Only errors with this [`Group::pattern`].
    pub pattern: Option<String>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    pub only_publishes: bool,
    pub retrying: Retrying,
}

/// Whether to take the messages that have failed, and are not dead yet.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Retrying {
    #[default]
    No,
    Also,
    Only,
}

pub fn describe_kind(kind: &str, consumer: Option<&str>, count: u64) -> String {
    match consumer {
        Some(consumer) if kind == "retrying" => {
            format!("{} of consumer {consumer}", counted(count, "retrying message"))
        }
        Some(consumer) => format!("{} of consumer {consumer}", counted(count, "dead letter")),
        None => format!("{count} failed publish{}", if count == 1 { "" } else { "es" }),
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
