//! Decides what the outbox may prune.

/// A row of the log whose messages are still kept.
#[derive(Debug, Clone, Copy, sqlx::FromRow)]
pub struct Age {
    pub number: i64,
    /// Seconds since its messages were first published.
    pub age: f64,
    /// False while one of its messages waits to be sent again, or an open transaction keeps the relay's floor under
    /// one.
    pub is_settled: bool,
}

#[derive(Debug, Clone, Copy, sqlx::FromRow)]
pub struct Retention {
    /// The queue's `outbox_retention`.
    pub seconds: f64,
    /// The queue's `max_retention`. Past this, a message is pruned even if a consumer needs it.
    pub most_seconds: Option<f64>,
    /// The lowest number among the known consumers' partitions.
    pub needed_after: Option<i64>,
}

impl Retention {
    /// Takes the oldest rows in order, and returns the number of the last one that may be pruned.
    pub fn prunable_through(&self, rows: impl IntoIterator<Item = Age>) -> Option<i64> {
        let may_go = |row: &Age| {
            let is_needed = self.needed_after.is_some_and(|after| row.number > after);
            let is_overdue = self.most_seconds.is_some_and(|most| row.age > most);
            row.is_settled && row.age > self.seconds && (!is_needed || is_overdue)
        };
        rows.into_iter().take_while(may_go).last().map(|row| row.number)
    }
}
