//! One membership, which lasts as long as one database session.
//!
//! A database that has restarted may have gone back in time, and progress in memory would then skip messages.
//! So a membership ends with its session, and the next one starts from the stored checkpoints.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::internal::Pulse;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::instance::Instance;
use super::share::share;
use super::tasks;
use crate::schedule::{OwnedPartition, Partitions};
use crate::source::Reader;
use crate::store::{Pool, Roster, Session, Trouble};

const LONGEST_TICK: Duration = Duration::from_millis(500);

struct Member<'a> {
    instance: &'a Instance,
    session: Arc<Session>,
    partitions: Arc<Partitions>,
    reader: Arc<Reader>,
    readers: JoinSet<sqlx::Result<u16>>,
    tasks: JoinSet<()>,
}

/// `previous` is the id of the last session that joined, whose partitions need not wait for its lease to lapse.
pub(super) async fn run(
    instance: &Instance,
    previous: &mut Option<Uuid>,
    pulse: &Pulse,
    stop: &CancellationToken,
) -> sqlx::Result<()> {
    let Instance { settings, routes, report, .. } = instance;
    let connect = async {
        let session = Arc::new(Session::connect(&instance.pool, instance.consumer_id, settings.lease).await?);
        session.evict(*previous).await?;
        let pool = Pool::open(&instance.pool, &session, settings.concurrency, routes.longest_timeout()).await?;
        Ok::<_, sqlx::Error>((session, pool))
    };
    let Some((session, pool)) = stop.run_until_cancelled(connect).await.transpose()? else { return Ok(()) };
    *previous = Some(session.id);
    session.join(&instance.name, &settings.contract(), false).await?;

    let partitions = Arc::default();
    let (tasks, reader) = tasks::start(instance, &session, &pool, &partitions);
    let mut member = Member { instance, session, partitions, reader, readers: JoinSet::new(), tasks };
    tokio::select! {
        result = member.stay(pulse, stop) => result?,
        Err(refusal) = pool.keep(report, settings.lease) => return Err(refusal),
    }
    member.tasks.shutdown().await;
    member.readers.shutdown().await;
    instance.acks.flush().await;
    member.session.evict(Some(member.session.id)).await
}

impl Member<'_> {
    /// Renews the lease and keeps its share of the partitions. After `stop`, it returns once those are handed over.
    async fn stay(&mut self, pulse: &Pulse, stop: &CancellationToken) -> sqlx::Result<()> {
        let settings = &self.instance.settings;
        let (mut broker_seen, mut stopping_since, mut on_record) = (Instant::now(), None, Vec::new());
        loop {
            pulse.beat();
            if self.instance.stream.jetstream.connection().is_some() {
                broker_seen = Instant::now();
            }
            if stop.is_cancelled() {
                let since = stopping_since.get_or_insert_with(Instant::now);
                self.partitions.active().iter().for_each(|partition| partition.stop());
                if self.readers.is_empty() || since.elapsed() > settings.shutdown_timeout {
                    return Ok(());
                }
            }
            let leaving = stop.is_cancelled() || broker_seen.elapsed() > settings.lease;
            let roster = self.session.renew(leaving).await?;
            let roster =
                roster.ok_or_else(|| io::Error::other("its lease has lapsed, or the database was restored"))?;
            if roster.has_lapsed {
                self.session.evict(None).await?;
            }
            self.rebalance(&roster).await?;
            let troubles = self.troubles();
            if troubles != on_record {
                self.session.record_trouble(&troubles).await?;
                on_record = troubles;
            }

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

    async fn rebalance(&mut self, roster: &Roster) -> sqlx::Result<()> {
        self.partitions
            .active()
            .iter()
            .filter(|owned| !roster.leases.contains(&owned.lease))
            .for_each(|lost| lost.stop());
        let active = self.partitions.active();
        let wanted = match roster.staying.iter().position(|id| *id == self.session.id) {
            Some(rank) => share(self.instance.partition_count.into(), roster.staying.len(), rank),
            // Cut off from the broker like all the others, it can at least run its retries.
            None if roster.staying.is_empty() => active.len(),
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

    /// The handlers that fail for every message.
    fn troubles(&self) -> Vec<Trouble> {
        let failing = self.instance.routes.handlers.iter().filter_map(|handler| {
            let breaker = self.instance.breakers.of(handler.index);
            let outage = breaker.outage(Instant::now())?;
            let (subject, error) = (handler.event_type.to_owned(), outage.error.clone());
            Some(Trouble { code: "handler-failing", subject, error, since: outage.since })
        });
        failing.collect()
    }
}
