//! Keeps a group's handlers from ending the transaction that they share.
//!
//! After a raw `rollback`, the next handler's writes would commit with no claim. After a raw `commit`, messages that
//! have not run would count as processed. One cursor guards against both: it exists only in the group's transaction, and
//! a commit fails while it is open.

use super::connection::Connection;

impl Connection {
    /// Opens the cursor. Call it before the first handler.
    pub async fn begin_group(&mut self) -> sqlx::Result<()> {
        self.execute("declare jetbox_group no scroll cursor with hold for select inbox.refuse_commit()").await
    }

    /// Call it after each handler. It fails if the handler has ended or aborted the transaction.
    ///
    /// Groups that update the same rows would deadlock, so all handlers but the first get a short lock timeout. The first
    /// may wait: it holds no more locks than it would alone, and its wait queues the groups for a row that all need.
    pub async fn check_group(&mut self, done: usize, size: usize) -> sqlx::Result<()> {
        self.execute(match done {
            _ if done == size => "close jetbox_group; set local lock_timeout to default",
            1 => "move 0 in jetbox_group; set local lock_timeout = 10",
            _ => "move 0 in jetbox_group",
        })
        .await
    }
}
