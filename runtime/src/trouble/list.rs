//! The list of what is failing in one relay or consumer, and for how long.
//!
//! Each piece of work says when it fails, and when it works again. The time between is an *episode*. Recovery goes by
//! an episode's length and not by its error, so it also covers errors that nobody foresaw: work that keeps failing gets
//! new connections, and then the program gives up its lead or its partitions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::cause::{Cause, Server};
use super::describe::with_remedy;
use crate::broker::BrokerError;

const RECONNECT_AFTER: Duration = Duration::from_secs(3);
/// New connections interrupt healthy work too, so they become rarer while the trouble lasts.
const RECONNECT_AT_LEAST_EVERY: Duration = Duration::from_secs(12);
/// For how long attempts that are under way can put off a reconnect.
const RECONNECT_DESPITE_WAITS_AFTER: Duration = Duration::from_secs(24);
pub const STEP_DOWN_AFTER: Duration = Duration::from_secs(8);
/// An episode ends if its work has not failed for this long. Every retry comes sooner, so the work is no longer being
/// tried.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);
/// Work that fails is tried again within this time, unless something else is in its way.
const RETRIED_WITHIN: Duration = Duration::from_secs(3);
/// Work may fail only when its deadline passes, long after the trouble began. So an episode counts from the last
/// success, if that was within this time.
const LONGEST_DEADLINE: Duration = Duration::from_secs(7);
/// An episode is kept for this long after its end, because it explains the backlog that it has left.
const REMEMBERED_FOR: Duration = Duration::from_secs(300);
/// Liveness fails after a login has been refused for this long. A restart reads the environment again, which may have a
/// new password.
const RESTART_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// The same for a login that has been refused since the start. A restart has then just been tried, and frequent
/// restarts would make Kubernetes back off.
const RESTART_AFTER_REFUSED_START: Duration = Duration::from_secs(900);
/// How many ended episodes are kept after their work has begun to fail again.
const MOST_EARLIER: usize = 50;
/// A shorter episode is not kept then.
const SHORTEST_EARLIER: Duration = Duration::from_secs(1);
const MOST_REPORTED: usize = 300;
const LONGEST_ERROR: usize = 1000;

/// The tasks that wait for a server before any work begins.
pub const START: [&str; 2] = ["waiting for PostgreSQL", "waiting for NATS"];

/// The trouble list of one program. Clones share their state.
#[derive(Debug, Clone, Default)]
pub struct Troubles(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// The latest episode of each piece of work.
    entries: BTreeMap<Key, Entry>,
    /// Episodes that had ended when their work failed again, the latest first.
    earlier: VecDeque<(Key, Entry)>,
    /// Whether an episode has begun, ended or changed its cause since [`Troubles::take_news`].
    has_news: bool,
}

/// Identifies a piece of work by its queue, if it has one, and its task.
type Key = (Option<String>, String);

/// One episode.
#[derive(Debug)]
struct Entry {
    cause: Cause,
    error: String,
    /// When the work began to fail, whatever the cause. Reconnecting and stepping down count from here.
    since: Instant,
    /// When the server of `cause` began to fail it. Reports count from here, so that one database error at the end of a
    /// broker outage does not look like a long failure of the database.
    server_since: Instant,
    failed_at: Instant,
    ended_at: Option<Instant>,
    /// An attempt is still under way. Recovery leaves it alone, because new connections or stepping down would throw it
    /// away.
    is_waiting: bool,
    /// Shows whether the [`Work`] still exists. It is dropped with its partition or its lead.
    work: Weak<Mutex<Option<Instant>>>,
    /// The work that failed is gone, so reports show the episode as over. If the work comes back and fails again, the
    /// same episode goes on.
    is_orphaned: bool,
}

/// One piece of work that can fail.
#[derive(Debug, Clone)]
pub struct Work {
    troubles: Troubles,
    key: Key,
    succeeded_at: Arc<Mutex<Option<Instant>>>,
}

/// An episode, as reports get it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trouble {
    pub queue: Option<String>,
    pub task: String,
    pub cause: Cause,
    pub error: String,
    /// From when the server of `cause` began to fail the work, to the end or to the latest failure.
    pub seconds: f64,
    pub ended_seconds_ago: Option<f64>,
}

impl Entry {
    fn new(cause: Cause, error: &str, since: Instant, failed_at: Instant) -> Self {
        let error = error[..error.floor_char_boundary(LONGEST_ERROR)].to_owned();
        let (ended_at, is_waiting, work, is_orphaned) = Default::default();
        Self { cause, error, since, server_since: since, failed_at, ended_at, is_waiting, work, is_orphaned }
    }

