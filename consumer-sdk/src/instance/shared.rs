//! What the consumers of one [`Consumers`](crate::Consumers) share: their connections, and the limit on running handlers.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use jetbox_runtime::Broker;
use jetbox_runtime::nats::JetStream;
use jetbox_runtime::postgres::{Connections, timed_out};
use jetbox_runtime::recovery::Pulse;
use sqlx::PgPool;
use tokio::sync::{Mutex, MutexGuard, OnceCell};
use tokio::time::timeout;

use crate::execute::SharedLimits;
use crate::store::{Pool, Session};

/// How long a consumer waits for its turn while another one is connecting.
const CONNECT_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Shared {
    /// The application's pool. Only its settings are used, to open connections like its own.
    pub like: PgPool,
    pub broker: Broker,
    pub jetstream: OnceCell<JetStream>,
    pub pool: Arc<Pool>,
    pub limits: Arc<SharedLimits>,
    /// The connection for leases and checkpoints, while a membership uses it.
    session: Mutex<Weak<Connections>>,
    starting: Mutex<()>,
}

impl Shared {
    pub fn new(like: PgPool, broker: Broker, handlers: usize) -> Self {
        let (pool, limits, jetstream) = (Pool::new(&like, handlers), SharedLimits::new(handlers), OnceCell::new());
        Self { like, broker, jetstream, pool, limits, session: Mutex::default(), starting: Mutex::default() }
    }

    /// The connection for leases and checkpoints. The other consumers' is shared, unless it is lost or is the one that has
    /// just `failed` for this consumer.
    pub async fn session(&self, failed: &Weak<Connections>) -> sqlx::Result<Arc<Connections>> {
        let mut current = timeout(CONNECT_PATIENCE, self.session.lock()).await.map_err(|_| timed_out())?;
        let usable = current.upgrade().filter(|one| !current.ptr_eq(failed) && one.lost().now_or_never().is_none());
        let connection = match usable {
            Some(connection) => connection,
            None => Session::connect(&self.like).await?,
        };
        *current = Arc::downgrade(&connection);
        Ok(connection)
    }

    /// Each step of a start opens a connection of its own. The consumers take turns, to stay within the server's limit.
    pub async fn turn_to_start(&self, pulse: &Pulse) -> MutexGuard<'_, ()> {
        loop {
            pulse.beat();
            if let Ok(turn) = timeout(CONNECT_PATIENCE, self.starting.lock()).await {
                return turn;
            }
        }
    }
}
