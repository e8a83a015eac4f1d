//! A map of bounded size, for what is known about tenants. There may be any number of those.

use std::collections::HashMap;
use std::hash::Hash;

/// At this size, the half that has gone unchanged for longest is forgotten.
pub(super) const MOST_ENTRIES: usize = 4096;

pub(super) struct Recent<K, V> {
    /// Each value, with the count of changes at its last change.
    entries: HashMap<K, (u64, V)>,
    changes: u64,
    /// Says which values must not be forgotten.
    is_in_use: fn(&V) -> bool,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn new(is_in_use: fn(&V) -> bool) -> Self {
        Self { entries: HashMap::new(), changes: 0, is_in_use }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(_, value)| value)
    }

    /// Unlike [`change`](Self::change), this neither adds the value nor makes it last longer.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().map(|(key, (_, value))| (key, value))
    }

    pub fn change(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        if self.entries.len() >= MOST_ENTRIES && !self.entries.contains_key(&key) {
            let mut changes = Vec::from_iter(self.entries.values().map(|(changed, _)| *changed));
            let median = *changes.select_nth_unstable(MOST_ENTRIES / 2).1;
            self.entries.retain(|_, (changed, value)| *changed >= median || (self.is_in_use)(value));
        }
        self.changes += 1;
        let (changed, value) = self.entries.entry(key).or_insert_with(|| (0, new()));
        *changed = self.changes;
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_and_keeps_what_is_in_use_or_has_changed_lately() {
        let mut recent = Recent::new(|is_in_use: &bool| *is_in_use);
        recent.change(0, || true);
        recent.change(1, || false);
        for key in 2..100_000 {
            recent.change(key, || false);
            recent.change(1, || unreachable!("it has changed lately"));
            assert!(recent.entries.len() <= MOST_ENTRIES);
        }
        assert_eq!([0, 2, 99_000].map(|key| recent.get(&key).copied()), [Some(true), None, Some(false)]);
    }
}
