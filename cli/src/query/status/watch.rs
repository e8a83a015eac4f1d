//! Samples of the status, one after another.

use std::sync::Arc;
use std::time::Instant;

use super::{RECONNECTING, sample};
use crate::query::observed::{Status, Unread};
use crate::query::{Deployment, Sources};

pub struct Watch {
    sources: Sources,
    /// What the latest sample was taken of.
    pub deployment: Arc<Deployment>,
    must_reopen: bool,
    broker_failed_at: Option<Instant>,
}

impl Watch {
    pub async fn open(sources: Sources) -> Self {
        Self { deployment: sources.open().await.into(), sources, must_reopen: false, broker_failed_at: None }
    }

    /// After a failure it connects anew. So it sees at once when a server is back, and waits for none that is gone.
    pub async fn next(&mut self, only: Option<&str>) -> anyhow::Result<Status> {
        if std::mem::replace(&mut self.must_reopen, true) {
            self.deployment = self.sources.open().await.into();
        }
        // Programs that have not come back yet get longer here than in a single report, since nobody waits for it.
        let is_broker_back = self.broker_failed_at.is_some_and(|time| time.elapsed() < RECONNECTING * 3);
        let status = sample(&self.deployment, only, is_broker_back).await?;
        let has_failed = |unread: &Option<Unread>| matches!(unread, Some(Unread::Failed(..)));
        let has_broker_failed = status.queues.iter().any(|queue| has_failed(&queue.broker_unread));
        self.broker_failed_at = has_broker_failed.then(Instant::now).or(self.broker_failed_at);
        let mut consumers = status.queues.iter().flat_map(|queue| &queue.consumers);
        // A standby may be all that answered during a failover.
        self.must_reopen = has_broker_failed
            || status.queues.iter().any(|queue| queue.database.read_only.is_some())
            || !self.deployment.is_whole(&self.sources)
            || !status.findings.is_empty()
            || consumers.any(|consumer| has_failed(&consumer.inbox_unread) || consumer.database.read_only.is_some());
        Ok(status)
    }
}
