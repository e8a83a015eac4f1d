//! A partition's check that it has seen every message before the one that it is about to run.

use std::collections::BTreeMap;

use super::numbering::{FIRST_NUMBER, Heads, Stamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Run,
    /// Skip the message. Either it has been seen, or the relay never recorded it and will send it again under a new
    /// number.
    PassOver,
    /// Fetch the messages up to this number from the relay, and then check this message again.
    CatchUp(i64),
}

#[derive(Debug)]
pub struct Chain {
    /// All of the partition's recorded messages up to this number have been given to their lanes.
    seen: i64,
    /// The numbers of the messages that are not settled yet, each with what `seen` was before it.
    unsettled: BTreeMap<i64, i64>,
}

impl Chain {
    pub fn after(number: i64) -> Self {
        Self { seen: number, unsettled: BTreeMap::new() }
    }

    pub fn seen(&self) -> i64 {
        self.seen
    }

    /// Each message up to this number has an outcome, or is parked. This is what a checkpoint stores.
    pub fn settled(&self) -> i64 {
        self.unsettled.first_key_value().map_or(self.seen, |(_, before)| *before)
    }

    pub fn check(&self, stamp: Stamp) -> Step {
        match (stamp.number <= self.seen, stamp.previous <= self.seen) {
            // A replay with a seen number still runs. It cannot overtake anything, because its first publication has an
            // even lower number.
            (true, _) if !stamp.is_replay => Step::PassOver,
            (_, true) => Step::Run,
            (_, false) => Step::CatchUp(stamp.number),
        }
    }

    /// Checks a message from before schema version 5, whose sequence stands in for its number. Such a message does not
    /// name its predecessor, so the relay is asked about every earlier sequence that the stream may lack.
    pub fn check_unnumbered(&self, sequence: u64, may_lack_through: u64) -> Step {
        let doubted = may_lack_through.min(sequence.saturating_sub(1)).cast_signed();
        if doubted > self.seen && self.seen < FIRST_NUMBER { Step::CatchUp(doubted) } else { Step::Run }
    }

    /// Compares the relay's heads with a partition that has read all there is on the stream. Returns the number to
    /// catch up to if a message is missing.
    ///
    /// Otherwise the partition moves on to `heads.settled`, so that a partition with no traffic does not hold up
    /// pruning.
    pub fn poll(&mut self, heads: &Heads, partition: u16) -> Option<i64> {
        let last = heads.last[usize::from(partition)];
        if last > self.seen {
            return Some(last);
        }
        self.skip_to(heads.settled);
        None
    }

    /// Notes that a message goes to its lane. Returns whether it is new, in which case it must be
    /// [settled](Self::settle).
    pub fn take(&mut self, number: i64) -> bool {
        let is_new = number > self.seen;
        if is_new {
            self.unsettled.insert(number, std::mem::replace(&mut self.seen, number));
        }
        is_new
    }

    /// Moves on to a number up to which, the relay has said, the partition has no more messages.
    pub fn skip_to(&mut self, number: i64) {
        self.seen = self.seen.max(number);
    }

    pub fn settle(&mut self, number: i64) {
        self.unsettled.remove(&number);
    }
}
