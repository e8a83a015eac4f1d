//! One attempt, from the handler's run to the commit. It knows nothing of lanes or the broker, so the test kit can run
//! it too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_core::trace_context;
use jetbox_core::wire::Namespace;
use jetbox_runtime::postgres::is_connection_lost;
use tracing::Span;
use uuid::Uuid;

use super::handler::call;
use crate::api::{Consumer, Delivery, Failure, Message};
use crate::decide::Ran;
use crate::inbound::{BoundHandler, Received};
use crate::store::{Claim, Committed, Connection, error_code};

/// Runs a consumer's handlers.
pub(crate) struct Attempts {
    consumer: String,
    queue: String,
    idempotency_scope: Arc<str>,
}

/// The parked rows to delete in the same commit as their messages' outcomes.
#[derive(Default)]
pub(crate) struct Unpark<'a> {
    pub leases: Vec<Uuid>,
    pub ids: Vec<&'a str>,
    /// The instance's name, for the record of the attempt.
    pub by: &'a str,
}

pub(crate) enum Concluded {
    Committed(Committed),
    /// The work is rolled back, and the failure is not recorded yet.
    Failed(Failure),
}

impl Attempts {
    pub fn new(consumer: &Consumer, namespace: &Namespace) -> Self {
        Self {
            consumer: consumer.name.clone(),
            queue: consumer.queue.clone(),
            idempotency_scope: consumer.idempotency_scope(namespace),
        }
    }

    /// Runs the handler for messages that `connection` has just claimed, or that have `tokens`.
    pub async fn run(
        &self,
        connection: &mut Connection,
        handler: &BoundHandler,
        claimed: &[&Received],
        tokens: Vec<String>,
    ) -> sqlx::Result<Ran> {
        let (limit, began, mut times) = (handler.time_limit(claimed.len()), Instant::now(), Vec::new());
        let result = if handler.group.is_some() && handler.borrows_transaction() && claimed.len() > 1 {
            self.run_group(connection, handler, claimed, &mut times).await?
        } else {
            self.run_once(connection, handler, claimed, tokens, limit).await?
        };
        let answer = result.clone().unwrap_or_default();
        Ok(Ran { result: result.map(drop), took: began.elapsed(), times, answer })
    }

    /// Group commit: calls the handler for each message in turn, in the one transaction that has claimed them all.
    /// Adds how long each call took to `times`.
    async fn run_group(
        &self,
        connection: &mut Connection,
        handler: &BoundHandler,
        claimed: &[&Received],
        times: &mut Vec<Duration>,
    ) -> sqlx::Result<Result<Option<String>, Failure>> {
        connection.begin_group().await?;
        let deadline = Instant::now() + handler.time_limit(claimed.len());
        for (index, message) in claimed.chunks(1).enumerate() {
            let began = Instant::now();
            let limit = handler.timeout.min(deadline - began);
            let mut result = self.run_once(connection, handler, message, Vec::new(), limit).await?.map(drop);
            times.push(began.elapsed());
            if result.is_ok() {
                result = connection.check_group(index + 1, claimed.len()).await.map_err(Failure::from);
            }
            if let Err(failure) = result {
                return Ok(Err(failure.at(Some(index))));
            }
        }
        Ok(Ok(None))
    }

    async fn run_once(
        &self,
        connection: &mut Connection,
        handler: &BoundHandler,
        claimed: &[&Received],
        tokens: Vec<String>,
        limit: Duration,
    ) -> sqlx::Result<Result<Option<String>, Failure>> {
        let (span, mut tokens) = (self.span(claimed), tokens.into_iter());
        let deliveries = claimed.iter().map(|received| {
            let scope = match received.distinction() {
                Some(hash) => format!("{}#{hash:016x}", self.idempotency_scope).into(),
                None => self.idempotency_scope.clone(),
            };
            let envelope = received.envelope.clone().expect("only an envelope has a handler");
            let message = Message { event: (), envelope, attempt: received.attempt(), scope };
            Delivery { message, body: received.body.clone(), token: tokens.next() }
        });
        let result = call(handler, connection, deliveries.collect(), limit, span.clone()).await?;
        Ok(result.inspect_err(|_| trace_context::describe_failure(&span)))
    }

    fn span(&self, claimed: &[&Received]) -> Span {
        let first = claimed[0];
        let span = tracing::info_span!(
            "handle",
            otel.kind = "consumer",
            consumer = self.consumer,
            queue = self.queue,
            message_id = first.id,
            event_type = first.event_type(),
            aggregate_type = first.aggregate_type(),
            aggregate_id = first.aggregate_id(),
            attempt = first.attempt(),
            // A batch's span names its first message.
            batch = Some(claimed.len()).filter(|size| *size > 1),
            correlation_id = first.correlation_id(),
            traceparent = first.traceparent(),
        );
        let envelopes = claimed.iter().filter_map(|message| message.envelope.as_deref());
        trace_context::describe_handling(&span, &self.queue, &self.consumer, envelopes);
        span
    }

    /// Commits the work of a successful [`run`](Self::run), and rolls back that of a failed one. The commit of a
    /// handler's transaction also claims `next`.
    pub async fn conclude(
        connection: &mut Connection,
        handler: &BoundHandler,
        claimed: &[&Received],
        ran: &Ran,
        unpark: Unpark<'_>,
        next: Option<(&Received, Claim)>,
    ) -> sqlx::Result<Concluded> {
        let failure = match &ran.result {
            Ok(()) if handler.calls_out() => {
                connection.claim(claimed, Claim::Outright).await?;
                unpark.run(connection, Some(ran)).await?;
                return connection.commit().await.map(Concluded::Committed);
            }
            Ok(()) => match unpark.run(connection, Some(ran)).await {
                Ok(()) => match connection.commit_and_claim(next).await {
                    Ok(proof) => return Ok(Concluded::Committed(proof)),
                    Err(error) if is_connection_lost(&error) => return Err(error),
                    // The commit can fail through the handler's fault, as with a deferred constraint.
                    Err(error) => broken_by_handler(&error)
                        .unwrap_or_else(|| Failure::retry(format!("the commit failed: {error}"))),
                },
                Err(error) => broken_by_handler(&error).ok_or(error)?,
            },
            Err(failure) => failure.clone(),
        };
        // If this fails, the connection is gone, which is probably why the handler failed.
        connection.rollback().await?;
        Ok(Concluded::Failed(failure))
    }
}

impl Unpark<'_> {
    pub(super) async fn run(&self, connection: &mut Connection, ran: Option<&Ran>) -> sqlx::Result<()> {
        if self.ids.is_empty() {
            return Ok(());
        }
        connection.unpark(&self.leases, &self.ids, ran.map(|ran| ran.took), self.by).await?;
        match ran.and_then(|ran| ran.answer.as_ref()) {
            Some(answer) => connection.note_answer(self.ids[0], answer).await,
            None => Ok(()),
        }
    }
}

fn broken_by_handler(error: &sqlx::Error) -> Option<Failure> {
    match error_code(error)?.as_ref() {
        "25P02" => Some(Failure::retry("the handler returned Ok after an SQL error had aborted its transaction")),
        "25P01" => Some(Failure::retry("the handler ended its transaction itself")),
        _ => None,
    }
}