    /// Marks the episode as orphaned, unless its work failed so recently that it may be about to come back. Returns
    /// whether that changed it.
    fn orphan(&mut self, now: Instant) -> bool {
        let is_news = self.ended_at.is_none() && !self.is_orphaned && now - self.failed_at > RETRIED_WITHIN;
        self.is_orphaned |= is_news;
        is_news
    }

    /// When it ended, as reports show it.
    fn shown_end(&self) -> Option<Instant> {
        self.ended_at.or(self.is_orphaned.then_some(self.failed_at))
    }

    /// For how long it has been failing, counted from `from` at the earliest.
    fn lasted(&self, from: Instant) -> Duration {
        let is_failing = self.ended_at.is_none() && !self.is_waiting;
        if is_failing { self.failed_at.saturating_duration_since(self.since.max(from)) } else { Duration::ZERO }
    }
}

impl State {
    /// Whether slow attempts with `server` are under way, or have just succeeded. Starting them all again because of
    /// other work would add to the load that makes them slow.
    fn waits_for(&self, server: Server, now: Instant) -> bool {
        let is_recent = |entry: &Entry| now - entry.ended_at.unwrap_or(entry.failed_at) < RETRIED_WITHIN;
        self.entries.values().any(|entry| entry.is_waiting && entry.cause.server() == Some(server) && is_recent(entry))
    }

    /// Keeps the episode that `entry` replaces. A short one must not wipe out the long one before it, which is what
    /// explains the backlog.
    fn insert(&mut self, key: &Key, entry: Entry) {
        let is_kept = |old: &Entry| old.ended_at.is_some_and(|end| end - old.server_since >= SHORTEST_EARLIER);
        if let Some(old) = self.entries.insert(key.clone(), entry).filter(is_kept) {
            self.earlier.push_front((key.clone(), old));
            self.earlier.truncate(MOST_EARLIER);
        }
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

    /// Keeps an episode with the broker going during an attempt that has a deadline of its own. Recovery does nothing
    /// about it until it fails. A wait starts no episode, because a healthy cluster can take seconds too.
    pub fn waits_for_broker(&self, error: &BrokerError) {
        let is_going_on = |entry: &Entry| entry.ended_at.is_none() && entry.cause.server() == Some(Server::Broker);
        if self.troubles.state(Instant::now()).entries.get(&self.key).is_some_and(is_going_on) {
            self.failed_at(Cause::of_broker(error), &error.to_string(), Instant::now(), true);
        }
    }

    fn failed_at(&self, cause: Cause, error: &str, now: Instant, is_waiting: bool) {
        let state = &mut *self.troubles.state(now);
        let earlier = state.entries.get_mut(&self.key).filter(|entry| entry.ended_at.is_none());
        state.has_news |= earlier.as_ref().is_none_or(|entry| entry.cause != cause || entry.is_orphaned);
        let worked_at = self.succeeded_at.lock().unwrap().filter(|time| now - *time < LONGEST_DEADLINE);
        let (since, server_since) = match earlier {
            Some(entry) if entry.cause.server() == cause.server() => (entry.since, entry.server_since),
            Some(entry) => {
                // The other server's part stays on the list as an ended episode, since it explains the backlog.
                entry.ended_at = Some(entry.failed_at);
                (entry.since, now)
            }
            None => (worked_at.unwrap_or(now), worked_at.unwrap_or(now)),
        };
        let work = Arc::downgrade(&self.succeeded_at);
        state.insert(&self.key, Entry { since, is_waiting, work, ..Entry::new(cause, error, server_since, now) });
    }

    /// Ends the episode. Call this only on proof that what failed now works, or a fault that comes and goes would never
    /// count as lasting.
    pub fn succeeded(&self) {
        *self.succeeded_at.lock().unwrap() = Some(Instant::now());
        let state = &mut *self.troubles.0.lock().unwrap();
        if let Some(entry) = state.entries.get_mut(&self.key).filter(|entry| entry.ended_at.is_none()) {
            // Other trouble may have delayed this success. Counting that delay would make this episode look like the
            // cause of the other.
            entry.ended_at = Some(Instant::now().min(entry.failed_at + RETRIED_WITHIN));
            state.has_news = true;
        }
    }

    /// Says that the work is not being tried for now, so its next episode must not count from its last success.
    pub fn goes_idle(&self) {
        *self.succeeded_at.lock().unwrap() = None;
    }

    /// Says that whatever failed is gone and will not be tried again. That counts as if this had been dropped.
    pub fn has_nothing_to_retry(&self) {
        let state = &mut *self.troubles.0.lock().unwrap();
        state.has_news |= state.entries.get_mut(&self.key).is_some_and(|entry| entry.orphan(Instant::now()));
    }

    /// Records an episode that was already over when it was noticed.
    pub fn recovered_from(&self, cause: Cause, error: &str, since: Instant) {
        let now = Instant::now();
        let mut state = self.troubles.state(now);
        state.insert(&self.key, Entry { ended_at: Some(now), ..Entry::new(cause, error, since, now) });
        state.has_news = true;
    }

    /// Its latest error, while it fails.
    pub fn error(&self) -> Option<String> {
        let state = self.troubles.state(Instant::now());
        state.entries.get(&self.key).filter(|entry| entry.ended_at.is_none()).map(|entry| entry.error.clone())
    }

    /// For how long it has been failing, counted from `from` at the earliest.
    pub fn lasted(&self, from: Instant) -> Duration {
        self.troubles.state(Instant::now()).entries.get(&self.key).map_or(Duration::ZERO, |entry| entry.lasted(from))
    }
}

impl Troubles {
    /// `task` says in a few words what the work is.
    pub fn work(&self, queue: Option<&str>, task: impl Into<String>) -> Work {
        Work { troubles: self.clone(), key: (queue.map(str::to_owned), task.into()), succeeded_at: Arc::default() }
    }

