//! The interface through which `jetbox-push` runs a handler in another process. It is not public API.

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::failure::Failure;
use super::message::Message;

/// Runs a handler outside this process: behind an HTTP endpoint, a NATS subject or a pipe.
///
/// # Contract
///
/// The engine does all scheduling: order, concurrency, group sizes, retries and timeouts. An executor hands the
/// messages over once, and reports the answer. It never retries, reorders or regroups them.
///
/// - A call has one message, unless the handler's [`Mode`](crate::Mode) or its group size allows more. Messages of one
///   aggregate are in order, and no two calls that are open at once share an aggregate, unless order is switched off.
/// - When the handler's time is up, the engine drops the future. The executor should then stop the work if it can.
/// - **With tokens**, the other process claims all of them in the transaction that does the work. The database then
///   decides the outcome, not the answer: afterwards the engine revokes the tokens, and sees whether a claim has
///   committed. So a late, repeated or wrong answer cannot lose or repeat work.
/// - **Without tokens**, the answer decides, so the effect must be durable before the executor returns `Ok`.
/// - [`Next::Wait`](crate::Next::Wait) promises that the handler never saw the messages. No attempt is counted for it.
pub trait Executor: Send + Sync {
    /// `Ok` describes the answer in a few words, for the attempt's record.
    fn execute(&self, deliveries: Vec<Delivery>) -> BoxFuture<'_, Result<String, Failure>>;

    /// How the error of a call that has timed out begins. The timeout follows it.
    fn timeout_error(&self) -> &'static str;
}

/// One message in a call of an [`Executor`].
pub struct Delivery {
    /// The parsed envelope, the attempt's number and the idempotency key.
    pub message: Message<()>,
    /// The envelope, as it came from the broker.
    pub body: Bytes,
    /// The token with which the other process claims the message, if the handler's mode has it claim.
    pub token: Option<String>,
}
