use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::failure::Failure;
use super::message::Message;

/// Sends a message to the target of `jetbox-push`, and returns the target's answer in a few words.
pub(crate) type SendFn = Arc<dyn Fn(Delivery) -> BoxFuture<'static, Result<String, Failure>> + Send + Sync>;

/// One attempt to send a message on. It is `jetbox-push`'s, and no public interface.
#[doc(hidden)]
pub struct Delivery {
    pub message: Message<()>,
    /// The envelope, as it came from the broker.
    pub body: Bytes,
    /// For `inbox.claim_delivery`, if the application claims.
    pub token: Option<String>,
}
