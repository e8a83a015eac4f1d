//! Takes repeated samples of the status, for `status --watch` and the dashboard.

use std::sync::Arc;
use std::time::Instant;

use super::{RECONNECTING, sample};
use crate::query::observed::{Status, Unread};
use crate::query::{Deployment, Sources};

pub struct Watch {
    sources: Sources,
    /// The connections that the latest sample used.
    pub deployment: Arc<Deployment>,
    must_reopen: bool,
    broker_failed_at: Option<Instant>,
}

impl Watch {
    pub async fn open(sources: Sources) -> Self {
        Self { deployment: sources.open().await.into(), sources, must_reopen: false, broker_failed_at: None }
    }

    /// Takes a sample. After any failure it opens new connections first, so that it sees at once when a server is back.
    pub async fn next(&mut self, only: Option<&str>) -> anyhow::Result<Status> {
        if std::mem::replace(&mut self.must_reopen, true) {
            self.deployment = self.sources.open().await.into();
        }
        // Unlike a single report, this has seen the outage. So it can give programs time to reconnect without waiting itself.
        let is_broker_back = self.broker_failed_at.is_some_and(|time| time.elapsed() < RECONNECTING * 3);
        let status = sample(&self.deployment, only, is_broker_back).await?;
        let has_failed = |unread: &Option<Unread>| matches!(unread, Some(Unread::Failed(..)));
        let has_broker_failed = status.queues.iter().any(|queue| has_failed(&queue.broker_unread));
        self.broker_failed_at = has_broker_failed.then(Instant::now).or(self.broker_failed_at);
        let mut consumers = status.queues.iter().flat_map(|queue| &queue.consumers);
        // A read-only database counts too: during a failover, only the standby may have answered.
        self.must_reopen = has_broker_failed
            || status.queues.iter().any(|queue| queue.database.read_only.is_some())
            || !self.deployment.is_whole(&self.sources)
            || !status.findings.is_empty()
            || consumers.any(|consumer| has_failed(&consumer.inbox_unread) || consumer.database.read_only.is_some());
        Ok(status)
    }
}
