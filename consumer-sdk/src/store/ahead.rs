//! A commit that also claims the worker's next message, which saves that message a round trip.
//!
//! sqlx can send several statements at once only as plain text, without parameters. So this works only for a message
//! whose names need no escaping. Any other message is claimed in its own turn, with parameters.

use chrono::{DateTime, SecondsFormat, Utc};
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Either, Executor, Row};

use super::claims::Claim;
use super::connection::Connection;
use super::sql::{Committed, in_time};
use crate::inbound::Received;

/// Once both of these statements are complete, the transaction is durable. The savepoint fails in an aborted
/// transaction, where a bare commit would report success.
const COMMIT: [&str; 2] = ["savepoint alive", "commit and chain"];

impl Connection {
    /// Like [`commit`](Self::commit), and also tries to claim the fresh message `next`. If that fails, the message's own
    /// turn claims it again.
    pub async fn commit_and_claim(&mut self, next: Option<(&Received, Claim)>) -> sqlx::Result<Committed> {
        let Some((next, arguments)) = next.and_then(|(next, claim)| Some((next, self.arguments(next, claim)?))) else {
            return self.commit().await;
        };
        let sql = format!("{}; select inbox.claim_next({})", COMMIT.join("; "), arguments.join(", "));
        let (raw, mut completed, mut is_claimed) = (self.transaction()?.raw()?, 0, false);
        let sent = in_time(async {
            let mut answers = raw.fetch_many(AssertSqlSafe(sql));
            while let Some(answer) = answers.try_next().await? {
                match answer {
                    Either::Left(_) => completed += 1,
                    Either::Right(row) => is_claimed = row.try_get(0)?,
                }
            }
            Ok(())
        });
        let cleared = match sent.await {
            Err(error) if completed < COMMIT.len() => return Err(error),
            Ok(()) if is_claimed => {
                self.ahead = Some(next.delivery());
                Ok(())
            }
            Ok(()) => self.rollback().await,
            failed => failed,
        };
        if let Err(error) = cleared {
            self.recover(&error).await;
        }
        Ok(Committed(()))
    }

    /// The arguments of `inbox.claim_next`, by position, because the server would parse their names for each message.
    fn arguments(&self, next: &Received, claim: Claim) -> Option<[String; 17]> {
        let time = |time: DateTime<Utc>| format!("'{}'", time.to_rfc3339_opts(SecondsFormat::Micros, true));
        let number = |number: Option<i64>| number.map_or("null".to_owned(), |number| format!("'{number}'"));
        Some([
            self.session.consumer_id.to_string(),
            literal(Some(&next.id))?,
            literal(next.event_type())?,
            literal(next.aggregate_type())?,
            literal(next.aggregate_id())?,
            literal(next.correlation_id())?,
            time(next.enqueued_at),
            time(next.delivered_at),
            number(Some(next.sequence)),
            number(claim.rank(next)),
            number(next.fingerprint),
            format!("'{}'", self.session.id),
            number(Some(self.session.beat())),
            literal(Some(&self.name))?,
            literal(Some(&self.held.as_ref()?.statement_limit(next)))?,
            format!("'{}'", self.idle_limit.as_millis()),
            format!("'{}'", self.session.has_cleared()),
        ])
    }
}

/// Quotes text as an SQL literal. `None` unless that is safe without escaping, under any setting and encoding.
fn literal(text: Option<&str>) -> Option<String> {
    let Some(text) = text else { return Some("null".to_owned()) };
    text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'\'' && byte != b'\\').then(|| format!("'{text}'"))
}
