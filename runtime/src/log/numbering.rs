//! The numbers that the relay gives its sends.

use std::ops::Range;

use async_nats::{HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};

const HEADER: HeaderName = HeaderName::from_static("Outbox-Number");

/// The lowest number of a send. Lower values are stream sequences, which stand in for the numbers of messages from
/// before schema version 5.
pub const FIRST_NUMBER: i64 = 1 << 56;
/// How many numbers a round reserves. Numbers start at the clock's nanoseconds, so a block reaches only 17 ms ahead of
/// the clock.
const BLOCK: i64 = 1 << 24;
/// A round takes no new pages once fewer numbers are left. This is more than a publisher can have in memory.
const RESERVE: i64 = 1 << 20;

/// The `Outbox-Number` header: a send's place among the sends of its partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// Rises with each send in the queue, and is never used again.
    pub number: i64,
    /// The number of the partition's send before this one, or 0.
    pub previous: i64,
    /// How many partitions the queue had.
    pub partitions: u16,
    /// The message has been published before, and is sent again on request.
    pub is_replay: bool,
}

impl Stamp {
    pub fn write(self, headers: &mut HeaderMap) {
        // This runs for every message, and `format!` would be several times slower.
        let [mut number, mut previous, mut partitions] = [itoa::Buffer::new(); 3];
        let (number, previous) = (number.format(self.number), previous.format(self.previous));
        let replay = if self.is_replay { " replay" } else { "" };
        headers.insert(HEADER, [number, " ", previous, " ", partitions.format(self.partitions), replay].concat());
    }

    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let mut parts = headers.get(HEADER)?.as_str().split(' ');
        Some(Self {
            number: parts.next()?.parse().ok()?,
            previous: parts.next()?.parse().ok()?,
            partitions: parts.next()?.parse().ok()?,
            is_replay: parts.next() == Some("replay"),
        })
    }
}

/// How far the relay's recorded sends have come. A consumer compares this with its own numbers, to notice a missing
/// message that no later message follows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Heads {
    /// Every send up to this number is recorded, or is abandoned. The message of an abandoned send comes again under a
    /// new number.
    pub settled: i64,
    /// The number of each partition's last recorded send.
    pub last: Vec<i64>,
    /// The highest stream sequence of any recorded send. If a reader has come this far and has not seen its
    /// partition's `last`, that message is missing rather than still on its way.
    pub sequence: u64,
}

impl Heads {
    /// The heads while no round is sending, when every reserved number is either recorded or abandoned.
    pub fn between_rounds(reserved: i64, last: &[i64], partitions: u16, sequence: u64) -> Self {
        let last = (0..partitions).map(|partition| number_of(last, partition, partitions)).collect();
        Self { settled: reserved, last, sequence }
    }

    /// Notes the broker's answer to a send. Answers must come in the order of their numbers. `sequence` is `None` for a
    /// refusal.
    pub fn answered(&mut self, number: i64, partition: u16, sequence: Option<u64>) {
        self.settled = number;
        if let Some(sequence) = sequence {
            self.last[usize::from(partition)] = number;
            self.sequence = self.sequence.max(sequence);
        }
    }
}

/// A partition's number, from a list that may be for another partition count. If the list is shorter, the partition
/// gets its parent's number. If it is longer, the partition gets the highest of its children's.
pub fn number_of(numbers: &[i64], partition: u16, partitions: u16) -> i64 {
    let step = numbers.len().min(partitions.into()).max(1);
    numbers.iter().skip(usize::from(partition) % step).step_by(step).copied().max().unwrap_or(0)
}

/// Hands out the numbers of one round.
#[derive(Debug)]
pub struct Numbering {
    unused: Range<i64>,
    /// Each partition's last send, whatever becomes of it.
    last: Vec<i64>,
}

impl Numbering {
    /// Starts a block above all numbers that were reserved before. The caller must commit [`reserved`](Self::reserved)
    /// before the first send.
    ///
    /// A restored database has forgotten its latest blocks. So the block also starts past the clock, and a whole block
    /// past the last number on the stream.
    pub fn begin(before: &Heads, clock_nanos: i64, on_stream: i64) -> Self {
        let start = (before.settled + 1).max(clock_nanos).max(on_stream.saturating_add(BLOCK)).max(FIRST_NUMBER);
        Self { unused: start..start + BLOCK, last: before.last.clone() }
    }

    pub fn reserved(&self) -> i64 {
        self.unused.end - 1
    }

    /// The number that the next send gets.
    pub fn upcoming(&self) -> i64 {
        self.unused.start
    }

    /// Whether the round should take no more messages, so that a new round reserves a new block.
    pub fn is_running_out(&self) -> bool {
        self.unused.end - self.unused.start < RESERVE
    }

    /// The stamp for the partition's next send. Its number is used up only by [`sent`](Self::sent).
    pub fn stamp(&self, partition: u16, is_replay: bool) -> Stamp {
        let (previous, partitions) = (self.last[usize::from(partition)], self.last.len() as u16);
        Stamp { number: self.unused.start, previous, partitions, is_replay }
    }

    pub fn sent(&mut self, partition: u16) {
        self.last[usize::from(partition)] = self.unused.next().expect("a round ends before its numbers do");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_reads_back() {
        for is_replay in [false, true] {
            let (stamp, mut headers) =
                (Stamp { number: i64::MAX, previous: 0, partitions: 256, is_replay }, HeaderMap::new());
            assert_eq!(Stamp::read(&headers), None);
            stamp.write(&mut headers);
            assert_eq!(Stamp::read(&headers), Some(stamp));
        }
    }
}
