//! The stream's label: what consumers need to know of a stream's history, which the relay keeps in its description.

use std::ops::RangeInclusive;
use std::time::Duration;

use jetbox_core::wire;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Few enough that the label fits a description, which is limited to 4,096 bytes.
const GENERATIONS_KEPT: usize = 32;

/// What the relay writes, as JSON, into a stream's description. Stream metadata would do, but NATS 2.9 drops it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamLabel {
    /// The random id of the queue that feeds the stream.
    pub source: Uuid,
    /// Names one history of the stream. It is random, and changes with each new stream, repair and rise in the
    /// partition count.
    pub generation: i32,
    /// How many partitions the subjects are split into.
    pub partitions: u16,
    /// How long the outbox can still send a copy of a message.
    pub outbox_retention_seconds: u64,
    /// Earlier generations, the latest first, each with the sequence up to which the stream is unchanged since then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shared: Vec<(i32, u64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    former_retention: Option<FormerRetention>,
    /// Earlier partition counts, in rising order, each with the last sequence that was stored under it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    grown_from: Vec<(u16, u64)>,
}

/// The longest retentions under which the messages up to a sequence were stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct FormerRetention {
    /// The stream's last sequence when the retentions changed.
    through: u64,
    /// Unused. A consumer of schema version 4, which may run beside this relay, cannot read a label without it.
    shorter_seconds: u64,
    /// The outbox's retention plus the stream's.
    sum_seconds: u64,
}

impl StreamLabel {
    pub fn new(source: Uuid, generation: i32, partitions: u16, outbox_retention_seconds: u64) -> Self {
        let (shared, former_retention, grown_from) = (Vec::new(), None, Vec::new());
        Self { source, generation, partitions, outbox_retention_seconds, shared, former_retention, grown_from }
    }

    /// Adds the history to the label of a repair. The stream had the label `before`, and the outbox `knew` a
    /// generation, which may be another. The stream is unchanged since both up to the sequence `kept_through`.
    pub fn repaired(self, before: &Self, knew: Option<i32>, kept_through: u64) -> Self {
        let latest = knew.filter(|knew| *knew != before.generation).into_iter().chain([before.generation]);
        let all = latest.map(|generation| (generation, kept_through)).chain(before.shared.iter().copied());
        let shared = all.map(|(generation, through)| (generation, through.min(kept_through))).take(GENERATIONS_KEPT);
        Self { shared: shared.collect(), ..self }
    }

    /// Adds the earlier partition counts: those in the stream's label `before`, and the queue's `former` ones. Messages
    /// from `sequence` on are stored under this label's own count.
    pub fn grown(self, former: &[u16], before: Option<&Self>, sequence: u64) -> Self {
        let last = sequence.saturating_sub(1);
        let known =
            before.into_iter().flat_map(|before| before.grown_from.iter().copied().chain([(before.partitions, last)]));
        let mut grown_from: Vec<_> = known.map(|(count, through)| (count, through.min(last))).collect();
        // This stream has no messages under the remaining counts, but a consumer that was stopped may still use one.
        grown_from.extend(former.iter().map(|count| (*count, 0)));
        grown_from.retain(|(count, _)| *count < self.partitions);
        grown_from.sort_by_key(|(count, _)| *count);
        grown_from.dedup_by_key(|(count, _)| *count);
        Self { grown_from, ..self }
    }

    /// Every partition count that the queue has had, in rising order.
    pub fn counts(&self) -> impl Iterator<Item = u16> {
        self.grown_from.iter().map(|(count, _)| *count).chain([self.partitions])
    }

    /// Where the messages of `partition` are stored just after the sequence `after`. Returns the partition whose
    /// subjects have them, which is an ancestor before a switch, and the last sequence for which that holds.
    pub fn stored_in(&self, partition: u16, after: u64) -> (u16, u64) {
        let era = self.grown_from.iter().find(|(_, through)| *through > after);
        match era.and_then(|(count, through)| Some((partition.checked_rem(*count)?, *through))) {
            Some((parent, through)) if parent != partition => (parent, through),
            _ => (partition, u64::MAX),
        }
    }

    /// The partition that must handle a message of this aggregate which was found on the subjects of partition
    /// `stored_in`.
    pub fn reader_of(&self, aggregate: Option<(&str, &str)>, stored_in: u16) -> u16 {
        let own = aggregate.filter(|_| !self.grown_from.is_empty());
        let own = own.map(|(kind, id)| wire::partition(kind, id, self.partitions));
        // Another publisher may not follow the partition rule. Its message stays with the partition that it was stored
        // in.
        own.filter(|own| self.counts().any(|count| own.checked_rem(count) == Some(stored_in))).unwrap_or(stored_in)
    }

