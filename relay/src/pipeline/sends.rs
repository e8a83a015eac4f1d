//! Numbers the sends, and hands the broker's answers on in that order.
//!
//! So the sends that get recorded are always the first ones of their round. Otherwise a consumer could be given a later
//! one from the log, and then run a message whose predecessor was lost and never recorded.

use std::collections::VecDeque;

use async_nats::Message;
use jetbox_runtime::log::{Heads, Numbering};

pub(crate) struct Sends {
    pub(super) numbering: Numbering,
    /// As they will be once every answer that has been taken is recorded.
    pub(super) heads: Heads,
    /// In the order of their numbers: each one's place in the lanes, and its answer if that came early.
    unanswered: VecDeque<(usize, Option<Message>)>,
}

impl Sends {
    pub fn new(numbering: Numbering, heads: Heads) -> Self {
        Self { numbering, heads, unanswered: VecDeque::new() }
    }

    pub(super) fn sent(&mut self, partition: u16, slot: usize) {
        self.numbering.sent(partition);
        self.unanswered.push_back((slot, None));
    }

    fn first_unanswered(&self) -> i64 {
        self.numbering.upcoming() - self.unanswered.len() as i64
    }

    /// The last token of an answer's subject is the number of its send.
    pub(super) fn add_answer(&mut self, reply: Message) {
        let number = reply.subject.rsplit('.').next().and_then(|token| token.parse::<i64>().ok());
        let index = number.and_then(|number| usize::try_from(number.checked_sub(self.first_unanswered())?).ok());
        if let Some((_, answer)) = index.and_then(|index| self.unanswered.get_mut(index)) {
            answer.get_or_insert(reply);
        }
    }

    /// The next send's number, place in the lanes and answer, if that has come.
    pub(super) fn next_answer(&mut self) -> Option<(i64, usize, Message)> {
        let number = self.first_unanswered();
        let (slot, answer) = self.unanswered.pop_front_if(|(_, answer)| answer.is_some())?;
        Some((number, slot, answer?))
    }
}
