//! The messages that the publisher holds, numbered as they came. One of each aggregate is in flight at a time,
//! because the broker can refuse one message and store the next.

use std::collections::{HashMap, VecDeque};

pub(crate) struct Lanes<T> {
    /// From the oldest message that is not stored yet, whose number is `first`.
    slots: VecDeque<Slot<T>>,
    first: usize,
    /// The last message of each aggregate that has one here.
    latest: HashMap<u64, usize>,
    ready: VecDeque<usize>,
    in_flight: usize,
}

struct Slot<T> {
    aggregate: u64,
    /// `None` once it is stored.
    message: Option<T>,
    is_in_flight: bool,
    next: Option<usize>,
}

impl<T> Lanes<T> {
    pub fn new() -> Self {
        Self { slots: VecDeque::new(), first: 0, latest: HashMap::new(), ready: VecDeque::new(), in_flight: 0 }
    }

    /// The number that the next message will get.
    pub fn end(&self) -> usize {
        self.first + self.slots.len()
    }

    /// Every message with a lower number is stored.
    pub fn stored_below(&self) -> usize {
        self.first
    }

    /// Whether nothing is in flight or may be sent. What is left then stands behind a refusal.
    pub fn is_still(&self) -> bool {
        self.in_flight == 0 && self.ready.is_empty()
    }

    pub fn push(&mut self, aggregate: u64, message: T) {
        let number = self.end();
        match self.latest.insert(aggregate, number) {
            Some(previous) => self.slots[previous - self.first].next = Some(number),
            None => self.ready.push_back(number),
        }
        self.slots.push_back(Slot { aggregate, message: Some(message), is_in_flight: false, next: None });
    }

    /// A message that may go now. It counts as in flight until [`land`](Self::land).
    pub fn take_off(&mut self) -> Option<(usize, &T)> {
        let number = self.ready.pop_front()?;
        let slot = &mut self.slots[number - self.first];
        slot.is_in_flight = true;
        self.in_flight += 1;
        Some((number, slot.message.as_ref()?))
    }

    /// `None` unless it was in flight. The rest of its aggregate waits until it is [`stored`](Self::stored).
    pub fn land(&mut self, number: usize) -> Option<&T> {
        let slot = self.slots.get_mut(number.checked_sub(self.first)?).filter(|slot| slot.is_in_flight)?;
        slot.is_in_flight = false;
        self.in_flight -= 1;
        slot.message.as_ref()
    }

    /// For a message that has just landed.
    pub fn stored(&mut self, number: usize) -> T {
        let slot = &mut self.slots[number - self.first];
        let message = slot.message.take().expect("a message lands once");
        match slot.next {
            Some(next) => self.ready.push_back(next),
            None => drop(self.latest.remove(&slot.aggregate)),
        }
        while self.slots.pop_front_if(|slot| slot.message.is_none()).is_some() {
            self.first += 1;
        }
        message
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_message_goes_only_after_its_aggregates_earlier_ones_are_stored_and_only_a_refusal_holds_it(
            steps in prop::collection::vec((0..20u8, 0..6usize), 0..200),
        ) {
            let mut lanes = Lanes::new();
            let (mut aggregates, mut flying, mut stored, mut refused) = (vec![], vec![], vec![], vec![]);
            // At the end, all that still flies is stored.
            for (step, choice) in steps.into_iter().chain([(10, 0); 200]) {
                if step < 10 {
                    lanes.push(choice as u64, aggregates.len());
                    aggregates.push(choice);
                } else if !flying.is_empty() {
                    let number = flying.remove(choice % flying.len());
                    prop_assert_eq!(lanes.land(number), Some(&number));
                    if step == 19 { refused.push(number) } else { stored.push(lanes.stored(number)) }
                    prop_assert_eq!(lanes.land(number), None);
                }
                while let Some((number, _)) = lanes.take_off() {
                    let mut earlier = (0..number).filter(|other| aggregates[*other] == aggregates[number]);
                    prop_assert!(earlier.all(|other| stored.contains(&other)));
                    flying.push(number);
                }
                prop_assert_eq!(Some(lanes.stored_below()), (0..).find(|number| !stored.contains(number)));
            }
            prop_assert!(lanes.is_still());
            for (number, aggregate) in aggregates.iter().enumerate() {
                let is_held = refused.iter().any(|other| *other <= number && aggregates[*other] == *aggregate);
                prop_assert_ne!(stored.contains(&number), is_held);
            }
        }
    }
}
