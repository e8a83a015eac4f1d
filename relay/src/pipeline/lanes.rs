//! The messages that the publisher holds, each with an index that counts them in the order of their arrival.
//!
//! Only one message of each aggregate is in flight at a time, because the broker can refuse one message and store the
//! next, which would reorder them.

use std::collections::{HashMap, VecDeque};

/// Trimming leaves room for this many messages twice over, so that steady traffic allocates nothing.
const SMALLEST_CAPACITY: usize = 32;

pub(crate) struct Lanes<T> {
    /// All messages from the oldest one that is not stored yet, whose index is `first`.
    slots: VecDeque<Slot<T>>,
    first: usize,
    /// By aggregate, the index of its last message that is not stored yet.
    latest: HashMap<u32, usize>,
    /// The messages that may be sent, because all earlier ones of their aggregates are stored.
    ready: VecDeque<usize>,
    in_flight: usize,
}

struct Slot<T> {
    aggregate: u32,
    /// `None` once it is stored.
    message: Option<T>,
    is_in_flight: bool,
    /// The index of the aggregate's next message.
    next: Option<usize>,
}

impl<T> Lanes<T> {
    pub fn new() -> Self {
        Self { slots: VecDeque::new(), first: 0, latest: HashMap::new(), ready: VecDeque::new(), in_flight: 0 }
    }

    /// The index that the next message will get.
    pub fn end(&self) -> usize {
        self.first + self.slots.len()
    }

    /// Every message with a lower index is stored.
    pub fn stored_below(&self) -> usize {
        self.first
    }

    /// Whether nothing is in flight, and nothing may be sent. Any message that remains waits behind a refused one.
    pub fn is_drained(&self) -> bool {
        self.in_flight == 0 && self.ready.is_empty()
    }

    pub fn push(&mut self, aggregate: u32, message: T) {
        let index = self.end();
        match self.latest.insert(aggregate, index) {
            Some(previous) => self.slots[previous - self.first].next = Some(index),
            None => self.ready.push_back(index),
        }
        self.slots.push_back(Slot { aggregate, message: Some(message), is_in_flight: false, next: None });
    }

    /// A message that may be sent now, with its index. It counts as in flight until it is [`answered`](Self::answered).
    pub fn next_to_send(&mut self) -> Option<(usize, &T)> {
        let index = self.ready.pop_front()?;
        let slot = &mut self.slots[index - self.first];
        slot.is_in_flight = true;
        self.in_flight += 1;
        Some((index, slot.message.as_ref()?))
    }

    /// Ends a message's flight, and returns `None` if it was not in flight. The later messages of its aggregate still
    /// wait until it is [`stored`](Self::stored).
    pub fn answered(&mut self, index: usize) -> Option<&T> {
        let slot = self.slots.get_mut(index.checked_sub(self.first)?).filter(|slot| slot.is_in_flight)?;
        slot.is_in_flight = false;
        self.in_flight -= 1;
        slot.message.as_ref()
    }

    /// Removes a message that has just been answered, and lets the next one of its aggregate go.
    pub fn stored(&mut self, index: usize) -> T {
        let slot = &mut self.slots[index - self.first];
        let message = slot.message.take().expect("a message is stored once");
        match slot.next {
            Some(next) => self.ready.push_back(next),
            None => drop(self.latest.remove(&slot.aggregate)),
        }
        while self.slots.pop_front_if(|slot| slot.message.is_none()).is_some() {
            self.first += 1;
        }
        message
    }

    /// Gives back the memory of a burst that is over. Otherwise each of a relay's queues would keep its largest.
    pub fn trim(&mut self) {
        let wanted = 2 * self.slots.len().max(SMALLEST_CAPACITY);
        if self.slots.capacity() > 2 * wanted {
            self.slots.shrink_to(wanted);
            self.latest.shrink_to(wanted);
            self.ready.shrink_to(wanted);
        }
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
            // At the end, all that is still in flight is stored.
            for (step, choice) in steps.into_iter().chain([(10, 0); 200]) {
                if step < 10 {
                    lanes.push(choice as u32, aggregates.len());
                    aggregates.push(choice);
                } else if !flying.is_empty() {
                    let number = flying.remove(choice % flying.len());
                    prop_assert_eq!(lanes.answered(number), Some(&number));
                    if step == 19 { refused.push(number) } else { stored.push(lanes.stored(number)) }
                    prop_assert_eq!(lanes.answered(number), None);
                }
                while let Some((number, _)) = lanes.next_to_send() {
                    let mut earlier = (0..number).filter(|other| aggregates[*other] == aggregates[number]);
                    prop_assert!(earlier.all(|other| stored.contains(&other)));
                    flying.push(number);
                }
                prop_assert_eq!(Some(lanes.stored_below()), (0..).find(|number| !stored.contains(number)));
            }
            prop_assert!(lanes.is_drained());
            for (number, aggregate) in aggregates.iter().enumerate() {
                let is_held = refused.iter().any(|other| *other <= number && aggregates[*other] == *aggregate);
                prop_assert_ne!(stored.contains(&number), is_held);
            }
        }
    }

    #[test]
    fn a_burst_leaves_little_memory_behind_and_its_last_message_is_kept() {
        let mut lanes = Lanes::new();
        (0..6000).for_each(|number| lanes.push(number, number));
        for _ in 1..6000 {
            let (index, _) = lanes.next_to_send().unwrap();
            lanes.answered(index);
            lanes.stored(index);
        }
        lanes.trim();
        assert!(lanes.slots.capacity() + lanes.latest.capacity() + lanes.ready.capacity() < 300);
        assert_eq!(lanes.next_to_send(), Some((5999, &5999)));
    }
}
