//! What a queue's leader tells others. It has this only once it knows that its database is the stream's source.

use std::time::{Duration, Instant};

use jetbox_runtime::log::Heads;
use tokio::sync::watch;
use uuid::Uuid;

#[derive(Clone)]
pub(crate) struct Standing {
    pub source: Uuid,
    pub heads: Heads,
    pub since: Instant,
    /// The NATS connection on which it was established.
    pub connection: Option<u64>,
    /// The number of the stream's last message at that time.
    pub on_stream: i64,
}

pub(crate) struct Lead {
    /// Tells this leader's own questions from another's.
    pub term: Uuid,
    standing: watch::Sender<Option<Standing>>,
}

impl Lead {
    pub fn new() -> Self {
        Self { term: Uuid::new_v4(), standing: watch::Sender::new(None) }
    }

    pub fn get(&self) -> Option<Standing> {
        self.standing.borrow().clone()
    }

    pub fn begin(&self, standing: Standing) {
        self.standing.send_replace(Some(standing));
    }

    /// Ends the round, and the answers.
    pub fn give_up(&self) {
        self.standing.send_replace(None);
    }

    pub async fn given_up(&self) {
        let _ = self.standing.subscribe().wait_for(Option::is_none).await;
    }

    /// Only once the database has them.
    pub fn set_heads(&self, heads: Heads) {
        self.standing.send_modify(|standing| {
            if let Some(standing) = standing {
                standing.heads = heads;
            }
        });
    }

    /// Waits until each send up to a number is recorded or abandoned, and returns up to where that holds.
    pub async fn settled(&self, number: i64, patience: Duration) -> Option<i64> {
        let mut changes = self.standing.subscribe();
        let wait = changes.wait_for(|standing| standing.as_ref().is_none_or(|one| one.heads.settled >= number));
        tokio::time::timeout(patience, wait).await.ok()?.ok()?.as_ref().map(|standing| standing.heads.settled)
    }
}
