//! What keeps failing in one relay or consumer, and what should be done about it by now.
//!
//! Each piece of work says when it fails and when it works again. Nothing here depends on what the error is: work that
//! goes on failing gets new connections, and then its lead or its partitions are given up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::cause::{Cause, Server};
use super::describe::with_remedy;
use crate::broker::BrokerError;

const RECONNECT_AFTER: Duration = Duration::from_secs(3);
/// New connections interrupt healthy work too, so they become rarer while the trouble lasts.
const RECONNECT_AT_LEAST_EVERY: Duration = Duration::from_secs(12);
pub const STEP_DOWN_AFTER: Duration = Duration::from_secs(8);
/// Work that has not failed for this long is no longer being tried. Every retry comes sooner.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);
/// Work that fails is tried again within this time, unless something else is in its way.
const RETRIED_WITHIN: Duration = Duration::from_secs(3);
/// Work may fail only when its deadline has passed. Its trouble then began with its last success, up to this long ago.
const LONGEST_DEADLINE: Duration = Duration::from_secs(7);
/// Trouble that is over still explains the backlog that it has left.
const REMEMBERED_FOR: Duration = Duration::from_secs(300);
/// A restart reads the environment again, which may have a new password.
const RESTART_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// A restart has just been tried. Restarts that come sooner would make Kubernetes wait between them.
const RESTART_AFTER_REFUSED_START: Duration = Duration::from_secs(900);
/// How many spells of trouble are remembered after the same work has begun to fail again, and the shortest.
const EARLIER_SPELLS: (usize, Duration) = (50, Duration::from_secs(1));
const MOST_REPORTED: usize = 300;
const LONGEST_ERROR: usize = 1000;

/// The tasks that wait for a server before any work begins.
pub const START: [&str; 2] = ["waiting for PostgreSQL", "waiting for NATS"];

/// One program's. Clones share their state.
#[derive(Debug, Clone, Default)]
pub struct Troubles(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    entries: Mutex<BTreeMap<Key, Entry>>,
    /// Entries that had ended when their work failed again, latest first.
    earlier: Mutex<VecDeque<(Key, Entry)>>,
    /// Something has begun, ended or got another cause since the last report was taken.
    has_news: AtomicBool,
}

/// A queue, if the work is for only one, and a task.
type Key = (Option<String>, String);

#[derive(Debug)]
struct Entry {
    cause: Cause,
    error: String,
    since: Instant,
    failed_at: Instant,
    ended_at: Option<Instant>,
    /// An attempt is still under way, which new connections or stepping down would throw away.
    is_waiting: bool,
    /// Gone once the work that failed has been dropped, with its partition or its lead.
    work: Weak<Mutex<Option<Instant>>>,
    /// What failed is gone, so reports show it as over. If it comes back and fails again, the same spell goes on.
    is_left: bool,
}

/// One piece of work that can fail.
#[derive(Debug, Clone)]
pub struct Work {
    troubles: Troubles,
    key: Key,
    succeeded_at: Arc<Mutex<Option<Instant>>>,
}

/// As reports get it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trouble {
    pub queue: Option<String>,
    pub task: String,
    pub cause: Cause,
    pub error: String,
    /// From its start to its end, or to its latest failure.
    pub seconds: f64,
    pub ended_seconds_ago: Option<f64>,
}

impl Entry {
    /// Returns whether that is news.
    fn leave(&mut self, now: Instant) -> bool {
        let is_news = self.ended_at.is_none() && !self.is_left && now - self.failed_at > RETRIED_WITHIN;
        self.is_left |= is_news;
        is_news
    }

    /// For how long it has been failing, counted from `from` at the earliest.
    fn lasted(&self, from: Instant) -> Duration {
        let is_failing = self.ended_at.is_none() && !self.is_waiting;
        if is_failing { self.failed_at.saturating_duration_since(self.since.max(from)) } else { Duration::ZERO }
    }
}

impl Work {
    pub fn failed(&self, cause: Cause, error: &str) {
        self.failed_at(cause, error, Instant::now(), false);
    }

