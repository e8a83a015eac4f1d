//! One membership, which lasts as long as one database session.
//!
//! A database that has restarted may have lost its latest commits, and the progress in memory would then skip messages.
//! So a membership ends with its session, and the next one starts from the stored checkpoints.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use jetbox_runtime::postgres::Connections;
use jetbox_runtime::recovery::Recovery;
use jetbox_runtime::timing::Rescan;
use jetbox_runtime::trouble::{Cause, STEP_DOWN_AFTER, Server, Work};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::share::share;
use super::tasks;
use crate::instance::{Instance, Shared};
use crate::schedule::OwnedPartition;
use crate::source::{Context, poll_before_leaving, read_partition};
use crate::store::{Roster, Session, Store};

const LONGEST_TICK: Duration = Duration::from_millis(500);

struct Member {
    context: Arc<Context>,
    readers: JoinSet<sqlx::Result<u16>>,
    tasks: JoinSet<()>,
}

/// What is left of the last membership.
#[derive(Default)]
pub(super) struct Previous {
    /// The id of the last session that joined. It is evicted at once, so its partitions need not wait for its lease to lapse.
    id: Option<Uuid>,
    connection: Weak<Connections>,
}

pub(super) async fn run(
    instance: &Arc<Instance>,
    shared: &Shared,
    previous: &mut Previous,
    recovery: &Recovery,
    work: &Work,
    stop: &CancellationToken,
) -> sqlx::Result<()> {
    let (Instance { settings, routes, report, .. }, pool) = (&**instance, &shared.pool);
    let connect = async {
        let session = Session::new(shared.session(&previous.connection).await?, instance.stored.id, settings.lease);
        previous.connection = Arc::downgrade(session.connection());
        recovery.write_through(session.connection());
        session.evict(previous.id).await?;
        if routes.handlers.iter().any(|handler| handler.group.is_some() && handler.borrows_transaction()) {
            pool.guard();
        }
        pool.open().await.map(|()| session)
    };
    let Some(session) = stop.run_until_cancelled(connect).await.transpose()? else { return Ok(()) };
    previous.id = Some(session.id);
    session.join(&instance.name, &settings.contract(), false).await?;

    let store = Store { pool: pool.clone(), session: session.clone(), longest_handler: routes.longest_timeout() };
    let (context, connecting) = (Context::new(instance.clone(), store), instance.work("connecting to PostgreSQL"));
    let mut member = Member { tasks: tasks::start(&context), readers: JoinSet::new(), context };
    tokio::select! {
        result = member.stay(recovery, work, stop) => result?,
        Err(refusal) = pool.keep(report, &connecting, settings.lease) => return Err(refusal),
    }
    member.tasks.shutdown().await;
    member.readers.shutdown().await;
    instance.acks.flush().await;
    if let Some(roster) = session.renew(true, false).await?.filter(|_| settings.stream().is_none()) {
        poll_before_leaving(&member.context, &roster).await;
    }
    session.evict(Some(session.id)).await
}

impl Member {
    /// Renews the lease and keeps its share of the partitions. After `stop`, it returns once those are handed over.
    async fn stay(&mut self, recovery: &Recovery, work: &Work, stop: &CancellationToken) -> sqlx::Result<()> {
        let Context { instance, store: Store { session, pool, .. }, partitions, polls, .. } = &*self.context.clone();
        let (settings, Recovery { troubles, pulse, .. }) = (&instance.settings, recovery);
        let (mut connected_at, mut stopping_since, mut rescan) = (Instant::now(), None, Rescan::default());
        loop {
            pulse.beat();
            if troubles.wants_reconnect(Server::Database, connected_at) {
                instance.report.note("work keeps failing on these database connections; making new ones");
                connected_at = Instant::now();
                pool.renew();
            }
            if stop.is_cancelled() {
                let since = stopping_since.get_or_insert_with(Instant::now);
                partitions.active().iter().for_each(|partition| partition.stop());
                if self.readers.is_empty() || since.elapsed() > settings.shutdown_timeout {
                    return Ok(());
                }
            }
            // An instance whose work keeps failing gives its partitions to the others, which may be healthy.
            let failing_for = troubles.longest().max(instance.breakers.broken_for(Instant::now()));
            let leaving = stop.is_cancelled() || failing_for >= STEP_DOWN_AFTER.min(settings.lease);
            let lapsed = || io::Error::other("its lease has lapsed, or the database was restored");
            let roster = rescan.run(|is_due| session.renew(leaving, is_due)).await?.ok_or_else(lapsed)?;
            if roster.has_lapsed {
                session.evict(None).await?;
            }
            if roster.is_ahead {
                session.shorten_leases().await?;
            }
            polls.update(&roster);
            self.rebalance(&roster, stop.is_cancelled()).await?;
            work.succeeded();
            note_failing_handlers(instance);

            tokio::select! {
                () = tokio::time::sleep(LONGEST_TICK.min(settings.lease / 4)) => {}
                () = stop.cancelled(), if stopping_since.is_none() => {}
                () = session.lost() => return Err(io::Error::other("the connection was lost").into()),
                Some(ended) = self.tasks.join_next() => {
                    return Err(io::Error::other(format!("a task ended: {ended:?}")).into());
                }
                Some(ended) = self.readers.join_next() => partitions.remove(ended.map_err(io::Error::other)??),
            }
        }
    }

    /// Stops the partitions that are lost or beyond this instance's share, or takes free ones up to that share.
    async fn rebalance(&mut self, roster: &Roster, is_stopping: bool) -> sqlx::Result<()> {
        let Context { store: Store { session, .. }, partitions, .. } = &*self.context;
        partitions.active().iter().filter(|owned| !roster.leases.contains(&owned.lease)).for_each(|lost| lost.stop());
        let (active, count) = (partitions.active(), roster.partitions);
        partitions.set_count(count);
        let wanted = match roster.staying.iter().position(|id| *id == session.id) {
            _ if roster.is_held || self.context.grown_to().is_some() => 0,
            Some(rank) => share(count.into(), roster.staying.len(), rank),
            // Every instance is failing, so none is better: this one keeps its partitions, and takes those without an owner.
            None if roster.staying.is_empty() && !is_stopping => count.into(),
            None => 0,
        };
        active.iter().skip(wanted).for_each(|surplus| surplus.stop());
        if active.len() >= wanted {
            return Ok(());
        }

        // A partition that is still being handed over is not taken again, because it would then have two readers here.
        for lease in session.acquire(wanted - active.len(), &partitions.numbers()).await? {
            let owned = Arc::new(OwnedPartition::new(lease));
            partitions.add(&owned);
            self.readers.spawn(read_partition(self.context.clone(), owned));
        }
        Ok(())
    }
}

/// Keeps each handler's entry in the list of troubles in step with its breaker.
fn note_failing_handlers(instance: &Instance) {
    for handler in &instance.routes.handlers {
        match instance.breakers.of(handler.index).complaint(Instant::now()) {
            Some(error) => instance.work(&handler.name).failed(Cause::HandlerFailing, error),
            None => instance.work(&handler.name).succeeded(),
        }
    }
}
