//! Looks at all of a relay's queues in one statement, stirs those that need their leader, and beats for the others.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use jetbox_runtime::nats::JetStream;

use crate::rest::Rest;
use crate::store::Database;

const TICK: Duration = Duration::from_millis(500);

/// The queues that this relay leads. Each leaves with its leader.
#[derive(Default)]
pub(crate) struct Survey(Mutex<HashMap<i32, Weak<Rest>>>);

impl Survey {
    pub fn add(&self, queue: i32) -> Arc<Rest> {
        let rest = Arc::new(Rest::new());
        self.0.lock().unwrap().insert(queue, Arc::downgrade(&rest));
        rest
    }

    fn queues(&self) -> Vec<(i32, Arc<Rest>)> {
        let mut queues = self.0.lock().unwrap();
        queues.retain(|_, rest| rest.strong_count() > 0);
        queues.iter().filter_map(|(queue, rest)| Some((*queue, rest.upgrade()?))).collect()
    }

    /// While it fails, no queue rests, so each leader meets and reports the cause for itself.
    pub async fn run(&self, database: &Database, jetstream: &JetStream) -> Infallible {
        let (mut signs_before, mut connection_before, mut beats) = (HashMap::new(), None, false);
        loop {
            tokio::time::sleep(TICK).await;
            beats = !beats;
            let (queues, connection) = (self.queues(), jetstream.connection());
            let signs = look(database, &queues, beats).await.unwrap_or_else(|error| {
                tracing::debug!(%error, "could not survey the queues");
                HashMap::new()
            });
            for (queue, rest) in queues {
                let sign = signs.get(&queue);
                if sign.is_none() || sign != signs_before.get(&queue) || connection != connection_before {
                    rest.stir();
                }
            }
            (signs_before, connection_before) = (signs, connection);
        }
    }
}

async fn look(database: &Database, queues: &[(i32, Arc<Rest>)], beats: bool) -> sqlx::Result<HashMap<i32, i64>> {
    let resting = Vec::from_iter(queues.iter().filter(|(_, rest)| rest.is_resting()).map(|(queue, _)| *queue));
    if beats && !resting.is_empty() {
        database.beat_for(&resting).await?;
    }
    database.survey(&Vec::from_iter(queues.iter().map(|(queue, _)| *queue))).await
}
