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
use crate::typed;

// Which failed messages to list or change. These are also the flags of `jetbox dlq`, whose help a doc comment here
// would replace.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Filter {
    /// Message ids or aggregate ids
    #[arg(value_name = "ID", value_parser = typed::word)]
    pub ids: Vec<String>,
    /// Only this queue
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    pub queue: Option<String>,
    /// Only this consumer's dead letters
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    pub consumer: Option<String>,
    /// Only those in this database, as a listing names it
    #[arg(long = "in-database", value_name = "HOST:PORT/NAME", value_parser = typed::word)]
    pub database: Option<String>,
    /// Only the relay's failed publishes
    #[arg(long = "publishes", conflicts_with = "consumer")]
    pub only_publishes: bool,
    /// Also messages that are still being retried, or wait for a handler
    #[arg(long)]
    pub retrying: bool,
    /// Only this event type, which may have the wildcards * and >
    #[arg(long = "type", value_name = "TYPE", value_parser = typed::word)]
    pub event_type: Option<String>,
    /// Only this tenant's dead letters, in its exact letter case; '' for messages without the tenant header
    #[arg(long, value_name = "NAME", conflicts_with = "only_publishes")]
    pub tenant: Option<String>,
    /// Only errors that contain this
    #[arg(long, value_name = "TEXT", value_parser = typed::word)]
    pub error: Option<String>,
    /// Leave out errors that contain this; may be repeated
    #[arg(long = "except-error", value_name = "TEXT", value_parser = typed::word)]
    pub except_errors: Vec<String>,
    /// Only those that failed since then: 2h, a date, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    pub since: Option<DateTime<Utc>>,
    /// Only those that failed before then
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    pub until: Option<DateTime<Utc>>,
    /// Only the message with this id. Unlike `ids`, it does not match an aggregate with the same id.
    #[arg(skip)]
    pub message_id: Option<String>,
    /// Only the group with this [`Group::pattern`]. A group is either all dead or all retrying, so with a pattern,
    /// `retrying` selects the retrying messages alone.
    #[arg(skip)]
    pub pattern: Option<String>,
}

pub fn describe_kind(kind: &str, consumer: Option<&str>, count: u64) -> String {
    let noun = if kind == "retrying" { "retrying message" } else { "dead letter" };
    match consumer {
        Some(consumer) => format!("{} of consumer {consumer}", counted(count, noun)),
        None => format!("{count} failed publish{}", if count == 1 { "" } else { "es" }),
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
