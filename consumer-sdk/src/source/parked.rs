//! Feeds parked messages into the lanes when they are due. Retries run from the database, not from the broker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::TimeDelta;
use jetbox_runtime::recovery::Pulse;
use jetbox_runtime::timing::Backoff;
use jetbox_runtime::trouble::Work;
use uuid::Uuid;

use crate::api::Order;
use crate::decide::{History, Unfinished};
use crate::inbound::{ParkedRow, Received, Report, Routes};
use crate::schedule::{Job, Origin, OwnedPartition, Partitions, Run, Runs, Scheduler, lane_of};
use crate::store::{DueRow, LoadedRow, Queries};

/// An operator's retry, or one after a long back-off, is late by up to this much.
const TICK: Duration = Duration::from_millis(750);
const TICK_WHILE_EXPECTING: Duration = Duration::from_millis(100);
/// After a search that brought nothing, however much news there is.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// A clock can jump ahead and back between two looks at it, so the due times are checked whether it was seen to or not.
const CLOCK_CHECK: Duration = Duration::from_secs(5);

/// The last check of the due times against the database's clock.
struct ClockCheck {
    /// How far they have followed the clock back.
    followed: TimeDelta,
    next: Instant,
}

pub(crate) struct ParkedSource {
    pub queries: Queries,
    pub partitions: Arc<Partitions>,
    pub scheduler: Arc<Scheduler>,
    pub runs: Arc<Runs>,
    pub routes: Arc<Routes>,
    pub order: Order,
    pub process: Uuid,
    pub report: Arc<Report>,
    pub work: Work,
}

impl ParkedSource {
    pub async fn run(self, pulse: Pulse) {
        let mut backoff = Backoff::default();
        let mut clock = ClockCheck { followed: TimeDelta::zero(), next: Instant::now() };
        loop {
            pulse.beat();
            let began = Instant::now();
            match self.pass(&mut clock).await.inspect(|_| self.work.succeeded()) {
                Ok(0) => tokio::time::sleep(SHORTEST_PAUSE).await,
                Ok(_) => {}
                Err(error) => {
                    self.report.trouble("could not look for due retries", &error);
                    self.work.database_failed(&error);
                    backoff.wait().await;
                }
            }
            let tick = if self.runs.expects_more_after(began) { TICK_WHILE_EXPECTING } else { TICK };
            let _ = tokio::time::timeout(tick, self.runs.news.notified()).await;
        }
    }

    /// Returns how many messages it has loaded.
    async fn pass(&self, clock: &mut ClockCheck) -> sqlx::Result<usize> {
        let partitions = self.partitions.active();
        if partitions.is_empty() {
            return Ok(0);
        }
        let numbers: Vec<i32> = partitions.iter().map(|partition| partition.number.into()).collect();
        self.follow_clock(&numbers, clock).await?;
        let due = self.queries.due(&numbers, &self.runs.full_kinds(), self.runs.room.messages).await?;
        let runs: Vec<_> = due.iter().filter_map(|head| self.begin_run(head, &partitions)).collect();
        if runs.is_empty() {
            return Ok(0);
        }

        let room = self.runs.room_for_followers(runs.len());
        let followers = if self.order == Order::None { 0 } else { room.messages };
        let heads: Vec<&str> = runs.iter().map(|(head, ..)| *head).collect();
        let mut rows = self.queries.load(&heads, followers, room.bytes).await?;
        rows.sort_unstable_by_key(|row| (row.run, row.place));
        let (mut rows, mut jobs) = (rows.into_iter().peekable(), Vec::new());
        for (number, (_, partition, mut run)) in (1..).zip(runs) {
            let mut of_run: Vec<_> = std::iter::from_fn(|| rows.next_if(|row| row.run == number)).collect();
            of_run.truncate(of_run.iter().take_while(|row| row.may_run).count());
            of_run.iter().skip(1).for_each(|row| run.add_follower(row.body.len()));
            let run = Arc::new(run);
            let job = |row| Job::new(partition, run.lane, self.receive(row), Origin::Parked(run.clone()));
            jobs.extend(of_run.into_iter().map(job));
        }
        let loaded = jobs.len();
        self.scheduler.push(jobs);
        Ok(loaded)
    }

    async fn follow_clock(&self, partitions: &[i32], last: &mut ClockCheck) -> sqlx::Result<()> {
        let (set_back, began) = (self.queries.clock_set_back(), Instant::now());
        if set_back != last.followed || began >= last.next {
            self.queries.follow_clock(partitions, set_back - last.followed).await?;
            // It reads every waiting retry, so it comes less often while there are very many.
            let pause = (began.elapsed() * 50).clamp(CLOCK_CHECK, CLOCK_CHECK * 12);
            *last = ClockCheck { followed: set_back, next: Instant::now() + pause };
        }
        Ok(())
    }

    fn begin_run<'a>(
        &self,
        head: &'a DueRow,
        partitions: &'a [Arc<OwnedPartition>],
    ) -> Option<(&'a str, &'a Arc<OwnedPartition>, Run)> {
        let partition = partitions.iter().find(|partition| i32::from(partition.number) == head.partition)?;
        let aggregate = head.aggregate_type.as_deref().zip(head.aggregate_id.as_deref());
        let lane = lane_of(self.order, partition.number, aggregate, &head.message_id);
        Some((&head.message_id, partition, self.runs.begin(lane, &head.kind, head.bytes.unsigned_abs() as usize)?))
    }

    fn receive(&self, row: LoadedRow) -> Received {
        let unfinished = row.running_in.map(|process| match row.running_alone {
            _ if process == self.process => Unfinished::Here,
            true => Unfinished::ElsewhereAlone,
            false => Unfinished::Elsewhere,
        });
        let [attempts, strikes, crashes] = [row.attempts, row.strikes, row.crashes].map(i32::unsigned_abs);
        let (now, age) = (Instant::now(), Duration::try_from_secs_f64(row.seconds_since_update).unwrap_or_default());
        let parked = ParkedRow {
            version: row.updated_at,
            history: History { attempts, strikes, crashes, unfinished },
            failed_at: (attempts > 0).then(|| now.checked_sub(age).unwrap_or(now)),
            is_reused: row.is_reused,
        };
        let message =
            Received::new(&self.routes, row.body.into(), row.traceparent, row.stream_sequence, row.enqueued_at);
        let (id, delivered_at, fingerprint) = (row.message_id, row.delivered_at, row.fingerprint);
        Received { id, delivered_at, fingerprint, parked: Some(parked), ..message }
    }
}
