//! Consumers' dead letters and the relay's failed publishes, as one list.

mod entry;
mod listing;
mod pattern;
mod walk;

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Context;
use jetbox_consumer::DeadLetterFilter;

pub use self::entry::{Detail, Entry};
pub use self::listing::{GROUPS_ON_A_PAGE, Group, Listing, Part, list};
use self::walk::Walk;
use super::{Author, Deployment};
use crate::output::counted;

#[derive(Clone, Default)]
pub struct Filter {
    pub letters: DeadLetterFilter,
    pub only_publishes: bool,
    /// Of those that `letters` selects, none that is dead.
    pub only_retrying: bool,
    /// Only errors with this [`Group::pattern`].
    pub pattern: Option<String>,
    /// Only this very message, and not an aggregate with the same id.
    pub message_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Retry,
    Discard,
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

/// The messages that an operator has been shown.
pub struct Chosen {
    filter: Filter,
    /// In rising order.
    keys: Vec<u64>,
}

impl Chosen {
    /// Returns how many it changed, and so does its error. It passes over those that have been resolved meanwhile.
    pub async fn act(
        &self,
        deployment: &Deployment,
        action: Action,
        author: &Author,
        progress: impl Fn(u64),
    ) -> anyhow::Result<u64> {
        let (mut walk, mut changed) = (Walk::new(deployment, &self.filter), 0);
        let act = async {
            while let Some(entries) = walk.next().await? {
                for entry in entries.iter().filter(|entry| self.keys.binary_search(&entry.key).is_ok()) {
                    changed += u64::from(entry.act(action, author).await?);
                    progress(1);
                }
            }
            anyhow::Ok(())
        };
        act.await.with_context(|| match changed {
            0 => "nothing was changed".to_owned(),
            _ => format!("it stopped after changing {changed} of {}", counted(self.keys.len(), "message")),
        })?;
        Ok(changed)
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
