//! Compares what the producer committed with what the consumer did. It knows nothing of Jetbox: both lists come from
//! the applications' own tables.

use std::collections::HashMap;
use std::fmt;

/// One message, as both sides write it down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Deserialize, sqlx::FromRow)]
pub struct Fact {
    /// Which aggregate it is about.
    pub aggregate: i32,
    /// Its place in that aggregate's order.
    pub number: i32,
    /// Random for each transaction, because a rolled-back number is used again.
    pub nonce: i64,
}

/// What went wrong, as counts of messages.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// How many were committed.
    pub committed: usize,
    /// Committed, with no effect.
    pub lost: usize,
    /// Effects after a message's first.
    pub doubled: usize,
    /// Effects of messages that were never committed.
    pub phantom: usize,
    /// Took effect after a later message of the aggregate.
    pub reordered: usize,
}

/// `effects` are in the order in which they happened.
pub fn check(committed: &[Fact], effects: &[Fact]) -> Verdict {
    let mut applied: HashMap<Fact, bool> = committed.iter().map(|fact| (*fact, false)).collect();
    let mut highest: HashMap<i32, i32> = HashMap::new();
    let mut verdict = Verdict { committed: committed.len(), ..Verdict::default() };
    for effect in effects {
        match applied.get_mut(effect).map(|applied| std::mem::replace(applied, true)) {
            None => verdict.phantom += 1,
            Some(true) => verdict.doubled += 1,
            Some(false) => {
                let highest = highest.entry(effect.aggregate).or_insert(effect.number);
                verdict.reordered += usize::from(effect.number < *highest);
                *highest = effect.number.max(*highest);
            }
        }
    }
    verdict.lost = applied.values().filter(|applied| !**applied).count();
    verdict
}

impl Verdict {
    /// Whether every guarantee held.
    pub fn is_clean(&self) -> bool {
        self.lost + self.doubled + self.phantom + self.reordered == 0
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { committed, lost, doubled, phantom, reordered } = self;
        write!(f, "{committed} messages: {lost} lost, {doubled} doubled, {phantom} phantom, {reordered} reordered")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(numbers: &[i32]) -> Vec<Fact> {
        numbers.iter().map(|&number| Fact { aggregate: number / 10, number, nonce: 7 }).collect()
    }

    fn judge(effects: &[i32]) -> Verdict {
        check(&facts(&[1, 2, 3, 11]), &facts(effects))
    }

    #[test]
    fn aggregates_may_interleave() {
        assert!(judge(&[11, 1, 2, 3]).is_clean());
    }

    #[test]
    fn it_catches_a_lost_a_doubled_a_reordered_and_a_phantom_effect() {
        let clean = || Verdict { committed: 4, ..Verdict::default() };
        for (effects, expected) in [
            (&[1, 3, 11][..], Verdict { lost: 1, ..clean() }),
            (&[1, 2, 3, 2, 11], Verdict { doubled: 1, ..clean() }),
            (&[1, 3, 2, 11], Verdict { reordered: 1, ..clean() }),
            (&[1, 2, 3, 4, 11], Verdict { phantom: 1, ..clean() }),
        ] {
            assert_eq!(judge(effects), expected);
            assert!(!expected.is_clean());
        }
    }
}
