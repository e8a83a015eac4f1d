//! The query strings of the dashboard's addresses: which failed messages, which consumer, and which page.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};

use crate::query::dead::{Entry, Filter, GROUPS_ON_A_PAGE, Group, Listing, Part};

/// How many messages a group shows on a page of its own.
pub const MESSAGES_ON_A_PAGE: u64 = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    #[serde(deserialize_with = "name")]
    pub queue: Option<String>,
    #[serde(deserialize_with = "name")]
    pub consumer: Option<String>,
    /// As `host:port/name`.
    #[serde(deserialize_with = "word")]
    pub database: Option<String>,
    #[serde(deserialize_with = "word")]
    pub id: Option<String>,
    /// Selects the one group with this pattern.
    pub pattern: Option<String>,
    #[serde(rename = "type", deserialize_with = "word")]
    pub event_type: Option<String>,
    #[serde(deserialize_with = "exact")]
    pub tenant: Option<String>,
    #[serde(deserialize_with = "word")]
    pub error: Option<String>,
    #[serde(deserialize_with = "time")]
    pub until: Option<DateTime<Utc>>,
    #[serde(deserialize_with = "switch", skip_serializing_if = "std::ops::Not::not")]
    pub publishes: bool,
    /// With a pattern, selects only retrying messages. Without one, selects them as well as the dead ones.
    #[serde(deserialize_with = "switch", skip_serializing_if = "std::ops::Not::not")]
    pub retrying: bool,
    /// In the form for one message: its `last_action` when the form was shown, so that a later change by somebody else
    /// is noticed.
    pub shown: Option<i64>,
    /// The page, from 1: of the group's messages if there is a pattern, and otherwise of the groups.
    #[serde(deserialize_with = "page")]
    pub page: Option<u32>,
}

/// Reads an empty value as `None`, because a browser also sends the fields that were left empty.
pub fn word<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    Ok(crate::typed::word(&String::deserialize(field)?).ok())
}

/// Like [`word`], but it keeps outer spaces, by which two tenants can differ.
fn exact<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    Ok(Some(String::deserialize(field)?.replace('\0', "\u{fffd}")).filter(|text| !text.is_empty()))
}

pub fn name<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    Ok(word(field)?.map(|name| name.to_lowercase()))
}

pub fn time<'de, D: Deserializer<'de>>(field: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    word(field)?.map(|text| crate::typed::time(&text).map_err(serde::de::Error::custom)).transpose()
}

/// A value that is not a number means the first page.
pub fn page<'de, D: Deserializer<'de>>(field: D) -> Result<Option<u32>, D::Error> {
    Ok(word(field)?.and_then(|text| text.parse().ok()))
}

fn switch<'de, D: Deserializer<'de>>(field: D) -> Result<bool, D::Error> {
    Ok(name(field)?.is_some_and(|text| !matches!(&*text, "false" | "0" | "no" | "off")))
}

impl Selection {
    /// One message, which is a failed publish if it has no consumer.
    pub fn of(queue: &str, consumer: Option<&String>, database: Option<&String>, id: &str) -> Self {
        let (queue, id, consumer, database) =
            (Some(queue.to_owned()), Some(id.to_owned()), consumer.cloned(), database.cloned());
        Self { queue, id, publishes: consumer.is_none(), consumer, database, retrying: true, ..Self::default() }
    }

    pub fn entry(entry: &Entry) -> Self {
        Self::of(&entry.queue, entry.consumer.as_ref(), Some(&entry.database), &entry.message_id)
    }

    pub fn is_filtered(&self) -> bool {
        Filter { retrying: false, ..self.filter() } != Filter::default()
    }

    /// How many pages its listing has.
    pub fn pages(&self, listing: &Listing) -> u32 {
        let pages = match self.pattern {
            Some(_) => listing.groups.first().map_or(0, |group| group.count.div_ceil(MESSAGES_ON_A_PAGE)),
            None => listing.causes.div_ceil(GROUPS_ON_A_PAGE) as u64,
        };
        pages.max(1) as u32
    }

    /// Narrows this selection to one of its groups. Its other conditions still apply.
    pub fn group(&self, group: &Group) -> Self {
        Self {
            queue: Some(group.queue.clone()),
            consumer: group.consumer.clone(),
            database: Some(group.database.clone()),
            publishes: group.consumer.is_none(),
            pattern: Some(group.pattern.clone()),
            retrying: group.kind == "retrying",
            page: None,
            ..self.clone()
        }
    }

    pub fn page(&self) -> u32 {
        self.page.unwrap_or(1).max(1)
    }

    pub fn part(&self) -> Part {
        let skip = u64::from(self.page() - 1) * MESSAGES_ON_A_PAGE;
        match self.pattern {
            Some(_) => Part { skip, ..Part::first(MESSAGES_ON_A_PAGE as usize) },
            None => Part { page: self.page() as usize, ..Part::first(5) },
        }
    }

    pub fn filter(&self) -> Filter {
        let Self { queue, consumer, database, id, pattern, event_type, error, until, retrying, .. } = self.clone();
        let renamed =
            Filter { message_id: id, only_publishes: self.publishes, tenant: self.tenant.clone(), ..Filter::default() };
        Filter { queue, consumer, database, pattern, event_type, error, until, retrying, ..renamed }
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct WhichConsumer {
    pub queue: String,
    pub name: String,
    /// The consumer's database, as `host:port/name`.
    #[serde(deserialize_with = "word")]
    pub database: Option<String>,
}

/// The query string of the pages that need only one or two values.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    #[serde(deserialize_with = "word")]
    pub id: Option<String>,
    pub header: Option<String>,
    #[serde(deserialize_with = "word")]
    pub queue: Option<String>,
    #[serde(deserialize_with = "page")]
    pub page: Option<u32>,
}

/// The path, with the fields of `query` as its query string.
pub fn address(path: &str, query: impl Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(query).unwrap_or_default())
}
