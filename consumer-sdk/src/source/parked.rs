//! Feeds parked messages into the lanes when they are due. Retries run from the database, not from the broker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use jetbox_runtime::recovery::PATIENCE;
use jetbox_runtime::timing::{Backoff, Rescan};

use super::context::Context;
use crate::api::Order;
use crate::decide::{History, Unfinished};
use crate::inbound::{ParkedRow, Received, Size};
use crate::instance::Instance;
use crate::schedule::{Job, Origin, lane_of};
use crate::store::{DueRow, LoadedRow, Store, TenantPage};

/// Between two searches. An operator's retry, or one after a long back-off, is late by up to this much.
const TICK: Duration = Duration::from_millis(750);
/// Between two searches while a message is known to be due soon.
const TICK_WHILE_EXPECTING: Duration = Duration::from_millis(100);
/// After a search that found nothing. It limits the rate of searches, however often the task is woken.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// The database's clock can jump ahead and back again between two renewals. So the due times are checked this often
/// even if no jump was seen.
const CLOCK_CHECK: Duration = Duration::from_secs(5);
/// How many kinds that have a tenant one search visits. The next search goes on after the last of them.
const KINDS_AT_ONCE: usize = 256;

/// Where the next search goes on.
#[derive(Default)]
struct Search {
    last_kind: String,
    /// No message is known to have fallen due before this. One whose commit was slow is found by the next rescan.
    since: Option<DateTime<Utc>>,
    rescan: Rescan,
}

pub(crate) async fn load_due(context: Arc<Context>) {
    let Context { instance, runs, .. } = &*context;
    let work = instance.work("looking for due retries");
    let pulse = instance.settings.health.watch("the search for due retries", PATIENCE);
    let mut backoff = Backoff::default();
    let mut clock = ClockCheck { followed: TimeDelta::zero(), next: Instant::now() };
    let mut search = Search::default();
    loop {
        pulse.beat();
        let began = Instant::now();
        match pass(&context, &mut clock, &mut search).await.inspect(|_| work.succeeded()) {
            // With little memory free, the next search would load too few messages to be worth its cost.
            Ok(loaded) if loaded == 0 || runs.is_crowded() => tokio::time::sleep(SHORTEST_PAUSE).await,
            Ok(_) => {}
            Err(error) => {
                instance.report.trouble("could not look for due retries", &error);
                work.database_failed(&error);
                backoff.wait().await;
            }
        }
        let tick = if runs.expects_more_after(began) { TICK_WHILE_EXPECTING } else { TICK };
        let _ = tokio::time::timeout(tick, runs.news.notified()).await;
    }
}

/// Loads each due message that fits in memory, with the messages that it holds. Returns how many it has loaded.
async fn pass(context: &Context, clock: &mut ClockCheck, search: &mut Search) -> sqlx::Result<usize> {
    let Search { last_kind, since, rescan } = search;
    let Context { instance, store, runs, .. } = context;
    let (partitions, order) = (context.partitions.active(), instance.settings.order);
    if partitions.is_empty() {
        return Ok(0);
    }
    let numbers: Vec<i32> = partitions.iter().map(|partition| partition.number.into()).collect();
    clock.follow(store, &numbers).await?;
    if runs.is_crowded() {
        context.scheduler.drop_held_back();
    }
    let room = runs.room_for_tenants();
    let most_kinds = room.messages.min(KINDS_AT_ONCE);
    let page = TenantPage { after: last_kind, kinds: most_kinds, messages: room.messages };
    let full = runs.full_kinds();
    let find = |is_due: bool| store.due(&numbers, &full, runs.limit.messages, page, since.filter(|_| !is_due));
    let due;
    (due, *since) = rescan.run(find).await?;
    let begin_run = |head: DueRow| {
        let partition = partitions.iter().find(|partition| partition.number == head.partition)?;
        let aggregate = head.aggregate_type.as_deref().zip(head.aggregate_id.as_deref());
        let sharing = head.sharing.map(|kinds| kinds.unsigned_abs() as usize);
        let share = sharing.map(|kinds| Size { messages: room.messages / kinds, bytes: room.bytes / kinds });
        // A kind that finds the memory full must be the first in the next search.
        if share.is_some() && runs.has_room_for_tenants() {
            last_kind.clone_from(&head.kind);
        }
        let run =
            runs.begin(lane_of(order, head.partition, aggregate, &head.message_id), head.kind, head.bytes, share)?;
        // After a full page, more kinds may be due.
        if sharing == Some(most_kinds) {
            runs.news.notify_one();
        }
        Some((head.message_id, (partition, run)))
    };
    let (heads, begun): (Vec<_>, Vec<_>) = due.into_iter().filter_map(begin_run).unzip();
    if heads.is_empty() {
        return Ok(0);
    }

    let limit = runs.limit_for_followers(heads.len());
    let mut rows = store.load(&heads, if order == Order::None { 0 } else { limit.messages }, limit.bytes).await?;
    rows.sort_unstable_by_key(|row| (row.run, row.place));
    let (mut rows, mut jobs) = (rows.into_iter().peekable(), Vec::new());
    for (number, (partition, mut run)) in (1..).zip(begun) {
        let mut of_run: Vec<_> = std::iter::from_fn(|| rows.next_if(|row| row.run == number)).collect();
        of_run.truncate(of_run.iter().take_while(|row| row.may_run).count());
        let mut messages = Vec::from_iter(of_run.into_iter().map(|row| receive(instance, row)));
        // Another tenant's message could wait for a long time, in memory that is counted as this tenant's.
        messages.truncate(messages.iter().take_while(|one| one.tenant.key == messages[0].tenant.key).count());
        messages.iter().skip(1).for_each(|message| run.add_follower(message.body.len()));
        let run = Arc::new(run);
        let job = |message| Job::new(partition, run.lane, message, Origin::Parked(run.clone()));
        jobs.extend(messages.into_iter().map(job));
    }
    let loaded = jobs.len();
    context.scheduler.push(jobs);
    Ok(loaded)
}

fn receive(instance: &Instance, row: LoadedRow) -> Received {
    let unfinished = row.running_in.map(|process| match row.running_alone {
        _ if process == instance.process => Unfinished::Here,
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
    let new = Received::new(&instance.routes, row.body.into(), row.traceparent, row.stream_sequence, row.enqueued_at);
    let (id, delivered_at, fingerprint) = (row.message_id, row.delivered_at, row.fingerprint);
    Received { id, delivered_at, fingerprint, parked: Some(parked), ..new }
}

/// Keeps retries on time when the database's clock is set back, which would otherwise delay them by as much.
struct ClockCheck {
    /// By how much the due times have been moved back so far.
    followed: TimeDelta,
    next: Instant,
}

impl ClockCheck {
    async fn follow(&mut self, store: &Store, partitions: &[i32]) -> sqlx::Result<()> {
        let (set_back, began) = (store.session.clock_set_back(), Instant::now());
        if set_back != self.followed || began >= self.next {
            store.follow_clock(partitions, set_back - self.followed).await?;
            // The statement reads every waiting retry, so it runs less often when it is slow.
            let pause = (began.elapsed() * 50).clamp(CLOCK_CHECK, CLOCK_CHECK * 12);
            *self = Self { followed: set_back, next: Instant::now() + pause };
        }
        Ok(())
    }
}
