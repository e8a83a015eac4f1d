use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;

/// Transactions, a sequence and snapshots, as PostgreSQL has them.
#[derive(Default)]
struct Model {
    last_id: i64,
    highest_ended: i64,
    last_position: i64,
    running: BTreeMap<i64, Vec<i64>>,
    committed: BTreeSet<i64>,
    read: Vec<i64>,
}

impl Model {
    fn begin(&mut self) -> i64 {
        self.last_id += 1;
        self.running.insert(self.last_id, Vec::new());
        self.last_id
    }

    fn enqueue(&mut self, id: i64) {
        self.last_position += 1;
        self.running.get_mut(&id).unwrap().push(self.last_position);
    }

    fn end(&mut self, id: i64, commit: bool) {
        let positions = self.running.remove(&id).unwrap();
        self.committed.extend(positions.into_iter().filter(|_| commit));
        self.highest_ended = self.highest_ended.max(id);
    }

    fn enqueue_alone(&mut self, commit: bool) {
        let id = self.begin();
        self.enqueue(id);
        self.end(id, commit);
    }

    /// Panics if a message is taken while a committed one lies unread under it, which could reorder an aggregate.
    fn read(&mut self, gaps: &mut Gaps, limit: usize) -> Verdict {
        let (firsts, lasts) = gaps.ranges();
        let rows = firsts.into_iter().zip(lasts).flat_map(|(first, last)| self.committed.range(first..=last));
        let positions: Vec<i64> = rows.copied().take(limit).collect();
        let horizon = self.highest_ended + 1;
        let running = self.running.range(..horizon).map(|(id, _)| *id).collect();
        let marker = gaps.wants_marker().then(|| self.begin());
        marker.inspect(|id| self.end(*id, true));
        let snapshot = &Snapshot { running, horizon, marker };
        let verdict = gaps.observe(&Found { positions: &positions, complete: positions.len() < limit, snapshot });
        if verdict != Verdict::Void {
            let through = if verdict == Verdict::CaughtUp { i64::MAX } else { *positions.last().unwrap_or(&0) };
            self.read.extend(positions);
            let read = BTreeSet::from_iter(&self.read);
            assert_eq!(self.committed.range(..=through).find(|position| !read.contains(position)), None);
        }
        verdict
    }

    fn catch_up(&mut self, gaps: &mut Gaps) {
        assert!((0..1000).any(|_| self.read(gaps, 1000) == Verdict::CaughtUp), "the reader makes no headway");
    }

    fn pick(&self, choice: usize) -> Option<i64> {
        self.running.keys().nth(choice % self.running.len().max(1)).copied()
    }
}

proptest! {
    #[test]
    fn every_commit_is_read_once_and_in_turn_and_the_floor_passes_nothing_unread(
        (fewest_dormant, reads_before_dormant, gaps_in_a_read) in (0..6usize, 0..4u32, 1..12usize),
        steps in prop::collection::vec((0..12u8, 0..100usize), 0..300),
    ) {
        let mut model = Model::default();
        let mut gaps = Gaps { limits: Limits { fewest_dormant, reads_before_dormant, gaps_in_a_read }, ..Gaps::above(0) };
        for (step, choice) in steps {
            match (step, model.pick(choice)) {
                (0..=2, Some(id)) => model.enqueue(id),
                (3 | 4, Some(id)) => model.end(id, step == 3),
                (5..=7, _) => drop(model.read(&mut gaps, 1 + choice % 4)),
                (8, _) => model.enqueue_alone(choice % 2 == 0),
                (9, _) if choice < 10 => model.catch_up(&mut gaps),
                _ => drop(model.begin()),
            }
            let may_come = model.running.values().flatten().chain(&model.committed);
            let unread = may_come.filter(|position| !model.read.contains(position)).min();
            prop_assert!(unread.is_none_or(|position| *position > gaps.floor()));
        }

        while let Some(id) = model.pick(0) {
            model.end(id, true);
        }
        model.catch_up(&mut gaps);
        model.catch_up(&mut gaps);
        model.read.sort_unstable();
        prop_assert_eq!(gaps.floor(), model.committed.last().copied().unwrap_or(0));
        prop_assert_eq!(model.read, Vec::from_iter(model.committed));
    }
}

#[test]
fn reads_stay_small_beside_an_old_transaction_and_a_younger_one_wakes_only_its_own_gaps() {
    let (mut model, mut gaps) = (Model::default(), Gaps::above(0));
    let mut roll_back_and_commit = |model: &mut Model, times| {
        for _ in 0..times {
            model.enqueue_alone(false);
            model.enqueue_alone(true);
            model.catch_up(&mut gaps);
        }
        gaps.ranges().0.len()
    };
    model.begin();
    assert!(roll_back_and_commit(&mut model, 500) <= LIMITS.fewest_dormant);
    let younger = model.begin();
    assert!(roll_back_and_commit(&mut model, 100) <= LIMITS.fewest_dormant);
    model.end(younger, true);
    assert!((100..110).contains(&roll_back_and_commit(&mut model, 1)));
}
