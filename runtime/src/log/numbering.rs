//! The numbers that the relay gives its sends.

use std::ops::Range;

use async_nats::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

const HEADER: HeaderName = HeaderName::from_static("Outbox-Number");

/// Lower numbers are stream sequences, which stand in for messages from before there were numbers.
pub const FIRST_NUMBER: i64 = 1 << 56;
/// How many numbers a round reserves. They start at the clock's nanoseconds, so this is 17 ms ahead of it.
const BLOCK: i64 = 1 << 24;
/// More than a publisher has in memory.
const RESERVE: i64 = 1 << 20;

/// What a message says of its place among the sends of its partition.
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
        let mut text = String::with_capacity(52);
        for part in [self.number, self.previous, self.partitions.into()] {
            text.push_str(itoa::Buffer::new().format(part));
            text.push(' ');
        }
        text.push_str(if self.is_replay { "replay" } else { "" });
        headers.insert(HEADER, HeaderValue::from_lossy(text.trim_end()));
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

/// What the relay knows for certain of the sends so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Heads {
    /// Each send up to this number is recorded, or never will be. One that is not comes again under a new number.
    pub settled: i64,
    /// The number of each partition's last recorded send.
    pub last: Vec<i64>,
    /// A reader that has passed this stream sequence has met all that the stream has of those sends.
    pub sequence: u64,
}

impl Heads {
    /// When no round is sending.
    pub fn between_rounds(reserved: i64, last: &[i64], partitions: u16, sequence: u64) -> Self {
        let last = (0..partitions).map(|partition| number_of(last, partition, partitions)).collect();
        Self { settled: reserved, last, sequence }
    }

    /// Takes the broker's answers in the order of their numbers. `sequence` is `None` for a refusal.
    pub fn answered(&mut self, number: i64, partition: u16, sequence: Option<u64>) {
        self.settled = number;
        if let Some(sequence) = sequence {
            self.last[usize::from(partition)] = number;
            self.sequence = self.sequence.max(sequence);
        }
    }
}

/// A partition's number, from a list that may be for another partition count. A new partition has its parent's, and an
/// old one the highest of its children's.
pub fn number_of(numbers: &[i64], partition: u16, partitions: u16) -> i64 {
    let step = numbers.len().min(partitions.into()).max(1);
    numbers.iter().skip(usize::from(partition) % step).step_by(step).copied().max().unwrap_or(0)
}

/// One round's numbers.
#[derive(Debug)]
pub struct Numbering {
    unused: Range<i64>,
    /// Each partition's last send, whatever becomes of it.
    last: Vec<i64>,
}

impl Numbering {
    /// Commit [`reserved`](Self::reserved) before the first send. A database that is restored forgets what it had
    /// reserved, so the numbers also start past the clock, and past the block of the last number that the stream has.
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

    /// The round should take no more messages then.
    pub fn is_running_out(&self) -> bool {
        self.unused.end - self.unused.start < RESERVE
    }

    /// For the partition's next send. It is used up only by [`sent`](Self::sent).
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
