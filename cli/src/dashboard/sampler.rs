//! Asks the servers at intervals, and turns their counts into rates.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use super::Dashboard;
use super::scaling::{Load, Scaling};
use crate::query::finding::Finding;
use crate::query::observed::{QueueStatus, Status};
use crate::query::reconcile::{Comparison, Reconciliation};
use crate::query::{Deployment, describe, diagnosis, status};

const POINTS: usize = 60;
/// Rates are taken over about this long, as the consumers' are.
const RATE_WINDOW: Duration = Duration::from_secs(10);

pub(super) struct Sample {
    pub deployment: Arc<Deployment>,
    pub status: Result<Status, String>,
    /// By the queue's title.
    pub trends: HashMap<String, QueueTrend>,
    pub taken: Instant,
    /// How long after this sample the next one is due.
    pub interval: Duration,
}

#[derive(Clone, Default)]
pub(super) struct QueueTrend {
    pub enqueued: Rate,
    pub published: Rate,
    pub stored: Series,
    pub consumers: HashMap<String, ConsumerTrend>,
}

#[derive(Clone, Default)]
pub(super) struct ConsumerTrend {
    pub resolved: Series,
    pub instances_needed: f64,
    scaling: Scaling,
}

#[derive(Clone, Default)]
pub(super) struct Series(pub VecDeque<f64>);

/// The rate at which a count rises.
#[derive(Clone, Default)]
pub(super) struct Rate {
    pub series: Series,
    counts: VecDeque<(Instant, f64)>,
}

pub(super) struct Reconciled {
    /// The latest comparison that completed, and when it did.
    pub result: Option<(Arc<Reconciliation>, DateTime<Utc>)>,
    pub error: Option<String>,
}

impl Sample {
    /// A finding that says that this sample is out of date, once the next one is overdue.
    pub fn staleness(&self) -> Option<Finding> {
        diagnosis::of_sample(self.taken.elapsed(), self.interval)
    }
}

impl Reconciled {
    pub fn findings(&self) -> Vec<Finding> {
        let mismatches = self.result.as_ref().map(|(found, _)| found.total());
        diagnosis::of_results(mismatches, self.error.as_deref())
    }
}

impl Series {
    fn push(&mut self, value: f64) {
        self.0.drain(..self.0.len().saturating_sub(POINTS - 1));
        self.0.push_back(value);
    }

    pub fn latest(&self) -> Option<f64> {
        self.0.back().copied()
    }
}

impl Rate {
    fn push(&mut self, count: f64) {
        while self.counts.len() > 1 && self.counts[0].0.elapsed() > RATE_WINDOW {
            self.counts.pop_front();
        }
        if let Some((then, earlier)) = self.counts.front() {
            // A count falls when its stream is recreated, which must not give a negative rate.
            self.series.push((count - earlier).max(0.0) / then.elapsed().as_secs_f64());
        }
        self.counts.push_back((Instant::now(), count));
    }
}

impl QueueTrend {
    fn follow(mut self, status: &QueueStatus) -> Self {
        self.enqueued.push(status.backlog.last_position as f64);
        if let Some(stream) = &status.stream {
            self.published.push(stream.last_sequence as f64);
            self.stored.push(stream.messages as f64);
        } else {
            // Clear the series, or its last value would be shown as the current one.
            (self.published, self.stored) = Default::default();
        }
        let consumers = status.consumers.iter().filter_map(|consumer| {
            let inbox = consumer.inbox.as_ref()?;
            let mut trend = self.consumers.remove(&consumer.title).unwrap_or_default();
            trend.resolved.push(inbox.resolved_per_second);
            trend.instances_needed = trend.scaling.needed(&Load {
                arriving_per_second: self.published.series.latest().unwrap_or(inbox.resolved_per_second),
                resolved_per_second: inbox.resolved_per_second,
                lag: consumer.lag.unwrap_or(0) as f64,
                instances: inbox.instances as f64,
                objective_seconds: consumer.late_after(),
                partitions: status.queue.partitions.into(),
            });
            Some((consumer.title.clone(), trend))
        });
        self.consumers = consumers.collect();
        self
    }
}

pub(super) async fn sample(dashboard: &Dashboard) -> Infallible {
    let mut trends: HashMap<String, QueueTrend> = HashMap::new();
    let mut watch = status::Watch::open(dashboard.sources.clone()).await;
    loop {
        let status = watch.next(None).await.map_err(|error| describe(&error));
        let follow = |queue: &QueueStatus| {
            (queue.queue.title.clone(), trends.remove(&queue.queue.title).unwrap_or_default().follow(queue))
        };
        trends = status.iter().flat_map(|status| &status.queues).map(follow).collect();
        let (deployment, interval) = (watch.deployment.clone(), dashboard.refresh);
        let sample = Sample { deployment, status, trends: trends.clone(), taken: Instant::now(), interval };
        dashboard.sample.send_replace(Some(Arc::new(sample)));
        let _ = tokio::time::timeout(interval, dashboard.has_changed.notified()).await;
    }
}

pub(super) async fn reconcile(dashboard: &Dashboard, schedule: Option<(Comparison, Duration)>) -> Infallible {
    let Some((comparison, interval)) = schedule else { return std::future::pending().await };
    let mut result = None;
    dashboard.reconciled.send_replace(Some(Arc::new(Reconciled { result: None, error: None })));
    loop {
        let run = comparison.run(|_| {}).await.map(|found| result = Some((Arc::new(found), Utc::now())));
        let reconciled = Reconciled { result: result.clone(), error: run.err().map(|error| describe(&error)) };
        dashboard.reconciled.send_replace(Some(Arc::new(reconciled)));
        tokio::time::sleep(interval).await;
    }
}
