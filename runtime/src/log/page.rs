//! Decides which of the log's entries answer a request to catch up.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::numbering::{FIRST_NUMBER, number_of};

/// A partition's request for its messages with numbers above `after`, and up to `through`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Wanted {
    pub partition: u16,
    /// The consumer's partition count.
    pub partitions: u16,
    pub after: i64,
    pub through: i64,
    /// Messages up to this number are not wanted if they were published before this time: the consumer's start, or
    /// how far back a rewind reaches.
    pub skip: Option<(i64, DateTime<Utc>)>,
    /// The stream has dropped everything up to this sequence.
    pub dropped_through: u64,
    pub most_messages: usize,
    pub most_bytes: usize,
}

/// A row of `outbox.log`. Its lists have one element for each entry. The last two are set once its messages are pruned.
#[derive(Debug, Clone, Default, sqlx::FromRow)]
pub struct LogRow {
    pub numbers: Vec<i64>,
    pub positions: Vec<i64>,
    pub hashes: Option<Vec<i64>>,
    pub message_ids: Option<Vec<Option<String>>>,
    pub sequences: Option<Vec<Option<i64>>>,
}

/// The limits of the log: which messages it no longer lists, or never listed.
#[derive(Debug, Clone, Default, sqlx::FromRow)]
pub struct Horizon {
    /// For each partition, the highest number whose entry has been deleted from the log.
    pub forgotten_numbers: Vec<i64>,
    /// The highest sequence among the messages that were pruned before there was a log.
    pub forgotten_through: i64,
    /// When the latest of the messages in the two fields above was published.
    pub forgotten_at: Option<DateTime<Utc>>,
    /// The messages up to this number have been pruned.
    pub pruned_number: i64,
    /// If this database was restored and then adopted the stream, the stream had numbers above `adopted_after` and up
    /// to `adopted_through`, which this log never listed.
    pub adopted_after: i64,
    pub adopted_through: i64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Kept {
        position: i64,
    },
    /// The outbox no longer has the message, but the stream may. `sequence` is 0 if the stream is known to have lost
    /// it.
    Pruned {
        message_id: String,
        sequence: u64,
    },
}

#[derive(Debug, Default)]
pub struct Plan {
    /// In the order of their numbers. That keeps each aggregate's order, since the relay sends a message only after the
    /// one before it is stored. Erased messages are left out.
    pub entries: Vec<(i64, Entry)>,
    /// The partition has no other message up to this number.
    pub through: i64,
    /// The log may no longer list some wanted messages up to this number, so the consumer may have a gap. 0 if it
    /// lists them all.
    pub missing_through: i64,
}

impl Horizon {
    fn missing_through(&self, wanted: &Wanted) -> i64 {
        let is_needed = |number: i64| {
            let is_skipped = |(until, since)| number <= until && self.forgotten_at < Some(since);
            number > wanted.after && !wanted.skip.is_some_and(is_skipped)
        };
        let own = number_of(&self.forgotten_numbers, wanted.partition, wanted.partitions);
        let unlisted = self.forgotten_through.min(wanted.dropped_through.cast_signed());
        [own, unlisted].into_iter().filter(|number| is_needed(*number)).max().unwrap_or(0)
    }
}

impl Wanted {
    /// Picks the partition's entries from `rows`, which are the log's first rows with a number past `start`. `start` is
    /// `after`, or higher if `skip` applies.
    ///
    /// `settled` is `None` if the log has more rows. Otherwise it is the leader's settled number from before the rows
    /// were read, and at least `through`.
    pub fn plan(&self, start: i64, rows: &[LogRow], settled: Option<i64>, horizon: &Horizon) -> Plan {
        let mut plan = Plan { through: start, missing_through: horizon.missing_through(self), ..Plan::default() };
        // The message at `through` is on the stream, but only the database from before the restore knew what came
        // before it.
        let is_adopted = self.through > horizon.adopted_after && self.through <= horizon.adopted_through;
        for row in rows {
            for (index, &number) in row.numbers.iter().enumerate().filter(|(_, number)| **number > start) {
                if number > self.through {
                    return self.end(plan, number - 1, index == 0, is_adopted);
                } else if plan.entries.len() >= self.most_messages.max(1) {
                    return plan;
                }
                plan.through = number;
                let hash = row.hashes.as_ref().map(|hashes| hashes[index]);
                if hash.is_none_or(|hash| hash % i64::from(self.partitions) == i64::from(self.partition)) {
                    plan.entries.extend(row.entry(index).map(|entry| (number, entry)));
                }
            }
        }
        match settled {
            Some(settled) if plan.through < self.through => self.end(plan, settled, true, is_adopted),
            _ => plan,
        }
    }

    /// Ends a plan, given that the log has no more entries up to `empty_through`.
    ///
    /// Between two rows may lie the last sends of a round that failed. None of them was recorded, and the stream may
    /// have lost the first. So the partition must skip all of them: if it stopped among them, it would run the next
    /// one, whose predecessor it would seem to have.
    fn end(&self, mut plan: Plan, empty_through: i64, is_between_rows: bool, is_adopted: bool) -> Plan {
        if is_adopted {
            (plan.through, plan.missing_through) = (self.through - 1, self.through - 1);
        } else if plan.through < self.through {
            plan.through = if is_between_rows && self.through >= FIRST_NUMBER { empty_through } else { self.through };
        }
        plan
    }
}

impl LogRow {
    fn entry(&self, index: usize) -> Option<Entry> {
        let Some((ids, sequences)) = self.message_ids.as_ref().zip(self.sequences.as_ref()) else {
            return Some(Entry::Kept { position: self.positions[index] });
        };
        let sequence = sequences[index]?.unsigned_abs();
        Some(Entry::Pruned { message_id: ids[index].clone().unwrap_or_default(), sequence })
    }
}