    pub fn database_failed(&self, error: &sqlx::Error) {
        let words = error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned());
        self.failed(Cause::of_database(error), &with_remedy(words));
    }

    pub fn broker_failed(&self, error: &BrokerError) {
        self.failed(Cause::of_broker(error), &error.to_string());
    }

    /// For an attempt that is slow, but has a deadline of its own. It is reported, and nothing is done about it yet.
    pub fn waits_for_broker(&self, error: &BrokerError) {
        self.failed_at(Cause::of_broker(error), &error.to_string(), Instant::now(), true);
    }

    fn failed_at(&self, cause: Cause, error: &str, now: Instant, is_waiting: bool) {
        let mut entries = self.troubles.entries(now);
        let earlier = entries.get(&self.key).filter(|entry| entry.ended_at.is_none());
        if earlier.is_none_or(|entry| entry.cause != cause || entry.is_left) {
            self.troubles.0.has_news.store(true, Ordering::Relaxed);
        }
        let worked_at = self.succeeded_at.lock().unwrap().filter(|time| now - *time < LONGEST_DEADLINE);
        let since = earlier.map_or(worked_at.unwrap_or(now), |entry| entry.since);
        let error = error[..error.floor_char_boundary(LONGEST_ERROR)].to_owned();
        let (work, is_left) = (Arc::downgrade(&self.succeeded_at), false);
        let entry = Entry { cause, error, since, failed_at: now, ended_at: None, is_waiting, work, is_left };
        self.replace(&mut entries, entry);
    }

    /// A short spell must not wipe out the long one before it, which is what explains the backlog.
    fn replace(&self, entries: &mut BTreeMap<Key, Entry>, entry: Entry) {
        let replaced = entries.insert(self.key.clone(), entry);
        if let Some(spell) = replaced.filter(|old| old.ended_at.is_some_and(|end| end - old.since >= EARLIER_SPELLS.1))
        {
            let mut earlier = self.troubles.0.earlier.lock().unwrap();
            earlier.push_front((self.key.clone(), spell));
            earlier.truncate(EARLIER_SPELLS.0);
        }
    }

    /// Call it only on proof that what failed works, or a fault that comes and goes would never count as lasting.
    pub fn succeeded(&self) {
        *self.succeeded_at.lock().unwrap() = Some(Instant::now());
        let mut entries = self.troubles.0.entries.lock().unwrap();
        if let Some(entry) = entries.get_mut(&self.key).filter(|entry| entry.ended_at.is_none()) {
            // A success that comes late, behind other trouble, must not make this trouble look like that one's cause.
            entry.ended_at = Some(Instant::now().min(entry.failed_at + RETRIED_WITHIN));
            self.troubles.0.has_news.store(true, Ordering::Relaxed);
        }
    }

    /// It is not being tried for now, so its next failure did not begin with its last success.
    pub fn rests(&self) {
        *self.succeeded_at.lock().unwrap() = None;
    }

    /// Nothing that has failed is left to be tried again, which counts as if this had been dropped.
    pub fn has_nothing_to_retry(&self) {
        if self.troubles.0.entries.lock().unwrap().get_mut(&self.key).is_some_and(|entry| entry.leave(Instant::now())) {
            self.troubles.0.has_news.store(true, Ordering::Relaxed);
        }
    }

    /// Records trouble that is over by the time that it is noticed.
    pub fn recovered_from(&self, cause: Cause, error: &str, since: Instant) {
        let (error, now) = (error.to_owned(), Instant::now());
        let (is_waiting, work, is_left) = (false, Weak::new(), false);
        let entry = Entry { cause, error, since, failed_at: now, ended_at: Some(now), is_waiting, work, is_left };
        self.replace(&mut self.troubles.entries(now), entry);
        self.troubles.0.has_news.store(true, Ordering::Relaxed);
    }

    /// Its latest error, while it fails.
    pub fn error(&self) -> Option<String> {
        let entries = self.troubles.entries(Instant::now());
        entries.get(&self.key).filter(|entry| entry.ended_at.is_none()).map(|entry| entry.error.clone())
    }

    /// For how long it has been failing, counted from `from` at the earliest.
    pub fn lasted(&self, from: Instant) -> Duration {
        self.troubles.entries(Instant::now()).get(&self.key).map_or(Duration::ZERO, |entry| entry.lasted(from))
    }
}

impl Troubles {
    /// `task` says in a few words what the work is.
    pub fn work(&self, queue: Option<&str>, task: impl Into<String>) -> Work {
        Work { troubles: self.clone(), key: (queue.map(str::to_owned), task.into()), succeeded_at: Arc::default() }
    }

