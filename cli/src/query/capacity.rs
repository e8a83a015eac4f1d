//! How many instances a load needs, and what stops more of them from helping.

use anyhow::{Context, ensure};
use serde::Serialize;

use super::disk::Disk;
use super::queues::Queue;
use super::{Database, Deployment, consumers};

/// The connections that an instance needs in addition to one for each running handler.
const CONNECTIONS_PER_INSTANCE: u32 = 4;
const GROUP_SECONDS: f64 = 0.1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Inputs {
    pub messages_per_second: f64,
    /// What one instance handles per second.
    pub consumer_rate: f64,
    pub headroom: f64,
    pub partitions: u32,
    pub concurrency: u32,
    pub max_connections: Option<u32>,
    pub rate_limit: Option<f64>,
    pub hot_share: Option<f64>,
    /// How many messages shared a commit at `consumer_rate`.
    pub messages_per_commit: f64,
    /// The size of the groups to plan for.
    pub group_commit: Option<u32>,
    pub commit_seconds: f64,
}

impl Inputs {
    /// The messages per second that one instance would handle. Group commit shares one commit among a group, but does
    /// not shorten the handlers.
    fn planned_rate(&self) -> anyhow::Result<f64> {
        let Some(group) = self.group_commit else { return Ok(self.consumer_rate) };
        let workers = f64::from(self.concurrency);
        let each = workers / self.consumer_rate;
        let handling = each - self.commit_seconds / self.messages_per_commit;
        ensure!(
            handling > 0.0,
            "at that rate a message takes {:.2} ms in all, so its commit cannot take as long as --commit-time says",
            each * 1e3
        );
        // A consumer makes its groups smaller when their handlers take longer than `GROUP_SECONDS` in all.
        let group = f64::from(group).min(GROUP_SECONDS / handling).max(1.0);
        Ok(workers / (handling + self.commit_seconds / group))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    #[serde(flatten)]
    pub inputs: Inputs,
    /// The rate of one instance, with group commit if that was asked for.
    pub planned_rate: f64,
    pub consumers: u32,
    pub consumers_with_headroom: u32,
    /// Lowest first. The first is the real limit.
    pub limits: Vec<Limit>,
    pub disk: Disk,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    pub name: &'static str,
    pub messages_per_second: f64,
    /// Whether the limit is above the load plus its headroom.
    pub suffices: bool,
    pub advice: String,
}

/// Rounds up, with a tolerance: in floating point, 10 * 1.1 is slightly over 11, and must not become 12.
fn round_up(number: f64) -> u32 {
    (number - 1e-9).ceil().max(1.0) as u32
}

pub fn plan(inputs: Inputs, disk: Disk) -> anyhow::Result<Plan> {
    let Inputs { messages_per_second: load, partitions, concurrency, .. } = inputs;
    let rate = inputs.planned_rate()?;
    let consumers = round_up(load / rate);
    let wanted = round_up(f64::from(consumers) * (1.0 + inputs.headroom));
    let mut limits = Vec::new();
    let mut limit = |name, messages_per_second: f64, advice| {
        let suffices = messages_per_second + 1e-6 >= load * (1.0 + inputs.headroom);
        limits.push(Limit { name, messages_per_second, suffices, advice });
    };

    // The instance with the most partitions is the first to fall behind.
    let busiest = partitions.div_ceil(wanted);
    let advice = match wanted {
        257.. => {
            format!("{wanted} instances are more than any queue's 256 partitions; split the load over several queues")
        }
        _ if wanted > partitions => format!(
            "{wanted} instances need more than {partitions} partitions, spread evenly; use a queue with a \
             multiple of {wanted}"
        ),
        _ => format!("{partitions} partitions over {wanted} instances give the busiest {busiest}"),
    };
    limit("partitions", rate * f64::from(partitions) / f64::from(busiest), advice);
    if let Some(allowed) = inputs.max_connections {
        let each = concurrency + CONNECTIONS_PER_INSTANCE;
        let needed = u64::from(wanted) * u64::from(each);
        let advice = format!("{wanted} instances of {each} connections need {needed}, and {allowed} are allowed");
        limit("database pool", rate * f64::from(allowed / each), advice);
    }
    if let Some(calls) = inputs.rate_limit {
        let advice = format!("give each of {wanted} instances {:.1} calls a second", calls / f64::from(wanted));
        limit("outside rate limit", calls, advice);
    }
    if let Some(share) = inputs.hot_share.filter(|share| *share > 0.0) {
        let lane = rate / f64::from(concurrency);
        let advice = format!("it gets {:.1} messages a second and, one at a time, can take {lane:.1}", load * share);
        limit("hottest aggregate", lane / share, advice);
    }
    limits.sort_by(|a, b| a.messages_per_second.total_cmp(&b.messages_per_second));
    Ok(Plan { inputs, planned_rate: rate, consumers, consumers_with_headroom: wanted, limits, disk })
}

#[derive(sqlx::FromRow)]
pub struct Traffic {
    pub sampled: i64,
    pub peak_per_second: i64,
    pub hottest_aggregate: String,
    pub hot_share: f64,
    /// The mean size of a payload with its headers.
    pub payload_bytes: f64,
}

/// The traffic among the queue's latest messages. `None` if it has none.
pub async fn traffic(outbox: &Database, queue: &Queue) -> anyhow::Result<Option<Traffic>> {
    Ok(outbox.sql.optional(sql!("select * from outbox.traffic($1)", queue.id)).await?)
}

/// The longest retention among the queue's consumers of that name, or among all. `None` if no inbox is at hand.
pub async fn inbox_retention(
    deployment: &Deployment,
    queue: &Queue,
    name: Option<&str>,
) -> anyhow::Result<Option<f64>> {
    let consumers = consumers::of(deployment, queue).await?;
    let fitting = consumers.iter().filter(|consumer| name.is_none_or(|name| consumer.name == name));
    Ok(fitting.filter_map(|consumer| Some(consumer.inbox.as_ref()?.retention)).reduce(f64::max))
}

/// The rate per instance in the consumer's busiest second, and how many messages shared a commit in that second. The
/// rate is a lower bound, since a consumer that was never behind can do more.
pub async fn observed_rate(deployment: &Deployment, queue: &Queue, name: Option<&str>) -> anyhow::Result<(f64, f64)> {
    let consumers = consumers::of(deployment, queue).await?;
    let mut fitting = consumers.iter().filter(|consumer| name.is_none_or(|name| consumer.name == name));
    let only = fitting.next().filter(|_| fitting.next().is_none()).and_then(|consumer| consumer.inbox.as_ref());
    let inbox = only.context("give --consumer-rate, or one --consumer and its database with --inbox-url")?;
    let query = sql!("select * from inbox.busiest_second($1)", inbox.id);
    let peak: Option<(i64, i64)> = inbox.database.sql.optional(query).await?;
    let (peak, commits) = peak.context("the consumer has processed nothing yet; give --consumer-rate")?;
    Ok((peak as f64 / inbox.instances.max(1) as f64, peak as f64 / commits as f64))
}
