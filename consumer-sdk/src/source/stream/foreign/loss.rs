//! Decides whether sequences that a consumer never got may have held its messages. It does no I/O, and reads no clock.

use chrono::{DateTime, Utc};
use jetbox_runtime::nats::StreamInfo;
use serde_json::Value;

use crate::inbound::Mark;

/// The sequences after `after` and up to `through`, at which the stream has no message for the consumer.
#[derive(Debug, Clone, Copy)]
pub(super) struct Skip {
    pub after: Mark,
    pub through: u64,
}

/// What the consumer knows of itself.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Witness {
    /// It has a filter that leaves out some of the stream's subjects.
    pub is_filtered: bool,
    /// It was waiting for more all the while, so any message of its own would have been delivered at once.
    pub was_caught_up: bool,
    /// It had a durable all the while, for which an interest stream keeps messages.
    pub had_durable: bool,
    /// Holes up to this sequence are older than the consumer, or an operator has accepted them.
    pub excused_through: u64,
    /// It has got nothing since it set `excused_through`, so what has left the stream's front is excused as well.
    pub is_new: bool,
}

impl Skip {
    /// The last sequence that may have held a message of the consumer's. `None` if nothing was lost.
    pub fn lost_through(self, stream: &StreamInfo, witness: Witness, now: DateTime<Utc>) -> Option<u64> {
        let (config, state) = (&stream.config, &stream.state);
        let limit = |key: &str| config.other.get(key).and_then(Value::as_u64).filter(|limit| *limit > 0);
        // A mirror keeps its origin's sequences, with a hole for each message that its own filter leaves out.
        let mirror = config.other.get("mirror").unwrap_or(&Value::Null);
        let is_filtered =
            witness.is_filtered || ["filter_subject", "subject_transforms"].iter().any(|key| !mirror[key].is_null());
        let replaces_messages = limit("max_msgs_per_subject").is_some()
            || config.other.get("allow_rollup_hdrs") == Some(&Value::Bool(true));
        let is_at_front = stream.gone_through() > self.after.sequence;
        let unless_excused = |through: u64| {
            let is_excused = through <= witness.excused_through && (witness.is_new || !is_at_front);
            (through > self.after.sequence && !is_excused).then_some(through)
        };
        if !is_filtered && !replaces_messages {
            return unless_excused(self.through);
        }

        // Holes say nothing here. Only the front can show a loss, and it also moves for harmless reasons.
        let age = self.after.stored_at().and_then(|time| (now.max(state.last_ts) - time).num_nanoseconds());
        let has_reached_limit = (config.max_age > 0 && age.is_none_or(|age| age > config.max_age))
            || limit("max_msgs").is_some_and(|most| state.messages >= most)
            || (config.max_bytes > 0 && state.bytes >= config.max_bytes.unsigned_abs() / 10 * 9);
        let may_be_lost = match (stream.goes_by_interest() && is_filtered, replaces_messages) {
            (true, _) => has_reached_limit || !witness.had_durable,
            // A message that replaces others stays, so only a purge empties the stream.
            (false, true) => has_reached_limit || state.messages == 0,
            (false, false) => true,
        };
        unless_excused(self.through.min(stream.gone_through())).filter(|_| may_be_lost && !witness.was_caught_up)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// For a consumer that read sequence 10 a minute ago, and finds nothing up to 20. The stream has `first` to 30.
    fn lost(config: Value, first: u64, witness: Witness) -> Option<u64> {
        let now = Utc::now();
        let state = json!({
            "messages": 31 - first, "bytes": 900, "first_seq": first, "last_seq": 30, "first_ts": now, "last_ts": now,
        });
        let stream = serde_json::from_value(json!({ "config": config, "state": state })).unwrap();
        let after = Mark { sequence: 10, stored_at_nanos: now.timestamp_nanos_opt().map(|now| now - 60_000_000_000) };
        Skip { after, through: 20 }.lost_through(&stream, witness, now)
    }

    #[test]
    fn a_foreign_stream_that_is_read_whole_loses_every_skipped_sequence_but_those_of_its_history() {
        let old = Witness { excused_through: 25, ..Witness::default() };
        for first in [1, 15] {
            assert_eq!(lost(json!({}), first, Witness { was_caught_up: true, ..Witness::default() }), Some(20));
            assert_eq!(lost(json!({}), first, Witness { is_new: true, ..old }), None);
        }
        assert_eq!([1, 15].map(|first| lost(json!({}), first, old)), [None, Some(20)]);
    }

    #[test]
    fn behind_a_filter_only_the_front_of_a_foreign_stream_shows_a_loss() {
        let filtered = Witness { is_filtered: true, ..Witness::default() };
        assert_eq!([1, 11, 15].map(|first| lost(json!({}), first, filtered)), [None, None, Some(14)]);
        assert_eq!(lost(json!({}), 15, Witness { was_caught_up: true, ..filtered }), None);
        assert_eq!(lost(json!({ "mirror": { "filter_subject": "a" } }), 1, Witness::default()), None);

        let (interest, held) = (json!({ "retention": "interest" }), Witness { had_durable: true, ..filtered });
        assert_eq!([filtered, held].map(|witness| lost(interest.clone(), 31, witness)), [Some(20), None]);
        assert_eq!(lost(json!({ "retention": "interest", "max_age": 1 }), 31, held), Some(20));
    }

    #[test]
    fn a_replaced_foreign_message_is_no_loss_unless_a_limit_or_a_purge_may_have_taken_it() {
        let with = |key: &str, limit: u64, first| {
            lost(json!({ "max_msgs_per_subject": 1, key: limit }), first, Witness::default())
        };
        for (key, reached) in [("max_age", 59_000_000_000), ("max_msgs", 10), ("max_bytes", 1000)] {
            assert_eq!([with(key, reached, 21), with(key, reached * 2, 21)], [Some(20), None], "{key}");
        }
        assert_eq!(with("max_msgs", 100, 31), Some(20));
    }
}
