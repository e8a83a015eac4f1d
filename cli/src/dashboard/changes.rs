//! The changes that viewers have asked for. Each is kept from its preview on, so that a confirmation applies exactly
//! what was shown. Once started, it runs on even if the viewer leaves.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use uuid::Uuid;

use crate::query::describe;

/// Past this many changes, the oldest one that is not running is dropped.
const MOST_KEPT: usize = 50;
/// For this long after it ends, other pages show a note about a change that has failed or has covered several messages.
const NEWS: Duration = Duration::from_secs(300);

/// Makes the change. It takes the hashes of the errors that the viewer has left out, and returns its result as a
/// sentence.
type Work = Box<dyn FnOnce(Arc<Progress>, Vec<u64>) -> BoxFuture<'static, anyhow::Result<String>> + Send>;

/// How many messages a change has handled, and how many it has in all.
#[derive(Default)]
pub(super) struct Progress {
    pub done: AtomicU64,
    pub total: AtomicU64,
}

#[derive(Default)]
pub(super) struct Change {
    pub id: Uuid,
    /// Such as "Discard 2 messages".
    pub title: String,
    /// The address of the page whose form asked for it.
    pub origin: String,
    /// The message that it is about, if it is about one.
    pub message_id: Option<String>,
    /// A hash of the form that started it without a confirmation, which is how a second click on that form is
    /// recognised.
    pub form: Option<u64>,
    progress: Arc<Progress>,
    work: Mutex<Option<Work>>,
    state: watch::Sender<State>,
}

#[derive(Clone, Default)]
pub(super) enum State {
    #[default]
    Proposed,
    Running,
    Ended(Result<String, String>, Instant),
}

#[derive(Default)]
pub(super) struct Changes(Mutex<VecDeque<Arc<Change>>>);

impl Change {
    /// The caller then fills in `origin`, `message_id` and `form`.
    pub fn new<F>(title: String, work: impl FnOnce(Arc<Progress>, Vec<u64>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<String>> + Send + 'static,
    {
        let work: Work = Box::new(|progress, left_out| Box::pin(work(progress, left_out)));
        Self { id: Uuid::new_v4(), title, work: Some(work).into(), ..Self::default() }
    }

    pub fn address(&self) -> String {
        format!("/change?id={}", self.id)
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// How many messages are done, and of how many.
    pub fn progress(&self) -> [u64; 2] {
        [&self.progress.done, &self.progress.total].map(|count| count.load(std::sync::atomic::Ordering::Relaxed))
    }

    /// Starts the work in a task of its own. Only the first call does anything. `then` runs after the work, but before
    /// viewers can see that it has ended.
    pub fn start(self: &Arc<Self>, left_out: Vec<u64>, then: impl FnOnce() + Send + 'static) {
        let Some(work) = self.work.lock().unwrap().take() else { return };
        self.state.send_replace(State::Running);
        let change = self.clone();
        tokio::spawn(async move {
            let result = work(change.progress.clone(), left_out).await.map_err(|error| describe(&error));
            then();
            change.state.send_replace(State::Ended(result, Instant::now()));
        });
    }

    /// Waits until the change is not running, but no longer than `limit`.
    pub async fn wait(&self, limit: Duration) {
        let mut state = self.state.subscribe();
        let _ = tokio::time::timeout(limit, state.wait_for(|state| !matches!(state, State::Running))).await;
    }
}

impl Changes {
    /// Keeps a new change. If the same `form` has started a change before, this returns that one instead, even if the
    /// new proposal has failed, since a second click finds that its work has been done already.
    pub fn add(&self, form: Option<u64>, proposed: anyhow::Result<Change>) -> anyhow::Result<Arc<Change>> {
        let mut changes = self.0.lock().unwrap();
        if let Some(earlier) = changes.iter().find(|earlier| form.is_some() && earlier.form == form) {
            return Ok(earlier.clone());
        }
        let change = Arc::new(proposed?);
        if changes.len() >= MOST_KEPT {
            let idle = changes.iter().position(|change| !matches!(change.state(), State::Running));
            changes.remove(idle.with_context(|| format!("{MOST_KEPT} changes are running; wait for one to end"))?);
        }
        changes.push_back(change.clone());
        Ok(change)
    }

    pub fn get(&self, id: Option<&str>) -> Option<Arc<Change>> {
        self.0.lock().unwrap().iter().find(|change| id.map(str::parse) == Some(Ok(change.id))).cloned()
    }

    pub fn news(&self) -> Vec<Arc<Change>> {
        let is_news = |change: &&Arc<Change>| match change.state() {
            State::Proposed => false,
            State::Running => true,
            State::Ended(result, at) => at.elapsed() < NEWS && (result.is_err() || change.progress()[1] > 1),
        };
        self.0.lock().unwrap().iter().rev().filter(is_news).take(5).cloned().collect()
    }
}
