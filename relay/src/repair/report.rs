//! Tells the log and the metrics what a repair has found.

use metrics::counter;

use crate::store::Found;

#[derive(Default)]
pub(super) struct Tally {
    pub to_resend: i64,
    past_saving: i64,
}

impl Tally {
    /// Returns the sequence to go on from.
    pub fn add(&mut self, found: Found) -> Option<i64> {
        self.to_resend += found.to_resend;
        self.past_saving += found.past_saving;
        found.next
    }

    pub fn report(self, queue: &str, is_repair: bool) {
        if is_repair {
            counter!("jetbox_relay_repairs_total", "queue" => queue.to_owned()).increment(1);
            tracing::warn!(queue, messages = self.to_resend, "repaired the stream; publishing again what it lost");
        }
        report_lost(queue, self.past_saving);
    }
}

pub(crate) fn report_lost(queue: &str, messages: i64) {
    if messages > 0 {
        counter!("jetbox_relay_lost_messages_total", "queue" => queue.to_owned()).increment(messages.unsigned_abs());
        tracing::error!(queue, messages, "the stream has lost messages that cannot be sent again");
    }
}