    /// Locks the list, after ending the episodes whose work is no longer tried, and forgetting old ones.
    fn state(&self, now: Instant) -> MutexGuard<'_, State> {
        let mut state = self.0.lock().unwrap();
        let State { entries, earlier, has_news } = &mut *state;
        for entry in entries.values_mut() {
            *has_news |= entry.work.strong_count() == 0 && entry.orphan(now);
            if entry.ended_at.is_none() && now - entry.failed_at > ABANDONED_AFTER {
                (entry.ended_at, *has_news) = (Some(entry.failed_at), true);
            }
        }
        let is_recent = |entry: &Entry| entry.ended_at.is_none_or(|ended| now - ended < REMEMBERED_FOR);
        entries.retain(|_, entry| is_recent(entry));
        earlier.retain(|(_, entry)| is_recent(entry));
        state
    }

    /// Whether work has failed for long enough on the connections to `server` that were made at `connected_at`.
    pub fn wants_reconnect(&self, server: Server, connected_at: Instant) -> bool {
        let now = Instant::now();
        let state = self.state(now);
        let least = if state.waits_for(server, now) { RECONNECT_DESPITE_WAITS_AFTER } else { RECONNECT_AFTER };
        state.entries.values().filter(|entry| entry.cause.server() == Some(server)).any(|entry| {
            let patience = ((entry.failed_at - entry.since) / 2).min(RECONNECT_AT_LEAST_EVERY).max(least);
            // If one stream is refused, a single reconnect is tried. More would only go on interrupting the other
            // queues.
            let is_settled =
                matches!(entry.cause, Cause::StreamFull | Cause::StreamRefused) && connected_at > entry.since;
            entry.lasted(connected_at) >= patience && !is_settled
        })
    }

    /// The length of the longest episode that is still going on with a server which is not just slow.
    pub fn longest(&self) -> Duration {
        let now = Instant::now();
        let state = self.state(now);
        let is_slow = state.waits_for(Server::Broker, now);
        let counts = |server| server != Server::Broker || !is_slow;
        let on_servers = state.entries.values().filter(|entry| entry.cause.server().is_some_and(counts));
        on_servers.map(|entry| entry.lasted(entry.since)).max().unwrap_or_default()
    }

    /// The reason why a restart could help, if there is one.
    pub fn wants_restart(&self) -> Option<String> {
        self.state(Instant::now()).entries.iter().find_map(|((_, task), entry)| {
            let patience = if START.contains(&&**task) { RESTART_AFTER_REFUSED_START } else { RESTART_AFTER_REFUSAL };
            let lasted = entry.lasted(entry.server_since);
            (matches!(entry.cause, Cause::DatabaseLogin | Cause::BrokerLogin) && lasted >= patience)
                .then(|| format!("the login has been refused for {} s: {}", lasted.as_secs(), entry.error))
        })
    }

