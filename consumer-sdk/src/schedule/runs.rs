//! The parked messages that are in memory, and how many more may be.
//!
//! They are loaded in *runs*. A run's *head* is a message that is due, and its *followers* are the later messages of the
//! aggregate, which the head holds.
//!
//! A consumer has few event types, so each kind of head gets a limit of its own. But it may have any number of tenants. So
//! the kinds that have a tenant share one limit, and each gets a part of what is free when its turn to be loaded comes.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::lanes::LaneKey;
use crate::inbound::Size;

/// While a message is due sooner than this, the database is searched more often.
const SOON: Duration = Duration::from_secs(2);
/// How many followers may be in memory for each head that may be. Long runs are cheaper, because each run ends with a
/// write under its partition's lock, for which the batches wait.
const FOLLOWERS_TO_A_HEAD: usize = 8;
/// For how long a kind is not loaded again after it was dropped from memory, and how many kinds that holds for at once.
const SET_ASIDE_FOR: Duration = Duration::from_secs(2);
const MOST_SET_ASIDE: usize = 2048;

pub(crate) struct Runs {
    /// The limit on the heads of each kind (event type, and whether they have failed), so that a kind which cannot run
    /// leaves memory for the others. All followers together get as many bytes again.
    pub limit: Size,
    loaded: Mutex<Loaded>,
    /// Signalled when it is worth looking for due messages.
    pub news: Notify,
}

#[derive(Default)]
struct Loaded {
    lanes: HashSet<LaneKey>,
    heads: HashMap<String, Heads>,
    /// The heads of all the kinds that have a tenant.
    of_tenants: Size,
    set_aside_until: HashMap<String, Instant>,
    followers: Size,
    last_due_soon: Option<Instant>,
}

#[derive(Default)]
struct Heads {
    used: Size,
    limit: Size,
}

/// A lane has at most one run. The run's jobs share this, and its memory counts as free once the last of them is gone.
pub(crate) struct Run {
    runs: Arc<Runs>,
    pub lane: LaneKey,
    kind: String,
    has_tenant: bool,
    head: Size,
    followers: Size,
    is_cancelled: AtomicBool,
}

impl Runs {
    pub fn new(limit: Size) -> Arc<Self> {
        Arc::new(Self { limit, loaded: Mutex::default(), news: Notify::new() })
    }

    /// The kinds of which no more should be loaded for now.
    pub fn full_kinds(&self) -> Vec<String> {
        let (mut loaded, now) = (self.loaded.lock().unwrap(), Instant::now());
        loaded.set_aside_until.retain(|_, until| *until > now);
        let full = loaded.heads.iter().filter(|(_, heads)| heads.used.is_over_half_of(heads.limit));
        full.map(|(kind, _)| kind).chain(loaded.set_aside_until.keys()).cloned().collect()
    }

    /// How much may be loaded for tenants now. It is half of what is free, so that some is left for those that come next.
    pub fn room_for_tenants(&self) -> Size {
        let free = self.limit.minus(self.loaded.lock().unwrap().of_tenants);
        Size { messages: free.messages.div_ceil(2), bytes: free.bytes.div_ceil(2) }
    }

    pub fn has_room_for_tenants(&self) -> bool {
        !self.loaded.lock().unwrap().of_tenants.fills(self.limit)
    }

    /// Whether tenants' heads take more than three quarters of their memory.
    pub fn is_crowded(&self) -> bool {
        let room = self.room_for_tenants();
        room.messages < self.limit.messages.div_ceil(8) || room.bytes < self.limit.bytes.div_ceil(8)
    }

    /// Reserves memory for a head of this many bytes. `None` if the lane has a run already, or the kind is at its limit.
    /// That is `share` for a kind that has a tenant.
    pub fn begin(self: &Arc<Self>, lane: LaneKey, kind: String, bytes: usize, share: Option<Size>) -> Option<Run> {
        let (mut loaded, limit, has_tenant) =
            (self.loaded.lock().unwrap(), share.unwrap_or(self.limit), share.is_some());
        let is_full = loaded.heads.get(&kind).is_some_and(|heads| heads.used.fills(limit));
        if is_full || (has_tenant && loaded.of_tenants.fills(self.limit)) || !loaded.lanes.insert(lane) {
            return None;
        }
        let heads = loaded.heads.entry(kind.clone()).or_default();
        heads.limit = limit;
        heads.used.add_message(bytes);
        if has_tenant {
            loaded.of_tenants.add_message(bytes);
        }
        let (head, followers) = (Size { messages: 1, bytes }, Size::default());
        Some(Run { runs: self.clone(), lane, kind, has_tenant, head, followers, is_cancelled: false.into() })
    }

    /// The limit on the followers of each of `runs` new runs. Together they take only half of what is free, so that slow
    /// runs cannot take all of it.
    pub fn limit_for_followers(&self, runs: usize) -> Size {
        let all = Size { messages: self.limit.messages * FOLLOWERS_TO_A_HEAD, ..self.limit };
        let free = all.minus(self.loaded.lock().unwrap().followers);
        Size { messages: (free.messages / 2 / runs).min(self.limit.messages / 2), bytes: free.bytes / 2 / runs }
    }

    /// Notes that a parked message may be due after this long, so that it is loaded promptly.
    pub fn expect(&self, after: Duration) {
        if after < SOON {
            let mut loaded = self.loaded.lock().unwrap();
            let was_expecting = loaded.last_due_soon.is_some_and(|due| due > Instant::now());
            loaded.last_due_soon = loaded.last_due_soon.max(Some(Instant::now() + after));
            if !was_expecting {
                self.news.notify_one();
            }
        }
    }

    /// Whether a message may fall due shortly after `time`.
    pub fn expects_more_after(&self, time: Instant) -> bool {
        self.loaded.lock().unwrap().last_due_soon.is_some_and(|due| due > time)
    }
}

impl Run {
    pub fn add_follower(&mut self, bytes: usize) {
        self.followers.add_message(bytes);
        self.runs.loaded.lock().unwrap().followers.add_message(bytes);
    }

    /// Keeps its remaining messages from running. They are still parked, and are loaded again when they are due.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Cancels it, and leaves its kind in the database for a while, so that other kinds get the memory.
    pub(super) fn set_aside(&self) {
        self.cancel();
        let mut loaded = self.runs.loaded.lock().unwrap();
        if loaded.set_aside_until.len() < MOST_SET_ASIDE {
            loaded.set_aside_until.insert(self.kind.clone(), Instant::now() + SET_ASIDE_FOR);
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let mut loaded = self.runs.loaded.lock().unwrap();
        loaded.lanes.remove(&self.lane);
        loaded.followers = loaded.followers.minus(self.followers);
        if self.has_tenant {
            loaded.of_tenants = loaded.of_tenants.minus(self.head);
        }
        let Heads { used, limit } = loaded.heads.get_mut(&self.kind).expect("its head was counted");
        *used = used.minus(self.head);
        if !used.is_over_half_of(*limit) {
            self.runs.news.notify_one();
        }
        if used.messages == 0 {
            loaded.heads.remove(&self.kind);
        }
    }
}
