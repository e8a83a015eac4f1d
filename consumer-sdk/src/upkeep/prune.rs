//! Deletes outcomes once no copy of their message can still come.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_runtime::timing::Rescan;

use crate::source::Context;

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3);
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);
/// A thorough sweep also looks at the outcomes that earlier ones had to leave.
const BETWEEN_THOROUGH_SWEEPS: Duration = Duration::from_secs(60);

/// The stream's generation and the sequence before its first message, and when that message was enqueued.
type FirstMessage = ((i32, u64), Option<DateTime<Utc>>);

pub(crate) async fn prune(context: Arc<Context>) {
    let (mut first, mut rescan) = (FirstMessage::default(), Rescan::at_most_every(BETWEEN_THOROUGH_SWEEPS));
    loop {
        tokio::time::sleep(BETWEEN_SWEEPS).await;
        if let Some(age) = safe_age(&context, &mut first).await {
            rescan.run(|is_due| sweep(&context, &mut first, age, is_due)).await;
        }
    }
}

async fn sweep(context: &Context, first: &mut FirstMessage, mut age: Duration, is_thorough: bool) {
    let complain = |error: &sqlx::Error| context.instance.report.trouble("could not prune the inbox", error);
    while context.store.prune(age, is_thorough).await.inspect_err(complain).unwrap_or(false) {
        tokio::time::sleep(BETWEEN_BATCHES).await;
        let Some(now) = safe_age(context, first).await else { break };
        age = now;
    }
}

/// How old an outcome must be for this instance to delete it. `None` if pruning is another instance's work, if the age
/// is not known now, or if copies can come for ever.
async fn safe_age(context: &Context, first: &mut FirstMessage) -> Option<Duration> {
    // One instance is enough for this, and exactly one owns partition 0.
    if context.partitions.active().first()?.number != 0 {
        return None;
    }
    if context.instance.settings.stream().is_some() {
        // A foreign stream can deliver any message that it still has, so the retention counts from its oldest.
        let state = context.instance.stream.info().await.ok()??.state;
        let history = (Utc::now().max(state.last_ts) - state.first_ts).to_std().ok().filter(|_| state.messages > 0);
        return Some(context.instance.settings.retention.saturating_add(history.unwrap_or_default()));
    }
    let ends = context.ends()?;
    let place = (ends.label.generation, ends.gone_through);
    // The first message may be large, so it is fetched again only once another one is first.
    if first.0 != place || first.1.is_none() {
        *first = (place, context.instance.stream.next_enqueued(0, ">").await.ok()?);
    }
    let kept_for = context.instance.settings.retention.max(ends.copies_can_come_for(first.1)?);
    // A partition that is behind may yet fetch messages from the outbox that have an outcome already.
    Some(kept_for.saturating_add(context.polls.behind_by()?))
}
