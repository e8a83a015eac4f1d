//! One membership, which lasts as long as one database session.
//!
//! A database that has restarted may have gone back in time, and progress in memory would then skip messages.
//! So a membership ends with its session, and the next one starts from the stored checkpoints.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use jetbox_runtime::postgres::Connections;
use jetbox_runtime::recovery::Recovery;
use jetbox_runtime::trouble::{Cause, STEP_DOWN_AFTER, Server, Work};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::instance::Instance;
use super::share::share;
use super::shared::Shared;
use super::tasks;
use crate::schedule::{OwnedPartition, Partitions};
use crate::source::Reader;
use crate::store::{Pool, Roster, Session, Store};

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

/// What is left of the last membership.
#[derive(Default)]
pub(super) struct Previous {
    /// Of the last session that joined, whose partitions need not wait for its lease to lapse.
    id: Option<Uuid>,
    connection: Weak<Connections>,
}

pub(super) async fn run(
    instance: &Instance,
    shared: &Shared,
    previous: &mut Previous,
    recovery: &Recovery,
    work: &Work,
    stop: &CancellationToken,
) -> sqlx::Result<()> {
    let (Instance { settings, routes, report, .. }, pool) = (instance, &shared.pool);
    let connect = async {
        let session = Session::new(shared.session(&previous.connection).await?, instance.consumer_id, settings.lease);
        previous.connection = Arc::downgrade(session.connection());
        recovery.write_through(session.connection());
        session.evict(previous.id).await?;
        pool.open().await.map(|()| session)
    };
    let Some(session) = stop.run_until_cancelled(connect).await.transpose()? else { return Ok(()) };
    previous.id = Some(session.id);
    session.join(&instance.name, &settings.contract(), false).await?;

    let (partitions, connecting) = (Arc::default(), recovery.troubles.work(None, "connecting to PostgreSQL"));
    let store = Store { pool: pool.clone(), session: session.clone(), longest_handler: routes.longest_timeout() };
    let (tasks, reader) = tasks::start(instance, &store, &partitions);
    let mut member =
        Member { instance, recovery, session, pool: pool.clone(), partitions, reader, readers: JoinSet::new(), tasks };
    tokio::select! {
        result = member.stay(work, stop) => result?,
        Err(refusal) = pool.keep(report, &connecting, settings.lease) => return Err(refusal),
    }
    member.tasks.shutdown().await;
    member.readers.shutdown().await;
    instance.acks.flush().await;
    if let Some(roster) = member.session.renew(true).await? {
        member.reader.checkpoints.polls.report_last(&roster).await;
    }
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
            let leaving = stop.is_cancelled()
                || troubles.longest().max(self.instance.breakers.broken_for(Instant::now()))
                    >= STEP_DOWN_AFTER.min(settings.lease);
            let roster = self.session.renew(leaving).await?;
            let roster =
                roster.ok_or_else(|| io::Error::other("its lease has lapsed, or the database was restored"))?;
            if roster.has_lapsed {
                self.session.evict(None).await?;
            }
            if roster.is_ahead {
                self.session.shorten_leases().await?;
            }
            self.reader.checkpoints.polls.hear(&roster);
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
        let count = roster.partitions as u16;
        self.partitions.set_count(count);
        let wanted = match roster.staying.iter().position(|id| *id == self.session.id) {
            _ if roster.is_held || self.reader.checkpoints.ends.grown_from(count).is_some() => 0,
            Some(rank) => share(count.into(), roster.staying.len(), rank),
            // In trouble like all the others, it keeps trying with what it has and with what nobody has.
            None if roster.staying.is_empty() && !is_stopping => count.into(),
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
            let work = self.recovery.troubles.work(None, &handler.name);
            match self.instance.breakers.of(handler.index).complaint(Instant::now()) {
                Some(error) => work.failed(Cause::HandlerFailing, error),
                None => work.succeeded(),
            }
        }
    }
}
