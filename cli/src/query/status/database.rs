//! What a database says of itself, and what relays and consumers have recorded in it.

use chrono::Utc;
use jetbox_runtime::internal::{REPORT_LIFE, TroubleReport};
use sqlx::AssertSqlSafe;

use crate::query::Database;
use crate::query::observed::{DatabaseState, Reported};

pub(super) struct DatabaseView {
    pub label: String,
    pub state: DatabaseState,
    /// With their times counted from now.
    pub reports: Vec<TroubleReport>,
}

/// It reads no table of Jetbox's, so it works while they are locked.
pub(super) async fn state(database: &Database, schema: &str) -> anyhow::Result<DatabaseState> {
    let query = sqlx::query(
        "select current_database()::text as name, extract(epoch from now() - $2)::float8 as clock_ahead_seconds,
             case when pg_is_in_recovery() then 'its server is a standby'
                  -- A reader's own role may well be read-only, which says nothing of the others.
                  when (select setting = 'on' and source in ('configuration file', 'command line', 'database')
                        from pg_settings where name = 'default_transaction_read_only')
                  then 'default_transaction_read_only is on' end as read_only,
             (select format('session %s holds %s on %I.%I', l.pid, l.mode, n.nspname, c.relname)
              from pg_locks l join pg_class c on c.oid = l.relation join pg_namespace n on n.oid = c.relnamespace
              where l.granted and n.nspname = $1 and c.relkind = 'r'
                  and l.mode in ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
                  and l.database = (select oid from pg_database where datname = current_database())
              limit 1) as lock",
    );
    Ok(database.sql.one(query.bind(schema).bind(Utc::now())).await?)
}

impl DatabaseView {
    pub async fn of(database: &Database, schema: &'static str) -> anyhow::Result<Self> {
        let state = state(database, schema).await?;
        // Either way round, for the clock may have been set back.
        let sql = format!(
            "select report::text, abs(extract(epoch from now() - reported_at))::float8 as age
             from {schema}.trouble order by age limit 1000"
        );
        let rows: Vec<(String, f64)> = database.sql.all(sqlx::query(AssertSqlSafe(sql))).await?;
        let mut reports = Vec::with_capacity(rows.len());
        for (report, age) in rows {
            let mut report: TroubleReport = serde_json::from_str(&report)?;
            for trouble in &mut report.troubles {
                let abandoned = (age > REPORT_LIFE.as_secs_f64()).then_some(0.0);
                trouble.ended_seconds_ago = trouble.ended_seconds_ago.or(abandoned).map(|ago| ago + age);
            }
            reports.push(report);
        }
        Ok(Self { label: database.label.clone(), state, reports })
    }
}

/// Those of a queue's relays, or of one of its consumers.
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
