//! One membership, which lasts as long as one database session.
//!
//! A database that has restarted may have gone back in time, and progress in memory would then skip messages.
//! So a membership ends with its session, and the next one starts from the stored checkpoints.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::internal::{Cause, Recovery, STEP_DOWN_AFTER, Server, Work};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::instance::Instance;
use super::share::share;
use super::tasks;
use crate::schedule::{OwnedPartition, Partitions};
use crate::source::Reader;
use crate::store::{Pool, Roster, Session};

const LONGEST_TICK: Duration = Duration::from_millis(500);

struct Member<'a> {
    instance: &'a Instance,
    recovery: &'a Recovery,
    session: Arc<Session>,
    pool: Arc<Pool>,
    partitions: Arc<Partitions>,
    reader: Arc<Reader>,
    readers: JoinSet<sqlx::Result<u16>>,
    tasks: JoinSet<()>,
}

/// `previous` is the id of the last session that joined, whose partitions need not wait for its lease to lapse.
pub(super) async fn run(
    instance: &Instance,
    previous: &mut Option<Uuid>,
    recovery: &Recovery,
    work: &Work,
    stop: &CancellationToken,
) -> sqlx::Result<()> {
    let Instance { settings, routes, report, .. } = instance;
    let connect = async {
        let session = Arc::new(Session::connect(&instance.pool, instance.consumer_id, settings.lease).await?);
        recovery.write_through(session.connection());
        session.evict(*previous).await?;
        let pool = Pool::open(&instance.pool, &session, settings.concurrency, routes.longest_timeout()).await?;
        Ok::<_, sqlx::Error>((session, pool))
    };
    let Some((session, pool)) = stop.run_until_cancelled(connect).await.transpose()? else { return Ok(()) };
    *previous = Some(session.id);
    session.join(&instance.name, &settings.contract(), false).await?;

    let (partitions, connecting) = (Arc::default(), recovery.troubles.work(None, "connecting to PostgreSQL"));
    let (tasks, reader) = tasks::start(instance, &session, &pool, &partitions);
    let mut member =
        Member { instance, recovery, session, pool: pool.clone(), partitions, reader, readers: JoinSet::new(), tasks };
    tokio::select! {
        result = member.stay(work, stop) => result?,
        Err(refusal) = pool.keep(report, &connecting, settings.lease) => return Err(refusal),
    }
    member.tasks.shutdown().await;
    member.readers.shutdown().await;
    instance.acks.flush().await;
    member.session.evict(Some(member.session.id)).await
}

impl Member<'_> {
    /// Renews the lease and keeps its share of the partitions. After `stop`, it returns once those are handed over.
    async fn stay(&mut self, work: &Work, stop: &CancellationToken) -> sqlx::Result<()> {
        let settings = &self.instance.settings;
        let Recovery { troubles, pulse, .. } = self.recovery;
        let (mut connected_at, mut stopping_since) = (Instant::now(), None);
        loop {
            pulse.beat();
            if troubles.wants_reconnect(Server::Database, connected_at) {
                self.instance.report.note("work keeps failing on these database connections; making new ones");
                connected_at = Instant::now();
                self.pool.renew();
            }
            if stop.is_cancelled() {
                let since = stopping_since.get_or_insert_with(Instant::now);
                self.partitions.active().iter().for_each(|partition| partition.stop());
                if self.readers.is_empty() || since.elapsed() > settings.shutdown_timeout {
                    return Ok(());
                }
            }
            let leaving = stop.is_cancelled() || troubles.longest() >= STEP_DOWN_AFTER.min(settings.lease);
            let roster = self.session.renew(leaving).await?;
            let roster =
                roster.ok_or_else(|| io::Error::other("its lease has lapsed, or the database was restored"))?;
            if roster.has_lapsed {
                self.session.evict(None).await?;
            }
            if roster.is_ahead {
                self.session.shorten_leases().await?;
            }
            self.rebalance(&roster, stop.is_cancelled()).await?;
            work.succeeded();
            self.note_failing_handlers();

            tokio::select! {
                () = tokio::time::sleep(LONGEST_TICK.min(settings.lease / 4)) => {}
                () = stop.cancelled(), if stopping_since.is_none() => {}
                () = self.session.lost() => return Err(io::Error::other("the connection was lost").into()),
                Some(ended) = self.tasks.join_next() => {
                    return Err(io::Error::other(format!("a task ended: {ended:?}")).into());
                }
                Some(ended) = self.readers.join_next() => self.partitions.remove(ended.map_err(io::Error::other)??),
            }
        }
    }

    async fn rebalance(&mut self, roster: &Roster, is_stopping: bool) -> sqlx::Result<()> {
        self.partitions
            .active()
            .iter()
            .filter(|owned| !roster.leases.contains(&owned.lease))
            .for_each(|lost| lost.stop());
        let active = self.partitions.active();
        let wanted = match roster.staying.iter().position(|id| *id == self.session.id) {
            Some(rank) => share(self.instance.partition_count.into(), roster.staying.len(), rank),
            // In trouble like all the others, it keeps trying with what it has and with what nobody has.
            None if roster.staying.is_empty() && !is_stopping => self.instance.partition_count.into(),
            None => 0,
        };
        active.iter().skip(wanted).for_each(|surplus| surplus.stop());
        if active.len() >= wanted {
            return Ok(());
        }

        // Not one that it is still handing over, which would give a partition two readers here.
        for lease in self.session.acquire(wanted - active.len(), &self.partitions.numbers()).await? {
            let owned = Arc::new(OwnedPartition::new(&lease));
            self.partitions.add(&owned);
            self.readers.spawn(self.reader.clone().run(owned, lease));
        }
        Ok(())
    }

    fn note_failing_handlers(&self) {
        for handler in &self.instance.routes.handlers {
            let work = self.recovery.troubles.work(None, format!("{} v{}", handler.event_type, handler.version));
            match self.instance.breakers.of(handler.index).outage(Instant::now()) {
                Some(outage) => work.failed(Cause::HandlerFailing, &outage.error),
                None => work.succeeded(),
            }
        }
    }
}
