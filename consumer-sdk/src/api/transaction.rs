use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use jetbox_core::{Envelope, InTransaction, Outgoing};
use sqlx::PgConnection;
use tokio::sync::oneshot;

/// The open transaction that has claimed the message. Use it like sqlx's own: `.execute(&mut *tx)`.
///
/// It has no `commit`, and dropping it decides nothing: it commits if the handler returns `Ok`, and otherwise rolls
/// back. Its isolation level is read committed. `tx.begin()` makes a savepoint.
#[derive(Debug)]
pub struct Transaction {
    lent: Option<(PgConnection, oneshot::Sender<PgConnection>)>,
    cause: Option<Arc<Envelope>>,
}

impl Transaction {
    /// Lends the connection `open` to a handler. The receiver gets it back when the handler drops the `Transaction`.
    pub(crate) fn lend(open: PgConnection, cause: Option<Arc<Envelope>>) -> (Self, oneshot::Receiver<PgConnection>) {
        let (back, returned) = oneshot::channel();
        (Self { lent: Some((open, back)), cause }, returned)
    }

    /// Enqueues a further message, which is published only if this one succeeds. The database needs an outbox too.
    ///
    /// It carries on the correlation id of the message being handled, and names that message as its cause.
    /// A batch has no single cause, so there, say which with [`Outgoing::caused_by`].
    pub async fn enqueue(&mut self, message: Outgoing) -> Result<String, jetbox_core::Error> {
        jetbox_core::enqueue(self, message).await
    }
}

impl InTransaction for Transaction {
    fn connection(&mut self) -> &mut PgConnection {
        self
    }

    fn cause(&self) -> Option<&Envelope> {
        self.cause.as_deref()
    }
}

impl Deref for Transaction {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.lent.as_ref().expect("only `drop` takes it").0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.lent.as_mut().expect("only `drop` takes it").0
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let Some((open, back)) = self.lent.take() {
            // If the worker has given up waiting, the connection is closed here, which rolls back.
            let _ = back.send(open);
        }
    }
}