    /// Whether the list has changed, other than in its times, since the last call.
    pub fn take_news(&self) -> bool {
        std::mem::take(&mut self.0.lock().unwrap().has_news)
    }

    /// The episodes, with those that are still going on first.
    pub fn list(&self) -> Vec<Trouble> {
        let now = Instant::now();
        let state = self.state(now);
        let describe = |((queue, task), entry): (&Key, &Entry)| Trouble {
            queue: queue.clone(),
            task: task.clone(),
            cause: entry.cause,
            error: entry.error.clone(),
            seconds: (entry.ended_at.unwrap_or(entry.failed_at) - entry.server_since).as_secs_f64(),
            ended_seconds_ago: entry.shown_end().map(|ended| (now - ended).as_secs_f64()),
        };
        let earlier = state.earlier.iter().map(|(key, entry)| (key, entry));
        let mut list: Vec<_> = state.entries.iter().chain(earlier).map(describe).collect();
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
    fn a_failure_counts_from_the_last_success_unless_the_work_has_been_idle_since() {
        for was_idle in [false, true] {
            let (troubles, start) = (Troubles::default(), Instant::now());
            let work = troubles.work(None, "publishing");
            work.succeeded();
            if was_idle {
                work.goes_idle();
            }
            fail_for(&work, Cause::BrokerError, Instant::now(), 5..=5);
            assert_eq!(troubles.wants_reconnect(Server::Broker, start), !was_idle);
        }
    }

    #[test]
    fn a_wait_blames_the_broker_only_after_it_has_failed() {
        let (troubles, slow) = (Troubles::default(), BrokerError::Unavailable("slow".into()));
        let work = troubles.work(None, "reading");
        work.waits_for_broker(&slow);
        assert_eq!(work.error(), None);
        for (cause, expected) in [(Cause::DatabaseError, "no".into()), (Cause::BrokerError, slow.to_string())] {
            work.failed(cause, "no");
            work.waits_for_broker(&slow);
            assert_eq!(work.error(), Some(expected));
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
    fn other_work_that_fails_does_not_throw_away_an_attempt_that_is_under_way_but_for_a_time() {
        let (troubles, start) = (Troubles::default(), Instant::now() - Duration::from_secs(10));
        let (failing, waiting) = (troubles.work(None, "watching"), troubles.work(None, "reading"));
        fail_for(&failing, Cause::BrokerError, start, 0..=10);
        let recovery = || (troubles.wants_reconnect(Server::Broker, start), troubles.longest() > STEP_DOWN_AFTER);
        waiting.failed_at(Cause::BrokerError, "slow", start, true);
        assert_eq!(recovery(), (true, true), "that attempt is long over");
        waiting.failed_at(Cause::BrokerError, "slow", start + Duration::from_secs(20), true);
        assert_eq!(recovery(), (false, false));
        fail_for(&failing, Cause::BrokerError, start, 11..=24);
        assert_eq!(recovery(), (true, false));
    }

    #[test]
    fn a_short_episode_does_not_wipe_out_the_long_one_before_it() {
        let (troubles, start) = (Troubles::default(), Instant::now() - Duration::from_secs(6));
        let work = troubles.work(None, "reading");
        fail_for(&work, Cause::DatabaseError, start, 0..=5);
        work.succeeded();
        work.failed(Cause::BrokerError, "no");
        let episodes = Vec::from_iter(troubles.list().iter().map(|episode| (episode.cause, episode.seconds > 5.0)));
        assert_eq!(episodes, [(Cause::BrokerError, false), (Cause::DatabaseError, true)]);
    }

    #[test]
    fn each_server_is_reported_with_its_own_time_and_recovery_counts_both() {
        let (troubles, start) = (Troubles::default(), Instant::now() - Duration::from_secs(42));
        let work = troubles.work(None, "publishing");
        fail_for(&work, Cause::BrokerUnreachable, start, 0..=39);
        fail_for(&work, Cause::DatabaseBlocked, start, 40..=41);
        fail_for(&work, Cause::DatabaseLogin, start, 42..=42);
        let describe = |one: Trouble| (one.cause, one.seconds, one.ended_seconds_ago.is_some());
        let episodes = Vec::from_iter(troubles.list().into_iter().map(describe));
        assert_eq!(episodes, [(Cause::DatabaseLogin, 2.0, false), (Cause::BrokerUnreachable, 39.0, true)]);
        assert_eq!(troubles.longest(), Duration::from_secs(42));
        assert!(troubles.wants_reconnect(Server::Database, start) && troubles.wants_restart().is_none());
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
