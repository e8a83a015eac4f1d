//! A commit that also claims the worker's next message, which saves that message a round trip.
//!
//! sqlx sends several statements at once only as text. So this is for a message whose names need no escaping, and any
//! other is claimed in its own turn, with parameters.

use chrono::{DateTime, SecondsFormat, Utc};
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Either, Executor, Row};

use super::claims::{Claim, claim_one};
use super::connection::{Ahead, Connection};
use super::sql::{Claimed, Committed, in_time};
use crate::inbound::Received;

impl Connection {
    /// As [`commit`](Self::commit). If the claim of the fresh message `next` fails, its own turn makes it again.
    pub async fn commit_and_claim(&mut self, next: Option<(&Received, Claim)>) -> sqlx::Result<Committed> {
        let Some((next, statement)) = next.and_then(|(next, claim)| Some((next, self.claim_as_text(next, claim)?)))
        else {
            return self.commit().await;
        };
        let sql = AssertSqlSafe(format!("{}; {statement}", self.commit));
        let (raw, mut completed, mut verdict) = (self.transaction()?.raw()?, 0, None);
        let sent = in_time(async {
            let mut answers = raw.fetch_many(sql);
            while let Some(answer) = answers.try_next().await? {
                match answer {
                    Either::Left(_) => completed += 1,
                    Either::Right(row) => verdict = Some(Claimed::read(row.try_get(0)?)),
                }
            }
            Ok(())
        });
        match sent.await {
            Ok(()) => self.ahead = verdict.map(|verdict| Ahead::new(next, verdict)),
            Err(error) if completed < Self::STATEMENTS_TO_COMMIT => return Err(error),
            Err(error) => self.recover(&error).await,
        }
        Ok(Committed(()))
    }

    fn claim_as_text(&self, next: &Received, claim: Claim) -> Option<String> {
        let time = |time: DateTime<Utc>| format!("'{}'", time.to_rfc3339_opts(SecondsFormat::Micros, true));
        let number = |number: Option<i64>| number.map_or("null".to_owned(), |number| format!("'{number}'"));
        Some(claim_one([
            self.session.consumer_id.to_string(),
            literal(Some(claim.status()))?,
            claim.attempts(next).to_string(),
            literal(Some(&next.id))?,
            literal(next.event_type())?,
            literal(next.aggregate_type())?,
            literal(next.aggregate_id())?,
            literal(next.correlation_id())?,
            time(next.enqueued_at),
            time(next.delivered_at),
            number(Some(next.sequence)),
            number(next.fingerprint),
            number(claim.rank(next)),
            literal(Some(&self.held.as_ref()?.statement_limit(next)))?,
            format!("'{}'", self.session.id),
            number(Some(self.session.beat())),
        ]))
    }
}

/// `None` unless the text means itself between quotes, whatever the session's settings and the database's encoding.
fn literal(text: Option<&str>) -> Option<String> {
    let Some(text) = text else { return Some("null".to_owned()) };
    text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'\'' && byte != b'\\').then(|| format!("'{text}'"))
}