    /// Sets new retentions for the outbox and the stream, in seconds. `before` and `stream_before` are the stream's
    /// present label and retention, and `sequences` are its first and last.
    ///
    /// The label remembers the former retentions, because they still apply to the messages that the stream has now.
    pub fn retaining(
        self,
        (outbox, stream): (u64, u64),
        (before, stream_before): (&Self, u64),
        sequences: RangeInclusive<u64>,
    ) -> Self {
        let former_retention = match (before.outbox_retention_seconds, stream_before) == (outbox, stream) {
            true => before.former_retention,
            false => Some(FormerRetention {
                through: *sequences.end(),
                shorter_seconds: 0,
                sum_seconds: before.copies_can_come_for(stream_before, *sequences.start()).as_secs(),
            }),
        };
        Self { outbox_retention_seconds: outbox, former_retention, ..self }
    }

    /// The sequence up to which the stream is unchanged since that generation. `None` if the generation is unknown.
    pub fn shared_through(&self, generation: i32) -> Option<u64> {
        let earlier = self.shared.iter().filter(|(earlier, _)| *earlier == generation).map(|(_, through)| *through);
        if generation == self.generation { Some(u64::MAX) } else { earlier.min() }
    }

    /// For how long after a message's first publication a copy of it can still be on the stream. `stream` is the
    /// stream's retention in seconds.
    pub fn copies_can_come_for(&self, stream: u64, first_sequence: u64) -> Duration {
        let former = self.former_retention.filter(|former| former.through >= first_sequence);
        let sum = self.outbox_retention_seconds.saturating_add(stream);
        Duration::from_secs(former.map_or(sum, |former| former.sum_seconds.max(sum)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(generation: i32) -> StreamLabel {
        StreamLabel::new(Uuid::nil(), generation, 16, 1000)
    }

    #[test]
    fn a_generation_shares_the_least_that_any_repair_since_has_kept() {
        let second = label(2).repaired(&label(1), Some(1), 50);
        let third = label(3).repaired(&second, Some(2), 90);
        assert_eq!([1, 2, 3, 9].map(|of| third.shared_through(of)), [Some(50), Some(90), Some(u64::MAX), None]);
        assert_eq!(label(4).repaired(&third, Some(3), 20).shared_through(1), Some(20));

        let repair = |before: StreamLabel, number| label(i32::MAX - number).repaired(&before, Some(number), u64::MAX);
        let worn = (10..500).fold(third, repair).retaining((1, 1), (&label(1), u64::MAX), 1..=u64::MAX);
        assert!(serde_json::to_string(&worn).unwrap().len() < 4096 && worn.shared_through(1).is_none());
    }

    #[test]
    fn a_new_partition_follows_every_switch_and_a_repair_lowers_those_past_the_streams_end() {
        let with = |partitions| StreamLabel { partitions, ..label(1) };
        let twice = with(64).grown(&[16, 32], Some(&with(32).grown(&[16], Some(&label(1)), 101)), 201);
        assert_eq!([0, 100, 200].map(|after| twice.stored_in(53, after)), [(5, 100), (21, 200), (53, u64::MAX)]);
        assert_eq!([21, 5].map(|partition| twice.stored_in(partition, 100).1), [u64::MAX; 2]);
        assert_eq!(with(64).grown(&[16, 32], Some(&twice), 151).stored_in(53, 100), (21, 150));

        let anew = with(64).grown(&[16, 32], None, 1);
        assert_eq!((anew.stored_in(53, 0), Vec::from_iter(anew.counts())), ((53, u64::MAX), vec![16, 32, 64]));
    }

    #[test]
    fn a_message_has_one_reader_whatever_subject_it_is_on() {
        let (grown, order) = (StreamLabel { partitions: 256, ..label(1) }.grown(&[16], None, 1), ("Order", "ord-1001"));
        let own = wire::partition(order.0, order.1, 256);
        assert_eq!([10, own, 3].map(|stored_in| grown.reader_of(Some(order), stored_in)), [own, own, 3]);
        assert!(own != 10 && grown.reader_of(None, 10) == 10);
    }

    #[test]
    fn a_former_retention_holds_for_the_messages_that_were_stored_under_it() {
        let shortened = label(1).retaining((100, 200), (&label(1), 2000), 1..=70);
        assert_eq!([70, 71].map(|first| shortened.copies_can_come_for(200, first).as_secs()), [3000, 300]);
        let lengthened = label(1).retaining((4000, 4000), (&shortened, 200), 71..=90);
        assert_eq!(lengthened.clone().retaining((4000, 4000), (&lengthened, 4000), 71..=99), lengthened);
    }
}
