//! Deletes outcomes once no copy of their message can still come.

use std::sync::Arc;
use std::time::Duration;

use crate::term::Term;

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3);
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);

pub(crate) async fn run(term: Arc<Term>) {
    loop {
        let more = pass(&term).await.unwrap_or_else(|error| {
            term.instance.report.trouble("could not prune the inbox", &error);
            false
        });
        tokio::time::sleep(if more { BETWEEN_BATCHES } else { BETWEEN_SWEEPS }).await;
    }
}

async fn pass(term: &Term) -> sqlx::Result<bool> {
    // One instance is enough, and exactly one owns partition 0.
    let is_ours = term.owned().iter().any(|owned| owned.partition == 0);
    match term.head().and_then(|head| head.copies_can_come_for) {
        Some(copies) if is_ours => term.store.prune(term.instance.settings.retention.max(copies)).await,
        _ => Ok(false),
    }
}
