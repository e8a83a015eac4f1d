//! The tenants of a consumer that are behind or failing.

use chrono::{DateTime, Utc};

use crate::query::observed::{InboxStatus, Tenant, Tenants};

/// How many tenants are named as failing, and how many as behind. This also bounds the labels of the metrics.
pub(super) const MOST_NAMED: i32 = 10;

/// A row of `inbox.summarize_tenants`.
#[derive(serde::Deserialize)]
struct Row {
    name: String,
    backlog: i64,
    first_enqueued: Option<DateTime<Utc>>,
    failing: i64,
    dead: i64,
    latest_error: Option<String>,
    tenants_behind: i64,
    tenants_failing: i64,
    all_due: i64,
    all_held: i64,
}

/// Adds the tenants in `rows`, a JSON array, and takes their backlog out of the counts of retrying and held messages.
pub(super) fn add(
    status: &mut InboxStatus,
    header: &str,
    rows: &str,
    age: impl Fn(DateTime<Utc>) -> f64,
) -> serde_json::Result<()> {
    let (rows, mut tenants) = (serde_json::from_str::<Vec<Row>>(rows)?, Tenants::default());
    if let Some(totals) = rows.first() {
        (status.retrying, status.held) = (status.retrying - totals.all_due, status.held - totals.all_held);
        tenants.backlog = totals.all_due + totals.all_held;
        (tenants.behind, tenants.failing) = (totals.tenants_behind, totals.tenants_failing);
    }
    let tenant = |Row { name, backlog, first_enqueued, failing: retrying, dead, latest_error, .. }| Tenant {
        name,
        backlog,
        oldest_seconds: first_enqueued.map(&age),
        retrying,
        dead,
        latest_error,
    };
    status.tenants = Some(Tenants { header: header.into(), worst: rows.into_iter().map(tenant).collect(), ..tenants });
    Ok(())
}
