//! Gives the dead letters of an outage another try once their handler works again. The rules are in `inbox.revive`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::instance::Instance;
use crate::source::Context;

const TICK: Duration = Duration::from_millis(250);
/// Between two passes while no dead letter is known to wait. Another instance, or an earlier run, may have left some.
const BETWEEN_LOOKS: Duration = Duration::from_secs(20);

pub(crate) async fn revive(context: Arc<Context>) {
    let Instance { settings, routes, breakers, .. } = &*context.instance;
    let work = context.instance.work("reviving dead letters");
    let (mut next_looks, mut leases) = (vec![Instant::now(); routes.handlers.len()], Vec::new());
    loop {
        tokio::time::sleep(TICK).await;
        let owned = Vec::from_iter(context.partitions.active().iter().map(|partition| partition.lease));
        let has_moved = std::mem::replace(&mut leases, owned) != leases;
        for (handler, next_look) in routes.handlers.iter().zip(&mut next_looks) {
            let suspect_for = breakers.of(handler.index).suspect_since(Instant::now()).map(|time| time.elapsed());
            if leases.is_empty() || !(has_moved || suspect_for.is_some() || Instant::now() >= *next_look) {
                continue;
            }
            let times = [suspect_for, breakers.of(handler.index).worked_at.map(|time| time.elapsed())];
            let pass = context.store.revive(&leases, &handler.name, times, settings.outage_limit);
            match pass.await.inspect(|_| work.succeeded()) {
                Ok(true) => {
                    context.runs.expect(Duration::ZERO);
                    *next_look = Instant::now() + TICK * 2;
                }
                Ok(false) => *next_look = Instant::now() + BETWEEN_LOOKS,
                Err(error) => work.database_failed(&error),
            }
        }
    }
}
