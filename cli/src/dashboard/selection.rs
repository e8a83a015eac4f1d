//! Which failed messages, which page of them, or which consumer, as an address says it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};

use crate::query::dead::{Filter, Group, Part};

/// How many messages a group shows on a page of its own.
pub const MESSAGES_ON_A_PAGE: u64 = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    #[serde(deserialize_with = "name")]
    pub queue: Option<String>,
    #[serde(deserialize_with = "name")]
    pub consumer: Option<String>,
    pub id: Option<String>,
    /// With this, it is one group.
    pub pattern: Option<String>,
    #[serde(rename = "type", deserialize_with = "word")]
    pub event_type: Option<String>,
    #[serde(deserialize_with = "word")]
    pub error: Option<String>,
    pub until: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub publishes: bool,
    /// For a group, only those that are retrying. Otherwise those too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub retrying: bool,
    /// From 1: of one group's messages, or else of the groups.
    pub page: Option<u32>,
}

/// A form sends the fields that were left empty too.
pub fn word<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    Ok(crate::typed::word(&String::deserialize(field)?).ok())
}

pub fn name<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    Ok(word(field)?.map(|name| name.to_lowercase()))
}

impl Selection {
    /// One message, which is a failed publish if it has no consumer.
    pub fn of(queue: &str, consumer: Option<&String>, id: &str) -> Self {
        let (queue, id, consumer) = (Some(queue.to_owned()), Some(id.to_owned()), consumer.cloned());
        Self { queue, id, publishes: consumer.is_none(), consumer, retrying: true, ..Self::default() }
    }

    /// One of the groups that this selection has, and no more of it than this selection has.
    pub fn group(&self, group: &Group) -> Self {
        Self {
            queue: Some(group.queue.clone()),
            consumer: group.consumer.clone(),
            publishes: group.consumer.is_none(),
            pattern: Some(group.pattern.clone()),
            retrying: group.kind == "retrying",
            page: None,
            ..self.clone()
        }
    }

    pub fn address(&self, path: &str) -> String {
        format!("{path}?{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }

    pub fn page(&self) -> u32 {
        self.page.unwrap_or(1).max(1)
    }

    pub fn part(&self) -> Part {
        match self.pattern {
            Some(_) => Part {
                skip: u64::from(self.page() - 1) * MESSAGES_ON_A_PAGE,
                ..Part::first(MESSAGES_ON_A_PAGE as usize)
            },
            None => Part { page: self.page() as usize, ..Part::first(5) },
        }
    }

    pub fn filter(&self) -> Filter {
        let mut filter = Filter {
            only_publishes: self.publishes,
            only_retrying: self.retrying && self.pattern.is_some(),
            pattern: self.pattern.clone(),
            message_id: self.id.clone(),
            ..Filter::default()
        };
        let letters = &mut filter.letters;
        (letters.queue, letters.consumer, letters.ids) =
            (self.queue.clone(), self.consumer.clone(), Vec::from_iter(self.id.clone()));
        (letters.event_type, letters.error_contains) = (self.event_type.clone(), self.error.clone());
        (letters.retrying, letters.until) = (self.retrying, self.until);
        filter
    }
}

#[derive(Deserialize, Serialize)]
pub struct WhichConsumer {
    pub queue: String,
    pub name: String,
}

impl WhichConsumer {
    pub fn address(&self, path: &str) -> String {
        format!("{path}?{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }
}
