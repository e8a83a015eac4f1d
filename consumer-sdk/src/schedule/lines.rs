//! Who waits for a worker, and in which order. It knows a tenant only while that tenant has something waiting.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::inbound::TenantKey;

/// Each tenant has lines, named by an `L`, in which `T`s wait. Everything that waits has a ticket number, and the lowest
/// has waited longest.
pub(super) struct Lines<L, T> {
    tenants: HashMap<TenantKey, OfTenant<L, T>>,
    /// The tenants by their own ticket numbers. A tenant draws a new one whenever it is served.
    rota: BTreeMap<u64, TenantKey>,
    last_number: u64,
}

struct OfTenant<L, T> {
    number: u64,
    /// Neither this nor any line is ever empty.
    lines: BTreeMap<L, VecDeque<(u64, T)>>,
}

impl<L: Copy + Ord, T: Copy + PartialEq> Lines<L, T> {
    pub fn new() -> Self {
        Self { tenants: HashMap::new(), rota: BTreeMap::new(), last_number: 0 }
    }

    pub fn tenants(&self) -> impl Iterator<Item = TenantKey> {
        self.rota.values().copied()
    }

    /// Each of the tenant's lines, with the ticket number of its first entry, and that entry.
    pub fn fronts(&self, tenant: TenantKey) -> impl Iterator<Item = (L, u64, T)> {
        let lines = self.tenants.get(&tenant).into_iter().flat_map(|of_tenant| &of_tenant.lines);
        lines.map(|(line, waiting)| (*line, waiting[0].0, waiting[0].1))
    }

    pub fn first(&self, tenant: TenantKey, line: L) -> Option<T> {
        Some(self.tenants.get(&tenant)?.lines.get(&line)?[0].1)
    }

    /// Puts `entry` at the front of its line with `next`, and else at the back.
    pub fn join(&mut self, tenant: TenantKey, line: L, entry: T, next: bool) {
        self.last_number += 1;
        let number = self.last_number;
        let of_tenant = self.tenants.entry(tenant).or_insert_with(|| {
            self.rota.insert(number, tenant);
            OfTenant { number, lines: BTreeMap::new() }
        });
        let waiting = of_tenant.lines.entry(line).or_default();
        if next {
            waiting.push_front((waiting.front().map_or(number, |(first, _)| *first), entry));
        } else {
            waiting.push_back((number, entry));
        }
    }

    /// Removes the line's first entry, and puts its tenant behind all others.
    pub fn serve(&mut self, tenant: TenantKey, line: L) {
        self.shorten(tenant, line, |_| 0);
        if let Some(of_tenant) = self.tenants.get_mut(&tenant) {
            self.last_number += 1;
            self.rota.remove(&std::mem::replace(&mut of_tenant.number, self.last_number));
            self.rota.insert(self.last_number, tenant);
        }
    }

    /// Removes an entry that has not had its turn.
    pub fn leave(&mut self, tenant: TenantKey, line: L, entry: T) {
        self.shorten(tenant, line, |waiting| waiting.iter().position(|(_, one)| *one == entry).expect("it is in line"));
    }

    fn shorten(&mut self, tenant: TenantKey, line: L, place: impl FnOnce(&VecDeque<(u64, T)>) -> usize) {
        let of_tenant = self.tenants.get_mut(&tenant).expect("the tenant has an entry");
        let waiting = of_tenant.lines.get_mut(&line).expect("the line has an entry");
        waiting.remove(place(waiting));
        if waiting.is_empty() {
            of_tenant.lines.remove(&line);
        }
        if of_tenant.lines.is_empty() {
            self.rota.remove(&of_tenant.number);
            self.tenants.remove(&tenant);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_tenant_is_served_twice_while_another_waits_and_nothing_is_left_of_those_served(
            steps in prop::collection::vec(prop::option::weighted(0.6, (0..6u64, 0..3u8)), 0..300),
        ) {
            let (mut lines, mut waiting) = (Lines::new(), Vec::new());
            // For each tenant that waits, those that have been served in the meantime.
            let mut passed_by: HashMap<TenantKey, Vec<TenantKey>> = HashMap::new();
            for (entry, step) in steps.into_iter().chain([None; 300]).enumerate() {
                if let Some((tenant, line)) = step {
                    lines.join(TenantKey(tenant), line, entry, false);
                    waiting.push((TenantKey(tenant), entry));
                    passed_by.entry(TenantKey(tenant)).or_default();
                    continue;
                }
                let Some(tenant) = lines.tenants().next() else { continue };
                let (line, _, served) = lines.fronts(tenant).min_by_key(|(_, number, _)| *number).unwrap();
                lines.serve(tenant, line);
                let oldest = waiting.iter().position(|(other, _)| *other == tenant).unwrap();
                prop_assert_eq!(waiting.remove(oldest).1, served);
                passed_by.remove(&tenant);
                for earlier in passed_by.values_mut() {
                    prop_assert!(!earlier.contains(&tenant));
                    earlier.push(tenant);
                }
                if waiting.iter().any(|(other, _)| *other == tenant) {
                    passed_by.insert(tenant, Vec::new());
                }
            }
            prop_assert!(waiting.is_empty() && lines.tenants.is_empty() && lines.rota.is_empty());
        }
    }
}
