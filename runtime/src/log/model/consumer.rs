//! The consumer's side of the model.

use std::collections::{BTreeSet, VecDeque};

use super::relay::Send;
use super::{Checked, Rule, World};
use crate::log::{Chain, Entry, Heads, Step, Wanted};

#[derive(Clone)]
pub(super) struct Inbox {
    pub outcomes: BTreeSet<usize>,
    /// The messages that were gone for good when an operator accepted a gap.
    pub accepted: BTreeSet<usize>,
    accepted_through: i64,
    /// By partition: a sequence and a number.
    checkpoints: Vec<(u64, i64)>,
}

pub(super) struct Reader {
    read: u64,
    chain: Chain,
    /// A delivery that waits for a catch-up, and whether it has.
    held: Option<(Send, bool)>,
    heads: Option<Heads>,
    jobs: VecDeque<Job>,
}

struct Job {
    message: usize,
    sequence: Option<u64>,
    number: Option<i64>,
}

impl Inbox {
    pub fn new() -> Self {
        Self { outcomes: BTreeSet::new(), accepted: BTreeSet::new(), accepted_through: 0, checkpoints: vec![(0, 0)] }
    }
}

impl Reader {
    fn give(&mut self, message: usize, sequence: Option<u64>, number: i64) {
        let number = self.chain.take(number).then_some(number);
        self.jobs.push_back(Job { message, sequence, number });
    }
}

impl World {
    pub(super) fn restart_consumer(&mut self) {
        let reader = |(read, number): &(u64, i64)| Reader {
            read: *read,
            chain: Chain::after(*number),
            held: None,
            heads: None,
            jobs: VecDeque::new(),
        };
        self.readers = self.inbox.checkpoints.iter().map(reader).collect();
    }

    pub(super) fn restore_inbox(&mut self) {
        let Some(backup) = self.backups.1.take() else { return };
        (self.inbox, self.has_restored) = (backup, true);
        self.restart_consumer();
    }

    /// A child starts from its parent's checkpoint, which goes back to the switch.
    pub(super) fn follow_growth(&mut self) {
        let count = self.readers.len() as u16;
        if let Some((_, switch)) = self.switches.iter().find(|(former, _)| *former == count && self.rng.u8(..10) == 0) {
            let parents = self.inbox.checkpoints.iter().map(|(sequence, number)| (*sequence.min(switch), *number));
            self.inbox.checkpoints = parents.cycle().take(self.partitions.into()).collect();
            self.restart_consumer();
        }
    }

    pub(super) fn poll(&mut self) {
        let Some(heads) = &self.heads else { return };
        self.outbox.reported = match self.has(Rule::ReportWhatIsStored) {
            true => self.inbox.checkpoints.iter().map(|(_, number)| *number).collect(),
            false => self.readers.iter().map(|reader| reader.chain.seen()).collect(),
        };
        if heads.last.len() == self.readers.len() && self.has(Rule::Poll) {
            self.readers.iter_mut().for_each(|reader| _ = reader.heads.get_or_insert(heads.clone()));
        }
    }

    pub(super) fn checkpoint(&mut self, partition: usize) {
        let Reader { read, chain, held, jobs, .. } = &self.readers[partition];
        let unsettled = jobs.iter().filter_map(|job| job.sequence).chain(held.as_ref().map(|_| *read)).min();
        let number = if self.has(Rule::StoreWhatIsSettled) { chain.settled() } else { chain.seen() };
        self.inbox.checkpoints[partition] = (unsettled.map_or(*read, |sequence| sequence - 1), number);
    }

