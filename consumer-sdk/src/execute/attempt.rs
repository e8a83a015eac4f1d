//! One attempt, from the claim to the commit. It knows nothing of lanes or the broker, so the test kit runs it too.

use std::sync::Arc;
use std::time::Instant;

use jetbox_core::trace_context;
use jetbox_core::wire::Namespace;
use jetbox_runtime::postgres::is_connection_lost;
use uuid::Uuid;

use super::call::{Call, Forward};
use super::executor::{Executor, Input};
use super::transaction::InTransaction;
use crate::api::{Consumer, Failure, Kind, Message};
use crate::decide::Ran;
use crate::inbound::{BoundHandler, Received, Routes};
use crate::store::{Claim, Committed, Connection, error_code};

/// Runs a consumer's handlers.
pub(crate) struct Attempts {
    /// In the order of the routes' handlers.
    executors: Vec<Box<dyn Executor>>,
    consumer: String,
    queue: String,
    idempotency_scope: Arc<str>,
}

/// The parked rows that must go in the same commit as the outcomes.
#[derive(Default)]
pub(crate) struct Unpark<'a> {
    pub leases: Vec<Uuid>,
    pub ids: Vec<&'a str>,
    /// The instance's name, for the record of the attempt.
    pub by: &'a str,
}

pub(crate) enum Concluded {
    Committed(Committed),
    /// Rolled back, and not yet recorded.
    Failed(Failure),
}

impl Attempts {
    pub fn new(consumer: &Consumer, namespace: &Namespace, routes: &Routes) -> Self {
        let executors = routes.handlers.iter().map(|bound| -> Box<dyn Executor> {
            let (upgrades, timeout) = (bound.upgrades.clone(), bound.timeout);
            match bound.kind.clone() {
                Kind::Transactional { run, batch } => {
                    Box::new(InTransaction { handler: run, takes_batches: batch > 1, upgrades, timeout })
                }
                Kind::Call { run, .. } => Box::new(Call { handler: run, upgrades, timeout }),
                Kind::Send { run, .. } => Box::new(Forward { send: run, timeout }),
            }
        });
        Self {
            executors: executors.collect(),
            consumer: consumer.name.clone(),
            queue: consumer.queue.clone(),
            idempotency_scope: consumer.idempotency_scope(namespace),
        }
    }

    /// Runs the handler for messages that `connection` has just claimed, or for one that has a `token`.
    pub async fn run(
        &self,
        connection: &mut Connection,
        handler: &BoundHandler,
        claimed: &[&Received],
        token: Option<String>,
    ) -> sqlx::Result<Ran> {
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
        let messages = claimed.iter().map(|message| Message {
            event: (),
            envelope: message.envelope.clone().expect("only an envelope has a handler"),
            attempt: message.attempt(),
            scope: match message.distinction() {
                Some(hash) => format!("{}#{hash:016x}", self.idempotency_scope).into(),
                None => self.idempotency_scope.clone(),
            },
        });
        let (input, began) = (
            Input { messages: messages.collect(), body: first.body.clone(), token, span: span.clone() },
            Instant::now(),
        );
        let (result, answer) = match self.executors[handler.index].run(connection, input).await? {
            Ok(answer) => (Ok(()), answer),
            Err(failure) => {
                trace_context::describe_failure(&span);
                (Err(failure), None)
            }
        };
        Ok(Ran { result, took: began.elapsed(), answer })
    }

    /// Commits what [`run`](Self::run) has done if it succeeded, and otherwise rolls back. `next` is claimed with the
    /// commit of a handler's transaction.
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
                    // Such as a deferred constraint.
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
