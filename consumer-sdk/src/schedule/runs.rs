//! The parked messages that are in memory, and how many more may be.
//!
//! They are loaded in runs: a message that is due, which is the run's head, and the messages that it holds.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::lanes::LaneKey;

/// A message that is due sooner than this is watched for closely.
const SOON: Duration = Duration::from_secs(2);
/// Each run ends with a write under its partition's lock, so many short runs would make the batches wait for each other.
const FOLLOWERS_TO_A_HEAD: usize = 8;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Size {
    pub messages: usize,
    pub bytes: usize,
}

impl Size {
    fn add(&mut self, other: Self) {
        (self.messages, self.bytes) = (self.messages + other.messages, self.bytes + other.bytes);
    }

    fn remove(&mut self, other: Self) {
        (self.messages, self.bytes) = (self.messages - other.messages, self.bytes - other.bytes);
    }

    fn fills_half_of(self, room: Self) -> bool {
        self.messages > room.messages / 2 || self.bytes > room.bytes / 2
    }
}

pub(crate) struct Runs {
    /// Each kind of due message has this much for its heads, so one that cannot run leaves room for the others.
    /// All followers share as many bytes again.
    pub room: Size,
    loaded: Mutex<Loaded>,
    /// Says that it is worth looking for due messages.
    pub news: Notify,
}

#[derive(Default)]
struct Loaded {
    lanes: HashSet<LaneKey>,
    heads: HashMap<String, Size>,
    followers: Size,
    last_due_soon: Option<Instant>,
}

/// A lane's one run. Its jobs share it, and its room is free again once the last of them is gone.
pub(crate) struct Run {
    runs: Arc<Runs>,
    pub lane: LaneKey,
    kind: String,
    head: Size,
    followers: Size,
    is_cancelled: AtomicBool,
}

impl Runs {
    pub fn new(room: Size) -> Arc<Self> {
        Arc::new(Self { room, loaded: Mutex::default(), news: Notify::new() })
    }

    /// The kinds of which no more should be loaded for now.
    pub fn full_kinds(&self) -> Vec<String> {
        let loaded = self.loaded.lock().unwrap();
        loaded.heads.iter().filter(|(_, used)| used.fills_half_of(self.room)).map(|(kind, _)| kind.clone()).collect()
    }

    /// `None` if the lane has a run already, or the kind has no room.
    pub fn begin(self: &Arc<Self>, lane: LaneKey, kind: &str, bytes: usize) -> Option<Run> {
        let mut loaded = self.loaded.lock().unwrap();
        let is_full = |used: &Size| used.messages >= self.room.messages || used.bytes >= self.room.bytes;
        if loaded.heads.get(kind).is_some_and(is_full) || !loaded.lanes.insert(lane) {
            return None;
        }
        let (head, kind) = (Size { messages: 1, bytes }, kind.to_owned());
        loaded.heads.entry(kind.clone()).or_default().add(head);
        Some(Run { runs: self.clone(), lane, kind, head, followers: Size::default(), is_cancelled: false.into() })
    }

    /// For each of this many new runs. They leave half of what is free, so that a slow one cannot take it all.
    pub fn room_for_followers(&self, runs: usize) -> Size {
        let used = self.loaded.lock().unwrap().followers;
        let part = |room: usize, used: usize| room.saturating_sub(used) / 2 / runs;
        let messages = part(self.room.messages * FOLLOWERS_TO_A_HEAD, used.messages).min(self.room.messages / 2);
        Size { messages, bytes: part(self.room.bytes, used.bytes) }
    }

    /// Says that a message may be due after this long.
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
        let follower = Size { messages: 1, bytes };
        self.followers.add(follower);
        self.runs.loaded.lock().unwrap().followers.add(follower);
    }

    /// None of its messages that are left will run. They are still parked, and are loaded again when they are due.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let mut loaded = self.runs.loaded.lock().unwrap();
        loaded.lanes.remove(&self.lane);
        loaded.followers.remove(self.followers);
        let used = loaded.heads.get_mut(&self.kind).expect("its head was counted");
        used.remove(self.head);
        if !used.fills_half_of(self.runs.room) {
            self.runs.news.notify_one();
        }
        if used.messages == 0 {
            loaded.heads.remove(&self.kind);
        }
    }
}
