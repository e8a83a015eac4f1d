//! A partition's check that it has seen every message before the one that it is about to run.

use std::collections::BTreeMap;

use super::numbering::{FIRST_NUMBER, Heads, Stamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Run,
    /// It has been seen. Or the relay never recorded it, and it comes again under a new number.
    PassOver,
    /// Fetch the messages up to this number from the relay, and then ask again.
    CatchUp(i64),
}

#[derive(Debug)]
pub struct Chain {
    /// Each of the partition's recorded messages up to this number has been given to its lane.
    seen: i64,
    /// By number, each with what had been seen before it.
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
            // A replay is never early, since its first publication has a lower number still.
            (true, _) if !stamp.is_replay => Step::PassOver,
            (_, true) => Step::Run,
            (_, false) => Step::CatchUp(stamp.number),
        }
    }

    /// For a message from before there were numbers. It does not name the one before it, so the relay is asked about
    /// every sequence that the stream may lack.
    pub fn check_unnumbered(&self, sequence: u64, may_lack_through: u64) -> Step {
        let doubted = may_lack_through.min(sequence.saturating_sub(1)).cast_signed();
        if doubted > self.seen && self.seen < FIRST_NUMBER { Step::CatchUp(doubted) } else { Step::Run }
    }

    /// For a partition that has no more to read on the stream. If it lacks nothing, it takes the queue's number, so
    /// that it holds no pruning back. Otherwise this returns the number to catch up to.
    pub fn poll(&mut self, heads: &Heads, partition: u16) -> Option<i64> {
        let last = heads.last[usize::from(partition)];
        if last > self.seen {
            return Some(last);
        }
        self.skip_to(heads.settled);
        None
    }

    /// The message goes to its lane now. Returns whether it must be [settled](Self::settle).
    pub fn take(&mut self, number: i64) -> bool {
        let is_new = number > self.seen;
        if is_new {
            self.unsettled.insert(number, std::mem::replace(&mut self.seen, number));
        }
        is_new
    }

    /// The relay has said that the partition has nothing more up to this number.
    pub fn skip_to(&mut self, number: i64) {
        self.seen = self.seen.max(number);
    }

    pub fn settle(&mut self, number: i64) {
        self.unsettled.remove(&number);
    }
}
