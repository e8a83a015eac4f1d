//! What the outbox may prune.

/// A row of the log whose messages are still kept.
#[derive(Debug, Clone, Copy, sqlx::FromRow)]
pub struct Age {
    pub number: i64,
    /// In seconds, since they were first published.
    pub age: f64,
    /// False while one of them is to be sent again, or an open transaction keeps the relay's floor under it.
    pub is_settled: bool,
}

#[derive(Debug, Clone, Copy, sqlx::FromRow)]
pub struct Retention {
    pub seconds: f64,
    /// Past this, a message goes even if a consumer needs it.
    pub most_seconds: Option<f64>,
    /// The lowest number among the known consumers' partitions.
    pub needed_after: Option<i64>,
}

impl Retention {
    /// The number of the last row that may go, among the oldest `rows`.
    pub fn prunable_through(&self, rows: impl IntoIterator<Item = Age>) -> Option<i64> {
        let may_go = |row: &Age| {
            let is_needed = self.needed_after.is_some_and(|after| row.number > after);
            let is_overdue = self.most_seconds.is_some_and(|most| row.age > most);
            row.is_settled && row.age > self.seconds && (!is_needed || is_overdue)
        };
        rows.into_iter().take_while(may_go).last().map(|row| row.number)
    }
}