    pub(super) fn read(&mut self, partition: usize) -> Checked {
        let (count, without) = (self.readers.len(), self.without);
        let reader = &mut self.readers[partition];
        if reader.held.is_none() {
            if let Some(heads) = reader.heads.as_ref().filter(|heads| reader.read >= heads.sequence) {
                match reader.chain.poll(heads, partition as u16) {
                    Some(number) => return self.catch_up(partition, number),
                    None => reader.heads = None,
                }
            }
            let Some(stored) = self.stream.get(reader.read as usize) else { return Ok(()) };
            // Up to a switch that it has followed, it reads its parent's subjects.
            let era = self.switches.iter().find(|(_, switch)| *switch > reader.read);
            let subject = era.map_or(partition, |(former, _)| partition % usize::from(*former));
            reader.held =
                stored.clone().filter(|send| usize::from(send.partition) == subject).map(|send| (send, false));
            reader.read += 1;
        }
        let Some((Send { message, stamp, .. }, has_waited)) = reader.held.clone() else { return Ok(()) };
        if usize::from(stamp.partitions) > count && without != Some(Rule::WaitForTheSplit) {
            return Ok(());
        }
        let runs = match reader.chain.check(stamp) {
            Step::CatchUp(number) if without != Some(Rule::CheckThePredecessor) => {
                reader.held = reader.held.take().map(|(send, _)| (send, true));
                return self.catch_up(partition, number);
            }
            Step::PassOver => has_waited && without == Some(Rule::PassOverTheAbandoned),
            _ => true,
        };
        reader.held = None;
        if runs && self.messages[message].aggregate % count == partition {
            reader.give(message, Some(reader.read), stamp.number);
        } else {
            reader.chain.skip_to(stamp.number);
        }
        Ok(())
    }

    fn catch_up(&mut self, partition: usize, through: i64) -> Checked {
        let (after, partitions) = (self.readers[partition].chain.seen(), self.readers.len() as u16);
        let wanted =
            Wanted { partition: partition as u16, partitions, after, through, most_messages: 3, ..Wanted::default() };
        let Some((plan, pruned_number)) = self.page(&wanted) else { return Ok(()) };
        self.meet_gap(plan.missing_through, pruned_number)?;
        for (number, entry) in plan.entries {
            let message = match entry {
                Entry::Kept { position } => position as usize,
                Entry::Pruned { message_id, sequence } => {
                    let message = message_id.parse().unwrap();
                    if sequence == 0 || self.stream[sequence as usize - 1].is_none() {
                        if !self.inbox.outcomes.contains(&message) {
                            self.meet_gap(number, pruned_number)?;
                        }
                        continue;
                    }
                    message
                }
            };
            if !self.messages[message].is_erased {
                self.readers[partition].give(message, None, number);
            }
        }
        self.readers[partition].chain.skip_to(plan.through);
        Ok(())
    }

    /// The operator accepts it at once. That covers what the outbox no longer has.
    fn meet_gap(&mut self, missing: i64, pruned_number: i64) -> Checked {
        if missing <= self.inbox.accepted_through || !self.has(Rule::StopAtAGap) {
            return Ok(());
        } else if !self.has_restored {
            return Err("gap: the outbox has pruned what a known consumer needs".into());
        }
        self.inbox.accepted_through = missing.max(pruned_number);
        self.inbox.accepted.extend((0..self.messages.len()).filter(|message| !self.outbox.has(*message)));
        Ok(())
    }

    /// Runs the first job of any one aggregate.
    pub(super) fn handle(&mut self, partition: usize) -> Checked {
        let Reader { jobs, chain, .. } = &mut self.readers[partition];
        let Some(any) = self.rng.choice(jobs.iter()) else { return Ok(()) };
        let aggregate = self.messages[any.message].aggregate;
        let first = jobs.iter().position(|job| self.messages[job.message].aggregate == aggregate).unwrap();
        let Job { message, number, .. } = jobs.remove(first).unwrap();
        number.into_iter().for_each(|number| chain.settle(number));
        if !self.inbox.outcomes.insert(message) || self.messages[message].is_undone {
            return Ok(());
        } else if self.messages[message].is_erased {
            return Err(format!("once: message {message} has run, though it was erased"));
        }
        match (0..message).find(|earlier| self.messages[*earlier].aggregate == aggregate && self.is_owed(*earlier)) {
            Some(earlier) => Err(format!("order: message {message} has run before {earlier}")),
            None => Ok(()),
        }
    }
}
