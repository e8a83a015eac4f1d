//! Puts a program's trouble where reports can read it: in its database, and on the broker while the database fails.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_nats::Subscriber;
use futures_util::StreamExt;
use jetbox_core::Schema;
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, PgPool};
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use crate::nats::JetStream;
use crate::postgres::{Connections, Setup};
use crate::trouble::{Server, Trouble, Troubles};

const TICK: Duration = Duration::from_millis(250);
const REFRESH: Duration = Duration::from_secs(2);
/// A report that has not been refreshed for this long is that of a program which has stopped, or cannot write.
pub const REPORT_LIFE: Duration = Duration::from_secs(8);
const STATEMENT_LIMIT: Duration = Duration::from_secs(2);
/// How long a report waits for programs to answer over the broker.
const ANSWER_TIME: Duration = Duration::from_millis(300);
const MOST_ANSWERS: usize = 1000;

/// The `report` of a row of `outbox.trouble` or `inbox.trouble`. Fields may be added, but none renamed or removed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TroubleReport {
    pub id: Uuid,
    /// The host and the process id.
    pub process: String,
    /// Its name and its queue. `None` for a relay.
    pub consumer: Option<(String, String)>,
    /// The name of its database.
    pub database: String,
    pub troubles: Vec<Trouble>,
}

pub(super) struct Record {
    troubles: Troubles,
    pool: PgPool,
    schema: &'static str,
    blank: TroubleReport,
    /// The program's own session, so that writing takes no further connection while there is one.
    session: Mutex<Weak<Connections>>,
}

fn subject(jetstream: &JetStream) -> String {
    format!("$JETBOX.TROUBLE.{}", jetstream.namespace)
}

/// The reports of the programs in the namespace that have trouble with their databases.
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

impl Record {
    pub fn new(
        troubles: &Troubles,
        pool: &PgPool,
        schema: &Schema,
        process: String,
        consumer: Option<(String, String)>,
    ) -> Self {
        let options = pool.connect_options();
        let database = options.get_database().unwrap_or(options.get_username()).to_owned();
        let blank = TroubleReport { id: Uuid::new_v4(), process, consumer, database, troubles: Vec::new() };
        Self { troubles: troubles.clone(), pool: pool.clone(), schema: schema.name(), blank, session: Mutex::default() }
    }

    pub fn write_through(&self, session: &Arc<Connections>) {
        *self.session.lock().unwrap() = Arc::downgrade(session);
    }

    fn report(&self) -> TroubleReport {
        TroubleReport { troubles: self.troubles.list(), ..self.blank.clone() }
    }

    /// Writes whenever there is news, and again and again while trouble lasts. A healthy program writes nothing.
    pub async fn keep_writing(&self) -> Infallible {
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
        let sql = format!(
            "with forgotten as (
                 delete from {0}.trouble where id = any(array(
                     select id from {0}.trouble where id <> $1 and reported_at < now() - interval '1h'
                     limit 100 for update skip locked))
             )
             insert into {0}.trouble values ($1, now(), $2::json)
             on conflict (id) do update set reported_at = now(), report = excluded.report",
            self.schema
        );
        let report = serde_json::to_string(report).expect("a report is always JSON");
        session.execute(sqlx::query(AssertSqlSafe(sql)).bind(self.blank.id).bind(report)).await
    }

    /// Answers [`ask_for_trouble`], but only while the database fails: the user may have no permission for it.
    pub async fn keep_answering(&self, jetstream: &JetStream) -> Infallible {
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
