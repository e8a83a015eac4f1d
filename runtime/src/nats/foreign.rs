//! What consumers and reports need to know of a *foreign* stream, which is one that Jetbox does not feed.

use jetbox_core::wire::{subject_covers, subjects_overlap};
use serde_json::Value;

use super::jetstream::StreamInfo;

impl StreamInfo {
    /// Tells the stream from an earlier one of the same name. It is above zero.
    pub fn foreign_generation(&self) -> i32 {
        let created = self.created.and_then(|time| time.timestamp_nanos_opt()).unwrap_or(0);
        (crc32fast::hash(&created.to_be_bytes()) >> 1).max(1).cast_signed()
    }

    /// The stream has dropped every message up to this sequence.
    pub fn gone_through(&self) -> u64 {
        self.state.first_seq.saturating_sub(1)
    }

    /// Whether it keeps a message only until each of its durables has acknowledged it.
    pub fn goes_by_interest(&self) -> bool {
        self.config.retention == "interest"
    }

    /// Whether it stores messages under subjects that its configuration does not list.
    fn has_other_subjects(&self) -> bool {
        let is_set = |key| self.config.other.get(key).is_some_and(|value: &Value| !value.is_null());
        ["mirror", "sources", "subject_transform"].into_iter().any(is_set)
    }

    /// The filter, unless it lets every message of the stream through.
    pub fn narrowed_by<'a>(&self, filter: Option<&'a str>) -> Option<&'a str> {
        let covers_all = |filter| self.config.subjects.iter().all(|subject| subject_covers(filter, subject));
        filter.filter(|filter| *filter != ">" && (self.has_other_subjects() || !covers_all(filter)))
    }

    /// Why a consumer with this filter cannot read the stream, with the remedy.
    pub fn refusal(&self, filter: Option<&str>) -> Option<String> {
        let (name, subjects) = (&self.config.name, &self.config.subjects);
        let can_match = |filter| subjects.iter().any(|subject| subjects_overlap(filter, subject));
        if self.config.retention == "workqueue" {
            Some(format!(
                "stream {name} is a work queue, so reading it would take its messages away from its own workers; read \
                 a stream with limits or interest retention"
            ))
        } else if self.config.label().is_some() {
            Some(format!("stream {name} is fed by a Jetbox relay; read it by its queue's name"))
        } else {
            let filter = filter.filter(|filter| !self.has_other_subjects() && !can_match(filter))?;
            Some(format!("the filter {filter} matches none of the subjects of stream {name}: {}", subjects.join(", ")))
        }
    }
}