    fn entries(&self, now: Instant) -> MutexGuard<'_, BTreeMap<Key, Entry>> {
        let mut entries = self.0.entries.lock().unwrap();
        entries.retain(|_, entry| {
            if entry.work.strong_count() == 0 && entry.leave(now) {
                self.0.has_news.store(true, Ordering::Relaxed);
            }
            if entry.ended_at.is_none() && now - entry.failed_at > ABANDONED_AFTER {
                entry.ended_at = Some(entry.failed_at);
                self.0.has_news.store(true, Ordering::Relaxed);
            }
            entry.ended_at.is_none_or(|ended| now - ended < REMEMBERED_FOR)
        });
        entries
    }

    /// Whether work has failed for long enough on the connections to `server` that were made at `connected_at`.
    pub fn wants_reconnect(&self, server: Server, connected_at: Instant) -> bool {
        self.entries(Instant::now()).values().filter(|entry| entry.cause.server() == Some(server)).any(|entry| {
            let patience = ((entry.failed_at - entry.since) / 2).clamp(RECONNECT_AFTER, RECONNECT_AT_LEAST_EVERY);
            // One stream's refusal must not go on interrupting the other queues.
            let is_settled =
                matches!(entry.cause, Cause::StreamFull | Cause::StreamRefused) && connected_at > entry.since;
            entry.lasted(connected_at) >= patience && !is_settled
        })
    }

    /// For how long some work has been failing on either server.
    pub fn longest(&self) -> Duration {
        let entries = self.entries(Instant::now());
        let on_servers = entries.values().filter(|entry| entry.cause.server().is_some());
        on_servers.map(|entry| entry.lasted(entry.since)).max().unwrap_or_default()
    }

    /// Why a restart could help, if it could.
    pub fn wants_restart(&self) -> Option<String> {
        self.entries(Instant::now()).iter().find_map(|((_, task), entry)| {
            let patience = if START.contains(&&**task) { RESTART_AFTER_REFUSED_START } else { RESTART_AFTER_REFUSAL };
            let lasted = entry.lasted(entry.since);
            (matches!(entry.cause, Cause::DatabaseLogin | Cause::BrokerLogin) && lasted >= patience)
                .then(|| format!("the login has been refused for {} s: {}", lasted.as_secs(), entry.error))
        })
    }

    /// Whether the list has changed in more than its times since this was last asked.
    pub fn take_news(&self) -> bool {
        self.0.has_news.swap(false, Ordering::Relaxed)
    }

    /// Those that last come first.
    pub fn list(&self) -> Vec<Trouble> {
        let now = Instant::now();
        let entries = self.entries(now);
        let describe = |((queue, task), entry): (&Key, &Entry)| Trouble {
            queue: queue.clone(),
            task: task.clone(),
            cause: entry.cause,
            error: entry.error.clone(),
            seconds: (entry.ended_at.unwrap_or(entry.failed_at) - entry.since).as_secs_f64(),
            ended_seconds_ago: entry
                .ended_at
                .or(entry.is_left.then_some(entry.failed_at))
                .map(|ended| (now - ended).as_secs_f64()),
        };
        let mut earlier = self.0.earlier.lock().unwrap();
        earlier.retain(|(_, spell)| spell.ended_at.is_some_and(|ended| now - ended < REMEMBERED_FOR));
        let spells = earlier.iter().map(|(key, spell)| (key, spell));
        let mut list: Vec<_> = entries.iter().chain(spells).map(describe).collect();
        list.sort_by_key(|trouble| (trouble.ended_seconds_ago.is_some(), trouble.cause));
        list.truncate(MOST_REPORTED);
        list
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fail_for(work: &Work, cause: Cause, start: Instant, seconds: std::ops::RangeInclusive<u64>) {
        seconds.for_each(|second| work.failed_at(cause, "no", start + Duration::from_secs(second), false));
    }

    #[test]
    fn whatever_the_error_work_that_goes_on_failing_gets_new_connections_ever_more_rarely() {
        let (troubles, start) = (Troubles::default(), Instant::now());
        let (work, mut connected_at, mut reconnects) = (troubles.work(None, "reading"), start, Vec::new());
        for second in 0..60 {
            fail_for(&work, Cause::DatabaseError, start, second..=second);
            assert!(!troubles.wants_reconnect(Server::Broker, start));
            if troubles.wants_reconnect(Server::Database, connected_at) {
                connected_at = start + Duration::from_secs(second);
                reconnects.push(second);
            }
        }
        assert_eq!(reconnects, [3, 6, 12, 24, 36, 48]);
        assert!(troubles.longest() > STEP_DOWN_AFTER && troubles.wants_restart().is_none());
        work.succeeded();
        assert!(!troubles.wants_reconnect(Server::Database, start) && troubles.longest().is_zero());
    }

    #[test]
    fn one_failure_does_not_last_and_a_failing_handler_is_no_reason_to_step_down() {
        let (troubles, start) = (Troubles::default(), Instant::now());
        fail_for(&troubles.work(None, "reading"), Cause::BrokerError, start, 0..=0);
        fail_for(&troubles.work(None, "Paid"), Cause::HandlerFailing, start, 0..=20);
        assert!(troubles.longest().is_zero());
        let is_over = Vec::from_iter(troubles.list().iter().map(|trouble| trouble.ended_seconds_ago.is_some()));
        assert_eq!(is_over, [false, true]);
    }

    #[test]
    fn a_failure_counts_from_the_last_success_unless_the_work_has_rested_since() {
        for has_rested in [false, true] {
            let (troubles, start) = (Troubles::default(), Instant::now());
            let work = troubles.work(None, "publishing");
            work.succeeded();
            if has_rested {
                work.rests();
            }
            fail_for(&work, Cause::BrokerError, Instant::now(), 5..=5);
            assert_eq!(troubles.wants_reconnect(Server::Broker, start), !has_rested);
        }
    }

    #[test]
    fn an_attempt_that_is_under_way_is_reported_and_left_alone_until_it_fails() {
        let (troubles, start) = (Troubles::default(), Instant::now());
        let work = troubles.work(None, "reading");
        fail_for(&work, Cause::BrokerError, start, 0..=0);
        work.failed_at(Cause::BrokerError, "slow", start + Duration::from_secs(9), true);
        assert_eq!(troubles.list()[0].seconds, 9.0);
        assert!(!troubles.wants_reconnect(Server::Broker, start) && troubles.longest().is_zero());
        fail_for(&work, Cause::BrokerError, start, 10..=10);
        assert!(troubles.wants_reconnect(Server::Broker, start) && troubles.longest() > STEP_DOWN_AFTER);
    }

    #[test]
    fn a_short_spell_does_not_wipe_out_the_long_one_before_it() {
        let (troubles, start) = (Troubles::default(), Instant::now() - Duration::from_secs(6));
        let work = troubles.work(None, "reading");
        fail_for(&work, Cause::DatabaseError, start, 0..=5);
        work.succeeded();
        work.failed(Cause::BrokerError, "no");
        let spells = Vec::from_iter(troubles.list().iter().map(|spell| (spell.cause, spell.seconds > 5.0)));
        assert_eq!(spells, [(Cause::BrokerError, false), (Cause::DatabaseError, true)]);
    }

    #[test]
    fn trouble_is_reported_as_over_while_what_failed_is_gone() {
        let (troubles, start) = (Troubles::default(), Instant::now() - Duration::from_secs(9));
        let lasting = || {
            let lasting = troubles.list().into_iter().filter(|trouble| trouble.ended_seconds_ago.is_none());
            Vec::from_iter(lasting.map(|trouble| (trouble.task, trouble.seconds as u64)))
        };
        let [dropped, emptied, slow, just_dropped] = ["dropped", "emptied", "slow", "just"].map(|task| {
            let work = troubles.work(None, task);
            fail_for(&work, Cause::DatabaseError, start, 0..=if task == "just" { 9 } else { 5 });
            work
        });
        drop((dropped, just_dropped));
        emptied.has_nothing_to_retry();
        assert_eq!(lasting(), [("just".into(), 9), ("slow".into(), 5)]);
        slow.succeeded();
        troubles.work(None, "dropped").failed(Cause::DatabaseError, "no");
        assert_eq!(lasting(), [("dropped".into(), 9), ("just".into(), 9)]);
    }

    #[test]
    fn a_refused_login_asks_for_a_restart_unless_one_has_just_been_tried() {
        let (troubles, start) = (Troubles::default(), Instant::now());
        fail_for(&troubles.work(None, START[0]), Cause::DatabaseLogin, start, 0..=60);
        assert_eq!(troubles.wants_restart(), None);
        fail_for(&troubles.work(None, "connecting"), Cause::BrokerLogin, start, 30..=60);
        assert_eq!(troubles.wants_restart().unwrap(), "the login has been refused for 30 s: no");
    }
}
