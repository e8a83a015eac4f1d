//! Where a partition's messages are. From before its queue grew, they are among its parent's.

use jetbox_runtime::nats::{Stream, StreamLabel};

use super::ends::Ends;
use crate::inbound::Received;

/// As much of a partition as one durable can read.
pub(super) struct Stretch {
    /// Its last sequence.
    pub through: u64,
    /// When it began, the stream was whole after this sequence.
    pub may_lack_through: u64,
    partition: u16,
    stored_in: u16,
    label: StreamLabel,
}

impl Stretch {
    pub fn after(sequence: u64, partition: u16, ends: Ends) -> Self {
        let (stored_in, through) = ends.label.stored_in(partition, sequence);
        Self { through, may_lack_through: ends.may_lack_through(), partition, stored_in, label: ends.label }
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
