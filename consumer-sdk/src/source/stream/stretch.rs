//! Where a partition's messages are. From before its queue grew, they are among its parent's.

use jetbox_core::wire::StreamLabel;
use jetbox_runtime::internal::Stream;

use super::ends::Ends;
use crate::inbound::Received;

/// As much of a partition as one durable can read.
pub(super) struct Stretch {
    /// Its last sequence.
    pub through: u64,
    /// The stream had dropped everything up to this sequence when it began.
    pub dropped_through: u64,
    partition: u16,
    stored_in: u16,
    label: StreamLabel,
}

impl Stretch {
    pub fn after(sequence: u64, partition: u16, Ends { label, gone_through, .. }: Ends) -> Self {
        let (stored_in, through) = label.stored_in(partition, sequence);
        Self { through, dropped_through: gone_through, partition, stored_in, label }
    }

    pub fn partitions(&self) -> u16 {
        self.label.partitions
    }

    pub fn subjects(&self, stream: &Stream) -> String {
        stream.jetstream.namespace.partition_subjects(&stream.queue, self.stored_in)
    }

    /// False if another partition reads the message.
    pub fn has(&self, message: &Received) -> bool {
        self.label.reader_of(message.aggregate(), self.stored_in) == self.partition
    }
}
