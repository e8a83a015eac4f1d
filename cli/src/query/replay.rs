//! Works out what a replay or a rewind would do to each consumer, without changing anything.

use std::collections::BTreeMap;

use anyhow::bail;
use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use super::fate::{self, Fate};
use super::queues::Queue;
use super::scan::{self, Kept};
use super::{Deployment, Period, consumers};
use crate::output::moment;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub queue: String,
    /// How many published messages are selected. Unpublished ones are left out: the relay sends them anyway, or they
    /// were discarded.
    pub messages: u64,
    pub has_relay: bool,
    /// A time just after the latest of those messages, so that the replay does not include any that are enqueued after
    /// this plan.
    #[serde(skip)]
    pub until: Option<DateTime<Utc>>,
    pub consumers: BTreeMap<String, Effect>,
    /// The consumers whose database was not given.
    pub not_checked: Vec<String>,
}

#[derive(Serialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct Effect {
    /// How many messages the consumer will skip, because it has a record of them or starts after them.
    pub absorbed: u64,
    /// Of the absorbed ones, how many it ignored.
    pub ignored: u64,
    pub will_run: u64,
    /// How many messages could take effect twice, because their outcomes have been pruned.
    pub unsafe_to_repeat: u64,
}

/// `only_consumer` narrows it to what a rewind of that consumer would do.
pub async fn plan(
    deployment: &Deployment,
    queue: &Queue,
    (ids, period): (&[String], &Period),
    only_consumer: Option<&str>,
    progress: impl Fn(u64),
) -> anyhow::Result<Plan> {
    let mut consumers = consumers::of(deployment, queue).await?;
    consumers.retain(|consumer| only_consumer.is_none_or(|name| consumer.name == name));
    let mut plan = Plan { queue: queue.name.clone(), has_relay: queue.leader.is_some(), ..Plan::default() };
    plan.not_checked.extend(consumers.extract_if(.., |one| one.inbox.is_none()).map(|one| one.name));
    plan.consumers.extend(consumers.iter().map(|consumer| (consumer.name.clone(), Effect::default())));

    let outbox = deployment.outbox()?;
    let count_page = async |mut page: Vec<Kept>| {
        progress(page.len() as u64);
        page.retain(|kept| kept.stream_sequence.is_some() && kept.erased_at.is_none());
        if only_consumer.is_none() {
            // The relay resends only what is within the outbox's retention, though pruning may have left older rows.
            let positions = Vec::from_iter(page.iter().map(|kept| kept.position));
            let resendable: Vec<i64> =
                outbox.value(sql!("select outbox.resendable($1, $2)", queue.id, positions)).await?;
            page.retain(|kept| resendable.binary_search(&kept.position).is_ok());
        }
        plan.messages += page.len() as u64;
        plan.until = plan.until.max(page.iter().map(|kept| kept.enqueued_at + TimeDelta::microseconds(1)).max());
        for fates in fate::of_page(queue, &consumers, &page).await? {
            for (consumer, fate) in consumers.iter().zip(fates) {
                let effect = plan.consumers.get_mut(&consumer.name).expect("added above");
                effect.ignored += u64::from(fate == Fate::Ignored);
                match fate {
                    Fate::Pruned => effect.unsafe_to_repeat += 1,
                    Fate::InFlight | Fate::Lost => effect.will_run += 1,
                    _ => effect.absorbed += 1,
                }
            }
        }
        Ok(())
    };
    scan::each_page(outbox, queue, (ids, period), count_page).await?;

    for inbox in consumers.iter().flat_map(|consumer| &consumer.inbox) {
        let (name, Some(pruned)) = (&inbox.name, inbox.pruned_before) else { continue };
        let rewinds_too_far = only_consumer.is_some() && period.since.is_some_and(|since| since < pruned);
        if rewinds_too_far || plan.consumers[name].unsafe_to_repeat > 0 {
            let risk = "so it could apply older messages twice; choose a later --since";
            bail!("consumer {name} has pruned its outcomes up to {}, {risk}", moment(pruned));
        }
    }
    Ok(plan)
}
