//! The producer's side of the model: the outbox, the relay and the broker.

use std::collections::{BTreeMap, BTreeSet};

use super::{AGGREGATES, Checked, Rule, World};
use crate::log::{Age, Heads, Horizon, LogRow, Numbering, Plan, Retention, Stamp, Wanted, number_of};

/// In steps of the model.
const RETENTION: f64 = 30.0;

#[derive(Clone)]
pub(super) struct Outbox {
    pub pending: BTreeSet<usize>,
    replays: BTreeSet<usize>,
    /// The sequence on each message's receipt, until it is pruned.
    receipts: BTreeMap<usize, u64>,
    logged: BTreeSet<usize>,
    /// Each row with its time.
    log: Vec<(i64, LogRow)>,
    horizon: Horizon,
    reserved: i64,
    last: Vec<i64>,
    pub reported: Vec<i64>,
}

#[derive(Clone)]
pub(super) struct Send {
    pub message: usize,
    pub stamp: Stamp,
    pub partition: u16,
    generation: u32,
}

pub(super) struct Round {
    numbering: Numbering,
    /// The messages that it has sent, and the aggregates that wait for an answer or have been refused.
    sent: BTreeSet<usize>,
    busy: BTreeSet<usize>,
    /// With no sequence for a refusal.
    answers: Vec<(Send, Option<u64>)>,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            pending: BTreeSet::new(),
            replays: BTreeSet::new(),
            receipts: BTreeMap::new(),
            logged: BTreeSet::new(),
            log: Vec::new(),
            horizon: Horizon::default(),
            reserved: 0,
            last: vec![0],
            reported: vec![0],
        }
    }

    pub fn is_all_pruned(&self) -> bool {
        self.pending.is_empty() && self.receipts.is_empty()
    }

    pub fn has(&self, message: usize) -> bool {
        self.pending.contains(&message) || self.receipts.contains_key(&message)
    }
}

fn last_number(row: &LogRow) -> i64 {
    row.numbers[row.numbers.len() - 1]
}

impl World {
    pub(super) fn begin_round(&mut self) {
        if self.round.is_some() {
            return;
        }
        let mut heads =
            Heads::between_rounds(self.outbox.reserved, &self.outbox.last, self.partitions, self.stream.len() as u64);
        if !self.has(Rule::ContinueTheParent) {
            heads.last[self.outbox.last.len()..].fill(0);
        }
        // The clock stands still, except across a restore, which takes time.
        let clock = (1 << 60) + (i64::from(self.generation >> 16) << 40);
        let on_stream = self.stream.iter().flatten().next_back().map_or(0, |send| send.stamp.number);
        let (clock, on_stream) = if self.has(Rule::StartPastTheClock) { (clock, on_stream) } else { (0, 0) };
        let numbering = Numbering::begin(&heads, clock, on_stream);
        if self.has(Rule::ReserveFirst) {
            self.outbox.reserved = numbering.reserved();
        }
        self.heads = Some(Heads { settled: numbering.upcoming() - 1, ..heads });
        self.round = Some(Round { numbering, sent: BTreeSet::new(), busy: BTreeSet::new(), answers: Vec::new() });
    }

    /// An aggregate's next message goes only once the one before it is stored.
    pub(super) fn send(&mut self) -> Checked {
        let Some(round) = &mut self.round else { return Ok(()) };
        let waiting = self.outbox.pending.iter().map(|one| (*one, false));
        let mut waiting = waiting.chain(self.outbox.replays.iter().map(|one| (*one, true)));
        let is_ready = |(message, _): &(usize, bool)| {
            !round.sent.contains(message) && !round.busy.contains(&self.messages[*message].aggregate)
        };
        let Some((message, is_replay)) = waiting.find(is_ready) else { return Ok(()) };
        let aggregate = self.messages[message].aggregate;
        let partition = aggregate as u16 % self.partitions;
        let stamp = round.numbering.stamp(partition, is_replay);
        round.numbering.sent(partition);
        round.sent.insert(message);
        round.busy.insert(aggregate);
        let generation = self.generation ^ (u32::from(is_replay) << 15);
        self.network.push_back(Send { message, stamp, partition, generation });
        if self.used_numbers.insert(stamp.number) { Ok(()) } else { Err("numbers: one is used twice".into()) }
    }

