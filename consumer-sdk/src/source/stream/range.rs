//! Under which subjects a partition's messages are on the stream.
//!
//! When a queue grows, each new partition is split off from an old one, its parent. The messages stored before that are
//! under the parent's subjects, among those of other partitions. A durable has one filter, so it can read only one such
//! range of sequences, and the reader opens a new durable for the next.

use jetbox_runtime::nats::Stream;

use crate::source::ends::Ends;

pub(super) struct SubjectRange {
    /// The range's last sequence, or `u64::MAX` if it is the current one.
    pub through: u64,
    /// The partition whose subjects the messages are under.
    pub stored_in: u16,
    /// The filter for those subjects.
    pub subjects: String,
    /// The stream's state when reading began.
    pub ends: Ends,
}

impl SubjectRange {
    pub fn after(sequence: u64, partition: u16, stream: &Stream, ends: Ends) -> Self {
        let (stored_in, through) = ends.label.stored_in(partition, sequence);
        let subjects = stream.jetstream.namespace.partition_subjects(&stream.queue, stored_in);
        Self { through, stored_in, subjects, ends }
    }
}
