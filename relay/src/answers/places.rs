//! Remembers each consumer's latest reports of its *place*, the number in each partition's checkpoint, and decides
//! what to store in `outbox.consumer`. Pruning keeps the messages above those numbers.
//!
//! A copy of a consumer's database reports under the same identity. The two differ in their *witness*, the id of their
//! oldest running instance. While both report, the lower numbers are stored, so that the outbox keeps what either
//! needs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jetbox_runtime::log::{Place, number_of};
use uuid::Uuid;

/// How long a report counts. This is longer than an idle consumer waits between two reports.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
/// While one instance takes over from another, their reports can name different witnesses for this long.
const OVERLAP: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Places(HashMap<Uuid, Consumer>);

#[derive(Default)]
struct Consumer {
    heard: Vec<Heard>,
    stored: Option<Report>,
}

/// The latest report with one witness, and when that witness was first and last heard.
struct Heard {
    place: Place,
    first_at: Instant,
    last_at: Instant,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Report {
    pub place: Place,
    /// Two databases report under this identity, and `place` has the lower of their numbers.
    pub is_shared: bool,
}

impl Places {
    /// Takes a report, and returns what to store. `None` if the same is stored already.
    pub fn hear(&mut self, place: Place, now: Instant) -> Option<Report> {
        self.0.retain(|_, consumer| {
            consumer.heard.retain(|heard| now - heard.last_at < REMEMBERED_FOR);
            !consumer.heard.is_empty()
        });
        let Consumer { heard, stored } = self.0.entry(place.identity).or_default();
        let earlier = heard.extract_if(.., |heard| heard.place.witness == place.witness).next();
        let first_at = earlier.map_or(now, |earlier| earlier.first_at);
        // A witness that fell silent when this one began belongs to an earlier instance, and not to a copy.
        let is_copy = |other: &&Heard| other.last_at > first_at + OVERLAP && now > other.first_at + OVERLAP;
        let mut report = Report { place: place.clone(), is_shared: false };
        for Heard { place: other, .. } in heard.iter().filter(is_copy) {
            let (own, count) = (&report.place, place.numbers.len().max(other.numbers.len()) as u16);
            let lower = |at| number_of(&own.numbers, at, count).min(number_of(&other.numbers, at, count));
            let (numbers, since) = ((0..count).map(lower).collect(), own.since.min(other.since));
            let witness = own.witness.min(other.witness);
            report = Report { place: Place { numbers, since, witness, ..report.place }, is_shared: true };
        }
        heard.push(Heard { place, first_at, last_at: now });
        (stored.replace(report.clone()).as_ref() != Some(&report)).then_some(report)
    }

    /// Call this if a report could not be stored, so that the next one is stored even if it is the same.
    pub fn forget_stored(&mut self, identity: Uuid) {
        self.0.entry(identity).or_default().stored = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_successor_replaces_its_predecessors_numbers_and_a_copy_only_lowers_them() {
        let (mut places, began) = (Places::default(), Instant::now());
        let mut hear = |second: u64, witness: u128, numbers: &[i64]| {
            let (identity, witness) = (Uuid::nil(), Uuid::from_u128(witness));
            let place = Place {
                consumer: "points".into(),
                identity,
                witness,
                numbers: numbers.into(),
                since: None,
                parked: None,
            };
            let report = places.hear(place, began + Duration::from_secs(second));
            report.map(|report| (report.place.numbers, report.is_shared))
        };
        assert_eq!(hear(0, 1, &[5, 5]), Some((vec![5, 5], false)));
        assert_eq!(hear(10, 1, &[5, 5]), None);
        assert_eq!(hear(11, 2, &[8, 9]), Some((vec![8, 9], false)));
        assert_eq!(hear(20, 2, &[8, 9]), None);

        assert_eq!(hear(21, 3, &[20]), Some((vec![20], false)));
        assert_eq!(hear(25, 2, &[8, 30]), Some((vec![8, 20], true)));
        assert_eq!(hear(26, 3, &[20]), None);
        assert_eq!(hear(90, 3, &[40]), Some((vec![40], false)));
    }
}
