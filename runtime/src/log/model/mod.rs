//! A relay, a broker and a consumer in memory, built on the rules in this folder, under faults from a seed.
//!
//! It checks that every message takes effect once, in its aggregate's order, and that all of them do once the faults
//! end. The same runs without any one rule must fail, which shows that the rule is needed and that the checks can fail.

mod consumer;
mod relay;

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;

use self::consumer::{Inbox, Reader};
use self::relay::{Outbox, Round, Send};
use super::Heads;

const AGGREGATES: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Rule {
    /// A round commits its block of numbers before it sends.
    ReserveFirst,
    /// Numbers start past the clock and the stream.
    StartPastTheClock,
    /// A new partition continues its parent's chain.
    ContinueTheParent,
    /// The recorded sends are the first ones of their round.
    RecordInOrder,
    /// A page waits until each send in its range is recorded or abandoned.
    AnswerOnlyWhatIsSettled,
    /// A page ends past all of a failed round's last sends.
    EndPastTheAbandoned,
    /// Pruning waits for the consumer.
    KeepWhatIsNeeded,
    CheckThePredecessor,
    PassOverTheAbandoned,
    Poll,
    /// A checkpoint has the number up to which all is settled, and not the highest one seen.
    StoreWhatIsSettled,
    /// A report has the stored numbers.
    ReportWhatIsStored,
    /// A partition takes no message from after a growth that it has yet to follow.
    WaitForTheSplit,
    StopAtAGap,
}

/// A message is its index, which is also its position.
#[derive(Clone)]
struct Message {
    aggregate: usize,
    is_erased: bool,
    /// A restore of the producer's database has undone it.
    is_undone: bool,
}

struct World {
    rng: Rng,
    without: Option<Rule>,
    now: i64,
    messages: Vec<Message>,
    outbox: Outbox,
    round: Option<Round>,
    /// What the relay tells consumers. `None` while it is down.
    heads: Option<Heads>,
    used_numbers: BTreeSet<i64>,
    /// On their way to the broker. Those of a relay that has crashed may arrive at any time.
    network: VecDeque<Send>,
    strays: Vec<Send>,
    /// By sequence, from 1.
    stream: Vec<Option<Send>>,
    /// Changes every `Nats-Msg-Id`.
    generation: u32,
    /// As the stream's label has them: the partition count, and the last sequence under each earlier one.
    partitions: u16,
    switches: Vec<(u16, u64)>,
    inbox: Inbox,
    readers: Vec<Reader>,
    backups: (Option<Outbox>, Option<Inbox>),
    has_restored: bool,
}

type Checked = Result<(), String>;

impl World {
    fn new(seed: u64, without: Option<Rule>) -> Self {
        let mut world = Self {
            rng: Rng::with_seed(seed),
            without,
            now: 0,
            messages: Vec::new(),
            outbox: Outbox::new(),
            round: None,
            heads: None,
            used_numbers: BTreeSet::new(),
            network: VecDeque::new(),
            strays: Vec::new(),
            stream: Vec::new(),
            generation: 0,
            partitions: 1,
            switches: Vec::new(),
            inbox: Inbox::new(),
            readers: Vec::new(),
            backups: (None, None),
            has_restored: false,
        };
        world.restart_consumer();
        world
    }

    fn has(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    fn work(&mut self, has_faults: bool) -> Checked {
        self.now += 1;
        let partition = self.rng.usize(..self.readers.len());
        match self.rng.u8(..24) {
            0 => self.begin_round(),
            1..=3 => self.send()?,
            4..=6 => self.store(has_faults),
            7 => self.record(),
            8 => self.prune(),
            9..=15 => self.read(partition)?,
            16..=19 => self.handle(partition)?,
            20 => self.checkpoint(partition),
            21 => self.poll(),
            22 => self.follow_growth(),
            _ => self.repair(),
        }
        Ok(())
    }

    fn fault(&mut self, restores: bool) {
        let sequence = self.rng.usize(..=self.stream.len());
        match self.rng.u8(..40) {
            0..=7 => self.crash_relay(),
            8..=11 => self.restart_consumer(),
            12..=19 => self.stream.iter_mut().rev().skip(self.rng.usize(..6)).take(1).for_each(|one| *one = None),
            20..=21 => self.stream[sequence..].fill(None),
            22..=23 => self.stream[..sequence].fill(None),
            24..=28 => self.deliver_stray(),
            29 => self.replay(),
            30 => self.erase(),
            31..=32 if self.partitions < 4 => self.grow(),
            33..=34 => self.backups = (Some(self.outbox.clone()), Some(self.inbox.clone())),
            35 if restores => self.restore_outbox(),
            36 if restores => self.restore_inbox(),
            _ => {}
        }
    }

    fn enqueue(&mut self) {
        self.outbox.pending.insert(self.messages.len());
        self.messages.push(Message { aggregate: self.rng.usize(..AGGREGATES), is_erased: false, is_undone: false });
    }

    /// Whether the consumer must run it.
    fn is_owed(&self, message: usize) -> bool {
        let Message { is_erased, is_undone, .. } = self.messages[message];
        !is_erased && !is_undone && !self.inbox.outcomes.contains(&message) && !self.inbox.accepted.contains(&message)
    }

    fn run(mut self) -> Checked {
        let restores = self.rng.u8(..3) == 0;
        for _ in 0..1500 {
            match self.rng.u8(..100) {
                0..=6 => self.enqueue(),
                7..=10 => self.fault(restores),
                _ => self.work(true)?,
            }
        }
        for _ in 0..100 {
            (0..500).try_for_each(|_| self.work(false))?;
            if !(0..self.messages.len()).any(|message| self.is_owed(message)) && self.outbox.is_all_pruned() {
                return Ok(());
            }
        }
        Err("progress: a message has not run, or the outbox is not pruned".into())
    }
}

#[test]
fn once_order_and_progress_under_refusals_crashes_losses_growth_erasure_and_restores() {
    let seeds = std::env::var("JETBOX_MODEL_SEEDS").map_or(1000, |count| count.parse().unwrap());
    for seed in 0..seeds {
        assert_eq!(World::new(seed, None).run(), Ok(()), "seed {seed}");
    }
}

#[test]
fn the_model_fails_without_any_one_rule() {
    use Rule::*;
    let rules = [
        (ReserveFirst, "numbers"),
        (StartPastTheClock, "numbers"),
        (ContinueTheParent, "order"),
        (RecordInOrder, "order"),
        (AnswerOnlyWhatIsSettled, "order"),
        (EndPastTheAbandoned, "order"),
        (KeepWhatIsNeeded, "gap"),
        (CheckThePredecessor, "order"),
        (PassOverTheAbandoned, "order"),
        (Poll, "progress"),
        (StoreWhatIsSettled, "order"),
        (ReportWhatIsStored, "gap"),
        (WaitForTheSplit, "order"),
        (StopAtAGap, "order"),
    ];
    let breaks = |(rule, check): &(Rule, &str)| {
        (0..5000).any(|seed| World::new(seed, Some(*rule)).run().is_err_and(|failure| failure.starts_with(check)))
    };
    assert_eq!(Vec::from_iter(rules.into_iter().filter(|rule| !breaks(rule))), []);
}
