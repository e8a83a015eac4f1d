//! Runs one message through a consumer's handler, with no broker. It exists for `jetbox-testkit`, and is not public API.

use chrono::Utc;
use futures_util::future::BoxFuture;
use jetbox_runtime::recovery::process_name;
use jetbox_runtime::trouble::Troubles;
use sqlx::PgPool;

use crate::api::{Consumer, Error, INBOX, Mode, Retry};
use crate::decide::{Event, History, Policy, State, decide};
use crate::execute::{Attempts, Concluded, Unpark};
use crate::inbound::{Received, Report, Route, Routes};
use crate::store::{self, Claim, Claimed, Connection, Pool, Session, Store};

/// What became of a message that was handed to a consumer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivered {
    /// The handler succeeded, and its writes have committed.
    Processed,
    /// The inbox had the message already, so no handler ran.
    Duplicate,
    /// The consumer ignores this type.
    Ignored,
    /// The consumer neither handles nor ignores this type and version, so the message would wait.
    Unhandled,
    /// The handler failed with this error, and would be tried again. Its writes are rolled back.
    Failed(String),
    /// The message would be a dead letter at once, with this error. The handler's writes are rolled back.
    Rejected(String),
}

/// With `crash`, the work is rolled back just before the commit, as if the process had died there.
pub fn deliver<'a>(
    consumer: &'a Consumer,
    database: &'a PgPool,
    body: Vec<u8>,
    crash: bool,
) -> BoxFuture<'a, Result<Delivered, Error>> {
    Box::pin(async move {
        consumer.validate().map_err(Error::Invalid)?;
        INBOX.check(&mut *database.acquire().await?).await?;
        let consumer_id = store::register(database, consumer, "outbox").await?.id;
        let routes = Routes::new(consumer);
        // A claim needs an instance. This one takes no partition, and has gone again by the end.
        let session = Session::new(Session::connect(database).await?, consumer_id, consumer.lease);
        session.join(&process_name(), &consumer.contract(), true).await?;
        let pool = Pool::new(database, 1);
        pool.open().await?;
        let store = Store { pool: pool.clone(), session: session.clone(), longest_handler: routes.longest_timeout() };
        let (mut connection, report) = (Connection::new(&store), Report::new(&consumer.name, &consumer.queue));
        let message = Received::new(&routes, body.into(), None, 0, Utc::now());
        let connecting = Troubles::default().work(None, "connecting");
        let delivered = tokio::select! {
            delivered = attempt(consumer, &mut connection, &message, crash) => delivered,
            Err(refusal) = pool.keep(&report, &connecting, consumer.lease) => Err(refusal),
        };
        connection.give_back().await;
        session.evict(Some(session.id)).await?;
        Ok(delivered?)
    })
}

async fn attempt(
    consumer: &Consumer,
    connection: &mut Connection,
    message: &Received,
    crash: bool,
) -> sqlx::Result<Delivered> {
    let handler = match &message.route {
        Route::Handle(handler) => handler,
        Route::Ignore => return Ok(Delivered::Ignored),
        Route::Unknown(_) => return Ok(Delivered::Unhandled),
        Route::Unreadable(why) => return Ok(Delivered::Rejected(why.clone())),
    };
    if connection.claim(&[message], Claim::Outright).await? != [Claimed::Yes] {
        return Ok(Delivered::Duplicate);
    }
    // An at-most-once call is recorded before it is made. Nothing is parked here, so the claim serves as that record.
    let at_most_once = handler.mode == Mode::CallAtMostOnce;
    if at_most_once {
        connection.commit().await?;
    }
    let ran = Attempts::new(consumer, &Default::default()).run(connection, handler, &[message], Vec::new()).await?;
    if crash && ran.result.is_ok() {
        return Ok(Delivered::Processed);
    }
    let failure = match Attempts::conclude(connection, handler, &[message], &ran, Unpark::default(), None).await? {
        Concluded::Committed(_) => return Ok(Delivered::Processed),
        Concluded::Failed(failure) => failure,
    };
    // The result says whether the failure itself is final, so the consumer's limit on attempts is left out.
    let policy = Policy { order: consumer.order, retry: Retry::default(), at_most_once };
    let decision = decide(History::default(), Event::Failed { failure, counts: false }, policy, 0.0);
    Ok(if decision.state == State::Dead {
        Delivered::Rejected(decision.error)
    } else {
        Delivered::Failed(decision.error)
    })
}