    /// The broker drops a duplicate, and answers with the first copy's sequence.
    fn append(&mut self, send: &Send) -> u64 {
        let is_same = |other: &Send| (other.message, other.generation) == (send.message, send.generation);
        let first = self.stream.iter().position(|stored| stored.as_ref().is_some_and(is_same));
        first.unwrap_or_else(|| {
            self.stream.push(Some(send.clone()));
            self.stream.len() - 1
        }) as u64
            + 1
    }

    pub(super) fn store(&mut self, may_refuse: bool) {
        let Some(send) = self.network.pop_front() else { return };
        let sequence = (!may_refuse || self.rng.u8(..25) > 0).then(|| self.append(&send));
        let round = self.round.as_mut().expect("a crash empties the network");
        if sequence.is_some() {
            round.busy.remove(&self.messages[send.message].aggregate);
        }
        round.answers.push((send, sequence));
    }

    pub(super) fn deliver_stray(&mut self) {
        if !self.strays.is_empty() {
            let send = self.strays.remove(0);
            self.append(&send);
        }
    }

    /// A refusal ends the round.
    pub(super) fn record(&mut self) {
        let in_order = self.has(Rule::RecordInOrder);
        let (Some(round), Some(heads)) = (&mut self.round, &mut self.heads) else { return };
        let count = self.rng.usize(..=round.answers.len());
        let first = if in_order { 0 } else { self.rng.usize(..=count) };
        let (mut row, mut is_refused) =
            (LogRow { hashes: Some(Vec::new()), ..LogRow::default() }, !in_order && first > 0);
        for (Send { message, stamp, partition, .. }, sequence) in round.answers.drain(first..count) {
            heads.answered(stamp.number, partition, sequence);
            let Some(sequence) = sequence else {
                is_refused = true;
                continue;
            };
            round.sent.remove(&message);
            if self.outbox.pending.remove(&message) || self.outbox.replays.remove(&message) {
                self.outbox.receipts.insert(message, sequence);
            }
            if self.outbox.logged.insert(message) {
                row.numbers.push(stamp.number);
                row.positions.push(message as i64);
                row.hashes.as_mut().unwrap().push(self.messages[message].aggregate as i64);
            }
        }
        self.outbox.last.clone_from(&heads.last);
        self.outbox.log.extend((!row.numbers.is_empty()).then_some((self.now, row)));
        if is_refused {
            self.crash_relay();
        }
    }

    pub(super) fn crash_relay(&mut self) {
        self.strays.extend(self.network.drain(..));
        (self.round, self.heads) = (None, None);
    }

    /// Takes back the receipts past the last one that holds. A hole before that is left, as one may be for good.
    pub(super) fn repair(&mut self) {
        let holds = |(_, sequence): &(&usize, &u64)| self.stream[**sequence as usize - 1].is_some();
        let kept = self.outbox.receipts.iter().filter(holds).map(|(_, sequence)| *sequence).max().unwrap_or(0);
        if self.rng.u8(..8) == 0 && self.outbox.receipts.values().any(|sequence| *sequence > kept) {
            self.crash_relay();
            self.generation += 1;
            for (message, _) in self.outbox.receipts.extract_if(.., |_, sequence| *sequence > kept) {
                self.outbox.replays.remove(&message);
                self.outbox.pending.extend((!self.messages[message].is_erased).then_some(message));
            }
        }
    }

    pub(super) fn replay(&mut self) {
        let message = self.rng.choice(Vec::from_iter(self.outbox.receipts.keys().copied()));
        self.outbox.replays.extend(message.filter(|message| !self.messages[*message].is_erased));
    }

    pub(super) fn grow(&mut self) {
        self.crash_relay();
        self.switches.push((self.partitions, self.stream.len() as u64));
        (self.partitions, self.generation) = (self.partitions * 2, self.generation + 1);
    }

    pub(super) fn erase(&mut self) {
        self.crash_relay();
        let aggregate = self.rng.usize(..AGGREGATES);
        for (index, message) in self.messages.iter_mut().enumerate().filter(|(_, one)| one.aggregate == aggregate) {
            message.is_erased = true;
            self.inbox.outcomes.insert(index);
        }
        self.apply_erasures();
    }

