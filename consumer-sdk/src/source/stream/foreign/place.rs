//! The checkpoint on a foreign stream, and where reading goes on from it.
//!
//! It uses the columns of any partition. Its generation stands for the stream's time of creation, and is negated once
//! that stream has been deleted with nothing unread. Its number is the sequence up to which holes are no loss.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{Stream, StreamInfo};
use jetbox_runtime::trouble::{Cause, Interruption};
use serde_json::Value;

use crate::inbound::Mark;
use crate::schedule::OwnedPartition;
use crate::source::context::Context;

/// A partition's row is locked for a moment whenever a message is parked.
const LOCKED_PATIENCE: Duration = Duration::from_secs(1);
const LOCKED_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Place<'a> {
    context: &'a Context,
    stream: &'a Stream,
    owned: &'a OwnedPartition,
    /// The generation and the mark that the database has. `None` before the first read, and after a rewind.
    pub stored: Option<(i32, Mark)>,
    pub excused_through: u64,
}

/// How a stream relates to the checkpoint.
#[derive(PartialEq)]
pub(super) enum Found {
    /// There was no checkpoint.
    First,
    Same,
    /// It was made anew, after its predecessor had been read to the end.
    Successor,
    /// It was made anew, and its predecessor may have had unread messages.
    Replacement,
}

fn mark(sequence: u64, time: Option<DateTime<Utc>>) -> Mark {
    Mark { sequence, stored_at_nanos: time.and_then(|time| time.timestamp_nanos_opt()) }
}

/// The mark at the stream's last sequence, whose message may be gone.
pub(super) fn end_of(info: &StreamInfo) -> Mark {
    mark(info.state.last_seq, if info.state.last_seq > 0 { Some(info.state.last_ts) } else { info.created })
}

/// Whether the stream has not lost its end, or given the mark's sequence to another message. A message that is merely
/// gone shows neither.
pub(super) async fn holds(mark: Mark, stream: &Stream, info: &StreamInfo) -> Result<bool, BrokerError> {
    let found = Mark::at(stream, mark.sequence).await?;
    Ok(found == mark || (found.stored_at_nanos.is_none() && mark.sequence <= info.state.last_seq))
}

impl<'a> Place<'a> {
    pub fn new(context: &'a Context, owned: &'a OwnedPartition) -> Self {
        let row = &owned.row;
        let mark = Mark { sequence: row.sequence.unwrap_or(0).unsigned_abs(), stored_at_nanos: row.stored_at_nanos };
        let (stored, excused_through) = (row.generation.map(|it| (it, mark)), row.number.unwrap_or(0).unsigned_abs());
        Self { context, stream: &context.instance.stream, owned, stored, excused_through }
    }

    /// Whether the checkpoint was taken on this very stream, and not on an earlier one of its name.
    pub fn is_on(&self, info: &StreamInfo) -> bool {
        // A restore gives a stream a new time of creation, and some servers do after a restart. Its messages keep theirs.
        let predates_creation = info.state.messages > 0 && Some(info.state.first_ts) < info.created;
        self.stored.is_some_and(|(generation, mark)| {
            generation.abs() == info.foreign_generation() || predates_creation || mark == end_of(info)
        })
    }

    /// The mark after which to read. It stores nothing.
    pub async fn find(&mut self, info: &StreamInfo) -> Result<(Found, Mark), BrokerError> {
        let (row, instance) = (&self.owned.row, &self.context.instance);
        match self.stored {
            None => {
                let start = self.last_stored_by(instance.stored.start_at.max(row.rewound_to), info).await?;
                self.excused_through = info.state.last_seq;
                // A rewind must not pass over messages that the stream had dropped before they were read.
                Ok(match row.reached.map(i64::unsigned_abs).filter(|reached| *reached < info.gone_through()) {
                    Some(reached) => (Found::Same, mark(reached, None)),
                    None => (Found::First, start),
                })
            }
            Some((_, stored)) if self.is_on(info) => {
                let start = self.go_back(stored, info).await?;
                if start != stored {
                    instance.report.rewound(self.owned.number);
                }
                self.excused_through = self.excused_through.max(stored.sequence).min(info.state.last_seq);
                Ok((Found::Same, start))
            }
            Some((generation, _)) => {
                let first = info.config.other.get("first_seq").and_then(Value::as_u64).unwrap_or(0);
                self.excused_through = 0;
                let found = if generation < 0 { Found::Successor } else { Found::Replacement };
                Ok((found, mark(first.saturating_sub(1), info.created)))
            }
        }
    }

    /// The checkpoint itself, unless the broker has lost the end of the stream. The messages that have taken the lost
    /// sequences were stored later than the checkpoint's, so the search goes by time.
    async fn go_back(&self, stored: Mark, info: &StreamInfo) -> Result<Mark, BrokerError> {
        let now_there = Mark::at(self.stream, stored.sequence).await?;
        if now_there == stored && stored.sequence <= info.state.last_seq {
            return Ok(stored);
        }
        // An older message in its place means that the broker's clock was set back, and times are no guide.
        let time = stored.stored_at().filter(|time| now_there.stored_at().is_none_or(|other| other > *time));
        let before = self.last_stored_by(time, info).await?;
        Ok(match self.stream.next_stored(before.sequence + 1, ">").await? {
            Some(later) if later.sequence <= stored.sequence => Mark { sequence: later.sequence - 1, ..before },
            _ if info.state.last_seq < stored.sequence => end_of(info),
            _ => stored,
        })
    }

    /// A binary search for the last message that was stored by `time`. `None` gives the mark before the first message.
    async fn last_stored_by(&self, time: Option<DateTime<Utc>>, info: &StreamInfo) -> Result<Mark, BrokerError> {
        let state = &info.state;
        let front = mark(info.gone_through(), Some(state.first_ts));
        let (mut before, mut after) = (if state.messages > 0 { front } else { end_of(info) }, state.last_seq + 1);
        while time.is_some() && after.saturating_sub(before.sequence) > 1 {
            let middle = u64::midpoint(before.sequence, after);
            match self.stream.next_stored(middle, ">").await? {
                Some(found) if Some(found.time) <= time => before = mark(found.sequence, Some(found.time)),
                _ => after = middle,
            }
        }
        Ok(before)
    }

    pub async fn store(&mut self, generation: i32, mark: Mark) -> Result<(), Interruption> {
        let (began, number) = (Instant::now(), self.excused_through.max(mark.sequence).cast_signed());
        while !self.context.store.session.checkpoint(self.owned.lease, generation, mark, number).await? {
            if began.elapsed() > LOCKED_PATIENCE {
                let why = "the partition's row is locked, or has another owner";
                return Err(Interruption::Refused(Cause::DatabaseBlocked, why.into()));
            }
            tokio::time::sleep(LOCKED_PAUSE).await;
        }
        self.stored = Some((generation, mark));
        Ok(())
    }

    /// Moves the checkpoint to `settled`, and returns whether it is there. It stays if the stream has lost its end since
    /// the last move, because a durable then passes over the sequences that are used again.
    pub async fn advance(&mut self, settled: Mark, info: &StreamInfo) -> Result<bool, Interruption> {
        let Some((generation, stored)) = self.stored else { return Ok(false) };
        if settled.sequence > stored.sequence {
            if !self.is_on(info) || !holds(stored, self.stream, info).await? {
                return Ok(false);
            }
            self.store(generation, settled).await?;
        }
        Ok(true)
    }
}
