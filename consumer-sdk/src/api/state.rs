use super::events::Events;
use super::failure::Failure;
use super::handler::Handler;
use super::message::Message;
use super::transaction::Transaction;

/// Makes handlers whose first argument is the application's state. Each call gets a clone, so keep anything large in
/// an `Arc`.
///
/// ```
/// # use jetbox_consumer::{AnyEvent, Consumer, Failure, Message, Start, Transaction, WithState};
/// #[derive(Clone)]
/// struct App { points_per_won: f64 }
///
/// async fn grant(app: App, tx: Transaction, message: Message<AnyEvent>) -> Result<(), Failure> { Ok(()) }
///
/// let app = WithState::new(App { points_per_won: 0.01 });
/// let consumer = Consumer::new("points", "orders", Start::Beginning).handler(app.ack_after_commit(grant));
/// ```
#[derive(Debug, Clone)]
pub struct WithState<S>(S);

impl<S: Clone + Send + Sync + 'static> WithState<S> {
    /// For handlers that take `state`.
    pub fn new(state: S) -> Self {
        Self(state)
    }

    /// See [`Handler::ack_after_commit`].
    pub fn ack_after_commit<E, F>(
        &self,
        handler: impl Fn(S, Transaction, Message<E>) -> F + Send + Sync + 'static,
    ) -> Handler
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let state = self.0.clone();
        Handler::ack_after_commit(move |tx, message| handler(state.clone(), tx, message))
    }

    /// See [`Handler::batch_ack_after_commit`].
    pub fn batch_ack_after_commit<E, F>(
        &self,
        size: usize,
        handler: impl Fn(S, Transaction, Vec<Message<E>>) -> F + Send + Sync + 'static,
    ) -> Handler
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let state = self.0.clone();
        Handler::batch_ack_after_commit(size, move |tx, batch| handler(state.clone(), tx, batch))
    }

    /// See [`Handler::ack_after_call`].
    pub fn ack_after_call<E, F>(&self, handler: impl Fn(S, Message<E>) -> F + Send + Sync + 'static) -> Handler
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let state = self.0.clone();
        Handler::ack_after_call(move |message| handler(state.clone(), message))
    }

    /// See [`Handler::ack_before_call`].
    pub fn ack_before_call<E, F>(&self, handler: impl Fn(S, Message<E>) -> F + Send + Sync + 'static) -> Handler
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let state = self.0.clone();
        Handler::ack_before_call(move |message| handler(state.clone(), message))
    }
}