    /// An operator does this again after a restore.
    pub(super) fn apply_erasures(&mut self) {
        let is_erased = |message: usize| self.messages[message].is_erased;
        self.outbox.pending.retain(|message| !is_erased(*message));
        self.outbox.replays.retain(|message| !is_erased(*message));
        self.strays.retain(|send| !is_erased(send.message));
        self.stream.iter_mut().for_each(|stored| _ = stored.take_if(|send| is_erased(send.message)));
        for (_, LogRow { positions, sequences, .. }) in &mut self.outbox.log {
            let entries = positions.iter().zip(sequences.iter_mut().flatten());
            entries.filter(|(position, _)| is_erased(**position as usize)).for_each(|(_, sequence)| *sequence = None);
        }
    }

    pub(super) fn restore_outbox(&mut self) {
        let Some(backup) = self.backups.0.take() else { return };
        self.crash_relay();
        self.strays.clear();
        for (index, message) in self.messages.iter_mut().enumerate() {
            message.is_undone |= !backup.pending.contains(&index) && !backup.logged.contains(&index);
        }
        (self.outbox, self.generation, self.has_restored) = (backup, self.generation + (1 << 16), true);
        self.apply_erasures();
    }

    pub(super) fn prune(&mut self) {
        let needed_after = self.outbox.reported.iter().copied().min().filter(|_| self.has(Rule::KeepWhatIsNeeded));
        let Outbox { log, receipts, replays, pending, horizon, .. } = &mut self.outbox;
        let kept = log.iter().filter(|(_, row)| row.sequences.is_none()).map(|(time, row)| Age {
            number: last_number(row),
            age: (self.now - time) as f64,
            is_settled: row.positions.iter().all(|position| !pending.contains(&(*position as usize))),
        });
        let through = Retention { seconds: RETENTION, most_seconds: None, needed_after }.prunable_through(kept);
        for (_, row) in log.iter_mut().filter(|(_, row)| row.sequences.is_none() && Some(last_number(row)) <= through) {
            let messages = Vec::from_iter(row.positions.iter().map(|position| *position as usize));
            let sequence = |message: &usize| {
                replays.remove(message);
                Some(receipts.remove(message).unwrap_or(0) as i64).filter(|_| !self.messages[*message].is_erased)
            };
            row.sequences = Some(messages.iter().map(sequence).collect());
            row.message_ids = Some(messages.iter().map(|message| Some(message.to_string())).collect());
            horizon.pruned_number = last_number(row);
        }

        let is_gone = |sequence: &i64| *sequence == 0 || self.stream[*sequence as usize - 1].is_none();
        let may_go = |row: &LogRow| row.sequences.as_ref().is_some_and(|all| all.iter().flatten().all(is_gone));
        let forgotten = (0..self.partitions).map(|one| number_of(&horizon.forgotten_numbers, one, self.partitions));
        horizon.forgotten_numbers = forgotten.collect();
        for (_, row) in log.extract_if(.., |(_, row)| may_go(row)) {
            let entries = row.numbers.iter().zip(row.hashes.unwrap()).zip(row.sequences.unwrap());
            for ((number, hash), _) in entries.filter(|(_, sequence)| sequence.is_some()) {
                let highest = &mut horizon.forgotten_numbers[hash as usize % usize::from(self.partitions)];
                *highest = (*highest).max(*number);
            }
        }
    }

    /// The plan, and up to where the outbox is pruned. `None` while the relay cannot answer.
    pub(super) fn page(&mut self, wanted: &Wanted) -> Option<(Plan, i64)> {
        let mut settled = self.heads.as_ref()?.settled;
        if settled < wanted.through {
            settled = Some(wanted.through).filter(|_| !self.has(Rule::AnswerOnlyWhatIsSettled))?;
        }
        let rows = self.outbox.log.iter().filter(|(_, row)| last_number(row) > wanted.after);
        let most = self.rng.usize(1..4);
        let mut rows = Vec::from_iter(rows.take(most + 1).map(|(_, row)| row.clone()));
        let is_whole = rows.len() <= most;
        rows.truncate(most);
        let mut plan = wanted.plan(wanted.after, &rows, is_whole.then_some(settled), &self.outbox.horizon);
        if !self.has(Rule::EndPastTheAbandoned) {
            plan.through = plan.through.min(wanted.through);
        }
        Some((plan, self.outbox.horizon.pruned_number))
    }
}
