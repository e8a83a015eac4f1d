//! Watches all of a relay's queues with one statement, so that the leaders of idle queues need run none.
//!
//! The survey makes a queue active when it has work or has changed, and writes the heartbeats of the idle queues.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use jetbox_runtime::nats::JetStream;

use crate::queue::Queue;
use crate::store::Database;

const TICK: Duration = Duration::from_millis(500);

/// The queues that this relay leads. A queue drops out when its leader ends.
#[derive(Default)]
pub(crate) struct Survey(Mutex<Vec<Weak<Queue>>>);

impl Survey {
    pub fn add(&self, queue: &Arc<Queue>) {
        let mut queues = self.0.lock().unwrap();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(queue));
    }

    /// While the survey fails, every queue stays active, so each leader meets the error and reports it.
    pub async fn run(&self, database: &Database, jetstream: &JetStream) -> Infallible {
        let (mut signs_before, mut connection_before, mut beats) = (HashMap::new(), None, false);
        loop {
            tokio::time::sleep(TICK).await;
            // A heartbeat is due at every second tick.
            beats = !beats;
            let queues = Vec::from_iter(self.0.lock().unwrap().iter().filter_map(Weak::upgrade));
            let connection = jetstream.connection();
            let signs = look(database, &queues, beats).await.unwrap_or_else(|error| {
                tracing::debug!(%error, "could not survey the queues");
                HashMap::new()
            });
            for queue in queues {
                let id = queue.store.queue_id();
                if !signs.contains_key(&id)
                    || signs.get(&id) != signs_before.get(&id)
                    || connection != connection_before
                {
                    queue.activity.note();
                }
            }
            (signs_before, connection_before) = (signs, connection);
        }
    }
}

async fn look(database: &Database, queues: &[Arc<Queue>], beats: bool) -> sqlx::Result<HashMap<i32, i64>> {
    let id = |queue: &Arc<Queue>| queue.store.queue_id();
    let idle = Vec::from_iter(queues.iter().filter(|queue| queue.activity.is_idle()).map(id));
    if beats && !idle.is_empty() {
        database.beat_for(&idle).await?;
    }
    database.survey(&Vec::from_iter(queues.iter().map(id))).await
}
