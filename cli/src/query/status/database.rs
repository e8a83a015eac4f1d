//! What a database says of itself, and what relays and consumers have recorded in it.

use chrono::Utc;
use jetbox_runtime::recovery::{REPORT_LIFE, TroubleReport};
use sqlx::AssertSqlSafe;

use crate::query::Database;
use crate::query::consumers::Inbox;
use crate::query::observed::{DatabaseState, Reported};

pub(super) struct DatabaseView {
    pub state: DatabaseState,
    /// The programs' trouble reports, with their times counted back from now.
    pub reports: Vec<TroubleReport>,
    /// Empty for an outbox.
    pub inboxes: Vec<Inbox>,
    /// Set if a lock keeps its messages from being read. This is tested once, or each consumer would wait for that lock.
    pub blocked: Option<anyhow::Error>,
}

impl DatabaseView {
    pub async fn of(database: &Database, schema: &'static str) -> anyhow::Result<Self> {
        let sql = "select $1 as label, current_database()::text as name,
                 extract(epoch from now() - $2)::float8 as clock_ahead_seconds,
                 case when pg_is_in_recovery() then 'its server is a standby'
                      -- A reader's own role may well be read-only, which says nothing of the others.
                      when (select setting = 'on' and source in ('configuration file', 'command line', 'database')
                            from pg_settings where name = 'default_transaction_read_only')
                      then 'default_transaction_read_only is on' end as read_only";
        let state = database.sql.one(sql!(sql, &database.label, Utc::now())).await?;
        let state = DatabaseState { lock: database.lock(&[schema]).await?, ..state };
        let (mut inboxes, mut blocked) = (Vec::new(), None);
        if schema == "inbox" {
            inboxes = Inbox::all(std::slice::from_ref(database), None).await?;
            if state.lock.is_some() {
                blocked = database.sql.execute(sql!("select from inbox.message_report limit 0")).await.err();
            }
        }
        let sql = format!("select report, age from {schema}.trouble_report order by age limit 1000");
        let rows: Vec<(String, f64)> = database.sql.all(sql!(AssertSqlSafe(sql))).await?;
        let mut reports = Vec::with_capacity(rows.len());
        for (report, age) in rows {
            let mut report: TroubleReport = serde_json::from_str(&report)?;
            for trouble in &mut report.troubles {
                let abandoned = (age > REPORT_LIFE.as_secs_f64()).then_some(0.0);
                trouble.ended_seconds_ago = trouble.ended_seconds_ago.or(abandoned).map(|ago| ago + age);
            }
            reports.push(report);
        }
        Ok(Self { state, reports, inboxes, blocked: blocked.map(Into::into) })
    }
}

/// The troubles of a queue's relays or, with `consumer`, those of that consumer's instances.
pub(super) fn troubles<'a>(
    reports: impl IntoIterator<Item = &'a TroubleReport>,
    queue: &str,
    consumer: Option<&str>,
) -> Vec<Reported> {
    let wanted = consumer.map(|name| (name.to_owned(), queue.to_owned()));
    let of_report = |report: &'a TroubleReport| {
        let troubles = report.troubles.iter().filter(|trouble| trouble.queue.as_ref().is_none_or(|name| name == queue));
        troubles.map(|trouble| Reported { process: report.process.clone(), trouble: trouble.clone() })
    };
    reports.into_iter().filter(|report| report.consumer == wanted).flat_map(of_report).collect()
}
