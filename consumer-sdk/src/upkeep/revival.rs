//! Gives the dead letters of an outage another try once their handler works again. The rules are in `inbox.revive`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::trouble::Work;

use crate::inbound::{BoundHandler, Routes};
use crate::schedule::{Breakers, Partitions, Runs};
use crate::store::Queries;

const TICK: Duration = Duration::from_millis(250);
/// While none is known to wait. Another instance may have left some, or this one's predecessor.
const BETWEEN_LOOKS: Duration = Duration::from_secs(20);

pub(crate) struct Revival {
    pub queries: Queries,
    pub partitions: Arc<Partitions>,
    pub routes: Arc<Routes>,
    pub breakers: Arc<Breakers>,
    pub runs: Arc<Runs>,
    pub outage_limit: Duration,
    pub work: Work,
}

impl Revival {
    pub async fn run(self) {
        let mut next_looks = vec![Instant::now(); self.routes.handlers.len()];
        let mut known_leases = Vec::new();
        loop {
            tokio::time::sleep(TICK).await;
            let leases = Vec::from_iter(self.partitions.active().iter().map(|partition| partition.lease));
            let has_moved = std::mem::replace(&mut known_leases, leases) != known_leases;
            for (handler, next_look) in self.routes.handlers.iter().zip(&mut next_looks) {
                let is_suspect = self.breakers.of(handler.index).suspect_since(Instant::now()).is_some();
                if known_leases.is_empty() || !(has_moved || is_suspect || Instant::now() >= *next_look) {
                    continue;
                }
                match self.pass(&known_leases, handler).await.inspect(|_| self.work.succeeded()) {
                    Ok(is_awaited) => *next_look = Instant::now() + if is_awaited { TICK * 2 } else { BETWEEN_LOOKS },
                    Err(error) => self.work.database_failed(&error),
                }
            }
        }
    }

    async fn pass(&self, leases: &[uuid::Uuid], handler: &BoundHandler) -> sqlx::Result<bool> {
        let times = {
            let breaker = self.breakers.of(handler.index);
            [breaker.suspect_since(Instant::now()), breaker.worked_at()].map(|time| time.map(|time| time.elapsed()))
        };
        let is_awaited = self.queries.revive(leases, &handler.name, times, self.outage_limit).await?;
        if is_awaited {
            self.runs.expect(Duration::ZERO);
        }
        Ok(is_awaited)
    }
}
