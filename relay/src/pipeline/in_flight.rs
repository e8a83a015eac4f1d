//! Matches the broker's answers with their sends, and hands them on in the order of the sends.
//!
//! A cluster can answer out of order. Reordering makes the recorded sends of a round an unbroken prefix of all its
//! sends. Otherwise the log could give a consumer a later send, and the consumer would then run a message whose
//! predecessor was lost and never recorded.

use std::collections::VecDeque;

use async_nats::Message;

/// `T` is what the caller needs to know of a send when its answer comes.
#[derive(Default)]
pub(super) struct InFlight<T> {
    /// How many answers have been handed on, which is also the token of the first of `sends`.
    taken: usize,
    /// Each with its answer, once that has come. The answer is boxed, because thousands of unboxed ones would not fit
    /// the processor's cache.
    sends: VecDeque<(T, Option<Box<Message>>)>,
}

impl<T> InFlight<T> {
    /// What the reply subject of the next send must end with.
    pub fn next_token(&self) -> usize {
        self.taken + self.sends.len()
    }

    pub fn push(&mut self, send: T) {
        self.sends.push_back((send, None));
    }

    /// Only the first answer to a send counts.
    pub fn add_answer(&mut self, reply: Message) {
        let token = reply.subject.rsplit('.').next().and_then(|token| token.parse::<usize>().ok());
        if let Some((_, answer)) = token.and_then(|token| self.sends.get_mut(token.checked_sub(self.taken)?)) {
            answer.get_or_insert(Box::new(reply));
        }
    }

    /// The oldest send with its answer, if that has come.
    pub fn next_answer(&mut self) -> Option<(T, Box<Message>)> {
        let (send, answer) = self.sends.pop_front_if(|(_, answer)| answer.is_some())?;
        self.taken += 1;
        Some((send, answer?))
    }
}
