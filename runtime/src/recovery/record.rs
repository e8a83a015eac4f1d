//! Puts a program's trouble where `jetbox status` can read it. That is its database, or the broker while the database
//! fails.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Subscriber;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::servers::Recovery;
use crate::nats::JetStream;
use crate::postgres::{Connections, Setup, write_trouble};
use crate::trouble::{Server, Trouble};

const TICK: Duration = Duration::from_millis(250);
const REFRESH: Duration = Duration::from_secs(2);
/// If a report has not been refreshed for this long, its program has stopped or cannot write.
pub const REPORT_LIFE: Duration = Duration::from_secs(8);
const STATEMENT_LIMIT: Duration = Duration::from_secs(2);
/// How long [`ask_for_trouble`] collects answers.
const ANSWER_TIME: Duration = Duration::from_millis(300);
const MOST_ANSWERS: usize = 1000;

/// The `report` of a row of `outbox.trouble` or `inbox.trouble`. Fields may be added, but none renamed or removed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TroubleReport {
    pub id: Uuid,
    /// The host and the process id.
    pub process: String,
    /// The consumer's name and queue. `None` for a relay.
    pub consumer: Option<(String, String)>,
    /// The name of the program's database.
    pub database: String,
    pub troubles: Vec<Trouble>,
}

fn subject(jetstream: &JetStream) -> String {
    format!("$JETBOX.TROUBLE.{}", jetstream.namespace)
}

/// Asks over NATS for the reports of the namespace's programs that have trouble with their databases.
pub async fn ask_for_trouble(jetstream: &JetStream) -> Vec<TroubleReport> {
    let (client, deadline) = (&jetstream.client, Instant::now() + ANSWER_TIME);
    let mut reports = Vec::new();
    let ask = async {
        let inbox = client.new_inbox();
        let mut answers = client.subscribe(inbox.clone()).await.ok()?.take(MOST_ANSWERS);
        client.publish_with_reply(subject(jetstream), inbox, "".into()).await.ok()?;
        loop {
            // With nobody listening, the server says so at once.
            let answer = answers.next().await.filter(|answer| answer.status.is_none())?;
            reports.extend(serde_json::from_slice::<TroubleReport>(&answer.payload));
        }
    };
    let _: Result<Option<()>, _> = timeout_at(deadline, ask).await;
    reports
}

impl Recovery {
    /// Reports are written on this session while it lives, and otherwise on a connection that is opened for each.
    pub fn write_through(&self, session: &Arc<Connections>) {
        *self.session.lock().unwrap() = Arc::downgrade(session);
    }

    fn report(&self) -> TroubleReport {
        TroubleReport { troubles: self.troubles.list(), ..self.blank.clone() }
    }

    /// Writes the report whenever the list changes, and refreshes it while trouble lasts. A healthy program writes
    /// nothing.
    pub(super) async fn keep_writing(&self) -> Infallible {
        let (mut is_owed, mut tried_at) = (false, Instant::now());
        loop {
            sleep(TICK).await;
            let (has_news, report) = (self.troubles.take_news(), self.report());
            is_owed |= report.troubles.iter().any(|trouble| trouble.ended_seconds_ago.is_none());
            if has_news || (is_owed && tried_at.elapsed() >= REFRESH) {
                let written = self.write(&report).await;
                is_owed = written.inspect_err(|error| tracing::debug!(%error, "could not record the trouble")).is_err();
                tried_at = Instant::now();
            }
        }
    }

    async fn write(&self, report: &TroubleReport) -> sqlx::Result<()> {
        let session = self.session.lock().unwrap().upgrade();
        let session = match session {
            Some(session) => session,
            None => Connections::session(&self.pool, Setup::EachStatement(""), STATEMENT_LIMIT).await?.into(),
        };
        let json = serde_json::to_string(report).expect("a report is always JSON");
        write_trouble(&session, self.schema.name(), report.id, &json).await
    }

    /// Answers [`ask_for_trouble`]. It subscribes only while the database fails, because the NATS user may lack the
    /// permission, and would then get needless errors.
    pub(super) async fn keep_answering(&self, jetstream: &JetStream) -> Infallible {
        let mut questions: Option<Subscriber> = None;
        loop {
            let (report, deadline) = (self.report(), Instant::now() + TICK);
            let is_needed = report.troubles.iter().any(|trouble| {
                trouble.cause.server() == Some(Server::Database)
                    && trouble.ended_seconds_ago.is_none_or(|ago| ago < 5.0)
            });
            questions = questions.filter(|_| is_needed);
            let answer = async {
                if is_needed && questions.is_none() && jetstream.connection().is_some() {
                    questions = jetstream.client.subscribe(subject(jetstream)).await.ok();
                }
                while let Some(question) = questions.as_mut()?.next().await {
                    let answer = serde_json::to_vec(&report).expect("a report is always JSON");
                    jetstream.client.publish(question.reply?, answer.into()).await.ok()?;
                }
                Some(())
            };
            let _ = timeout_at(deadline, answer).await;
            tokio::time::sleep_until(deadline).await;
        }
    }
}
