//! Keeps a group's handlers from ending the transaction that they share.
//!
//! After a raw `rollback`, the next handler's writes would commit with no claim. After a raw `commit`, claims would
//! stand for messages that have not run. One cursor guards against both: it exists only in the group's transaction,
//! and while it is open, a commit fails.

use super::connection::Connection;

impl Connection {
    /// Before the first handler.
    pub async fn begin_group(&mut self) -> sqlx::Result<()> {
        self.execute("declare jetbox_group no scroll cursor with hold for select inbox.refuse_commit()").await
    }

    /// After each handler. Fails if that has ended the transaction, or aborted it.
    ///
    /// Groups that update shared rows would deadlock, so all handlers but the first give up on a lock soon. The first
    /// holds no more locks than it would alone, and waiting there puts the groups in line for a row that all need.
    pub async fn check_group(&mut self, done: usize, size: usize) -> sqlx::Result<()> {
        self.execute(match done {
            _ if done == size => "close jetbox_group; set local lock_timeout to default",
            1 => "move 0 in jetbox_group; set local lock_timeout = 10",
            _ => "move 0 in jetbox_group",
        })
        .await
    }
}
